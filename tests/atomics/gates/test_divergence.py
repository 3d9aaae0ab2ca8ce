"""`atomics.divergence` on a real integrate-and-fire simulation, and on small circuits."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from pytest_labgates.atomics import FAMILY, check_divergence
from pytest_labgates.atomics.steps import recording, scan
from pytest_labgates.demo.atomics_network import THRESHOLD, Network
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


def recordings(first, second):
    inputs = {"inputs": first.inputs, "other_inputs": second.inputs}
    return inputs | {"potentials": second.potentials, "threshold": float(THRESHOLD)}


@pytest.fixture(scope="module")
def two_orders():
    network = Network.random(0)
    return network, network.simulate(), network.simulate(backwards=True)


@pytest.mark.parametrize(("seed", "small_chunks"), [(1, False), (2, True), (3, False)])
def test_two_summation_orders_part_through_rounding(simulated, monkeypatch, seed, small_chunks):
    if small_chunks:
        monkeypatch.setattr(scan, "CHUNK_EDGES", 1500)
        monkeypatch.setattr(recording, "BLOCK_VALUES", 400)
    network = Network.random(seed)
    first, second = network.simulate(), network.simulate(backwards=True)
    differing = spikes_of(first) ^ spikes_of(second)
    step = min(differing)[0]
    judged = check_divergence(simulated(network, first, second, **recordings(first, second)))
    assert (judged.findings, "explained by rounding" in judged.summary) == ([], True)
    evidence = reported(judged, "divergence")
    assert evidence["first_differing_step"] == step
    assert {(step, int(one["neuron"])) for one in evidence["neurons"]} <= differing


@pytest.mark.parametrize("lacking", ["inputs", "other_inputs", "potentials"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_without_each_recording_the_result_says_to_record_it(
    simulated, two_orders, lacking, is_cut
):
    keys = recordings(*two_orders[1:])
    keys[lacking] = keys[lacking][:12] if is_cut else None
    if keys["potentials"] is None:
        del keys["threshold"]
    judged = check_divergence(simulated(*two_orders, **keys))
    assert (judged.status, judged.findings[0].code) == ("inconclusive", "may_be_rounding")
    assert f"record `{lacking}` for steps 0 to 12" in judged.findings[0].message


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda potentials: potentials + np.float32(1e-4), "from the threshold"),
        (lambda potentials: potentials * np.nan, "from the threshold"),
        (lambda potentials: np.full_like(potentials, THRESHOLD), "almost any spike"),
    ],
)
def test_a_potential_must_show_that_the_difference_mattered(simulated, two_orders, change, said):
    keys = recordings(*two_orders[1:])
    judged = check_divergence(
        simulated(*two_orders, **keys | {"potentials": change(keys["potentials"])})
    )
    assert (judged.status, said in judged.findings[0].message) == ("inconclusive", True)


@pytest.mark.parametrize("role", ["inputs", "other_inputs"])
@pytest.mark.parametrize("step", [4, 300])
def test_a_wrong_input_of_either_run_fails_before_the_runs_part_or_after(
    simulated, two_orders, role, step
):
    keys = recordings(*two_orders[1:])
    keys[role] = keys[role].copy()
    keys[role][step, 5] += 0.275
    judged = check_divergence(simulated(*two_orders, **keys))
    assert (judged.status, places(judged)[0]) == (
        "fail",
        ("outside_bound", f"{role}.npy step {step} neuron 5"),
    )
    assert "race" in judged.findings[0].message
    assert judged.evidence.neurons[0].verdict == "may_be_rounding"


@pytest.mark.parametrize("delay", [0, 2])
def test_equal_inputs_rule_rounding_out(circuit, delay):
    """With no delay, the last row holds the differing spike's own update, which is no cause."""
    one = np.roll(circuit_inputs(), delay - 2, axis=0)
    other = one.copy()
    other[14 + delay, 4] = 0.5
    keys = {"inputs": one, "other_inputs": other, "graph": f"{EDGES}\n4,4,0.5", "delay": delay}
    judged = check_divergence(circuit((14, 4), **keys))
    assert (judged.status, codes(judged)) == ("fail", ["not_rounding"])
    assert "inputs are equal" in judged.findings[0].message


def test_a_spike_that_the_inputs_show_is_the_recorders_fault(circuit):
    inputs = circuit_inputs()
    inputs[16, 5] = 0.5
    judged = check_divergence(circuit((14, 4), graph=f"{EDGES}\n4,5,0.5", inputs=inputs))
    assert (judged.status, codes(judged)) == ("fail", ["outside_bound", "not_rounding"])
    assert all("recorder" in finding.message for finding in judged.findings)


def test_inputs_are_held_to_each_edges_own_delay(circuit):
    inputs = np.zeros((20, 6), "f4")
    inputs[[4, 10], 4], inputs[[7, 13], 4] = 0.5, 0.75
    graph = "pre,post,weight,delay\n0,4,0.25,4\n0,4,0.5,1\n1,4,0.5,4\n5,5,1,0"
    assert check_divergence(circuit(graph=graph, inputs=inputs)).findings == []
    late = check_divergence(circuit(graph=graph, inputs=np.roll(inputs, 1, axis=0)))
    assert "shift the rows by 1 step" in late.findings[0].message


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
    ("extra", "keys", "code"),
    [
        ((4, 4), {}, "not_rounding"),
        ((5, 4), {}, "may_be_rounding"),
        ((3, 4), {"delay": 0}, "not_rounding"),
        ((4, 4), {"delay": None}, "may_be_rounding"),
        ((15, 5), {}, "may_be_rounding"),
        ((15, 5), {"inputs": circuit_inputs()}, "not_rounding"),
    ],
)
def test_only_terms_that_had_met_can_explain_a_spike(circuit, extra, keys, code):
    """Two terms commute if they are summed from zero, as a run that records its inputs does."""
    assert codes(check_divergence(circuit(extra, **keys))) == [code]


def test_each_differing_neuron_is_judged_by_itself(circuit):
    assert places(check_divergence(circuit((14, 4), (14, 3), (15, 0)))) == [
        ("not_rounding", "other_events.csv step 14 neuron 3"),
        ("may_be_rounding", "other_events.csv step 14 neuron 4"),
        ("later_differences", "other_events.csv"),
    ]


def test_a_run_that_was_cut_short_is_said_to_be(circuit):
    judged = check_divergence(circuit(other_events=table(SPIKES[:4])))
    assert (judged.status, judged.evidence.neurons[0].fires_in) == ("fail", "events")
    assert "has no spike from there on" in judged.findings[0].message


@pytest.mark.parametrize("value", [1e-30, np.nan])
def test_an_input_where_nothing_arrives_fails(circuit, value):
    inputs = circuit_inputs()
    inputs[0, 2] = value
    judged = check_divergence(circuit(other_inputs=inputs))
    assert (judged.status, reported(judged, "divergence")["inputs_outside_bound"]) == ("fail", 1)


@pytest.mark.parametrize(
    ("weight", "count", "code"), [(1.001, 99, "bound_too_wide"), (6e4, 2, "can_overflow")]
)
def test_inputs_that_prove_nothing_are_inconclusive(circuit, weight, count, code):
    edges = "\n".join(["pre,post,weight", *[f"0,4,{weight}"] * count, "0,5,0"])
    inputs = np.zeros((20, 6), "f2")
    inputs[[5, 11], 4] = count
    assert codes(check_divergence(circuit(graph=edges, other_inputs=inputs))) == [code]


def test_a_copy_or_silence_is_no_second_run(circuit):
    assert codes(check_divergence(circuit(other_events="./events.csv"))) == ["same_file"]
    silent = circuit(events=table([]), other_events=table([]))
    assert codes(check_divergence(silent)) == ["empty"]


def test_what_cannot_be_compared_is_refused(circuit, lab):
    scipy.sparse.save_npz(lab / "g.npz", scipy.sparse.csr_array(np.ones((6, 2))))
    for graph, code in (
        (circuit(graph="g.npz"), "bad_format"),
        (circuit((14, 6)), "blocked"),
    ):
        with refused(code):
            check_divergence(graph)
    with refused("bad_value", "6 neurons"):
        check_divergence(circuit(other_inputs=circuit_inputs().T))
    with refused("bad_setting"):
        check_divergence(circuit(other_inputs=circuit_inputs().astype("f8") / 3, dtype="float32"))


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
    assert len(judged.findings) == 250


@pytest.mark.parametrize(("steps", "is_partial"), [(0, True), (9, True), (10, False)])
def test_inputs_that_end_before_the_same_spikes_are_inconclusive(circuit, steps, is_partial):
    judged = check_divergence(circuit(other_inputs=circuit_inputs(steps)))
    assert (judged.status, codes(judged)) == (
        ("inconclusive", ["partial_recording"]) if is_partial else ("pass", [])
    )


def test_inputs_that_were_saved_at_the_step_of_their_spikes_are_named(circuit):
    judged = check_divergence(circuit(other_inputs=circuit_inputs()[2:]))
    assert "fits `delay: 0`. Set that, or shift the rows by 2 steps" in judged.findings[0].message
