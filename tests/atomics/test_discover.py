"""Discovery finds a graph's companions wherever a lab keeps them."""

import pytest

from pytest_labgates.atomics import FAMILY, Settings, check_graph, open_graph
from pytest_labgates.core.lab import Lab
from pytest_labgates.discovery import discover

MODEL = """
model: {w_syn_mv_per_anatomical_synapse: 0.5}
sign_policy: {neurotransmitter_sign: {gaba: -1}}
"""
SPIKES = "step,neuron_idx\n0,0\n0,1"
NEURONS = "neurotransmitter\ngaba\ngaba\ngaba"


@pytest.fixture
def found(lab):
    def found(files):
        for name, text in files.items():
            (lab / name).parent.mkdir(parents=True, exist_ok=True)
            (lab / name).write_text(text)
        return {subject.name: subject for subject in discover(Lab(lab)).found["atomics"]}

    return found


def test_a_nested_lab_has_a_subject_for_each_trial(found, csr, lab):
    csr(folder="datasets/cns/gpu")
    files = {
        "datasets/cns/index/unified-metadata.csv": NEURONS,
        "models/lif/phase4.yaml": MODEL,
        "models/lif/a-schedule.yaml": "steps: 10",
        "frozen/touch/spike-events.csv": SPIKES,
        "frozen/{light}/spike-events.csv": SPIKES,
        "logs/events.csv": "time,message\n1,started",
    }
    subjects = found(files)
    assert set(subjects) == {"datasets-cns-gpu-touch", "datasets-cns-gpu-light"}
    touch = subjects["datasets-cns-gpu-touch"]
    assert touch.settings == {
        "graph": "datasets/cns/gpu",
        "neurons": "datasets/cns/index/unified-metadata.csv",
        "model": "models/lif/phase4.yaml",
        "events": "frozen/touch/spike-events.csv",
    }
    assert set(touch.guesses) == {"neurons", "model", "events", "kernel"}
    assert check_graph(open_graph(Lab(lab), Settings(**touch.settings))).status == "pass"


def test_companions_go_to_the_nearest_graph(found, csr):
    csr(folder="worm")
    csr(folder="fly")
    subjects = found({"worm/spikes.csv": SPIKES, "worm/neurons.csv": NEURONS, "worm/m.yml": MODEL})
    assert list(subjects["worm"].settings) == ["graph", "neurons", "model", "events"]
    assert subjects["fly"].settings == {"graph": "fly"}
    assert "every neuron fires once" in subjects["fly"].guesses["events"]


def test_a_graph_at_the_top_of_the_lab(found, csr):
    csr(folder=".")
    assert found({"spikes.csv": SPIKES})["lab"].settings == {"graph": ".", "events": "spikes.csv"}


def test_what_is_incomplete_says_what_it_lacks(found, csr):
    csr(folder="signed")
    subjects = found({"half/indptr.npy": "", "signed/model.yaml": MODEL})
    assert "*indices*.npy" in subjects["half"].lacks
    assert "`neurons`" in subjects["signed"].lacks


def test_junk_is_passed_over(found, csr):
    csr()
    junk = dict.fromkeys(["spikes.parquet", "neurons.feather", "events.csv.gz", "a.yaml"], "[\0")
    assert found(junk)["csr"].settings == {"graph": "csr"}


@pytest.mark.parametrize("text", ["", "[\0"])
def test_a_damaged_companion_beside_a_graph_is_left_for_the_gate(found, csr, text):
    csr()
    subject = found({"csr/spikes.parquet": text, "csr/neurons.csv": "", "csr/model.yaml": ""})[
        "csr"
    ]
    assert (list(subject.settings), subject.lacks) == (["graph", "neurons", "model", "events"], "")


def test_a_graph_that_has_lost_its_indptr_is_still_seen(found, csr, lab):
    (lab / csr() / "csr-indptr.npy").unlink()
    assert "*indptr*.npy" in found({"data/indices.npy": ""}).popitem()[1].lacks


def test_a_policy_that_cannot_be_used_is_not_silently_left_out(found, csr):
    csr()
    subject = found({"neurons.csv": NEURONS, "model.yaml": "sign_policy: [oops"})["csr"]
    assert subject.settings["model"] == "model.yaml"


def test_the_shared_lab(shared):
    worm, damaged = discover(Lab(shared / "lab")).found["atomics"]
    assert list(worm.settings.values()) == [
        "connectome",
        "connectome/unified-metadata.parquet",
        "connectome/model.yaml",
        "connectome/spike-events.parquet",
    ]
    assert damaged.settings == {"graph": "connectome-bad"}


def test_spikes_that_are_times_lack_their_step(found, csr):
    csr()
    assert "`dt_s`" in found({"spikes.csv": "t,neuron\n0.001,0"})["csr"].lacks


def test_folders_past_the_limit_are_counted(lab):
    listing = {f"g{number}": ["indptr.npy"] for number in range(53)}
    *subjects, rest = FAMILY.discover(Lab(lab), listing)
    assert (len(subjects), "3 of 53" in rest.lacks) == (50, True)
