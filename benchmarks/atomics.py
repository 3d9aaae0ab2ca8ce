"""Watch a training step. On a graph of a fly's size, scan a simulation and compare two runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from safetensors.numpy import load_file, save_file

from benchmarks.harness import Cost, Figure, in_turn, measure
from pytest_labgates.atomics import (
    Settings,
    check_bound,
    check_budget,
    check_divergence,
    open_graph,
)
from pytest_labgates.core.lab import Lab

NEURONS, EDGES, STEPS, SPIKES_PER_STEP, RUNS = 166_700, 25_600_000, 10_000, 17, 100
SIGNS, WEIGHT_SCALE, STEP = {"acetylcholine": 1, "gaba": -1}, 0.275, 6_607
INPUT_STEPS, DT_S, MESSAGES, FEATURES = 200, 1e-4, 100_000, 16
SUBJECT: dict[str, Any] = {
    "graph": ".",
    "events": "spikes.parquet",
    "neurons": "neurons.parquet",
    "sign_policy": {"neurotransmitter_sign": SIGNS},
    "weight_scale": WEIGHT_SCALE,
}


def run(scale: int, folder: Path) -> Iterator[Figure]:
    """The scale multiplies the steps of the scan and the runs of the kernel, on one graph."""
    for tokens in (64, 512):
        steps_of = (partial(_training, watched, tokens) for watched in (True, False))
        watched, plain = in_turn(*steps_of, repeats=3)
        cost = watched.seconds / plain.seconds
        yield Figure(
            f"Watch an AdamW step of a transformer of 10M parameters on {tokens} tokens",
            "the same step, unwatched",
            watched,
            plain,
            f"at most 5 such steps (it costs {cost:.1f})",
            cost <= 5,
        )
    steps, runs = STEPS * scale, RUNS * scale
    _write_lab(folder, steps)
    one_step, scan = measure(_plain_step, folder, RUNS), measure(_scan, folder)
    cost = scan.seconds / one_step.seconds
    yield Figure(
        f"Validate {EDGES / 1e6:.1f}M edges and bound all {steps:,} steps",
        f"one step: {RUNS} runs of `scatter_add_`, all kept, and their spread",
        scan,
        one_step,
        f"at most {30 * scale} such steps (it costs {cost:.1f}), under 1 GB",
        cost <= 30 * scale and scan.peak_mb < 1000,
    )
    few, many = measure(_bound, folder, 2), measure(_bound, folder, runs)
    yield Figure(
        f"Validate the graph and judge one step: {runs:,} runs, shuffles and exact probes",
        f"{runs:,} runs, all kept, and their spread",
        many,
        one_step if runs == RUNS else measure(_plain_step, folder, runs, repeats=1),
        f"memory as for 2 runs ({few.peak_mb:,.0f} MB)",
        many.peak_mb < few.peak_mb + 20,
    )
    yield from _two_runs(scale, folder, one_step)
    _write_aggregation(folder, MESSAGES * scale)
    yield Figure(
        f"Judge a weighted sum of {MESSAGES * scale:,} × {FEATURES} values in .safetensors",
        "a float64 sum and `allclose`, with no bound",
        measure(_aggregation, folder, repeats=1),
        measure(_plain_aggregation, folder, repeats=1),
    )


def _two_runs(scale: int, folder: Path, one_step: Cost) -> Iterator[Figure]:
    """The runs part at the very end, so that every step has to be looked at."""
    steps, input_steps = STEPS * scale, INPUT_STEPS * scale
    _write_inputs(folder, input_steps)
    for parts_at, inputs, work in (
        (steps, None, f"Find and trace where two runs of {steps:,} steps part, from spike times"),
        (input_steps, "inputs.npy", f"Hold {input_steps:,} × {NEURONS:,} inputs to the bound"),
    ):
        _write_second_run(folder, parts_at - 1)
        ours = measure(_divergence, folder, inputs, repeats=1)
        cost = ours.seconds / one_step.seconds
        yield Figure(
            work,
            f"one step: {RUNS} runs of `scatter_add_`, all kept, and their spread",
            ours,
            one_step,
            f"at most {30 * scale} such steps (it costs {cost:.1f}), under 1 GB",
            cost <= 30 * scale and ours.peak_mb < 1000,
        )
    (folder / "inputs.npy").unlink()


def _write_lab(folder: Path, steps: int) -> None:
    """Degrees are log-normal, out and in, as in a connectome."""
    random = np.random.default_rng(0)
    fan_out, fan_in = random.lognormal(sigma=1.2, size=(2, NEURONS))
    degrees = [random.multinomial(EDGES, fan / fan.sum()) for fan in (fan_out, fan_in)]
    indices = np.arange(NEURONS, dtype=np.int32).repeat(degrees[1])
    random.shuffle(indices)
    np.save(folder / "indptr.npy", np.append(0, degrees[0].cumsum()))
    np.save(folder / "indices.npy", indices)
    np.save(folder / "weights.npy", random.geometric(0.2, EDGES))
    transmitters = random.choice(list(SIGNS), NEURONS, p=[0.7, 0.3])
    pq.write_table(pa.table({"neurotransmitter": transmitters}), folder / "neurons.parquet")
    firing = [random.choice(NEURONS, SPIKES_PER_STEP, replace=False) for _ in range(steps)]
    spikes = {"step": np.arange(steps).repeat(SPIKES_PER_STEP), "neuron_idx": np.ravel(firing)}
    pq.write_table(pa.table(spikes), folder / "spikes.parquet")


def _write_second_run(folder: Path, last_step: int) -> None:
    """Two trials of times, which end just before the last spike of `last_step`."""
    spikes = pq.read_table(folder / "spikes.parquet")[: (last_step + 1) * SPIKES_PER_STEP - 1]
    columns = {
        "t": np.tile(spikes["step"].to_numpy() * DT_S, 2),
        "neuron_idx": np.tile(spikes["neuron_idx"], 2),
        "trial": np.arange(2).repeat(len(spikes)),
    }
    pq.write_table(pa.table(columns), folder / "second.parquet")


def _write_inputs(folder: Path, steps: int) -> None:
    """What a float32 simulator with a delay of one step would record."""
    graph = open_graph(Lab(folder), Settings(**SUBJECT))
    inputs = np.lib.format.open_memmap(folder / "inputs.npy", "w+", np.float32, (steps, NEURONS))
    for step in range(1, steps):
        arrivals = graph.arrivals(graph.spikes.at(step - 1))
        terms = arrivals.counts.astype(np.float32) * np.float32(WEIGHT_SCALE)
        np.add.at(inputs[step], arrivals.targets, terms)
    inputs.flush()


def _divergence(folder: Path, inputs: str | None) -> Callable[[], object]:
    second: dict[str, Any] = {
        "other_events": "second.parquet",
        "other_inputs": inputs,
        "dt_s": DT_S,
        "trial": 1,
    }
    settings = Settings(**SUBJECT, **second, delay=1)

    def work() -> None:
        evidence = check_divergence(open_graph(Lab(folder), settings)).evidence
        assert (evidence.differing_neurons, evidence.inputs_outside_bound) == (1, 0)

    work()
    return work


def _write_aggregation(folder: Path, messages: int) -> None:
    random = np.random.default_rng(0)
    index = random.integers(0, messages // 10, messages)
    values = random.standard_normal((messages, FEATURES), np.float32)
    weights = random.random(messages, np.float32)
    out = np.zeros((messages // 10, FEATURES), np.float32)
    np.add.at(out, index, values * weights[:, None])
    tensors: dict[str, Any] = {
        "index": index,
        "values": values,
        "weights": weights,
        "recorded": out,
    }
    save_file(tensors, folder / "run.safetensors")


def _aggregation(folder: Path) -> Callable[[], object]:
    file = "run.safetensors"
    settings = Settings(index=file, values=file, weights=file, recorded=file)

    def work() -> None:
        assert check_bound(open_graph(Lab(folder), settings)).status == "pass"

    work()
    return work


def _plain_aggregation(folder: Path) -> Callable[[], object]:
    def work() -> None:
        run = load_file(folder / "run.safetensors")
        exact = np.zeros(run["recorded"].shape)
        np.add.at(exact, run["index"], run["values"] * run["weights"][:, None].astype(np.float64))
        assert np.allclose(run["recorded"], exact, atol=1e-4)

    return work


def _scan(folder: Path) -> Callable[[], object]:
    settings = Settings(**SUBJECT, max_error=1)

    def work() -> None:
        assert check_budget(open_graph(Lab(folder), settings)).status == "pass"

    work()
    return work


def _bound(folder: Path, runs: int) -> Callable[[], object]:
    import torch

    torch.set_num_threads(1)
    settings = Settings(**SUBJECT, step=STEP, delay=0, runs=runs)

    def work() -> None:
        assert check_bound(open_graph(Lab(folder), settings)).status == "pass"

    work()
    return work


def _plain_step(folder: Path, runs: int) -> Callable[[], object]:
    """One step as a one-off script does it: no validation and no bound, and every run kept."""
    import torch

    torch.set_num_threads(1)

    def work() -> object:
        spikes = pq.read_table(folder / "spikes.parquet")
        firing = spikes.filter(pc.field("step") == STEP)["neuron_idx"].to_pylist()
        transmitters = pq.read_table(folder / "neurons.parquet")[0].to_pylist()
        starts, posts, counts = (
            np.load(folder / f"{name}.npy", mmap_mode="r")
            for name in ("indptr", "indices", "weights")
        )
        rows = {neuron: slice(starts[neuron], starts[neuron + 1]) for neuron in firing}
        index = torch.tensor(np.hstack([posts[row] for row in rows.values()])).long()
        signed = [counts[row] * SIGNS[transmitters[neuron]] for neuron, row in rows.items()]
        values = torch.tensor(np.hstack(signed)).float() * WEIGHT_SCALE
        kept = [torch.zeros(NEURONS).scatter_add_(0, index, values).numpy() for _ in range(runs)]
        return np.ptp(np.stack(kept), axis=0)

    return work


def _training(watched: bool, tokens: int) -> Callable[[], object]:
    """A watched step is one that is compared with a first run, and whose state is put back."""
    import torch

    from benchmarks.atomics_models import Transformer, training_step
    from pytest_labgates.atomics.operations.compare import FirstRun, LaterRun

    torch.set_num_threads(1)
    model = Transformer(lambda x: x, words=4200, width=384, layers=4)
    step = training_step(model, torch.randint(4200, (tokens // 64, 64)))
    step()
    if not watched:
        return step
    first = FirstRun(Path.cwd(), set(), set())
    first.run(step)

    def work() -> None:
        later = LaterRun(first)
        later.run(step)
        assert not later.differences

    return work
