"""See how a tiler joins its tiles: paint each in one shade, and the output shows the weights."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pytest_labgates.core.capping import LIST_CAP
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.tiling.diagnose.stand_in import Network, Probe, StandIn
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, Shape
from pytest_labgates.tiling.runtime.decoder import Call, Tiling
from pytest_labgates.tiling.runtime.pictures import Array, Place, Seams, Span, rounding_of

Kind = Literal["ramp", "average", "hard_cut", "backwards"]

LEAST_FALL = 0.1
"""How far a blend must move back to the earlier tile to count as backwards. 1 is all the way."""
LEAST_CUT = 0.3
"""How far the weights must move from one pixel to the next to count as a cut."""
LEAST_CORNER = 0.5
"""The same where four tiles meet. Blending one axis after the other jumps by up to 0.25."""


@dataclass(frozen=True)
class Blend:
    """How tiles are joined along one axis."""

    axis: str
    """`row`, `column` or `frame`."""
    kind: Kind
    start: Count
    """The first pixel or frame of the first blend, or of the first that runs backwards."""
    width: Count
    """How many pixels or frames of it hold more than one tile."""
    weights: Sequence[float]
    """From one pixel before it to one after: 0 is the earlier tile, and 1 the later."""


@dataclass(frozen=True)
class Shading:
    """A picture of painted tiles, along one axis."""

    axis: int
    volume: Array
    """The shade in each frame, row and column."""
    calls: Sequence[Call]
    shades: Array
    rounding: float

    @functools.cached_property
    def line(self) -> Array:
        """The median of a few lines along the axis, which a flaw in one place does not move."""
        lines = np.moveaxis(self.volume, self.axis - 5, -1)
        samples = [[0, length // 2, length - 1] for length in lines.shape[:-1]]
        line: Array = np.median(lines[np.ix_(*samples)].astype(np.float64), axis=(0, 1))
        return line

    def corner(self) -> tuple[float, Place] | None:
        """Where the shade jumps further than anywhere on the line, and by how much of a tile's."""
        gap = np.diff(self.shades).max(initial=0)
        for axis in range(3):
            steps = np.abs(np.diff(self.volume, axis=axis, prepend=self.volume.take([0], axis)))
            if gap and steps.max() - np.abs(np.diff(self.line)).max() > LEAST_CORNER * gap:
                index = map(int, np.unravel_index(steps.argmax(), steps.shape))
                return float(steps.max() / gap), Place.at((0, 0, *index), (1, 1, *steps.shape))
        return None

    def seams(self) -> list[Span]:
        """Each stretch from one tile's own shade to the next's."""
        changes = np.abs(np.diff(self.line)) > self.rounding
        mixed = self._mixed()
        inside = changes | mixed[1:] | mixed[:-1]
        edges = np.flatnonzero(np.diff(inside, prepend=False, append=False))
        return [(int(start) + 1, int(stop)) for start, stop in edges.reshape(-1, 2)]

    def cuts(self) -> list[int]:
        """The boundaries at which the shade jumps. A smooth ramp has none."""
        gap = np.diff(self.shades).min(initial=np.inf)
        is_cut = np.abs(np.diff(self.line)) > LEAST_CUT * gap
        return [int(position) + 1 for position in np.flatnonzero(is_cut)]

    def blend(self) -> Blend | None:
        seams = self.seams()
        if not seams or len(self.shades) < 2:
            return None
        if (fall := self._first_fall()) is not None:
            span = next(span for span in seams if span[1] >= fall)
            return self._described("backwards", span)
        mixed = self.line[self._mixed()]
        if not mixed.size:
            return self._described("hard_cut", seams[0])
        span = next(span for span in seams if self._mixed()[span[0] - 1 : span[1] + 1].any())
        inside = self.line[span[0] : span[1]]
        is_level = len(inside) > 1 and np.ptp(inside) <= self.rounding
        return self._described("average" if is_level else "ramp", span)

    def _mixed(self) -> Array:
        """Whether each position holds more than one tile."""
        mixed: Array = np.abs(self.line[:, None] - self.shades).min(axis=1) > self.rounding
        return mixed

    def _first_fall(self) -> int | None:
        """Where the shade falls between two rises. Padding can darken a tile at either end."""
        least = max(LEAST_FALL * np.diff(self.shades).min(), 2 * self.rounding)
        line = self.line
        peak = np.maximum.accumulate(line)
        rose_before = peak - line[0] > least
        rises_after = np.maximum.accumulate(line[::-1])[::-1] - line > least
        falls = np.flatnonzero((peak - line > least) & rose_before & rises_after)
        return int(falls[0]) if falls.size else None

    def _described(self, kind: Kind, span: Span) -> Blend:
        first, last = span
        shades = self.line[first - 1 : last + 1]
        weights = (shades - shades.min()) / (np.ptp(shades) or 1)
        kept = np.unique(np.linspace(0, len(weights) - 1, LIST_CAP).round().astype(int))
        width = 0 if kind == "hard_cut" else last - first
        return Blend(AXIS_NAMES[self.axis], kind, first, width, weights[kept].round(3).tolist())


def shading_of(stand_in: StandIn, tiling: Tiling, shape: Shape, axis: int) -> Shading:
    probe = Probe.of(shape, axis)
    network = Network(stand_in, probe, paints=True)
    decoded = network.decoder.run(tiling, probe.values())
    volume = stand_in.in_probe_units(decoded.values[0, 0])
    shades = np.unique([probe.shade(extent) for extent in network.extents[axis]])
    return Shading(axis, volume, decoded.calls, shades, rounding_of(decoded.picture.dtype))


def find_seams(stand_in: StandIn, tiling: Tiling, shape: Shape, cut_axes: Sequence[int]) -> Seams:
    shadings = {axis: shading_of(stand_in, tiling, shape, axis) for axis in cut_axes}
    spans = {axis: shading.seams() for axis, shading in shadings.items()}
    return Seams(spans, {axis: shading.cuts() for axis, shading in shadings.items()})
