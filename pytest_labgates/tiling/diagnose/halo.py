"""Find the smallest halo with which built-in bands give the one-shot picture, or why none does."""

from __future__ import annotations

import bisect
from dataclasses import dataclass

import numpy as np

from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import counted, listed
from pytest_labgates.tiling.compare.judgement import Reference
from pytest_labgates.tiling.compare.places import Seams
from pytest_labgates.tiling.diagnose.reach import Reach, reach_of
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, COLUMNS, FRAMES, ROWS
from pytest_labgates.tiling.runtime.bands import Bands
from pytest_labgates.tiling.runtime.decoder import Decoded, Decoder
from pytest_labgates.tiling.runtime.pictures import Array, rounding_of
from pytest_labgates.tiling.settings import Settings

STRIDES = (1, 2, 3, 4, 6, 8, 16, 32)
"""In cells. A network that shrinks inside needs each band to start on a multiple of its stride."""
ROUNDINGS = 16
"""How many roundings, at the size of the picture's range, an error of rounding may come to."""

_BANDS = {ROWS: "row bands", COLUMNS: "column bands", FRAMES: "chunks of frames"}
_LONGER = {ROWS: "taller", COLUMNS: "wider", FRAMES: "longer"}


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
    search = _Search(decoder, bands, latent, reference)
    # Only the limits of `blended` can be met by the bands of a decoder that is not local.
    if not reach.unbounded or (settings.band_lengths and settings.mode == "blended"):
        halo = search.least(None if reach.length is None else bands.scale.cells(reach.length))
        if halo is not None:
            return Diagnosis(_use_the_halo(halo, axis, settings), reach, halo)
    errors = [error for halo, error in search.errors.items() if halo >= (reach.length or 0)]
    if reach.length is None or reach.wraps or not errors:
        return Diagnosis(_why_no_halo(reach, axis, settings), reach)
    left = f"A halo of {reach.length}, its whole reach, leaves {min(errors):.3g}"
    rounding = ROUNDINGS * rounding_of(oneshot.picture.dtype) * float(np.ptp(oneshot.values))
    if min(errors) <= rounding:
        advice = f"{left}, which is rounding: use `mode: close` with an `atol` above it."
    else:
        advice = (
            f"{left}, so the {settings.direction}r is random or depends on size or position. If it "
            "has a stride, start each tile on a multiple of it."
        )
    return Diagnosis(advice, reach)


def _use_the_halo(halo: int, axis: int, settings: Settings) -> str:
    if settings.band_lengths:
        return f"Set `halo: {halo}`, the smallest that works."
    passes = f"Plain {_BANDS[axis]} pass"
    if not halo:
        return f"{passes}, so look at how tiles are cut and joined."
    unit = f"{'input' if settings.encodes else 'latent'} {AXIS_NAMES[axis]}"
    fact = f"{passes} with a halo of {counted(halo, unit)}"
    if settings.tile_settings:
        return f"{fact}, but this VAE blends its tiles: {_blending(settings)}"
    return f"{fact}: give every tile that margin, and crop it off."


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
    cure = f"use a {_LONGER[axis]} latent to find one."
    if settings.tile_settings:
        cure = _blending(settings)
    cells = counted(reach.length, AXIS_NAMES[axis]) if reach.length else ""
    extent = cells and f" (the {network} reaches {cells})"
    return f"No halo that fits this latent is enough{extent}: {cure}"


def _blending(settings: Settings) -> str:
    if settings.mode == "blended":
        return "use larger tiles or more overlap."
    return "overlap the tiles, blend them, and use `mode: blended`."


class _Search:
    """Tries real bands: a tolerance may need less than the reach, and a stride may need more."""

    def __init__(self, decoder: Decoder, bands: Bands, latent: Array, reference: Reference) -> None:
        self._decoder, self._bands, self._latent = decoder, bands, latent
        self._reference = reference
        self._total = bands.scale.cells(latent.shape[bands.axis])
        quarter = max(self._total // 4, 1)
        # Rounded down to a power of two, which the stride of most networks divides.
        trial = 2 ** (quarter.bit_length() - 1) * bands.scale.input_step
        self._lengths = reference.settings.band_lengths or [trial]
        self._verdicts: dict[int, bool] = {}
        self.errors: dict[int, float] = {}

    def least(self, reach: int | None) -> int | None:
        """More halo helps only among the multiples of the network's stride, so each is tried."""
        best, most = None, self._most()
        for stride in STRIDES:
            top = most if reach is None else min(most, reach + stride - 1)
            halos = range(0, top + 1, stride)
            if halos and self._works(halos[-1]):
                best = halos[bisect.bisect_left(halos, True, key=self._works)]
                most = best - 1
        return None if best is None else best * self._bands.scale.input_step

    def _most(self) -> int:
        """The largest halo with which no band is the whole latent, which would match trivially."""
        sizes = [self._bands.scale.cells(length) for length in self._lengths]
        return min(
            max(first, self._total - first - size) - 1
            for size in sizes
            for first in range(0, self._total, size)
        )

    def _works(self, cells: int) -> bool:
        if cells not in self._verdicts:
            halo = cells * self._bands.scale.input_step
            self._verdicts[cells] = all(self._matches(length, halo) for length in self._lengths)
        return self._verdicts[cells]

    def _matches(self, length: int, halo: int) -> bool:
        axis = self._bands.axis
        cuts = self._bands.boundaries(length, self._latent.shape[axis])
        seams = Seams({axis: [(cut, cut) for cut in cuts]}, {axis: cuts})
        try:
            tiled = self._decoder.run(self._bands.tiling(length, halo), self._latent)
            comparison = self._reference.compared(tiled.values, seams)
            difference = comparison.difference
        except Exception:  # The decoder refuses bands of this size, or does not scale them.
            return False
        if difference.finite and not comparison.passes:
            self.errors[halo] = difference.max_abs_error
        return comparison.passes
