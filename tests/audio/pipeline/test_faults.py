"""Decoders that crash or hang, storage that fails, and processes that are killed."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import yaml

from conftest import GATES
from pytest_labgates.audio.pipeline import job, workers
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor
from pytest_labgates.core.results import InputError
from tests.audio.corpora import bad_rows, clip, corpus, findings, pack, without_timings, write_rows
from tests.core.test_executors import dask_cluster, eventually, is_gone

GOOD = clip("wav", 0.1)
BAD = GOOD[:-2]


@pytest.fixture
def decode(lab, check, monkeypatch):
    """Decode a bad clip and three sound ones around the given one, which is row 2."""

    def decode(clip, patience_s=60):
        monkeypatch.setattr(job, "PATIENCE_S", patience_s)
        with open_executor(1) as fresh:
            settings = corpus(lab, [GOOD, BAD, clip, GOOD, GOOD])
            return check("decode", **settings, min_success=0.5, executor=fresh)

    return decode


@pytest.mark.parametrize(("action", "patience_s"), [("crash", 60), ("hang", 0.5)])
def test_a_clip_that_breaks_the_decoder_is_one_bad_row(decode, trap, action, patience_s):
    found = decode(trap("decode", action), patience_s)
    assert bad_rows(found) == {1: "truncated", 2: f"decoder_{action}"}
    assert (found.status, found.evidence.success) == ("pass", 3)


@pytest.mark.parametrize(
    ("stage", "action", "times"),
    [("decode", "crash", 1), ("read", "EIO", 2), ("read", "ESTALE", 1), ("read", "hang", 1)],
)
def test_passing_trouble_changes_nothing(decode, trap, tmp_path, stage, action, times):
    found = decode(trap(stage, action, times), 0.5 if action == "hang" else 60)
    assert (found.status, bad_rows(found), found.evidence.success) == ("pass", {1: "truncated"}, 4)
    assert len((tmp_path / action).read_text().split()) == times + 1


@pytest.mark.parametrize(("action", "attempts"), [("EIO", 3), ("EACCES", 1), ("hang", 3)])
def test_lasting_storage_trouble_is_an_error_and_no_bad_row(
    decode, trap, tmp_path, action, attempts
):
    found = decode(trap("read", action), 0.5 if action == "hang" else 60)
    assert ("io", "shard.tar", "error") in findings(found)
    assert 2 not in bad_rows(found)
    assert (found.evidence.rows, "io" in found.evidence.errors) == (5, False)
    assert len((tmp_path / action).read_text().split()) == attempts


def test_a_pass_stops_when_every_read_fails(lab, check, trap):
    rows = [row for n in range(20) for row in pack(lab / f"{n}.tar", [trap("read", "EACCES")])]
    with open_executor(1) as fresh, pytest.MonkeyPatch.context() as patch:
        patch.setitem(workers.CHUNKS, "checksums", (1, 1))
        with pytest.raises(InputError, match="stopped after 10") as raised:
            check("checksums", **write_rows(lab, rows), executor=fresh)
    assert raised.value.finding.code == "io"


def test_a_killed_process_blames_no_clip_and_loses_no_row(decode, trap):
    found = decode(trap("decode", "kill", 1))
    assert (bad_rows(found), found.evidence.success) == ({1: "truncated"}, 4)
    (killed,) = (finding for finding in found.findings if not finding.rows)
    assert (killed.code, killed.status) == ("crash", "error")
    assert "was killed (signal 9" in killed.message


def test_a_process_that_is_killed_every_time_blames_no_clip_either(decode, trap):
    found = decode(trap("decode", "kill"))
    assert (found.status, bad_rows(found), found.evidence.rows_unjudged) == ("error", {}, 5)


def test_the_run_after_a_kill_resumes_and_is_judged(lab, check, trap, tmp_path, small_tasks):
    rows = pack(lab / "0.tar", [GOOD]) + pack(lab / "1.tar", [trap("decode", "kill", 1)])
    settings = write_rows(lab, rows) | {"within": Lab(lab, cache=tmp_path)}
    with open_executor(1) as fresh:
        first, second = (check("decode", **settings, executor=fresh) for _ in range(2))
    assert (first.status, second.status, second.evidence.rows_reused) == ("error", "pass", 2)


def stuck_process(path):
    eventually(lambda: path.exists() and path.read_text().strip())
    return psutil.Process(int(path.read_text().split()[0]))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_ends_at_once_and_leaves_no_process(lab, trap, tmp_path, stop):
    config = {"version": 1, "audio": {"a": corpus(lab, [trap("decode", "hang")])}}
    (lab / "labgates.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "pytest", GATES / "test_audio.py", "-k", "decode"]
    command += [f"--lab-data={lab}", "-p", "no:cacheprovider"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
        # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as controller:
        try:
            worker = stuck_process(tmp_path / "hang")
            controller.send_signal(stop)
            assert controller.wait(20) != 0
        finally:
            controller.kill()
    eventually(lambda: is_gone(worker))
    assert json.loads((tmp_path / "labgates-report/report.json").read_text())["status"] != "pass"


def test_the_cluster_option_sends_the_work_there(lab, run_gates, tmp_path):
    pytest.importorskip("distributed")
    sections = {"audio": {"s": corpus(lab, [GOOD, BAD, GOOD])}}
    with dask_cluster(tmp_path, workers=1) as (address, (_, worker)):
        run = run_gates(sections, "-k", "audio.decode", f"--lab-cluster={address}")
        decoders = psutil.Process(worker.pid).children(recursive=True)
        mapped = [each.path for decoder in decoders for each in decoder.memory_maps()]
    assert run.codes("audio.decode[s]") >= {"truncated"}
    assert any("sndfile" in path for path in mapped)


def test_a_cluster_that_loses_a_worker_finds_the_same_bad_rows(
    lab, check, trap, tmp_path, small_tasks
):
    pytest.importorskip("distributed")
    shards = [
        [GOOD, BAD, GOOD],
        [GOOD[:-1] + b"!", trap("decode", "hang", 1)],
        [trap("decode", "crash"), BAD],
    ]
    rows = [row for n, clips in enumerate(shards) for row in pack(lab / f"{n}.tar", clips)]
    settings = write_rows(lab, rows)
    with (
        ThreadPoolExecutor(1) as background,
        dask_cluster(tmp_path, workers=2) as (address, processes),
        open_executor(1, address) as cluster,
    ):
        run = background.submit(check, "decode", **settings, executor=cluster)
        child = stuck_process(tmp_path / "hang")
        sockets = [each for p in processes for each in psutil.Process(p.pid).net_connections()]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        child.parent().kill()
        remote = run.result(120)
        eventually(lambda: is_gone(child))
    with open_executor(2) as local:
        assert without_timings(check("decode", **settings, executor=local)) == without_timings(
            remote
        )
    assert bad_rows(remote) == {1: "truncated", 5: "decoder_crash", 6: "truncated"}
