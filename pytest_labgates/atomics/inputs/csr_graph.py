"""A subject's graph with its signs and spikes, and the edges that a set of spikes writes."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs import shapes
from pytest_labgates.atomics.inputs.edge_table import read_edge_table
from pytest_labgates.atomics.inputs.edges import Edges, read_folder, read_npz, scatter_edges
from pytest_labgates.atomics.inputs.positions import Positions, non_finite
from pytest_labgates.atomics.inputs.signs import policy_and_scale, read_signs
from pytest_labgates.atomics.inputs.spikes import Spikes, has_trials, read_spikes
from pytest_labgates.atomics.numerics.floats import Floats, Integers, rounded
from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.tensors import read_tensor
from pytest_labgates.core.results import Finding, InputError


@dataclass(frozen=True)
class Arrivals:
    """The edges of some neurons, neuron by neuron. `counts` are signed, and not yet scaled."""

    edges: Integers
    targets: Integers
    counts: Floats


@dataclass(frozen=True)
class CsrGraph:
    """A graph as it was read, valid or not.

    Public: `settings`, `indptr`, `indices`, `weights`, `signs`, `spikes` and `faults`.
    """

    lab: Lab
    settings: Settings
    edges: Edges
    signs: Floats
    has_policy: bool
    scale: float
    spikes: Spikes
    faults: Sequence[Finding]
    other_spikes: Spikes | None = None

    @property
    def indptr(self) -> Integers:
        return self.edges.indptr

    @property
    def indices(self) -> NDArray[Any]:
        return self.edges.indices

    @property
    def weights(self) -> NDArray[Any]:
        return self.edges.weights

    @property
    def name(self) -> str:
        return self.lab.name(self.settings.graph or self.settings.index or "")

    @property
    def run_name(self) -> str:
        """The file of the spikes, or with none, of the edges."""
        return self.lab.name(self.settings.events) if self.settings.events else self.name

    @property
    def is_recurrent(self) -> bool:
        """Whether the neurons that fire are also those that receive."""
        return self.edges.sources.count == self.edges.targets.count

    @property
    def adds_plainly(self) -> bool:
        """Whether there are no weights, no mean and no wider accumulator."""
        settings = self.settings
        is_wider = settings.accumulate not in (None, settings.dtype)
        return settings.weights is None and settings.reduce == "sum" and not is_wider

    def require_valid(self) -> None:
        """Compiled code trusts the indices, and a bound on a wrong graph would prove nothing."""
        if self.faults:
            fault = self.faults[0]
            message = f"makes the graph invalid ({fault.code}). Correct what atomics.graph reports."
            raise InputError("invalid_graph", fault.where, message)

    def degrees(self, neurons: Integers) -> Integers:
        return self.indptr[neurons + 1] - self.indptr[neurons]

    def arrivals(self, neurons: Integers) -> Arrivals:
        degrees = self.degrees(neurons)
        edges = (self.indptr[neurons] - (degrees.cumsum() - degrees)).repeat(degrees)
        edges += np.arange(len(edges))
        counts = self.weights.take(edges, axis=0).astype(np.float64, copy=False)
        if self.has_policy:
            counts *= self.signs[neurons].repeat(degrees)
        return Arrivals(edges, self.indices.take(edges).astype(np.int64, copy=False), counts)

    def scatter(self, index: Integers, counts: Floats, rows: int) -> Scatter:
        """The scatter of some arrivals' counts, scaled as a simulator scales them."""
        settings, values, factors = self.settings, counts, self.edges.factors
        if self.scale != 1:
            is_double = "float64" in (settings.dtype, settings.accumulate)
            values = rounded(counts, "float64" if is_double else "float32", self.scale)
        return Scatter(
            index,
            values,
            rows,
            settings.dtype,
            weights=None if factors is None else factors.astype(np.float64),
            accumulate=settings.accumulate,
            reduce=settings.reduce,
        )


def open_graph(lab: Lab, settings: Settings) -> CsrGraph:
    """Read a subject. What is readable but invalid is kept in `faults`, for `atomics.graph`."""
    edges = _read_edges(lab, settings)
    policy, scale = policy_and_scale(lab, settings)
    count, faults = edges.sources.count, list(edges.faults)
    signs = np.ones(count)
    if settings.neurons:
        signs, found = read_signs(lab.file(settings.neurons), settings.columns, policy, count)
        faults += found
    files = [lab.file(path) for path in (settings.events, settings.other_events) if path]
    runs = []
    for file in files:
        run, found = read_spikes(file, settings, edges.sources)
        runs.append(run)
        faults += found
    if settings.trial is not None and not any(has_trials(file, settings) for file in files):
        message = "has no column `trial`. Remove the setting, or name it as `columns.trial`."
        raise InputError("missing_column", files[0].name, message)
    return CsrGraph(
        lab=lab,
        settings=settings,
        edges=edges,
        signs=signs,
        has_policy=policy is not None,
        scale=scale,
        spikes=runs[0] if runs else Spikes.all_at_once(count),
        faults=faults,
        other_spikes=runs[1] if settings.other_events else None,
    )


def _read_edges(lab: Lab, settings: Settings) -> Edges:
    if settings.graph is None:
        return _read_scatter(lab, settings)
    if os.path.isdir(lab.root / settings.graph):
        return read_folder(lab, settings.graph)
    file = lab.file(settings.graph)
    if file.suffix == ".npz":
        return read_npz(file)
    neurons = lab.file(settings.neurons) if settings.neurons else None
    return read_edge_table(file, settings.columns, neurons)


def _read_scatter(lab: Lab, settings: Settings) -> Edges:
    """All the batches of a batched index add into the same rows."""
    index_file, values_file = lab.file(settings.index or ""), lab.file(settings.values or "")
    values = read_tensor(values_file, "values").values
    index = shapes.unexpanded(read_tensor(index_file, "index").values, values.shape)
    if index.ndim > 1:
        shapes.check_batched(index.shape, values.shape, index_file.name)
    edges = scatter_edges(
        (shapes.flat(index, index.ndim), index_file.name),
        (shapes.flat(values, index.ndim), values_file.name),
    )
    if settings.weights is None:
        return edges
    file = lab.file(settings.weights)
    stored = read_tensor(file, "weights").values
    factors = shapes.flat_weights(stored, values.shape, index.ndim, file.name)
    faults = [*edges.faults, *non_finite(factors, Positions.of_array(file.name, "edge"))]
    return dataclasses.replace(edges, factors=factors, faults=faults)
