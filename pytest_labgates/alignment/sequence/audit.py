"""Describe the alignment of one session, and its verdict, for the report."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.sequence.aligner import Alignment
from pytest_labgates.alignment.sequence.error_rate import Verdict
from pytest_labgates.core.declaration.rules import Count, Share


@dataclass(frozen=True)
class RankFit:
    dp_rank: Count
    clock_offset_s: float
    """Ahead of the rank with most records, at the session's start."""
    clock_drift_ppm: float
    suspect_records: Count


@dataclass(frozen=True)
class SessionAudit:
    worker_id: str
    restart: Count
    tested_groups: Count
    error_rate: Share | None
    """The share of the tested pairs that hold a suspect record."""
    error_rate_upper_bound: Share
    ranks: list[RankFit]
    """Up to 100: those with most suspect records."""


def session_audit(session: Session, alignment: Alignment, verdict: Verdict) -> SessionAudit:
    ranks = zip(session.streams, alignment.clocks, verdict.trials, strict=True)
    return SessionAudit(
        worker_id=session.worker_id,
        restart=session.restart,
        tested_groups=verdict.tested_groups,
        error_rate=verdict.error_rate if alignment.decisive else None,
        error_rate_upper_bound=verdict.upper_bound if alignment.decisive else 1.0,
        ranks=[
            RankFit(stream.rank, clock.offset, clock.drift * 1e6, int(trial.suspect.sum()))
            for stream, clock, trial in ranks
        ],
    )
