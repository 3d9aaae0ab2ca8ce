"""The three numbers that stand for a cell in a comparison, and the difference of two cells."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

TRIMMED_FROM = 5
"""From this many repeats on, a fifth at each end can be set aside."""


class LogMoments(NamedTuple):
    """The number of repeats, their level as a natural log, and their relative deviation."""

    repeats: int
    mean: float
    deviation: float


class Difference(NamedTuple):
    """A difference of levels, with its standard error and that error's degrees of freedom."""

    estimate: float
    error: float
    freedom: float

    def margin(self, level: float) -> float:
        """How far each one-sided bound lies from the estimate."""
        return t_quantile(self.freedom, level) * self.error if self.error else 0.0


class Contrast(NamedTuple):
    """How much worse one cell got, in the form in which it can borrow from other cells."""

    alone: Difference
    weight: float
    """The square of the error, over the variance of one repeat."""
    freedom: float
    """The degrees of freedom of that variance, if both sides are equally noisy."""


@functools.lru_cache(maxsize=1024)
def t_quantile(freedom: float, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, level))


def as_percent(log_ratio: float) -> float:
    return 100 * math.expm1(min(log_ratio, 700))  # The cap keeps the wildest bound finite.


def log_moments(values: Sequence[float], scale: float = 1.0) -> LogMoments:
    """The mean and deviation of the logs of two or more values, each multiplied by `scale`."""
    logs = [math.log(value) for value in values]
    return LogMoments(len(logs), fmean(logs) + math.log(scale), _deviation(logs))


def trimmed_log_moments(values: Sequence[float], scale: float = 1.0) -> LogMoments | None:
    """`log_moments` without the highest and lowest fifth, with Yuen's deviation for that."""
    cut = len(values) // TRIMMED_FROM
    if not cut:
        return None
    middle = sorted(math.log(value) for value in values)[cut:-cut]
    winsorised = middle + [middle[0], middle[-1]] * cut
    deviation = _deviation(winsorised) * math.sqrt((len(winsorised) - 1) / (len(middle) - 1))
    return LogMoments(len(middle), fmean(middle) + math.log(scale), deviation)


def mean_moments(values: Sequence[float], scale: float, sign: int) -> LogMoments:
    """The log of the mean, and the sample CV. With a `sign` of -1, both are taken of 1 / value."""
    costs = [value**sign for value in values]
    deviation = _deviation(_over_mean(costs))
    return LogMoments(len(costs), sign * math.log(fmean(costs)) + math.log(scale), deviation)


def mean_of_log_normal(logs: LogMoments, sign: int) -> LogMoments:
    """What `mean_moments` would be, if the logs are normal."""
    rise = min(logs.deviation**2 * (1 - 1 / logs.repeats) / 2, 100)
    return logs._replace(mean=logs.mean + sign * rise)


def _over_mean(values: Sequence[float]) -> list[float]:
    mean = fmean(values)
    return [value / mean for value in values]


def _deviation(values: Sequence[float]) -> float:
    """The sample deviation, far faster than `statistics.stdev`, and exactly 0 for equal values."""
    mean = values[0] if min(values) == max(values) else fmean(values)
    return math.sqrt(math.fsum([(value - mean) ** 2 for value in values]) / (len(values) - 1))


def unpaired(before: LogMoments, after: LogMoments, sign: int) -> Contrast:
    """Welch's contrast, since the sides may differ in noise. A `sign` of -1 makes lower worse."""
    sides = before, after
    parts = [side.deviation**2 / side.repeats for side in sides]
    weights = [1 / side.repeats for side in sides]

    def freedom(shares: Sequence[float]) -> float:
        terms = zip(shares, sides, strict=True)
        return 1 / sum((share / sum(shares)) ** 2 / (side.repeats - 1) for share, side in terms)

    worse = sign * (after.mean - before.mean) + 0.0  # Adding 0 turns -0.0 into 0.0.
    alone = Difference(worse, math.sqrt(sum(parts)), freedom(parts if any(parts) else weights))
    return Contrast(alone, sum(weights), freedom(weights))


def paired(
    before: Sequence[float], after: Sequence[float], rise: float, sign: int
) -> tuple[Contrast, Contrast | None]:
    """The contrasts of all pairs and of the middle ones, for sides whose means differ by `rise`.

    What moves both runs of a pair alike, as a drifting machine does, cancels out.
    """
    worse = sign * rise + 0.0
    olds, news = (_over_mean([value**sign for value in side]) for side in (before, after))
    gaps = [new - old for old, new in zip(olds, news, strict=True)]
    whole = LogMoments(len(gaps), worse, _deviation(gaps))
    ratios = [new / old for old, new in zip(olds, news, strict=True)]
    middle = trimmed_log_moments(ratios, math.exp(worse))
    return _of_one_sample(whole), _of_one_sample(middle) if middle else None


def _of_one_sample(own: LogMoments) -> Contrast:
    alone = Difference(own.mean, own.deviation / math.sqrt(own.repeats), own.repeats - 1)
    return Contrast(alone, 1 / own.repeats, own.repeats - 1)
