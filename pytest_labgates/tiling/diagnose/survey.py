"""Run one tiler on the stand-in: to learn how it cuts, and at the sizes where tilers go wrong."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.compare.difference import compare
from pytest_labgates.tiling.compare.places import Place
from pytest_labgates.tiling.diagnose.blends import Blend, shading_of
from pytest_labgates.tiling.diagnose.stand_in import Probe, StandIn
from pytest_labgates.tiling.runtime.axes import BATCH, COLUMNS, FRAMES, ROWS, Shape, resized
from pytest_labgates.tiling.runtime.decoder import Tiling, described
from pytest_labgates.tiling.runtime.pictures import dimensions, rounding_of

MAX_OFFSET = 0.01
"""In latent cells. A misplaced pixel is off by 1 or more, and blending rounds by far less."""
EPSILON_LOSS = 2**-11
"""The share of a value that a sound tiler may lose by dividing by `weights + epsilon`."""
SLIM = 2
"""The cells of the other axes while one is swept."""
TILES_IN_LONG = 3
"""The longest size is this many tiles more than the subject's."""
LONG = {ROWS: 2560, COLUMNS: 2560, FRAMES: 160}
"""The most pixels or frames at which an axis is tried."""
MOST_CELLS = 320
BATCHES = (3, 5)
"""Odd, for a tiler that takes the items two or four at a time."""


@dataclass(frozen=True)
class Run:
    """One latent size through the tiler. `code` and `detail` say what is wrong, if anything is."""

    shape: Shape
    code: str | None = None
    detail: str = ""
    offset: float | None = None
    """The largest error, in latent cells. For an encoder, in pixels."""
    dtype: str = ""
    cut_axes: Sequence[int] = ()
    longest: Mapping[int, int] = field(default_factory=dict)
    """For each axis, the longest tile."""


@dataclass(frozen=True)
class Cut:
    """How the tiler cuts one axis, in cells. `long` is a cheap shape that it cuts several times."""

    axis: int
    tile: int
    stride: int
    long: Shape
    blend: Blend | None

    @property
    def classes(self) -> list[int]:
        """One length of each class: under the stride, between stride and tile, exact, ragged."""
        tile, stride = self.tile, self.stride
        between = (stride + tile) // 2
        exact = [tile, 2 * stride, tile + stride]
        ragged = [tile + 1, between + stride, tile + stride + stride // 2]
        return sorted({max(stride // 2, 1), between, *exact, *ragged})

    def is_ragged(self, cells: int) -> bool:
        """Whether the last of several tiles is short, be they cropped to the stride or blended."""
        return cells > self.tile and bool(cells % self.stride and (cells - self.tile) % self.stride)

    def ragged_from(self, cells: int) -> int:
        """The next length that is ragged. With a stride of one or two, none may be."""
        lengths = range(max(cells, self.tile + 1), cells + 2 * self.stride)
        return next(filter(self.is_ragged, lengths), max(cells, self.tile + self.stride))


class Survey:
    """`shape` is the subject's own."""

    def __init__(self, stand_in: StandIn, tiling: Tiling, shape: Shape) -> None:
        self.stand_in, self.tiling, self.shape = stand_in, tiling, shape
        self.axes = stand_in.real.layout.tileable
        self._run = functools.cache(self._worst_probe)
        self.configured = self._run(shape)

    @functools.cached_property
    def cuts(self) -> list[Cut]:
        """For each axis that is cut at the subject's size, or would be at a larger one."""
        return [cut for axis in self.axes if (cut := self._cut(axis))]

    def own_cells(self, axis: int) -> int:
        return self.stand_in.outer_scale.along(axis).cells(self.shape[axis])

    def with_cells(self, shape: Shape, cells: Mapping[int, int]) -> Shape:
        along = self.stand_in.outer_scale.along
        return resized(shape, {axis: along(axis).input_length(n) for axis, n in cells.items()})

    def pixels(self, shape: Shape) -> int:
        """How large the picture is, on whichever side of the network it is."""
        scales = {axis: self.stand_in.outer_scale.along(axis) for axis in self.axes}
        return shape[BATCH] * math.prod(s.pixels(s.cells(shape[a])) for a, s in scales.items())

    def is_cut(self, shape: Shape, axes: Sequence[int]) -> bool:
        """Also true if the tiler raises, since the real decoder should then be tried."""
        run = self.attempt(shape)
        return run is None or {*axes} <= {*run.cut_axes}

    def attempt(self, shape: Shape) -> Run | None:
        try:
            return self._run(shape)
        except Exception:
            return None

    def sizes(self) -> list[Run]:
        """Every other size that says something of the tiler, the smallest first."""
        shapes = {shape for cut in self.cuts for shape in self._sweep(cut)}
        for one, other in itertools.combinations(self.cuts, 2):
            for first, second in itertools.product(one.classes, other.classes):
                shapes.add(self.with_cells(one.long, {one.axis: first, other.axis: second}))
        for cut in self.cuts[:1]:
            if FRAMES in self.axes:  # A still picture through a video decoder.
                shapes.add(self.with_cells(cut.long, {FRAMES: 1}))
            if "B" in self.stand_in.real.layout.given:
                two_tiles = self.with_cells(cut.long, {cut.axis: cut.tile + cut.stride})
                shapes.update(resized(two_tiles, {BATCH: items}) for items in BATCHES)
        in_order = sorted(shapes - {self.shape}, key=lambda shape: (math.prod(shape), shape))
        return [size for shape in in_order if (size := self._size(shape))]

    def long_shapes(self, axis: int) -> list[Shape]:
        """Cheap shapes that are long along an axis. The tiler may refuse the longest."""
        own, is_cut = self.own_cells(axis), axis in self.configured.cut_axes
        lengths = [own + TILES_IN_LONG * self._tile_cells(axis, self.configured), own]
        if not is_cut:
            lengths = [max(4 * own, self._most_cells(axis)), 4 * own]
        base = next((s for s in self._slim_shapes(axis) if self._is_alike(s, axis)), self.shape)
        return [self.with_cells(base, {axis: cells}) for cells in lengths]

    def _most_cells(self, axis: int) -> int:
        return min(LONG[axis] // self.stand_in.outer_scale.along(axis).factor, MOST_CELLS)

    def _large_shapes(self, axis: int) -> Iterator[Shape]:
        """Ever taller and wider, for a tiler that goes by the area or by the shorter side."""
        if axis != FRAMES:
            slim = self.with_cells(self.shape, {FRAMES: min(self.own_cells(FRAMES), SLIM)})
            for parts in (8, 4, 2):
                cells = {one: self._most_cells(one) // parts + 1 for one in (ROWS, COLUMNS)}
                yield resized(self.with_cells(slim, cells), {BATCH: 1})

    def _cut(self, axis: int) -> Cut | None:
        runs = map(self.attempt, [*self.long_shapes(axis), *self._large_shapes(axis)])
        if not (run := next((run for run in runs if run and axis in run.cut_axes), None)):
            return None
        shading = shading_of(self.stand_in, self.tiling, run.shape, axis)
        stride = tile = self._tile_cells(axis, run)
        starts = sorted({extent.first for extent in shading.tiles})
        if gaps := collections.Counter(b - a for a, b in itertools.pairwise(starts)):
            commonest = max(gaps, key=lambda gap: (gaps[gap], gap))
            stride = self.stand_in.outer_scale.along(axis).cells(commonest)
        blend = None if run.code else shading.blend()
        return Cut(axis, tile, min(stride, tile), run.shape, blend)

    def _slim_shapes(self, axis: int) -> Iterator[Shape]:
        """The subject's shape with both other axes slim, and then with one."""
        others = [other for other in self.axes if other != axis]
        for count in range(len(others), 0, -1):
            for slimmed in itertools.combinations(others, count):
                cells = {other: min(self.own_cells(other), SLIM) for other in slimmed}
                yield self.with_cells(self.shape, cells)

    def _is_alike(self, shape: Shape, axis: int) -> bool:
        """Whether the tiler does no worse on this shape, and still cuts the axis if it did."""
        run = self.attempt(shape)
        if run is None or run.code not in (None, self.configured.code):
            return False
        return axis in run.cut_axes or axis not in self.configured.cut_axes

    def _sweep(self, cut: Cut) -> Iterator[Shape]:
        """Every length up to a stride past the subject's or past two tiles, and some far larger."""
        own = self.own_cells(cut.axis)
        longest = own + TILES_IN_LONG * cut.tile
        short = range(1, max(own, cut.tile) + cut.stride + 1)
        for cells in (*short, longest, longest + 1, self._most_cells(cut.axis)):
            yield self.with_cells(cut.long, {cut.axis: cells})
        yield from self._slim_shapes(cut.axis)

    def _size(self, shape: Shape) -> Run | None:
        """None where the size says nothing of the tiler."""
        probe = self.stand_in.probe(shape)
        try:
            run = self._run(shape)
        except InputError as error:
            return Run(shape, "tiler_raised", error.finding.message.rstrip("."))
        except Exception as error:
            # A VAE may need some frames whether it tiles or not.
            taken = self.stand_in.decoder_for(probe).oneshot_if_taken(probe.values())
            return Run(shape, "tiler_raised", f"raises {described(error)}") if taken else None
        if run.dtype != (own := self.configured.dtype):
            return Run(shape, "wrong_dtype", f"gives {run.dtype}, and {own} at the subject's size")
        larger = any(shape[axis] > self.shape[axis] for axis in self.axes)
        if larger and run.code and (run.offset or math.inf) <= rounding_of(run.dtype) / probe.unit:
            return None  # A canvas of 8 or 16 bits cannot tell so many positions apart.
        return run

    def _worst_probe(self, shape: Shape) -> Run:
        runs = map(self._run_probe, self.stand_in.probes(shape))
        return max(runs, key=lambda run: (run.code is not None, run.offset or 0))

    def _run_probe(self, probe: Probe) -> Run:
        decoder, latent = self.stand_in.decoder_for(probe), probe.values()
        tiled, oneshot = decoder.run(self.tiling, latent), decoder.oneshot(latent)
        given, right = tiled.picture, oneshot.picture
        cut_axes = tiled.cut_axes(oneshot)
        run = Run(probe.shape, dtype=given.dtype, cut_axes=cut_axes, longest=tiled.longest)
        if given.shape != right.shape:
            detail = f"gives {dimensions(given.shape)} for {dimensions(right.shape)}"
            return replace(run, code="wrong_shape", detail=detail)
        difference = compare(*(self.stand_in.in_probe_units(one.ordered) for one in (given, right)))
        place = Place.at(difference.worst, oneshot.values.shape)
        if not difference.finite:
            return replace(run, code="wrong_pixels", detail=f"leaves NaN or infinity at {place}")
        offset = difference.max_abs_error / probe.unit
        rounding = max(rounding_of(given.dtype), EPSILON_LOSS) / probe.unit
        if offset <= max(MAX_OFFSET, min(rounding, 0.5)):
            return replace(run, offset=offset)
        unit = "px" if self.stand_in.scale.shrinks else "latent cells"
        detail = f"is off by {offset:.3g} {unit} at {place}"
        return replace(run, code="wrong_pixels", detail=detail, offset=offset)

    def _tile_cells(self, axis: int, run: Run) -> int:
        return self.stand_in.scale.along(axis).cells(run.longest[axis])
