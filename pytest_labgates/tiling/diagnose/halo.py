"""Find the smallest halo with which built-in bands give the one-shot picture."""

from __future__ import annotations

import bisect
from dataclasses import dataclass

import numpy as np

from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.compare.judgement import Reference
from pytest_labgates.tiling.compare.places import Seams
from pytest_labgates.tiling.diagnose.reach import Reach, reach_of, wraps
from pytest_labgates.tiling.runtime.bands import Bands
from pytest_labgates.tiling.runtime.decoder import Decoded, Decoder
from pytest_labgates.tiling.runtime.pictures import Array, rounding_of

STRIDES = (1, 2, 3, 4, 6, 8, 16, 32)
"""In cells. A network that shrinks inside needs each band to start on a multiple of its stride."""
ROUNDINGS = 16
"""How many roundings, at the size of the picture's range, an error of rounding may come to."""


@dataclass(frozen=True)
class Diagnosis:
    """Lengths are in rows, columns or frames of the input, along `axis`."""

    axis: int
    reach: Reach
    min_halo: int | None = None
    error_at_reach: float | None = None
    """Where no halo works: the least error that is left with a halo of the whole reach."""
    is_rounding: bool = False
    wraps: bool = False
    """Whether one end of the axis reaches the other, as under circular padding."""


def diagnose(
    decoder: Decoder, latent: Array, oneshot: Decoded, reference: Reference, axis: int
) -> Diagnosis:
    settings = reference.settings
    try:
        bands = Bands.along(axis, decoder, oneshot)
    except InputError:
        return Diagnosis(axis, Reach())
    reach = reach_of(decoder, oneshot, axis, bands.scale)
    # Only the limits of `blended` can be met by the bands of a decoder that is not local.
    if reach.unbounded and not (settings.band_lengths and settings.mode == "blended"):
        return Diagnosis(axis, reach)
    search = _Search(decoder, bands, latent, reference)
    halo = search.least(None if reach.length is None else bands.scale.cells(reach.length))
    if halo is not None or reach.length is None:
        return Diagnosis(axis, reach, halo)
    left = min((e for halo, e in search.errors.items() if halo >= reach.length), default=None)
    rounding = ROUNDINGS * rounding_of(oneshot.picture.dtype) * float(np.ptp(oneshot.values))
    is_rounding = left is not None and left <= rounding
    return Diagnosis(
        axis, reach, None, left, is_rounding, wraps(decoder, oneshot, axis, bands.scale)
    )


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
