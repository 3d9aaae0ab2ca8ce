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
    """The CV of positive values, or None if there are fewer than two."""
    if len(values) < 2:
        return None
    mean = values[0] if min(values) == max(values) else fmean(values)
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
