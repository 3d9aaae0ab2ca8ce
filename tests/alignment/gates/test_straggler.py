"""`alignment.straggler`: what waiting costs, and who causes it."""

import dataclasses

import numpy as np
import pytest

from pytest_labgates.alignment import find_straggler, group_records
from pytest_labgates.alignment.meetings.replay import replay
from pytest_labgates.demo.alignment_simulator import Scenario, simulate
from pytest_labgates.demo.alignment_training import START_S, Job, simulate_job, write_traces
from tests.alignment import gpu_job
from tests.alignment.gpu_job import GpuJob, data_parallel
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
def judged(logged, traced):
    def judged(job, **keys):
        return find_straggler((traced if isinstance(job, GpuJob) else logged)(job, **keys))

    return judged


def logged_job(work=0.0, before=0.0, after=0.0, steps=100, ranks=4, every=1):
    """Extra seconds by step and rank: in `work`, ahead of the timer, and after the all-reduce."""
    random, shape = np.random.default_rng(0), (steps, ranks)
    work = work + random.uniform(0.045, 0.055, (steps, 1)) + random.normal(0, 2e-4, shape)
    before, after = np.broadcast_to(before, shape), np.broadcast_to(after, shape)
    end, duration, now = np.zeros(shape), np.zeros(shape), np.zeros(ranks)
    for step in range(steps):
        start = now + before[step]
        now = start + work[step]
        if (step + 1) % every == 0:
            now = now.max() + 0.002 + random.uniform(0, 5e-5, ranks)
        end[step] = now = now + after[step]
        duration[step] = now - start
    return Job(end, duration, work)


def delays(seconds, ranks, steps=slice(None), shape=(100, 4)):
    extra = np.zeros(shape)
    extra[steps, ranks] = seconds
    return extra


def causes(measurement):
    return [cause.name for cause in measurement.evidence.causes]


ROTATING = 0.03 * (np.random.default_rng(1).integers(4, size=(100, 1)) == np.arange(4))
LOGS = {
    "steady": ({"work": delays(0.02, 1)}, "rank 1", "is in `work`"),
    "periodic": ({"work": delays(0.5, 2, slice(5, None, 10))}, "rank 2", "is in `work`"),
    "one long stall": ({"work": delays(2, 2, 50)}, "rank 2", "is in `work`"),
    "two ranks": ({"work": delays(0.03, [2, 3])}, "ranks 2-3", "is in `work`"),
    "rotating": ({"work": ROTATING}, "a different rank each time", "is in `work`"),
    "loader": ({"before": delays(0.03, 0), "work": delays(0.002, 3)}, "rank 0", "data loader"),
    "logging": ({"after": delays(0.03, 3)}, "rank 3", "after the wait"),
    "saving": ({"after": delays(0.3, 3, slice(5, None, 10))}, "rank 3", "saving or logging"),
    "accumulation": ({"work": delays(0.05, 2), "every": 4}, "rank 2", "is in `work`"),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_gives_the_slowdown_and_its_cause(judged, name):
    planted, cause, says = LOGS[name]
    slow, even = logged_job(**planted), logged_job(every=planted.get("every", 1))
    result = judged(slow, clock="shared")
    slowdown = 100 * (1 - even.end.max() / slow.end.max())
    assert (result.status, causes(result)) == ("fail", [cause])
    assert result.evidence.lost.pct == pytest.approx(slowdown, abs=2.5)
    assert says in result.findings[0].message
    assert as_json(result, "straggler")["causes"][0]["name"] == cause


@pytest.mark.parametrize("every", [1, 4])
def test_an_even_log_passes(judged, every):
    result = judged(logged_job(every=every))
    assert (result.status, as_json(result, "straggler")["causes"]) == ("pass", [])


TRACES = {
    "one rank": (data_parallel, [0, 0.02, 0, 0], "rank 1"),
    "overlap, a little late": (gpu_job.overlapped, [0, 0, 0.01, 0], "rank 2"),
    "overlap, far behind": (gpu_job.overlapped, [0, 0, 0.06, 0], "rank 2"),
    "accumulation": (gpu_job.accumulating, [0.03, 0, 0, 0], "rank 0"),
    "one of a replica": (gpu_job.tensor_parallel, np.eye(8)[5] / 40, "rank 5"),
    "a replica": (
        gpu_job.tensor_parallel,
        np.repeat([0, 0.03, 0, 0], 2),
        "ranks 2-3 (one replica, their mesh_tp)",
    ),
    "one of a stage": (gpu_job.pipeline, np.eye(6)[3] / 20, "rank 3"),
}


@pytest.mark.parametrize("name", TRACES)
def test_traces_give_the_slowdown_and_its_cause(judged, name):
    build, extra, cause = TRACES[name]
    slow, even = build(extra), build()
    result = judged(slow)
    slowdown = 100 * (1 - even.time.max() / slow.time.max())
    assert (result.status, causes(result)) == ("fail", [cause])
    assert result.evidence.lost.pct == pytest.approx(slowdown, abs=2.5)
    assert result.evidence.causes[0].part == "compute"
    assert judged(even).status == "pass"


def test_a_wait_that_the_backward_pass_hides_is_not_counted_for_each_bucket(judged):
    result = judged(gpu_job.overlapped([0, 0, 0.002, 0]))
    assert (result.status, round(result.evidence.lost.pct)) == ("pass", 4)


def test_hidden_collectives_that_end_at_other_times_in_each_group_cost_nothing(judged):
    job = GpuJob(4)
    for _ in range(25):
        for _ in range(4):
            for ranks in ([0, 2], [1, 3]):
                lags = dict.fromkeys(ranks, job.random.uniform(0, 0.008))
                job.collective(ranks, "mesh_dp", blocks=False, lags=lags)
            job.work(0.012)
        job.work(job.random.uniform(0.001, 0.003))
        job.collective()
        job.step()
    assert judged(job).evidence.lost.pct < 1


@pytest.mark.parametrize("names_peers", [True, False])
def test_an_overloaded_stage_is_named_as_a_stage(judged, names_peers):
    result = judged(gpu_job.pipeline(np.repeat([0, 0.12, 0], 2), names_peers))
    assert (codes(result), causes(result)) == (
        {"overloaded_stage"},
        ["pipeline stage 1 (ranks 2-3)"],
    )
    assert judged(gpu_job.pipeline(0, names_peers)).status == "pass"


def test_stages_show_in_a_log_by_the_data_that_they_share(judged):
    lengths = np.tile(np.random.default_rng(2).normal(0, 0.001, (100, 4)), 2)
    result = judged(logged_job(lengths + np.repeat([0, 0.03], 4), ranks=8))
    assert causes(result) == ["pipeline stage 1 (ranks 4-7)"]


def test_a_slow_host_is_named(judged):
    result = judged(data_parallel(np.repeat([0, 0, 0.03], 2), ranks=6, per_host=2))
    assert causes(result) == ["ranks 4-5 (host node2)"]
    assert ruled(result, "* ranks 4-5").status == "waived"


@pytest.mark.parametrize("part", ["input", "host", "network"])
def test_a_trace_says_where_the_time_went(judged, part):
    job, late = GpuJob(4), np.array([0, 0, 0.02, 0])
    for _ in range(25):
        job.load(0.005 + late * (part == "input"))
        job.work(late * (part == "host"), category=None)
        job.work(job.random.uniform(0.03, 0.04))
        job.collective(lags={2: 0.02 * (part == "network")})
        job.step()
    (cause,) = judged(job).evidence.causes
    assert (cause.name, cause.part, round(cause.saving_pct, -1)) == ("rank 2", part, 30)


def test_an_offset_between_hosts_is_no_lateness(judged):
    job = data_parallel(per_host=2)
    for event in job.events[2] + job.events[3]:
        event["ts"] += 300_000
    assert judged(job).evidence.lost.pct < 1


def test_lateness_that_only_a_clock_shows_needs_that_clock(judged):
    job = logged_job(after=delays(0.02, 3))
    statuses = [judged(job, clock=clock).status for clock in ("shared", None, "per_rank")]
    assert statuses == ["fail", "inconclusive", "pass"]


@pytest.mark.parametrize(
    ("kernel", "keys"),
    [
        ("void sglang::cross_device_reduce_2stage<__nv_bfloat16, 8>(RankData*)", {}),
        ("void deep_ep::internode_ll::dispatch<true, false, 7168>(void*, float*)", {}),
        ("void deep_ep::intranode::notify_dispatch<8>(int const*)", {}),
        ("void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>()", {}),
        ("rccl_main_kernel(ncclDevComm*, unsigned long, ncclWork*)", {}),
        ("void userbuffers_fp16_sum_inplace_gpu_rr_rs<2>(int, void**)", {}),
        ("void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)", {}),
        ("our_exchange<2>(float*)", {"wait_kernels": ["our_exchange<"]}),
    ],
)
def test_serving_traces_need_no_steps(judged, kernel, keys):
    result = judged(gpu_job.serving([0, 0, 0, 0.002], kernel), **keys)
    assert places(result) == [("straggler", "*.json rank 3")]
    assert result.evidence.lost.pct == pytest.approx(100 * 2 / 6, abs=1.5)


def test_a_kernel_that_polls_all_along_hides_no_wait(judged):
    job = data_parallel([0, 0.03, 0, 0])
    for rank in job.ranks:
        job.record(rank, "kernel", "poll", 0, job.time[rank])
    assert causes(judged(job)) == ["rank 1"]


def test_even_serving_replicas_pass_however_unequal_their_loads(judged):
    assert judged(gpu_job.serving([0.002, 0.002, 0, 0])).status == "pass"


def test_a_kernel_with_no_group_is_matched_in_the_group_that_leaves_it_together(judged):
    job = gpu_job.tensor_parallel(np.eye(8)[5] / 40, "vllm::cross_device_reduce_1stage", bare=True)
    assert causes(judged(job)) == ["rank 5"]


@pytest.mark.parametrize(
    ("layouts", "late", "expected"),
    [
        (["job"], [1], ["rank 1"]),
        (["rows", "job"], [2, 3], ["ranks 2-3 (one replica, their all_reduce)"]),
        (["rows", "columns"], [3], ["rank 3"]),
        (["rows", "columns", "job"], [], []),
    ],
)
def test_gloo_calls_of_a_mesh_go_to_the_groups_that_were_inside_them(
    judged, layouts, late, expected
):
    result = judged(gpu_job.gloo_mesh(layouts, 0.05 * np.isin(range(4), late)))
    assert (result.status, causes(result)) == ("fail" if late else "pass", expected)


def test_a_ring_of_sends_is_no_pipeline(judged):
    job = GpuJob(3)
    for _ in range(8):
        job.work([0.05, 0.1, 0.05], category="cpu_op")
        job.work(1e-4, category="user_annotation", name="gloo:send")
        job.collective()
        job.step()
    result = judged(job)
    assert (codes(result), causes(result)) == ({"straggler"}, ["rank 1"])


@pytest.mark.parametrize("kernels", [0, 1])
def test_an_nccl_call_without_its_kernel_has_an_unknown_wait(judged, kernels):
    job = GpuJob(2)
    for _ in range(20):
        job.work(job.random.uniform(0.03, 0.04))
        for name in ["nccl:all_reduce", "gloo:barrier", *["nccl:all_gather"] * kernels]:
            job.work(1e-4, category="user_annotation", name=name)
        for _ in range(kernels):
            job.collective()
        job.step()
    (finding,) = judged(job, clock="shared").findings
    assert (finding.code, "ProfilerActivity.CUDA" in finding.message) == ("straggler_unknown", True)


def test_the_pause_between_two_cycles_of_the_profiler_is_nobodys_fault(lab, opened):
    job = data_parallel(steps=20)
    job.save(lab, "first{rank}.json")
    job.events, job.steps = [[] for _ in job.ranks], 40
    job.time += [5, 5, 9, 5]
    job.step_start = job.time.copy()
    for _ in range(20):
        job.work(job.random.uniform(0.04, 0.05))
        job.collective()
        job.step()
    job.save(lab, "second{rank}.json")
    capture = opened("*.json", None, 4)
    assert group_records(capture).status == "pass"
    result = find_straggler(capture)
    assert (result.status, result.evidence.meetings) == ("pass", 40)


def test_logs_and_traces_agree(lab, opened, judged):
    job = simulate_job(2, late={1: 0.008})
    write_traces(job, lab)
    for result in (judged(job), find_straggler(opened("*.json", None))):
        assert result.summary.startswith("waiting costs 23.")
        assert result.findings[0].message.startswith(
            "holds the others up: mending it would save 23%"
        )


def test_the_verdict_needs_proof_either_way(judged):
    job = logged_job(delays(np.random.default_rng(3).uniform(0, 0.012, 100), 1))
    lost = judged(job).evidence.lost
    limits = (lost.low_pct - 0.01, lost.low_pct + 0.01, lost.high_pct - 0.01, lost.high_pct + 0.01)
    statuses = [judged(job, max_wait_pct=limit).status for limit in limits]
    assert statuses == ["fail", "inconclusive", "inconclusive", "pass"]
    assert 0.3 < lost.high_pct - lost.pct < 2


def test_a_short_trace_that_proves_nothing_is_told_about_the_schedule(judged):
    result = judged(data_parallel(delays(0.03, 1, 2, (3, 4)), steps=3))
    assert (result.status, "`active`" in result.findings[0].message) == ("inconclusive", True)
    assert codes(judged(data_parallel(steps=2))) == {"straggler_unknown"}


def test_a_rank_that_is_always_last_by_a_hair_passes_a_stored_limit(judged):
    assert judged(logged_job(delays(0.001, 1)), max_straggler_share=0.3).status == "pass"


def test_one_light_rank_does_not_make_the_others_stragglers(judged):
    assert judged(logged_job(delays(-0.01, 0))).status == "pass"
    assert causes(judged(logged_job(delays(0.1, [1, 2, 3])))) == ["ranks 1-3"]


def test_one_straggler_does_not_hide_another(judged):
    result = judged(
        logged_job(delays(0.5, 1, slice(0, None, 2)) + delays(0.1, 3, slice(1, None, 2)))
    )
    assert places(result) == [("straggler", f"rank{{rank}}.csv rank {rank}") for rank in (1, 3)]
    assert ruled(result, "* rank 1").status == "fail"
    assert ruled(result, "* rank 1", "* rank 3").status == "waived"


def test_a_waived_straggler_does_not_hide_a_pause_that_visits_the_others(judged):
    result = judged(logged_job(ROTATING + delays(0.04, 1)))
    assert causes(result) == ["rank 1", "a different rank each time"]
    assert ruled(result, "* rank 1").status.red


def test_the_map_keeps_the_late_rank_of_a_band_and_its_time(judged):
    evidence = judged(data_parallel(delays(0.05, 37, slice(6, None), (12, 70)), 12, 70)).evidence
    (band,) = [row for row in evidence.lateness if max(row.late_pct) > 10]
    assert (len(evidence.lateness), band.latest_rank) == (32, 37)
    assert band.first_rank <= 37 <= band.last_rank
    assert max(band.late_pct[:1]) < 5 < 40 < band.late_pct[-1]


def test_a_log_with_hardly_any_wait_is_checked_in_every_step(judged):
    assert judged(logged_job(0.5 + delays(0.02, 1, slice(5, None, 25)))).status == "pass"


def test_swapped_columns_prove_nothing(judged):
    swapped = LOG_COLUMNS | {"duration": "compute_ms", "work": "step_time_ms"}
    (finding,) = judged(simulate_job(2, late={1: 0.008}), columns=swapped).findings
    assert (finding.code, "swap" in finding.message) == ("straggler_unknown", True)


@pytest.mark.parametrize("every", [1, 10])
def test_work_that_is_the_duration_again_proves_nothing(lab, opened, every):
    job = simulate_job(2, 400, late={1: 0.008})
    job.work[:] = job.duration.round(5)
    write_sparse_logs(job, lab, every)
    capture = opened("rank{rank}.csv", "steps", columns=LOG_COLUMNS)
    assert codes(find_straggler(capture)) == {"straggler_unknown"}


def test_a_duration_that_leaves_the_wait_out_can_be_the_work(judged):
    job = simulate_job(late={2: 0.008})
    result = judged(dataclasses.replace(job, duration=job.work))
    assert (causes(result), round(result.evidence.lost.pct)) == (["rank 2"], 23)


@pytest.mark.parametrize("scale", [0, 0.001])
def test_a_straggler_cannot_hide_behind_unmeasured_work(judged, scale):
    job = simulate_job(late={2: 0.008})
    job.work[:, 2] *= scale
    (finding,) = judged(job).findings
    assert (finding.code, "rank 2" in finding.message) == ("straggler_unknown", True)


@pytest.mark.parametrize(
    ("work", "says"),
    [
        (lambda job: job.work / 1000, "Check its unit"),
        (lambda job: np.full_like(job.work, 0.01), "the same `work`"),
        (lambda job: job.duration - 0.001, "includes the wait"),
    ],
)
def test_work_that_shows_no_arrival_proves_nothing(judged, work, says):
    job = simulate_job(late={2: 0.008})
    (finding,) = judged(dataclasses.replace(job, work=work(job))).findings
    assert (finding.code, says in finding.message) == ("straggler_unknown", True)


def test_timers_in_a_coarser_unit_than_their_names_prove_nothing(judged):
    job = simulate_job(late={2: 0.008})
    (finding,) = judged(Job(job.end * 100, job.duration / 10, job.work / 10)).findings
    assert (finding.code, "Check its unit" in finding.message) == ("straggler_unknown", True)


@pytest.mark.parametrize(("steps", "select"), [(10, None), (20, None), (100, [0, 5])])
def test_work_that_includes_the_wait_shows_in_a_few_steps(judged, steps, select):
    job = simulate_job(steps=steps, late={2: 0.008})
    job = dataclasses.replace(job, work=job.duration - 0.001)
    select = select and [0, START_S * 10**9 + int(job.end[select[1], 0] * 1e9)]
    (finding,) = judged(job, clock="shared", select=select).findings
    assert (finding.code, "includes the wait" in finding.message) == ("straggler_unknown", True)


def test_one_column_that_includes_the_wait_shows_between_pauses(judged):
    job = logged_job(delays(0.03, 1), before=0.01)
    (finding,) = judged(job, columns=LOG_COLUMNS | {"work": "step_time_ms"}).findings
    assert (finding.code, "includes the wait" in finding.message) == ("straggler_unknown", True)


def test_one_column_may_be_stamped_before_the_wait(judged):
    job = logged_job(before=0.01)
    job = Job(job.end - job.duration + job.work, job.work, job.work)
    assert judged(job, columns=LOG_COLUMNS | {"work": "step_time_ms"}).status == "pass"


def test_only_the_user_can_say_that_a_timer_between_pauses_leaves_the_wait_out(judged):
    job = simulate_job()
    job = dataclasses.replace(job, duration=job.work)
    assert codes(judged(job)) == {"straggler_unknown"}
    assert judged(job, columns=LOG_COLUMNS | {"work": "step_time_ms"}).status == "pass"


@pytest.mark.parametrize(("ranks", "steps", "every"), [(2, 10, 8), (2, 40, 8), (4, 200, 32)])
def test_work_need_only_shorten_the_wait_in_steps_that_meet(judged, ranks, steps, every):
    for seed in range(4):
        noise = np.random.default_rng(seed).normal(0, 2e-4, (steps, ranks))
        job = logged_job(noise, after=0.01, steps=steps, ranks=ranks, every=every)
        assert judged(job, clock="shared").status == "pass"


def test_a_slow_rank_under_accumulation_is_no_clock_fault_beside_a_long_optimizer(judged):
    job = logged_job(delays(0.02, 2), after=0.03, every=4)
    assert causes(judged(job, clock="shared")) == ["rank 2"]


def test_without_work_or_with_the_mean_of_it_nothing_is_proven(judged):
    job = simulate_job(late={2: 0.008})
    columns = {key: name for key, name in LOG_COLUMNS.items() if key != "work"}
    assert codes(judged(job, columns=columns)) == {"straggler_unknown"}
    job.work[:] = job.work.mean(axis=1, keepdims=True)
    assert codes(judged(job)) == {"straggler_unknown"}


@pytest.mark.parametrize("backend", ["sglang", None])
@pytest.mark.parametrize(("extra", "expected"), [(0, []), (0.4, ["rank 3"])])
def test_inferred_groups_can_name_a_straggler(opened, backend, extra, expected):
    table = simulate(Scenario(iterations=1000), seed=1)
    shares = np.random.default_rng(0).normal(0.5 + extra * of_rank(table, 3), 0.005)
    table = table.append_column("forward_s", [table["wall_time"].to_numpy() * shares])
    result = find_straggler(opened(table, backend, columns={"work": "forward_s"}))
    assert (result.status.red, causes(result)) == (bool(extra), expected)


def test_nothing_is_said_on_unproven_groups_or_a_desync(judged):
    result = judged(simulate_job(), edit=lambda rows: [[t, int(n) + 1, *r] for t, n, *r in rows])
    assert (result.status, codes(result)) == ("inconclusive", {"blocked"})
    job = data_parallel()
    job.events[1][-2]["args"]["dtype"] = "Half"
    assert codes(judged(job)) == {"blocked"}


@pytest.mark.parametrize(("kept", "expected"), [(51, set()), (49, {"too_few_complete"})])
def test_a_pass_must_have_seen_half_of_the_steps(judged, kept, expected):
    assert codes(judged(simulate_job(steps=100), edit=lambda rows: rows[:kept])) == expected


@pytest.mark.parametrize("build", [logged_job, lambda extra: data_parallel(extra, steps=100)])
def test_select_leaves_out_a_slow_start(judged, build):
    job = build(delays(0.05, 1, slice(50)))
    assert judged(job).status == "fail"
    assert judged(job, select=[(START_S + 6) * 10**9, 2**62]).status == "pass"
    assert codes(judged(job, select=[0, 1])) == {"straggler_unknown"}


def test_the_replay_ends_although_two_ranks_issue_calls_in_opposite_orders():
    own, meeting = np.ones(6, np.float32), np.array([0, 1, 2, 1, 0, 2], np.int32)
    assert replay(own, meeting, np.array([0, 3, 6]), np.zeros(3)).tolist() == [3, 2, 4]
