"""Describe the alignment of one session, and its verdict, for the report."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.sequence.aligner import Abstentions, Alignment, reference_order
from pytest_labgates.alignment.sequence.error_rate import Verdict
from pytest_labgates.core.declaration.rules import Count, NonNegative, Share


@dataclass(frozen=True)
class RankFit:
    dp_rank: Count
    clock_offset_s: float
    """Ahead of the first reference rank, at the session's start."""
    clock_drift_ppm: float
    arrival_noise_s: NonNegative | None
    duration_noise_s: NonNegative | None
    paired_records: Count
    """Records in a group with another rank's."""
    confirmed_records: Count
    suspect_records: Count


@dataclass(frozen=True)
class SessionAudit:
    worker_id: str
    restart: Count
    primary_reference_rank: Count
    secondary_reference_rank: Count
    tested_groups: Count
    tested_pairs: Count
    error_rate: Share | None
    """The share of the tested pairs that hold a suspect record."""
    error_rate_upper_bound: Share
    best_shift: dict[str, Count]
    """How many hidden arrivals fit each shift, from -3 to 3, best."""
    abstentions: Abstentions
    ranks: list[RankFit]
    """Up to 100: those with most suspect records."""


def session_audit(session: Session, alignment: Alignment, verdict: Verdict) -> SessionAudit:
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
