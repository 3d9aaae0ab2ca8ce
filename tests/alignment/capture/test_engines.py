"""Workers are processes, and the ranks of one engine may be spread over several."""

import gzip

import numpy as np
import pyarrow as pa
import pytest

from pytest_labgates.alignment import check_capture, group_records
from pytest_labgates.core.results import InputError
from pytest_labgates.demo.alignment_simulator import Scenario, simulate
from tests.alignment.formats.test_dynamo import lines, trace
from tests.alignment.helpers import changed, codes, discovered, of_rank, scores


def engine(name="w", per_worker=1, seed=0, later_s=0):
    table = simulate(Scenario(iterations=500, stalls=0), seed)
    table = changed(table, "received_at_ns", table["received_at_ns"].to_numpy() + later_s * 10**9)
    workers = [f"{name}{rank // per_worker}" for rank in table["dp_rank"].to_pylist()]
    return changed(table, "worker_id", workers)


@pytest.mark.parametrize("backend", ["sglang", "vllm"])
@pytest.mark.parametrize("per_worker", [1, 2, 3])
def test_workers_with_disjoint_ranks_are_joined(opened, per_worker, backend):
    table = engine(per_worker=per_worker)
    joined = group_records(opened(table, backend))
    assert joined.status == "pass"
    assert scores(joined.artifacts["groups"], table) == (1, 1)


def test_engines_that_ran_one_after_the_other_are_told_apart(opened):
    capture = opened(pa.concat_tables([engine("a", 2), engine("b", 2, seed=1, later_s=600)]))
    assert [session.worker_id for session in capture.read().sessions] == ["a0+a1", "b0+b1"]
    assert group_records(capture).status == "pass"


@pytest.mark.parametrize(("clock", "expected"), [("shared", {"missing_rank"}), ("per_rank", set())])
def test_workers_that_never_ran_together_are_not_joined_on_one_clock(opened, clock, expected):
    table = engine(per_worker=2)
    times = table["received_at_ns"].to_numpy() + (table["dp_rank"].to_numpy() > 1) * 10**13
    capture = opened(changed(table, "received_at_ns", times), clock=clock)
    assert codes(check_capture(capture)) == expected


def test_a_worker_may_take_over_a_rank(opened):
    table = engine()
    second_half = of_rank(table, 2) & (table["counter_id"].to_numpy() >= 250)
    table = changed(table, "worker_id", np.where(second_half, "new", table["worker_id"]))
    table = changed(table, "counter_id", table["counter_id"].to_numpy() - 250 * second_half)
    joined = group_records(opened(table))
    assert (joined.status, joined.evidence.complete_groups) == ("pass", 500)


def test_two_engines_at_once_ask_for_a_setting(opened):
    both = pa.concat_tables([engine("a", 2), engine("b", 2, seed=1)])
    (finding,) = check_capture(opened(both)).findings
    assert (finding.code, finding.status) == ("ambiguous_engines", "inconclusive")
    assert "`engines`" in finding.message
    joined = group_records(opened(both, engines=[["a0", "a1"]]))
    assert (joined.status, joined.evidence.complete_groups) == ("pass", 1000)
    assert group_records(opened(both, engines=[["a0", "b1"], ["b0", "a1"]])).status.red
    with pytest.raises(InputError, match="names 'c0', which has no record"):
        opened(both, engines=[["a0", "c0"]])


@pytest.mark.parametrize("folder", ["", "host{}"])
@pytest.mark.parametrize("per_worker", [1, 2])
def test_discovery_makes_one_subject_of_an_engines_trace_files(lab, opened, per_worker, folder):
    rows = engine("", per_worker).to_pylist()
    for worker in {row["worker_id"] for row in rows}:
        path = lab / folder.format(worker) / f"dynamo-fpm.758{worker}.000000.jsonl.gz"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(lines(trace(r) for r in rows if r["worker_id"] == worker)))
    (subject,) = discovered(lab)
    assert (subject.name, subject.settings["ranks"]) == ("dynamo-fpm", 4)
    joined = group_records(opened(**subject.settings, guessed=subject.guesses))
    assert (joined.status, joined.evidence.complete_groups) == ("pass", 500)


def test_discovery_keeps_whole_engines_apart(lab):
    for name in "ab":
        rows = engine(name, per_worker=4).to_pylist()
        (lab / f"fpm.{name}.000000.jsonl").write_bytes(lines(map(trace, rows)))
    assert len(discovered(lab)) == 2
