"""Find a shift that no single duration shows, by pooling many.

Where durations drift smoothly, neighbours differ by less than the noise. A rank that is joined one
step off then differs from the others by the slope of the durations: up where they rise, and down
where they fall. That is weighed in blocks of records, as a log likelihood ratio.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats
from pytest_labgates.alignment.compare import shifts

BLOCK_SIZES = (16, 256)
"""The longer blocks are for slopes too gentle to measure over the shorter ones."""
MIN_BLOCKS = 12
BLOCK_CAP = 2.0
"""The most log odds that one block counts for, so that a few outliers decide nothing."""
LOG_ODDS = 14.0
"""What decides for or against a shift: about a million to one."""


@dataclass(frozen=True)
class Pooled:
    slips: list[shifts.Slip]
    """Stretches that follow the slope, and that the single durations do not speak against."""
    confirmed: bool
    """Whether the durations, singly or pooled, rule out every shift with no help from a clock."""


def pool(own: Floats, other: Floats, floor: float, gains: Mapping[int, Floats]) -> Pooled:
    """`own` has had its bias removed, and `gains` are those of the single durations."""
    residuals = np.clip(own - other, -5 * floor, 5 * floor)
    slips: list[shifts.Slip] = []
    ruled_out = set()
    for size in BLOCK_SIZES:
        if slips or len(own) < MIN_BLOCKS * size:
            break
        for direction, odds in _log_odds(residuals, other, size, floor).items():
            if odds.sum() < -LOG_ODDS:
                ruled_out.add(direction)
            for start, stop in shifts.stretches(odds * shifts.CONVINCING / LOG_ODDS):
                slip = shifts.Slip((start + 1) * size, (stop + 1) * size, direction)
                if not shifts.speaks_against(gains[direction][slip.start : slip.stop]):
                    slips.append(slip)
    confirmed = all(
        np.sign(shift) in ruled_out or shifts.speaks_against(gain) for shift, gain in gains.items()
    )
    return Pooled(sorted(slips), confirmed)


def _log_odds(residuals: Floats, other: Floats, size: int, floor: float) -> dict[int, Floats]:
    """For a shift of -1 and of 1: its log odds against none, in each block but the outer two."""
    count = len(other) // size
    level = np.median(other[: count * size].reshape(count, size), axis=1)
    residual = residuals[: count * size].reshape(count, size).mean(axis=1)[1:-1]
    # The slope comes from the blocks on either side, so that it shares no noise with the residual.
    slope = (level[2:] - level[:-2]) / (2 * size)
    residual, slope = _apart_from(level[1:-1], residual), _apart_from(level[1:-1], slope)
    noise = max(float(np.std(np.diff(residual))) / 2**0.5, floor / size**0.5)
    # A slope that is itself noise would add up, over a long capture, to evidence.
    slope[np.abs(slope) < 4 * noise / size] = 0
    return {
        direction: np.clip(
            (direction * slope * residual - slope**2 / 2) / noise**2, -BLOCK_CAP, BLOCK_CAP
        )
        for direction in (-1, 1)
    }


def _apart_from(level: Floats, values: Floats) -> Floats:
    """`values` less their trend with `level`. A rank may be slower by a sum or by a factor."""
    level, values = level - level.mean(), values - values.mean()
    spread = float(level @ level)
    trend = float(level @ values) / spread if spread else 0.0
    rest: Floats = values - trend * level
    return rest
