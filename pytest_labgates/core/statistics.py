"""Clopper and Pearson's exact one-sided bounds on a share. Counts may be fractional."""

from __future__ import annotations


def share_at_least(hits: float, trials: float, risk: float) -> float:
    """The lower bound on the share of hits, which is wrong with a chance of at most `risk`."""
    from scipy.special import betaincinv

    if hits <= 0:
        return 0.0
    return float(betaincinv(hits, trials - hits + 1, risk))


def share_at_most(hits: float, trials: float, risk: float) -> float:
    """The upper bound on the share of hits, which is wrong with a chance of at most `risk`."""
    from scipy.special import betaincinv

    if hits >= trials:
        return 1.0
    return float(betaincinv(hits + 1, trials - hits, 1 - risk))
