"""What each rank did around the step in which one was furthest behind, for the page."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats
from pytest_labgates.alignment.capture.opened import RankCapture
from pytest_labgates.alignment.groups.complete import CompleteSteps
from pytest_labgates.core.declaration.rules import Count, NonNegative

MOST_RANKS = 8
STEPS_EITHER_SIDE = 2


@dataclass(frozen=True)
class StepSpan:
    dp_rank: Count
    step: Count
    """The rank's own step id or counter."""
    start_s: NonNegative
    """From the first span's start."""
    work_s: NonNegative
    wait_s: NonNegative
    last: bool
    """Whether the others waited for this rank in this step."""


def around(capture: RankCapture, steps: CompleteSteps, loads: Floats, worst: int) -> list[StepSpan]:
    """Of many ranks, the latest and the earliest in the `worst` step are shown."""
    records = capture.records
    order = np.argsort(loads[worst])
    columns = np.union1d(order[: MOST_RANKS // 2], order[-MOST_RANKS // 2 :])
    near = slice(max(0, worst - STEPS_EITHER_SIDE), worst + STEPS_EITHER_SIDE + 1)
    rows = steps.rows[near][:, columns]
    is_last = (loads[near] == loads[near].max(axis=1, keepdims=True))[:, columns]
    ends = (records.received_ns[rows] - records.received_ns[rows].min()) / 1e9
    if capture.settings.clock == "per_rank":
        ends -= np.median(ends - ends[:, :1], axis=0)
    durations = records.wall_time[rows]
    starts = ends - durations
    starts -= starts.min()
    work = loads[near][:, columns]
    if records.work is None:
        work = durations + work  # The load is minus the time in collectives.
    work = np.clip(work, 0, durations)
    return [
        StepSpan(
            dp_rank=int(records.rank[rows[at]]),
            step=int(records.counter[rows[at]]),
            start_s=round(float(starts[at]), 7),
            work_s=round(float(work[at]), 7),
            wait_s=round(float(durations[at] - work[at]), 7),
            last=bool(is_last[at]),
        )
        for at in np.ndindex(rows.shape)
    ]
