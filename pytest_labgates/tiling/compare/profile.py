"""How the error is spread over rows, columns and frames, and where it jumps.

A seam is a jump that runs along a line. So a jump is averaged, with its sign, over a run of pixels
of one channel: noise cancels out, and a step does not.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pytest_labgates.core.declaration.rules import NonNegative
from pytest_labgates.tiling.compare.places import Place, Seams
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, COLUMNS, FRAMES, ROWS, tileable_axes
from pytest_labgates.tiling.runtime.pictures import Array

RUN = 32
"""Pixels over which a jump is averaged. Between frames it is a square of this side."""

Direction = Literal["row", "column", "frame"]
_AXES = {name: axis for axis, name in AXIS_NAMES.items()}


@dataclass(frozen=True)
class Jump:
    """The largest step of the error from one row, column or frame to the next."""

    axis: Direction
    pct: NonNegative
    """Its size, in percent of the one-shot picture's range."""
    place: Place
    """The first row, column or frame after the step, at the middle of the run."""

    @property
    def position(self) -> int:
        return self.place.index[_AXES[self.axis]]

    def is_far_from(self, seams: Seams) -> bool:
        """Whether the seams are known, and none along this axis is within a run of the jump."""
        near = 1 if self.axis == "frame" else RUN
        spans = seams.along(_AXES[self.axis])
        close = any(first - near <= self.position <= last + near for first, last in spans)
        return seams.count > 0 and not close


@dataclass(frozen=True)
class Profile:
    means: Mapping[int, Array]
    """For each axis, the mean absolute error at each position."""
    jump: Jump | None


def profile_of(tiled: Array, oneshot: Array, video: bool, value_range: float) -> Profile:
    """Both are finite and of one shape. Needs memory for a few planes."""
    shape = oneshot.shape
    sums = {axis: np.zeros(shape[axis]) for axis in tileable_axes(video)}
    row_runs, column_runs = _Runs(shape[ROWS]), _Runs(shape[COLUMNS])
    largest = _LargestStep()
    earlier = np.empty(0)
    for plane in np.ndindex(shape[:ROWS]):
        error = error_of(tiled[plane], oneshot[plane])
        size = np.abs(error)
        sums[ROWS] += size.sum(axis=1)
        sums[COLUMNS] += size.sum(axis=0)
        along_rows, along_columns = error @ column_runs.weights, row_runs.weights.T @ error
        rows, columns = range(1, shape[ROWS]), range(1, shape[COLUMNS])
        largest.see("row", np.diff(along_rows, axis=0), plane, rows, column_runs.middles)
        largest.see("column", np.diff(along_columns, axis=1), plane, row_runs.middles, columns)
        if video:
            sums[FRAMES][plane[-1]] += size.sum()
            squares = row_runs.weights.T @ along_rows
            if plane[-1] > 0:
                steps = squares - earlier
                largest.see("frame", steps, plane, row_runs.middles, column_runs.middles)
            earlier = squares
    means = {axis: total * len(total) / oneshot.size for axis, total in sums.items()}
    if not largest.size or not value_range:
        return Profile(means, None)
    place = Place.at(largest.index, video)
    return Profile(means, Jump(largest.axis, 100 * largest.size / value_range, place))


def error_of(tiled: Array, oneshot: Array) -> Array:
    real = np.result_type(tiled.dtype, oneshot.dtype, np.float32)
    error: Array = np.subtract(tiled, oneshot, dtype=real)
    return error


class _Runs:
    """Runs that overlap by half and cover an axis. `line @ weights` gives the mean of each."""

    def __init__(self, length: int) -> None:
        run = min(RUN, length)
        starts = np.unique([*range(0, length - run, RUN // 2), length - run])
        offsets = np.arange(length)[:, None] - starts
        self.weights = ((offsets >= 0) & (offsets < run)).astype(np.float32) / np.float32(run)
        self.middles: list[int] = (starts + run // 2).tolist()


class _LargestStep:
    size = 0.0
    axis: Direction = "row"
    index: tuple[int, ...] = ()

    def see(
        self,
        axis: Direction,
        steps: Array,
        plane: tuple[int, ...],
        rows: range | list[int],
        columns: range | list[int],
    ) -> None:
        """`rows` and `columns` say where in the plane each of the steps is."""
        sizes = np.abs(steps)
        if sizes.size and sizes.max() > self.size:
            row, column = np.unravel_index(sizes.argmax(), sizes.shape)
            self.size, self.axis = float(sizes.max()), axis
            self.index = (*plane, rows[int(row)], columns[int(column)])
