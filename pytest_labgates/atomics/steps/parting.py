"""Where the spikes of two runs first differ, what led there, and the spikes around it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.spikes import Spikes
from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.atomics.steps.scan import chunks, deliveries
from pytest_labgates.core.capping import LIST_CAP

STEPS_AROUND = 20


@dataclass(frozen=True)
class Parting:
    """The first step with a difference, and the neurons that fire there in only one run."""

    step: int
    neurons: Integers
    later_differences: int
    """The spikes after that step which only one run has."""


def first_difference(one: Spikes, other: Spikes) -> Parting | None:
    """None if the runs have the same spikes, in whatever order."""
    steps, neurons = np.append(one.steps, other.steps), np.append(one.neurons, other.neurons)
    order = np.lexsort((neurons, steps))
    steps, neurons = steps[order], neurons[order]
    pairs = np.flatnonzero((np.diff(steps) == 0) & (np.diff(neurons) == 0))
    alone = np.ones(len(steps), np.bool_)
    alone[pairs] = alone[pairs + 1] = False
    if not alone.any():
        return None
    step = int(steps[alone][0])
    return Parting(step, neurons[alone & (steps == step)], int((alone & (steps > step)).sum()))


def reorderable_sums(graph: CsrGraph, parting: Parting) -> dict[int, int]:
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


def raster(graph: CsrGraph, other: Spikes, parting: Parting) -> Raster:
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
