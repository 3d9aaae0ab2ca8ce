"""A scatter's outputs differ from their exact sums by rounding, and by nothing else."""

import pytest

from pytest_labgates.atomics import (
    CsrGraph,
    check_bound,
    check_budget,
    check_divergence,
    check_graph,
)
from pytest_labgates.plugin.fixtures import Record


@pytest.mark.gate("atomics.graph")
def test_graph_is_valid(csr_graph: CsrGraph, record: Record) -> None:
    """The edges, the spikes, the neuron table and the sign policy fit together."""
    graph = record(check_graph(csr_graph))
    assert graph.valid
    assert graph.edges > 0


@pytest.mark.gate("atomics.bound", "atomics.bound_cuda")
def test_sums_stay_within_rounding(csr_graph: CsrGraph, device: str, record: Record) -> None:
    """Every target of every run lies within the rounding bound of its exact sum."""
    runs = record(check_bound(csr_graph, device))
    assert runs.targets_outside_bound == runs.targets_miscounted == 0
    assert runs.targets_with_multiple_concurrent_writes > 0
    assert runs.power.blind == runs.targets_that_can_overflow == 0
    assert runs.power.wrong_output_that_passes is None
    if runs.require_deterministic:
        assert runs.varying_targets == 0


@pytest.mark.gate("atomics.budget")
def test_rounding_stays_within_budget(csr_graph: CsrGraph, record: Record) -> None:
    """At no step can summation order move a target by more than `max_error`."""
    run = record(check_budget(csr_graph))
    assert run.max_bound <= run.max_error
    assert run.steps_that_can_overflow == 0


@pytest.mark.gate("atomics.divergence")
def test_two_runs_part_only_through_rounding(csr_graph: CsrGraph, record: Record) -> None:
    """Two runs have the same spikes, or recorded inputs show that rounding made them differ."""
    runs = record(check_divergence(csr_graph))
    assert runs.shared_spikes > 0
    assert runs.unexplained_neurons == runs.inputs_outside_bound == 0
