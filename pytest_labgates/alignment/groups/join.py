"""Put each record into a group by its id, order or time, and collect what speaks against that."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pytest_labgates.alignment.capture.arrays import Ints
from pytest_labgates.alignment.capture.opened import Capture
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.compare.assumptions import copies, guessed_ranks, rests_on_clock
from pytest_labgates.alignment.groups.by_ordinal import audit_session
from pytest_labgates.alignment.groups.by_step import check_ids, missing_steps
from pytest_labgates.alignment.meetings.matching import match
from pytest_labgates.alignment.meetings.together import check_together
from pytest_labgates.alignment.sequence.aligner import align
from pytest_labgates.alignment.sequence.error_rate import judge
from pytest_labgates.alignment.sequence.findings import MAX_ERROR_RATE, findings_on
from pytest_labgates.core.results import Finding

Method = Literal["single_rank", "ordinal", "sequence", "steps"]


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
    settings = capture.settings
    name: str = settings.backend or ("steps" if capture.records.by_step else "vllm")
    if len(settings.expected_ranks) == 1:
        name = "single_rank"
    method, add_session = _METHODS[name]
    join = Join(method, doubts=list(guessed_ranks(capture)))
    for session in capture.sessions:
        add_session(join, capture, session)
        join.doubts.extend(copies(capture, session))
    return join


def sound_ranks(capture: Capture, findings: Sequence[Finding]) -> int:
    """The ranks with no fault of the whole rank, where at least two are left to compare."""
    faulty = {finding.where for finding in findings}
    counts = [
        sum(session.where(stream) not in faulty for stream in session.streams)
        for session in capture.sessions
        if session.name not in faulty
    ]
    return sum(count for count in counts if count >= min(2, len(capture.settings.expected_ranks)))


def _by_ordinal(join: Join, capture: Capture, session: Session) -> None:
    """With unequal counts there is no ordinal join, and every record is unresolved."""
    counts = [len(stream) for stream in session.streams]
    if len(set(counts)) == 1:
        join.groups.append([np.arange(count) for count in counts])
    else:
        join.groups.append([np.full(count, -1) for count in counts])
    audits, findings = audit_session(capture, session)
    join.assumes_clock |= any(audit.rests_on_clock for audit in audits)
    join.doubts.extend(findings)


def _by_step(join: Join, capture: Capture, session: Session) -> None:
    join.groups.append([stream.position for stream in session.streams])
    checked = None
    if job := capture.calls_of(session):
        checked = check_together(
            session.name, job, match(job), capture.settings.clock == "per_rank"
        )
    findings, needs_clock = checked or check_ids(capture, session)
    join.doubts.extend(findings)
    if needs_clock:
        join.assumes_clock = True
        join.doubts.extend(rests_on_clock(session, capture))
    join.gaps.extend(missing_steps(capture, session))


def _by_sequence(join: Join, capture: Capture, session: Session) -> None:
    alignment = align(session.streams, own_clocks=capture.settings.clock == "per_rank")
    verdict = judge(alignment.tracks, alignment.groups)
    for finding in findings_on(session, alignment, verdict):
        is_of_whole = len(capture.sessions) == 1 and finding.where == session.name
        join.doubts.append(dataclasses.replace(finding, whole=is_of_whole))
    stands = alignment.decisive and verdict.lower_bound <= MAX_ERROR_RATE
    if stands and any(trial.rests_on_clock for trial in verdict.trials):
        join.assumes_clock = True
        join.doubts.extend(rests_on_clock(session, capture))
    rate = verdict.error_rate, verdict.upper_bound
    join.error_rates.append(rate if alignment.decisive else (None, 1.0))
    groups = [np.full(len(stream), -1) for stream in session.streams]
    if alignment.decisive:  # On a clock that may be whole steps out, any group would be a guess.
        for whole, track, own in zip(groups, alignment.tracks, alignment.groups, strict=True):
            whole[track.index] = own
    join.groups.append(groups)


_METHODS: dict[str, tuple[Method, Callable[[Join, Capture, Session], None]]] = {
    "single_rank": ("single_rank", _by_ordinal),
    "sglang": ("ordinal", _by_ordinal),
    "vllm": ("sequence", _by_sequence),
    "steps": ("steps", _by_step),
}
