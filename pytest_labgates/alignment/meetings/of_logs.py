"""The meetings of a log. A rank arrives at its step's start plus `work`, and leaves at its end."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pytest_labgates.alignment.arrays import (
    SAMPLE,
    Floats,
    Ints,
    by_group,
    is_regular,
    low_median,
    selected,
    thinned,
)
from pytest_labgates.alignment.capture.opened import Capture
from pytest_labgates.alignment.capture.records import Records
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.meetings.loss import (
    Meetings,
    NoArrivalsError,
    Role,
    Seconds,
    lags_of,
)
from pytest_labgates.core.statistics import share_at_most

WORK, BEFORE, AFTER, STAMPS = "work", "before", "after", "stamps"
WHOLE = 0.001
"""Work within this share of the duration is the duration again, perhaps rounded otherwise."""
MAX_SCALE = 100.0
"""Work this many times under most ranks', or the time between steps, is in another unit."""
MIN_WORK = 0.1
"""Work under this share of the step on every rank is in another unit, or is the host's alone."""
MIN_STEPS = 20
RISK = 0.005
"""The chance, at most, that sound `work` is taken to include the wait."""
ROUNDING_S = 1e-5
MOST_STAGES = 64
TOGETHER = 0.9
"""The correlation over at least `MIN_STEPS` that shows two ranks to work on the same data."""

_ONLY_DURATIONS = (
    "has only durations, and those include the wait for the other ranks. Log the time before each "
    "rank starts to wait, and name it as `work` in `columns`, or give torch.profiler traces."
)


def meetings_of(capture: Capture, sessions: Sequence[tuple[Session, Sequence[Ints]]]) -> Meetings:
    """Of one engine, across its restarts. Each session comes with its streams' groups."""
    records, first = capture.records, sessions[0][0]
    if records.work is None:
        raise NoArrivalsError(_ONLY_DURATIONS)
    tables = [_complete_steps(capture, session, groups) for session, groups in sessions]
    rows = np.hstack([own for _, own, _ in tables])
    if rows.shape[1] < 2:
        raise NoArrivalsError(
            "has under 3 steps that all ranks have. Record longer, or widen `select`."
        )
    ranks = [stream.rank for stream in first.streams]
    work, duration = (
        values[rows].astype(np.float32) for values in (records.work, records.wall_time)
    )
    leaves_wait_out = _check_work(capture, rows, ranks, work, duration)
    if _includes_wait(records, np.hstack([own for own, _, _ in tables]), leaves_wait_out):
        raise NoArrivalsError(
            "has ranks that wait no less when they work longer, so `work` includes the wait, or "
            "they never met. Stop its timer before the first collective, which DDP issues in "
            "`backward`. Or give traces."
        )
    if leaves_wait_out:
        duration = np.broadcast_to(work.max(axis=0), work.shape)
    wait = duration - work
    passing = steady = np.zeros_like(wait)
    if not leaves_wait_out:
        ends = (records.received_ns[rows] - records.received_ns[rows[0, 0]]) / 1e9
        passing, steady = lags_of(ends, wait, one_clock=capture.settings.clock != "per_rank")
    # The rank whose timer runs longest leaves the least of each step out.
    longest = int(np.argmax(duration.sum(axis=1, dtype=float)))
    pauses = _intervals(records, rows[longest]) - duration[longest, 1:]
    step = duration[longest] + np.float32(max(0, min(np.median(pauses), pauses.mean())))
    meeting = np.broadcast_to(np.arange(rows.shape[1], dtype=np.int32), rows.shape)
    parts = {WORK: work, BEFORE: step - duration, AFTER: passing, STAMPS: steady}
    size = len(ranks) // _stages(work)
    stages = [slice(start, start + size) for start in range(0, len(ranks), size)]
    return Meetings(
        name=first.name,
        roles=[
            Role(ranks[at], meeting[at], {name: own[at] for name, own in parts.items()})
            for at in stages
        ],
        is_pipeline=len(stages) > 1,
        transfer=(wait - passing - steady).min(axis=0).astype(float),
        seconds=float(step.sum(dtype=float)),
        left_out=sum(left_out for *_, left_out in tables),
    )


def _complete_steps(
    capture: Capture, session: Session, groups: Sequence[Ints]
) -> tuple[Ints, Ints, int]:
    """The record of each rank and step: of the last `SAMPLE` steps, and of the selected ones.
    Also how many selected steps some rank lacks.

    The first step is left out, since there the ranks wait for each other to start.
    """
    rows = by_group(groups, (stream.rows for stream in session.streams), -1)
    present = rows >= 0
    wanted = present.any(axis=0)
    if select := capture.settings.select:
        times = capture.records.received_ns[rows]
        wanted &= selected(times.min(axis=0, where=present, initial=2**63 - 1), select)
    complete = present.all(axis=0)
    last, chosen = np.flatnonzero(complete)[1:][-SAMPLE:], np.flatnonzero(wanted & complete)[1:]
    return rows[:, last], rows[:, chosen], int(np.count_nonzero(wanted & ~complete))


def _stages(work: Seconds) -> int:
    """How many pipeline stages the ranks form, as equal blocks in the order of their numbers.

    A replica's data passes through all its stages, so their work rises and falls together.
    """
    work = work[:, : 10 * MIN_STEPS]
    for stages in range(min(MOST_STAGES, len(work) // 2), 1, -1):
        if len(work) % stages or work.shape[1] < MIN_STEPS:
            continue
        blocks = (work - work.mean(axis=1, keepdims=True)).reshape(stages, -1, work.shape[1])
        swings = (blocks - blocks.mean(axis=1, keepdims=True)).reshape(stages, -1)
        if swings.std(axis=1).min() > 1e-6 and np.corrcoef(swings).min() > TOGETHER:
            return stages
    return 1


def _intervals(records: Records, rows: Ints) -> Floats:
    """The seconds to a step between one rank's records."""
    return np.diff(records.received_ns[rows]) / 1e9 / np.maximum(np.diff(records.counter[rows]), 1)


def _check_work(
    capture: Capture, rows: Ints, ranks: Sequence[int], work: Seconds, duration: Seconds
) -> bool:
    """Raise unless `work` can be the time before a wait. Tell whether it is the whole duration."""
    records, columns = capture.records, capture.settings.columns or {}
    is_one_column = columns.get("work") == columns.get("duration", "wall_time")
    shares = np.median(thinned(work.T) / thinned(duration.T), axis=0)
    if shares.min() > 1 + WHOLE:
        raise NoArrivalsError(
            f"has `work` that is {shares.min():.4g} times its `duration`, of which it must be a "
            "part. Check that `columns` does not swap the two, and check their units."
        )
    usual, totals = np.median(thinned(work.T), axis=0), work.sum(axis=1, dtype=float)
    is_whole = bool(np.all(totals > (1 - WHOLE) * duration.sum(axis=1, dtype=float)))
    interval = np.median(_intervals(records, rows[0]))
    if is_whole and np.median(usual) > 0.95 * interval and np.ptp(totals) < totals.max() / 100:
        raise NoArrivalsError(_ONLY_DURATIONS)
    if is_whole and not is_one_column and np.ptp(totals) < totals.max() / 100:
        raise NoArrivalsError(
            "has `work` that equals its `duration`. Stop its timer before the first collective. "
            "Or, if both leave the wait out, name one column as both in `columns`."
        )
    if usual.min() <= low_median(usual) / MAX_SCALE:
        rank = ranks[int(usual.argmin())]
        raise NoArrivalsError(
            f"has over {MAX_SCALE:g} times less `work` on rank {rank} than on "
            "most ranks. Measure it on every rank, in the same unit."
        )
    longest = work.max(axis=0).mean()
    is_slight = shares.max() < MIN_WORK and longest < MIN_WORK * duration[0].mean()
    if is_slight or longest < interval / MAX_SCALE:
        raise NoArrivalsError(
            f"has {longest:.3g} s of `work` in a step of {interval:.3g} s, so a late rank may not "
            "show. Check its unit, and on a GPU take it with CUDA events. Or give traces."
        )
    varies = np.ptp(work[0]) or duration[0].std() > duration[0].mean() / 100
    if varies and (work == work[0]).all():
        raise NoArrivalsError("has the same `work` on every rank. Log each rank's own, unreduced.")
    return is_whole


def _includes_wait(records: Records, rows: Ints, is_whole: bool) -> bool:
    """Where `work` is the whole duration, the wait may be in the pause before it or after it."""
    assert records.work is not None
    work = records.work[rows]
    if not is_whole:
        return _waits_no_less(work, records.wall_time[rows] - work)
    pauses = _intervals(records, rows) - work[:, 1:]
    return _waits_no_less(work[:, 1:], pauses) and _waits_no_less(work[:, :-1], pauses)


def _waits_no_less(work: Floats, wait: Floats) -> bool:
    """By rank and step. A rank that works longer than usual should wait that much less.

    This is a sign test over the steps, of whether its wait falls by even half as much. Under
    gradient accumulation, the steps from one meeting to the next count as one.
    """
    if len(met := steps_that_meet(wait.max(axis=0))):
        work, wait = (np.diff(own.cumsum(axis=1)[:, [0, *met]]) for own in (work, wait))
    more_work, more_wait = (own - own.mean(axis=0) for own in (work, wait))
    more_work -= np.median(more_work, axis=1, keepdims=True)
    more_wait -= np.median(more_wait, axis=1, keepdims=True)
    differs = np.ptp(more_work, axis=0) > work.max(axis=0) / 10**5
    makes_up = (more_work * (more_wait + more_work / 2)).sum(axis=0)[differs] < 0
    return share_at_most(makes_up.sum(), len(makes_up), RISK) < 0.5


def steps_that_meet(wait: Floats) -> Ints:
    """The few steps that have all the long waits, as under gradient accumulation, or else none."""
    low, high = np.quantile(wait, [0.1, 0.98])
    met = np.flatnonzero(wait > low + max((high - low) / 4, ROUNDING_S))
    if not 0 < len(met) <= 0.6 * len(wait):
        return met[:0]
    stand_out = np.median(wait[met] - low) > 30 * np.median(np.delete(wait, met) - low)
    return met if stand_out or (len(met) > 2 and is_regular(np.diff(met))) else met[:0]
