"""`alignment.groups` with `backend: steps`: the ids are checked, not trusted."""

import dataclasses

import numpy as np
import pytest

from pytest_labgates.alignment import check_capture, group_records
from pytest_labgates.demo.alignment_training import simulate_job, write_logs
from tests.alignment.helpers import LOG_COLUMNS, as_json, codes, places, write_sparse_logs


def renumbered(by, start=0):
    return lambda rows: [[t, int(n) + by * (int(n) >= start), *rest] for t, n, *rest in rows]


def with_clock_ahead(job, seconds):
    return dataclasses.replace(job, end=job.end + seconds * (np.arange(job.end.shape[1]) == 1))


@pytest.mark.parametrize("clock", ["shared", "per_rank"])
@pytest.mark.parametrize("duration", ["step_time_ms", "compute_ms"])
@pytest.mark.parametrize("ranks", [2, 5])
def test_forty_steps_are_enough(logged, ranks, duration, clock):
    job = simulate_job(ranks, 40, late={1: 0.008}, seed=ranks)
    joined = group_records(logged(job, columns=LOG_COLUMNS | {"duration": duration}, clock=clock))
    assert (joined.status, codes(joined)) == ("pass", set())
    evidence = as_json(joined, "groups")
    assert (evidence["method"], evidence["complete_groups"]) == ("steps", 40)
    groups = joined.artifacts["groups"]
    assert groups["group"].to_pylist() == groups["counter_id"].to_pylist()


@pytest.mark.parametrize(
    ("variation", "clock", "by"),
    [(0.006, "shared", 1), (0.006, "per_rank", 1), (0, "shared", 1), (0.006, "shared", 7)],
)
@pytest.mark.parametrize("rank", [0, 2])
def test_a_rank_that_counts_differently_is_named(logged, rank, variation, clock, by):
    job = simulate_job(variation=variation)
    joined = group_records(logged(job, renumbered(by), rank, clock=clock))
    (finding,) = [finding for finding in joined.findings if finding.code == "step_mismatch"]
    assert (finding.status, finding.where) == ("fail", f"rank{{rank}}.csv rank {rank}")
    own, other = (int(part.split()[0].rstrip(".")) for part in finding.message.split("step ")[1:3])
    assert own - other == by


@pytest.mark.parametrize(("first", "expected"), [(0, set()), (1, {"step_mismatch"})])
def test_a_log_of_every_tenth_step_is_checked_to_one_step(lab, opened, first, expected):
    write_sparse_logs(simulate_job(2, 400), lab, 10, counts_from=(0, first))
    assert codes(group_records(opened("rank{rank}.csv", "steps", columns=LOG_COLUMNS))) == expected


@pytest.mark.parametrize("backend", ["steps", "sglang"])
@pytest.mark.parametrize(("extra", "expected"), [(0, set()), (0.008, {"pace_mismatch"})])
def test_two_runs_of_one_seed_are_not_one_run(lab, opened, backend, extra, expected):
    job = with_clock_ahead(simulate_job(2, 200), 3600)
    job.duration[:, 1] += extra
    job.end[:, 1] += extra * np.arange(200)
    write_logs(job, lab)
    capture = opened("rank{rank}.csv", backend, columns=LOG_COLUMNS, clock="per_rank")
    assert codes(group_records(capture)) == expected


def test_a_clock_that_is_set_once_is_no_other_pace(logged):
    job = simulate_job(2, 200)
    job.end[100:, 1] += 5
    assert group_records(logged(job, clock="per_rank")).status == "pass"


def test_ids_that_go_wrong_part_way_are_named_by_their_steps(logged):
    joined = group_records(logged(simulate_job(steps=400), renumbered(1, start=360)))
    assert ("step_mismatch", "rank{rank}.csv rank 1 steps 362-398") in places(joined)


def test_durations_refute_ids_that_a_wrong_clock_bears_out(logged):
    job = with_clock_ahead(simulate_job(2, 200, variation=0.002), 0.026)
    assert "step_mismatch" in codes(group_records(logged(job, renumbered(1))))


@pytest.mark.parametrize("seconds", [0.1, 86_400])
def test_a_clock_that_is_off_is_not_blamed_on_the_ids(logged, seconds):
    job = with_clock_ahead(simulate_job(), seconds)
    assert places(group_records(logged(job))) == [("clock_mismatch", "rank{rank}.csv rank 1")]
    assert group_records(logged(job, clock="per_rank")).status == "pass"


def test_another_run_is_not_in_step(logged):
    job, other = simulate_job(2), simulate_job(2, seed=1)
    job.end[:, 1], job.duration[:, 1] = other.end[:, 1], other.duration[:, 1]
    assert codes(group_records(logged(job, clock="per_rank"))) == {"shifts_indistinct"}


@pytest.mark.parametrize(
    ("keys", "status", "expected"),
    [
        ({"clock": "shared"}, "pass", set()),
        ({}, "inconclusive", {"rests_on_clock"}),
        ({"clock": "shared", "guessed": ["clock"]}, "inconclusive", {"rests_on_clock"}),
        ({"clock": "per_rank"}, "inconclusive", {"shifts_indistinct"}),
    ],
)
def test_constant_steps_rest_on_the_clock(logged, keys, status, expected):
    joined = group_records(logged(simulate_job(variation=0), **keys))
    assert (joined.status, codes(joined)) == (status, expected)
    assert ("assumes the clock" in joined.summary) == (keys.get("clock") != "per_rank")


def test_time_stamps_in_whole_seconds_leave_it_to_the_durations(logged):
    job = simulate_job(steps=200)
    joined = group_records(logged(dataclasses.replace(job, end=np.floor(job.end))))
    assert (joined.status, codes(joined)) == ("pass", set())


@pytest.mark.parametrize(("steps", "status"), [(9, "inconclusive"), (10, "pass")])
def test_it_takes_ten_steps(logged, steps, status):
    assert group_records(logged(simulate_job(steps=steps), clock="shared")).status == status


def test_the_steps_that_a_rank_lacks_are_named(logged):
    capture = logged(simulate_job(), lambda rows: rows[:7] + rows[8:20] + rows[23:39])
    finding, *others = group_records(capture).findings
    assert (finding.code, finding.status) == ("missing_step", "fail")
    assert "lacks 5 steps that other ranks have: 7, 20-22, 39." in finding.message
    assert (finding.where, len(others)) == ("rank{rank}.csv rank 1 step 7", 4)


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        (np.r_[:50, 51:200], ["steps 50-50"]),
        (np.r_[:20, 150:200], ["steps 20-149"]),
        (np.r_[1, 10:200:10], []),
        (np.cumsum(np.resize([3, 4, 6], 40)), []),
    ],
)
def test_steps_that_every_log_lacks_are_named(lab, logged, opened, kept, expected):
    logged(simulate_job(2, 200))
    for path in lab.glob("*.csv"):
        header, *rows = path.read_text().splitlines(keepends=True)
        path.write_text("".join([header, *(rows[step] for step in kept)]))
    joined = group_records(opened("rank{rank}.csv", None, columns=LOG_COLUMNS, clock="shared"))
    assert places(joined) == [("missing_step", f"rank{{rank}}.csv {steps}") for steps in expected]


@pytest.mark.parametrize("steps", [3, 6])
def test_ids_that_slip_for_a_few_steps_show_on_the_clock(lab, logged, steps):
    def slipped(rows):
        later = [[t, int(n) - 1, *rest] for t, n, *rest in rows[21 : 21 + steps]]
        return rows[:20] + later + rows[21 + steps :]

    joined = group_records(logged(simulate_job(variation=0.001), slipped))
    assert ("step_mismatch", f"rank{{rank}}.csv rank 1 steps 20-{19 + steps}") in places(joined)


def test_a_copied_log_is_no_second_rank(lab, logged, opened):
    logged(simulate_job())
    (lab / "rank3.csv").write_text((lab / "rank2.csv").read_text())
    joined = group_records(opened("rank{rank}.csv", None, 4, columns=LOG_COLUMNS))
    assert (joined.status, places(joined)) == ("fail", [("copied_rank", "rank{rank}.csv rank 3")])


def test_a_rank_in_another_unit_fails(logged):
    capture = logged(
        simulate_job(), lambda rows: [[t, n, float(d) / 1e3, w] for t, n, d, w in rows]
    )
    assert places(group_records(capture)) == [("unit_mismatch", "rank{rank}.csv rank 1")]


@pytest.mark.parametrize(
    ("ids", "sessions"), [(range(0, 400, 10), 1), ([*range(100, 120), *range(110, 130)], 2)]
)
def test_every_tenth_step_or_a_resumed_run_is_sound(lab, logged, opened, ids, sessions):
    logged(simulate_job(2))
    for path in lab.glob("*.csv"):
        header, *rows = (row.split(",") for row in path.read_text().splitlines())
        rows = [[t, str(step), *rest] for step, (t, _, *rest) in zip(ids, rows, strict=True)]
        path.write_text("\n".join(map(",".join, [header, *rows])))
    capture = opened("rank{rank}.csv", "steps", columns=LOG_COLUMNS)
    evidence = check_capture(capture).evidence
    assert evidence.sessions == sessions
    joined = group_records(capture)
    assert (joined.status, joined.evidence.complete_groups) == ("pass", 40)


def test_a_rank_that_goes_back_alone_repeats_its_steps(logged):
    assert "duplicate" in codes(check_capture(logged(simulate_job(), renumbered(-5, start=20))))
