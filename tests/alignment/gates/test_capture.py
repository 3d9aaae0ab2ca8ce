"""`alignment.capture`: invalid records, restarts and workers."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_labgates.alignment import Settings, audit_ordinals, check_capture, group_records
from pytest_labgates.core.results import InputError
from tests.alignment.helpers import as_json, codes


def rows(counters=range(40), start=0, worker="w", ranks=(0, 1)):
    return [
        {
            "received_at_ns": (start + step) * 20_000_000,
            "version": 1,
            "worker_id": worker,
            "dp_rank": rank,
            "counter_id": counter,
            "wall_time": 0.02,
        }
        for step, counter in enumerate(counters, 1)
        for rank in ranks
    ]


def text(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def checked(lab, opened):
    def checked(records, end="", **keys):
        (lab / "c.jsonl").write_text(text(records) + end)
        measurement = check_capture(opened("c.jsonl", **keys))
        as_json(measurement, "capture")
        return measurement

    return checked


@pytest.mark.parametrize(
    ("change", "code"),
    [
        *[({"wall_time": v}, "bad_duration") for v in (float("nan"), float("inf"), -1e-9, None)],
        ({"wall_time": "soon"}, "bad_duration"),
        ({"wall_time": True}, "bad_duration"),
        ({"dp_rank": 2}, "unknown_rank"),
        ({"dp_rank": None}, "unknown_rank"),
        ({"counter_id": 9}, "duplicate"),
        ({"counter_id": 1}, "duplicate"),
        ({"counter_id": -1}, "bad_record"),
        ({"counter_id": 1.5}, "bad_record"),
        ({"received_at_ns": None}, "bad_record"),
        ({"received_at_ns": -1}, "bad_record"),
        ({"received_at_ns": 200_000_000 - 1}, "clock_backwards"),
        ({"version": 2}, "unknown_version"),
    ],
)
def test_an_invalid_record_fails_with_its_line(checked, change, code):
    records = rows()
    records[20] |= change
    result = checked(records)
    assert [(f.code, f.where, f.status) for f in result.findings] == [(code, "c.jsonl:21", "fail")]


def test_each_of_many_faults_has_its_own_place(checked):
    result = checked(rows(ranks=(0, 1, 7)))
    assert [finding.where for finding in result.findings] == [
        f"c.jsonl:{n}" for n in range(3, 121, 3)
    ]
    assert result.findings[0].message.startswith("dp_rank is 7")


def test_a_torn_last_line_fails_and_lets_the_other_gates_run(checked, opened):
    torn = checked(rows(), end='{"received_at_ns": 8')
    assert (torn.status, codes(torn)) == ("fail", {"torn_line"})
    assert len(opened("c.jsonl").table()) == 80
    inside = checked(rows(), end='{"received_at_ns": 8\n' + text(rows([40], start=40)))
    assert [(f.code, f.where) for f in inside.findings] == [("bad_record", "c.jsonl:81")]
    assert codes(checked(rows(), end=text([rows()[0] | {"dp_rank": "x"}]))) == {"bad_record"}


def test_heartbeats_are_counted(checked):
    records = rows([0, 1, 2, 5, 6])
    records[2]["wall_time"] = 0
    evidence = checked(records).evidence
    assert (evidence.timed_records, evidence.heartbeats) == (9, 1)


def test_a_rank_with_only_heartbeats_is_missing(checked):
    result = checked(rows(ranks=[0]) + [row | {"wall_time": 0} for row in rows(ranks=[1])])
    assert [(f.code, f.where) for f in result.findings] == [("missing_rank", "c.jsonl rank 1")]


def test_ranks_may_be_a_list(checked):
    assert checked(rows(ranks=(4, 6)), ranks=[6, 4]).status == "pass"


def test_an_empty_capture_fails(checked):
    result = checked([])
    assert (result.status, codes(result)) == ("fail", {"no_records"})


def test_workers_and_restarts_are_sessions_of_their_own(checked, opened):
    result = checked(rows() + rows(worker="v") + rows(range(3, 30), start=500))
    assert result.status == "pass"
    sessions = [
        (s.worker_id, s.restart, len(s.streams[0])) for s in opened("c.jsonl").read().sessions
    ]
    assert sessions == [("v", 0, 40), ("w", 0, 40), ("w", 1, 27)]


def test_ranks_that_restart_at_different_times_stay_one_session(checked):
    first = rows([*range(10), *range(30)], ranks=[0])
    result = checked(first + rows([*range(30), *range(10)], ranks=[1]))
    assert (result.status, result.evidence.sessions) == ("pass", 1)


def test_a_gap_after_a_restart_may_land_on_the_old_counter(checked):
    result = checked(rows() + rows([*range(38), 40, 41], start=500))
    assert (result.status, result.evidence.sessions) == ("pass", 2)


def test_a_recording_saved_twice_is_no_restart(checked):
    assert codes(checked(rows() + rows())) == {"duplicate"}


def test_a_clock_set_far_back_is_no_restart(checked):
    result = checked(rows(range(20), start=9000) + rows(range(20, 40)))
    assert codes(result) == {"clock_backwards"}


def test_an_invalid_capture_blocks_the_other_gates(lab, opened):
    (lab / "c.jsonl").write_text(text(rows()).replace("0.02", "NaN", 1))
    for gate in (audit_ordinals, group_records):
        with pytest.raises(InputError, match=r"c\.jsonl:1: is invalid: see alignment\.capture"):
            gate(opened("c.jsonl", "sglang"))


def test_a_selection_that_ends_before_it_starts_is_refused():
    with pytest.raises(ValueError, match="select ends before it starts"):
        Settings(capture="c", backend="vllm", ranks=2, select=[2, 1])


STEP = st.tuples(
    st.sampled_from([0, 1, 10**6, 2 * 10**7, 10**12]),
    st.sampled_from([1, 1, 1, 2, 10**12]),
    st.sampled_from([0, 1e-9, 0.02, 0.02, 0.021, 5.0, 1e17]),
)


@pytest.mark.filterwarnings("error")
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    ranks=st.lists(st.lists(STEP, min_size=1, max_size=12), min_size=2, max_size=3),
    times=st.sampled_from([1, 40]),
    clock=st.sampled_from(["shared", "per_rank"]),
)
def test_any_valid_capture_gets_a_verdict(lab, opened, ranks, times, clock):
    records = []
    for rank, steps in enumerate(ranks):
        now = counter = 0
        for wait, rise, duration in steps * times:
            now, counter = now + wait, counter + rise
            records.append(
                {
                    "received_at_ns": now,
                    "dp_rank": rank,
                    "counter_id": counter,
                    "wall_time": duration,
                }
            )
    (lab / "c.jsonl").write_text(text(records))
    capture = opened("c.jsonl", ranks=len(ranks), clock=clock)
    if check_capture(capture).status.red:
        with pytest.raises(InputError, match="is invalid"):
            group_records(capture)
        return
    as_json(audit_ordinals(capture), "correlation")
    evidence = as_json(group_records(capture), "groups")
    timed = sum(record["wall_time"] > 0 for record in records)
    assert evidence["unresolved_observations"] <= evidence["records"] == timed
