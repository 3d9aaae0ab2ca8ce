"""A subject's graph with its signs and spikes, and the edges that a set of spikes writes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.edge_table import read_edge_table
from pytest_labgates.atomics.edges import Edges, read_folder, read_npz, scatter_edges
from pytest_labgates.atomics.floats import Floats, Integers
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.atomics.signs import policy_and_scale, read_signs
from pytest_labgates.atomics.spikes import Spikes, read_spikes
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.arrays import read_npy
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


def open_graph(lab: Lab, settings: Settings) -> CsrGraph:
    """Read a subject. What is readable but invalid is kept in `faults`, for `atomics.graph`."""
    edges = _read_edges(lab, settings)
    policy, scale = policy_and_scale(lab, settings)
    count, faults = edges.sources.count, list(edges.faults)
    signs, spikes = np.ones(count), Spikes.all_at_once(count)
    if settings.neurons:
        signs, found = read_signs(lab.file(settings.neurons), settings.columns, policy, count)
        faults += found
    if settings.events:
        spikes, found = read_spikes(lab.file(settings.events), settings.columns, edges.sources)
        faults += found
    return CsrGraph(lab, settings, edges, signs, policy is not None, scale, spikes, faults)


def _read_edges(lab: Lab, settings: Settings) -> Edges:
    if settings.graph is None:
        index, values = (lab.file(path or "") for path in (settings.index, settings.values))
        return scatter_edges((read_npy(index), index.name), (read_npy(values), values.name))
    if os.path.isdir(lab.root / settings.graph):
        return read_folder(lab, settings.graph)
    file = lab.file(settings.graph)
    if file.suffix == ".npz":
        return read_npz(file)
    neurons = lab.file(settings.neurons) if settings.neurons else None
    return read_edge_table(file, settings.columns, neurons)
