"""What spikes deliver, a few steps at a time so that memory stays flat, and each step's bound."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.spikes import Spikes
from pytest_labgates.atomics.numerics.floats import FORMATS, Floats, Integers, Mask, finite, rounded
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Sums
from pytest_labgates.core.declaration.rules import Count

CHUNK_EDGES = 2**17
STEP = np.dtype([("bound", np.float64), ("terms", np.int64), ("collisions", np.int64)])
"""A step's largest bound, its terms, and those of them that meet an earlier one."""
PROFILE_POINTS = 200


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


@dataclass(frozen=True)
class Profile:
    steps: list[int]
    """In each stretch of the run, the step with the largest bound."""
    bounds: list[float | None]
    """The bound at each of those steps."""


@dataclass(frozen=True)
class ScanEvidence:
    steps_scanned: Count
    """The steps at which a neuron fires."""
    profile: Profile
    """The bound over the run, for a picture."""


@dataclass(frozen=True)
class Scan:
    """For each step at which a neuron fires, a row of `STEP`."""

    steps: Integers
    rows: NDArray[Any]

    @property
    def bounds(self) -> Floats:
        return np.asarray(self.rows["bound"])

    def worst_first(self) -> Integers:
        """Among equal bounds, as when every sum is exact, the most contended step is the worst."""
        return np.lexsort((-self.rows["collisions"], -self.bounds))

    def hardest(self) -> list[int]:
        """The step with the largest bound, the busiest, and the one with most collisions."""
        busiest, most_contended = self.rows["terms"].argmax(), self.rows["collisions"].argmax()
        rows = [self.worst_first()[0], busiest, most_contended]
        return list(dict.fromkeys(self.steps[rows].tolist()))

    def evidence(self) -> ScanEvidence:
        stretches = np.array_split(np.arange(len(self.steps)), PROFILE_POINTS)
        peaks = [rows[self.bounds[rows].argmax()] for rows in stretches if len(rows)]
        profile = Profile(self.steps[peaks].tolist(), list(map(finite, self.bounds[peaks])))
        return ScanEvidence(len(self.steps), profile)

    def table(self) -> pa.Table:
        return pa.table({"step": self.steps} | {key: self.rows[key] for key in STEP.names or ()})


def scan_run(graph: CsrGraph) -> Scan:
    settings, steps = graph.settings, np.unique(graph.schedule.steps)
    is_plain = settings.weights is None and settings.ignore_index is None
    is_plain &= settings.reduce == "sum" and settings.accumulate in (None, graph.dtype)
    worst_of = _worst_of_additions if is_plain else _worst_of_reductions
    parts = [worst_of(graph, chunk) for chunk in chunks(graph, graph.schedule, steps)]
    return Scan(steps, np.concatenate([np.empty(0, STEP), *parts]))


def _worst_of_additions(graph: CsrGraph, chunk: Chunk) -> NDArray[Any]:
    """A row for each step, from compiled code that keeps no sum longer than its step."""
    from pytest_labgates.atomics.numerics import rounding

    count, format_ = graph.edges.targets.count, FORMATS[graph.dtype]
    terms = rounded(chunk.counts, graph.dtype, graph.scale)
    slots = np.full(count, rounding.NOBODY)
    table = np.empty(min(count, np.diff(chunk.offsets).max()), rounding.TALLY)
    rows = np.zeros(len(chunk.steps), STEP)
    for feature in terms.reshape(len(terms), graph.edges.features).T:
        column = np.ascontiguousarray(feature)
        rounding.scan_steps(chunk.offsets, chunk.targets, column, format_, slots, table, rows)
    return rows


def _worst_of_reductions(graph: CsrGraph, chunk: Chunk) -> NDArray[Any]:
    """The same rows with weights, a mean or a wider accumulator."""
    delivered = deliveries(graph, chunk)
    sums, row_of_sum = delivered.sums, chunk.steps.searchsorted(delivered.steps)
    rows = np.zeros(len(chunk.steps), STEP)
    np.maximum.at(rows["bound"], row_of_sum, sums.bound)
    np.add.at(rows["terms"], row_of_sum, sums.terms)
    np.add.at(rows["collisions"], row_of_sum, np.maximum(sums.terms - 1, 0))
    return rows
