"""The detail of the targets that a subject names in `focus`."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from pytest_labgates.atomics.inputs.csr_graph import Arrivals, CsrGraph
from pytest_labgates.atomics.inputs.names import UNKNOWN
from pytest_labgates.atomics.numerics.floats import Floats, finite
from pytest_labgates.atomics.runs.case import Case
from pytest_labgates.core.capping import capped
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.results import InputError


@dataclass(frozen=True, kw_only=True)
class Focus:
    """Everything that arrived at one target, and what came out. Null is not finite."""

    target: str
    """Its name."""
    target_neuron_idx: Count
    """Its position."""
    same_target_writes: Count
    """How many edges write to it."""
    incoming_source_neuron_idx: list[Count]
    """Their sources."""
    incoming_edge_ids: list[Count]
    """Their positions in the graph's file."""
    terms: list[float | None] = field(default_factory=list)
    """What each adds."""
    exact_sum: float | None = None
    """Their exact sum."""
    edge_order_sum: float | None = None
    """Their sum in float32, in the order of the file."""
    bound: float | None
    """The most that rounding can move the sum."""
    observed_min: float | None = None
    """The lowest output of the runs in the given order."""
    observed_max: float | None = None
    """The highest."""
    observed_unique_values: list[float | None]
    """Every distinct one."""
    incoming_effective_weights_mv: list[float | None]
    """The same as `terms`."""
    cpu_float64_sum_mv: float | None
    """The same as `exact_sum`."""
    cpu_edge_order_float32_sum_mv: float | None
    """The same as `edge_order_sum`."""
    observed_min_mv: float | None
    """The same as `observed_min`."""
    observed_max_mv: float | None
    """The same as `observed_max`."""


def focus_targets(graph: CsrGraph) -> list[int]:
    wanted, names = graph.settings.focus, graph.edges.targets
    targets: list[int] = names.positions(pa.array(map(str, wanted), pa.string())).tolist()
    if UNKNOWN in targets:
        raise InputError(
            "bad_focus",
            graph.name,
            f"has no neuron {wanted[targets.index(UNKNOWN)]!r} among its {names.count:,}. "
            "Correct `focus`, and name neurons as the graph does.",
        )
    return targets


def describe(graph: CsrGraph, arrivals: Arrivals, case: Case, target: int, seen: Floats) -> Focus:
    """`seen` holds the target's value in each run of the given order."""
    incoming = np.flatnonzero(arrivals.targets == target)
    edges, terms = arrivals.edges[incoming], case.scatter.terms[incoming]
    edge_ids = edges if graph.edges.stored_at is None else graph.edges.stored_at[edges]
    with np.errstate(over="ignore", invalid="ignore"):
        partial_sums = np.append(0, terms[edge_ids.argsort()]).cumsum(dtype=np.float32)
    listed_terms = [finite(term) for term in terms]
    exact_sum, edge_order_sum = finite(case.sums.high[target]), finite(partial_sums[-1])
    lowest, highest = finite(seen.min()), finite(seen.max())
    return Focus(
        target=graph.edges.target_name(target),
        target_neuron_idx=target,
        same_target_writes=len(incoming),
        incoming_source_neuron_idx=(graph.indptr.searchsorted(edges, "right") - 1).tolist(),
        incoming_edge_ids=edge_ids.tolist(),
        terms=listed_terms,
        exact_sum=exact_sum,
        edge_order_sum=edge_order_sum,
        bound=finite(case.sums.bound[target]),
        observed_min=lowest,
        observed_max=highest,
        observed_unique_values=[finite(value) for value in np.unique(seen)],
        incoming_effective_weights_mv=listed_terms,
        cpu_float64_sum_mv=exact_sum,
        cpu_edge_order_float32_sum_mv=edge_order_sum,
        observed_min_mv=lowest,
        observed_max_mv=highest,
    )


def shortened(detail: Focus) -> Focus:
    """The same with capped lists, for the report."""
    lists: dict[str, Any] = {
        key: capped(value) for key, value in vars(detail).items() if isinstance(value, list)
    }
    return dataclasses.replace(detail, **lists)
