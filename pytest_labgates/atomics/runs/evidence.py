"""What `atomics.bound` and `check_scatter` both report of a case."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.numerics.floats import Dtype, Reduce, finite
from pytest_labgates.atomics.runs.case import WORST_TARGETS, Case
from pytest_labgates.atomics.runs.causes import Cause
from pytest_labgates.atomics.runs.outputs import outside
from pytest_labgates.core.declaration.rules import Count, NonNegative, PositiveInt, Share

VARIABLE_EXAMPLES = 30
INTERPRETATION = (
    "The bound covers one accumulation. It shows what summation order can and cannot explain "
    "there, and does not prove where a trajectory first diverged."
)


@dataclass(frozen=True)
class Power:
    targets_with_terms: Count
    """The targets with a term that is not zero. The other keys count among these."""
    seen_by_value: Count
    """Where one lost or doubled update must leave the bound."""
    share_seen_by_value: Share | None
    """The same, as a share."""
    seen_by_count_alone: Count
    """Where only the runs with weights of 1 must show it."""
    unseen: Count
    """Where neither must."""
    blind: Count
    """Where the loss of every update could hide."""
    wrong_output_that_passes: str | None = None
    """`all-zero` or `initial`, if that output is wrong and would pass."""


@dataclass(frozen=True)
class Shuffled:
    runs: Count
    """How many orders were tried."""
    targets_outside_bound: Count
    """The targets that one of them puts outside the bound."""
    variable_targets: Count
    """The targets on which they disagree."""
    max_range: float | None
    """The widest range of one target."""


@dataclass(frozen=True)
class TargetError:
    target: str
    """Feature 2 of row 53 is `53[2]`."""
    terms: Count
    """Its terms that are not zero."""
    exact_sum: float
    """Its exact sum, or mean."""
    observed: float | None
    """Its farthest output. Null if that is not finite."""
    error: float | None
    """The distance between the two."""
    bound: float
    """The most that rounding can explain."""


@dataclass(frozen=True, kw_only=True)
class ScatterEvidence:
    dtype: Dtype
    """The type of the output."""
    accumulate: Dtype | None = None
    """The wider type of the sums, if there is one."""
    reduce: Reduce = "sum"
    """Whether sums or means were judged."""
    weighted: bool = False
    """Whether the terms are products."""
    require_deterministic: bool = False
    """Whether `varying_targets` must be 0."""
    targets: Count
    """The elements of the output."""
    edges: Count | None = None
    """The entries of the index."""
    colliding_targets: Count | None = None
    """The targets that are written more than once, writes of zero included."""
    most_writes: Count | None = None
    """The most writes to one target."""
    order_sensitive_targets: Count
    """The targets whose result the order of summation can change."""
    max_bound: NonNegative
    """The largest bound."""
    observed_max_error: float | None
    """The largest error. Null if an output is not finite."""
    targets_outside_bound: Count
    """The targets that some run, in any order, puts outside their bound."""
    likely_cause: str | None = None
    """The innocent cause that fits those, if one does."""
    targets_miscounted: Count
    """The targets that do not end at their number of writes when every weight is 1."""
    targets_that_can_overflow: Count
    """The targets that have no bound."""
    power: Power
    """Where a lost update must show."""
    runs: PositiveInt | None = None
    """The runs in the given order."""
    varying_targets: Count | None = None
    """The targets on which those runs disagree."""
    max_range: float | None = None
    """The widest range of one target over those runs."""
    variable_target_examples: list[Count]
    """The first 30 varying targets, by position."""
    shuffled: Shuffled | None
    """The runs in shuffled orders."""
    worst_targets: list[TargetError]
    """Up to 50: those outside the bound by their error, then the others by the share they use."""
    interpretation: str
    """What the bound does not prove."""
    fanout_edges: Count
    """The same as `edges`."""
    targets_with_multiple_concurrent_writes: Count
    """The same as `colliding_targets`."""
    maximum_same_target_writes: Count
    """The same as `most_writes`."""
    observed_repetitions: PositiveInt
    """The same as `runs`."""
    targets_with_nonidentical_atomic_sum_across_100_repeats: Count
    """The same as `varying_targets`."""
    max_atomic_sum_range_mv: float | None
    """The same as `max_range`."""


def evidence_of(case: Case, cause: Cause | None = None) -> ScatterEvidence:
    scatter, sums, given = case.scatter, case.sums, case.seen.given
    judged = case.kept & ~case.overflows
    varying = np.flatnonzero(case.varying)
    colliding = int((case.writes > 1).sum())
    most_writes = int(case.writes.max(initial=0))
    max_range = finite(given.widest_range(case.kept))
    return ScatterEvidence(
        dtype=scatter.dtype,
        accumulate=scatter.accumulate,
        reduce=scatter.reduce,
        weighted=scatter.weights is not None,
        require_deterministic=case.require_deterministic,
        targets=int(case.kept.sum()),
        edges=len(scatter.index),
        colliding_targets=colliding,
        most_writes=most_writes,
        order_sensitive_targets=int((sums.order_sensitive & case.kept).sum()),
        max_bound=float(sums.bound.max(initial=0, where=judged)),
        observed_max_error=finite(case.farthest.error.max(initial=0, where=judged)),
        targets_outside_bound=int(case.outside.sum()),
        likely_cause=cause.name if cause else None,
        targets_miscounted=int(case.miscounted.sum()),
        targets_that_can_overflow=int(case.overflows.sum()),
        power=_power(case),
        runs=given.runs,
        varying_targets=len(varying),
        max_range=max_range,
        variable_target_examples=varying[:VARIABLE_EXAMPLES].tolist(),
        shuffled=_shuffled(case),
        worst_targets=[_error_at(case, target) for target in case.ranked[:WORST_TARGETS].tolist()],
        interpretation=INTERPRETATION,
        fanout_edges=len(scatter.index),
        targets_with_multiple_concurrent_writes=colliding,
        maximum_same_target_writes=most_writes,
        observed_repetitions=given.runs,
        targets_with_nonidentical_atomic_sum_across_100_repeats=len(varying),
        max_atomic_sum_range_mv=max_range,
    )


def _power(case: Case) -> Power:
    written, unseen = int(case.written.sum()), int(case.unseen.sum())
    by_value = int((case.sums.lost_update_shows & case.written).sum())
    return Power(
        targets_with_terms=written,
        seen_by_value=by_value,
        share_seen_by_value=by_value / written if written else None,
        seen_by_count_alone=written - by_value - unseen,
        unseen=unseen,
        blind=int(case.blind.sum()),
        wrong_output_that_passes=case.wrong_output_that_passes,
    )


def _shuffled(case: Case) -> Shuffled | None:
    if (outputs := case.seen.shuffled) is None:
        return None
    return Shuffled(
        runs=outputs.runs,
        targets_outside_bound=int((outside(case.sums, outputs) & case.kept).sum()),
        variable_targets=int((outputs.varies & case.kept).sum()),
        max_range=finite(outputs.widest_range(case.kept)),
    )


def _error_at(case: Case, target: int) -> TargetError:
    return TargetError(
        target=case.naming.target(target),
        terms=int(case.sums.terms[target]),
        exact_sum=float(case.sums.high[target]),
        observed=finite(case.farthest.value[target]),
        error=finite(case.farthest.error[target]),
        bound=float(case.sums.bound[target]),
    )
