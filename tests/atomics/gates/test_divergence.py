"""`atomics.divergence` on a real integrate-and-fire simulation, and on small circuits."""

import dataclasses

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from pytest_labgates.atomics import FAMILY, check_bound, check_divergence
from pytest_labgates.atomics.steps import deliveries, recorded_inputs
from pytest_labgates.demo.atomics_network import SYNAPSE, Network
from tests.atomics.reading import codes, places, refused, reported, table

# Neurons 0 to 3 reach 4, whose sum rounds. Neuron 5 hears from 0 and 1 alone.
EDGES = "pre,post,weight\n0,4,0.1\n1,4,0.2\n2,4,0.7\n3,4,1.3\n0,5,0.3\n1,5,0.1"
SPIKES = [(step, neuron) for step in (3, 9) for neuron in range(4)]


def spikes_of(run):
    return set(zip(*run.spikes.to_pydict().values(), strict=True))


@pytest.fixture
def simulated(lab, opened):
    def simulated(network, first, second, **keys):
        tables = {"graph": network.edges(), "events": first.spikes, "other_events": second.spikes}
        for key, rows in tables.items():
            pq.write_table(rows, lab / f"{key}.parquet")
        files = {key: f"{key}.parquet" for key in tables}
        return opened(**files | {"delay": network.delay, "runs": 2} | keys)

    return simulated


@pytest.fixture
def circuit(opened):
    def circuit(*extra, **keys):
        runs = {"events": table(SPIKES), "other_events": table([*extra, *SPIKES[::-1]])}
        return opened(**{"graph": EDGES, **runs, "delay": 2, "runs": 2} | keys)

    return circuit


def circuit_inputs(steps=20):
    inputs = np.zeros((20, 6), "f4")
    inputs[[5, 11], 4] = np.float32([0.1, 0.2, 0.7, 1.3]).cumsum()[-1]
    inputs[[5, 11], 5] = np.float32([0.3, 0.1]).sum()
    return inputs[:steps]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("small_chunks", [False, True])
def test_two_summation_orders_part_through_rounding(simulated, monkeypatch, seed, small_chunks):
    if small_chunks:
        monkeypatch.setattr(deliveries, "CHUNK_EDGES", 150)
        monkeypatch.setattr(recorded_inputs, "BLOCK_VALUES", 240)
    network = Network.random(seed)
    first, second = network.simulate(), network.simulate(backwards=True)
    differing = spikes_of(first) ^ spikes_of(second)
    step = min(differing)[0]
    neurons = sorted(neuron for at, neuron in differing if at == step)

    judged = check_divergence(simulated(network, first, second))
    evidence = reported(judged, "divergence")
    assert (judged.status, set(codes(judged))) == ("inconclusive", {"may_be_rounding"})
    assert "`other_inputs`" in judged.findings[0].message
    assert evidence["first_differing_step"] == step
    assert [int(neuron["neuron"]) for neuron in evidence["neurons"]] == neurons
    differs = np.flatnonzero(first.inputs[:, neurons[0]] != second.inputs[:, neurons[0]])
    assert evidence["neurons"][0]["first_order_sensitive_step"] <= differs[0]

    judged = check_divergence(simulated(network, first, second, other_inputs=second.inputs))
    assert (judged.findings, "explained by rounding" in judged.summary) == ([], True)
    assert reported(judged, "divergence")["input_steps_checked"] == step + 1


@pytest.mark.parametrize("lost_at", [4, 8, 11])
def test_one_lost_update_fails_by_step_and_neuron(simulated, lost_at):
    network = Network.random(0)
    first, second = network.simulate(), network.simulate(loses_update_at=lost_at)
    ((step, neuron),) = np.argwhere(first.inputs != second.inputs)[:1]
    judged = check_divergence(simulated(network, first, second, other_inputs=second.inputs))
    assert (judged.status, step) == ("fail", lost_at)
    assert list(judged.findings[0].places) == [f"other_inputs.npy step {step} neuron {neuron}"]
    assert "race" in judged.findings[0].message


def test_where_every_sum_is_exact_a_lost_update_fails_with_no_recording(simulated):
    network = Network.random(0)
    network = dataclasses.replace(network, weights=np.rint(network.weights / SYNAPSE) / 4)
    first = network.simulate()
    assert (
        check_divergence(simulated(network, first, network.simulate(backwards=True))).findings == []
    )
    lossy = (network.simulate(loses_update_at=step) for step in range(3, 200))
    second = next(run for run in lossy if run.spikes != first.spikes)
    judged = check_divergence(simulated(network, first, second))
    assert (judged.status, set(codes(judged))) == ("fail", {"not_rounding"})
    assert "same neuron update, inputs and noise" in judged.findings[0].message


@pytest.mark.parametrize("delay", [1, 3])
def test_a_delay_that_is_off_by_one_is_named(simulated, delay):
    network = Network.random(0)
    run = network.simulate()
    judged = check_divergence(simulated(network, run, run, other_inputs=run.inputs, delay=delay))
    assert "fits `delay: 2`" in judged.findings[0].message


def test_the_same_spikes_in_another_order_pass(circuit):
    judged = check_divergence(circuit())
    assert (judged.findings, judged.summary) == ([], "the same 8 spikes in both runs")
    assert not list(FAMILY.charts("atomics.divergence", reported(judged, "divergence")))


@pytest.mark.parametrize(
    ("extra", "delay", "code"),
    [
        ((4, 4), 2, "not_rounding"),
        ((5, 4), 2, "may_be_rounding"),
        ((3, 4), 0, "not_rounding"),
        ((4, 4), None, "may_be_rounding"),
        ((15, 5), 2, "not_rounding"),
    ],
)
def test_only_three_terms_that_had_arrived_can_explain_a_spike(circuit, extra, delay, code):
    assert codes(check_divergence(circuit(extra, delay=delay))) == [code]


def test_each_differing_neuron_is_judged_by_itself(circuit):
    judged = check_divergence(circuit((14, 4), (14, 5), (15, 0)))
    assert {(finding.code, finding.where) for finding in judged.findings} == {
        ("may_be_rounding", "other_events.csv step 14 neuron 4"),
        ("not_rounding", "other_events.csv step 14 neuron 5"),
    }
    four = reported(judged, "divergence")["neurons"][0]
    assert (four["order_sensitive_sums"], four["first_order_sensitive_step"]) == (2, 5)
    assert f"step 5 with a bound of {four['bound']:.2g}" in judged.findings[1].message


def test_a_run_that_was_cut_short_is_said_to_be(circuit):
    judged = check_divergence(circuit(other_events=table(SPIKES[:4])))
    assert (judged.status, judged.evidence.neurons[0].fires_in) == ("fail", "events")
    assert "other_events.csv has no spike from there on" in judged.findings[0].message


@pytest.mark.parametrize(("step", "status"), [(0, "fail"), (14, "fail"), (15, "pass")])
@pytest.mark.parametrize("value", [1e-30, np.nan])
def test_an_input_where_nothing_arrives_fails_up_to_the_divergence(circuit, step, status, value):
    inputs = circuit_inputs()
    inputs[step, 2] = value
    judged = check_divergence(circuit((14, 4), other_inputs=inputs))
    assert judged.status == status
    assert reported(judged, "divergence")["inputs_outside_bound"] == (status == "fail")


def test_inputs_that_are_exact_explain_nothing(circuit):
    edges = "pre,post,weight\n0,4,16777216\n1,4,1\n2,4,1\n0,5,0"
    inputs = np.zeros((20, 6), "f4")
    inputs[[5, 11], 4] = 2**24 + 2
    judged = check_divergence(circuit((14, 4), graph=edges, other_inputs=inputs))
    assert (codes(judged), "Swap" in judged.findings[0].message) == (["may_be_rounding"], True)
    inputs[11, 4] = 2**24
    judged = check_divergence(circuit((14, 4), graph=edges, other_inputs=inputs))
    assert (judged.findings, judged.evidence.neurons[0].first_rounded_step) == ([], 11)


def test_inputs_that_prove_nothing_are_inconclusive(circuit):
    short = circuit((14, 4), other_inputs=circuit_inputs(14))
    assert codes(check_divergence(short)) == ["short_recording"]
    zeros = np.zeros((20, 6), "f2")
    for weights, code in (((2048, -2048, 0.5), "bound_too_wide"), ((6e4, 6e4, 1), "can_overflow")):
        edges = "pre,post,weight\n0,4,{}\n1,4,{}\n2,4,{}\n0,5,0".format(*weights)
        graph = circuit((14, 4), graph=edges, other_inputs=zeros, dtype="float16")
        assert codes(check_divergence(graph)) == [code]


def test_a_copy_or_silence_is_no_second_run(circuit):
    assert codes(check_divergence(circuit(other_events="./events.csv"))) == ["same_file"]
    silent = circuit(events=table([]), other_events=table([]))
    assert codes(check_divergence(silent)) == ["empty"]


def test_what_cannot_be_compared_is_refused(circuit, lab):
    scipy.sparse.save_npz(lab / "g.npz", scipy.sparse.csr_array(np.ones((6, 2))))
    for graph, code in (
        (circuit(graph="g.npz"), "bad_format"),
        (circuit((14, 6)), "invalid_graph"),
    ):
        with refused(code):
            check_divergence(graph)
    with refused("bad_recording", "6 neurons"):
        check_divergence(circuit(other_inputs=circuit_inputs().T))
    with refused("wrong_dtype"):
        check_divergence(circuit(other_inputs=circuit_inputs().astype("f8") / 3))


@pytest.mark.parametrize(("step", "arrival"), [(10, 5), (11, 11), (40, 11)])
def test_the_bound_gate_looks_where_the_runs_part(circuit, step, arrival):
    evidence = check_bound(circuit((step, 5))).evidence
    assert (evidence.step, evidence.spike_step, evidence.scan) == (arrival, arrival - 2, None)
    assert [focus.target for focus in evidence.focus] == ["5"]


def test_the_bound_gate_keeps_what_is_set_and_scans_if_nothing_arrived(circuit):
    evidence = check_bound(circuit((40, 5), step=5, focus=[4])).evidence
    assert (evidence.spike_step, evidence.focus[0].target) == (3, "4")
    assert check_bound(circuit((40, 0))).evidence.scan.steps_scanned == 2


def test_both_rasters_are_drawn_around_the_first_difference(circuit):
    graph = circuit((25, 5), (46, 1), events=table([*SPIKES, (26, 2)]))
    (plot,) = FAMILY.charts("atomics.divergence", reported(check_divergence(graph), "divergence"))
    assert [(series.x, series.y) for series in plot.series] == [
        ([9] * 4, [0, 1, 2, 3]),
        ([26], [2]),
        ([25], [5]),
    ]


def test_many_differing_neurons_are_capped_and_each_keeps_its_place(circuit):
    graph = circuit(*[(12, neuron) for neuron in range(5, 255)], graph=f"{EDGES}\n0,254,1")
    judged = check_divergence(graph)
    evidence = reported(judged, "divergence")
    assert (len(evidence["neurons"]), len(judged.artifacts["neurons"])) == (100, 250)
    assert len(evidence["raster"]["other_events"]["steps"]) == 100
    assert (judged.findings[0].faults, len(check_bound(graph).evidence.focus)) == (250, 100)


@pytest.mark.parametrize("cut", ["events", "other_events"])
@pytest.mark.parametrize("extra_spikes", [0, 1])
def test_rounding_does_not_explain_a_run_that_ends(circuit, cut, extra_spikes):
    whole = [*SPIKES, (14, 4), *[(17, 4)] * extra_spikes]
    runs = {"events": table(whole), "other_events": table(whole), cut: table(SPIKES)}
    judged = check_divergence(circuit(**runs, other_inputs=circuit_inputs()))
    assert places(judged) == [("ends_early", f"{cut}.csv")] * extra_spikes
    assert ("explained by rounding" in judged.summary) == (not extra_spikes)


@pytest.mark.parametrize(("steps", "warned"), [(0, True), (9, True), (10, False)])
def test_inputs_that_end_before_the_same_spikes_do_warn(circuit, steps, warned):
    judged = check_divergence(circuit(other_inputs=circuit_inputs(steps)))
    assert (judged.status, codes(judged)) == ("pass", ["partial_recording"] * warned)


def test_inputs_that_were_saved_at_the_step_of_their_spikes_are_named(circuit):
    judged = check_divergence(circuit((15, 0), other_inputs=circuit_inputs()[2:]))
    assert "fits `delay: 0`. Set that, or shift the rows by 2 steps" in judged.findings[0].message


def test_a_sum_of_two_terms_that_rounds_explains_nothing(circuit):
    (neuron,) = check_divergence(circuit((15, 5), other_inputs=circuit_inputs())).evidence.neurons
    assert (neuron.verdict, neuron.first_rounded_step) == ("not_rounding", None)
