"""The meetings of traces, and the roles that the ranks have in them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pytest_labgates.alignment.arrays import Ints, connected_sets, ranks_named, selected
from pytest_labgates.alignment.formats.base import PARTS, Timing, on_one_host
from pytest_labgates.alignment.meetings.loss import Meetings, NoArrivalsError, Role, lags_of
from pytest_labgates.alignment.meetings.matching import Job, Series
from pytest_labgates.core.text import counted

NETWORK = "network"
UNRECORDED = "unrecorded"
"""In a trace with no kernel or operator, host time cannot be told from compute."""
HIDDEN_S = 5e-6
"""A collective in which no rank of a role waits this long ran behind its compute."""


def meetings_of(
    name: str, job: Job, matched: Sequence[Series], select: Sequence[int] | None
) -> Iterator[Meetings]:
    """A table for each set of ranks that depend on each other. Serving replicas do not."""
    timings = {rank: calls.timing for rank, calls in job.items() if calls.timing}
    if unknown := [rank for rank in job if rank not in timings]:
        raise NoArrivalsError(
            f"has {counted(job[unknown[0]].unrecorded, 'NCCL call')} on rank {unknown[0]} whose "
            "kernel was not recorded, so the wait is unknown. Profile with ProfilerActivity.CUDA."
        )
    meeting, lag, transfer = _numbered(job, timings, matched, select)
    kept = {rank: _in_table(job, rank, meeting[rank], matched) for rank in job}
    if few := [rank for rank, own in kept.items() if len(own) < 3]:
        raise NoArrivalsError(
            f"has under 3 collectives of {ranks_named(few)} with another recorded rank. Raise the "
            "profiler's `active`, add the other ranks' traces, or widen `select`."
        )
    pipes = _pipelines(job)
    roles = _roles(job, matched, pipes, kept)
    parts = _linked(job, [*(list(series.calls) for series in matched), *pipes, *roles])
    for ranks in parts:
        own_roles = [role for role in roles if role[0] in ranks]
        yield Meetings(
            name=name if len(parts) == 1 else f"{name} {ranks_named(ranks)}",
            roles=[_role(role, timings, kept, meeting, lag) for role in own_roles],
            transfer=transfer,
            seconds=float(np.mean([_seconds(timings[rank], kept[rank]) for rank in ranks])),
            names=_names(job, matched, pipes),
            is_pipeline=bool(pipes),
        )


def _numbered(
    job: Job, timings: dict[int, Timing], matched: Sequence[Series], select: Sequence[int] | None
) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray], np.ndarray]:
    """Each call's meeting, or -1, and its lag. And the transfer time of each meeting."""
    meeting = {rank: np.full(len(calls), -1, np.int32) for rank, calls in job.items()}
    lag = {rank: np.zeros(len(calls), np.float32) for rank, calls in job.items()}
    transfers, count = [np.zeros(0)], 0
    for series in filter(len, matched):
        size = len(series)
        calls = {rank: own[:size] for rank, own in series.calls.items()}
        leave = np.array([timings[rank].leave[own] for rank, own in calls.items()])
        wait = np.array([timings[rank].wait[own] for rank, own in calls.items()])
        lags = np.add(*lags_of(leave, wait, one_clock=on_one_host(job[rank] for rank in calls)))
        numbers = np.where(selected(1e9 * leave.min(axis=0), select), count + np.arange(size), -1)
        for (rank, own), own_lags in zip(calls.items(), lags, strict=True):
            meeting[rank][own], lag[rank][own] = numbers, own_lags
        transfers.append((wait - lags).min(axis=0))
        count += size
    return meeting, lag, np.concatenate(transfers)


def _in_table(job: Job, rank: int, meeting: np.ndarray, matched: Sequence[Series]) -> Ints:
    """The rank's matched calls. Without steps, its widest group says where the run begins."""
    kept = np.flatnonzero(meeting >= 0)
    own = [series for series in matched if rank in series.calls and len(series) > 2]
    if job[rank].steps or not own:
        return kept
    widest = max(own, key=lambda series: len(series.calls))
    first, last = widest.calls[rank][[0, len(widest) - 1]]
    return kept[np.flatnonzero((first <= kept) & (kept <= last))]


def _pipelines(job: Job) -> list[tuple[int, ...]]:
    """The sets of ranks that send to each other, unless all send first, as in a ring."""
    found = set()
    sends_first: dict[int, bool] = {}
    for rank, calls in job.items():
        for kind in (calls.kinds[at] for at in dict.fromkeys(calls.kind.tolist())):
            if kind.is_point_to_point:
                sends_first.setdefault(rank, kind[:2] == ("gloo", "send"))
                group = kind.group.ranks if kind.group else tuple(job)
                found.add(group if kind.peer is None else (rank, kind.peer))
    recorded = {tuple(rank for rank in ranks if rank in job) for ranks in found}
    linked = (tuple(ranks) for ranks in _linked(job, list(recorded)) if len(ranks) > 1)
    return [ranks for ranks in linked if not all(map(sends_first.get, ranks))]


def _roles(
    job: Job, matched: Sequence[Series], pipes: Sequence[Sequence[int]], kept: dict[int, Ints]
) -> list[list[int]]:
    """Peers issue the same operations, and are in one stage of a pipeline if there is one."""
    stages = [list(job)]
    if pipes:
        pipe_of = {rank: -1 - at for at, pipe in enumerate(pipes) for rank in pipe}
        groups = [list(series.calls) for series in matched]
        in_one_stage = [g for g in groups if len({pipe_of.get(rank, rank) for rank in g}) == len(g)]
        stages = _linked(job, in_one_stage)
    roles: dict[tuple[int, bytes], list[int]] = {}
    numbers: dict[str, int] = {}
    for stage, ranks in enumerate(stages):
        for rank in ranks:
            calls = job[rank]
            known = [numbers.setdefault(kind.operation, len(numbers)) for kind in calls.kinds]
            operations = np.array(known, np.uint16)[calls.kind[kept[rank]]]
            roles.setdefault((stage, np.sort(operations).tobytes()), []).append(rank)
    return list(roles.values())


def _linked(job: Job, sets: Sequence[Sequence[int]]) -> list[list[int]]:
    ranks = np.array(sorted(job))
    linked = np.zeros((len(ranks), len(ranks)), bool)
    for members in filter(None, sets):
        at = np.searchsorted(ranks, members)
        linked[at[0], at] = True
    return [ranks[members].tolist() for members in connected_sets(linked | linked.T)]


def _role(
    ranks: Sequence[int],
    timings: dict[int, Timing],
    kept: dict[int, Ints],
    meeting: dict[int, np.ndarray],
    lag: dict[int, np.ndarray],
) -> Role:
    """Time before the first meeting is left out: ranks start their profilers one by one."""
    blocks = np.any([timings[rank].wait[kept[rank]] > HIDDEN_S for rank in ranks], axis=0)
    blocks[[0, -1]] = True
    parts = np.zeros((len(PARTS) + 1, len(ranks), len(blocks)), np.float32)
    for row, rank in enumerate(ranks):
        own = np.column_stack([timings[rank].own, np.append(0, lag[rank][:-1])])
        totals = np.cumsum(own, axis=0, dtype=float)[kept[rank][blocks]]
        parts[:, row, blocks] = np.diff(totals, axis=0, prepend=totals[:1]).T
    meetings = np.array([meeting[rank][kept[rank]] for rank in ranks])
    names = (*PARTS, NETWORK) if parts[1].any() else (*PARTS[:-1], UNRECORDED, NETWORK)
    return Role(ranks, meetings, dict(zip(names, parts, strict=True)))


def _seconds(timing: Timing, kept: Ints) -> float:
    calls = slice(kept[0] + 1, kept[-1] + 1)
    return float(timing.own[calls].sum(dtype=float) + timing.wait[calls].sum(dtype=float))


def _names(
    job: Job, matched: Sequence[Series], pipes: Sequence[Sequence[int]]
) -> dict[tuple[int, ...], str]:
    groups = [series for series in matched if not series.is_pair]
    names = {tuple(series.calls): f"one replica, their {series.name}" for series in groups}
    names |= {tuple(pipe): "one replica of the pipeline" for pipe in pipes}
    hosts: dict[str, list[int]] = {}
    for rank, calls in job.items():
        hosts.setdefault(calls.host, []).append(rank)
    return names | {tuple(ranks): f"host {host}" for host, ranks in hosts.items() if host}
