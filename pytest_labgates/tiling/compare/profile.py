"""How the error is spread over rows, columns and frames, and where it jumps.

A seam is a jump that runs along a line. So a jump is averaged, with its sign, over a run of pixels
of one channel: noise cancels out, and a step does not.

A tile may draw a sharp edge with more contrast, or a fraction of a pixel away, and its error then
jumps at that edge. That is no seam. So a jump is left out if the picture itself changes as much
around it, except at a cut, where one tile gives way abruptly to the next.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pytest_labgates.core.declaration.rules import NonNegative
from pytest_labgates.tiling.compare.places import Place, Seams
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, COLUMNS, FRAMES, ROWS, tileable_axes
from pytest_labgates.tiling.runtime.pictures import Array

RUN = 32
"""Pixels over which a jump is averaged. Between frames it is a square of this side."""
EDGE_REACH = 4
"""The pixels on each side of a jump in which an edge of the picture accounts for it."""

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


def profile_of(
    tiled: Array, oneshot: Array, video: bool, value_range: float, seams: Seams | None = None
) -> Profile:
    """Both are finite and of one shape. Needs memory for a few planes."""
    shape = oneshot.shape
    sums = {axis: np.zeros(shape[axis]) for axis in tileable_axes(video)}
    search = _JumpSearch(oneshot, video, seams or Seams())
    for plane in np.ndindex(shape[:ROWS]):
        error = error_of(tiled[plane], oneshot[plane])
        search.see(plane, error)
        size = np.abs(error, out=error)
        column_sums = size.sum(axis=0)
        sums[ROWS] += np.einsum("rc->r", size)
        sums[COLUMNS] += column_sums
        if video:
            sums[FRAMES][plane[-1]] += column_sums.sum()
    means = {axis: total * len(total) / oneshot.size for axis, total in sums.items()}
    if not search.size or not value_range:
        return Profile(means, None)
    place = Place.at(search.index, video)
    return Profile(means, Jump(search.axis, 100 * search.size / value_range, place))


def error_of(tiled: Array, oneshot: Array) -> Array:
    real = np.result_type(tiled.dtype, oneshot.dtype, np.float32)
    error: Array = np.subtract(tiled, oneshot, dtype=real)
    return error


class _Runs:
    """Runs that overlap by half and cover the rows or the columns of a plane."""

    def __init__(self, axis: int, length: int) -> None:
        self._axis, self._run = axis, min(RUN, length)
        last = length - self._run
        self.middles = [start + self._run // 2 for start in (*range(0, last, RUN // 2), last)]

    def means(self, plane: Array) -> Array:
        """The plane, with the mean of each run in place of the axis."""
        runs = np.moveaxis(sliding_window_view(plane, self._run, self._axis), self._axis - 1, 0)
        real = np.result_type(plane.dtype, np.float32)
        evenly_spaced, last = runs[: -1 : RUN // 2], runs[-1:]
        # einsum sums short runs faster than `sum`, and starts no threads as a matrix product does.
        sums = [np.einsum("abk->ab", part, dtype=real) for part in (evenly_spaced, last)]
        means: Array = np.moveaxis(np.concatenate(sums), 0, self._axis) / self._run
        return means


class _JumpSearch:
    """Is shown each plane's error in order, and keeps the largest jump."""

    def __init__(self, oneshot: Array, video: bool, seams: Seams) -> None:
        self.size = 0.0
        self.axis: Direction = "row"
        self.index: tuple[int, ...] = ()
        self._oneshot, self._video, self._seams = oneshot, video, seams
        self._row_runs = _Runs(ROWS, oneshot.shape[ROWS])
        self._column_runs = _Runs(COLUMNS, oneshot.shape[COLUMNS])
        self._earlier_squares = np.empty(0)

    def see(self, plane: tuple[int, ...], error: Array) -> None:
        height, width = error.shape
        row_middles, column_middles = self._row_runs.middles, self._column_runs.middles
        by_row, by_column = self._column_runs.means(error), self._row_runs.means(error)
        self._keep("row", np.diff(by_row, axis=0), plane, range(1, height), column_middles)
        self._keep("column", np.diff(by_column, axis=1), plane, row_middles, range(1, width))
        if self._video:
            squares = self._row_runs.means(by_row)
            if plane[-1] > 0:
                steps = squares - self._earlier_squares
                self._keep("frame", steps, plane, row_middles, column_middles)
            self._earlier_squares = squares

    def _keep(
        self,
        axis: Direction,
        steps: Array,
        plane: tuple[int, ...],
        rows: Sequence[int],
        columns: Sequence[int],
    ) -> None:
        """`rows` and `columns` say where in the plane each of the steps is."""
        sizes = np.abs(steps)
        if sizes.max(initial=0) <= self.size:
            return
        if self._seams.count:
            positions = {"row": np.c_[rows], "column": np.r_[columns], "frame": plane[-1:]}[axis]
            on_edge = self._contrasts(axis, plane) >= sizes
            sizes[on_edge & ~np.isin(positions, self._near_cuts(axis))] = 0
        if sizes.max() > self.size:
            row, column = np.unravel_index(sizes.argmax(), sizes.shape)
            self.size, self.axis = float(sizes.max()), axis
            self.index = (*plane, rows[int(row)], columns[int(column)])

    def _contrasts(self, axis: Direction, plane: tuple[int, ...]) -> Array:
        """How much the one-shot picture changes around each step, averaged as the error is."""
        picture = self._oneshot[plane]
        if axis == "row":
            return _ranges_across_rows(self._column_runs.means(picture))
        if axis == "column":
            return _ranges_across_rows(self._row_runs.means(picture).T).T
        change = error_of(picture, self._oneshot[*plane[:-1], plane[-1] - 1])
        sizes: Array = np.abs(self._row_runs.means(self._column_runs.means(change)))
        return sizes

    def _near_cuts(self, axis: Direction) -> list[int]:
        cuts = self._seams.cuts.get(_AXES[axis], ())
        return [cut + offset for cut in cuts for offset in (-1, 0, 1)]


def _ranges_across_rows(values: Array) -> Array:
    """For each boundary between two rows, the range of the values within EDGE_REACH of it."""
    padded = np.pad(values, [(EDGE_REACH - 1, EDGE_REACH - 1), (0, 0)], "edge")
    ranges: Array = np.ptp(sliding_window_view(padded, 2 * EDGE_REACH, axis=0), axis=-1)
    return ranges
