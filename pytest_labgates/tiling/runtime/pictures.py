"""Decoded arrays from either framework, in one form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.tensors import read_tensor
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.runtime.axes import fitting, ordered

Array = NDArray[Any]


@dataclass(frozen=True)
class Picture:
    """`dtype` is the one it came in: bfloat16 `values` are held, exactly, as float32."""

    values: Array
    dtype: str
    axes: str = ""

    def in_order(self, axes: str, where: str) -> Picture:
        if not 2 <= self.values.ndim <= 5 or not self.values.size:
            message = f"is {dimensions(self.shape)}. A picture has 2 to 5 axes, none of them empty."
            raise InputError("bad_value", where, message)
        return Picture(self.values, self.dtype, fitting(axes, self.values.ndim))

    @property
    def ordered(self) -> Array:
        """The values as BCTHW."""
        values: Array = ordered(self.values, self.axes)
        return values

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "detach")


def as_picture(value: Any, where: str) -> Picture:
    """A NumPy array or a torch tensor. The picture may share its memory."""
    if not is_array(value):
        message = f"gave {type(value).__name__}, not an array. Return the picture alone."
        raise InputError("bad_code", where, message)
    if isinstance(value, np.ndarray):
        dtype = value.dtype.name
    else:
        dtype = str(value.dtype).removeprefix("torch.")
        if dtype == "bfloat16":
            value = value.float()
        value = value.numpy(force=True)
    if value.dtype.kind not in "biuf" or value.itemsize > 8:
        message = f"holds {dtype} values. Give real numbers of up to 64 bits."
        raise InputError("bad_value", where, message)
    return Picture(np.asarray(value), dtype)


def random_latent(shape: Sequence[int], seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def dimensions(shape: Sequence[int]) -> str:
    """`3×480×832`."""
    return "×".join(map(str, shape)) or "a single number"


def read_picture(file: LabFile, role: str) -> tuple[Picture, str]:
    """A file's only array, or its tensor named `role`, and the name that it has in the file."""
    stored = read_tensor(file, role)
    return Picture(as_picture(stored.values, file.name).values, stored.dtype), stored.name


def rounding_of(dtype: str) -> float:
    """How far a few operations in this dtype may move a value below 1. For uint8, 1 is 256."""
    return {"float16": 2**-10, "bfloat16": 2**-7, "uint8": 2**-8}.get(dtype, 2**-21)
