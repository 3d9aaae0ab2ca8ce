"""The statistics of a few repeats: their spread, their level, and the difference of two levels.

A CV is a percentage here, as it is in the settings. Nothing here reads a file or words a finding.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

SLACK = 1e-12
"""Relative, at a limit: 0.9 and 1.1 are exactly 10% apart on paper, and not in binary."""
TRIMMED_FROM = 5
"""From this many repeats on, a fifth at each end can be set aside."""
FEWEST_CELLS = 4
"""Fewer cells cannot show how much they differ in noise."""
MOST_BORROWED = 30.0
"""In degrees of freedom. Cells that ran in one process share its luck, so they say less than
their number suggests."""
UNLIKE_THE_REST = 0.002
"""A cell keeps its own variance if the other cells give one so high with less than this chance."""
_NO_VARIANCE = 1e-24


def within(value: float | None, limit: float) -> bool:
    """A value that does not exist is within no limit."""
    return value is not None and value <= limit * (1 + SLACK)


def population_cv(values: Sequence[float]) -> float | None:
    """The CV of positive or equal values, or None if there are fewer than two."""
    if len(values) < 2:
        return None
    if min(values) == max(values):
        return 0.0
    mean = fmean(values)
    return 100 * math.sqrt(fmean([((value - mean) / mean) ** 2 for value in values]))


@functools.cache
def _chi_square_above(probability: float, freedom: int) -> float:
    from scipy.special import chdtri

    return float(chdtri(freedom, probability))


def cv_bounds(cv: float, count: int, level: float) -> tuple[float, float | None]:
    """Vangel's one-sided bounds on the CV of a normal process, from that of its repeats.

    The upper one may not exist. Equal values have none: they show nothing below the timer's step.
    """
    sample = cv * math.sqrt(count / (count - 1))

    def weight(probability: float) -> float:
        quantile = _chi_square_above(probability, count - 1)
        return ((quantile + 2) / count - 1) * (sample / 100) ** 2 + quantile / (count - 1)

    lower = sample / math.sqrt(weight(1 - level))
    upper_weight = weight(level)
    return lower, sample / math.sqrt(upper_weight) if cv and upper_weight > 0 else None


class LogMoments(NamedTuple):
    """The number of repeats, their level as a natural log, and their relative deviation."""

    repeats: int
    mean: float
    deviation: float

    @property
    def is_possible(self) -> bool:
        """No log of a float is further than 800 from zero, and NaN is within no range."""
        return -800 < self.mean < 300 and 0 <= self.deviation < 800 and 2 <= self.repeats < 2**53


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


def beside_zero(before: LogMoments, after: LogMoments, sign: int) -> Contrast:
    """A side that is 0 has no ratio. A rise from it counts as 100%, and a fall to it as -100%."""
    rise = 0 if after.mean == before.mean else min(max(after.mean - before.mean, -50), math.log(2))
    return unpaired(LogMoments(before.repeats, 0, 0), LogMoments(after.repeats, rise, 0), sign)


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


class Variance(NamedTuple):
    value: float
    freedom: float


def moderated(variances: Sequence[Variance]) -> list[Variance]:
    """Smyth's method: each variance drawn towards the common one, as far as they prove alike.

    Five repeats say little about one cell's noise, but a hundred cells say much about noise.
    """
    from scipy.special import fdtrc

    prior = _prior([variance for variance in variances if variance.value > _NO_VARIANCE])
    if prior is None:
        return list(variances)
    drawn = []
    for own in variances:
        if fdtrc(own.freedom, prior.freedom, own.value / prior.value) < UNLIKE_THE_REST:
            drawn.append(own)
            continue
        freedom = own.freedom + prior.freedom
        value = (own.freedom * own.value + prior.freedom * prior.value) / freedom
        drawn.append(Variance(value, freedom))
    return drawn


def moderated_differences(contrasts: Sequence[Contrast]) -> list[Difference]:
    """Each difference, with errors that share their evidence."""
    variances = [Variance(one.alone.error**2 / one.weight, one.freedom) for one in contrasts]
    return [
        one.alone
        if drawn is own or not own.value
        else Difference(one.alone.estimate, math.sqrt(drawn.value * one.weight), drawn.freedom)
        for one, own, drawn in zip(contrasts, variances, moderated(variances), strict=True)
    ]


def _prior(variances: Sequence[Variance]) -> Variance | None:
    """The scaled inverse chi-square that matches the mean and spread of the log variances."""
    from scipy.special import digamma

    if len(variances) < FEWEST_CELLS:
        return None
    logs = [math.log(v.value * v.freedom / 2) - digamma(v.freedom / 2) for v in variances]
    by_chance = fmean(_trigamma(v.freedom / 2) for v in variances)
    mean = fmean(logs)
    spread = math.fsum((log - mean) ** 2 for log in logs) / (len(logs) - 1)
    of_the_others = math.fsum(v.freedom for v in variances) / 4
    freedom = _freedom_with_spread(spread - by_chance, min(MOST_BORROWED, of_the_others))
    return Variance(math.exp(mean + digamma(freedom / 2)) * 2 / freedom, freedom)


def _trigamma(x: float) -> float:
    from scipy.special import zeta

    return float(zeta(2, x))


def _freedom_with_spread(spread: float, most: float) -> float:
    """The degrees of freedom, up to `most`, at which the log of a chi-square has this variance."""
    low, high = 1e-3, most
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if _trigamma(middle / 2) > spread else (low, middle)
    return high
