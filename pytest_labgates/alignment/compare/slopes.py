"""Find a shift that no single duration shows, by pooling many.

Where durations drift smoothly, neighbours differ by less than the noise. A rank that is joined one
step off then differs from the others by the slope of the durations: up where they rise, and down
where they fall. That is weighed in blocks of records, as a log likelihood ratio.

Where durations jump now and then, as when a batch ends, each jump shows a shift in one record.
Those few records are weighed apart from the many that cannot tell.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.arrays import Flags, Floats, thinned
from pytest_labgates.alignment.compare import shifts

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


@dataclass(frozen=True)
class Comparison:
    floor: float
    """The usual difference between the two."""
    gains: dict[int, Floats]
    """Of each shift, by the single durations."""
    slips: list[shifts.Slip]
    """Stretches that jumps or the slope show, and that single durations do not speak against."""
    confirmed: bool
    """Whether the durations, singly or pooled, rule out every shift with no help from a clock."""


def compare(own: Floats, other: Floats, step: float) -> Comparison:
    """`own` has had its bias removed, and `step` is the length of a usual iteration."""
    floor = max(shifts.noise_floor(own, other), step / 10_000, 1e-9)
    singly = dict(shifts.gains(own, other, floor, cap=2))
    gains = {shift: _centred(gain, own, other, floor, shift) for shift, gain in singly.items()}
    changes = np.diff(other, prepend=other[0])
    is_jump = np.abs(changes) > JUMP * floor
    found, ruled_out = _by_jumps(own, other, is_jump, floor)
    slips = [slip for slip in found if not is_refuted(slip, gains)]
    residuals = np.clip(own - other, -5 * floor, 5 * floor)
    without_jumps = np.cumsum(changes * ~is_jump)
    for size in BLOCK_SIZES:
        if slips or len(own) < MIN_BLOCKS * size:
            break
        by_direction = _log_odds_of_slope(residuals, other, without_jumps, size, floor)
        for direction, odds in by_direction.items():
            if odds.sum() < -LOG_ODDS:
                ruled_out.add(direction)
            for start, stop in shifts.stretches(odds * shifts.CONVINCING / LOG_ODDS):
                slip = shifts.Slip((start + 1) * size, (stop + 1) * size, direction)
                if not is_refuted(slip, gains):
                    slips.append(slip)
    confirmed = all(
        np.sign(shift) in ruled_out or shifts.speaks_against(gain) for shift, gain in gains.items()
    )
    return Comparison(floor, singly, sorted(slips), confirmed)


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
    return shifts.gain_of(own - other, own - shifted - bias, floor, cap=2)


def is_refuted(slip: shifts.Slip, gains: Mapping[int, Floats]) -> bool:
    return shifts.speaks_against(gains[slip.shift][slip.start : slip.stop])


def _by_jumps(
    own: Floats, other: Floats, is_jump: Flags, floor: float
) -> tuple[list[shifts.Slip], set[int]]:
    """The stretches that rare jumps show to be shifted, and the directions that they rule out."""
    slips: list[shifts.Slip] = []
    ruled_out: set[int] = set()
    if is_jump.mean() > RARE:
        return slips, ruled_out
    after_jump, tolerance = np.flatnonzero(is_jump), JUMP / 4 * floor
    for direction in DIRECTIONS:
        records = after_jump - 1 if direction > 0 else after_jump
        fits_shifted = np.abs(own[records] - other[records + direction]) < tolerance
        fits_unshifted = np.abs(own[records] - other[records]) < tolerance
        odds = BLOCK_CAP * (fits_shifted.astype(float) - fits_unshifted)
        if odds.sum() < -shifts.CONVINCING:
            ruled_out.add(direction)
        for start, stop in shifts.stretches(odds):
            slips.append(shifts.Slip(int(records[start]), int(records[stop - 1]) + 1, direction))
    return slips, ruled_out


def _log_odds_of_slope(
    residuals: Floats, other: Floats, without_jumps: Floats, size: int, floor: float
) -> dict[int, Floats]:
    """For a shift of -1 and of 1: its log odds against none, in each block but the outer two."""
    count = len(other) // size
    level = np.median(other[: count * size].reshape(count, size), axis=1)
    drift = without_jumps[: count * size].reshape(count, size).mean(axis=1)
    residual = residuals[: count * size].reshape(count, size).mean(axis=1)[1:-1]
    # The slope comes from the blocks on either side, so that it shares no noise with the residual.
    slope = (drift[2:] - drift[:-2]) / (2 * size)
    residual, slope = _apart_from(level[1:-1], residual), _apart_from(level[1:-1], slope)
    noise = max(float(np.std(np.diff(residual))) / 2**0.5, floor / size**0.5)
    # A slope that is itself noise would add up, over a long capture, to evidence.
    slope[np.abs(slope) < 4 * noise / size] = 0
    return {
        direction: np.clip(
            (direction * slope * residual - slope**2 / 2) / noise**2, -BLOCK_CAP, BLOCK_CAP
        )
        for direction in DIRECTIONS
    }


def _apart_from(level: Floats, values: Floats) -> Floats:
    """`values` less their trend with `level`. A rank may be slower by a sum or by a factor."""
    level, values = level - level.mean(), values - values.mean()
    spread = float(level @ level)
    trend = float(level @ values) / spread if spread else 0.0
    rest: Floats = values - trend * level
    return rest
