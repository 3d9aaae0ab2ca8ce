"""`alignment.groups` by sequence alignment: accuracy, guarantees and what is exported."""

import dataclasses
import itertools

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.alignment_accuracy import SCENARIOS
from pytest_labgates.alignment import group_records
from pytest_labgates.alignment.sequence.aligner import align
from pytest_labgates.demo.alignment_simulator import START_NS, Scenario, simulate
from tests.alignment.helpers import as_json, changed, codes, of_rank, scores

SMALL = Scenario(iterations=2000, transport_drops=0.02)
POSSIBLE = {
    **{name: s for name, s in SCENARIOS.items() if name != "constant durations and offsets"},
    "unrelated epochs": Scenario(skew=1e5, transport_drops=0.01),
    "a millisecond step": Scenario(step=1e-3, delay=2e-5, duration_noise=2e-6, stall_length=0.01),
    "a slow step": Scenario(step=2.0, delay=0.03, duration_noise=0.01, queue_drops=0.02),
}


@pytest.mark.parametrize(("name", "ranks"), list(zip(POSSIBLE, itertools.cycle([2, 5]))))
def test_hard_captures_pass_with_the_right_groups(opened, name, ranks):
    scenario = dataclasses.replace(POSSIBLE[name], ranks=ranks, iterations=3000)
    capture = simulate(scenario, seed=ranks)
    joined = group_records(opened(capture.drop_columns("true_iteration"), clock=scenario.clock))
    precision, recall = scores(joined.artifacts["groups"], capture)
    assert joined.status == "pass" or ("stall" in name and joined.status == "inconclusive")
    assert precision >= 0.995
    assert recall >= (0.8 if "stall" in name else 0.98)


def test_even_a_hopeless_capture_keeps_order_and_uses_each_record_once(opened):
    capture = simulate(dataclasses.replace(SMALL, delay=0.008, queue_drops=0.1), seed=0)
    joined = group_records(opened(capture))
    groups, evidence = joined.artifacts["groups"], joined.evidence
    assert groups["line"].to_pylist() == list(range(len(capture)))
    for rank in range(4):
        assert np.all(np.diff(groups.filter(of_rank(groups, rank))["group"].drop_null()) > 0)
    assert groups["group"].null_count == evidence.unresolved_observations > 0
    assert joined.status == "inconclusive"


def test_no_rank_has_to_be_present_throughout(opened):
    capture = simulate(dataclasses.replace(SMALL, ranks=3, iterations=3000), seed=1)
    capture = capture.filter(
        capture["true_iteration"].to_numpy() // 1000 != capture["dp_rank"].to_numpy()
    )
    joined = group_records(opened(capture))
    assert (joined.status, joined.evidence.complete_groups) == ("pass", 0)
    assert min(scores(joined.artifacts["groups"], capture)) > 0.99


def test_durations_that_overlap_are_not_taken_for_stalls(opened):
    capture = simulate(SMALL, seed=1)
    doubled = changed(capture, "wall_time", 2 * capture["wall_time"].to_numpy())
    assert min(scores(group_records(opened(doubled)).artifacts["groups"], capture)) > 0.99


def test_offset_and_drift_are_fitted(opened):
    capture = simulate(dataclasses.replace(SMALL, ranks=2), seed=1)
    times = capture["received_at_ns"].to_numpy()
    ahead = of_rank(capture, 1) * (250e6 + 200e-6 * (times - START_NS))
    skewed = changed(capture, "received_at_ns", times + ahead.astype(np.int64))
    (session,) = opened(skewed, clock="per_rank").read().sessions
    first, second = align(session.streams, own_clocks=True).clocks
    assert second.offset - first.offset == pytest.approx(0.25, abs=5e-4)
    assert second.drift - first.drift == pytest.approx(200e-6, abs=10e-6)


def test_groups_are_exported_with_their_slowest_rank(opened):
    capture = simulate(SMALL, seed=2)
    slower = of_rank(capture, 2) & (capture["true_iteration"].to_numpy() % 4 > 0)
    capture = changed(capture, "wall_time", capture["wall_time"].to_numpy() + 2e-4 * slower)
    joined = group_records(opened(capture))
    members = {}
    for record in joined.artifacts["groups"].drop_null().to_pylist():
        members.setdefault(record["group"], []).append((record["wall_time"], record["dp_rank"]))
    iterations = joined.artifacts["iterations"].to_pylist()
    assert [row["group"] for row in iterations] == list(range(len(members)))
    for row in iterations:
        assert (row["slowest_wall_time"], row["slowest_rank"]) == max(members[row["group"]])
        assert row["complete"] == (len(members[row["group"]]) == 4)
    evidence = as_json(joined, "groups")
    assert evidence["complete_groups"] / evidence["groups"] == pytest.approx(0.98**4, abs=0.03)


def test_select_narrows_the_groups_and_not_the_audit(opened):
    capture = simulate(SMALL, seed=2)
    whole = group_records(opened(capture))
    times = whole.artifacts["iterations"]["received_at_ns"].to_pylist()
    part = group_records(opened(capture, select=[times[100], times[149]]))
    assert part.artifacts["iterations"] == whole.artifacts["iterations"].slice(100, 50)
    expected = [
        row for row in whole.artifacts["groups"].to_pylist() if row["group"] in range(100, 150)
    ]
    assert part.artifacts["groups"].drop_null().to_pylist() == expected
    assert (part.status, part.evidence.error_rate_upper_bound) == (
        "pass",
        whole.evidence.error_rate_upper_bound,
    )


def test_an_empty_selection_is_inconclusive(opened):
    joined = group_records(opened(simulate(SMALL, seed=2), select=[0, 1]))
    assert (joined.status, codes(joined)) == ("inconclusive", {"empty_selection"})
    assert as_json(joined, "groups")["records"] == 0


def test_workers_and_restarts_are_aligned_and_judged_separately(opened):
    first, other, again = (
        simulate(dataclasses.replace(SMALL, iterations=count), seed=count)
        for count in (1000, 1001, 100)
    )
    other = changed(other, "worker_id", ["two"] * len(other))
    again = changed(again, "received_at_ns", again["received_at_ns"].to_numpy() + 10**12)
    joined = group_records(opened(pa.concat_tables([first, other, again])))
    assert [(f.code, f.where) for f in joined.findings] == [
        ("too_few_pairs", "capture.parquet worker sim restart 1")
    ]
    assert joined.evidence.error_rate_upper_bound > 0.01
    groups = joined.artifacts["groups"].drop_null()
    owners = groups.group_by("group").aggregate([("worker_id", "count_distinct")])
    assert owners["worker_id_count_distinct"].unique().to_pylist() == [1]
    assert joined.evidence.groups == pytest.approx(2101, abs=5)
