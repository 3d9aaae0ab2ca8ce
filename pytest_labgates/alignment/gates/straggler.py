"""`alignment.straggler`: the other ranks do not keep waiting for one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.opened import RankCapture
from pytest_labgates.alignment.groups import stragglers, timeline
from pytest_labgates.alignment.groups.complete import complete_steps
from pytest_labgates.alignment.groups.join import join_records
from pytest_labgates.alignment.groups.lateness import Basis, RankLateness, behind_median, loads_of
from pytest_labgates.alignment.groups.stragglers import Judged
from pytest_labgates.alignment.groups.timeline import StepSpan
from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count, Share
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True)
class StragglerEvidence:
    basis: Basis
    """What tells who was waited for: the longest `work`, or the least time in `collectives`.
    With `duration`, nothing does."""
    max_straggler_share: Share
    share_upper_bound: Share
    """The highest of any rank, with 95% confidence. It is 1 where nothing could be judged."""
    straggler_rank: Count | None
    """The rank that is provably over the limit, or the first of several."""
    steps: Count
    """The steps that were judged."""
    steps_left_out: Count
    """Steps in which not all ranks could be compared."""
    ranks: list[RankLateness]
    """Up to 100: those that were last most often."""
    ranks_total: Count
    worst_step: Count | None
    """The step in which a rank, or the straggler if there is one, was furthest behind."""
    timeline: list[StepSpan]
    """Up to eight ranks, in the steps around that one."""


def find_straggler(capture: RankCapture) -> Measurement[StragglerEvidence]:
    """Count the steps in which each rank is the one that the others wait for."""
    limit = capture.settings.max_straggler_share
    if limit is None:
        raise ValueError("find_straggler needs the setting max_straggler_share.")
    capture.require_valid()
    join = join_records(capture)
    unproven = [finding for finding in join.doubts if finding.status.red]
    if unproven:
        return _on_unproven_groups(capture, limit, unproven[0])
    tables = complete_steps(capture, join)
    suspects = sum(len(steps.ranks) for steps in tables)
    engines = [stragglers.judge_engine(capture.records, steps, limit, suspects) for steps in tables]
    findings: list[Finding] = []
    for engine in engines:
        findings += stragglers.faults(engine, limit)
        findings += stragglers.doubts(engine, limit, is_whole=len(engines) == 1)
    overflow = Overflow()
    evidence = _evidence(capture, limit, engines, overflow)
    summary = _summary(evidence, engines)
    return Measurement(summary, evidence, findings, overflow.artifacts)


def _on_unproven_groups(
    capture: RankCapture, limit: float, cause: Finding
) -> Measurement[StragglerEvidence]:
    message = f"The groups are not proven (see alignment.groups): {cause.where} {cause.message}"
    where = capture.settings.patterns[0]
    finding = Finding("groups_unproven", where, message, Status.INCONCLUSIVE, whole=True)
    evidence = _evidence(capture, limit, [], Overflow())
    summary = "cannot tell: the ranks' steps are not proven to be the same"
    return Measurement(summary, evidence, [finding])


def _evidence(
    capture: RankCapture, limit: float, engines: Sequence[Judged], overflow: Overflow
) -> StragglerEvidence:
    basis, _ = loads_of(capture.records, np.arange(0))
    ranks = [rank for engine in engines for rank in engine.ranks]
    worst = max(engines, key=_severity, default=None)
    worst_step, spans = _worst_step(capture, worst) if worst else (None, [])
    all_judged = engines and not any(engine.obstacle for engine in engines)
    return StragglerEvidence(
        basis=basis,
        max_straggler_share=limit,
        share_upper_bound=max(rank.share_upper_bound for rank in ranks) if all_judged else 1.0,
        straggler_rank=worst.stragglers[0].dp_rank if worst and worst.stragglers else None,
        steps=sum(len(engine.steps.rows) for engine in engines),
        steps_left_out=sum(engine.steps.left_out for engine in engines),
        ranks=overflow.cap("ranks", ranks, rank=lambda rank: rank.late_steps / rank.steps),
        ranks_total=len(ranks),
        worst_step=worst_step,
        timeline=spans,
    )


def _severity(engine: Judged) -> tuple[bool, float]:
    return bool(engine.stragglers), max((rank.cost for rank in engine.ranks), default=-1.0)


def _worst_step(capture: RankCapture, engine: Judged) -> tuple[int | None, list[StepSpan]]:
    if engine.loads is None:
        return None, []
    behind = behind_median(engine.loads)
    if engine.stragglers:
        column = engine.steps.ranks.index(engine.stragglers[0].dp_rank)
    else:
        column = int(np.argmax(behind.max(axis=0)))
    step = int(np.argmax(behind[:, column]))
    step_id = int(capture.records.counter[engine.steps.rows[step, column]])
    return step_id, timeline.around(capture, engine.steps, engine.loads, step)


def _summary(evidence: StragglerEvidence, engines: Sequence[Judged]) -> str:
    worst = max(engines, key=_severity)
    if worst.stragglers:
        return f"rank {worst.stragglers[0].dp_rank} {stragglers.plainly(worst.stragglers[0])}"
    if any(engine.obstacle for engine in engines):
        return "cannot tell which rank the others wait for"
    limit = evidence.max_straggler_share
    summary = (
        f"any one rank is last in at most {stragglers.percent(evidence.share_upper_bound, limit)} "
        f"of {counted(evidence.steps, 'step')} (limit {100 * limit:g}%)"
    )
    if evidence.steps_left_out:
        summary += f"; {evidence.steps_left_out:,} incomplete left out"
    return summary
