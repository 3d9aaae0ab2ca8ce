"""Why pictures differ: too short a halo, a decoder that is not local, or how tiles are joined."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import counted, listed
from pytest_labgates.tiling.compare.difference import Difference
from pytest_labgates.tiling.compare.judgement import Comparison, Reference
from pytest_labgates.tiling.diagnose.stand_in import StandIn
from pytest_labgates.tiling.diagnose.survey import Survey
from pytest_labgates.tiling.runtime.axes import (
    AXIS_NAMES,
    BATCH,
    COLUMNS,
    FRAMES,
    ROWS,
    AxisScale,
    Shape,
    axis_scale,
    part,
    resized,
)
from pytest_labgates.tiling.runtime.decoder import Bands, Decoded, Decoder
from pytest_labgates.tiling.runtime.pictures import Array, Seams, random_latent, rounding_of
from pytest_labgates.tiling.settings import Settings

STRIDES = (1, 2, 3, 4, 6, 8, 16, 32)
"""In cells. A network that shrinks inside needs each band to start on a multiple of its stride."""
ROUNDINGS = 16
"""How many roundings, at the size of the picture's range, an error of rounding may come to."""
ROUNDING_ADVICE = "That is rounding: use `mode: close` with an `atol` above it."

_BANDS = {ROWS: "row bands", COLUMNS: "column bands", FRAMES: "chunks of frames"}

PROBE_CELLS = 96
"""Long enough to tell a deep stack of convolutions from a global module."""
PROBE_WIDTH, PROBE_FRAMES = 8, 3
"""The cells of the other axes, which keep the probe cheap."""

CLEARLY_BETTER = 0.7
"""The share of the tiler's worst figure under which a plain ramp counts as better."""

Stretches = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Diagnosis:
    """`advice` names only causes that were tested for. `min_halo` counts as the settings do."""

    advice: str
    reach: Reach
    min_halo: int | None = None


def diagnose(
    decoder: Decoder, latent: Array, oneshot: Decoded, reference: Reference, axis: int
) -> Diagnosis:
    settings = reference.settings
    try:
        bands = Bands.along(axis, decoder, oneshot)
    except InputError:
        return Diagnosis(_why_no_halo(Reach(), axis, settings), Reach())
    reach = reach_of(decoder, oneshot, axis, bands.scale)
    errors: dict[int, Difference] = {}
    # Only the limits of `blended` can be met by the bands of a decoder that is not local.
    if not reach.unbounded or (settings.band_lengths and settings.mode == "blended"):
        halo, errors = _least_halo(decoder, bands, latent, reference, reach.length)
        if halo is not None:
            return Diagnosis(_use_the_halo(halo, axis, settings), reach, halo)
    beyond = [error for halo, error in errors.items() if halo >= (reach.length or 0)]
    if reach.length is None or reach.wraps or not beyond:
        return Diagnosis(_why_no_halo(reach, axis, settings), reach)
    least = min(beyond, key=lambda error: error.max_abs_error)
    left = f"A halo of {reach.length}, its whole reach, leaves {least.max_abs_error:.3g}"
    if is_rounding(least, oneshot.picture.dtype):
        return Diagnosis(f"{left}. {ROUNDING_ADVICE}", reach)
    advice = (
        f"{left}, so the {settings.direction}r is random or depends on size or position. If it "
        "has a stride, start each tile on a multiple of it."
    )
    return Diagnosis(advice, reach)


def is_rounding(error: Difference, dtype: str) -> bool:
    return error.max_abs_error <= ROUNDINGS * rounding_of(dtype) * error.value_range


def _use_the_halo(halo: int, axis: int, settings: Settings) -> str:
    if settings.band_lengths:
        return f"Set `halo: {halo}`, the smallest that works."
    unit = f"{'input' if settings.encodes else 'latent'} {AXIS_NAMES[axis]}"
    fact = f"Plain {_BANDS[axis]} pass with a halo of {counted(halo, unit)}"
    if settings.tile_settings:
        return f"{fact}, but this VAE blends its tiles: {_blending(settings)}"
    return f"{fact}: give every tile that margin. If it has, look at how tiles are cut and joined."


def _why_no_halo(reach: Reach, axis: int, settings: Settings) -> str:
    network = f"{settings.direction}r"
    if reach.unbounded:
        source = f" ({listed(reach.nonlocal_modules, 3)})" if reach.nonlocal_modules else ""
        return f"The {network} is not local{source}, so no halo will do: {_blending(settings)}"
    if reach.wraps:
        return (
            f"The {network} wraps around its edges, as circular padding does: give a `tiler` that "
            f"takes a halo of {reach.length} from the opposite edge."
        )
    cure = _blending(settings) if settings.tile_settings else "use a larger latent to find one."
    cells = counted(reach.length, AXIS_NAMES[axis]) if reach.length else ""
    extent = cells and f" (the {network} reaches {cells})"
    return f"No halo that fits this latent is enough{extent}: {cure}"


def _blending(settings: Settings) -> str:
    if settings.mode == "blended":
        return "use larger tiles or more overlap."
    return "overlap the tiles, blend them, and use `mode: blended`."


def _least_halo(
    decoder: Decoder, bands: Bands, latent: Array, reference: Reference, reach: int | None
) -> tuple[int | None, dict[int, Difference]]:
    """The least halo that passes, and the error of each that did not.

    Real bands are tried: a tolerance may need less than the reach, and a stride may need more.
    More halo helps only among the multiples of the network's stride, so each stride is tried.
    """
    axis, scale, step = bands.axis, bands.scale, bands.scale.input_step
    total, errors = scale.cells(latent.shape[axis]), {}
    # A quarter, rounded down to a power of two, which the stride of most networks divides.
    lengths = reference.settings.band_lengths or [2 ** (max(total // 4, 1).bit_length() - 1) * step]

    def matches(length: int, halo: int) -> bool:
        size = scale.cells(length)
        cuts = [scale.output_length(first) for first in range(size, total, size)]
        seams = Seams({axis: [(cut, cut) for cut in cuts]}, {axis: cuts})
        try:
            tiled = decoder.run(bands.tiling(length, halo), latent)
            comparison = reference.compared(tiled.values, seams)
            if comparison.difference.finite and not comparison.passes:
                errors[halo] = comparison.difference
        except Exception:  # The decoder refuses bands of this size, or does not scale them.
            return False
        return comparison.passes

    works = functools.cache(lambda cells: all(matches(one, cells * step) for one in lengths))
    # With any more, some band would be the whole latent, which matches trivially.
    most = min(
        max(first, total - first - size) - 1
        for size in map(scale.cells, lengths)
        for first in range(0, total, size)
    )
    best = None
    for stride in STRIDES:
        top = most if reach is None else min(most, scale.cells(reach) + stride - 1)
        halos = range(0, top + 1, stride)
        if halos and works(halos[-1]):
            best = halos[bisect.bisect_left(halos, True, key=works)]
            most = best - 1
    return None if best is None else best * step, errors


@dataclass(frozen=True)
class Reach:
    """`length` is in rows, columns or frames of the input: None if unbounded or not measurable."""

    length: int | None = None
    unbounded: bool = False
    nonlocal_modules: Sequence[str] = ()
    wraps: bool = False
    """Whether one end of the axis reaches the other, as under circular padding."""


def reach_of(decoder: Decoder, oneshot: Decoded, axis: int, scale: AxisScale) -> Reach:
    """NaN survives nearly all arithmetic, so a latent row of it marks all that depends on it."""
    shape = resized(_narrow(decoder, oneshot), {BATCH: 1, axis: scale.input_length(PROBE_CELLS)})
    middle, last = PROBE_CELLS // 2, PROBE_CELLS - 1

    def reached_from(cell: int) -> Array:
        """The cells whose pixels are NaN if this one is."""
        latent = random_latent(shape, seed=0)
        latent[part(axis, scale.input_length(cell), scale.input_length(cell + 1))] = np.nan
        with np.errstate(all="ignore"):
            marked = np.isnan(decoder.oneshot(latent).values)
        ends = [scale.output_length(cell + 1) for cell in range(PROBE_CELLS)]
        positions = np.flatnonzero(marked.any(tuple(other for other in range(5) if other != axis)))
        return np.searchsorted(ends, positions, side="right")

    try:
        cells = reached_from(middle)
        if not cells.size:  # The decoder wipes NaN out, as one that returns integers does.
            return Reach()
        if cells[0] > 0 and cells[-1] < last:
            wraps = any((np.abs(reached_from(end) - end) > middle).any() for end in (0, last))
            return Reach(int(np.abs(cells - middle).max()) * scale.input_step, wraps=wraps)
        return Reach(None, True, _global_modules(decoder.model, axis, lambda: reached_from(0)))
    except Exception:  # A decoder may refuse NaN or the probe's size. The verdict stands without.
        return Reach()


def _narrow(decoder: Decoder, oneshot: Decoded) -> Shape:
    shape, output = oneshot.latent_shape, oneshot.values.shape
    for axis in decoder.layout.tileable:
        if scale := axis_scale(shape, output, axis, decoder.layout.encodes):
            most = scale.input_length(PROBE_FRAMES if axis == FRAMES else PROBE_WIDTH)
            shape = resized(shape, {axis: min(shape[axis], most)})
    return shape


def _global_modules(model: Any, axis: int, decode: Callable[[], object]) -> list[str]:
    """Name each module that turns a little NaN into nothing but NaN, and undo the spread.

    So one decode finds them all, and a block is not blamed for what a module inside it did.
    """
    names = {module: name for name, module in getattr(model, "named_modules", list)()}
    culprits = []

    def heal(module: Any, arguments: Any, options: dict[str, Any], output: Any) -> Any:
        first = output[0] if isinstance(output, tuple) and output else output
        inputs = [value for value in (*arguments, *options.values()) if hasattr(value, "isnan")]
        if not (inputs and hasattr(first, "isnan") and first.isnan().all()):
            return None
        if not (marked := inputs[0].isnan()).any() or marked.all():
            return None
        culprits.append(f"{names[module] or 'the decoder'} ({type(module).__name__})")
        healed = first.new_tensor(random_latent(tuple(first.shape), seed=0))
        if healed.shape == marked.shape:
            healed[marked] = np.nan
        elif healed.ndim >= 4 and healed.shape[axis - 5] > 1:
            healed.select(axis - 5, 0).fill_(np.nan)
        return (healed, *output[1:]) if isinstance(output, tuple) else healed

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_hook(heal, with_kwargs=True))
        decode()
    return list(dict.fromkeys(culprits))


def ramp_advice(survey: Survey, latent: Array, reference: Reference, failed: Comparison) -> str:
    """Join the same tiles with a plain ramp. Those that do not overlap are widened by a quarter."""
    stand_in, stretches, widened = survey.stand_in, [], False
    for axis in (ROWS, COLUMNS):
        scale = stand_in.outer_scale.along(axis)
        tiles = survey.run(latent.shape).extents[axis]
        cells = [((first - 1) // scale.input_step, scale.cells(last)) for first, last in tiles]
        if len(cells) > 1 and all(a[1] <= b[0] for a, b in itertools.pairwise(cells)):
            overlap = -(-cells[0][1] // 4)
            cells, widened = [(max(start - overlap, 0), stop) for start, stop in cells], True
        stretches.append(cells)
    picture = _ramped(stand_in, latent, stretches, failed.oneshot.shape)
    ramp = reference.compared(picture, Seams(failed.seams.spans))
    if ramp.passes and widened:
        return "A plain ramp over a quarter of each tile passes: overlap and fade them."
    if ramp.passes:
        return "A plain ramp over the same tiles passes, so the fault is in how they are joined."
    larger = "the tiles are too small for this decoder: use larger ones, or more overlap."
    if ramp.worst.share < CLEARLY_BETTER * failed.worst.share:
        return f"A plain ramp is better, with {ramp.worst.text}. So use one, and {larger}"
    return f"A plain ramp is no better, so the tiler is not at fault, and {larger}"


def _ramped(stand_in: StandIn, latent: Array, cells: Sequence[Stretches], shape: Shape) -> Array:
    """The picture from tiles that cover these stretches of rows and of columns."""
    sides = []
    for axis, stretches in zip((ROWS, COLUMNS), cells, strict=True):
        scale = stand_in.outer_scale.along(axis)
        given = [slice(scale.input_length(a), scale.input_length(b)) for a, b in stretches]
        made = [(scale.output_length(a), scale.output_length(b)) for a, b in stretches]
        sides.append([(given[n], slice(*made[n]), _ramp(made, n)) for n in range(len(made))])
    total, weights = np.zeros(shape, np.float32), np.zeros(shape[ROWS:], np.float32)
    for (rows, top, down), (columns, left, across) in itertools.product(*sides):
        values = stand_in.real.oneshot(latent[..., rows, columns]).values
        weight = np.outer(down, across)[: values.shape[ROWS], : values.shape[COLUMNS]]
        total[..., top, left] += weight * values
        weights[top, left] += weight
    return total / weights


def _ramp(stretches: Stretches, index: int) -> Array:
    """A tile's weights: up across what it shares with the one before, and down to the next."""
    start, stop = stretches[index]
    middles = np.arange(start, stop) + 0.5
    rise = stretches[index - 1][1] - start if index else 0
    fall = stop - stretches[index + 1][0] if index + 1 < len(stretches) else 0
    up, down = (middles - start) / max(rise, 0.5), (stop - middles) / max(fall, 0.5)
    weights: Array = np.minimum(up, 1) * np.minimum(down, 1)
    return weights
