"""Which rank the others wait for in each step, and bounds on how often it is each one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats, Ints
from pytest_labgates.alignment.capture.records import Records
from pytest_labgates.alignment.groups import dependence
from pytest_labgates.core.declaration.rules import Count, NonNegative, Share
from pytest_labgates.core.statistics import share_at_least, share_at_most

PASS_RISK = 0.05
BLAME_RISK = 0.02
"""Well under the 5% that is promised, since the dependence between steps is only estimated."""

Basis = Literal["work", "collectives", "duration"]


@dataclass(frozen=True)
class RankLateness:
    worker_id: str
    dp_rank: Count
    steps: Count
    """The steps that were judged."""
    late_steps: Count
    """Those in which the others waited for this rank alone."""
    share_lower_bound: Share
    share_upper_bound: Share
    """This bound also counts the steps in which it tied for last."""
    mean_lateness_s: float
    """Behind the median rank, over all steps."""
    lateness_when_late_s: NonNegative
    """The same over its late steps, as a median."""
    cost: Share
    """The share of the run that the next slowest rank spent waiting for it."""


def loads_of(records: Records, rows: Ints) -> tuple[Basis, Floats]:
    """For each of `rows`, a time that is greater the later its rank began to wait."""
    if records.work is not None:
        return "work", records.work[rows]
    if records.waited is not None:
        return "collectives", -records.waited[rows]
    return "duration", records.wall_time[rows]


def behind_median(loads: Floats) -> Floats:
    """By step and rank. Of two ranks, the earlier one is the median."""
    middle = (loads.shape[1] - 1) // 2
    return loads - np.partition(loads, middle, axis=1)[:, [middle]]


def lateness(
    worker_id: str, ranks: Sequence[int], loads: Floats, run_s: float, suspects: int
) -> list[RankLateness]:
    """The lower bounds hold for all `suspects` at once: any of them could have come out worst.

    The upper bounds need no such correction, since a pass needs every one of them to hold.
    """
    last = _last_ranks(loads)
    steps = len(last)
    persistence = dependence.persistence(loads)
    best_worth = dependence.worth_by_last_ranks(last)
    worth = min(best_worth, dependence.worth_by_persistence(persistence))
    risk = BLAME_RISK / suspects
    ties = (loads == loads.max(axis=1, keepdims=True)).sum(axis=0)
    behind = behind_median(loads)
    runner_up, latest = np.partition(loads, -2, axis=1)[:, -2:].T
    entries = []
    for column, rank in enumerate(ranks):
        late = last == column
        count = int(np.count_nonzero(late))
        lower = share_at_least(count * worth, steps * worth, risk)
        if count and worth < best_worth:
            # A lead far greater than the drift proves what the count alone no longer can.
            leads = loads[:, column] - np.where(late, runner_up, latest)
            by_lead = dependence.share_ahead_at_least(leads, persistence, risk)
            by_count = share_at_least(count * best_worth, steps * best_worth, risk)
            lower = max(lower, min(by_lead, by_count))
        entries.append(
            RankLateness(
                worker_id=worker_id,
                dp_rank=rank,
                steps=steps,
                late_steps=count,
                share_lower_bound=lower,
                share_upper_bound=share_at_most(ties[column] * worth, steps * worth, PASS_RISK),
                mean_lateness_s=float(behind[:, column].mean()),
                lateness_when_late_s=float(np.median(behind[late, column])) if count else 0.0,
                cost=min(1.0, float((latest - runner_up)[late].sum()) / run_s),
            )
        )
    return entries


def _last_ranks(loads: Floats) -> Ints:
    """For each step, the column with the greatest load, or -1 in a tie."""
    alone = (loads == loads.max(axis=1, keepdims=True)).sum(axis=1) == 1
    return np.where(alone, loads.argmax(axis=1), -1)
