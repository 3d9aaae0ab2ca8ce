"""`atomics.divergence`: two runs of a simulation have the same spikes, or part through rounding."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.positions import joined
from pytest_labgates.atomics.inputs.spikes import Spikes
from pytest_labgates.atomics.steps.explanation import DifferingNeuron, explain
from pytest_labgates.atomics.steps.parting import Parting, Raster, first_difference, raster
from pytest_labgates.atomics.steps.recording import Audit, Recording, audit_inputs
from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import counted, listed
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True, kw_only=True)
class DivergenceEvidence:
    spikes: Count
    """Those of `events`."""
    other_spikes: Count
    """Those of `other_events`."""
    shared_spikes: Count
    """The spikes before the first difference."""
    first_differing_step: int | None
    """Null if the runs have the same spikes."""
    differing_neurons: Count
    """The neurons that fire at that step in only one run."""
    neurons: list[DifferingNeuron]
    """The first 100 of them."""
    input_steps_checked: Count
    """The rows of `inputs` and `other_inputs`, which were all held to the bound."""
    inputs_outside_bound: Count
    """The values in them that no order of summation gives."""
    raster: Raster | None
    """Both runs' spikes around the first difference."""


def check_divergence(graph: CsrGraph) -> Measurement[DivergenceEvidence]:
    """Compare `events` with `other_events`. No kernel runs, so this needs no torch."""
    settings, other, overflow = graph.settings, _second_run(graph), Overflow()
    parting = first_difference(graph.spikes, other)
    audits = {
        role: audit_inputs(graph, Recording(graph, role), spikes, parting)
        for role, spikes in (("inputs", graph.spikes), ("other_inputs", other))
        if getattr(settings, role)
    }
    potentials = Recording(graph, "potentials") if settings.potentials else None
    neurons = list(explain(graph, parting, audits, potentials)) if parting else []
    shared = graph.spikes.before(parting.step) if parting else graph.spikes
    evidence = DivergenceEvidence(
        spikes=len(graph.spikes.steps),
        other_spikes=len(other.steps),
        shared_spikes=len(shared.steps),
        first_differing_step=parting.step if parting else None,
        differing_neurons=len(neurons),
        neurons=overflow.cap("neurons", neurons),
        input_steps_checked=sum(audit.recording.steps for audit in audits.values()),
        inputs_outside_bound=sum(len(audit.faults) for audit in audits.values()),
        raster=raster(graph, other, parting) if parting else None,
    )
    findings = joined(
        *(audit.faults for audit in audits.values()),
        list(_unexplained(graph, other, parting, neurons)) if parting else [],
        list(_doubts(graph, parting, audits)),
    )
    summary = _summary(evidence, is_proven=not findings)
    return Measurement(summary, evidence, findings, overflow.artifacts, sound=len(shared.steps))


def _second_run(graph: CsrGraph) -> Spikes:
    if graph.other_spikes is None:
        raise ValueError("A divergence needs the setting `other_events`.")
    graph.require_valid()
    if not graph.is_recurrent:
        message = (
            f"has {graph.edges.sources.count:,} sources and {graph.edges.targets.count:,} targets. "
            "To compare two runs, give the square matrix of the whole network."
        )
        raise InputError("bad_format", graph.name, message)
    return graph.other_spikes


def _unexplained(
    graph: CsrGraph, other: Spikes, parting: Parting, neurons: Sequence[DifferingNeuron]
) -> Iterator[Finding]:
    """A fault is one neuron at one step, so that a waiver can name it."""
    step, second = parting.step, graph.lab.name(graph.settings.other_events or "")
    runs = {"events": (graph.run_name, other), "other_events": (second, graph.spikes)}
    for neuron in sorted(neurons, key=lambda neuron: neuron.verdict != "not_rounding"):
        if neuron.verdict == "explained":
            continue
        firing, silent = runs[neuron.fires_in]
        message = f"is the first difference, and fires only in {firing}. {neuron.reason}"
        if len(silent.steps) == 0 or silent.steps[-1] < step:
            message += " The other run has no spike from there on: check that both are as long."
        status = Status.FAIL if neuron.verdict == "not_rounding" else Status.INCONCLUSIVE
        where = f"{second} step {step} neuron {neuron.neuron}"
        yield Finding(neuron.verdict, where, message, status, group=second)
    if parting.later_differences and all(neuron.verdict != "explained" for neuron in neurons):
        message = (
            f"differs in {counted(parting.later_differences, 'spike')} after step {step} too, "
            "which only the first difference can explain."
        )
        yield Finding.inconclusive("later_differences", second, message, whole=True)


def _doubts(
    graph: CsrGraph, parting: Parting | None, audits: Mapping[str, Audit]
) -> Iterator[Finding]:
    """Why runs that show no fault may still prove nothing."""
    settings, steps = graph.settings, graph.spikes.steps
    second = graph.lab.name(settings.other_events or "")
    if os.path.samefile(graph.lab.root / graph.run_name, graph.lab.root / second):
        message = "is the same file as `events`. Give the spikes of a second run."
        yield Finding.inconclusive("same_file", second, message, whole=True)
    if parting is None and len(steps) == 0:
        message = "has no spike, and nor has `events`. Record runs in which some neurons fire."
        yield Finding.inconclusive("empty", second, message, whole=True)
    last = parting.step if parting else steps.max(initial=-1)
    for audit in audits.values():
        name, rows = audit.recording.name, audit.recording.steps
        if rows <= last:
            message = f"has {counted(rows, 'step')}. Record steps 0 to {last}, or more."
            yield Finding.inconclusive("partial_recording", name, message, whole=True)
        if audit.overflowing:
            message = (
                f"has {counted(audit.overflowing, 'sum')} that can overflow. Use a wider dtype."
            )
            yield Finding.inconclusive("can_overflow", name, message, whole=True)
        elif 2 * audit.weak > audit.colliding:
            message = (
                f"has {graph.dtype} bounds so wide that a typical lost update would pass in most "
                "sums. Record runs in a wider dtype."
            )
            yield Finding.inconclusive("bound_too_wide", name, message, whole=True)


def _summary(evidence: DivergenceEvidence, is_proven: bool) -> str:
    summary = f"the same {counted(evidence.spikes, 'spike')} in both runs"
    if evidence.first_differing_step is not None:
        names = listed((neuron.neuron for neuron in evidence.neurons[:3]), most=3)
        summary = (
            f"the runs part at step {evidence.first_differing_step}, in "
            f"{counted(evidence.differing_neurons, 'neuron')} "
            f"({names}{', …' if evidence.differing_neurons > 3 else ''})"
        )
        if is_proven:
            summary += ", explained by rounding"
    if evidence.input_steps_checked:
        summary += f"; {counted(evidence.inputs_outside_bound, 'input')} outside the bound"
    return summary
