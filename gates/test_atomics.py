"""A scatter's outputs differ from their exact sums by rounding, and by nothing else."""

from typing import Any

import pytest

from pytest_labgates import Measurement
from pytest_labgates.atomics import (
    CsrGraph,
    check_bound,
    check_budget,
    check_divergence,
    check_graph,
)


@pytest.mark.gate("atomics.graph")
def test_graph_is_valid(csr_graph: CsrGraph) -> Measurement[Any]:
    """The edges, the spikes, the neuron table and the sign policy fit together."""
    return check_graph(csr_graph)


@pytest.mark.gate("atomics.bound", "atomics.bound_cuda")
def test_sums_stay_within_rounding(csr_graph: CsrGraph, device: str) -> Measurement[Any]:
    """Every target of every run lies within the rounding bound of its exact sum."""
    return check_bound(csr_graph, device)


@pytest.mark.gate("atomics.budget")
def test_rounding_stays_within_budget(csr_graph: CsrGraph) -> Measurement[Any]:
    """At no step can summation order move a target by more than `max_error`."""
    return check_budget(csr_graph)


@pytest.mark.gate("atomics.divergence")
def test_two_runs_part_only_through_rounding(csr_graph: CsrGraph) -> Measurement[Any]:
    """Two runs have the same spikes, or recorded inputs show that rounding made them differ."""
    return check_divergence(csr_graph)
