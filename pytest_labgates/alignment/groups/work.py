"""Whether a capture's `work` can be the time before each rank starts to wait."""

from __future__ import annotations

import statistics

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats
from pytest_labgates.alignment.capture.records import Records
from pytest_labgates.alignment.groups.complete import CompleteSteps

WHOLE = 0.001
"""Work within this share of the duration is the duration again, perhaps rounded otherwise."""
MAX_SCALE = 100.0
"""A rank with this many times less work than most has another unit, or did not measure it."""

_NAME_WORK = "Log the time before each rank starts to wait, and name it as `work` in `columns`"
_ONLY_DURATIONS = (
    "has only durations, and those include the wait for the other ranks, so they cannot tell who "
    f"was waited for. {_NAME_WORK}, or give torch.profiler traces."
)


def why_unusable(records: Records, steps: CompleteSteps) -> str:
    """What keeps these records from telling who was waited for. Empty if nothing does."""
    if records.work is None:
        return _ONLY_DURATIONS if records.waited is None else ""
    if len(steps.rows) < 2:
        return ""
    work = records.work[steps.rows]
    shares = np.median(work / records.wall_time[steps.rows], axis=0)
    if shares.min() > 1 + WHOLE:
        return (
            f"has `work` that is {shares.min():.4g} times its `duration`, of which it must be a "
            "part. Check that `columns` does not swap the two, and check their units."
        )
    if shares.min() > 1 - WHOLE and _fills_every_step(records, steps, work):
        return _ONLY_DURATIONS
    usual = np.median(work, axis=0)
    if usual.min() < statistics.median_low(usual) / MAX_SCALE:
        rank = steps.ranks[int(usual.argmin())]
        return (
            f"has over {MAX_SCALE:g} times less `work` on rank {rank} than on most ranks. "
            "Measure it on every rank, in the same unit."
        )
    return ""


def _fills_every_step(records: Records, steps: CompleteSteps, work: Floats) -> bool:
    """Whether all ranks have the same sum of work, and it leaves no time in a step to wait in."""
    totals = work.sum(axis=0)
    if np.ptp(totals) >= totals.max() / 100:
        return False
    rows = steps.rows[:, 0]
    steps_apart = np.maximum(np.diff(records.counter[rows]), 1)
    step_s = np.median(np.diff(records.received_ns[rows]) / steps_apart) / 1e9
    return bool(np.median(work) > 0.95 * step_s)
