"""Two runs differ by rounding, and by nothing else."""

from typing import Any

import pytest

from pytest_labgates import Measurement
from pytest_labgates.atomics import (
    CsrGraph,
    Function,
    check_bound,
    check_budget,
    check_divergence,
    check_function,
    check_graph,
)


@pytest.mark.gate("atomics.graph")
def test_graph_is_valid(csr_graph: CsrGraph) -> Measurement[Any]:
    """The edges, the spikes, the neuron table and the sign policy fit together."""
    return check_graph(csr_graph)


@pytest.mark.gate("atomics.bound", "atomics.bound_cuda")
def test_sums_stay_within_rounding(csr_graph: CsrGraph, device: str) -> Measurement[Any]:
    """Every output lies within the rounding bound of its exact sum, and no update is lost."""
    return check_bound(csr_graph, device)


@pytest.mark.gate("atomics.budget")
def test_rounding_stays_within_budget(csr_graph: CsrGraph) -> Measurement[Any]:
    """At no step can summation order move a target by more than `max_error`."""
    return check_budget(csr_graph)


@pytest.mark.gate("atomics.divergence")
def test_two_runs_part_only_through_rounding(csr_graph: CsrGraph) -> Measurement[Any]:
    """Two runs have the same spikes, or their recordings show that rounding made them differ."""
    return check_divergence(csr_graph)


@pytest.mark.gate("atomics.repeatable", "atomics.repeatable_cuda")
def test_a_step_repeats(csr_graph: Function, device: str) -> Measurement[Any]:
    """From the same seeds and state, every torch operation of a step gives the same bits."""
    return check_function(csr_graph, device)
