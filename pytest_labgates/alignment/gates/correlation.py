"""`alignment.correlation`: the n-th timed record of every rank belongs to the same iteration."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Annotated

from pytest_labgates.alignment.capture.opened import RankCapture
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.compare.assumptions import guessed_ranks
from pytest_labgates.alignment.groups.by_ordinal import PairAudit, audit_session, shown
from pytest_labgates.alignment.groups.join import sound_ranks
from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count, Rules
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement

CHART_POINTS = 50

Correlation = Annotated[float, Rules(minimum=-1, maximum=1)]


@dataclass(frozen=True)
class RankAudit:
    worker_id: str
    restart: Count
    dp_rank: Count
    timed_records: Count
    global_correlation: Correlation | None
    """Null where it has no meaning, as with constant durations."""
    minimum_zero_lag_correlation: Correlation | None
    """The lowest correlation in any window."""
    passed: bool
    window_starts: list[Count]
    """For the chart: where each of up to 50 runs of windows begins."""
    window_minima: list[Correlation | None]
    """The lowest correlation in each of those runs."""


@dataclass(frozen=True)
class CorrelationEvidence:
    min_global_correlation: Correlation
    min_window_correlation: Correlation
    window: Count
    lowest_global_correlation: Correlation | None
    lowest_window_correlation: Correlation | None
    ranks_passed: Count
    ranks_total: Count
    """The ranks that were compared: all but the lowest of each session."""
    ranks: list[RankAudit]
    """Up to 100, those that did not pass first."""


def audit_ordinals(
    rank_capture: RankCapture, executor: Executor | None = None
) -> Measurement[CorrelationEvidence]:
    """Compare each rank with the lowest rank of its session."""
    capture = rank_capture.read(executor)
    capture.require_valid()
    settings = capture.settings
    ranks = []
    findings = list(guessed_ranks(capture))
    for session in capture.sessions:
        audits, found = audit_session(capture, session)
        findings += found
        ranks += [_rank_audit(session, audit) for audit in audits]
    overflow = Overflow()
    evidence = CorrelationEvidence(
        min_global_correlation=settings.min_global_correlation,
        min_window_correlation=settings.min_window_correlation,
        window=int(settings.window),
        lowest_global_correlation=_lowest([rank.global_correlation for rank in ranks]),
        lowest_window_correlation=_lowest([rank.minimum_zero_lag_correlation for rank in ranks]),
        ranks_passed=sum(rank.passed for rank in ranks),
        ranks_total=len(ranks),
        ranks=overflow.cap("ranks", sorted(ranks, key=lambda rank: rank.passed)),
    )
    sound = sound_ranks(capture, findings)
    return Measurement(_summary(evidence), evidence, findings, overflow.artifacts, sound=sound)


def _summary(audit: CorrelationEvidence) -> str:
    if not audit.ranks_total:
        return "one rank: nothing to compare"
    return (
        f"{counted(audit.ranks_total - audit.ranks_passed, 'rank')} in doubt; correlation "
        f"{shown(audit.lowest_global_correlation)} (limit {audit.min_global_correlation:g}), "
        f"worst window {shown(audit.lowest_window_correlation)} "
        f"(limit {audit.min_window_correlation:g})"
    )


def _lowest(values: Sequence[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)


def _rank_audit(session: Session, audit: PairAudit) -> RankAudit:
    pair, windows = audit.pair, audit.windows
    stride = math.ceil(len(windows) / CHART_POINTS)
    runs = [windows[at : at + stride] for at in range(0, len(windows), stride)]
    minima = [_lowest([window.correlation for window in run]) for run in runs]
    return RankAudit(
        worker_id=session.worker_id,
        restart=session.restart,
        dp_rank=pair.stream.rank,
        timed_records=len(pair.stream),
        global_correlation=audit.correlation,
        minimum_zero_lag_correlation=_lowest(minima),
        passed=not audit.findings,
        window_starts=[run[0].start for run in runs],
        window_minima=[None if value is None else round(value, 4) for value in minima],
    )
