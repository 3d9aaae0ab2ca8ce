"""`atomics.divergence`: two runs of a simulation have the same spikes, or part through rounding."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.positions import joined
from pytest_labgates.atomics.inputs.spikes import Parting, Spikes, first_difference
from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.atomics.steps.explanation import DifferingNeuron, explain
from pytest_labgates.atomics.steps.recording import Inputs, Recording
from pytest_labgates.core.capping import LIST_CAP, Overflow
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import counted, listed
from pytest_labgates.core.verdict import Measurement

STEPS_AROUND = 20


@dataclass(frozen=True)
class Dots:
    steps: list[int]
    """The step of each spike."""
    neurons: list[int]
    """The position of its neuron."""


@dataclass(frozen=True)
class Raster:
    """Up to 100 spikes of each kind, the nearest in time to the first difference."""

    both: Dots
    """The spikes that both runs have."""
    events: Dots
    """Those of the first run alone."""
    other_events: Dots
    """Those of the second run alone."""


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
    inputs = {
        role: Inputs(graph, role, spikes, parting)
        for role, spikes in (("inputs", graph.spikes), ("other_inputs", other))
        if getattr(settings, role)
    }
    potentials = Recording(graph, "potentials") if settings.potentials else None
    neurons = list(explain(graph, parting, inputs, potentials)) if parting else []
    shared = graph.spikes.before(parting.step) if parting else graph.spikes
    evidence = DivergenceEvidence(
        spikes=len(graph.spikes.steps),
        other_spikes=len(other.steps),
        shared_spikes=len(shared.steps),
        first_differing_step=parting.step if parting else None,
        differing_neurons=len(neurons),
        neurons=overflow.cap("neurons", neurons),
        input_steps_checked=sum(recorded.steps for recorded in inputs.values()),
        inputs_outside_bound=sum(len(recorded.faults) for recorded in inputs.values()),
        raster=_raster(graph, other, parting) if parting else None,
    )
    findings = joined(
        *(recorded.faults for recorded in inputs.values()),
        list(_unexplained(graph, other, parting, neurons)) if parting else [],
        list(_doubts(graph, parting, inputs)),
    )
    summary = _summary(evidence, neurons, is_proven=not findings)
    return Measurement(summary, evidence, findings, overflow.artifacts, sound=len(shared.steps))


def _second_run(graph: CsrGraph) -> Spikes:
    if graph.other_spikes is None:
        raise ValueError("A divergence needs the setting `other_events`.")
    graph.require_valid()
    if graph.edges.sources.count != graph.edges.targets.count:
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
    graph: CsrGraph, parting: Parting | None, inputs: Mapping[str, Inputs]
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
    for recorded in inputs.values():
        name, rows = recorded.name, recorded.steps
        if rows <= last:
            message = f"has {counted(rows, 'step')}. Record steps 0 to {last}, or more."
            yield Finding.inconclusive("partial_recording", name, message, whole=True)
        if recorded.overflowing:
            message = f"has sums that can overflow {graph.dtype}. Use a wider dtype."
            yield Finding.inconclusive("can_overflow", name, message, whole=True)
        elif 2 * recorded.weak > recorded.colliding:
            message = (
                f"has {graph.dtype} bounds so wide that a typical lost update would pass in most "
                "sums. Record runs in a wider dtype."
            )
            yield Finding.inconclusive("bound_too_wide", name, message, whole=True)


def _raster(graph: CsrGraph, other: Spikes, parting: Parting) -> Raster:
    count = graph.edges.sources.count

    def keys(spikes: Spikes) -> Integers:
        """Each nearby spike as one number, from its distance in steps and its neuron."""
        near = np.abs(spikes.steps - parting.step) <= STEPS_AROUND
        return (spikes.steps[near] - parting.step) * count + spikes.neurons[near]

    def dots(chosen: Integers) -> Dots:
        offsets, neurons = np.divmod(chosen, count)
        nearest = np.sort(np.argsort(np.abs(offsets), kind="stable")[:LIST_CAP])
        return Dots((offsets[nearest] + parting.step).tolist(), neurons[nearest].tolist())

    first, second = keys(graph.spikes), keys(other)
    return Raster(
        both=dots(np.intersect1d(first, second)),
        events=dots(np.setdiff1d(first, second)),
        other_events=dots(np.setdiff1d(second, first)),
    )


def _summary(
    evidence: DivergenceEvidence, neurons: Sequence[DifferingNeuron], is_proven: bool
) -> str:
    summary = f"the same {counted(evidence.spikes, 'spike')} in both runs"
    if evidence.first_differing_step is not None:
        names = listed([neuron.neuron for neuron in neurons], most=3)
        count = counted(len(neurons), "neuron")
        summary = f"the runs part at step {evidence.first_differing_step}, in {count} ({names})"
        if is_proven:
            summary += ", explained by rounding"
    if evidence.input_steps_checked:
        summary += f"; {counted(evidence.inputs_outside_bound, 'input')} outside the bound"
    return summary
