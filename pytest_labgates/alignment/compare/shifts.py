"""Would two joined sequences fit better with one of them moved by a few records?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from pytest_labgates.alignment.arrays import Floats

SHIFTS = (-3, -2, -1, 1, 2, 3)
MIN_GAIN = 0.25
"""What each record of a stretch must gain on average. Chance alone then drifts downwards."""
CONVINCING = 10.0
"""The gain, beyond `MIN_GAIN` for each record, that makes a stretch a finding."""
OUTLIER = 12
"""Times the usual difference: eight standard deviations of normal noise."""


class Slip(NamedTuple):
    """A stretch of records in which `own[i]` belongs with `other[i + shift]`."""

    start: int
    stop: int
    shift: int


def noise_floor(own: Floats, other: Floats) -> float:
    """The usual difference between two sequences under the shift that suits them best."""
    size = min(len(own), 4096)
    differences = (np.abs(own[:size] - np.roll(other[:size], -shift)) for shift in (0, *SHIFTS))
    return float(min(np.median(difference) for difference in differences))


def gains(own: Floats, other: Floats, floor: float, cap: float) -> Iterator[tuple[int, Floats]]:
    """For each shift, how much better each `own[i]` fits `other[i + shift]` than `other[i]`."""
    unshifted = own - other
    for shift in SHIFTS:
        yield shift, gain_of(unshifted, own - np.roll(other, -shift), floor, cap)


def gain_of(unshifted: Floats, shifted: Floats, floor: float, cap: float) -> Floats:
    """The log ratio of two differences. `floor` discounts lucky hits, and `cap` outliers."""
    ratio = (np.abs(unshifted) + floor) / (np.abs(shifted) + floor)
    gain: Floats = np.clip(np.log(ratio.astype(np.float32)), -cap, cap)
    return gain


def stretches(gain: Floats) -> list[tuple[int, int]]:
    """The ranges over which `gain` adds up to CONVINCING, in order."""
    found: list[tuple[int, int]] = []
    pending = [(0, len(gain))] if np.maximum(gain, 0).sum() >= CONVINCING else []
    while pending:
        low, high = pending.pop()
        total = np.append(0.0, np.cumsum(gain[low:high], dtype=np.float64))
        stop = int(np.argmax(total - np.minimum.accumulate(total)))
        start = int(np.argmin(total[: stop + 1]))
        if total[stop] - total[start] >= CONVINCING:
            found.append((low + start, low + stop))
            pending += [(low, low + start), (low + stop, high)]
    return sorted(found)


def slips(gains: Mapping[int, Floats]) -> list[Slip]:
    """The stretches that fit a shift better. Of several that overlap, the best is kept."""
    found = [
        (float(gain[start:stop].sum()), Slip(start, stop, shift))
        for shift, gain in gains.items()
        for start, stop in stretches(gain - MIN_GAIN)
    ]
    kept: list[Slip] = []
    for _, slip in sorted(found, reverse=True):
        if not any(mostly_inside(slip.start, slip.stop, better) for better in kept):
            kept.append(slip)
    return sorted(kept)


def mostly_inside(start: int, stop: int, slip: Slip) -> bool:
    return 2 * (min(stop, slip.stop) - max(start, slip.start)) >= stop - start


def mismatches(own: Floats, other: Floats, floor: float) -> list[tuple[int, int]]:
    """The stretches in which most durations differ by far more than is usual between the two."""
    apart = np.abs(own - other) > np.maximum(OUTLIER * floor, other / 100)
    return stretches(apart * 1.5 - 0.5)


def speaks_against(gain: Floats) -> bool:
    """Whether the records, taken together, clearly fit worse under the shift."""
    return clearly_positive(-gain)


def clearly_positive(values: Floats) -> bool:
    """Whether the mean is five standard errors above zero, and not a trifle."""
    if len(values) < 2:
        return False
    mean = float(values.mean())
    return mean > 0.02 and mean > 5 * float(values.std()) / len(values) ** 0.5
