"""Borrow strength across cells: Smyth's moderated variances.

Five repeats say little about one cell's noise, but a hundred cells say much about noise in
general. Each variance is drawn towards the common one, as far as the cells prove to be alike.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from pytest_labgates.repeats.statistics.moments import Contrast, Difference

FEWEST_CELLS = 4
"""Fewer cells cannot show how much they differ in noise."""
MOST_BORROWED = 30.0
"""In degrees of freedom. Cells that ran in one process share its luck, so they say less than
their number suggests."""
UNLIKE_THE_REST = 0.002
"""A cell keeps its own variance if the other cells give one so high with less than this chance."""
_NO_VARIANCE = 1e-24


class Variance(NamedTuple):
    value: float
    freedom: float


def moderated(variances: Sequence[Variance]) -> list[Variance]:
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
    by_chance = statistics.fmean(_trigamma(v.freedom / 2) for v in variances)
    mean = statistics.fmean(logs)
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
