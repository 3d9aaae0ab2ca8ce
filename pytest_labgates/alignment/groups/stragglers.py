"""Hold each rank of one engine to `max_straggler_share`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.arrays import Flags, Floats
from pytest_labgates.alignment.capture.records import Records
from pytest_labgates.alignment.groups.complete import CompleteSteps
from pytest_labgates.alignment.groups.lateness import RankLateness, lateness, loads_of
from pytest_labgates.alignment.groups.work import why_unusable
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import beside_limit, counted, listed

MIN_JUDGED = 0.5
"""A pass speaks of the run, so it must have seen this share of its steps."""


@dataclass(frozen=True)
class Judged:
    """One engine. Without a table of `loads` it could not be judged, and `obstacle` says why."""

    steps: CompleteSteps
    obstacle: str = ""
    loads: Floats | None = None
    ranks: Sequence[RankLateness] = ()
    stragglers: Sequence[RankLateness] = ()
    """Each as it stands once those before it are taken out, since one can hide another."""
    others: Sequence[RankLateness] = ()
    """The remaining ranks, as they stand among themselves."""

    def place(self, rank: RankLateness) -> str:
        return f"{self.steps.name} rank {rank.dp_rank}"


def judge_engine(records: Records, steps: CompleteSteps, limit: float, suspects: int) -> Judged:
    _, loads = loads_of(records, steps.rows)
    known: Flags = np.isfinite(loads.sum(axis=1))
    if obstacle := why_unusable(records, steps):
        return Judged(steps.only(np.zeros(len(known), bool)), obstacle)
    if not known.any():
        obstacle = "has no step that all ranks have a record of. Record longer, or widen `select`."
        if len(known):
            obstacle = (
                "has no step with a gloo operation or an NCCL kernel on every rank. For NCCL, "
                "profile with ProfilerActivity.CUDA too."
            )
        return Judged(steps.only(known), obstacle)
    steps, loads = steps.only(known), loads[known]
    run_s = float(records.wall_time[steps.rows].max(axis=1).sum())
    everyone = lateness(steps.worker_id, steps.ranks, loads, run_s, suspects)
    stragglers: list[RankLateness] = []
    others = everyone
    while found := [rank for rank in others if rank.share_lower_bound > limit]:
        stragglers += found
        others = [rank for rank in others if rank not in found]
        if len(others) * limit >= 1:  # Among fewer ranks, even ones would be over the limit.
            ranks = [rank.dp_rank for rank in others]
            columns = np.searchsorted(steps.ranks, ranks)
            others = lateness(steps.worker_id, ranks, loads[:, columns], run_s, suspects)
    return Judged(steps, loads=loads, ranks=everyone, stragglers=stragglers, others=others)


def plainly(rank: RankLateness) -> str:
    milliseconds = 1000 * rank.lateness_when_late_s
    late = f"{milliseconds:,.0f}" if milliseconds >= 5 else f"{milliseconds:.2g}"
    cost = f"{rank.cost:.0%}" if rank.cost >= 0.01 else "under 1%"
    return (
        f"is {late} ms late in {rank.late_steps:,} of {counted(rank.steps, 'step')}, "
        f"which costs {cost} of the run"
    )


def faults(engine: Judged, limit: float) -> Iterator[Finding]:
    for at, rank in enumerate(engine.stragglers):
        hidden = ""
        if rank not in engine.ranks:
            before = listed(other.dp_rank for other in engine.stragglers[:at])
            hidden = f", once rank {before} is set aside"
        yield Finding(
            "straggler",
            engine.place(rank),
            f"{plainly(rank)}{hidden} (at least {percent(rank.share_lower_bound, limit)} of steps, "
            f"limit {100 * limit:g}%). Look at its device, its host and its share of the data.",
        )


def doubts(engine: Judged, limit: float, is_whole: bool) -> Iterator[Finding]:
    """What keeps the ranks that are no proven stragglers from passing."""

    def doubt(code: str, message: str) -> Finding:
        return Finding(code, engine.steps.name, message, Status.INCONCLUSIVE, whole=is_whole)

    if engine.obstacle:
        yield doubt("straggler_unknown", engine.obstacle)
        return
    judged, left_out = len(engine.steps.rows), engine.steps.left_out
    if judged < MIN_JUDGED * (judged + left_out):
        yield doubt(
            "too_few_complete",
            f"has {judged:,} of {judged + left_out:,} steps (limit {MIN_JUDGED:.0%}) in which all "
            "ranks can be compared. Use `select` for a time when all were busy.",
        )
    worst = max(engine.others, key=lambda rank: rank.share_upper_bound, default=None)
    if worst is not None and worst.share_upper_bound > limit:
        yield doubt(
            "straggler_unproven",
            f"may wait for rank {worst.dp_rank} in up to {percent(worst.share_upper_bound, limit)} "
            f"of steps (limit {100 * limit:g}%): it alone was last in {worst.late_steps:,} of "
            f"{worst.steps:,}. Record more steps. If ranks often tie, log each rank's own time "
            "with more digits.",
        )


def percent(share: float, limit: float) -> str:
    return f"{beside_limit(100 * share, 100 * limit, digits=3)}%"
