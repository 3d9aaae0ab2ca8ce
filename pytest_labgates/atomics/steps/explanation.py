"""Decide, for each neuron at which two runs part, whether rounding is shown to explain that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.spikes import Parting, Spikes
from pytest_labgates.atomics.numerics.floats import FORMATS, Floats, finite
from pytest_labgates.atomics.steps.recording import Inputs, Recording
from pytest_labgates.atomics.steps.scan import chunks, deliveries
from pytest_labgates.core.declaration.rules import Count

Verdict = Literal["explained", "may_be_rounding", "not_rounding"]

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


def explain(
    graph: CsrGraph, parting: Parting, inputs: Mapping[str, Inputs], potentials: Recording | None
) -> Iterator[DifferingNeuron]:
    """`inputs` are by setting. A recording that ends before the runs part is as good as none."""
    given = {**inputs, "potentials": potentials}
    recordings = {role: kept for role, kept in given.items() if kept and kept.steps > parting.step}
    lacking = [role for role in ("inputs", "other_inputs", "potentials") if role not in recordings]
    apart, differing_steps = _input_differences(graph, parting, recordings)
    distance, largest, spread = _potentials(graph, parting, recordings.get("potentials"))
    # Each input that differs can make the potential itself round the other way.
    margin = apart + (differing_steps + 1) * 2 * FORMATS[graph.dtype].unit * largest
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


def _input_differences(
    graph: CsrGraph, parting: Parting, recordings: Mapping[str, Recording]
) -> tuple[Floats, Floats]:
    """By neuron: their total size, which is NaN without both recordings, and their number."""
    neurons, step = parting.neurons, parting.step
    total, count = np.zeros((2, len(neurons)))
    if not recordings.keys() >= {"inputs", "other_inputs"}:
        return total + np.nan, count
    # With no delay, the differing spikes are themselves in the last row.
    differing = graph.scheduled(Spikes(np.full(len(neurons), step), neurons))
    reached = np.isin(neurons, graph.arrivals(differing.at(step - graph.lag)).targets)
    one, other = (recordings[role].columns(neurons, step) for role in ("inputs", "other_inputs"))
    rows_left = step + 1
    for first, second in zip(one, other, strict=True):
        with np.errstate(invalid="ignore"):
            differences = np.abs(first - second)
        if (rows_left := rows_left - len(differences)) == 0:
            differences[-1, reached] = 0
        total += differences.sum(axis=0)
        count += np.count_nonzero(differences, axis=0)
    return total, count


def _potentials(
    graph: CsrGraph, parting: Parting, recording: Recording | None
) -> tuple[Floats, Floats, Floats]:
    """By neuron: its last distance from the threshold, its largest size, and its range."""
    low = high = last = np.full(len(parting.neurons), np.nan)
    for rows in recording.columns(parting.neurons, parting.step) if recording else ():
        low, high, last = np.fmin(low, rows.min(axis=0)), np.fmax(high, rows.max(axis=0)), rows[-1]
    distance = np.abs(last - (graph.settings.threshold or 0))
    return distance, np.maximum(np.abs(low), np.abs(high)), high - low
