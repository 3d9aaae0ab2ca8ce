"""`atomics.graph`: the arrays, the spikes, the neuron table and the sign policy fit together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.positions import joined
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement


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
    own_delays: bool
    """Whether each edge has a delay of its own."""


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
        own_delays=graph.edges.delays is not None,
    )
    findings = joined(graph.faults, [*_signed_twice(graph), *_emptiness(graph, evidence)])
    faults: Counter[str] = Counter()
    for table in findings.tables():
        counts = pc.value_counts(table["code"].cast("string")).to_pylist()
        faults.update({count["values"]: count["counts"] for count in counts})
    edges = evidence.edges - faults["index_out_of_range"] - faults["non_finite_weight"]
    spikes = evidence.spikes - faults["unknown_neuron"] - faults["duplicate_spike"]
    size = f"{counted(evidence.edges, 'edge')} onto {counted(evidence.targets, 'target')}"
    if graph.settings.events:
        size += f", {counted(evidence.spikes, 'spike')}"
    summary = f"{', '.join(faults) or 'no fault'} in {size}"
    return Measurement(summary, evidence, findings, sound=max(edges, 0) if spikes > 0 else 0)


def _emptiness(graph: CsrGraph, evidence: GraphEvidence) -> Iterator[Finding]:
    if evidence.edges == 0:
        message = "has no edge. Is it the right graph?"
        yield Finding.inconclusive("empty", graph.name, message, whole=True)
    if graph.settings.events and evidence.spikes == 0:
        message = "has no spike. Record a run in which some fire."
        yield Finding.inconclusive("empty", graph.run_name, message, whole=True)


def _signed_twice(graph: CsrGraph) -> Iterator[Finding]:
    if not graph.has_policy or graph.weights.min(initial=0) >= 0:
        return
    sources = graph.indptr.searchsorted(np.flatnonzero(graph.weights < 0), "right") - 1
    if np.isin(sources, np.flatnonzero(graph.signs < 0)).any():
        message = (
            "has negative weights that the sign policy makes positive, so inhibition would excite. "
            "Remove the policy if the weights already carry their signs."
        )
        yield Finding("signed_twice", graph.name, message, whole=True)
