"""What a step is worth as evidence, where a rank that is behind tends to stay behind."""

from __future__ import annotations

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats, Ints

MOST_LAGS = 20
"""How many steps apart a rank's being last is taken to depend on its having been so."""
MOST_PERSISTENCE = 0.9
SAMPLED_STEPS = 2000
"""Enough steps to measure the persistence on."""


def worth_by_last_ranks(last: Ints) -> float:
    """Under 1 if the same rank is last in neighbouring steps more often than by chance."""
    by_chance = float(np.sum((np.bincount(last + 1) / len(last)) ** 2))
    if by_chance == 1:
        return 1.0
    inflation = 1.0
    for lag in range(1, min(MOST_LAGS, len(last) - 1) + 1):
        correlation = (float(np.mean(last[lag:] == last[:-lag])) - by_chance) / (1 - by_chance)
        noticeable = 2 * (by_chance / (1 - by_chance) / len(last)) ** 0.5 if lag == 1 else 0
        if correlation <= noticeable:
            break
        inflation += 2 * correlation
    return 1 / inflation


def persistence(loads: Floats) -> float:
    """The correlation of a rank's lateness from one step to the next, or 0 if it may be chance.

    Unlike who is last, this shows even in a short run in which one rank is last throughout.
    """
    loads = loads[:SAMPLED_STEPS]
    steps, ranks = loads.shape
    behind = _without_outliers(loads - loads.mean(axis=1, keepdims=True))
    behind -= behind.mean(axis=0)
    if behind.std() < 1e-9:  # Under a nanosecond, it is rounding.
        return 0.0
    correlation = float(np.sum(behind[1:] * behind[:-1]) / np.sum(behind**2))
    if correlation < 2 / (steps * (ranks - 1)) ** 0.5:
        return 0.0
    short_run_bias = (1 + 4 * correlation) / steps
    return min(correlation + short_run_bias, MOST_PERSISTENCE)


def worth_by_persistence(persistence: float) -> float:
    """The signs of two normal values with correlation r have the correlation 2/pi * asin(r)."""
    correlations = 2 / np.pi * np.arcsin(persistence ** np.arange(1, MOST_LAGS + 1))
    return 1 / (1 + 2 * float(correlations.sum()))


def share_ahead_at_least(leads: Floats, persistence: float, risk: float) -> float:
    """A lower bound on the share of positive `leads`, from their size against their spread."""
    from scipy.special import chdtri, ndtr, ndtri

    leads = _without_outliers(leads)
    if leads.mean() <= 0:
        return 0.0
    deviations_ahead = leads.mean() / max(leads.std(), 1e-9)
    steps_for_mean = len(leads) * (1 - persistence) / (1 + persistence)
    steps_for_spread = len(leads) * (1 - persistence**2) / (1 + persistence**2)
    least_spread_seen = (chdtri(steps_for_spread, 1 - risk) / steps_for_spread) ** 0.5
    error_of_mean = ndtri(1 - risk) / steps_for_mean**0.5
    error_of_spread = deviations_ahead * (1 - least_spread_seen)
    return float(ndtr(deviations_ahead - error_of_mean - error_of_spread))


def _without_outliers(values: Floats) -> Floats:
    """Each column clipped to its middle 90%, so that a slow first step does not decide."""
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    clipped: Floats = np.clip(values, low, high)
    return clipped
