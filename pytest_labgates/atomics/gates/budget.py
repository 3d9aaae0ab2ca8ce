"""`atomics.budget`: at no step of the run can rounding move a sum by more than `max_error`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.positions import spelled
from pytest_labgates.atomics.numerics.floats import Dtype
from pytest_labgates.atomics.steps.scan import Scan, ScanEvidence, chunks, deliveries, scan_run
from pytest_labgates.core.declaration.rules import Count, NonNegative
from pytest_labgates.core.findings import FindingTable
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


def check_budget(graph: CsrGraph) -> Measurement[BudgetEvidence]:
    """Scan the whole run, whatever `step` is. No kernel runs, so this needs no torch."""
    if (limit := graph.settings.max_error) is None:
        raise ValueError("A budget needs the setting `max_error`.")
    graph.require_valid()
    scan = scan_run(graph)
    bounds = scan.bounds[np.isfinite(scan.bounds)]
    evidence = BudgetEvidence(
        dtype=graph.dtype,
        max_error=limit,
        max_bound=float(bounds.max(initial=0)),
        steps_over_budget=int((bounds > limit).sum()),
        steps_that_can_overflow=len(scan.steps) - len(bounds),
        scan=scan.evidence(),
    )
    findings, sound = _faults(graph, scan, limit)
    if not scan.rows["terms"].any():
        message = "adds no non-zero term at any step. Check the events, signs and weight scale."
        findings.extend([Finding.inconclusive("empty", graph.run_name, message, whole=True)])
    extent = f" in {counted(len(scan.steps), 'step')}" if graph.settings.events else ""
    largest = beside_limit(evidence.max_bound, limit, 3)
    summary = f"largest bound {largest}{extent} (limit {limit:g})"
    return Measurement(summary, evidence, findings, {"steps": scan.table()}, sound=sound)


def _faults(graph: CsrGraph, scan: Scan, limit: float) -> tuple[FindingTable, int]:
    """A fault is one target at one step. At least as many sums as are counted have none."""
    findings = FindingTable()
    sound = int(((scan.bounds <= limit) & (scan.rows["terms"] > 0)).sum())
    red = scan.worst_first()[: (scan.bounds > limit).sum()]
    over = (
        f"can be moved by more than {limit:g} by rounding. Accumulate in a wider dtype, add counts "
        "as integers and scale afterwards, or raise `max_error`."
    )
    overflows = f"can overflow {graph.dtype}. Use a wider dtype, or smaller weights."
    # The scan kept only each step's worst sum. The worst step comes first.
    for steps in (scan.steps[red[:1]], np.sort(scan.steps[red[1:]])):
        for chunk in chunks(graph, graph.schedule, steps):
            delivered = deliveries(graph, chunk)
            bounds = delivered.sums.bound
            sound += int(((bounds <= limit) & (delivered.sums.terms > 0)).sum())
            worst_first = np.argsort(-bounds, kind="stable")[: (bounds > limit).sum()]
            unbounded, bounded = np.split(worst_first, [np.isinf(bounds).sum()])
            for code, at, message, status in (
                ("over_budget", bounded, over, Status.FAIL),
                ("can_overflow", unbounded, overflows, Status.INCONCLUSIVE),
            ):
                step = [" step ", delivered.steps[at]] if graph.settings.events else []
                names = graph.edges.target_names(delivered.targets[at])
                where = spelled(graph.run_name, *step, " target ", names)
                findings.add(code, where, message, status, group=graph.run_name)
    return findings, sound
