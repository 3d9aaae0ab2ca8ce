"""`alignment.collectives`, on traces and on the flight recorder's dumps."""

import json
import pickle

import pytest

from pytest_labgates.alignment import (
    check_capture,
    check_collectives,
    find_straggler,
    group_records,
)
from pytest_labgates.core.results import InputError
from pytest_labgates.demo.alignment_training import write_dumps
from tests.alignment import gpu_job
from tests.alignment.gpu_job import GpuJob, data_parallel
from tests.alignment.helpers import as_json, codes, places, ruled


def collectives(job, rank):
    return [event for event in job.events[rank] if event["name"].startswith("nccl")]


@pytest.mark.parametrize(
    ("build", "meetings"),
    [
        (data_parallel, 30),
        (gpu_job.accumulating, 12),
        (gpu_job.tensor_parallel, 280),
        (gpu_job.pipeline, 360),
        (gpu_job.serving, 196),
        (lambda: data_parallel(steps=3), 3),
    ],
)
def test_sound_jobs_pass(traced, build, meetings):
    capture = traced(build())
    result = check_collectives(capture)
    assert (result.status, as_json(result, "collectives")["meetings"]) == ("pass", meetings)
    assert group_records(capture).status == "pass"


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"In msg nelems": 7}, "rank 2 issued allreduce of 7 Float in step 11"),
        ({"dtype": "Half"}, "rank 2 issued allreduce of 4,096 Half in step 11"),
        ({"Collective name": "broadcast"}, "rank 2 issued broadcast of 4,096 Float in step 11"),
    ],
)
def test_the_first_meeting_that_differs_is_named_with_both_sides(traced, change, says):
    job = data_parallel()
    for event in collectives(job, 2)[11:]:
        event["args"] |= change
    result = check_collectives(traced(job))
    assert (result.status, places(result)) == ("fail", [("desync", "*.json rank 2")])
    usual = "ranks 0-1, 3 issued allreduce of 4,096 Float in step 11"
    assert f"collective 12 of default_pg: {usual}; {says}." in result.findings[0].message


@pytest.mark.parametrize(
    ("change", "says"), [({"Input type": ["int"]}, "16 int"), ({"Input Dims": [[4]]}, "4 float")]
)
def test_recorded_shapes_show_a_gloo_call_that_differs(traced, change, says):
    job = gpu_job.gloo_mesh(["job"])
    job.groups = {("default_pg", (0, 1, 2, 3)): "0"}
    job.events[1][-2]["args"] |= change
    (finding,) = check_collectives(traced(job)).findings
    assert (finding.code, finding.status) == ("desync", "fail")
    assert f"rank 1 issued all_reduce of {says} in step 11" in finding.message


@pytest.mark.parametrize(("operators", "expected"), [((16, 4), set()), ((4, 16), {"desync"})])
def test_gloo_calls_are_in_the_order_of_their_operators(traced, operators, expected):
    """Rank 1's threads start its second broadcast first."""
    job = GpuJob(2)
    for rank, asked, started in [(0, (16, 4), (16, 4)), (1, operators, (4, 16))]:
        for at, size in enumerate(asked):
            job.record(rank, "cpu_op", "c10d::broadcast_", at, at + 0.5, {"Input Dims": [[[size]]]})
        for at, size in enumerate(started):
            job.record(
                rank, "user_annotation", "gloo:broadcast", 2 + at, 5, {"Input Dims": [[size]]}
            )
    job.time += 6
    job.step()
    assert codes(check_collectives(traced(job))) == expected


@pytest.mark.parametrize(
    ("operation", "late", "status"),
    [
        ("scatter", 0.01, "pass"),
        ("scatter", 0.1, "inconclusive"),
        ("barrier", 0.01, "inconclusive"),
    ],
)
def test_a_rank_may_leave_a_rooted_call_before_another_comes(traced, operation, late, status):
    job = GpuJob(2)
    for step in range(4):
        for rank in job.ranks:
            start = 0.1 * step + 0.01 + late * rank
            job.record(rank, "user_annotation", f"gloo:{operation}", start, start + 0.001)
            job.record(rank, "user_annotation", f"ProfilerStep#{step}", start - 0.01, start + 0.08)
    assert group_records(traced(job)).status == status


def test_an_all_to_all_may_differ_in_size(traced):
    job = data_parallel()
    for rank in job.ranks:
        for event in collectives(job, rank):
            event["args"] |= {"Collective name": "all_to_allv", "In msg nelems": 100 + rank}
    assert check_collectives(traced(job)).status == "pass"


@pytest.mark.parametrize(("step", "code"), [(7, "desync"), (29, "never_came")])
def test_a_call_that_is_left_out_is_named_by_its_step(traced, step, code):
    job = data_parallel()
    job.events[0].remove(collectives(job, 0)[step])
    (finding,) = check_collectives(traced(job)).findings
    assert (finding.code, finding.where, finding.status) == (code, "*.json rank 0", "fail")
    assert f"ranks 1-3 issued allreduce of 4,096 Float in step {step};" in finding.message


def test_a_waived_rank_hides_no_later_desync(traced):
    job = data_parallel(ranks=5)
    collectives(job, 1)[3]["args"]["dtype"] = collectives(job, 4)[20]["args"]["dtype"] = "Half"
    result = check_collectives(traced(job))
    assert ruled(result, "* rank 1").status == "fail"
    assert ruled(result, "* rank 1", "* rank 4").status == "waived"


def test_a_large_group_is_known_by_its_name(traced):
    """torch shortens the list of a group's ranks past 30."""
    job = data_parallel()
    for rank in job.ranks:
        for event in collectives(job, rank):
            event["args"]["Process Group Ranks"] = "[0, 1, ..., 3]"
    assert check_collectives(traced(job)).evidence.meetings == 30


def test_a_mismatch_in_a_group_that_was_guessed_decides_nothing(traced):
    job = gpu_job.tensor_parallel(bare=True)
    job.events[3].remove(collectives(job, 3)[-2])
    assert check_collectives(traced(job)).status == "inconclusive"


@pytest.mark.parametrize(
    ("synced", "has_steps", "status"),
    [
        (0, True, "fail"),
        (18, True, "fail"),
        (19, True, "pass"),
        (5, False, "fail"),
        (15, False, "pass"),
    ],
)
def test_ranks_that_never_met_or_stopped_meeting_fail(traced, synced, has_steps, status):
    job = GpuJob(2)
    for step in range(20):
        job.work(0.01)
        if step < synced:
            job.collective()
        if has_steps:
            job.step()
    result = check_collectives(traced(job))
    assert (result.status, codes(result) <= {"never_met"}) == (status, True)


def test_one_rank_that_stops_meeting_in_a_trace_without_steps_is_named(traced):
    job = gpu_job.serving()
    job.events[1] = job.events[1][:-40] + [e for e in job.events[1][-40:] if e["name"] == "gemm"]
    assert places(check_collectives(traced(job))) == [("never_came", "*.json rank 1")]


def test_traces_with_neither_kernels_nor_collectives_prove_nothing(traced):
    job = GpuJob(2)
    for _ in range(12):
        job.work(0.01, category="cpu_op")
        job.step()
    assert check_collectives(traced(job)).status == "inconclusive"


def test_steps_that_are_numbered_differently_fail_the_groups(traced):
    job = data_parallel()
    for event in job.events[3]:
        if event["name"].startswith("ProfilerStep#"):
            event["name"] = f"ProfilerStep#{int(event['name'][13:]) + 1}"
    assert ("step_mismatch", "*.json rank 3") in places(group_records(traced(job)))


@pytest.mark.parametrize(
    ("seed", "seconds", "keys", "expected"),
    [
        (0, 86_400, {}, {"clock_mismatch"}),
        (0, 86_400, {"clock": "per_rank"}, set()),
        (1, 0, {}, {"shifts_indistinct"}),
    ],
)
def test_a_trace_from_another_day_or_run_is_red(traced, seed, seconds, keys, expected):
    job = data_parallel()
    job.events[3] = [
        e | {"ts": e["ts"] + 1e6 * seconds} for e in data_parallel(seed=seed).events[3]
    ]
    assert codes(group_records(traced(job, **keys))) == expected


def test_a_short_trace_of_several_hosts_rests_on_their_clocks(traced):
    job = data_parallel(steps=2, per_host=2)
    (finding,) = group_records(traced(job)).findings
    assert (finding.code, "`active`" in finding.message) == ("rests_on_clock", True)
    assert group_records(traced(job, clock="shared")).status == "pass"


@pytest.fixture
def dumped(lab, opened):
    """Judge the dumps of ranks that issued so many all-reduces. `edit` may change their entries."""

    def dumped(issued, edit=lambda rank, entries: None, ranks=None, **keys):
        write_dumps(issued, lab)
        for rank in range(len(issued)):
            path = lab / f"nccl_trace_rank_{rank}.json"
            dump = json.loads(path.read_text())
            edit(rank, dump["entries"])
            path.write_text(json.dumps(dump))
        return check_collectives(opened("nccl_*", None, ranks or len(issued), **keys))

    return dumped


@pytest.mark.parametrize(
    ("issued", "absent"), [([9, 8, 9, 9], [1]), ([8, 8, 8, 12], [0, 1, 2]), ([1, 0], [1])]
)
def test_dumps_name_the_ranks_that_never_came(dumped, issued, absent):
    result = dumped(issued)
    assert places(result) == [("never_came", f"nccl_* rank {rank}") for rank in absent]
    assert f"collective {min(issued) + 1} of default_pg" in result.findings[0].message
    assert result.status == "fail"


def test_ring_buffers_may_start_and_dumps_be_taken_at_different_calls(dumped):
    def edit(rank, entries):
        del entries[: 2 * rank], entries[len(entries) - rank :]

    assert (dumped([20] * 3, edit).status, dumped([20] * 3, edit).evidence.meetings) == ("pass", 14)


def test_dumps_show_a_mismatch_of_sizes(dumped):
    result = dumped(
        [5] * 3, lambda rank, entries: entries[3].update(input_sizes=[[2, 1 + rank // 2]])
    )
    assert places(result) == [("desync", "nccl_* rank 2")]


@pytest.mark.parametrize(("library", "expected"), [("gloo", {"desync"}), ("nccl", set())])
def test_only_nccl_can_gather_uneven_sizes(dumped, library, expected):
    def edit(rank, entries):
        entries[3].update(profiling_name=f"{library}:all_gather", input_sizes=[[2 + rank // 2]])

    assert codes(dumped([5] * 3, edit)) == expected


@pytest.mark.parametrize(("world_size", "expected"), [(2, set()), (3, {"guessed_ranks"})])
def test_an_all_gather_shows_that_the_last_gloo_rank_left_no_dump(dumped, world_size, expected):
    def edit(rank, entries):
        entries[0].update(profiling_name="gloo:all_gather", output_sizes=[[world_size, 4096]])

    assert codes(dumped([5, 5], edit, guessed=["ranks"])) == expected


def test_a_collective_that_timed_out_on_every_rank_never_ended(dumped):
    result = dumped([5] * 3, lambda _, entries: entries[-1].update(state="started", retired=True))
    assert codes(result) == {"unfinished"}


def test_the_rank_that_holds_up_another_comes_first(dumped):
    """Rank 0 waits for rank 2 in a group of their own, and so misses the next all-reduce."""

    def edit(rank, entries):
        own = {"process_group": ["1", "mesh_tp"], "collective_seq_id": 1}
        if rank != 1:
            entries.append(entries[0] | own)
        if rank == 0:
            entries.append(
                entries[-1] | {"collective_seq_id": 2, "state": "started", "retired": False}
            )

    findings = dumped([5, 6, 5], edit).findings
    assert [finding.where[-1] for finding in findings] == ["2", "2", "0"]
    assert "It waits in all_reduce of mesh_tp" in findings[-1].message


@pytest.mark.parametrize(("issued", "status"), [([5] * 3, "inconclusive"), ([6, 5, 6], "fail")])
def test_a_rank_with_no_entry_of_a_group_is_blamed_only_if_the_others_wait(dumped, issued, status):
    def edit(rank, entries):
        for entry in entries if rank == 1 else ():
            entry["process_group"] = ["1", "mesh_tp"]

    assert dumped(issued, edit).status == status


@pytest.mark.parametrize(
    ("sent", "received", "first_id", "says"),
    [
        ([1, 2, 3], [1, 2, 3], 0, None),
        ([1, 2, 3], [1, 2], 0, None),
        ([1, 2, 3], [1, 2, 4], 0, "4 Float in mesh_pp where rank 1 sends 3 Float"),
        ([1, 2] * 9, [2, 1] * 9, 0, "2 Float in mesh_pp where rank 1 sends 1 Float"),
        ([1, 2] * 9, [2, 1] * 9, 50, None),
        (range(5, 40), range(1, 38), 50, None),
        (range(5, 40), [*range(1, 30), 31, 30], 50, "31 Float in mesh_pp where rank 1 sends 30"),
    ],
)
@pytest.mark.parametrize("is_batched", [False, True])
def test_dumps_show_a_receive_that_is_unlike_its_send(
    lab, opened, sent, received, first_id, says, is_batched
):
    """Ranks 1 and 2 are places 0 and 1 of their group. A ring buffer that wrapped has no id 0."""
    write_dumps([3] * 3, lab)
    for rank, name, sizes in [(1, "send 0->1", sent), (2, "recv 1<-0", received)]:
        path = lab / f"nccl_trace_rank_{rank}.json"
        dump = json.loads(path.read_text())
        dump["pg_config"]["1"] = {"ranks": "[1, 2]"}
        dump["entries"][0]["record_id"] = first_id
        for number, size in enumerate(sizes):
            call = {"process_group": ["1", "mesh_pp"], "is_p2p": True, "p2p_seq_id": number}
            call = dump["entries"][0] | call | {"input_sizes": [[size]]}
            own = call | {"profiling_name": f"nccl:{name}"}
            whole = call | {"profiling_name": "nccl:coalesced"}
            batch = [own | {"state": "scheduled", "retired": False}, whole]
            dump["entries"] += batch if is_batched else [own]
        path.write_text(json.dumps(dump))
    result = check_collectives(opened("nccl_*", None, 3))
    assert places(result) == ([("desync", "nccl_* rank 2")] if says else [])
    assert all(says in finding.message for finding in result.findings)


@pytest.mark.parametrize(
    ("first", "is_cut", "status"), [(0, False, "pass"), (1, False, "fail"), (0, True, "pass")]
)
def test_traces_show_receives_in_another_order_than_their_sends(traced, first, is_cut, status):
    """Sizes alternate. If `is_cut`, the traces start and end between a send and its receive."""
    job = gpu_job.pipeline()
    sends = [event for event in job.events[2] if event["args"].get("Dst Rank") == 4]
    receives = [event for event in job.events[4] if event["args"].get("Src Rank") == 2]
    for at, (send, receive) in enumerate(zip(sends, receives, strict=True)):
        send["args"]["In msg nelems"] = 1 + at % 2
        receive["args"]["In msg nelems"] = 1 + (at + first) % 2
    if is_cut:
        job.events[2].remove(sends[-1])
        job.events[4].remove(receives[0])
    result = check_collectives(traced(job))
    assert (result.status, codes(result) <= {"desync"}) == (status, True)


def test_dumps_show_no_straggler(lab, opened):
    write_dumps([5, 5], lab)
    assert codes(find_straggler(opened("nccl_*", None, max_wait_pct=5))) == {"straggler_unknown"}


def test_a_rank_that_left_no_dump_is_named(lab, opened):
    write_dumps([6, 5, 6], lab)
    (lab / "nccl_trace_rank_1.json").unlink()
    capture = opened("nccl_*", None, 3)
    assert codes(check_capture(capture)) == {"missing_rank"}
    (finding,) = check_collectives(capture).findings
    assert (finding.code, "no dump of rank 1" in finding.message) == ("unfinished", True)


def test_empty_or_copied_dumps_prove_nothing(lab, opened, dumped):
    assert dumped([0, 0]).status == "inconclusive"
    write_dumps([6, 5, 6], lab)
    (lab / "nccl_trace_rank_1.json").write_text((lab / "nccl_trace_rank_2.json").read_text())
    assert "copied_rank" in codes(check_collectives(opened("nccl_*", None, 3)))


def test_a_pickle_gives_the_last_frames_outside_torch(lab, opened):
    write_dumps([6, 5], lab)
    files = ["/site/torch/distributed/distributed_c10d.py", "/job/train.py"]
    for rank in range(2):
        dump = json.loads((lab / f"nccl_trace_rank_{rank}.json").read_text())
        dump["entries"][-1]["frames"] = [{"filename": f, "line": 9, "name": "step"} for f in files]
        (lab / f"r{rank}").write_bytes(pickle.dumps(dump, protocol=2))
    (finding,) = check_collectives(opened("r?", None)).findings
    assert finding.message.endswith("after its last collective, at train.py:9 in step.")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"entries": [print]}), "names builtins.print, and only plain data is read"),
        (pickle.dumps({"entries": [{"state": "x" * 99}]})[:-20], "is no whole dump"),
        (pickle.dumps({"entries": [{}]}), "is not as the flight recorder writes it"),
        (b"", "is not valid JSON"),
    ],
)
def test_a_dump_that_cannot_be_read_says_why(lab, opened, content, message):
    (lab / "nccl_trace_rank_0").write_bytes(content)
    with pytest.raises(InputError, match=message):
        opened("nccl_*", None)
