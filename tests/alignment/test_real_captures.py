"""Captures that this project's simulator did not make."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from pytest_labgates.alignment import Settings, find_straggler, group_records, open_capture
from pytest_labgates.core.lab import Lab
from tests.alignment.helpers import LOG_COLUMNS, scores

SHARED_CLOCK = ["clean", "drops-10pct", "silent-drops", "idle", "jitter-200us", "flat", "bursts"]


@pytest.mark.parametrize("name", [*SHARED_CLOCK, "skew-500ms", "drift-100ppm"])
def test_shared_simulations_pass_with_the_right_groups(shared, opened, name):
    capture = pq.read_table(shared / "data" / "captures" / f"{name}.parquet")
    clock = "shared" if name in SHARED_CLOCK else "per_rank"
    joined = group_records(opened(capture.drop_columns("true_iteration"), clock=clock))
    precision, recall = scores(joined.artifacts["groups"], capture)
    assert joined.status == "pass"
    assert precision >= 0.995
    assert recall >= (0.8 if name == "bursts" else 0.98)


def test_the_impossible_one_is_inconclusive(shared, opened):
    capture = pq.read_table(shared / "data" / "captures" / "flat-skew.parquet")
    assert group_records(opened(capture, clock="per_rank")).status == "inconclusive"


@pytest.mark.parametrize("configuration", ["labgates.yaml", "broken.yaml"])
def test_the_shared_lab_gives_the_expected_results(shared, run_gates, configuration):
    root = shared / "lab"
    section = yaml.safe_load((root / configuration).read_text())["alignment"]
    statuses = yaml.safe_load((root / "expected.yaml").read_text())[configuration]["status"]
    expected = {key: status for key, status in statuses.items() if key.startswith("alignment.")}
    run = run_gates({"alignment": section}, root=root)
    assert {key: run.statuses[key] for key in expected} == expected
    if configuration == "broken.yaml":
        slip = run["alignment.correlation[slipped]"]["findings"][0]
        assert slip["where"].endswith("rank 2 counters 300-1498")
    else:
        groups = pq.read_table(run.artifact("alignment.groups[idle]", "groups"))
        assert min(scores(groups, pq.read_table(root / "captures/idle.truth.parquet"))) >= 0.995


def run_ranks(name, lab, steps):
    script = Path(__file__).with_name(name)
    loopback = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    commands = [[sys.executable, script, lab, str(rank), "2", str(steps)] for rank in range(2)]
    processes = [subprocess.Popen(command, env=loopback) for command in commands]
    try:
        assert [process.wait(timeout=180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


def test_a_capture_of_real_processes_is_aligned(lab, opened):
    pytest.importorskip("torch")
    run_ranks("gloo_ranks.py", lab, 400)
    lines = (lab / "rank1.jsonl").read_text().splitlines(keepends=True)
    (lab / "rank1.jsonl").write_text("".join(lines[7:200] + lines[203:]))

    capture = opened("rank*.jsonl")
    joined = group_records(capture)
    truth = capture.table().append_column("true_iteration", capture.table()["counter_id"])
    precision, recall = scores(joined.artifacts["groups"], truth)
    # A busy machine may blur the arrivals. That may cost a pass, and must never earn one.
    assert precision >= 0.99 if joined.status == "pass" else joined.status == "inconclusive"
    assert min(precision, recall) >= 0.8


@pytest.mark.parametrize(("folder", "late"), [("slow-rank-1", (400, 40)), ("even", (190, 21))])
def test_real_ddp_runs_give_their_known_counts(shared, folder, late):
    lab = Lab(shared / "data" / "ddp" / folder)
    forms = [{"capture": "rank{rank}.csv", "columns": LOG_COLUMNS}, {"capture": "*.json.gz"}]
    for form, expected in zip(forms, late, strict=True):
        settings = Settings(**form, backend="steps", ranks=2, max_straggler_share=0.8)
        capture = open_capture(lab, settings)
        assert not group_records(capture).findings
        result = find_straggler(capture)
        assert result.evidence.ranks[1].late_steps == expected
        assert result.status == ("pass" if folder == "even" else "fail")


def test_real_nccl_traces_are_read(shared):
    settings = Settings(capture="*.json.gz", backend="steps", ranks=2)
    table = open_capture(Lab(shared / "data" / "kineto"), settings).table().to_pydict()
    assert (table["dp_rank"], table["counter_id"]) == ([0, 0, 1, 1], [551, 552, 551, 552])
    assert table["received_at_ns"][0] == (1682725898079292 + 607312) * 1000
    assert table["wall_time"] == [0.607312, 0.622928, 0.607904, 0.630639]
    assert all(0.1 < seconds < 0.3 for seconds in table["collective_time"])


@pytest.mark.slow
def test_the_installed_profiler_writes_what_is_read(lab, opened):
    pytest.importorskip("torch")
    run_ranks("profiled_ranks.py", lab, 30)
    capture = opened("*.pt.trace.json.gz", "steps", max_straggler_share=0.6)
    assert group_records(capture).evidence.complete_groups == 30
    assert find_straggler(capture).evidence.straggler_rank == 1
