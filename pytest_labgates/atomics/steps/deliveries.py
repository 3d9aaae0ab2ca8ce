"""What the spikes of many steps deliver, a few steps at a time so that memory stays flat."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.spikes import Spikes
from pytest_labgates.atomics.numerics.floats import Floats, Integers, Mask
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.sums import Sums

CHUNK_EDGES = 2**17


@dataclass(frozen=True)
class Chunk:
    """The spikes of `steps[i]` write the edges from `offsets[i]` to `offsets[i + 1]`."""

    steps: Integers
    offsets: Integers
    targets: Integers
    counts: Floats

    def onto(self, wanted: Mask) -> Chunk:
        """Only the edges onto the wanted targets."""
        edges = np.flatnonzero(wanted.take(self.targets))
        offsets = edges.searchsorted(self.offsets)
        return Chunk(self.steps, offsets, self.targets[edges], self.counts[edges])


@dataclass(frozen=True)
class Deliveries:
    """A sum for each target that is written at each step, in the order of the steps."""

    steps: Integers
    """The sums arrive `graph.lag` steps later."""
    targets: Integers
    sums: Sums


def chunks(
    graph: CsrGraph, spikes: Spikes, steps: Integers, most_steps: int = CHUNK_EDGES
) -> Iterator[Chunk]:
    """Whole steps of scheduled spikes, few enough to stay in the cache. `steps` are sorted."""
    chosen = np.isin(spikes.steps, steps)
    neurons = spikes.neurons[chosen]
    first_spikes = np.append(spikes.steps[chosen].searchsorted(steps), len(neurons))
    offsets = np.append(0, graph.degrees(neurons).cumsum())[first_spikes]
    by_edges = np.unique(offsets[:-1] // CHUNK_EDGES, return_index=True)[1]
    cuts = np.union1d(by_edges, np.arange(0, len(steps), most_steps)).tolist()
    for first, last in itertools.pairwise([*cuts, len(steps)]):
        arrivals = graph.arrivals(neurons[first_spikes[first] : first_spikes[last]])
        own_offsets = offsets[first : last + 1] - offsets[first]
        yield Chunk(steps[first:last], own_offsets, arrivals.targets, arrivals.counts)
        graph.lab.progress(last, len(steps), "steps")


def deliveries(graph: CsrGraph, chunk: Chunk) -> Deliveries:
    from pytest_labgates.atomics.numerics.rounding import number_pairs

    pairs, first_edges = number_pairs(chunk.offsets, chunk.targets, graph.edges.targets.count)
    scatter = graph.scatter(pairs, chunk.counts, rows=len(first_edges))
    features = scatter.features
    steps = chunk.steps.repeat(np.diff(first_edges.searchsorted(chunk.offsets)))
    targets = chunk.targets[first_edges, None] * features + np.arange(features)
    return Deliveries(steps.repeat(features), targets.ravel(), exact_sums(scatter))
