"""`atomics.bound`: every output of a step lies within the rounding bound of its exact sum."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pytest_labgates.atomics import focus, kernels
from pytest_labgates.atomics.csr_graph import Arrivals, CsrGraph
from pytest_labgates.atomics.edges import check_size
from pytest_labgates.atomics.evidence import BoundEvidence
from pytest_labgates.atomics.floats import rounded
from pytest_labgates.atomics.outputs import as_runs, checked_runs, collect
from pytest_labgates.atomics.scan import CURE, Scan, counts_sum_exactly, scan_run
from pytest_labgates.atomics.sums import Scatter, exact_sums
from pytest_labgates.atomics.verdict import Observations, judge
from pytest_labgates.core.reading.arrays import read_npy
from pytest_labgates.core.results import Measurement


def check_bound(graph: CsrGraph, device: str = "cpu") -> Measurement[BoundEvidence]:
    """Judge the kernel on `device`, or the recorded runs, at the given step or else the worst."""
    graph.require_valid()
    settings, watch = graph.settings, focus.focus_targets(graph)
    step, scan = _choose_step(graph)
    firing = graph.spikes.at(step)
    arrivals = graph.arrivals(firing)
    scatter, seen = _observe(graph, arrivals, device, watch)
    sums = exact_sums(scatter)
    verdict = judge(scatter, sums, seen, graph.edges.target_name, _place(graph, step))
    details = [
        focus.describe(graph, arrivals, scatter.terms, sums, target, outputs)
        for target, outputs in zip(watch, seen.given.watched.T, strict=True)
    ]
    curable = counts_sum_exactly(graph, scan.steps if scan else np.array([step]))
    notes = [CURE] if curable and sums.bound.any() else []
    ran = settings.recorded is None
    evidence = BoundEvidence(
        **vars(verdict.evidence),
        device=device if ran else "recorded",
        device_name=kernels.device_name(device) if ran else None,
        kernel=settings.kernel if ran else None,
        reference_divergence_event_step=settings.step,
        arrival_source_step=step if settings.events else None,
        arrival_presynaptic_count=len(firing) if settings.graph else None,
        exact_with_integer_counts=curable,
        focus=[focus.capped(detail) for detail in details],
        scan=scan.evidence() if scan else None,
        notes=[*kernels.caveats(settings, device), *notes] if ran else notes,
    )
    artifacts = dict(verdict.artifacts)
    artifacts |= {"steps": scan.table()} if scan else {}
    artifacts |= {"focus": details} if details != evidence.focus else {}
    label = f"{evidence.device}, step {step}" if scan else evidence.device
    return Measurement(f"{label}: {verdict.summary}", evidence, verdict.findings, artifacts)


def _choose_step(graph: CsrGraph) -> tuple[int, Scan | None]:
    """The step whose spikes are delivered, and the scan that chose it, if one did."""
    settings = graph.settings
    if settings.step is not None:
        return settings.step - (settings.delay or 0), None
    if settings.events is None or len(graph.spikes.steps) == 0:
        return 0, None
    scan = scan_run(graph)
    return int(scan.steps[scan.worst_first()[0]]), scan


def _place(graph: CsrGraph, step: int) -> str:
    events = graph.settings.events
    return f"{graph.lab.name(events)} step {step}" if events else graph.name


def _observe(
    graph: CsrGraph, arrivals: Arrivals, device: str, watch: Sequence[int]
) -> tuple[Scatter, Observations]:
    settings, rows = graph.settings, graph.edges.targets.count
    terms = rounded(arrivals.counts, settings.dtype, graph.scale)
    if settings.recorded is None:
        scatter = Scatter(arrivals.targets, terms, rows, settings.dtype)
        return scatter, kernels.run_kernel(graph.lab, settings, scatter, device, watch)
    file = graph.lab.file(settings.recorded)
    runs = as_runs(read_npy(file), terms.ndim, file.name)
    check_size(runs[0].size, file.name)
    if settings.graph is None:
        rows = max(rows, runs.shape[1])  # An index alone does not show rows that it never writes.
    scatter = Scatter(arrivals.targets, terms, rows, settings.dtype)
    checked = checked_runs(runs, scatter.shape, settings.dtype, file.name)
    return scatter, Observations(file.name, collect(checked, math.prod(scatter.shape), watch))
