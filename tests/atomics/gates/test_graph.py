"""`atomics.graph` names each fault and its place, and nothing else runs on an invalid graph."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_labgates.atomics import check_bound, check_budget, check_graph
from tests.atomics.reading import codes, places, refused, reported

POLICY = {"neurotransmitter_sign": {"ach": 1, "gaba": -1}}
NEURONS = "name,neurotransmitter\na,ach\nb,{}\nc,gaba"


def assert_invalid(graph, expected):
    judged = check_graph(graph)
    assert (judged.status, places(judged)) == ("fail", expected)
    assert expected[0][0] in judged.summary
    for check in (check_bound, check_budget):
        with refused("blocked", "atomics.graph"):
            check(graph)


def test_a_sound_graph_passes(opened, csr):
    events = "step,neuron_idx\n3,0\n0,0\n3,2"
    graph = opened(graph=csr(), events=events, neurons=NEURONS.format("ach"), sign_policy=POLICY)
    judged = check_graph(graph)
    assert (judged.findings, graph.signs.tolist()) == ([], [1, 1, -1])
    assert (graph.spikes.steps.tolist(), graph.spikes.neurons.tolist()) == ([0, 3, 3], [0, 0, 2])
    evidence = reported(judged, "graph")
    assert [evidence[key] for key in ("edges", "spikes", "steps")] == [4, 3, 2]


@pytest.mark.parametrize(
    ("arrays", "code", "where"),
    [
        ({"indptr": [0, 3, 2, 4]}, "indptr_not_monotone", "indptr.npy entry 2"),
        ({"indptr": np.uint64([0, 3, 2, 4])}, "indptr_not_monotone", "indptr.npy entry 2"),
        ({"indptr": [1, 2, 3, 4]}, "length_mismatch", "indptr.npy"),
        ({"indptr": [0, 2, 3, 5]}, "length_mismatch", "indptr.npy"),
        ({"indptr": [0, 2, 3, 3]}, "length_mismatch", "indptr.npy"),
        ({"weights": [1, 2, 3]}, "length_mismatch", "weights.npy"),
        ({"indices": [1, 2, 3, 2]}, "index_out_of_range", "indices.npy edge 2"),
        ({"indices": [1, -1, 2, 2]}, "index_out_of_range", "indices.npy edge 1"),
        ({"weights": [1, 2, 3, np.nan]}, "non_finite_weight", "weights.npy edge 3"),
        ({"weights": [-np.inf, 2, 3, 4]}, "non_finite_weight", "weights.npy edge 0"),
    ],
)
def test_faults_in_the_arrays(opened, csr, arrays, code, where):
    assert_invalid(opened(graph=csr(**arrays), max_error=1), [(code, f"csr/csr-{where}")])


@pytest.mark.parametrize(
    ("subject", "code", "where"),
    [
        ({"events": "step,neuron\n1,2\n0,2\n\n1,2"}, "duplicate_spike", "events.csv:5"),
        ({"events": "step,neuron\n0,0\n0,3"}, "unknown_neuron", "events.csv:3"),
        ({"events": "step,neuron\n0,-1"}, "unknown_neuron", "events.csv:2"),
        ({"neurons": "name\na\nb"}, "metadata_length", "neurons.csv"),
        ({"neurons": "name\na\nb\nc\nd"}, "metadata_length", "neurons.csv"),
        ({"graph": "pre,post,weight\n0,1,1\n0,-2,1"}, "index_out_of_range", "graph.csv:3"),
        ({"graph": "pre,post,weight\n-1,9999999999,1"}, "index_out_of_range", "graph.csv:2"),
        ({"graph": "pre,post,weight\n1,0,1\n0,1,"}, "non_finite_weight", "graph.csv:3"),
    ],
)
def test_faults_in_the_tables(opened, csr, subject, code, where):
    assert_invalid(opened(**{"graph": csr(), "max_error": 1} | subject), [(code, where)])


@pytest.mark.parametrize(
    ("edge", "neurons", "code", "where"),
    [
        ("a,c", "name\na\nb", "index_out_of_range", "graph.csv:2"),
        ("0,2", "name\na\nb", "index_out_of_range", "graph.csv:2"),
        ("5,7", "id\n5\n7\n5", "duplicate_neuron", "neurons.csv:4"),
    ],
)
def test_an_edge_table_must_fit_its_neuron_table(opened, edge, neurons, code, where):
    graph = opened(graph=f"pre,post,weight\n{edge},1", neurons=neurons, max_error=1)
    assert_invalid(graph, [(code, where)])


@pytest.mark.parametrize(
    ("transmitter", "key"),
    [
        ("Dopamine", "neurotransmitter_sign.dopamine"),
        ("", "unknown_sign"),
        ("unclear", "unclear_s"),
    ],
)
def test_a_transmitter_with_no_sign_fails_though_it_never_fires(opened, csr, transmitter, key):
    subject = {"neurons": NEURONS.format(transmitter), "events": "step,neuron\n0,0"}
    graph = opened(graph=csr(), sign_policy=POLICY, max_error=1, **subject)
    assert_invalid(graph, [("unsigned_transmitter", "neurons.csv:3")])
    assert key in graph.faults[0].message


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize(
    ("changes", "code", "where"),
    [
        ({"indices": [0, 2]}, "index_out_of_range", "g.npz indices edge 1"),
        ({"indptr": [0, 2]}, "length_mismatch", "g.npz indptr"),
    ],
)
def test_faults_in_an_npz(opened, lab, layout, changes, code, where):
    arrays = {"indptr": [0, 1, 2], "indices": [0, 1], "data": [1, 1], "shape": [2, 2]} | changes
    np.savez(lab / "g.npz", format=layout.encode(), **arrays)
    assert_invalid(opened(graph="g.npz", max_error=1), [(code, where)])


def test_faults_at_both_ends_of_a_coo_matrix(opened, lab):
    np.savez(lab / "g.npz", format="coo", row=[5, 0], col=[0, -1], data=[1, np.inf], shape=[2, 2])
    expected = [
        ("non_finite_weight", "g.npz data edge 1"),
        ("index_out_of_range", "g.npz col edge 1"),
        ("index_out_of_range", "g.npz row edge 0"),
    ]
    assert_invalid(opened(graph="g.npz", max_error=1), expected)


def test_faults_in_a_scatter(opened):
    graph = opened(index=np.array([0, -1]), values=np.array([[1, np.nan], [1, 1]]), max_error=1)
    expected = [
        ("non_finite_weight", "values.npy edge 0"),
        ("index_out_of_range", "index.npy edge 1"),
    ]
    assert_invalid(graph, expected)


def test_each_of_many_faults_has_its_place(opened, csr):
    judged = check_graph(opened(graph=csr([0, 1000], [7] * 1000, [1] * 1000)))
    expected = [f"csr/csr-indices.npy edge {edge}" for edge in range(1000)]
    assert [finding.where for finding in judged.findings] == expected


@pytest.mark.parametrize(("transmitter", "found"), [("gaba", ["signed_twice"]), ("ach", [])])
def test_inhibition_that_is_signed_twice_fails(opened, csr, transmitter, found):
    subject = {"graph": csr(weights=[1, 1, -1, 1]), "neurons": NEURONS.format(transmitter)}
    assert codes(check_graph(opened(**subject))) == []
    judged = check_graph(opened(**subject, sign_policy=POLICY))
    assert (judged.status, codes(judged)) == ("fail" if found else "pass", found)


small = st.lists(st.integers(-1, 4), max_size=4)


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(small, small, st.integers(0, 1))
def test_only_arrays_that_can_be_walked_safely_are_valid(opened, csr, inner, indices, extra):
    """Compiled code checks no bounds, so validation alone stands between it and a bad file."""
    indptr = [0, *inner, len(indices)][extra:]
    graph = opened(graph=csr(indptr, np.array(indices, int), np.ones(len(indices))), max_error=9)
    walkable = indptr[0] == 0 and indptr == sorted(indptr)
    assert (not graph.faults) == (walkable and all(0 <= i < len(indptr) - 1 for i in indices))
    if not graph.faults:
        assert check_budget(graph).status == ("pass" if indices else "inconclusive")
