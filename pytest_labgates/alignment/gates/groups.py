"""`alignment.groups`: put the records of each iteration into one group, and prove it."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass

import pyarrow.compute as pc

from pytest_labgates.alignment.capture.opened import Capture, RankCapture
from pytest_labgates.alignment.groups.export import export
from pytest_labgates.alignment.groups.join import Method, join_records, sound_ranks
from pytest_labgates.alignment.sequence.findings import MAX_ERROR_RATE
from pytest_labgates.core.declaration.rules import Count, Share
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement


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
    select = capture.settings.select
    records, iterations = export(capture.records, capture.sessions, join.groups, select)
    findings = [*join.doubts, *join.gaps]
    if select and not len(iterations):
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
