"""Decoded arrays, from either framework or from a file, in one form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.core.lab import require
from pytest_labgates.core.reading.arrays import read_npy
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped, listed

Array = NDArray[Any]


@dataclass(frozen=True)
class Picture:
    """`dtype` is the one it came in: bfloat16 `values` are held, exactly, as float32."""

    values: Array
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def copy(self) -> Picture:
        return Picture(self.values.copy(), self.dtype)

    def count_differing(self, other: Picture) -> int:
        """Bit for bit, so that -0.0 is not 0.0. Both have one shape and dtype."""
        bits = f"u{self.values.itemsize}"
        return int(np.count_nonzero(self.values.view(bits) != other.values.view(bits)))

    def is_identical(self, other: Picture) -> bool:
        alike = (self.shape, self.dtype) == (other.shape, other.dtype)
        return alike and not self.count_differing(other)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "detach")


def as_picture(value: Any, where: str) -> Picture:
    """A NumPy array or a torch tensor. The picture may share its memory."""
    if not is_array(value):
        message = f"gave {type(value).__name__}, not an array. Return the picture alone."
        raise InputError("bad_output", where, message)
    if isinstance(value, np.ndarray):
        dtype = value.dtype.name
    else:
        dtype = str(value.dtype).removeprefix("torch.")
        value = (value.float() if dtype == "bfloat16" else value).numpy(force=True)
    if value.dtype.kind not in "biuf" or value.itemsize > 8:
        message = f"holds {dtype} values. Give real numbers of up to 64 bits."
        raise InputError("bad_output", where, message)
    return Picture(np.asarray(value), dtype)


def read_picture(file: LabFile, role: str) -> tuple[Picture, str]:
    """A file's only array, or its tensor named `role`, and the name that it has in the file."""
    if file.suffix == ".npy":
        return as_picture(read_npy(file), file.name), ""
    if file.suffix == ".safetensors":
        tensor, name = _read_tensor(file, role)
        return as_picture(tensor, file.name), name
    message = "is neither .npy nor .safetensors, and pickles are never loaded. Save it as one."
    raise InputError("bad_format", file.name, message)


def _read_tensor(file: LabFile, role: str) -> tuple[Any, str]:
    from safetensors import SafetensorError, safe_open

    try:
        with file.open(), safe_open(file.path, "numpy") as tensors:
            name = _choose(tensors.keys(), file, role)
            kind = tensors.get_slice(name).get_dtype()
            if kind.startswith(("F4", "F6", "F8")):
                message = f"holds {kind} values. Save it with 16 bits or more."
                raise InputError("bad_format", file.name, message)
            if kind != "BF16":
                return tensors.get_tensor(name), name
        require("torch", extra="torch")
        with safe_open(file.path, "pt") as tensors:
            return tensors.get_tensor(name), name
    except SafetensorError as error:
        message = f"is not a whole safetensors file ({clipped(str(error))}). Copy it again."
        raise InputError("bad_format", file.name, message) from None


def _choose(names: Sequence[str], file: LabFile, role: str) -> str:
    if role in names:
        return role
    if len(names) == 1:
        return names[0]
    message = f"holds the tensors [{listed(names)}]. Keep one, or name the right one {role!r}."
    raise InputError("bad_format", file.name, message)


def dimensions(shape: Sequence[int]) -> str:
    """`3×480×832`."""
    return "×".join(map(str, shape)) or "a single number"
