"""A waiver covers the target or the step that it names, and what is left must pass by itself."""

import numpy as np
import pytest

from pytest_labgates.atomics import check_bound, check_budget, check_divergence, check_graph
from pytest_labgates.core.verdict import decide
from tests.atomics.reading import table, waiver

NEURONS = 12


def ruled(measurement, *waivers):
    return decide(measurement, [waiver(**keys) for keys in waivers])


def bad_edges(opened, csr, chosen):
    indices = np.zeros(NEURONS, int)
    indices[chosen] = 5
    graph = opened(graph=csr([0, NEURONS], indices, np.ones(NEURONS)))
    return check_graph(graph), "csr/csr-indices.npy edge {}"


def unsigned_neurons(opened, csr, chosen):
    names = ["dopamine" if neuron in chosen else "gaba" for neuron in range(NEURONS)]
    neurons = "\n".join(["neurotransmitter", *names])
    folder = csr(range(NEURONS + 1), [0] * NEURONS, [1] * NEURONS)
    graph = opened(
        graph=folder, neurons=neurons, sign_policy={"neurotransmitter_sign": {"gaba": 1}}
    )
    return check_graph(graph), [f"neurons.csv:{neuron + 2}" for neuron in chosen]


def wrong_targets(opened, csr, chosen):
    recorded = np.full(NEURONS, 3, "f4")
    recorded[chosen] = 2
    index = np.arange(3 * NEURONS) % NEURONS
    graph = opened(index=index, values=np.ones(3 * NEURONS), recorded=recorded)
    return check_bound(graph), "recorded.npy target {}"


def varying_targets(opened, csr, chosen):
    recorded = np.full((2, NEURONS), 2**24 + 2, "f4")
    recorded[1, chosen] = 2**24
    scatter = {"index": np.arange(NEURONS).repeat(3), "values": np.tile([2**24, 1, 1], NEURONS)}
    graph = opened(**scatter, recorded=recorded, require_deterministic=True)
    return check_bound(graph), "* target {}"


def overflowing_targets(opened, csr, chosen):
    values = np.ones(NEURONS)
    values[chosen] = 6e4
    scatter = {"index": np.arange(NEURONS).repeat(2), "values": values.repeat(2)}
    graph = opened(**scatter, recorded=np.full(NEURONS, 2, "f2"), dtype="float16")
    return check_bound(graph), "index.npy target {}"


def steps_over_budget(opened, csr, chosen):
    spikes = [(step, 0) for step in range(NEURONS)] + [(step, 1) for step in chosen]
    graph = opened(graph="pre,post,weight\n0,2,0.1\n1,2,0.7", events=table(spikes), max_error=0)
    return check_budget(graph), "events.csv step {} *"


def targets_over_budget(opened, csr, chosen):
    values = np.ones((NEURONS, 2), "f4")
    values[chosen, 0] = 0.1
    graph = opened(index=np.arange(NEURONS).repeat(2), values=values.ravel(), max_error=0)
    return check_budget(graph), "* target {}"


def differing_neurons(opened, csr, chosen):
    runs = {"events": table([(0, 0)]), "other_events": table([(0, 0), *((7, n) for n in chosen)])}
    return check_divergence(opened(graph=f"pre,post,weight\n0,{NEURONS},1", **runs)), "* neuron {}"


def wrong_inputs(opened, csr, chosen):
    inputs = np.zeros((NEURONS, 2), "f4")
    inputs[0, 1] = 1
    inputs[chosen, 0] = 1
    runs = {"events": table([(0, 0)]), "other_events": table([(0, 0)]), "other_inputs": inputs}
    graph = opened(graph="pre,post,weight\n0,1,1", **runs, delay=0)
    return check_divergence(graph), "other_inputs.npy step {} *"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "plant",
    [
        bad_edges,
        unsigned_neurons,
        wrong_targets,
        varying_targets,
        overflowing_targets,
        steps_over_budget,
        targets_over_budget,
        differing_neurons,
        wrong_inputs,
    ],
)
def test_a_result_is_red_until_every_fault_is_waived(opened, csr, plant, seed):
    chosen = np.random.default_rng(seed).permutation(NEURONS)[: 2 + 4 * (seed % 2)].tolist()
    judged, places = plant(opened, csr, chosen)
    if isinstance(places, str):
        places = [places.format(position) for position in chosen]
    waivers = [{"where": place} for place in places]
    for left_out in range(len(waivers)):
        assert ruled(judged, *waivers[:left_out], *waivers[left_out + 1 :]).status.red
    assert ruled(judged, *waivers).status == "waived"


def test_waiving_every_collision_leaves_nothing_proven(opened):
    scatter = {"index": np.array([0, 0, 1]), "values": np.ones(3)}
    for recorded in ([1, 1], [1, 0]):
        judged = check_bound(opened(**scatter, recorded=np.float32(recorded)))
        ruling = ruled(judged, {"code": "outside_bound"})
        assert (ruling.status, ruling.standing[0].code) == ("inconclusive", "nothing_left")


@pytest.mark.parametrize(
    ("plant", "where"),
    [
        (bad_edges, "csr/csr-indices.npy"),
        (wrong_targets, "recorded.npy"),
        (overflowing_targets, "index.npy"),
        (steps_over_budget, "events.csv"),
        (differing_neurons, "other_events.csv"),
        (wrong_inputs, "other_inputs.npy"),
    ],
)
def test_a_waiver_may_name_the_file(opened, csr, plant, where):
    assert ruled(plant(opened, csr, [1, 2])[0], {"where": where}).status == "waived"


def test_waiving_every_edge_or_spike_or_sum_leaves_nothing_proven(opened, csr):
    spikes = check_graph(opened(graph="pre,post,weight\n0,1,1", events=table([(0, 9)])))
    for judged in (
        spikes,
        bad_edges(opened, csr, range(NEURONS))[0],
        targets_over_budget(opened, csr, range(NEURONS))[0],
    ):
        assert ruled(judged, {"code": judged.findings[0].code}).status == "inconclusive"


@pytest.mark.parametrize("longer", ["events", "other_events"])
def test_waiving_the_first_difference_hides_no_later_one(opened, longer):
    shared = [(0, 0), (12, 0)]
    runs = dict.fromkeys(["events", "other_events"], table(shared))
    runs[longer] = table([*shared, (7, 1), (9, 2)])
    judged = check_divergence(opened(graph="pre,post,weight\n0,3,1", **runs))
    ruling = ruled(judged, {"where": "* neuron 1"})
    assert (ruling.status, ruling.standing[0].code) == ("inconclusive", "later_differences")
    assert "1 spike after step 7" in ruling.standing[0].message
    assert ruled(judged, {"where": "* neuron 1"}, {"code": "later_differences"}).status == "waived"
