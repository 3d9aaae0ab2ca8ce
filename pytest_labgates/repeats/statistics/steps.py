"""Find where a series of measurements steps to a new level."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from pytest_labgates.repeats.statistics.moderation import Variance, moderated
from pytest_labgates.repeats.statistics.moments import LogMoments, t_quantile

RISK = 0.01
"""The chance of any false step in all series, if each place were tested once. The search tries
more than that, so the true risk is a few times as high."""
JUMP = 4
"""A move of over this many times the usual one is taken for a step, and not for noise."""
_MEDIAN_OF_SQUARE = 0.455
"""The median of a standard normal variable's square."""


class Step(NamedTuple):
    """`first` indexes the first run at the new level. The levels are mean logs."""

    first: int
    before: float
    after: float


class _Stretch(NamedTuple):
    """Consecutive runs at one level. `weight` is the inverse of the level's variance."""

    first: int
    level: float
    weight: float


def find_steps(all_series: Sequence[Sequence[LogMoments]], smallest: float) -> list[list[Step]]:
    """The steps of each series that are significant, and larger than `smallest` in logs."""
    noises = moderated([_noise(series) for series in all_series])
    places = sum(len(series) - 1 for series in all_series)
    level = 1 - RISK / 2 / max(places, 1)
    return [
        _steps(series, noise.value, t_quantile(noise.freedom, level), smallest)
        for series, noise in zip(all_series, noises, strict=True)
    ]


def _own_variance(run: LogMoments) -> float:
    return run.deviation**2 / run.repeats


def _noise(series: Sequence[LogMoments]) -> Variance:
    """The variance of one run's mean: by its repeats, or by the moves between runs if more."""
    within = Variance(
        statistics.fmean(map(_own_variance, series)), sum(run.repeats - 1 for run in series)
    )
    moves = [(b.mean - a.mean) ** 2 / 2 for a, b in itertools.pairwise(series)]
    if len(moves) < 3:
        return within
    usual = max(statistics.median_low(moves) / _MEDIAN_OF_SQUARE, within.value)
    quiet = [move for move in moves if move <= JUMP**2 * usual]
    between = statistics.fmean(quiet)
    if between <= within.value:
        return within
    # Satterthwaite's freedom, for the part that the repeats explain and the part that they do not.
    share = within.value / between
    freedom = 1 / (share**2 / within.freedom + (1 - share) ** 2 / (2 / 3 * len(quiet)))
    return Variance(between, freedom)


def _steps(
    series: Sequence[LogMoments], noise: float, critical: float, smallest: float
) -> list[Step]:
    """Start with a level for each run, and join the most alike neighbours until all differ."""
    stretches = [
        _Stretch(index, run.mean, 1 / max(noise, _own_variance(run), 1e-24))
        for index, run in enumerate(series)
    ]

    def claim(at: int) -> tuple[bool, float]:
        """Whether there is a step after this stretch, and its t statistic."""
        left, right = stretches[at : at + 2]
        gap = abs(right.level - left.level)
        t = gap / math.sqrt(1 / left.weight + 1 / right.weight)
        return t > critical and gap > smallest, t

    claims = [claim(at) for at in range(len(stretches) - 1)]
    while claims and not (weakest := min(claims))[0]:
        at = claims.index(weakest)
        stretches[at : at + 2] = [_joined(*stretches[at : at + 2])]
        del claims[at]
        for beside in range(max(at - 1, 0), min(at + 1, len(claims))):
            claims[beside] = claim(beside)
    return [Step(b.first, a.level, b.level) for a, b in itertools.pairwise(stretches)]


def _joined(left: _Stretch, right: _Stretch) -> _Stretch:
    weight = left.weight + right.weight
    return _Stretch(
        left.first, (left.level * left.weight + right.level * right.weight) / weight, weight
    )
