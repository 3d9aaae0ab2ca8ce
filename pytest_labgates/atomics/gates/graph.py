"""`atomics.graph`: the arrays, the spikes, the neuron table and the sign policy fit together."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement

_EDGE_FAULTS = ("index_out_of_range", "non_finite_weight")
_SPIKE_FAULTS = ("unknown_neuron", "duplicate_spike")


@dataclass(frozen=True)
class GraphEvidence:
    sources: Count
    """The neurons that can fire. A scatter has one source."""
    targets: Count
    """The rows that can be written."""
    edges: Count
    """Duplicates count apart."""
    spikes: Count
    """Those of `events`, or one for each source."""
    steps: Count
    """The steps that have a spike."""
    signs_from: Literal["policy", "weights"]
    """Where a term gets its sign."""
    weight_scale: float
    """What each weight is multiplied by."""
    valid: bool
    """Whether no fault was found."""


def check_graph(graph: CsrGraph) -> Measurement[GraphEvidence]:
    """Report what reading the graph found. An empty one is no evidence of anything."""
    evidence = GraphEvidence(
        sources=graph.edges.sources.count,
        targets=graph.edges.targets.count,
        edges=len(graph.indices),
        spikes=len(graph.spikes.steps),
        steps=len(np.unique(graph.spikes.steps)),
        signs_from="policy" if graph.has_policy else "weights",
        weight_scale=graph.scale,
        valid=not graph.faults,
    )
    size = f"{counted(evidence.edges, 'edge')} onto {counted(evidence.targets, 'target')}"
    if graph.settings.events:
        size += f", {counted(evidence.spikes, 'spike')}"
    verdict = ", ".join(dict.fromkeys(fault.code for fault in graph.faults)) or "no fault"

    def remainder(waived: Waived) -> Remainder[GraphEvidence]:
        rest = dataclasses.replace(
            evidence,
            edges=max(evidence.edges - waived.count_of(_EDGE_FAULTS), 0),
            spikes=max(evidence.spikes - waived.count_of(_SPIKE_FAULTS), 0),
            valid=all(waived.covers(fault) for fault in graph.faults),
        )
        return Remainder(rest, rest.edges, list(_emptiness(graph, rest)))

    findings = [*graph.faults, *_emptiness(graph, evidence), *_warnings(graph)]
    return Measurement(f"{verdict} in {size}", evidence, findings, remainder=remainder)


def _emptiness(graph: CsrGraph, evidence: GraphEvidence) -> Iterator[Finding]:
    if evidence.edges == 0:
        message = "has no edge. Is it the right graph?"
        yield Finding("empty", graph.name, message, Status.INCONCLUSIVE, whole=True)
    if graph.settings.events and evidence.spikes == 0:
        message = "has no spike. Record a run in which some fire."
        yield Finding("empty", graph.run_name, message, Status.INCONCLUSIVE, whole=True)


def _warnings(graph: CsrGraph) -> Iterator[Finding]:
    if graph.has_policy and graph.weights.min(initial=0) < 0:
        yield Finding.warning(
            "signed_twice",
            graph.name,
            "has negative weights, which the sign policy signs again. Remove the policy if the "
            "weights already carry their signs.",
        )
    if graph.settings.dt_s is not None and _look_like_milliseconds(graph.spikes.steps):
        yield Finding.warning(
            "coarse_times",
            graph.run_name,
            "has spikes only at multiples of 1,000 steps. If its times are in milliseconds, "
            "save them in seconds.",
        )


def _look_like_milliseconds(steps: Integers) -> bool:
    """Milliseconds that are read as seconds are on the grid, at every thousandth step."""
    return not (steps % 1000).any() and len(np.unique(steps)) >= 3
