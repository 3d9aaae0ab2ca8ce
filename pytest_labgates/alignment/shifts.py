"""Would two joined sequences fit better with one of them moved by a few records?

Each record gives a gain for each shift. Where durations drift smoothly, neighbours differ by less
than the noise, and no single gain tells. A rank that is joined one step off then differs from the
others by the slope of the durations, which is weighed in blocks, as a log likelihood ratio. Where
durations jump now and then, as when a batch ends, those few records are weighed apart.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pytest_labgates.alignment.arrays import Flags, Floats, Ints, thinned

SHIFTS = (-3, -2, -1, 1, 2, 3)
MIN_GAIN = 0.25
"""What each record of a stretch must gain on average. Chance alone then drifts downwards."""
CONVINCING = 10.0
"""The gain, beyond `MIN_GAIN` for each record, that makes a stretch a finding."""
OUTLIER = 12
"""Times the usual difference: eight standard deviations of normal noise."""
BLOCK_SIZES = (16, 256)
"""The longer blocks are for slopes too gentle to measure over the shorter ones."""
MIN_BLOCKS = 12
DIRECTIONS = (-1, 1)
JUMP = 24
"""A change from one record to the next of this many times the usual difference is no slope."""
RARE = 0.1
"""Where over this share of records jump, the single durations show a shift without pooling."""
BLOCK_CAP = 2.0
"""The most log odds that one block counts for, so that a few outliers decide nothing."""
LOG_ODDS = 14.0
"""What decides for or against a shift: about a million to one."""

Odds = tuple[int, Floats, Ints, Ints]
"""A direction of shift, its log odds in some runs of records, and where those start and stop."""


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


def gains(own: Floats, other: Floats, floor: float, cap: float) -> dict[int, Floats]:
    """For each shift, how much better each `own[i]` fits `other[i + shift]` than `other[i]`."""
    apart = own - other
    return {shift: _gain(apart, own - np.roll(other, -shift), floor, cap) for shift in SHIFTS}


def _gain(unshifted: Floats, shifted: Floats, floor: float, cap: float) -> Floats:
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


@dataclass(frozen=True)
class Comparison:
    floor: float
    """The usual difference between the two."""
    gains: dict[int, Floats]
    """Of each shift, by the single durations."""
    slips: list[Slip]
    """Stretches that jumps or the slope show, and that single durations do not speak against."""
    confirmed: bool
    """Whether the durations, singly or pooled, rule out every shift with no help from a clock."""


def compare(own: Floats, other: Floats, step: float) -> Comparison:
    """`own` has had its bias removed, and `step` is the length of a usual iteration."""
    floor = max(noise_floor(own, other), step / 10_000, 1e-9)
    singly = gains(own, other, floor, cap=2)
    centred = {shift: _centred(gain, own, other, floor, shift) for shift, gain in singly.items()}
    changes = np.diff(other, prepend=other[0])
    is_jump = np.abs(changes) > JUMP * floor
    found: list[Slip] = []
    ruled_out = set()
    tests = itertools.chain(
        _by_jumps(own, other, is_jump, floor) if is_jump.mean() <= RARE else (),
        _by_slope(own, other, np.cumsum(changes * ~is_jump), floor),
    )
    for direction, odds, starts, stops in tests:
        if found and direction == DIRECTIONS[0]:
            break
        if odds.sum() < -CONVINCING:
            ruled_out.add(direction)
        shown = (Slip(int(starts[a]), int(stops[b - 1]), direction) for a, b in stretches(odds))
        found += [slip for slip in shown if not is_refuted(slip, centred)]
    confirmed = all(
        np.sign(shift) in ruled_out or speaks_against(gain) for shift, gain in centred.items()
    )
    return Comparison(floor, singly, sorted(found), confirmed)


def _centred(gain: Floats, own: Floats, other: Floats, floor: float, shift: int) -> Floats:
    """The gains of a shift, with its own bias removed if it has one.

    On a steady slope, a shifted rank looks like a slower one. Removing that bias would otherwise
    make any join fit better than its shifts.
    """
    shifted = np.roll(other, -shift)
    differences = thinned(own) - thinned(shifted)
    bias = float(np.median(differences))
    if abs(bias) <= np.median(np.abs(differences - bias)) / 4:
        return gain
    return _gain(own - other, own - shifted - bias, floor, cap=2)


def is_refuted(slip: Slip, gains: Mapping[int, Floats]) -> bool:
    return speaks_against(gains[slip.shift][slip.start : slip.stop])


def _by_jumps(own: Floats, other: Floats, is_jump: Flags, floor: float) -> Iterator[Odds]:
    """A shift shows in the one record beside each jump."""
    after_jump, tolerance = np.flatnonzero(is_jump), JUMP / 4 * floor
    for direction in DIRECTIONS:
        records = after_jump - 1 if direction > 0 else after_jump
        fits_shifted = np.abs(own[records] - other[records + direction]) < tolerance
        fits_unshifted = np.abs(own[records] - other[records]) < tolerance
        odds = BLOCK_CAP * (fits_shifted.astype(float) - fits_unshifted)
        yield direction, odds, records, records + 1


def _by_slope(own: Floats, other: Floats, without_jumps: Floats, floor: float) -> Iterator[Odds]:
    """A shift shows in each block but the outer two, as a difference that follows the slope."""
    residuals = np.clip(own - other, -5 * floor, 5 * floor)
    for size in BLOCK_SIZES:
        if (count := len(other) // size) < MIN_BLOCKS:
            return
        level = np.median(other[: count * size].reshape(count, size), axis=1)[1:-1]
        drift = without_jumps[: count * size].reshape(count, size).mean(axis=1)
        residual = residuals[: count * size].reshape(count, size).mean(axis=1)[1:-1]
        # The slope comes from the blocks on either side, so it shares no noise with the residual.
        slope = (drift[2:] - drift[:-2]) / (2 * size)
        residual, slope = _apart_from(level, residual), _apart_from(level, slope)
        noise = max(float(np.std(np.diff(residual))) / 2**0.5, floor / size**0.5)
        # A slope that is itself noise would add up, over a long capture, to evidence.
        slope[np.abs(slope) < 4 * noise / size] = 0
        starts = size * np.arange(1, count - 1)
        for direction in DIRECTIONS:
            odds = (direction * slope * residual - slope**2 / 2) / noise**2
            scaled = odds.clip(-BLOCK_CAP, BLOCK_CAP) * CONVINCING / LOG_ODDS
            yield direction, scaled, starts, starts + size


def _apart_from(level: Floats, values: Floats) -> Floats:
    """`values` less their trend with `level`. A rank may be slower by a sum or by a factor."""
    level, values = level - level.mean(), values - values.mean()
    spread = float(level @ level)
    trend = float(level @ values) / spread if spread else 0.0
    rest: Floats = values - trend * level
    return rest
