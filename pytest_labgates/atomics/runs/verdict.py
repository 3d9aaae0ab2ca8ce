"""Turn a case into a measurement. A fault is one target, so that a waiver can name it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pytest_labgates.atomics.inputs.positions import Positions, joined
from pytest_labgates.atomics.numerics.floats import Dtype, Integers, Reduce, finite
from pytest_labgates.atomics.runs.case import WORST_TARGETS, Case, doubts, more_power
from pytest_labgates.atomics.runs.causes import innocent_causes
from pytest_labgates.core.declaration.rules import Count, NonNegative, PositiveInt
from pytest_labgates.core.findings import FindingTable
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import beside_limit, counted
from pytest_labgates.core.verdict import Measurement

_FAULTS = {
    "outside_bound": (Status.FAIL, "is outside its rounding bound."),
    "count_mismatch": (Status.FAIL, "is wrong in an exact probe."),
    "nondeterministic": (Status.FAIL, "differs between runs in one order."),
    "can_overflow": (Status.INCONCLUSIVE, "has a sum that can overflow."),
    "bound_too_wide": (Status.INCONCLUSIVE, "has a bound within which lost updates could hide."),
}
"""Each code's status, and its message for every target but the first."""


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


def _evidence(case: Case, cause: str | None) -> ScatterEvidence:
    scatter, judged = case.scatter, ~case.overflows
    return ScatterEvidence(
        dtype=scatter.dtype,
        accumulate=scatter.accumulate,
        reduce=scatter.reduce,
        targets=scatter.size,
        edges=len(scatter.index),
        colliding_targets=int((scatter.writes > 1).sum()),
        most_writes=int(scatter.writes.max(initial=0)),
        max_bound=float(case.sums.bound.max(initial=0, where=judged)),
        observed_max_error=finite(case.error.max(initial=0, where=judged)),
        targets_outside_bound=int(case.outside.sum()),
        likely_cause=cause,
        probe_rounds=case.kernel.probed.rounds if case.kernel else 0,
        targets_miscounted=int(case.miscounted.sum()),
        runs=case.given.runs,
        varying_targets=int(case.given.varies.sum()),
        max_range=finite(case.given.widest_range),
        worst_targets=errors_at(case, case.ranked[:WORST_TARGETS]),
    )


def errors_at(case: Case, targets: Integers) -> list[TargetError]:
    rows = _table(case, targets).drop_columns("run").to_pylist()
    return [
        TargetError(name, terms, finite(exact) or 0.0, *map(finite, figures))
        for name, terms, exact, *figures in (row.values() for row in rows)
    ]


def _table(case: Case, targets: Integers) -> pa.Table:
    """The fields of `TargetError`, and the run that gave the output."""
    observed, runs = case.farthest(targets)
    return pa.table(
        {
            "target": case.naming.targets(targets),
            "terms": case.sums.terms[targets],
            "exact_sum": case.sums.high[targets],
            "observed": observed,
            "error": case.error[targets],
            "bound": case.sums.bound[targets],
            "run": runs,
        }
    )


def _summary(case: Case, evidence: ScatterEvidence) -> str:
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


def judge(case: Case, needs_collision: bool = True) -> Measurement[ScatterEvidence]:
    outside = case.ranked[: case.outside.sum()]
    cause, advice = next(innocent_causes(case), (None, "")) if len(outside) else (None, "")
    evidence, advice = _evidence(case, cause), advice or _probed(case)
    faults = [_at_targets(case, *fault) for fault in _faults(case, outside, advice)]
    proving = case.colliding if case.colliding.any() else case.updates > 0
    return Measurement(
        _summary(case, evidence),
        evidence,
        joined(*faults, list(_conclusions(case, needs_collision))),
        {"outside_bound": _table(case, outside)} if len(outside) else {},
        sound=int((proving & case.sound).sum()),
    )


def _faults(case: Case, outside: Integers, advice: str) -> Iterator[tuple[str, Integers, str]]:
    """Each code with its targets, and what to say of the first."""
    if len(outside):
        yield "outside_bound", outside, f"{_outside_bound(case, outside[:1])} {advice}"
    if len(hidden := np.flatnonzero(case.miscounted & ~case.outside)):
        yield (
            "count_mismatch",
            hidden,
            f"is within its bound, but wrong on small integers. {advice}",
        )
    if len(varying := np.flatnonzero(case.nondeterministic & ~case.outside)):
        yield "nondeterministic", varying, _varying(case, varying[0])
    if case.overflows.any():
        message = f"has a sum that can overflow {case.scatter.dtype}. Use a wider dtype."
        yield "can_overflow", np.flatnonzero(case.overflows), message
    if case.blind.any():
        message = f"has a {case.scatter.sum_dtype} bound that hides lost updates. "
        yield "bound_too_wide", np.flatnonzero(case.blind), message + more_power(case)


def _at_targets(case: Case, code: str, targets: Integers, first: str) -> FindingTable:
    """A failure is the kernel's or the recording's. Any doubt is the input's."""
    (status, others), naming = _FAULTS[code], case.naming
    group = naming.source if status is Status.FAIL else naming.at_step(naming.input)
    prefix = f"{naming.at_step(group) if status is Status.FAIL else group} target "
    return Positions(group, prefix, naming.targets).faults(code, targets, [first], others, status)


def _conclusions(case: Case, needs_collision: bool) -> Iterator[Finding]:
    """Why runs that break no bound may still prove nothing."""
    where = case.naming.at_step(case.naming.input)
    if needs_collision and not case.colliding.any():
        message = (
            f"has {counted(len(case.scatter.index), 'edge')}, and no two updates meet at a target, "
            "so no order or race is put to the test. Choose a busier step or input."
        )
        yield Finding.inconclusive("no_collision", where, message, whole=True)
    if case.kernel is None:
        yield from doubts(case)
    if not case.require_deterministic:
        return
    if case.given.runs < 2:
        remedy = "Raise `runs`" if case.kernel else "Give a stack of outputs"
        message = f"has 1 run, and `require_deterministic` needs 2 or more to compare. {remedy}."
        yield Finding.inconclusive("too_few_runs", case.naming.source, message, whole=True)
    elif case.kernel is None and case.scatter.adds and not case.sums.order_sensitive.any():
        message = (
            "has no sum that the order can change, so atomic adds would give identical runs too. "
            "Record runs on values whose sums round, with three or more at a target."
        )
        yield Finding.inconclusive("order_insensitive", where, message, whole=True)


def _outside_bound(case: Case, worst: Integers) -> str:
    (row,), given = _table(case, worst).to_pylist(), case.given.runs
    when = f"run {row['run']}" if row["run"] < given else f"shuffled run {row['run'] - given}"
    observed = f"{row['observed']:.9g}" if np.isfinite(row["observed"]) else "not finite"
    return (
        f"is {observed} in {when}, where the exact {case.scatter.reduce} of "
        f"{counted(row['terms'], 'term')} is {row['exact_sum']:.9g} ± {row['bound']:.2g}."
    )


def _probed(case: Case) -> str:
    """What the probes say of a fault that no innocent cause fits."""
    if case.kernel is None:
        return (
            "No order, type or other reduction explains that: look for a race, or a lost or "
            "doubled update, if the run had these very terms."
        )
    if not case.miscounted.any():
        return (
            "Exact probes find every update in its place: look for a step that loses precision, "
            "or for a rare race, which more `runs` would show."
        )
    if (update := case.kernel.probed.update) is None:
        return "An exact probe is wrong too, and no one edge is at fault: look for a race."
    target, scatter = case.naming.target(update.target), case.scatter
    if update.edge is None and update.expected:
        return (
            f"Where zero would win, target {target} is {update.observed:g} in place of "
            f"{update.expected:g}. Ignore the zero in `out`, as `include_self=False` does."
        )
    if update.edge is None:
        return f"Target {target} is {update.observed:g} even if every value is zero."
    fault = f"gives target {target} {update.observed:g} in place of {update.expected:g}"
    is_own = scatter.index[update.edge] == update.target // scatter.features
    if not (is_own and scatter.kept[update.edge]):
        fault = f"reaches target {target}, which is not its own"
    elif update.observed == 0:
        fault = f"never reaches target {target}"
    elif np.isclose(update.observed, 2 * update.expected, rtol=0.05, atol=0):
        fault = f"is added twice to target {target}"
    edge = update.edge if case.naming.edges is None else case.naming.edges[update.edge]
    remedy = "Check the kernel's ranges, and make each update one atomic operation."
    return f"In an exact probe, edge {edge} {fault}. {remedy}"


def _varying(case: Case, target: int) -> str:
    (low, high), runs = case.compared.ends[:, target].tolist(), case.compared.first_runs[:, target]
    values = "" if case.compared is case.given else ", on values whose order matters"
    return (
        f"is {low!r} in run {runs[0]} and {high!r} in run {runs[1]}{values}. Add in a fixed "
        "order, or remove `require_deterministic`."
    )
