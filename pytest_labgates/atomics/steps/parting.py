"""Where the spikes of two runs first differ, and what those neurons had received until then."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.spikes import Spikes
from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.atomics.steps.deliveries import chunks, deliveries


@dataclass(frozen=True)
class Parting:
    """The first step with a difference, and the neurons that fire there in only one run."""

    step: int
    neurons: Integers
    last_cause: int
    """The last step whose spikes can have caused it. Until then both runs have the same spikes."""


@dataclass
class History:
    """The sums into one neuron until the runs part. Steps are those of the spikes."""

    neuron: int
    last_step: int | None = None
    """The last that delivered a term."""
    sensitive_sums: int = 0
    first_sensitive_step: int | None = None
    first_sensitive_bound: float = 0.0


def first_difference(graph: CsrGraph) -> Parting | None:
    """None if there is no second run, or if it has the same spikes, in whatever order."""
    one, other = graph.spikes, graph.other_spikes
    if other is None:
        return None
    first, second = _in_order(one), _in_order(other)
    common = min(len(first), len(second))
    differing = np.flatnonzero((first[:common] != second[:common]).any(axis=1))
    at = differing[0] if len(differing) else common
    if at == len(first) == len(second):
        return None
    step = min(int(spikes[at, 0]) for spikes in (first, second) if at < len(spikes))
    # Even with no delay, a spike cannot cause one of its own step.
    last_cause = step - max(graph.settings.delay or 0, 1)
    return Parting(step, np.setxor1d(one.at(step), other.at(step)), last_cause)


def histories(graph: CsrGraph, parting: Parting) -> list[History]:
    found = {neuron: History(neuron) for neuron in parting.neurons.tolist()}
    wanted = np.zeros(graph.edges.targets.count, np.bool_)
    wanted[parting.neurons] = True
    steps = np.unique(graph.spikes.steps)
    for chunk in chunks(graph, steps[steps <= parting.last_cause]):
        delivered = deliveries(graph, chunk.onto(wanted))
        steps_of, targets, sums = delivered.steps, delivered.targets, delivered.sums
        latest_first = np.flatnonzero(sums.terms)[::-1]
        _, lasts = np.unique(targets[latest_first], return_index=True)
        for at in latest_first[lasts]:
            found[targets[at]].last_step = int(steps_of[at])
        sensitive = np.flatnonzero(sums.order_sensitive)
        _, firsts, counts = np.unique(targets[sensitive], return_index=True, return_counts=True)
        for at, count in zip(sensitive[firsts], counts.tolist(), strict=True):
            history = found[targets[at]]
            history.sensitive_sums += count
            if history.first_sensitive_step is None:
                history.first_sensitive_step = int(steps_of[at])
                history.first_sensitive_bound = float(sums.bound[at])
    return list(found.values())


def _in_order(spikes: Spikes) -> Integers:
    """Rows of a step and a neuron, sorted by both."""
    order = np.lexsort((spikes.neurons, spikes.steps))
    return np.column_stack([spikes.steps[order], spikes.neurons[order]])
