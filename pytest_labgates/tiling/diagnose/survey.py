"""Run one tiler on the stand-in, at every latent size at which tilers go wrong."""

from __future__ import annotations

import collections
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_labgates.core.declaration.rules import NonNegative
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped
from pytest_labgates.tiling.compare.difference import compare
from pytest_labgates.tiling.compare.places import Place
from pytest_labgates.tiling.diagnose.blends import Blend, shading_of
from pytest_labgates.tiling.diagnose.stand_in import Probe, StandIn
from pytest_labgates.tiling.runtime.axes import FRAMES, Shape, resized, tileable_axes
from pytest_labgates.tiling.runtime.decoder import Decoded, Tiling
from pytest_labgates.tiling.runtime.pictures import dimensions, rounding_of

MAX_OFFSET = 0.01
"""In latent cells. A misplaced pixel is off by 1 or more, and blending rounds by far less."""
EPSILON_LOSS = 2**-11
"""The share of a value that a sound tiler may lose by dividing by `weights + epsilon`."""
SLIM = 2
"""The cells of the other axes while one is swept."""
TILES_IN_LONG = 3
"""The longest size is this many tiles more than the subject's."""


@dataclass(frozen=True)
class Size:
    """One latent size through the tiler."""

    latent_shape: Shape
    code: Literal["wrong_shape", "wrong_pixels", "tiler_raised"] | None = None
    detail: str = ""
    offset: NonNegative | None = None
    """The largest error, in latent cells. For an encoder, in pixels."""

    def order(self) -> tuple[int, Shape]:
        """A key that sorts the smallest first."""
        return math.prod(self.latent_shape), self.latent_shape


@dataclass(frozen=True)
class Run:
    size: Size
    tiled: Decoded
    oneshot: Decoded

    @property
    def cut_axes(self) -> list[int]:
        return self.tiled.cut_axes(self.oneshot)


@dataclass(frozen=True)
class Cut:
    """How the tiler cuts one axis, in cells. `base` is a cheap shape that is cut alike."""

    axis: int
    tile: int
    stride: int
    base: Shape
    blend: Blend | None

    @property
    def classes(self) -> list[int]:
        """One length of each class: under the stride, between stride and tile, exact, ragged."""
        tile, stride = self.tile, self.stride
        between = (stride + tile) // 2
        exact = [tile, 2 * stride, tile + stride]
        ragged = [tile + 1, between + stride, tile + stride + stride // 2]
        return sorted({max(stride // 2, 1), between, *exact, *ragged})


class Survey:
    """`shape` is the subject's own."""

    def __init__(self, stand_in: StandIn, tiling: Tiling, shape: Shape) -> None:
        self._stand_in, self._tiling, self._shape = stand_in, tiling, shape
        self._axes = tileable_axes(stand_in.scale.video)
        self.configured = self._run(shape)

    def cuts(self) -> list[Cut]:
        """For each axis that is cut at the subject's size, or would be at a larger one."""
        found = (self._cut(axis) for axis in self._axes)
        return [cut for cut in found if cut]

    def sizes(self, cuts: Sequence[Cut]) -> tuple[list[Size], list[Size]]:
        """The other sizes that were judged, and those refused as too small or too large."""
        shapes = {shape for cut in cuts for shape in self._sweep(cut)}
        for one, other in itertools.combinations(cuts, 2):
            shapes.update(self._pairs(one, other))
        tried = [size for shape in sorted(shapes - {self._shape}) if (size := self._size(shape))]
        taken = [self._shape, *(size.latent_shape for size in tried if size.code != "tiler_raised")]
        judged, refused = [], []
        for size in sorted(tried, key=Size.order):
            shape = size.latent_shape
            raised = size.code == "tiler_raised"
            if raised and (_fits_in_none(shape, taken) or self._is_under_a_tile(shape, cuts)):
                refused.append(size)
            else:
                judged.append(size)
        return judged, refused

    def _cut(self, axis: int) -> Cut | None:
        cut_now = self.configured.cut_axes
        tiles = [self._tile_cells(other, self.configured) for other in cut_now]
        own = self._cells(axis, self._shape[axis])
        if axis in cut_now:
            reach = own + TILES_IN_LONG * tiles[cut_now.index(axis)]
        elif axis == FRAMES:
            reach = (TILES_IN_LONG + 1) * own
        else:
            reach = own + TILES_IN_LONG * max([own, *tiles])

        bases = [*self._slim_shapes(axis), self._shape]
        lengths = [self._length(axis, reach)]
        if axis in cut_now:
            lengths.append(self._shape[axis])
        base = next((base for base in bases if self._is_alike(base, axis)), self._shape)
        for length in lengths:
            run = self._attempt(resized(base, axis, length))
            if run and axis in run.cut_axes:
                return self._cut_from(run, axis, base)
        return None

    def _slim_shapes(self, axis: int) -> Iterator[Shape]:
        """The subject's shape with both other axes slim, and then with one."""
        others = [other for other in self._axes if other != axis]
        for count in range(len(others), 0, -1):
            for slimmed in itertools.combinations(others, count):
                shape = self._shape
                for other in slimmed:
                    shape = resized(shape, other, min(shape[other], self._length(other, SLIM)))
                yield shape

    def _is_alike(self, shape: Shape, axis: int) -> bool:
        """Whether the tiler does no worse on this shape, and still cuts the axis if it did."""
        run = self._attempt(shape)
        if run is None or run.size.code not in (None, self.configured.size.code):
            return False
        return axis in run.cut_axes or axis not in self.configured.cut_axes

    def _cut_from(self, run: Run, axis: int, base: Shape) -> Cut:
        shading = shading_of(self._stand_in, self._tiling, run.size.latent_shape, axis)
        tile = self._tile_cells(axis, run)
        starts = sorted({tint.first for tint in shading.tiles})
        gaps = collections.Counter(b - a for a, b in itertools.pairwise(starts))
        stride = tile
        if gaps:
            commonest = max(gaps, key=lambda gap: (gaps[gap], gap))
            stride = self._cells(axis, commonest)
        blend = None if run.size.code else shading.blend()
        return Cut(axis, tile, min(stride, tile), base, blend)

    def _sweep(self, cut: Cut) -> Iterator[Shape]:
        """Every length up to a stride past the subject's or past two tiles, and two far larger."""
        own = self._cells(cut.axis, self._shape[cut.axis])
        longest = own + TILES_IN_LONG * cut.tile
        every = range(1, max(own, cut.tile) + cut.stride + 1)
        for cells in (*every, longest, longest + 1):
            yield resized(cut.base, cut.axis, self._length(cut.axis, cells))

    def _pairs(self, one: Cut, other: Cut) -> Iterator[Shape]:
        for first, second in itertools.product(one.classes, other.classes):
            shape = resized(one.base, one.axis, self._length(one.axis, first))
            yield resized(shape, other.axis, self._length(other.axis, second))

    def _is_under_a_tile(self, shape: Shape, cuts: Sequence[Cut]) -> bool:
        """Whether a side is shorter than a tile, and the tiler refuses that length by itself."""
        short = [cut for cut in cuts if self._cells(cut.axis, shape[cut.axis]) < cut.tile]
        return any(
            self._attempt(resized(cut.base, cut.axis, shape[cut.axis])) is None for cut in short
        )

    def _size(self, shape: Shape) -> Size | None:
        """None where the size says nothing of the tiler."""
        try:
            run = self._run(shape)
        except InputError:
            raise
        except Exception as error:
            if not self._decodes_in_one_piece(shape):
                return None
            return Size(shape, "tiler_raised", clipped(f"{type(error).__name__}: {error}", 160))
        larger = any(shape[axis] > self._shape[axis] for axis in self._axes)
        rounding = rounding_of(run.tiled.picture.dtype) / Probe(shape, run.oneshot.video).unit
        if larger and run.size.code and (run.size.offset or math.inf) <= rounding:
            return None  # A canvas of 8 or 16 bits cannot tell so many positions apart.
        return run.size

    def _decodes_in_one_piece(self, shape: Shape) -> bool:
        probe = Probe(shape, self._stand_in.scale.video)
        try:
            self._stand_in.decoder_for(probe).oneshot(probe.values())
        except Exception:  # A VAE may need some frames whether it tiles or not.
            return False
        return True

    def _attempt(self, shape: Shape) -> Run | None:
        try:
            return self._run(shape)
        except Exception:
            return None

    def _run(self, shape: Shape) -> Run:
        runs = [self._run_probe(probe) for probe in self._stand_in.probes(shape)]
        return max(runs, key=lambda run: (run.size.code is not None, run.size.offset or 0))

    def _run_probe(self, probe: Probe) -> Run:
        decoder, latent = self._stand_in.decoder_for(probe), probe.values()
        tiled, oneshot = decoder.run(self._tiling, latent), decoder.oneshot(latent)
        return Run(self._judged(probe, tiled, oneshot), tiled, oneshot)

    def _judged(self, probe: Probe, tiled: Decoded, oneshot: Decoded) -> Size:
        given, right = tiled.picture, oneshot.picture
        if given.shape != right.shape:
            detail = f"gives {dimensions(given.shape)} for {dimensions(right.shape)}"
            return Size(probe.shape, "wrong_shape", detail)
        difference = compare(*(self._stand_in.in_probe_units(one.values) for one in (given, right)))
        place = Place.at(difference.worst, probe.video)
        if not difference.finite:
            return Size(probe.shape, "wrong_pixels", f"leaves NaN or infinity at {place}")
        offset = difference.max_abs_error / probe.unit
        rounding = max(rounding_of(given.dtype), EPSILON_LOSS) / probe.unit
        if offset <= max(MAX_OFFSET, min(rounding, 0.5)):
            return Size(probe.shape, offset=offset)
        unit = "px" if self._stand_in.scale.shrinks else "latent cells"
        return Size(
            probe.shape, "wrong_pixels", f"is off by {offset:.3g} {unit} at {place}", offset
        )

    def _cells(self, axis: int, length: int) -> int:
        return self._stand_in.outer_scale.along(axis).cells(length)

    def _tile_cells(self, axis: int, run: Run) -> int:
        return self._stand_in.scale.along(axis).cells(run.tiled.longest(axis))

    def _length(self, axis: int, cells: int) -> int:
        return self._stand_in.outer_scale.along(axis).input_length(cells)


def _fits_in_none(shape: Shape, taken: Sequence[Shape]) -> bool:
    """Whether the shape is larger, along some axis, than each one that the tiler accepted."""
    return not any(all(map(operator.le, shape, other)) for other in taken)
