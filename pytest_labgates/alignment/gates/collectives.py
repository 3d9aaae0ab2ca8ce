"""`alignment.collectives`: in each process group, every rank issues the same collectives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from pytest_labgates.alignment.arrays import Ints, ranks_named
from pytest_labgates.alignment.assumptions import copies, guessed_ranks
from pytest_labgates.alignment.capture.opened import RankCapture
from pytest_labgates.alignment.formats.base import Calls, Group
from pytest_labgates.alignment.meetings.matching import (
    ABSENT,
    Job,
    Series,
    fits_clearly,
    issued,
    match,
)
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import counted, listed
from pytest_labgates.core.verdict import Measurement

FEWEST_SENDS = 8
MOST_SENDS = 1000
"""How many sends are compared with their receives, if the files may start at different ones."""

_ADVICE = "Find the branch or the data that differs between these ranks."


@dataclass(frozen=True)
class CollectivesEvidence:
    process_groups: Count
    """Those with two or more recorded ranks."""
    meetings: Count
    """The collectives that all recorded ranks of their group have."""
    ranks_at_fault: Count


def check_collectives(
    rank_capture: RankCapture, executor: Executor | None = None
) -> Measurement[CollectivesEvidence]:
    """Compare the calls of each group's ranks. One that crashed and left no dump stops nothing."""
    capture = rank_capture.read(executor)
    are_dumps = not capture.has_times
    capture.require_valid(unless=["missing_rank"] if are_dumps else [])
    findings = list(guessed_ranks(capture)) if are_dumps else []
    groups = meetings = ranks = 0
    for session in capture.sessions:
        if not (job := capture.calls_of(session)):
            message = "has a table or an empty file among its traces or dumps. Take it out."
            raise InputError("bad_setting", session.name, message)
        matched = match(job)
        found = desyncs(session.name, job, matched, are_dumps)
        found += copies(capture, session) if are_dumps else ()
        if not found and not any(map(len, matched)):
            message = (
                "has no collective that two of its ranks share. Add the other ranks' files, or "
                "if they only send, a barrier to each step. For dumps, set TORCH_FR_BUFFER_SIZE."
            )
            found = [Finding.inconclusive("never_met", session.name, message)]
        findings += found
        groups += len(matched)
        meetings += sum(map(len, matched))
        ranks += len(job)
    at_fault = len({finding.where for finding in findings if finding.group})
    summary = f"{counted(meetings, 'meeting')} in {counted(groups, 'group')}; "
    summary += f"{at_fault:,} of {counted(ranks, 'rank')} out of step"
    evidence = CollectivesEvidence(groups, meetings, at_fault)
    return Measurement(summary, evidence, findings, sound=ranks - at_fault if meetings else 0)


def desyncs(name: str, job: Job, matched: Sequence[Series], are_dumps: bool) -> list[Finding]:
    """In a hang, a rank that waits elsewhere comes after those that hold it up."""
    found = [
        (bool(job[rank].pending), Finding(code, f"{name} rank {rank}", message, status, group=name))
        for series in matched
        if not series.is_pair
        for rank, code, message, status in _breaks(job, series, are_dumps)
    ]
    findings = [finding for _, finding in sorted(found, key=lambda pair: pair[0])]
    findings += _unlike_receives(name, job)
    if are_dumps:
        return findings or list(_unfinished(name, job))
    faulty = {finding.where for finding in findings}
    apart = (_never_met(name, rank, calls) for rank, calls in job.items())
    return findings + [finding for finding in apart if finding and finding.where not in faulty]


def _breaks(job: Job, series: Series, are_dumps: bool) -> Iterator[tuple[int, str, str, Status]]:
    """Each rank's first meeting at which it differs from most."""
    table = issued(job, series)
    if (table == table[0]).all():
        return
    ordered = np.sort(table, axis=0)
    # In a hang, those who came are right however few they are.
    absent = (table == ABSENT).sum(axis=0) if are_dumps else 0
    usual = ordered[(len(table) + absent) // 2, np.arange(table.shape[1])]
    messages: dict[int, str] = {}
    for rank, row in zip(series.calls, table, strict=True):
        if (row == usual).all():
            continue
        at = int(np.argmax(row != usual))
        if at not in messages:
            messages[at] = _sides(job, series, table[:, at], at)
        if row[at] != ABSENT:
            code, message = "desync", f"differs at {messages[at]}. {_ADVICE}"
        elif _was_not_recorded(job, series, rank, are_dumps):
            continue
        else:
            code, message = "never_came", f"never came to {messages[at]}. {_last_seen(job[rank])}"
        if series.is_guess or any(job[rank].unrecorded for rank in series.calls):
            doubt = "Or record again with ProfilerActivity.CUDA and a torch that names the groups."
            yield rank, code, f"{message} {doubt}", Status.INCONCLUSIVE
        else:
            yield rank, code, message, Status.FAIL


def _was_not_recorded(job: Job, series: Series, rank: int, are_dumps: bool) -> bool:
    """Whether the rank's file merely ends before the meetings that it lacks."""
    calls, count = job[rank], len(series.calls[rank])
    other, theirs = max(series.calls.items(), key=lambda item: len(item[1]))
    if are_dumps and not count and len(calls):  # Its ring buffer may have dropped them.
        return theirs[-1] not in job[other].pending
    if are_dumps:
        return bool(theirs[-1] < job[other].completed)
    timing = job[other].timing
    if calls.steps or not count or not timing or not calls.timing:
        return False
    ran_on = calls.tail + calls.timing.leave[-1] - calls.timing.leave[series.calls[rank][-1]]
    further = timing.leave[theirs[count - 1 : count + 2]]
    return len(further) < 3 or bool(ran_on < further[-1] - further[0])


def _sides(job: Job, series: Series, column: Ints, at: int) -> str:
    """`collective 61 of default_pg: ranks 0, 2-3 issued all_reduce; rank 1 issued nothing`."""
    ranks, number, sides = np.array(list(series.calls)), at + 1, []
    for value in sorted(set(column.tolist()), key=lambda value: -np.sum(column == value)):
        side = ranks[column == value].tolist()
        what = "nothing"
        if value != ABSENT:
            calls, call = job[side[0]], series.calls[side[0]][at]
            what = str(calls.kinds[calls.kind[call]])
            what += f" in step {calls.step[call]}" if calls.steps else ""
            number = calls.number[call] if calls.number[call] >= 0 else number
        sides.append(f"{ranks_named(side)} issued {what}")
    return f"collective {number:,} of {series.name}: {'; '.join(sides[:4])}"


def _unlike_receives(name: str, job: Job) -> Iterator[Finding]:
    """From one rank to another in one group, the n-th receive must be like the n-th send."""
    receives = {rank: _routes(calls, "recv") for rank, calls in job.items()}
    for source, sender in job.items():
        for (group, target), sent in _routes(sender, "send").items():
            if (received := receives.get(target, {}).get((group, source))) is None:
                continue
            receiver = job[target]
            start_alike = sender.from_start and receiver.from_start
            if sender.timing and receiver.timing and len(sent) == len(received) > 2:
                times = sender.timing.leave[sent], receiver.timing.leave[received]
                start_alike = fits_clearly(*times, skip=0)
            tensors = _tensors(sender, sent), _tensors(receiver, received)
            if unlike := _first_unlike(*tensors, start_alike):
                message = (
                    f"receives {unlike[1]} in {group} where rank {source} sends {unlike[0]}. Make "
                    "its receives match that rank's sends in size, type and order."
                )
                yield Finding("desync", f"{name} rank {target}", message, group=name)


def _routes(calls: Calls, operation: str) -> dict[tuple[Group | None, int], Ints]:
    """The sends or the receives whose peer and size are known, by group and peer."""
    kinds: dict[tuple[Group | None, int], list[int]] = {}
    for at, kind in enumerate(calls.kinds):
        if kind.operation == operation and kind.peer is not None and kind.tensor:
            kinds.setdefault((kind.group, kind.peer), []).append(at)
    return {route: np.flatnonzero(np.isin(calls.kind, own)) for route, own in kinds.items()}


def _tensors(calls: Calls, chosen: Ints) -> np.ndarray:
    kinds, of_call = np.unique(calls.kind[chosen], return_inverse=True)
    return np.array([calls.kinds[at].tensor for at in kinds], object)[of_call]


def _first_unlike(
    sent: np.ndarray, received: np.ndarray, start_alike: bool
) -> tuple[str, str] | None:
    """Unless both start alike, they may agree at any offset at which over half of one overlaps."""
    offsets = [0]
    if not start_alike:
        sent, received = sent[-MOST_SENDS:], received[-MOST_SENDS:]
        if (shorter := min(len(sent), len(received))) < FEWEST_SENDS:
            return None
        offsets = sorted(range(shorter // 2 + 1 - len(received), len(sent) - shorter // 2), key=abs)
    tried = []
    for offset in offsets:
        own, other = sent[max(offset, 0) :], received[max(-offset, 0) :]
        differs = own[: len(other)] != other[: len(own)]
        if not differs.any():
            return None
        tried.append((differs.mean(), own[differs.argmax()], other[differs.argmax()]))
    return min(tried, key=lambda trial: trial[0])[1:]


def _waits_in(calls: Calls) -> str:
    kind = calls.kinds[calls.kind[calls.pending[0]]]
    peer = "" if kind.peer is None else f" with rank {kind.peer}"
    return f"{kind.operation} of {kind.group}{peer}"


def _last_seen(calls: Calls) -> str:
    if calls.pending:
        return f"It waits in {_waits_in(calls)}, so look there first."
    if calls.stack:
        return f"Look at what it did after its last collective, at {calls.stack}."
    return "Look at what it did after its last collective: a branch, the end of its data, a crash."


def _unfinished(name: str, job: Job) -> Iterator[Finding]:
    waiting: dict[str, list[int]] = {}
    for rank, calls in job.items():
        if calls.pending:
            waiting.setdefault(_waits_in(calls), []).append(rank)
    if waiting:
        waits = listed((f"{ranks_named(ranks)} in {call}" for call, ranks in waiting.items()), 3)
        members = {rank for calls in job.values() for group in calls.groups for rank in group.ranks}
        advice = "Look at the peer of a send or a receive, or else at the network and the devices."
        if silent := members.difference(job):
            advice = f"There is no dump of {ranks_named(silent)}: look there first."
        message = f"has calls that never ended: {waits}. {advice}"
        yield Finding.inconclusive("unfinished", name, message, whole=True)


def _never_met(name: str, rank: int, calls: Calls) -> Finding | None:
    """For a rank that went on working and met no other."""
    finding = partial(Finding, "never_met", f"{name} rank {rank}", group=name)
    advice = "Check that the model is wrapped, and that `no_sync` ends."
    if not len(calls) and calls.on_device:
        message = (
            f"ran device kernels, and none was a collective. {advice} If the ranks wait in a "
            "kernel of their own, name it in `wait_kernels`."
        )
        return finding(message)
    if not len(calls):
        message = "has no collective in its trace. For NCCL, profile with ProfilerActivity.CUDA."
        return finding(message, Status.INCONCLUSIVE)
    if calls.steps:
        met = np.flatnonzero(np.isin(calls.steps, calls.step))
        after = len(calls.steps) - 1 - met[-1]
        if after < 2 * np.diff(met, prepend=-1).max():
            return None
        since = f"step {calls.step[-1]}, and ran {counted(after, 'more step')}"
    elif calls.timing and calls.tail > calls.timing.own.sum():
        since = "the first half of its work"
    else:
        return None
    return finding(f"met no other rank after {since}. {advice}")
