"""How many clips to decode, and what their verdicts prove of the rest."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass

from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.statistics import share_at_least, share_at_most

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
    allows_no_exception = settings.min_success == 1 or settings.max_silent_pct == 0
    if settings.samples == "all" or allows_no_exception:
        return []
    if risk is None:
        return [Look(PLAIN_SAMPLES, None)]
    first = clean_samples_needed(settings.min_success, risk / 2)
    fixed = clean_samples_needed(settings.min_success, risk)
    later = [max(math.ceil(times * fixed), first) for times in _LATER_LOOKS]
    return [Look(first, risk / 2), *(Look(size, risk / 2 / len(later)) for size in later)]


def share_bounds(hits: float, misses: float, risk: float | None) -> tuple[float, float]:
    """One-sided Clopper-Pearson bounds on the share of hits. With no risk, the ratio."""
    trials = hits + misses
    if risk is None:
        ratio = hits / trials if hits else 0.0
        return ratio, ratio
    return share_at_least(hits, trials, risk), share_at_most(hits, trials, risk)


def most_misses(hits: int, misses: int, least: float, risk: float | None) -> int:
    """How many of the misses still leave the share `least` proven. -1 if not even none do."""

    def is_unproven(count: int) -> bool:
        return share_bounds(hits, count, risk)[0] < least

    return bisect.bisect_left(range(misses + 1), True, key=is_unproven) - 1


def percent(share: float) -> str:
    """Rounded down, so that a share under its limit never reads as the limit."""
    return f"{math.floor(round(share * 1e6, 6)) / 1e4:g}%"
