"""`atomics.budget`: at no step of the run can rounding move a sum by more than `max_error`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.numerics.floats import Dtype, Floats, Mask
from pytest_labgates.atomics.steps.deliveries import Deliveries, chunks, deliveries
from pytest_labgates.atomics.steps.scan import (
    CURE,
    Scan,
    ScanEvidence,
    counts_sum_exactly,
    scan_run,
)
from pytest_labgates.core.declaration.rules import Count, NonNegative
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import beside_limit, counted
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True)
class BudgetEvidence:
    dtype: Dtype
    """The type of the output."""
    max_error: NonNegative
    """The limit."""
    max_bound: NonNegative
    """The largest bound of the steps that cannot overflow."""
    steps_over_budget: Count
    """The steps with a larger bound than the limit."""
    steps_that_can_overflow: Count
    """The steps with a sum that has no bound."""
    scan: ScanEvidence
    """The bound over the run."""


@dataclass
class _Totals:
    """Over all the sums of a run."""

    over_budget: int = 0
    overflowing: int = 0
    within: int = 0
    """At least this many sums have a term and are within the budget."""
    largest_within: float = 0.0


def check_budget(graph: CsrGraph) -> Measurement[BudgetEvidence]:
    """Scan the whole run, whatever `step` is. No kernel runs, so this needs no torch."""
    if (limit := graph.settings.max_error) is None:
        raise ValueError("A budget needs the setting `max_error`.")
    graph.require_valid()
    scan = scan_run(graph)
    bounds = scan.bounds[np.isfinite(scan.bounds)]
    evidence = BudgetEvidence(
        dtype=graph.settings.dtype,
        max_error=limit,
        max_bound=float(bounds.max(initial=0)),
        steps_over_budget=int((bounds > limit).sum()),
        steps_that_can_overflow=len(scan.steps) - len(bounds),
        scan=scan.evidence(),
    )
    totals = _totals(scan, limit)
    findings = list(_findings(scan, evidence, totals))

    def remainder(waived: Waived) -> Remainder[BudgetEvidence]:
        rest = evidence
        if all(waived.covers(finding) for finding in findings):
            rest = dataclasses.replace(
                evidence,
                max_bound=totals.largest_within,
                steps_over_budget=0,
                steps_that_can_overflow=0,
            )
        return Remainder(rest, totals.within)

    extent = f" in {counted(len(scan.steps), 'step')}" if graph.settings.events else ""
    summary = (
        f"largest bound {beside_limit(evidence.max_bound, limit, 3)}{extent} (limit {limit:g})"
    )
    return Measurement(summary, evidence, findings, {"steps": scan.table()}, remainder=remainder)


def _red_steps(scan: Scan, limit: float) -> Iterator[Deliveries]:
    """Every sum of the steps that are over the limit. The scan kept only each step's worst."""
    for chunk in chunks(scan.graph, scan.steps[scan.bounds > limit]):
        yield deliveries(scan.graph, chunk)


def _totals(scan: Scan, limit: float) -> _Totals:
    sound = (scan.bounds <= limit) & (scan.rows["most_terms"] > 0)
    totals = _Totals(within=int(sound.sum()), largest_within=scan.bounds[sound].max(initial=0))
    for delivered in _red_steps(scan, limit):
        bounds = delivered.sums.bound
        within = bounds[(bounds <= limit) & (delivered.sums.terms > 0)]
        totals.over_budget += int(_is_over(bounds, limit).sum())
        totals.overflowing += int(np.isinf(bounds).sum())
        totals.within += len(within)
        totals.largest_within = float(within.max(initial=totals.largest_within))
    return totals


def _is_over(bounds: Floats, limit: float) -> Mask:
    return (bounds > limit) & np.isfinite(bounds)


def _findings(scan: Scan, evidence: BudgetEvidence, totals: _Totals) -> Iterator[Finding]:
    """A fault is one target at one step."""
    graph, limit, where = scan.graph, evidence.max_error, scan.graph.run_name

    def spell(is_fault: Callable[[Floats], Mask]) -> Iterator[str]:
        for delivered in _red_steps(scan, limit):
            for at in np.flatnonzero(is_fault(delivered.sums.bound)):
                step = f" step {delivered.steps[at]}" if graph.settings.events else ""
                yield f"{where}{step} target {graph.edges.target_name(delivered.targets[at])}"

    def located(row: int, steps: int, which: str) -> str:
        found = scan.at(row)
        when = f"{counted(steps, 'step')}, {which} at step {found.step}, "
        return f"{when if graph.settings.events else ''}target {found.target}"

    if not scan.rows["most_terms"].any():
        message = "adds no non-zero term at any step. Check the events, signs and weight scale."
        yield Finding("empty", where, message, Status.INCONCLUSIVE, whole=True)
    if overflowing := evidence.steps_that_can_overflow:
        first = located(int(np.isinf(scan.bounds).argmax()), overflowing, "first")
        message = (
            f"can overflow {evidence.dtype} at {first}. Use a wider dtype, or smaller weights."
        )
        places = Places(totals.overflowing, lambda: spell(np.isinf))
        yield Finding("can_overflow", where, message, Status.INCONCLUSIVE, places=places)
    if totals.over_budget:
        extent = f"{counted(totals.over_budget, 'sum')} of the steps that can overflow."
        if evidence.steps_over_budget:
            row = int(scan.worst_first()[overflowing])
            worst = located(row, evidence.steps_over_budget, "worst")
            extent = f"{worst}: rounding can move that sum by {evidence.max_bound:.3g}."
        cure = CURE if counts_sum_exactly(graph, scan.steps) else "Accumulate in a wider dtype."
        message = f"exceeds the budget of {limit:g} at {extent} {cure} Or raise `max_error`."
        places = Places(totals.over_budget, lambda: spell(lambda bounds: _is_over(bounds, limit)))
        yield Finding("over_budget", where, message, places=places)
