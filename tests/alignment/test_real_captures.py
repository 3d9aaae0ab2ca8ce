"""Captures that this project's simulator did not make."""

import pyarrow.parquet as pq
import pytest
import yaml

from benchmarks import alignment_ranks
from pytest_labgates.alignment import (
    Settings,
    check_collectives,
    find_straggler,
    group_records,
    open_capture,
)
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from tests.alignment.helpers import LOG_COLUMNS, MEASURES, scores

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


@pytest.mark.slow
@pytest.mark.parametrize("configuration", ["labgates.yaml", "broken.yaml"])
def test_the_shared_lab_gives_the_expected_results(shared, configuration):
    root = shared / "lab"
    section = yaml.safe_load((root / configuration).read_text())["alignment"]
    statuses = yaml.safe_load((root / "expected.yaml").read_text())[configuration]["status"]
    results = {}
    for key in filter(lambda key: key.startswith("alignment."), statuses):
        gate, subject = key.removesuffix("]").split("[")
        capture = open_capture(Lab(root), Settings(**section[subject]))
        if statuses[key] == "error":
            with pytest.raises(InputError, match="is invalid"):
                MEASURES[gate](capture)
        else:
            results[key] = MEASURES[gate](capture)
            assert results[key].status == statuses[key]
    if configuration == "broken.yaml":
        slip = results["alignment.correlation[slipped]"].findings[0]
        assert slip.where.endswith("rank 2 counters 300-1498")
    else:
        groups = results["alignment.groups[idle]"].artifacts["groups"]
        assert min(scores(groups, pq.read_table(root / "captures/idle.truth.parquet"))) >= 0.995


@pytest.mark.parametrize(
    ("folder", "lost", "status"), [("slow-rank-1", 24, "fail"), ("even", 2.4, "pass")]
)
def test_real_ddp_runs_give_their_known_losses(shared, folder, lost, status):
    lab = Lab(shared / "data" / "ddp" / folder)
    for form in [{"capture": "rank{rank}.csv", "columns": LOG_COLUMNS}, {"capture": "*.json.gz"}]:
        capture = open_capture(lab, Settings(**form, ranks=2))
        assert not group_records(capture).findings
        result = find_straggler(capture)
        assert (result.status, result.evidence.lost.pct) == (status, pytest.approx(lost, rel=0.15))


@pytest.mark.parametrize(
    ("job", "ranks", "lost", "cause"),
    [("slow-worker", 16, 49, "rank 0"), ("uneven-sequences", 64, 35, "a different rank each time")],
)
def test_published_gpu_jobs_lose_what_their_authors_found(shared, job, ranks, lost, cause):
    columns = {"time": "time", "step": "step", "duration": "duration_s", "work": "work_s"}
    settings = Settings(capture=f"{job}.csv.gz", ranks=ranks, columns=columns)
    evidence = find_straggler(open_capture(Lab(shared / "data" / "what-if"), settings)).evidence
    assert (evidence.lost.pct, evidence.causes[0].name) == (pytest.approx(lost, abs=10), cause)


def test_real_nccl_traces_are_read(shared):
    settings = Settings(capture="*.json.gz", backend="steps", ranks=2)
    table = open_capture(Lab(shared / "data" / "kineto"), settings).table().to_pydict()
    assert (table["dp_rank"], table["counter_id"]) == ([0, 0, 1, 1], [551, 552, 551, 552])
    assert table["received_at_ns"][0] == (1682725898079292 + 607312) * 1000
    assert table["wall_time"] == [0.607312, 0.622928, 0.607904, 0.630639]
    assert all(0.1 < seconds < 0.3 for seconds in table["collective_time"])


@pytest.mark.slow
def test_real_gloo_processes_are_judged_by_their_traces_and_dumps(lab, opened):
    pytest.importorskip("torch")
    alignment_ranks.record(lab, rounds=1, scenarios=("even",))
    traces = opened("even-0/*.json", None, 4)
    assert check_collectives(traces).status == "pass"
    # A busy machine may change the verdict, and can only lengthen a sleep.
    own = traces.read().records.calls
    loading = [float(own[file].timing.own[:, 0].sum()) for file in range(4)]
    assert loading[0] > 0.9 * alignment_ranks.PHASE_S * (alignment_ranks.STEPS - 1)
    assert find_straggler(traces).evidence.meetings == 2 * alignment_ranks.STEPS
    for form in ("json", "pickle"):
        assert check_collectives(opened(f"sound-{form}/*", None, 4)).status == "pass"
        (finding,) = check_collectives(opened(f"timed-out-{form}/*", None, 4)).findings
        assert (finding.code, finding.where[-6:]) == ("never_came", "rank 1")
        assert ("in _hang" in finding.message) == (form == "pickle")
