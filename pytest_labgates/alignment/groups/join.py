"""Put each record into a group by its id, order or time, and collect what speaks against that."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pytest_labgates.alignment.arrays import Ints
from pytest_labgates.alignment.assumptions import copies, guessed_ranks, rests_on_clock
from pytest_labgates.alignment.capture.opened import Capture
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.groups.by_ordinal import audit_session
from pytest_labgates.alignment.groups.by_step import check_ids, missing_steps
from pytest_labgates.alignment.meetings.together import check_together
from pytest_labgates.alignment.sequence.aligner import align
from pytest_labgates.alignment.sequence.error_rate import (
    MAX_ERROR_RATE,
    estimate_errors,
    findings_on,
)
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


def sound_ranks(capture: Capture, findings: Sequence[Finding]) -> int:
    """The ranks with no fault of the whole rank, where at least two are left to compare."""
    faulty = {finding.where for finding in findings}
    counts = [
        sum(session.where(stream) not in faulty for stream in session.streams)
        for session in capture.sessions
        if session.name not in faulty
    ]
    return sum(count for count in counts if count >= min(2, len(capture.settings.expected_ranks)))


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
