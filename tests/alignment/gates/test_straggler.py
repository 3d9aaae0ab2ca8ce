"""`alignment.straggler`: who the others wait for, and how sure that is."""

import dataclasses

import numpy as np
import pytest

from benchmarks.alignment_accuracy import false_straggler_rate
from pytest_labgates.alignment import Settings, find_straggler, group_records
from pytest_labgates.demo.alignment_simulator import Scenario, simulate
from pytest_labgates.demo.alignment_training import START_S, simulate_job, write_traces
from tests.alignment.helpers import (
    LOG_COLUMNS,
    as_json,
    codes,
    of_rank,
    places,
    ruled,
    write_sparse_logs,
)


@pytest.fixture
def judged(logged):
    def judged(job, limit=0.8, **keys):
        measurement = find_straggler(logged(job, max_straggler_share=limit, **keys))
        as_json(measurement, "straggler")
        return measurement

    return judged


def last_in(steps, of=40):
    """A job of two ranks in which rank 1 is last in exactly `steps`, spread evenly."""
    job = simulate_job(2, of)
    late = np.diff(np.arange(of + 1) * steps // of) > 0
    job.work[:, 1] = job.work[:, 0] + np.where(late, 1e-4, -1e-4)
    return job


def test_logs_and_traces_name_the_rank_and_its_cost(lab, opened, judged):
    job = simulate_job(2, late={1: 0.008})
    write_traces(job, lab)
    from_traces = find_straggler(opened("*.json", "steps", max_straggler_share=0.8))
    for result in (judged(job), from_traces):
        assert result.summary == "rank 1 is 8 ms late in 40 of 40 steps, which costs 23% of the run"
        assert (result.status, result.evidence.straggler_rank) == ("fail", 1)
        lead = job.work[:, 1] - job.work[:, 0]
        assert result.evidence.ranks[1].cost == pytest.approx(lead.sum() / job.end.max(), rel=0.01)
        assert result.evidence.worst_step == pytest.approx(np.argmax(lead), abs=0)


def test_the_timeline_holds_the_ranks_work_and_waits(judged):
    job = simulate_job(12, late={5: 0.008})
    evidence = judged(job).evidence
    assert len({span.dp_rank for span in evidence.timeline}) == 8
    for span in evidence.timeline:
        assert span.last == (span.dp_rank == 5)
        assert span.work_s == pytest.approx(job.work[span.step, span.dp_rank], abs=1e-6)
        assert span.work_s + span.wait_s == pytest.approx(
            job.duration[span.step, span.dp_rank], abs=1e-6
        )


@pytest.mark.parametrize(
    ("late", "status"), [(27, "pass"), (28, "inconclusive"), (37, "inconclusive"), (38, "fail")]
)
def test_the_verdict_needs_proof_either_way(judged, late, status):
    """The binomial tails at 0.8: P(X <= 27) is 0.043, and P(X >= 38) is 0.008, P(X >= 37) 0.028."""
    assert judged(last_in(late)).status == status


@pytest.mark.parametrize(("steps", "persistence"), [(40, 0), (300, 0.6)])
@pytest.mark.parametrize("ranks", [2, 3, 8, 64])
def test_even_ranks_fail_at_most_one_time_in_twenty(ranks, steps, persistence):
    assert false_straggler_rate(ranks, steps, persistence, runs=200) <= 0.05


@pytest.mark.parametrize(("ranks", "runs"), [(2, 2000), (16, 200)])
def test_even_ranks_rarely_fail_in_a_short_run_of_correlated_steps(ranks, runs):
    assert false_straggler_rate(ranks, 40, 0.8, runs) <= 0.05


@pytest.mark.parametrize(("lead", "status"), [(0.0006, "inconclusive"), (0.008, "fail")])
def test_a_lead_must_exceed_its_own_drift(judged, lead, status):
    job = simulate_job(2)
    job.work[:, 0] -= 0.008
    job.work[:, 1] = job.work[:, 0] + lead + 0.0005 * np.sin(np.arange(40) / 4)
    result = judged(job)
    assert (result.status, result.evidence.ranks[1].late_steps) == (status, 40)


def test_swapped_columns_prove_nothing(judged):
    swapped = LOG_COLUMNS | {"duration": "compute_ms", "work": "step_time_ms"}
    (finding,) = judged(simulate_job(2, late={1: 0.008}), columns=swapped).findings
    assert (finding.code, "swap" in finding.message) == ("straggler_unknown", True)


@pytest.mark.parametrize("every", [1, 10])
def test_work_that_is_the_duration_again_proves_nothing(lab, opened, every):
    job = simulate_job(2, 400, late={1: 0.008})
    job.work[:] = job.duration.round(5)
    write_sparse_logs(job, lab, every)
    capture = opened("rank{rank}.csv", "steps", columns=LOG_COLUMNS, max_straggler_share=0.8)
    assert codes(find_straggler(capture)) == {"straggler_unknown"}


@pytest.mark.parametrize("scale", [0, 0.001])
def test_a_straggler_cannot_hide_behind_unmeasured_work(judged, scale):
    job = simulate_job(late={2: 0.008})
    job.work[:, 2] *= scale
    (finding,) = judged(job).findings
    assert (finding.code, "rank 2" in finding.message) == ("straggler_unknown", True)


@pytest.mark.parametrize("work", [{}, {"work": "step_time_ms"}])
def test_durations_that_include_the_wait_cannot_tell(logged, work):
    columns = {key: name for key, name in LOG_COLUMNS.items() if key != "work"} | work
    job = simulate_job(4, 400, late={1: 0.008})
    # A noisy timer makes rank 2 the longest most often, and no later on average.
    job.duration[:, 2] += np.resize([0.001, 0.001, -0.002], 400)
    capture = logged(job, columns=columns, max_straggler_share=0.5)
    result = find_straggler(capture)
    assert (result.status, codes(result)) == ("inconclusive", {"straggler_unknown"})
    assert group_records(capture).evidence.stragglers == []


def test_work_that_is_the_same_on_every_rank_proves_nothing(judged):
    job = simulate_job()
    job.work[:] = job.work.mean(axis=1, keepdims=True)
    assert codes(judged(job)) == {"straggler_unproven"}


@pytest.mark.parametrize("backend", ["sglang", "vllm"])
@pytest.mark.parametrize(("extra", "status"), [(0, "pass"), (0.003, "fail")])
def test_any_backend_can_name_a_straggler(opened, backend, extra, status):
    table = simulate(Scenario(iterations=1000), seed=1)
    work = table["wall_time"].to_numpy() / 2 + extra * of_rank(table, 3)
    table = table.append_column("forward_s", [work])
    capture = opened(table, backend, columns={"work": "forward_s"}, max_straggler_share=0.5)
    result = find_straggler(capture)
    assert (result.status, result.evidence.straggler_rank) == (status, 3 if extra else None)


def test_nothing_is_said_on_unproven_groups(judged):
    result = judged(simulate_job(), edit=lambda rows: [[t, int(n) + 1, *r] for t, n, *r in rows])
    assert (result.status, codes(result)) == ("inconclusive", {"groups_unproven"})


@pytest.mark.parametrize(("kept", "expected"), [(50, set()), (49, {"too_few_complete"})])
def test_a_pass_must_have_seen_half_of_the_steps(judged, kept, expected):
    result = judged(simulate_job(steps=100), edit=lambda rows: rows[:kept])
    assert (codes(result), result.evidence.steps_left_out) == (expected, 100 - kept)


def test_select_leaves_out_a_slow_start(judged):
    job = simulate_job(steps=400)
    job.work[:360, 1] += 0.002
    assert judged(job, 0.6).status == "fail"
    start = int((START_S + job.end[359].max() + 0.001) * 1e9)
    assert judged(job, 0.6, select=[start, 2**62]).evidence.steps == 40
    assert judged(job, 0.6, select=[start, 2**62]).status == "pass"
    assert codes(judged(job, select=[0, 1])) == {"straggler_unknown"}


def test_one_straggler_does_not_hide_another(judged):
    result = judged(simulate_job(late={1: 0.008, 3: 0.004}))
    assert places(result) == [("straggler", f"rank{{rank}}.csv rank {rank}") for rank in (1, 3)]
    assert ruled(result, "* rank 1").status == "fail"
    both = ruled(result, "* rank 1", "* rank 3")
    assert (both.status, both.evidence.share_upper_bound <= 0.8) == ("waived", True)


def test_behind_a_waived_straggler_the_rest_must_be_proven_even(judged):
    job = simulate_job(3, late={2: 0.008})
    job.work[:, :2] = last_in(32).work - 0.02 + job.work[:, :1].min()
    job = dataclasses.replace(job, work=np.abs(job.work) * [0.1, 0.1, 1])
    assert ruled(judged(job), "* rank 2").status == "inconclusive"


@pytest.mark.parametrize(("ranks", "share"), [(4, 0.2), (1, 0.9)])
def test_a_limit_that_even_ranks_exceed_is_refused(ranks, share):
    with pytest.raises(ValueError, match=f"under 1/{ranks}"):
        Settings(capture="c", backend="steps", ranks=ranks, max_straggler_share=share)
