"""Decoded arrays from either framework in one form, and places in them: seams, and values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.tensors import read_tensor
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.runtime.axes import (
    BATCH,
    CHANNELS,
    COLUMNS,
    FRAMES,
    ROWS,
    Shape,
    fitting,
    ordered,
)

Array = NDArray[Any]

Span = tuple[Count, Count]
"""The first and last boundary of a seam, where boundary `n` precedes pixel `n`. Blends are wide."""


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


@dataclass(frozen=True)
class Seams:
    """For each axis that was cut. Both are empty where nothing is known, as for saved arrays."""

    spans: Mapping[int, Sequence[Span]] = field(default_factory=dict)
    cuts: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """The boundaries at which the tiles' weights change abruptly."""

    def along(self, axis: int) -> Sequence[Span]:
        return self.spans.get(axis, ())

    def near_cuts(self, axis: int) -> list[int]:
        """A tile's outermost pixel is often its worst, so a cut's neighbours count too."""
        offsets = (0,) if axis == FRAMES else (-1, 0, 1)
        return [cut + offset for cut in self.cuts.get(axis, ()) for offset in offsets]


@dataclass(frozen=True)
class Place:
    """One value of a picture. An axis of length 1 is null."""

    row: Count
    column: Count
    frame: Count | None
    channel: Count | None
    item: Count | None
    """Of the batch."""

    @classmethod
    def at(cls, index: Shape, shape: Shape) -> Place:
        others = (index[axis] if shape[axis] > 1 else None for axis in (FRAMES, CHANNELS, BATCH))
        return cls(index[ROWS], index[COLUMNS], *others)

    def __str__(self) -> str:
        return ", ".join(f"{axis} {at}" for axis, at in vars(self).items() if at is not None)
