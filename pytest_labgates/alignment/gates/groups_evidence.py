"""What `alignment.groups` reports. Only a sequence alignment has error rates and sessions."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_labgates.alignment.sequence.aligner import Abstentions


@dataclass(frozen=True)
class RankFit:
    """Times are in seconds. The offset is from the first reference rank, at the session's start."""

    dp_rank: int
    clock_offset_s: float
    clock_drift_ppm: float
    arrival_noise_s: float | None
    duration_noise_s: float | None
    paired_records: int
    confirmed_records: int
    suspect_records: int


@dataclass(frozen=True)
class SessionAudit:
    """`best_shift` counts the hidden arrivals that fit each shift, from -3 to 3, best."""

    worker_id: str
    restart: int
    primary_reference_rank: int
    secondary_reference_rank: int
    tested_groups: int
    tested_pairs: int
    error_rate: float | None
    error_rate_upper_bound: float
    best_shift: dict[str, int]
    abstentions: Abstentions
    ranks: list[RankFit]


@dataclass(frozen=True)
class Straggler:
    """The rank that was slowest most often, and in what share of its worker's complete groups."""

    worker_id: str
    dp_rank: int
    groups: int
    share: float


@dataclass(frozen=True)
class Period:
    """An equal slice of the selected time, for the chart."""

    start_s: float
    records: int
    unresolved: int


@dataclass(frozen=True)
class GroupsEvidence:
    """Counts are of the selection. The error rates are the worst session's, selected or not."""

    method: str
    warning: str | None
    proven: bool
    records: int
    grouped_records: int
    unresolved_observations: int
    groups: int
    complete_groups: int
    complete_share: float | None
    error_rate: float | None
    error_rate_upper_bound: float | None
    max_error_rate: float
    stragglers: list[Straggler]
    stragglers_total: int
    sessions: list[SessionAudit]
    sessions_total: int
    over_time: list[Period]
