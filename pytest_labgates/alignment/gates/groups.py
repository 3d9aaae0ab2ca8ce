"""`alignment.groups`: put the records of each iteration into one group, and prove it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.alignment.capture.arrays import Ints
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.gates.capture import RankCapture, valid_parts
from pytest_labgates.alignment.gates.correlation import audit_ordinals
from pytest_labgates.alignment.gates.groups_evidence import (
    GroupsEvidence,
    Period,
    RankFit,
    SessionAudit,
    Straggler,
)
from pytest_labgates.alignment.groups.export import Export, export
from pytest_labgates.alignment.sequence.aligner import Alignment, align, reference_order
from pytest_labgates.alignment.sequence.error_rate import Verdict, judge
from pytest_labgates.alignment.sequence.findings import MAX_ERROR_RATE, findings_on
from pytest_labgates.core.results import LIST_CAP, Finding, Measurement
from pytest_labgates.core.text import counted

INFERRED = "Groups are inferred from this capture. The engine publishes no iteration id."
PERIODS = 60


@dataclass(frozen=True)
class _Join:
    """`groups` holds, by session and stream, the group of each record or -1."""

    method: str
    groups: list[Sequence[Ints]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    audits: list[SessionAudit] = field(default_factory=list)


def group_records(capture: RankCapture) -> Measurement[GroupsEvidence]:
    """Join by ordinal (`sglang`) or by sequence alignment (`vllm`), and export the groups."""
    records, sessions = valid_parts(capture)
    settings = capture.settings
    if len(settings.expected_ranks) == 1:
        join = _Join("single_rank", [_ordinals(session) for session in sessions])
    elif settings.backend == "sglang":
        audit = audit_ordinals(capture)
        join = _Join("ordinal", [_ordinals(session) for session in sessions], [*audit.findings])
    else:
        join = _by_sequence(sessions, settings.clock == "per_rank")
    tables = export(records, sessions, join.groups, settings.select)
    if settings.select and not len(tables.iterations):
        times = records.received_ns
        message = f"holds no group. The capture runs from {times.min()} to {times.max()} ns."
        join.findings.append(
            Finding.inconclusive("empty_selection", "select", f"{message} Select within that.")
        )
    stragglers = list(_stragglers(tables.iterations))
    evidence = _evidence(join, tables, stragglers)
    lists: dict[str, Sequence[object]] = {"sessions": join.audits, "stragglers": stragglers}
    artifacts = {"groups": tables.records, "iterations": tables.iterations}
    artifacts |= {name: items for name, items in lists.items() if len(items) > LIST_CAP}
    return Measurement(_summary(evidence), evidence, join.findings, artifacts)


def _ordinals(session: Session) -> list[Ints]:
    """With unequal counts there is no ordinal join, and every record is unresolved."""
    equal = len({len(stream) for stream in session.streams}) == 1
    return [np.arange(len(s)) if equal else np.full(len(s), -1) for s in session.streams]


def _by_sequence(sessions: Sequence[Session], own_clocks: bool) -> _Join:
    join = _Join("sequence")
    for session in sessions:
        alignment = align(session.streams, own_clocks)
        verdict = judge(alignment.tracks, alignment.groups)
        join.findings.extend(findings_on(session, alignment, verdict))
        join.audits.append(_session_audit(session, alignment, verdict))
        groups = [np.full(len(stream), -1) for stream in session.streams]
        for whole, track, own in zip(groups, alignment.tracks, alignment.groups, strict=True):
            # On a clock that may be whole steps out, any group would be a guess.
            whole[track.index] = own if alignment.decisive else -1
        join.groups.append(groups)
    return join


def _session_audit(session: Session, alignment: Alignment, verdict: Verdict) -> SessionAudit:
    primary, secondary, *_ = reference_order(alignment.tracks)
    ranks = zip(session.streams, alignment.clocks, verdict.trials, strict=True)
    return SessionAudit(
        worker_id=session.worker_id,
        restart=session.restart,
        primary_reference_rank=session.streams[primary].rank,
        secondary_reference_rank=session.streams[secondary].rank,
        tested_groups=verdict.tested_groups,
        tested_pairs=verdict.tested_pairs,
        error_rate=verdict.error_rate if alignment.decisive else None,
        error_rate_upper_bound=verdict.upper_bound if alignment.decisive else 1.0,
        best_shift={
            str(shift): sum(trial.best_shift.get(shift, 0) for trial in verdict.trials)
            for shift in range(-3, 4)
        },
        abstentions=alignment.abstentions,
        ranks=[
            RankFit(
                dp_rank=stream.rank,
                clock_offset_s=clock.offset,
                clock_drift_ppm=clock.drift * 1e6,
                arrival_noise_s=trial.noise.arrival if trial.noise else None,
                duration_noise_s=trial.noise.duration if trial.noise else None,
                paired_records=int(trial.paired.sum()),
                confirmed_records=int(trial.confirmed.sum()),
                suspect_records=int(trial.suspect.sum()),
            )
            for stream, clock, trial in ranks
        ],
    )


def _evidence(join: _Join, tables: Export, stragglers: list[Straggler]) -> GroupsEvidence:
    groups = len(tables.iterations)
    complete = pc.sum(tables.iterations["complete"], min_count=0).as_py()
    worst_first = sorted(join.audits, key=lambda audit: -audit.error_rate_upper_bound)
    worst = worst_first[0] if worst_first else None
    return GroupsEvidence(
        method=join.method,
        warning=None if join.method == "single_rank" else INFERRED,
        proven=not any(finding.status.red for finding in join.findings),
        records=len(tables.records),
        grouped_records=pc.sum(tables.iterations["ranks"], min_count=0).as_py(),
        unresolved_observations=tables.records["group"].null_count,
        groups=groups,
        complete_groups=complete,
        complete_share=complete / groups if groups else None,
        error_rate=worst.error_rate if worst else None,
        error_rate_upper_bound=worst.error_rate_upper_bound if worst else None,
        max_error_rate=MAX_ERROR_RATE,
        stragglers=stragglers[:LIST_CAP],
        stragglers_total=len(stragglers),
        sessions=worst_first[:LIST_CAP],
        sessions_total=len(join.groups),
        over_time=_over_time(tables.records),
    )


def _stragglers(iterations: pa.Table) -> Iterator[Straggler]:
    """Of each worker. Only a complete group can tell who was slowest, and a tie names nobody."""
    complete = iterations.filter(pc.field("complete") & (pc.field("ranks") > 1))
    tally = complete.group_by(["worker_id", "slowest_rank"], use_threads=False)
    workers: dict[str, dict[int | None, int]] = {}
    for row in tally.aggregate([([], "count_all")]).sort_by("slowest_rank").to_pylist():
        workers.setdefault(row["worker_id"], {})[row["slowest_rank"]] = row["count_all"]
    for worker, counts in sorted(workers.items()):
        rank = max((r for r in counts if r is not None), key=counts.__getitem__, default=None)
        if rank is not None:
            yield Straggler(worker, rank, counts[rank], counts[rank] / sum(counts.values()))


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
    groups = f"{counted(evidence.groups, 'group')}, {evidence.complete_share or 0:.1%} complete"
    if evidence.method == "single_rank":
        return f"{counted(evidence.groups, 'group')} of one rank"
    if evidence.method == "ordinal":
        return f"{groups}; joined by ordinal, audit {'passed' if evidence.proven else 'not passed'}"
    wrong = (
        "wrong pairs unknown"
        if evidence.error_rate is None
        else f"wrong pairs at most {evidence.error_rate_upper_bound:.2%}"
    )
    unresolved = f"{evidence.unresolved_observations:,} unresolved"
    return f"{wrong} (limit {MAX_ERROR_RATE:.0%}); {groups}, {unresolved}"
