"""Align a recorded capture, judge per-rank logs and read a profiler trace."""

from __future__ import annotations

import csv
import dataclasses
import json
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import alignment_traces as traces
from benchmarks.harness import Cost, Figure, in_turn, measure
from pytest_labgates.demo.alignment_simulator import Scenario, simulate, write_recorder
from pytest_labgates.demo.alignment_training import simulate_job, write_logs

ITERATIONS = 100_000
RANKS = 8
LOG_STEPS = 10_000
MANY_RANKS = 1024
MEETINGS = 10_000
TRACE_MB = 100
PEER_MB = 20
"""HolisticTraceAnalysis is timed on a trace of this size, and its time is scaled up."""


def ours(path: Path) -> Callable[[], object]:
    from pytest_labgates.alignment import Settings, group_records, open_capture
    from pytest_labgates.core.lab import Lab

    def work(name: str = path.name) -> None:
        settings = Settings(capture=name, ranks=RANKS)
        assert not group_records(open_capture(Lab(path.parent), settings)).status.red

    work("warm-up.jsonl")
    return work


def plain(path: Path) -> Callable[[], object]:
    from benchmarks.alignment_baseline import align_file

    align_file(path.with_name("warm-up.jsonl"))
    return lambda: align_file(path)


def _capture(path: Path, iterations: int) -> Path:
    scenario = Scenario(ranks=RANKS, iterations=iterations, transport_drops=0.01)
    write_recorder(simulate(scenario, seed=0), path)
    return path


def judge_logs(folder: Path) -> Callable[[], object]:
    from pytest_labgates.alignment import Settings, find_straggler, open_capture
    from pytest_labgates.core.lab import Lab

    columns = {"time": "timestamp", "duration": "step_time_ms", "work": "compute_ms"}
    settings = Settings(
        capture="rank{rank}.csv",
        ranks=RANKS,
        columns=columns,
    )

    def work(folder: Path = folder) -> None:
        assert find_straggler(open_capture(Lab(folder), settings)).status == "pass"

    work(folder / "warm-up")
    return work


def parse_logs(folder: Path) -> Callable[[], object]:
    def rows(path: Path) -> list[tuple]:
        with path.open() as file:
            _, *cells = csv.reader(file)
        return [(datetime.fromisoformat(t), int(n), float(d), float(w)) for t, n, d, w in cells]

    return lambda: [rows(path) for path in folder.glob("*.csv")]


def judge_many(path: Path) -> Callable[[], object]:
    from pytest_labgates.alignment import Settings, find_straggler, open_capture
    from pytest_labgates.core.lab import Lab

    def work(name: str = path.name) -> None:
        settings = Settings(capture=name, ranks=MANY_RANKS, columns={"work": "work_s"})
        evidence = find_straggler(open_capture(Lab(path.parent), settings)).evidence
        assert [cause.name for cause in evidence.causes] == ["rank 700"]

    work("few-meetings.parquet")
    return work


def load_many(path: Path) -> Callable[[], object]:
    return partial(pq.read_table, path, use_threads=False)


def _write_many(path: Path, meetings: int) -> None:
    job = simulate_job(MANY_RANKS, meetings, late={700: 0.008})
    steps, ranks = np.indices(job.end.shape, np.int32)
    columns = {
        "received_at_ns": (job.end * 1e9).astype(np.int64),
        "step": steps,
        "rank": ranks,
        "wall_time": job.duration,
        "work_s": job.work,
    }
    table = pa.table({name: values.ravel() for name, values in columns.items()})
    pq.write_table(table, path, use_dictionary=False)


def _many_ranks(folder: Path) -> Figure:
    path = folder / "many-ranks.parquet"
    _write_many(folder / "few-meetings.parquet", 40)
    _write_many(path, MEETINGS)
    cost, baseline = in_turn(partial(judge_many, path), partial(load_many, path), repeats=1)
    work = f"Read, join and name the straggler of {MANY_RANKS:,} ranks × {MEETINGS:,} steps"
    met = cost.seconds < 60 and cost.peak_mb < 2000
    return Figure(work, "Load the Parquet file, and no more", cost, baseline, "< 60 s, < 2 GB", met)


def read_trace(read: Callable[[Path], object], path: Path) -> Callable[[], object]:
    read(path.with_name("warm-up.json"))
    return partial(read, path)


def json_load(path: Path) -> object:
    with path.open(encoding="utf-8") as file:
        return json.load(file)


def run(scale: int, folder: Path) -> Iterator[Figure]:
    yield from _sequence(scale, folder)
    yield _logs(scale, folder)
    if scale == 1:
        yield _many_ranks(folder)
    yield from _trace(scale, folder)


def _times(cost: Cost, factor: float) -> Cost:
    """The cost of `factor` times the work, if the memory that it adds grows with it."""
    added = factor * cost.added_mb
    return Cost(factor * cost.seconds, cost.peak_mb - cost.added_mb + added, added)


def _logs(scale: int, folder: Path) -> Figure:
    (folder / "warm-up").mkdir()
    write_logs(simulate_job(RANKS, 400), folder / "warm-up")
    write_logs(simulate_job(RANKS, scale * LOG_STEPS), folder)
    cost, baseline = in_turn(partial(judge_logs, folder), partial(parse_logs, folder), repeats=1)
    work = f"Read, join and find a straggler in {RANKS} CSV logs × {scale * LOG_STEPS:,} steps"
    return Figure(work, "Parse them with `csv`, and no more", cost, baseline)


def _trace(scale: int, folder: Path) -> Iterator[Figure]:
    """`json.load` needs gigabytes for a large trace, so it reads the usual one."""
    sizes = {"warm-up": 1, "usual": TRACE_MB, "whole": scale * TRACE_MB, "peer": PEER_MB}
    paths = {name: folder / f"{name}.json" for name in sizes}
    for name, megabytes in sizes.items():
        traces.write_trace(paths[name], megabytes)
    cost, loaded = in_turn(
        partial(read_trace, traces.our_steps, paths["whole"]),
        partial(read_trace, json_load, paths["usual"]),
        repeats=3 if scale == 1 else 1,
    )
    loaded = _times(loaded, scale)
    work = f"Read a profiler trace of {scale * TRACE_MB:,} MB"
    name = "`json.load`" if scale == 1 else f"`json.load` at {TRACE_MB} MB, times {scale}"
    met = cost.seconds <= loaded.seconds and cost.peak_mb < 500
    yield Figure(work, name, cost, loaded, "≥ 1×, < 500 MB", met)
    if scale == 1 and (traces.PEERS / "hta").is_dir():
        peer = measure(read_trace, traces.hta_steps, paths["peer"], repeats=1)
        factor = TRACE_MB // PEER_MB
        name = f"HolisticTraceAnalysis at {PEER_MB} MB, times {factor}"
        yield Figure(work, name, cost, _times(peer, factor))


def _sequence(scale: int, folder: Path) -> Iterator[Figure]:
    _capture(folder / "warm-up.jsonl", 1000)
    usual = _capture(folder / "usual.jsonl", ITERATIONS)
    work = f"Read, align and judge {RANKS} ranks × {scale * ITERATIONS:,} iterations"
    if scale == 1:
        cost, baseline = in_turn(partial(ours, usual), partial(plain, usual), repeats=2)
        met = 8 * cost.seconds <= baseline.seconds and cost.peak_mb <= 500
        name = "A plain anchor aligner, with no verdict"
        yield Figure(work, name, cost, baseline, "≥ 8×, ≤ 500 MB", met)
        return
    longer = _capture(folder / "large.jsonl", scale * ITERATIONS)
    cost, large = in_turn(partial(ours, usual), partial(ours, longer), repeats=3)
    linear = dataclasses.replace(
        cost,
        seconds=scale * cost.seconds,
        peak_mb=scale * cost.peak_mb,
        added_mb=scale * cost.added_mb,
    )
    met = large.seconds <= 1.25 * linear.seconds and large.peak_mb <= linear.peak_mb
    name = f"Its own cost at {ITERATIONS:,}, times {scale}"
    yield Figure(work, name, large, linear, "linear, within 25%", met)
