"""How much a few repeats vary. A CV is a percentage here, as it is in the settings."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from statistics import fmean

SLACK = 1e-12
"""Relative, at a limit: 0.9 and 1.1 are exactly 10% apart on paper, and not in binary."""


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
