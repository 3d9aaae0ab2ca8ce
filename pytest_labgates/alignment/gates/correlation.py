"""`alignment.correlation`: the n-th timed record of every rank belongs to the same iteration."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass

from pytest_labgates.alignment.assumptions import guessed_ranks, rests_on_clock
from pytest_labgates.alignment.capture.opened import RankCapture
from pytest_labgates.alignment.gates.groups import sound_ranks
from pytest_labgates.alignment.groups.by_ordinal import (
    Correlation,
    RankAudit,
    audit_session,
    lowest,
    shown,
)
from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement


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
        audits, found, needs_clock = audit_session(capture, session)
        ranks += audits
        findings += [*found, *(rests_on_clock(session, capture) if needs_clock else ())]
    overflow = Overflow()
    evidence = CorrelationEvidence(
        min_global_correlation=settings.min_global_correlation,
        min_window_correlation=settings.min_window_correlation,
        window=int(settings.window),
        lowest_global_correlation=lowest([rank.global_correlation for rank in ranks]),
        lowest_window_correlation=lowest([rank.minimum_zero_lag_correlation for rank in ranks]),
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
