"""`atomics.bound`: every output of a step lies within the rounding bound of its exact sum."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import Arrivals, CsrGraph
from pytest_labgates.atomics.inputs.edges import check_size
from pytest_labgates.atomics.inputs.recordings import as_runs, checked_runs
from pytest_labgates.atomics.numerics.floats import rounded
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.atomics.runs import built_in, kernels
from pytest_labgates.atomics.runs.case import Case, Naming
from pytest_labgates.atomics.runs.evidence import ScatterEvidence
from pytest_labgates.atomics.runs.focus import Focus, describe, focus_targets, shortened
from pytest_labgates.atomics.runs.outputs import Observations, collect, outside
from pytest_labgates.atomics.runs.verdict import judge
from pytest_labgates.atomics.settings import MOST_FOCUSED
from pytest_labgates.atomics.steps.parting import first_difference, histories
from pytest_labgates.atomics.steps.scan import (
    CURE,
    Scan,
    ScanEvidence,
    counts_sum_exactly,
    scan_run,
)
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.reading.tensors import read_tensor
from pytest_labgates.core.results import Finding
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True, kw_only=True)
class BoundEvidence(ScatterEvidence):
    device: Literal["cpu", "cuda", "recorded"]
    """Where the kernel ran."""
    device_name: str | None
    """The GPU's name."""
    kernel: str | None
    """The kernel that ran."""
    deterministic_algorithms: bool | None = None
    """Whether `torch.use_deterministic_algorithms` was on."""
    uses_atomics: bool | None = None
    """Whether a built-in kernel added atomically. Null for any other."""
    step: int | None = None
    """The step at which the spikes arrive, if it was set or follows from `other_events`."""
    spike_step: int | None = None
    """The step at which they were fired."""
    spikes: Count | None = None
    """How many they are."""
    exact_with_integer_counts: bool
    """Whether summing the signed integer weights, and scaling afterwards, would be exact."""
    focus: list[Focus]
    """The neurons in `focus`, with their first 100 edges."""
    scan: ScanEvidence | None
    """The scan that chose the step, if one did."""
    notes: list[str]
    """What to know before relying on the result."""
    reference_divergence_event_step: int | None
    """The same as `step`."""
    arrival_source_step: int | None
    """The same as `spike_step`."""
    arrival_presynaptic_count: Count | None
    """The same as `spikes`."""


@dataclass(frozen=True)
class _Choice:
    """The step whose spikes are delivered, the targets in focus, and the scan, if one chose."""

    spike_step: int
    watch: Sequence[int]
    arrival_step: int | None = None
    scan: Scan | None = None


def check_bound(graph: CsrGraph, device: str = "cpu") -> Measurement[BoundEvidence]:
    """Judge the kernel on `device`, or the recorded runs, at one step."""
    graph.require_valid()
    settings = graph.settings
    choice = _choose(graph)
    scan = choice.scan
    firing = graph.spikes.at(choice.spike_step)
    arrivals = graph.arrivals(firing)
    if settings.recorded:
        case, origin = _read_runs(graph, arrivals, choice)
    else:
        case, origin = _run_kernel(graph, arrivals, choice, device)
    details = [
        describe(graph, arrivals, case, target, seen)
        for target, seen in zip(choice.watch, case.seen.given.watched.T, strict=True)
    ]
    focus = [shortened(detail) for detail in details]
    steps = scan.steps if scan else np.array([choice.spike_step])
    curable = counts_sum_exactly(graph, steps)
    if curable and case.sums.bound.any():
        origin["notes"].append(CURE)
    spike_step = case.naming.step
    spikes = len(firing) if settings.graph else None

    def extend(evidence: ScatterEvidence) -> BoundEvidence:
        return BoundEvidence(
            **vars(evidence),
            **origin,
            step=choice.arrival_step,
            spike_step=spike_step,
            spikes=spikes,
            exact_with_integer_counts=curable,
            focus=focus,
            scan=scan.evidence() if scan else None,
            reference_divergence_event_step=choice.arrival_step,
            arrival_source_step=spike_step,
            arrival_presynaptic_count=spikes,
        )

    verdict = judge(case, extend)
    artifacts = dict(verdict.artifacts)
    if scan:
        artifacts["steps"] = scan.table()
    if details != focus:
        artifacts["focus"] = details
    label = origin["device"]
    if settings.step is None and spike_step is not None:
        label += f", step {spike_step}"
    return dataclasses.replace(
        verdict,
        summary=f"{label}: {verdict.summary}",
        findings=[*verdict.findings, *_guessed_kernel(graph)],
        artifacts=artifacts,
    )


def _guessed_kernel(graph: CsrGraph) -> Iterator[Finding]:
    """A warning, since the verdict holds for the kernel that ran, whichever files were guessed."""
    settings = graph.settings
    if "kernel" in graph.lab.guessed:
        message = (
            f"was run through torch's {settings.kernel} in {settings.dtype}, which says nothing of "
            "any other kernel. Write `kernel` and `dtype` down in labgates.yaml."
        )
        yield Finding.warning("guessed_kernel", graph.name, message)


def _choose(graph: CsrGraph) -> _Choice:
    """The given step, else the last that fed the neurons at which two runs part, else the worst."""
    settings, watch = graph.settings, focus_targets(graph)
    delay = settings.delay or 0
    parting = first_difference(graph) if graph.is_recurrent else None
    if parting is not None and not watch:
        watch = parting.neurons[:MOST_FOCUSED].tolist()
    if settings.step is not None:
        return _Choice(settings.step - delay, watch, arrival_step=settings.step)
    if parting is not None:
        last_steps = [history.last_step for history in histories(graph, parting)]
        step = max((step for step in last_steps if step is not None), default=None)
        if step is not None:
            return _Choice(step, watch, arrival_step=step + delay)
    if settings.events is None or len(graph.spikes.steps) == 0:
        return _Choice(0, watch)
    scan = scan_run(graph)
    return _Choice(int(scan.steps[scan.worst_first()[0]]), watch, scan=scan)


def _read_runs(graph: CsrGraph, arrivals: Arrivals, choice: _Choice) -> tuple[Case, dict[str, Any]]:
    """The case, and the keys of the evidence that say where its runs came from."""
    settings, rows = graph.settings, graph.edges.targets.count
    file = graph.lab.file(settings.recorded or "")
    recorded = read_tensor(file, "recorded")
    runs = as_runs(recorded.values, arrivals.counts.ndim, file.name)
    check_size(runs[0].size, file.name)
    if settings.graph is None:
        rows = max(rows, runs.shape[1])  # An index alone does not show rows that it never writes.
    scatter = graph.scatter(arrivals.targets, arrivals.counts, rows)
    checked = checked_runs(runs, recorded.dtype, scatter.shape, settings.dtype, file.name)
    seen = Observations(collect(checked, scatter.size, choice.watch))
    origin = {"device": "recorded", "device_name": None, "kernel": None, "notes": list[str]()}
    return _case(graph, choice, scatter, seen, file.name), origin


def _run_kernel(
    graph: CsrGraph, arrivals: Arrivals, choice: _Choice, device: str
) -> tuple[Case, dict[str, Any]]:
    """Run the kernel on tensors of `dtype`. Gives the case, and evidence of where it ran."""
    lab, settings, dtype = graph.lab, graph.settings, graph.settings.dtype
    scatter = graph.scatter(arrivals.targets, arrivals.counts, graph.edges.targets.count)
    weights = None if scatter.weights is None else rounded(scatter.weights, dtype)
    scatter = dataclasses.replace(scatter, values=rounded(scatter.values, dtype), weights=weights)
    seen, platform = lab.apart(kernels.run_kernel, settings, scatter, device, choice.watch)
    case = _case(graph, choice, scatter, seen, settings.kernel)
    if (np.diff(scatter.index) < 0).any() and outside(case.sums, seen.given).any():
        in_sorted_order = lab.apart(kernels.run_sorted, settings, scatter, device)
        seen = dataclasses.replace(seen, in_sorted_order=in_sorted_order)
        case = dataclasses.replace(case, seen=seen)
    deterministic = platform.deterministic_algorithms
    return case, {
        "device": device.partition(":")[0],
        "device_name": platform.device_name,
        "kernel": settings.kernel,
        "deterministic_algorithms": deterministic,
        "uses_atomics": built_in.uses_atomics(settings, device, deterministic),
        "notes": list(built_in.caveats(settings, device, deterministic)),
    }


def _case(
    graph: CsrGraph, choice: _Choice, scatter: Scatter, seen: Observations, source: str
) -> Case:
    naming = Naming(
        target=graph.edges.target_name,
        source=source,
        input=graph.run_name,
        step=choice.spike_step if graph.settings.events else None,
    )
    return Case(scatter, exact_sums(scatter), seen, naming, graph.settings.require_deterministic)
