"""`atomics.divergence`: two runs of a simulation have the same spikes, or part through rounding."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.positions import joined
from pytest_labgates.atomics.inputs.spikes import Parting, Spikes, first_difference
from pytest_labgates.atomics.numerics.floats import FORMATS, Floats, Integers, finite
from pytest_labgates.atomics.steps.recording import Inputs, Recording
from pytest_labgates.atomics.steps.scan import chunks, deliveries
from pytest_labgates.core.capping import LIST_CAP, Overflow
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import counted, listed
from pytest_labgates.core.verdict import Measurement

Verdict = Literal["explained", "may_be_rounding", "not_rounding"]

STEPS_AROUND = 20
SMALL_SHARE = 0.01
"""Of the range of a potential. Within a wider margin of the threshold it could lie by chance."""
_ELSEWHERE = "Look for a lost update, or another seed, input or model."


@dataclass(frozen=True, kw_only=True)
class DifferingNeuron:
    neuron: str
    """Its name."""
    fires_in: Literal["events", "other_events"]
    """The run in which it fires."""
    order_sensitive_sums: Count
    """How many of its inputs, up to there, the order of summation can change."""
    input_difference: float | None
    """The differences between the two runs' inputs to it, up to there, added up."""
    threshold_distance: float | None
    """How far its recorded potential lay from the threshold."""
    verdict: Verdict
    """Whether rounding explains the difference."""
    reason: str
    """Why, and what to do."""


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
    neurons = list(_explain(graph, parting, inputs, potentials)) if parting else []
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


def _explain(
    graph: CsrGraph, parting: Parting, inputs: Mapping[str, Inputs], potentials: Recording | None
) -> Iterator[DifferingNeuron]:
    """`inputs` are by setting. A recording that ends before the runs part is as good as none."""
    recorded = {
        role: kept.columns(parting.neurons, parting.step)
        for role, kept in {**inputs, "potentials": potentials}.items()
        if kept and 0 <= parting.step < kept.steps
    }
    lacking = [role for role in ("inputs", "other_inputs", "potentials") if role not in recorded]
    differences = _input_differences(graph, parting, recorded)
    levels = recorded.get("potentials", np.full_like(differences[:1], np.nan))
    with np.errstate(invalid="ignore"):
        apart, spread = differences.sum(axis=0), np.ptp(levels, axis=0)
    distance = np.abs(levels[-1] - (graph.settings.threshold or 0))
    # Each input that differs can make the potential itself round the other way.
    last_place = 2 * FORMATS[graph.dtype].unit * np.abs(levels).max(axis=0)
    margin = apart + (np.count_nonzero(differences, axis=0) + 1) * last_place
    in_first = set(graph.spikes.at(parting.step).tolist())

    def judged(at: int, sums: int, run: str) -> tuple[Verdict, str]:
        silent = inputs.get("other_inputs" if run == "events" else "inputs")
        if silent and silent.shows_unrecorded_spike:
            return "not_rounding", "The other run's inputs show that spike: mend its recorder."
        if sums == 0:
            return "not_rounding", f"No sum into it until then depends on order. {_ELSEWHERE}"
        if apart[at] == 0:
            return "not_rounding", "Its inputs are equal so far. Look for another drive or seed."
        if lacking:
            wanted = ", ".join(f"`{role}`" for role in lacking)
            return "may_be_rounding", f"To tell, record {wanted} for steps 0 to {parting.step}."
        if any(recorded.faults for recorded in inputs.values()):
            return "may_be_rounding", "Correct what `outside_bound` reports first."
        if not distance[at] <= margin[at]:
            return "may_be_rounding", (
                f"Its inputs differ by {apart[at]:.2g}, but its potential lay {distance[at]:.2g} "
                "from the threshold. Record it before the reset, in the units of the inputs, or "
                "look for another drive or seed."
            )
        if not margin[at] < SMALL_SHARE * spread[at]:
            return "may_be_rounding", (
                f"Rounding may have moved its potential by {margin[at]:.2g}, which would explain "
                "almost any spike. Record runs in a wider dtype."
            )
        return "explained", "Its potential lay within the inputs' difference of the threshold."

    for at, (neuron, sums) in enumerate(_reorderable_sums(graph, parting).items()):
        run: Literal["events", "other_events"] = "events" if neuron in in_first else "other_events"
        verdict, reason = judged(at, sums, run)
        yield DifferingNeuron(
            neuron=graph.edges.targets.of(neuron),
            fires_in=run,
            order_sensitive_sums=sums,
            input_difference=finite(apart[at]),
            threshold_distance=finite(distance[at]),
            verdict=verdict,
            reason=reason,
        )


def _reorderable_sums(graph: CsrGraph, parting: Parting) -> dict[int, int]:
    """For each differing neuron, how many sums into it until then could depend on their order.

    A run that records its inputs sums them from zero. Any other may add each to the potential,
    and then two that meet are enough.
    """
    wanted = np.zeros(graph.edges.targets.count, np.bool_)
    wanted[parting.neurons] = True
    from_zero = graph.settings.inputs or graph.settings.other_inputs
    counts = np.zeros(len(wanted), np.int64)
    spikes = graph.scheduled(graph.spikes.before(parting.step))
    steps = np.unique(spikes.steps)
    for chunk in chunks(graph, spikes, steps[steps + graph.lag <= parting.step]):
        delivered = deliveries(graph, chunk.onto(wanted))
        sums = delivered.sums
        np.add.at(counts, delivered.targets, sums.order_sensitive if from_zero else sums.terms > 1)
    return {neuron: int(counts[neuron]) for neuron in parting.neurons.tolist()}


def _input_differences(graph: CsrGraph, parting: Parting, recorded: Mapping[str, Floats]) -> Floats:
    """Steps × differing neurons. They are NaN without both recordings."""
    neurons, step = parting.neurons, parting.step
    if not recorded.keys() >= {"inputs", "other_inputs"}:
        return np.full((1, len(neurons)), np.nan)
    with np.errstate(invalid="ignore"):
        differences = np.abs(recorded["inputs"] - recorded["other_inputs"])
    # With no delay, the differing spikes are themselves in the last row.
    differing = graph.scheduled(Spikes(np.full(len(neurons), step), neurons))
    differences[-1, np.isin(neurons, graph.arrivals(differing.at(step - graph.lag)).targets)] = 0
    return differences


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
