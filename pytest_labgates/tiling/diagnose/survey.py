"""Learn how a tiler cuts, and choose the sizes to try: many on the stand-in, a few for real."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pytest_labgates.tiling.compare.difference import compare
from pytest_labgates.tiling.diagnose.stand_in import Extent, Network, Probe, StandIn
from pytest_labgates.tiling.runtime.axes import (
    BATCH,
    CHANNELS,
    COLUMNS,
    FRAMES,
    ROWS,
    Shape,
    resized,
)
from pytest_labgates.tiling.runtime.decoder import Tiling, described
from pytest_labgates.tiling.runtime.pictures import (
    Array,
    Place,
    dimensions,
    random_latent,
    rounding_of,
)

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

JOINT_SHARE = 2
"""Of the latent that is cut along every axis at once. Past it, each new axis gets its own."""
ITEM_SHARE = 0.25
"""Of each item of the batch."""


@dataclass(frozen=True)
class Run:
    """One latent size through the tiler. `code` and `detail` say what is wrong, if anything is."""

    shape: Shape
    dtype: str = ""
    cut_axes: Sequence[int] = ()
    longest: Mapping[int, int] = field(default_factory=dict)
    """For each axis, the longest tile."""
    extents: Mapping[int, Sequence[Extent]] = field(default_factory=dict)
    """For each axis, where the tiles lie, in order."""
    code: str | None = None
    detail: str = ""
    offset: float | None = None
    """The largest error, in latent cells. For an encoder, in pixels."""

    def overlap(self, axis: int) -> int | None:
        """The least that a tile shares with the next. None if the axis is not cut."""
        tiles = self.extents.get(axis, ())
        pairs = (pair for pair in itertools.pairwise(tiles) if pair[0][1] < self.shape[axis])
        return min((last - first + 1 for (_, last), (first, _) in pairs), default=None)


@dataclass(frozen=True)
class Cut:
    """How the tiler cuts one axis, in cells. `long` is a cheap shape that it cuts several times."""

    axis: int
    tile: int
    stride: int
    long: Shape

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
        self.run = functools.cache(self._worst_probe)
        self.configured = self.run(shape)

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
            return self.run(shape)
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
        stride = tile = self._tile_cells(axis, run)
        starts = sorted({first for first, _ in run.extents[axis]})
        if gaps := collections.Counter(b - a for a, b in itertools.pairwise(starts)):
            commonest = max(gaps, key=lambda gap: (gaps[gap], gap))
            stride = self.stand_in.outer_scale.along(axis).cells(commonest)
        return Cut(axis, tile, min(stride, tile), run.shape)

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
        try:
            run = self.run(shape)
        except Exception as error:
            return Run(shape, code="tiler_raised", detail=f"raises {described(error)}")
        if run.dtype != (own := self.configured.dtype):
            detail = f"gives {run.dtype}, and {own} at the subject's size"
            return Run(shape, code="wrong_dtype", detail=detail)
        larger = any(shape[axis] > self.shape[axis] for axis in self.axes)
        rounding = rounding_of(run.dtype) / Probe.of(shape).unit
        if larger and run.code and (run.offset or math.inf) <= rounding:
            return None  # A canvas of 8 or 16 bits cannot tell so many positions apart.
        return run

    def _worst_probe(self, shape: Shape) -> Run:
        runs = [self._run_probe(probe) for probe in self.stand_in.probes(shape)]
        worst = max(runs, key=lambda run: (run.code is not None, run.offset or 0))
        return replace(worst, extents={a: run.extents[a] for run in runs for a in run.extents})

    def _run_probe(self, probe: Probe) -> Run:
        network, latent = Network(self.stand_in, probe), probe.values()
        tiled = network.decoder.run(self.tiling, latent)
        extents = {axis: sorted(tiles) for axis, tiles in network.extents.items()}
        oneshot = network.decoder.oneshot(latent)
        given, right = tiled.picture, oneshot.picture
        run = Run(probe.shape, given.dtype, tiled.cut_axes(oneshot), tiled.longest, extents)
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


def other_sizes(survey: Survey) -> list[list[Shape]]:
    """Latents with a short last tile along each axis that the tiler can cut.

    Each is a list of the shapes that would do, the cheapest first: the decoder may refuse some.
    Their sizes are shares of the subject's picture, which bounds what parity costs.
    """
    own = [cut for cut in survey.cuts if cut.axis in survey.configured.cut_axes]
    new = [cut for cut in survey.cuts if cut not in own]
    joint = _ragged(survey, survey.cuts, 1) if new else []
    if joint and survey.pixels(joint[0]) <= JOINT_SHARE * survey.pixels(survey.shape):
        return [joint]
    latents = [_ragged(survey, [cut], 1 / len(new)) for cut in new]
    if not all(cut.is_ragged(survey.own_cells(cut.axis)) for cut in own):
        latents.insert(0, _ragged(survey, own, 0.5))
    return latents


def batch_of_two(survey: Survey) -> list[Shape]:
    """Nothing if the subject's latent has no batch, or already has several items."""
    if "B" not in survey.stand_in.real.layout.given or survey.shape[BATCH] > 1:
        return []
    shapes = []
    for cut in survey.cuts:
        cells = min(cut.tile + cut.stride, survey.own_cells(cut.axis))
        if survey.is_cut(shape := _slim(survey, {cut.axis: cells}, ITEM_SHARE), [cut.axis]):
            shapes.append(shape)
    return [resized(shape, {BATCH: 2}) for shape in (*shapes[:1], survey.shape)]


def _ragged(survey: Survey, cuts: Sequence[Cut], share: float) -> list[Shape]:
    """A tile and a part along these axes, or as much more as the tiler needs before it cuts them.

    After the slim shape come one as wide as the subject's, and one of whole tiles.
    """
    cells = {cut.axis: cut.ragged_from(cut.tile + cut.stride // 2) for cut in cuts}
    while not survey.is_cut(shape := _slim(survey, cells, share), [*cells]):
        if all(shape[cut.axis] >= cut.long[cut.axis] for cut in cuts):
            longest = np.max([cut.long for cut in cuts], axis=0).tolist()
            return [resized(longest, {BATCH: 1})]
        cells = {cut.axis: cut.ragged_from(cells[cut.axis] * 3 // 2 + 1) for cut in cuts}
    whole = {c.axis: cells[c.axis] + (c.tile - cells[c.axis]) % c.stride for c in cuts}
    item = resized(survey.shape, {BATCH: 1})
    return [shape, survey.with_cells(item, cells), survey.with_cells(item, whole)]


def _slim(survey: Survey, cells: Mapping[int, int], share: float) -> Shape:
    """One item of these lengths. Its other axes are left uncut, and shrink to fit the share.

    Frames go first, since a narrow picture changes what a decoder's tiles look like.
    """
    strides = {cut.axis: cut.stride for cut in survey.cuts}
    others = {axis: survey.own_cells(axis) for axis in survey.axes if axis not in cells}
    others = {axis: min(own, strides.get(axis, own)) for axis, own in others.items()}
    while True:
        shape = survey.with_cells(resized(survey.shape, {BATCH: 1}), {**others, **cells})
        wide = [axis for axis in others if others[axis] > SLIM]
        if not wide or survey.pixels(shape) <= share * survey.pixels(survey.shape):
            return shape
        axis = FRAMES if FRAMES in wide else max(wide, key=others.__getitem__)
        others[axis] = others[axis] * 3 // 4


def latent_like(latent: Array, shape: Shape, keep_content: bool = False) -> Array:
    """The latent cropped or mirrored to a shape, or else noise with its channels' mean and spread.

    Noise shows a misplaced tile best. Only real content says what a person would see.
    """
    growth = [max(new - old, 0) for old, new in zip(latent.shape, shape, strict=True)]
    if keep_content and all(latent.shape[axis] > 1 for axis in np.flatnonzero(growth[1:]) + 1):
        mirrored = np.pad(latent[:1], [(0, 0), *((0, more) for more in growth[1:])], "reflect")
        item = mirrored[tuple(map(slice, (1, *shape[1:])))]
        return np.concatenate([item, item[..., ::-1, ::-1]][: shape[BATCH]])
    others = tuple(axis for axis in range(5) if axis != CHANNELS)
    values = latent.astype(np.float32)
    noise = random_latent(shape, seed=1) * values.std(others, keepdims=True)
    like: Array = noise + values.mean(others, keepdims=True)
    return like
