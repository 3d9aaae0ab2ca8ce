"""`atomics.bound`: every output lies within the rounding bound, and every update arrives once."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from pytest_labgates.atomics.inputs.arrays import as_runs, check_dtype
from pytest_labgates.atomics.inputs.csr_graph import Arrivals, CsrGraph
from pytest_labgates.atomics.inputs.edges import check_size
from pytest_labgates.atomics.inputs.positions import UNKNOWN, joined
from pytest_labgates.atomics.numerics.floats import Integers, rounded
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Outputs
from pytest_labgates.atomics.runs.case import Case, Naming
from pytest_labgates.atomics.runs.kernels import run_kernel
from pytest_labgates.atomics.runs.verdict import ScatterEvidence, TargetError, errors_at, judge
from pytest_labgates.atomics.steps.scan import ScanEvidence, scan_run
from pytest_labgates.atomics.switches import Switches
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.reading.tensors import read_tensor
from pytest_labgates.core.results import InputError
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True, kw_only=True)
class BoundEvidence(ScatterEvidence):
    """Of the step with the worst result."""

    device: Literal["cpu", "cuda", "recorded"]
    """Where the kernel ran."""
    kernel: str | None
    """The kernel that ran."""
    switches: Switches
    """The card, and torch's switches, as the kernel found them."""
    steps_judged: list[int]
    """Those of the spikes, or where edges have their own delays, of the arrival."""
    spike_step: int | None
    """The one of them that the other keys describe."""
    spikes: Count | None
    """How many spikes arrive then."""
    focus: list[TargetError]
    """The neurons in `focus`."""
    scan: ScanEvidence | None
    """The scan that chose the steps, if one did."""


def check_bound(graph: CsrGraph, device: str = "cpu") -> Measurement[BoundEvidence]:
    """Judge the recorded runs, or the kernel on `device` at `step` or at the hardest steps."""
    graph.require_valid()
    settings, focus = graph.settings, _focus(graph)
    steps, scan = [0], None
    if settings.step is not None:
        steps = [settings.step - graph.lag]
    elif settings.events and len(graph.schedule.steps):
        scan = scan_run(graph)
        steps = scan.hardest()
    collides = scan is not None and scan.rows["collisions"].any()
    judged: list[tuple[Measurement[ScatterEvidence], BoundEvidence]] = []
    for step in steps:
        case = _case(graph, step, device)
        result = judge(case, needs_collision=not collides and not judged)
        evidence = BoundEvidence(
            **vars(result.evidence),
            device="recorded" if settings.recorded else "cpu" if device == "cpu" else "cuda",
            kernel=None if settings.recorded else settings.kernel,
            switches=case.kernel.switches if case.kernel else {},
            steps_judged=steps if settings.events else [],
            spike_step=case.naming.step,
            spikes=len(graph.schedule.at(step)) if settings.graph else None,
            focus=errors_at(case, focus),
            scan=scan.evidence() if scan else None,
        )
        judged.append((result, evidence))
        graph.lab.progress(len(judged), len(steps), "steps")
    judged.sort(key=lambda pair: -pair[0].status.weight)
    worst, evidence = judged[0]
    label = evidence.device if scan is None else f"{evidence.device}, step {evidence.spike_step}"
    return Measurement(
        f"{label}: {worst.summary}",
        evidence,
        joined(*(result.findings for result, _ in judged)),
        {**worst.artifacts, **({"steps": scan.table()} if scan else {})},
        sound=sum(result.sound or 0 for result, _ in judged),
    )


def _focus(graph: CsrGraph) -> Integers:
    wanted, names = graph.settings.focus, graph.edges.targets
    targets = names.positions(pa.array(map(str, wanted), pa.string()))
    if UNKNOWN in targets:
        message = (
            f"has no neuron {wanted[int(targets.argmin())]!r} among its {names.count:,}. "
            "Correct `focus`, and name neurons as the graph does."
        )
        raise InputError("bad_setting", graph.name, message)
    return targets


def _case(graph: CsrGraph, step: int, device: str) -> Case:
    settings, stored_at = graph.settings, graph.edges.stored_at
    arrivals = graph.arrivals(graph.schedule.at(step))
    naming = Naming(
        targets=graph.edges.target_names,
        source=graph.lab.name(settings.recorded) if settings.recorded else settings.kernel,
        input=graph.run_name,
        step=step if settings.events else None,
        edges=arrivals.edges if stored_at is None else stored_at[arrivals.edges],
    )
    if settings.recorded:
        return _recorded(graph, arrivals, naming)
    scatter = graph.scatter(arrivals.targets, arrivals.counts, graph.edges.targets.count)
    weights = None if scatter.weights is None else rounded(scatter.weights, graph.dtype)
    values = rounded(scatter.values, graph.dtype)
    scatter = dataclasses.replace(scatter, values=values, weights=weights)
    sums = exact_sums(scatter)
    given, kernel = run_kernel(graph.lab, settings, scatter, sums, device)
    return Case(scatter, sums, given, naming, settings.require_deterministic, kernel)


def _recorded(graph: CsrGraph, arrivals: Arrivals, naming: Naming) -> Case:
    settings, rows = graph.settings, graph.edges.targets.count
    recorded = read_tensor(graph.lab.file(settings.recorded or ""), "recorded")
    features = arrivals.counts.shape[1:]
    leading = recorded.values.shape[: max(recorded.values.ndim - len(features), 0)]
    if settings.graph is None:  # An index alone does not show rows that it never writes.
        rows = max([rows, *leading[-1:]])
    runs = as_runs(recorded, (rows, *features) if leading or rows != 1 else features, naming.source)
    check_size(runs[0].size, naming.source)
    check_dtype(runs, recorded.dtype, graph.dtype, naming.source)
    scatter = graph.scatter(arrivals.targets, arrivals.counts, rows)
    given = Outputs(scatter, runs)
    return Case(scatter, exact_sums(scatter), given, naming, settings.require_deterministic)
