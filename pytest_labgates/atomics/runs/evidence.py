"""What `atomics.bound` and `check_scatter` both report of a case."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from pytest_labgates.atomics.numerics.floats import Dtype, Reduce, finite
from pytest_labgates.atomics.runs.case import WORST_TARGETS, Case
from pytest_labgates.atomics.runs.causes import Cause
from pytest_labgates.core.declaration.rules import Count, NonNegative, PositiveInt
from pytest_labgates.core.text import beside_limit, counted


@dataclass(frozen=True)
class TargetError:
    target: str
    """Feature 2 of row 53 is `53[2]`."""
    terms: Count
    """Its terms that are not zero."""
    exact_sum: float
    """Its exact result."""
    observed: float | None
    """Its farthest output. Null if that is not finite."""
    error: float | None
    """The distance between the two."""
    bound: float | None
    """The most that rounding can explain. Null if the sum can overflow."""


@dataclass(frozen=True, kw_only=True)
class ScatterEvidence:
    dtype: Dtype
    """The type of the output."""
    accumulate: Dtype | None
    """The wider type of the sums, if there is one."""
    reduce: Reduce
    """What was judged."""
    targets: Count
    """The elements of the output."""
    edges: Count
    """The entries of the index."""
    colliding_targets: Count
    """The targets that are written more than once, writes of zero included."""
    most_writes: Count
    """The most writes to one target."""
    max_bound: NonNegative
    """The largest bound."""
    observed_max_error: float | None
    """The largest error. Null if an output is not finite."""
    targets_outside_bound: Count
    """The targets that some run, in any order, puts outside their bound."""
    likely_cause: str | None
    """The innocent cause that fits those, if one does."""
    probe_rounds: Count
    """The exact probes that the kernel ran on. A recording has none."""
    targets_miscounted: Count
    """The targets that a probe put off their exact result."""
    runs: PositiveInt
    """The runs in the given order."""
    varying_targets: Count
    """The targets on which those runs disagree."""
    max_range: float | None
    """The widest range of one target over those runs."""
    worst_targets: list[TargetError]
    """Up to 50: those outside the bound by their error, then the others by the share they use."""


def evidence_of(case: Case, cause: Cause | None) -> ScatterEvidence:
    scatter, judged = case.scatter, ~case.overflows
    return ScatterEvidence(
        dtype=scatter.dtype,
        accumulate=scatter.accumulate,
        reduce=scatter.reduce,
        targets=scatter.size,
        edges=len(scatter.index),
        colliding_targets=int((case.writes > 1).sum()),
        most_writes=int(case.writes.max(initial=0)),
        max_bound=float(case.sums.bound.max(initial=0, where=judged)),
        observed_max_error=finite(case.farthest.error.max(initial=0, where=judged)),
        targets_outside_bound=int(case.outside.sum()),
        likely_cause=cause.name if cause else None,
        probe_rounds=case.kernel.probed.rounds if case.kernel else 0,
        targets_miscounted=int(case.miscounted.sum()),
        runs=case.given.runs,
        varying_targets=int(case.given.varies.sum()),
        max_range=finite(case.given.widest_range),
        worst_targets=[error_at(case, target) for target in case.ranked[:WORST_TARGETS].tolist()],
    )


def error_at(case: Case, target: int) -> TargetError:
    return TargetError(
        target=case.naming.target(target),
        terms=int(case.sums.terms[target]),
        exact_sum=finite(case.sums.high[target]) or 0.0,
        observed=finite(case.farthest.value[target]),
        error=finite(case.farthest.error[target]),
        bound=finite(case.sums.bound[target]),
    )


def outside_table(case: Case) -> pa.Table:
    targets = case.ranked[: case.outside.sum()]
    return pa.table(
        {
            "target": case.naming.targets(targets),
            "terms": case.sums.terms[targets],
            "exact_sum": case.sums.high[targets],
            "observed": case.farthest.value[targets],
            "error": case.farthest.error[targets],
            "bound": case.sums.bound[targets],
            "run": case.farthest.run[targets],
        }
    )


def summary_of(case: Case, evidence: ScatterEvidence) -> str:
    if not case.updates.any() and not evidence.worst_targets:
        return f"no non-zero term in {counted(evidence.edges, 'edge')}"
    parts = [f"{counted(evidence.targets_outside_bound, 'target')} outside the bound"]
    if case.kernel:
        probes = counted(evidence.probe_rounds, "exact probe")
        parts.append(f"{evidence.targets_miscounted:,} wrong in {probes}")
    if case.require_deterministic:
        runs, varying = counted(evidence.runs, "run"), int(case.nondeterministic.sum())
        parts.append(f"{varying:,} varying over {runs}" if varying else f"identical in {runs}")
    if evidence.worst_targets:
        worst = evidence.worst_targets[0]
        bound = worst.bound or 0.0
        error = "not finite" if worst.error is None else f"{worst.error:.3g}"
        if worst.error and worst.error > bound:
            error = beside_limit(worst.error, bound, 3)
        parts.append(f"worst error {error} (limit {bound:.3g})")
    return ", ".join(parts)
