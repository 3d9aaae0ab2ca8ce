"""`alignment.groups`: put the records of each iteration into one group, and prove it."""

from __future__ import annotations

import dataclasses
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.alignment.capture.opened import Capture, RankCapture
from pytest_labgates.alignment.groups.export import export
from pytest_labgates.alignment.groups.join import Method, join_records, sound_ranks
from pytest_labgates.alignment.sequence.audit import SessionAudit
from pytest_labgates.alignment.sequence.findings import MAX_ERROR_RATE
from pytest_labgates.core.capping import Overflow, capped
from pytest_labgates.core.declaration.rules import Count, NonNegative, Share
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement

PERIODS = 60


@dataclass(frozen=True)
class Period:
    """An equal slice of the selected time, for the chart."""

    start_s: NonNegative
    records: Count
    unresolved: Count


@dataclass(frozen=True)
class GroupsEvidence:
    """Counts are of the selection. Only a sequence alignment has error rates and sessions."""

    method: Method
    proven: bool
    records: Count
    grouped_records: Count
    unresolved_observations: Count
    """Records that are in no group."""
    groups: Count
    complete_groups: Count
    """Groups with a record of every rank."""
    complete_share: Share | None
    error_rate: Share | None
    """The estimated share of wrong pairs in the worst session, selected or not."""
    error_rate_upper_bound: Share | None
    """Its bound, with 95% confidence."""
    max_error_rate: Share
    sessions: list[SessionAudit]
    """Up to 100, the worst first."""
    sessions_total: Count
    over_time: list[Period]
    assumes_clock: bool
    """Whether only the time stamps tell these groups from shifted ones."""


def group_records(
    rank_capture: RankCapture, executor: Executor | None = None
) -> Measurement[GroupsEvidence]:
    """Join the records by their ids, their order or their times, and export the groups."""
    capture = rank_capture.read(executor)
    capture.require_valid()
    join = join_records(capture)
    tables = export(capture.records, capture.sessions, join.groups, capture.settings.select)
    groups = len(tables.iterations)
    findings = [*join.doubts, *join.gaps]
    if capture.settings.select and not groups:
        findings.append(_empty_selection(capture))
    complete = pc.sum(tables.iterations["complete"], min_count=0).as_py()
    audits = sorted(join.audits, key=lambda audit: -audit.error_rate_upper_bound)
    overflow = Overflow()
    evidence = GroupsEvidence(
        method=join.method,
        proven=not findings,
        records=len(tables.records),
        grouped_records=pc.sum(tables.iterations["ranks"], min_count=0).as_py(),
        unresolved_observations=tables.records["group"].null_count,
        groups=groups,
        complete_groups=complete,
        complete_share=complete / groups if groups else None,
        error_rate=audits[0].error_rate if audits else None,
        error_rate_upper_bound=audits[0].error_rate_upper_bound if audits else None,
        max_error_rate=MAX_ERROR_RATE,
        sessions=_capped_sessions(audits, overflow),
        sessions_total=len(join.groups),
        over_time=_over_time(tables.records),
        assumes_clock=join.assumes_clock,
    )
    artifacts = {"groups": tables.records, "iterations": tables.iterations, **overflow.artifacts}
    sound = sound_ranks(capture, join.doubts)
    return Measurement(_summary(evidence), evidence, findings, artifacts, sound=sound)


def _empty_selection(capture: Capture) -> Finding:
    times = capture.records.received_ns
    message = (
        f"holds no group. The capture runs from {times.min()} to {times.max()} ns. "
        "Select within that."
    )
    return Finding("empty_selection", "select", message, Status.INCONCLUSIVE, whole=True)


def _capped_sessions(audits: list[SessionAudit], overflow: Overflow) -> list[SessionAudit]:
    """If sessions or their ranks are left out, the artifact has them all."""
    shown = [
        dataclasses.replace(audit, ranks=capped(audit.ranks, lambda fit: fit.suspect_records))
        for audit in capped(audits)
    ]
    if shown != audits:
        overflow.artifacts["sessions"] = audits
    return shown


def _over_time(records: pa.Table) -> list[Period]:
    if not len(records):
        return []
    times = records["received_at_ns"].to_numpy()
    width = int(np.ptp(times)) // PERIODS + 1
    period = (times - times.min()) // width
    counts = np.bincount(period)
    unresolved = np.bincount(period[records["group"].is_null().to_numpy()], minlength=len(counts))
    return [
        Period(round(at * width / 1e9, 3), int(counts[at]), int(unresolved[at]))
        for at in range(len(counts))
    ]


def _summary(evidence: GroupsEvidence) -> str:
    if evidence.method == "single_rank":
        return f"{counted(evidence.groups, 'group')} of one rank"
    groups = f"{counted(evidence.groups, 'group')}, {evidence.complete_share or 0:.1%} complete"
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
