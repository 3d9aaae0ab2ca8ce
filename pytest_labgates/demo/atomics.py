"""Demo: a training step, a circuit's kernel, a GNN's aggregation, and two runs that part."""

from __future__ import annotations

from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from pytest_labgates.demo.atomics_network import THRESHOLD, Network
from pytest_labgates.demo.section import Section

NEURONS, STEPS = 400, 200
MODEL = {
    "model": {"w_syn_mv_per_anatomical_synapse": 0.275},
    "sign_policy": {"neurotransmitter_sign": {"acetylcholine": 1, "gaba": -1}},
}
PLANTED = {
    "atomics.bound[circuit]": "outside_bound",
    "atomics.budget[aggregation]": "over_budget",
    "atomics.repeatable[training]": "uninitialised",
    "atomics.graph[relay]": "non_finite_weight",
    "atomics.divergence[two-runs]": "outside_bound",
}


def build(folder: Path, broken: bool) -> Section:
    random = np.random.default_rng(0)
    code = resources.files(__package__).joinpath("atomics_code.py")
    (folder / "demo_atomics.py").write_bytes(code.read_bytes())
    subjects = {
        "training": {"function": f"demo_atomics:{'train_unpadded' if broken else 'train'}"},
        "circuit": _circuit(folder / "circuit", random, broken),
        "aggregation": _aggregation(folder / "aggregation", random, broken),
        "relay": _relay(folder / "relay", broken),
        "two-runs": _two_runs(folder / "two-runs", broken),
    }
    return Section(
        subjects, frozenset({"training", "circuit", "two-runs"}), PLANTED if broken else {}
    )


def _circuit(folder: Path, random: np.random.Generator, broken: bool) -> dict[str, Any]:
    """A whole run, with a burst in the middle. Broken, its kernel loses updates."""
    folder.mkdir()
    indptr = np.append(0, random.integers(5, 60, NEURONS).cumsum())
    np.save(folder / "csr-indptr.npy", indptr)
    np.save(folder / "csr-indices.npy", random.integers(0, NEURONS, indptr[-1], np.int32))
    np.save(folder / "csr-weights.npy", random.geometric(0.2, indptr[-1]))
    transmitters = random.choice(["acetylcholine", "gaba"], NEURONS, p=[0.7, 0.3])
    pq.write_table(pa.table({"neurotransmitter": transmitters}), folder / "neurons.parquet")
    rates = 0.01 + 0.15 * np.exp(-(((np.arange(STEPS) - 120) / 15) ** 2))
    steps, neurons = np.nonzero(random.random((STEPS, NEURONS)) < rates[:, None])
    pq.write_table(pa.table({"step": steps, "neuron_idx": neurons}), folder / "spikes.parquet")
    (folder / "model.yaml").write_text(yaml.safe_dump(MODEL))
    return {
        "graph": "circuit",
        "neurons": "circuit/neurons.parquet",
        "model": "circuit/model.yaml",
        "events": "circuit/spikes.parquet",
        "kernel": "demo_atomics:deliver_last_only" if broken else "demo_atomics:deliver",
        "runs": 20,
        "max_error": 1e-3,
    }


def _aggregation(folder: Path, random: np.random.Generator, broken: bool) -> dict[str, Any]:
    """Runs in five orders. Broken, its features are not normalised."""
    folder.mkdir()
    index = random.integers(0, 100, 2000)
    values = (random.normal(size=(2000, 8)) * (1000 if broken else 1)).astype(np.float32)
    runs = np.zeros((5, 100, 8), np.float32)
    for out in runs:
        order = random.permutation(len(index))
        np.add.at(out, index[order], values[order])
    arrays: dict[str, Any] = {"index": index, "values": values, "recorded": runs}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return {name: f"aggregation/{name}.npy" for name in arrays} | {"max_error": 1e-3}


def _relay(folder: Path, broken: bool) -> dict[str, Any]:
    """A table of named edges, and one recorded run. Broken, a weight is missing."""
    folder.mkdir()
    rows = ["pre,post,weight", "a,d,0.1", "b,d,0.2", "c,d," if broken else "c,d,-0.7", "a,b,1.5"]
    (folder / "edges.csv").write_text("\n".join(rows) + "\n")
    np.save(folder / "run.npy", np.array([0, 1.5, 0, -0.4], "f4"))
    return {"graph": "relay/edges.csv", "recorded": "relay/run.npy"}


def _two_runs(folder: Path, broken: bool) -> dict[str, Any]:
    """One simulation in two summation orders. Broken, the second run loses an update."""
    folder.mkdir()
    network = Network.random(seed=0)
    first = network.simulate()
    second = network.simulate(loses_update_at=4) if broken else network.simulate(backwards=True)
    pq.write_table(network.edges(), folder / "edges.parquet")
    pq.write_table(first.spikes, folder / "first.parquet")
    pq.write_table(second.spikes, folder / "second.parquet")
    np.save(folder / "first-inputs.npy", first.inputs)
    np.save(folder / "second-inputs.npy", second.inputs)
    np.save(folder / "potentials.npy", first.potentials)
    return {
        "graph": "two-runs/edges.parquet",
        "events": "two-runs/first.parquet",
        "other_events": "two-runs/second.parquet",
        "inputs": "two-runs/first-inputs.npy",
        "other_inputs": "two-runs/second-inputs.npy",
        "potentials": "two-runs/potentials.npy",
        "threshold": float(THRESHOLD),
        "delay": network.delay,
        "runs": 5,
    }
