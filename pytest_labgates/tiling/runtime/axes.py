"""What the axes of a latent and its picture mean, and how the one scales to the other.

A cell is one row, column or frame of a latent. An encoder's input is called the latent too, as in
the settings, but its cells are those of its output.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.declaration.rules import Count, PositiveInt

Shape = tuple[Count, ...]

ROWS, COLUMNS, FRAMES = -2, -1, -3
AXIS_NAMES = {ROWS: "row", COLUMNS: "column", FRAMES: "frame"}


def has_frames(picture: Shape, latent: Shape | None = None) -> bool:
    """Whether a channels-first picture is video. Four axes are read by the first row that fits:

    decoding changes axis 0       (C, T, H, W), since a decoder keeps the batch
    decoding shrinks axis 1       (B, C, H, W), since a decoder drops no frames
    axis 0 is 1, or axis 1 is 3   (B, C, H, W)
    anything else                 (C, T, H, W)
    """
    if len(picture) != 4:
        return len(picture) > 4
    if latent and latent[0] != picture[0]:
        return True
    if latent and latent[1] > picture[1]:
        return False
    return picture[0] != 1 and picture[1] != 3


def channel_axis(video: bool) -> int:
    return -4 if video else -3


def tileable_axes(video: bool) -> list[int]:
    return [ROWS, COLUMNS, FRAMES] if video else [ROWS, COLUMNS]


def resized(shape: Shape, axis: int, length: int) -> Shape:
    lengths = list(shape)
    lengths[axis] = length
    return tuple(lengths)


def part(axis: int, start: int, stop: int | None) -> tuple[Any, ...]:
    """The index of a stretch along one axis."""
    return (..., slice(start, stop), *[slice(None)] * (-axis - 1))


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

    video: bool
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


def scale_between(given: Shape, output: Shape, video: bool, shrinks: bool = False) -> Scale | None:
    """None unless input and output have the same axes, and scale by whole numbers."""
    channels = channel_axis(video)
    if len(given) != len(output) or len(given) < -channels or given[:channels] != output[:channels]:
        return None
    rows, columns = (axis_scale(given, output, axis, shrinks) for axis in (ROWS, COLUMNS))
    frames = axis_scale(given, output, FRAMES, shrinks) if video else AxisScale(1)
    if not (rows and columns and frames and output[channels]):
        return None
    return Scale(
        video=video,
        channels=output[channels],
        rows=rows.factor,
        columns=columns.factor,
        frames=frames.factor,
        causal=frames.causal,
        shrinks=shrinks,
    )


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
