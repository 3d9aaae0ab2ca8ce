"""How many clips to decode, and what their verdicts prove of the rest."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pytest_labgates.audio.settings import Settings

PLAIN_SAMPLES = 10_000
"""The size of an `auto` sample that is judged by its plain ratio."""
_LATER_LOOKS = (2.5, 5, 10)


@dataclass(frozen=True)
class Look:
    """A point at which the sample is judged, and the chance of a wrong verdict that it may take."""

    samples: int
    risk: float | None


def clean_samples_needed(min_success: float, risk: float) -> int:
    """The fewest samples that prove `min_success` if none of them fails."""
    return math.ceil(math.log(risk) / math.log(min_success))


def plan(settings: Settings) -> list[Look]:
    """The looks, of which the first to decide is the last. With none, every row is decoded.

    Each look at a growing sample is one more chance to be wrong, so the risk is shared out: half
    to the first, at which a clean corpus stops, and the rest evenly.
    """
    risk = None if settings.confidence is None else 1 - settings.confidence
    if not isinstance(settings.samples, str):
        return [Look(int(settings.samples), risk)]
    if settings.samples == "all" or settings.min_success == 1:
        return []
    if risk is None:
        return [Look(PLAIN_SAMPLES, None)]
    first = clean_samples_needed(settings.min_success, risk / 2)
    fixed = clean_samples_needed(settings.min_success, risk)
    later = [max(math.ceil(times * fixed), first) for times in _LATER_LOOKS]
    return [Look(first, risk / 2), *(Look(size, risk / 2 / len(later)) for size in later)]


def success_bounds(success: int, failed: int, risk: float | None) -> tuple[float, float]:
    """One-sided Clopper-Pearson bounds on the share of sound clips. With no risk, the ratio."""
    if risk is None:
        ratio = success / (success + failed) if success else 0.0
        return ratio, ratio
    from scipy.special import betaincinv

    lower = betaincinv(success, failed + 1, risk) if success else 0.0
    upper = betaincinv(success + 1, failed, 1 - risk) if failed else 1.0
    return float(lower), float(upper)
