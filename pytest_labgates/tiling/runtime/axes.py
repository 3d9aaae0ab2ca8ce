"""What the axes of a latent and its picture mean, and how the one scales to the other.

The lab's order of axes is spelt in letters, such as `TCHW`. The gates work on views that always
have the five axes BCTHW: batch, channels, frames, rows and columns.

A cell is one row, column or frame of a latent. An encoder's input is called the latent too, as in
the settings, but its cells are those of its output.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.core.declaration.rules import Count, PositiveInt

Shape = tuple[Count, ...]

ORDER = "BCTHW"
BATCH, CHANNELS, FRAMES, ROWS, COLUMNS = range(5)
AXIS_NAMES = {ROWS: "row", COLUMNS: "column", FRAMES: "frame"}

_FIRST = ("HW", "CHW", "BCHW", "CTHW", "TCHW", "BCTHW", "BTCHW")
_LAST = ("HWC", "BHWC", "THWC", "BTHWC")
"""The orders that are guessed, with channels first or last. Earlier ones are more usual."""


def ordered(array: Any, axes: str) -> Any:
    """A BCTHW view of an array or tensor."""
    absent = [axis for axis in ORDER if axis not in axes]
    return _permuted(array[(None,) * len(absent)], [*absent, *axes], ORDER)


def as_given(array: Any, axes: str) -> Any:
    """The inverse of `ordered`."""
    absent = [axis for axis in ORDER if axis not in axes]
    return _permuted(array, ORDER, [*absent, *axes])[(0,) * len(absent)]


def ordered_shape(shape: Sequence[int], axes: str) -> Shape:
    lengths = dict(zip(fitting(axes, len(shape)), shape, strict=False))
    return tuple(lengths.get(axis, 1) for axis in ORDER)


def given_shape(shape: Shape, axes: str) -> Shape:
    return tuple(shape[ORDER.index(axis)] for axis in axes)


def fitting(axes: str, count: int) -> str:
    """`axes`, or else the usual order for an array that has another number of them."""
    usual = (order for order in (axes, *_FIRST) if len(order) == count)
    return next(usual, ORDER)


def _permuted(array: Any, axes: Sequence[str], wanted: Sequence[str]) -> Any:
    order = [axes.index(axis) for axis in wanted]
    return array.transpose(order) if isinstance(array, np.ndarray) else array.permute(order)


def resized(shape: Shape, lengths: Mapping[int, int]) -> Shape:
    return tuple(lengths.get(axis, length) for axis, length in enumerate(shape))


def part(axis: int, start: int, stop: int | None) -> tuple[slice, ...]:
    """The index of a stretch along one axis."""
    return (*[slice(None)] * axis, slice(start, stop))


@dataclass(frozen=True)
class AxisScale:
    """A cell stands for `factor` pixels or frames. If `causal`, the first stands for only one."""

    factor: int
    causal: bool = False
    shrinks: bool = False

    def pixels(self, cells: int) -> int:
        if self.causal and cells:
            return 1 + self.factor * (cells - 1)
        return self.factor * cells

    def input_length(self, cells: int) -> int:
        return self.pixels(cells) if self.shrinks else cells

    def output_length(self, cells: int) -> int:
        return cells if self.shrinks else self.pixels(cells)

    @property
    def input_step(self) -> int:
        """How much one more cell adds to the input."""
        return self.factor if self.shrinks else 1

    def cells(self, input_length: int) -> int:
        """How many cells an input covers, a partial one included."""
        return -(-input_length // self.input_step)


@dataclass(frozen=True)
class Scale:
    """By how much a decoder enlarges, or an encoder shrinks."""

    channels: PositiveInt
    """The channels of the output."""
    rows: PositiveInt
    columns: PositiveInt
    frames: PositiveInt = 1
    causal: bool = False
    """Whether the first latent frame stands for a single frame."""
    shrinks: bool = False
    """True for an encoder."""

    def along(self, axis: int) -> AxisScale:
        factor = {ROWS: self.rows, COLUMNS: self.columns, FRAMES: self.frames}[axis]
        return AxisScale(factor, self.causal and axis == FRAMES, self.shrinks)


def scale_between(given: Shape, output: Shape, shrinks: bool) -> Scale | None:
    """None unless input and output have the same batch, and scale by whole numbers."""
    rows, columns, frames = (axis_scale(given, output, axis, shrinks) for axis in AXIS_NAMES)
    if not (rows and columns and frames and output[CHANNELS]) or given[BATCH] != output[BATCH]:
        return None
    factors = rows.factor, columns.factor, frames.factor
    return Scale(output[CHANNELS], *factors, frames.causal, shrinks)


def axis_scale(given: Shape, output: Shape, axis: int, shrinks: bool) -> AxisScale | None:
    """Of several readings, such as 9 = 3 + 3 + 3 = 1 + 4 + 4, the one nearest a power of two."""
    cells, pixels = (output[axis], given[axis]) if shrinks else (given[axis], output[axis])
    if not 0 < cells <= pixels:
        return None
    readings = []
    if pixels % cells == 0:
        readings.append(AxisScale(pixels // cells, False, shrinks))
    if axis == FRAMES and 1 < cells < pixels and (pixels - 1) % (cells - 1) == 0:
        readings.append(AxisScale((pixels - 1) // (cells - 1), True, shrinks))
    if shrinks and axis != FRAMES:  # An encoder drops or pads what does not fill its last cell.
        powers = (1 << exponent for exponent in range(pixels.bit_length()))
        readings += [AxisScale(n, False, True) for n in powers if abs(n * cells - pixels) < n]
    return min(readings, key=lambda reading: reading.factor.bit_count(), default=None)


@dataclass(frozen=True)
class Layout:
    """The order of a decoder's input and of its output."""

    given: str
    output: str
    encodes: bool = False

    @property
    def tileable(self) -> list[int]:
        return [ROWS, COLUMNS, FRAMES] if "T" in self.given else [ROWS, COLUMNS]


def orders_of(count: int, channels_last: bool = False) -> list[str]:
    """The orders in which an array with so many axes may be."""
    orders = _LAST if channels_last and count > 2 else _FIRST + _LAST
    return [order for order in orders if len(order) == count]


def guessed_layout(given: Shape, output: Shape, encodes: bool, pictures: Sequence[str]) -> Layout:
    """The likeliest reading of two shapes, in which the picture has one of these orders."""
    latent_axes = len(output if encodes else given)

    def doubts(layout: Layout) -> tuple[bool, ...]:
        shapes = ordered_shape(given, layout.given), ordered_shape(output, layout.output)
        time_on_one_side = ("T" in layout.given) != ("T" in layout.output)
        if not (scale := scale_between(*shapes, encodes)):
            return True, time_on_one_side
        channels = shapes[0 if encodes else 1][CHANNELS]
        return False, time_on_one_side, channels != 3, scale.rows != scale.columns

    layouts = [
        Layout(axes, order, encodes) if encodes else Layout(order, axes)
        for axes in pictures
        for order in (axes, *orders_of(latent_axes))
        if len(order) == latent_axes and not (order in _LAST and axes in _FIRST)
    ]
    return min(layouts, key=doubts)


def saved_axes(shape: Shape, channels_last: bool) -> str:
    """The order of a picture that has no latent. A batch is read as frames, which asks more."""
    # Read channels first, this would be a strip of 3 or 4 columns with many channels or frames.
    is_strip = len(shape) >= 3 and shape[-1] in (3, 4) and min(shape[-3:-1]) >= 16
    orders = orders_of(len(shape), channels_last or is_strip)

    def doubts(order: str) -> tuple[bool, ...]:
        lengths = ordered_shape(shape, order)
        needless = "T" in order and lengths[FRAMES] == 1
        return order in _LAST, lengths[CHANNELS] != 3, lengths[BATCH] > 1, needless

    return min(orders, key=doubts, default=ORDER)
