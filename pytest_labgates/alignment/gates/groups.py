"""`alignment.groups`: join the records by their ids, order or times, and prove the groups."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.alignment.arrays import Ints, by_group, selected
from pytest_labgates.alignment.assumptions import copies, guessed_ranks, rests_on_clock, sound_ranks
from pytest_labgates.alignment.capture.opened import Capture, RankCapture
from pytest_labgates.alignment.capture.records import Records
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.gates.correlation import audit_session
from pytest_labgates.alignment.meetings.matching import check_together
from pytest_labgates.alignment.sequence.aligner import align
from pytest_labgates.alignment.sequence.error_rate import (
    MAX_ERROR_RATE,
    estimate_errors,
    findings_on,
)
from pytest_labgates.alignment.step_ids import check_ids, missing_steps
from pytest_labgates.core.declaration.rules import Count, Share
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement

Method = Literal["single_rank", "ordinal", "sequence", "steps"]


@dataclass(frozen=True)
class GroupsEvidence:
    """Counts are of the selection. Only a sequence alignment has error rates."""

    method: Method
    proven: bool
    records: Count
    unresolved_observations: Count
    """Records that are in no group."""
    groups: Count
    complete_groups: Count
    """Groups with a record of every rank."""
    error_rate: Share | None
    """The estimated share of wrong pairs in the worst session, selected or not."""
    error_rate_upper_bound: Share | None
    """Its bound, with 95% confidence."""
    max_error_rate: Share
    assumes_clock: bool
    """Whether only the time stamps tell these groups from shifted ones."""


def group_records(
    rank_capture: RankCapture, executor: Executor | None = None
) -> Measurement[GroupsEvidence]:
    """Join the records by their ids, their order or their times, and export the groups."""
    capture = rank_capture.read(executor)
    capture.require_valid()
    join = join_records(capture)
    records, iterations = _tables(capture, join)
    findings = [*join.doubts, *join.gaps]
    if capture.settings.select and not len(iterations):
        findings.append(_empty_selection(capture))
    complete = pc.sum(iterations["complete"], min_count=0).as_py()
    rate, bound = max(join.error_rates, key=lambda own: own[1], default=(None, None))
    evidence = GroupsEvidence(
        method=join.method,
        proven=not findings,
        records=len(records),
        unresolved_observations=records["group"].null_count,
        groups=len(iterations),
        complete_groups=complete,
        error_rate=rate,
        error_rate_upper_bound=bound,
        max_error_rate=MAX_ERROR_RATE,
        assumes_clock=join.assumes_clock,
    )
    artifacts = {"groups": records, "iterations": iterations}
    sound = sound_ranks(capture, join.doubts)
    return Measurement(_summary(evidence), evidence, findings, artifacts, sound=sound)


def _empty_selection(capture: Capture) -> Finding:
    times = capture.records.received_ns
    message = (
        f"holds no group. The capture runs from {times.min()} to {times.max()} ns. "
        "Select within that."
    )
    return Finding("empty_selection", "select", message, Status.INCONCLUSIVE, whole=True)


def _summary(evidence: GroupsEvidence) -> str:
    if evidence.method == "single_rank":
        return f"{counted(evidence.groups, 'group')} of one rank"
    share = evidence.complete_groups / (evidence.groups or 1)
    groups = f"{counted(evidence.groups, 'group')}, {share:.1%} complete"
    if evidence.method != "sequence":
        key = "ordinal" if evidence.method == "ordinal" else "step id"
        audit = "passed" if evidence.proven else "not passed"
        clock = ", which assumes the clock" if evidence.assumes_clock else ""
        return f"{groups}; joined by {key}, audit {audit}{clock}"
    wrong = "wrong pairs unknown"
    if evidence.error_rate is not None and (evidence.proven or not evidence.assumes_clock):
        wrong = f"wrong pairs at most {evidence.error_rate_upper_bound:.2%}"
    clock = "; the bound assumes the clock" if evidence.assumes_clock else ""
    unresolved = f"{evidence.unresolved_observations:,} unresolved"
    return f"{wrong} (limit {MAX_ERROR_RATE:.0%}{clock}); {groups}, {unresolved}"


def _tables(capture: Capture, join: Join) -> tuple[pa.Table, pa.Table]:
    """A table with a row for each timed record, and one with a row for each group.

    A group is selected whole, by its first arrival, and has the same number under any `select`.
    """
    records, select = capture.records, capture.settings.select
    group_of = np.full(len(records.line), -1)
    chosen = np.zeros(len(records.line), bool)
    iterations, offset = [], 0
    for session, own in zip(capture.sessions, join.groups, strict=True):
        numbered = _renumbered(own)
        table = _iterations(records, session, numbered, offset)
        inside = selected(table["received_at_ns"].to_numpy(), select)
        iterations.append(table if inside.all() else table.filter(inside))
        for stream, numbers in zip(session.streams, numbered, strict=True):
            group_of[stream.rows] = np.where(numbers < 0, -1, numbers + offset)
            alone = selected(records.received_ns[stream.rows], select)
            chosen[stream.rows] = np.where(numbers < 0, alone, np.append(inside, False)[numbers])
        offset += len(table)
    rows = np.flatnonzero(chosen)
    column = pa.array(group_of[rows], mask=group_of[rows] < 0)
    return records.table(rows).add_column(3, "group", column), pa.concat_tables(iterations)


def _renumbered(groups: Sequence[Ints]) -> list[Ints]:
    """Number the groups from 0 again, leaving out those that no record is in. -1 stays -1."""
    used = np.zeros(max(int(own.max()) for own in groups) + 2, bool)
    for own in groups:
        used[own] = True
    numbers = np.append(np.cumsum(used[:-1]) - 1, -1)
    return [numbers[own] for own in groups]


def _iterations(
    records: Records, session: Session, groups: Sequence[Ints], offset: int
) -> pa.Table:
    streams = session.streams
    first = by_group(groups, (records.received_ns[own.rows] for own in streams), 2**63 - 1).min(0)
    durations = by_group(groups, (own.duration for own in streams), 0.0)
    slowest, members = durations.max(axis=0), (durations > 0).sum(axis=0, dtype=np.int32)
    is_slowest, size = durations == slowest, len(slowest)
    slowest_rank = np.array([own.rank for own in streams], np.int32)[is_slowest.argmax(axis=0)]
    return pa.table(
        {
            "group": np.arange(offset, offset + size),
            "worker_id": pa.repeat(session.worker_id, size),
            "restart": np.full(size, session.restart, np.int32),
            "received_at_ns": first,
            "ranks": members,
            "complete": members == len(session.streams),
            "slowest_wall_time": slowest,
            "slowest_rank": pa.array(slowest_rank, mask=is_slowest.sum(axis=0) > 1),
        }
    )


@dataclass
class Join:
    method: Method
    groups: list[Sequence[Ints]] = field(default_factory=list)
    """By session and stream: each record's group within its session, or -1."""
    doubts: list[Finding] = field(default_factory=list)
    """Findings on whether the groups are right."""
    gaps: list[Finding] = field(default_factory=list)
    """Findings on records that are missing, which leave the other groups right."""
    error_rates: list[tuple[float | None, float]] = field(default_factory=list)
    """For each session whose groups are inferred: the share of wrong pairs, and its bound."""
    assumes_clock: bool = False
    """Whether only the time stamps tell these groups from shifted ones."""


def join_records(capture: Capture) -> Join:
    """Each method adds a session's groups and findings, and tells if they rest on the clock."""
    settings = capture.settings
    method: Method = "steps" if capture.records.by_step else "sequence"
    if len(settings.expected_ranks) == 1:
        method = "single_rank"
    elif settings.backend == "sglang":
        method = "ordinal"
    add_session = {"steps": _by_step, "sequence": _by_sequence}.get(method, _by_ordinal)
    join = Join(method, doubts=list(guessed_ranks(capture)))
    for session in capture.sessions:
        if add_session(join, capture, session):
            join.assumes_clock = True
            join.doubts.extend(rests_on_clock(session, capture))
        join.doubts.extend(copies(capture, session))
    return join


def _by_ordinal(join: Join, capture: Capture, session: Session) -> bool:
    """With unequal counts there is no ordinal join, and every record is unresolved."""
    counts = [len(stream) for stream in session.streams]
    are_equal = len(set(counts)) == 1
    join.groups.append([np.arange(count) if are_equal else np.full(count, -1) for count in counts])
    _, findings, needs_clock = audit_session(capture, session)
    join.doubts.extend(findings)
    return needs_clock


def _by_step(join: Join, capture: Capture, session: Session) -> bool:
    steps = np.unique(np.concatenate([stream.position for stream in session.streams]))
    join.groups.append([np.searchsorted(steps, stream.position) for stream in session.streams])
    job, own_clocks = capture.calls_of(session), capture.settings.clock == "per_rank"
    checked = check_together(session.name, job, own_clocks) if job else None
    findings, needs_clock = checked or check_ids(capture, session)
    join.doubts.extend(findings)
    join.gaps.extend(missing_steps(capture, session, steps))
    return needs_clock


def _by_sequence(join: Join, capture: Capture, session: Session) -> bool:
    alignment = align(session.streams, own_clocks=capture.settings.clock == "per_rank")
    errors = estimate_errors(alignment.tracks, alignment.groups)
    for finding in findings_on(session, alignment, errors):
        is_of_whole = len(capture.sessions) == 1 and finding.where == session.name
        join.doubts.append(dataclasses.replace(finding, whole=is_of_whole))
    rate = errors.estimate, errors.upper_bound
    join.error_rates.append(rate if alignment.decisive else (None, 1.0))
    groups = [np.full(len(stream), -1) for stream in session.streams]
    if alignment.decisive:  # On a clock that may be whole steps out, any group would be a guess.
        for whole, track, own in zip(groups, alignment.tracks, alignment.groups, strict=True):
            whole[track.index] = own
    join.groups.append(groups)
    stands = alignment.decisive and errors.lower_bound <= MAX_ERROR_RATE
    return stands and any(trial.rests_on_clock for trial in errors.trials)
