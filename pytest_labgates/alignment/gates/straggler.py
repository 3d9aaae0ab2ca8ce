"""`alignment.straggler`: waiting for late ranks costs no more than `max_wait_pct` of the run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from pytest_labgates.alignment.arrays import Ints, ranks_named
from pytest_labgates.alignment.capture.opened import Capture, RankCapture
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.gates.collectives import desyncs
from pytest_labgates.alignment.gates.groups import join_records
from pytest_labgates.alignment.meetings import of_logs, of_traces
from pytest_labgates.alignment.meetings.loss import Cost, Loss, Meetings, NoArrivalsError
from pytest_labgates.alignment.meetings.matching import match
from pytest_labgates.alignment.settings import MAX_WAIT_PCT
from pytest_labgates.core.capping import capped
from pytest_labgates.core.declaration.rules import Count, NonNegative
from pytest_labgates.core.results import Finding, Status, worst
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement

MIN_JUDGED = 0.5
"""A pass speaks of the run, so it must have seen this share of a log's steps."""
MAP_ROWS = 32
MAP_COLUMNS = 48

_WENT_TO = {
    "input": "went to input: look at the data loader and its storage",
    "compute": "went to compute: look at the device, and at how the work is shared out",
    "host": "went to the host, outside any operator: look at garbage collection and other load",
    of_traces.NETWORK: "went to the network, since collectives ended late there: look at the links",
    of_traces.UNRECORDED: "is in no recorded event: profile with the CPU and CUDA activities",
    of_logs.WORK: "is in `work`: look at the device, the host, and how the work is shared out",
    of_logs.BEFORE: "comes ahead of the step's timer: look at the data loader",
    of_logs.AFTER: "comes after the wait: look at the saving or logging at the end of some steps",
    of_logs.STAMPS: "comes after the wait, by the time stamps: look at the end of each step",
}


@dataclass(frozen=True)
class Cause:
    kind: Literal["ranks", "role", "rotating"]
    name: str
    ranks: list[Count]
    """Up to 100. None are named where a different rank is late each time."""
    saving_pct: NonNegative
    """What mending it would save, once the causes before it are mended."""
    part: str
    """What most of the extra time went to."""


@dataclass(frozen=True)
class MapRow:
    """One rank, or the latest in each period of a band of ranks."""

    first_rank: Count
    last_rank: Count
    latest_rank: Count
    late_pct: list[Count]
    """For each period: how much of it the rank took beyond what its peers did."""


@dataclass(frozen=True)
class StragglerEvidence:
    """Of the engine that loses most, if there are several."""

    max_wait_pct: NonNegative
    lost: Cost | None = None
    """Null where nothing could be judged."""
    seconds: NonNegative = 0.0
    meetings: Count = 0
    causes: list[Cause] = field(default_factory=list)
    lateness: list[MapRow] = field(default_factory=list)


def find_straggler(
    rank_capture: RankCapture, executor: Executor | None = None
) -> Measurement[StragglerEvidence]:
    """Replay the meetings without the late ranks' delays, and see what that saves."""
    capture = rank_capture.read(executor)
    capture.require_valid()
    limit = capture.settings.max_wait_pct or MAX_WAIT_PCT
    findings: list[Finding] = []
    judged, sound = [], 0
    for meetings in _tables(capture, findings):
        loss = Loss(meetings)
        causes, found = _judge(capture, loss, limit)
        findings += found
        sound += len(loss.ranks) - sum(finding.code == "straggler" for finding in found)
        judged.append((worst(finding.status for finding in found).weight, loss, causes))
    if not judged:
        evidence = StragglerEvidence(limit)
        return Measurement("cannot tell who is waited for", evidence, findings, sound=0)
    _, loss, causes = max(judged, key=lambda own: (own[0], own[1].total.pct))
    lost, seconds, count = loss.total, loss.meetings.seconds, loss.meetings.count()
    named = ", and ".join(cause.name for cause in causes)
    summary = (
        f"waiting costs {lost.pct:.1f}% of the run ({lost.low_pct:.1f} to {lost.high_pct:.1f}, "
        f"limit {limit:g}%)"
    ) + (f": {named}" if causes else f" in {counted(count, 'meeting')}")
    evidence = StragglerEvidence(limit, lost, seconds, count, causes, _map(loss, count))
    return Measurement(summary, evidence, findings, sound=sound)


def _tables(capture: Capture, findings: list[Finding]) -> Iterator[Meetings]:
    """The meetings of each engine. Why one has none goes to `findings`."""
    doubt = partial(Finding.inconclusive, whole=len(capture.sessions) == 1)
    if not capture.has_times:
        message = "holds dumps, which show no waits. Give traces or logs."
        findings += [doubt("straggler_unknown", own.name, message) for own in capture.sessions]
        return
    join = join_records(capture)
    # A late rank is worth naming even where nobody has vouched for the clock.
    if doubts := [own for own in join.doubts if own.code != "rests_on_clock"]:
        message = "has groups that are not proven: see alignment.groups."
        findings.append(Finding.inconclusive("blocked", doubts[0].where, message, whole=True))
        return
    engines: dict[object, list[tuple[Session, Sequence[Ints]]]] = {}
    for at, session in enumerate(capture.sessions):
        key = at if capture.records.calls else session.worker_id
        engines.setdefault(key, []).append((session, join.groups[at]))
    for sessions in engines.values():
        name, job = sessions[0][0].name, capture.calls_of(sessions[0][0])
        try:
            if not job:
                yield of_logs.meetings_of(capture, sessions)
            elif desyncs(name, job, matched := match(job), are_dumps=False):
                message = "has ranks that do not meet alike: see alignment.collectives."
                findings.append(doubt("blocked", name, message))
            else:
                yield from of_traces.meetings_of(name, job, matched, capture.settings.select)
        except NoArrivalsError as error:
            findings.append(doubt("straggler_unknown", name, str(error)))


def _judge(capture: Capture, loss: Loss, limit: float) -> tuple[list[Cause], list[Finding]]:
    """The causes of a loss that is not proven to be within the limit, and their findings."""
    meetings = loss.meetings
    findings, steps = [], len(meetings.transfer)
    if steps < MIN_JUDGED * (steps + meetings.left_out):
        message = (
            f"has {steps:,} of {steps + meetings.left_out:,} steps (limit {MIN_JUDGED:.0%}) in "
            "which all ranks can be compared. Use `select` for a time when all were busy."
        )
        findings.append(Finding.inconclusive("too_few_complete", meetings.name, message))
    if loss.total.status(limit) is Status.PASS:
        return [], findings
    causes = []
    for cause, ranks, status in _causes(loss, limit):
        causes.append(cause)
        findings += _findings(capture, loss, cause, ranks, status)
    return causes, sorted(findings, key=lambda finding: -finding.status.weight)


def _causes(loss: Loss, limit: float) -> Iterator[tuple[Cause, Sequence[int], Status]]:
    """The slow ranks, the greatest other cause, and any that may exceed the limit by itself."""
    meetings, culprits, status = loss.meetings, loss.culprits(limit), loss.total.status(limit)
    saved, rotating, of_roles = loss.saved_by(culprits), loss.left_by(culprits), loss.of_roles
    greatest = max(rotating, saved, of_roles, key=lambda cost: cost.pct)

    def status_of(cost: Cost) -> Status:
        milder = min(status, cost.status(limit), key=lambda own: own.weight)
        return status if cost is greatest else milder

    if culprits:
        name = ranks_named(culprits)
        if len(culprits) > 1 and tuple(culprits) in meetings.names:
            name += f" ({meetings.names[tuple(culprits)]})"
        part = loss.main_part(culprits)
        yield Cause("ranks", name, capped(culprits), saved.pct, part), culprits, status
    if status_of(rotating).red:
        part = loss.main_part(set(loss.ranks).difference(culprits), by_turns=True)
        cause = Cause("rotating", "a different rank each time", [], rotating.pct, part)
        yield cause, (), status_of(rotating)
    if len(meetings.roles) > 1 and status_of(of_roles).red:
        at, factor = loss.heaviest_role()
        ranks = meetings.roles[at].ranks
        role = f"pipeline stage {at}" if meetings.is_pipeline else "a role of its own"
        name, part = f"{role} ({ranks_named(ranks)})", f"{factor:.3g} times the mean work"
        yield Cause("role", name, capped(ranks), of_roles.pct, part), ranks, status_of(of_roles)


def _findings(
    capture: Capture, loss: Loss, cause: Cause, ranks: Sequence[int], status: Status
) -> Iterator[Finding]:
    name, saving = loss.meetings.name, f"{cause.saving_pct:.0f}% of the run"
    more = ""
    if status is Status.INCONCLUSIVE:
        longer = "Raise the profiler's `active`" if capture.records.calls else "Record more steps"
        more = f" {longer} to prove it either way."
    if cause.kind == "role":
        message = f"has {cause.part}. Sharing that out evenly would save {saving}.{more}"
        yield Finding("overloaded_stage", f"{name} {cause.name}", message, status)
        return
    extra = f"The extra time {_WENT_TO[cause.part]}.{more}"
    if cause.part == of_logs.STAMPS and not capture.has_one_clock:
        extra += " Or its clock is ahead. Write `clock: shared` or `clock: per_rank`."
        status = Status.INCONCLUSIVE
    if cause.kind == "rotating":
        message = f"waits for a different rank each time, which costs {saving}. {extra}"
        yield Finding("rotating_straggler", name, message, status)
    who = "it" if len(ranks) == 1 else cause.name
    for rank in ranks:
        message = f"holds the others up: mending {who} would save {saving}. {extra}"
        place = f"{capture.sessions[0].name if len(capture.sessions) == 1 else name} rank {rank}"
        yield Finding("straggler", place, message, status, group=f"{name} {ranks_named(ranks)}")


def _map(loss: Loss, meetings: int) -> list[MapRow]:
    columns, late = min(MAP_COLUMNS, meetings // 2), {}
    period_s = max(loss.meetings.seconds, 1e-9) / columns
    for at, role in enumerate(loss.meetings.roles):
        periods = (loss.times(at) * columns).astype(np.int8).clip(0, columns - 1)
        for rank, own, seconds in zip(role.ranks, periods, loss.lateness(at), strict=True):
            late[rank] = np.minimum(100 * np.bincount(own, seconds, columns) / period_s, 100)
    return [
        MapRow(
            first_rank=band[0],
            last_rank=band[-1],
            latest_rank=max(band, key=loss.late_s.__getitem__),
            late_pct=np.max([late[rank] for rank in band], axis=0).round().astype(int).tolist(),
        )
        for band in map(np.ndarray.tolist, np.array_split(sorted(late), min(MAP_ROWS, len(late))))
    ]
