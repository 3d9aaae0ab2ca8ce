"""How much a few repeats vary. A CV is a percentage here, as it is in the settings."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Sequence
from statistics import fmean

SLACK = 1e-12
"""Relative, at a limit: 0.9 and 1.1 are exactly 10% apart on paper, and not in binary."""

MOST_REPEATS = 10_000
"""The search for a sufficient number of repeats ends here."""


def within(value: float | None, limit: float) -> bool:
    """A value that does not exist is within no limit."""
    return value is not None and value <= limit * (1 + SLACK)


def population_cv(values: Sequence[float]) -> float | None:
    """None for one value, which has no spread, and where the mean is no scale."""
    if len(values) < 2 or min(values) < 0 or (mean := fmean(values)) == 0:
        return None
    return 100 * math.sqrt(fmean([((value - mean) / mean) ** 2 for value in values]))


def sample_cv(population: float, count: int) -> float:
    return population * math.sqrt(count / (count - 1))


@functools.cache
def _chi_square_above(probability: float, freedom: int) -> float:
    from scipy.special import chdtri

    return float(chdtri(freedom, probability))


def cv_bounds(sample: float, count: int, level: float) -> tuple[float, float | None]:
    """Vangel's one-sided bounds on the CV of a normal process. The upper one may not exist."""

    def weight(probability: float) -> float:
        quantile = _chi_square_above(probability, count - 1)
        return ((quantile + 2) / count - 1) * (sample / 100) ** 2 + quantile / (count - 1)

    lower = sample / math.sqrt(weight(1 - level))
    upper_weight = weight(level)
    return lower, sample / math.sqrt(upper_weight) if upper_weight > 0 else None


def bounds_of(values: Sequence[float], level: float) -> tuple[float, float | None]:
    """Of at least two positive values. Equal ones show nothing below the timer's step."""
    sample = sample_cv(population_cv(values) or 0.0, len(values))
    lower, upper = cv_bounds(sample, len(values), level)
    return lower, upper if min(values) < max(values) else None


def repeats_to_decide(sample: float, count: int, limit: float, level: float) -> int | None:
    """How many repeats in all would put both bounds on one side, if the sample CV held."""

    def decided(total: int) -> bool:
        lower, upper = cv_bounds(sample, total, level)
        return within(upper, limit) or not within(lower, limit)

    totals = range(count, MOST_REPEATS + 1)
    index = bisect.bisect_left(totals, True, key=decided)
    return totals[index] if index < len(totals) else None


def rescue_range(values: Sequence[float], cv: float, limit: float) -> tuple[float, float] | None:
    """Where one more repeat would bring a CV that is over the limit within it, if anywhere.

    With the mean scaled to 1, the CV of the values and x is within the limit L where
    (n + 1)(n(1 + CV²) + x²) ≤ (1 + L²)(n + x)², which is a quadratic in x.
    """
    count, mean = len(values), fmean(values)
    limit_2, cv_2 = (limit / 100) ** 2, (cv / 100) ** 2
    room = limit_2 * (count + 1) - cv_2 * (count - limit_2)
    if room < 0:
        return None
    centre, reach = count * (1 + limit_2), math.sqrt(count * (count + 1) * room)
    scale = mean / (count - limit_2)
    return max(centre - reach, 0) * scale, (centre + reach) * scale


def fewest_to_rescue(count: int, cv: float, limit: float) -> int:
    """How many more repeats it takes, if each falls exactly where it helps most."""
    return math.ceil(count * ((cv / limit) ** 2 - 1) / (1 + (cv / 100) ** 2))
