"""Read one array from a `.npy` or `.safetensors` file. Neither needs torch, nor runs any code."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.core.reading.arrays import read_npy
from pytest_labgates.core.reading.files import LabFile, foreign
from pytest_labgates.core.reading.formats import unread_format
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped, listed

_PICKLES = (".pt", ".pth", ".ckpt")
_NUMPY_TYPES = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class StoredTensor:
    """A read-only array from a file. It is memory-mapped, unless it is bfloat16."""

    values: NDArray[Any]
    """NumPy has no bfloat16, so that is widened, exactly, to float32."""
    dtype: str
    """The type in the file, such as `bfloat16`."""
    name: str = ""
    """Its name in a `.safetensors` file."""


def read_tensor(file: LabFile, role: str) -> StoredTensor:
    """A file's tensor that is named `role`, or else its only one."""
    suffix = file.path.suffix.lower()
    if suffix == ".npy":
        values = read_npy(file)
        return StoredTensor(values, values.dtype.name)
    if suffix == ".safetensors":
        return _read_safetensors(file, role)
    if suffix not in _PICKLES:
        raise unread_format(file.name, [".npy", ".safetensors"], seen=foreign(file))
    message = (
        "is a pickle, which can run code, and so is never loaded. Have the program that wrote it "
        f'save the tensor with `safetensors.torch.save_file({{"{role}": tensor}}, path)` instead.'
    )
    raise InputError("bad_format", file.name, message)


def _read_safetensors(file: LabFile, role: str) -> StoredTensor:
    """The library checks the file. It would copy the tensor, so NumPy maps that."""
    from safetensors import SafetensorError, safe_open

    with file.open() as stream:
        try:
            with safe_open(file.local_path, "numpy") as tensors:
                names = tensors.keys()  # ComfyUI adds an empty one, as a mark of its version.
                filled = [name for name in names if all(tensors.get_slice(name).get_shape())]
                name = _choose(names if role in names else filled or names, file, role)
        except SafetensorError as error:
            message = (
                f"is not a whole safetensors file ({clipped(str(error))}). "
                "Copy it again, or write it with safetensors' save_file."
            )
            raise InputError("bad_format", file.name, message) from None
        header_bytes = int.from_bytes(stream.read(8), "little")
        entry = json.loads(stream.read(header_bytes))[name]
        kind, (start, end) = entry["dtype"], entry["data_offsets"]
        if kind not in _NUMPY_TYPES:
            message = f"holds {kind} values. Save integers, or real numbers of 16 bits or more."
            raise InputError("bad_format", file.name, message)
        data = np.memmap(file.path, mode="r")[8 + header_bytes :]
    values = np.asarray(data[start:end]).view(_NUMPY_TYPES[kind])
    if kind == "BF16":
        widened = (values.astype(np.uint32) << 16).view(np.float32)
        return StoredTensor(widened.reshape(entry["shape"]), "bfloat16", name)
    return StoredTensor(values.reshape(entry["shape"]), values.dtype.name, name)


def _choose(names: Sequence[str], file: LabFile, role: str) -> str:
    if role in names:
        return role
    if len(names) == 1:
        return names[0]
    message = f"holds the tensors [{listed(names)}]. Keep one, or name the right one {role!r}."
    raise InputError("bad_format", file.name, message)
