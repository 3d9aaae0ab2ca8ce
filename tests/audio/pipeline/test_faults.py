"""Decoders that crash or hang, storage that fails, and processes that are killed."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from pytest_labgates.audio.pipeline import job, supervision
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from tests.audio.corpora import bad_rows, clip, corpus, distinct, findings, pack, write_rows
from tests.core.test_executors import eventually, is_gone

GOOD = clip("wav", 0.1)
BAD = GOOD[:-2]
LABGATES = Path(sys.executable).with_name("labgates")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def decode(lab, check, trapped, monkeypatch):
    """Decode a bad clip and three sound ones around the given one, which is row 2."""

    def decode(clip, patience_s=60):
        monkeypatch.setattr(job, "PATIENCE_S", patience_s)
        settings = corpus(lab, [GOOD, BAD, clip, GOOD, GOOD])
        return check("decode", **settings, min_success=0.5, executor=trapped)

    return decode


@pytest.mark.parametrize(("action", "patience_s"), [("crash", 60), slow("hang", 0.5)])
def test_a_clip_that_breaks_the_decoder_is_one_bad_row(decode, trap, action, patience_s):
    found = decode(trap("decode", action), patience_s)
    assert bad_rows(found) == {1: "truncated", 2: f"decoder_{action}"}
    assert (found.status, found.evidence.success) == ("pass", 3)


@pytest.mark.parametrize(
    ("stage", "action", "times"),
    [("read", "EIO", 2), ("read", "ESTALE", 1), slow("decode", "crash", 1)],
)
def test_passing_trouble_changes_nothing(decode, trap, tmp_path, stage, action, times):
    found = decode(trap(stage, action, times))
    assert (found.status, bad_rows(found), found.evidence.success) == ("pass", {1: "truncated"}, 4)
    assert len((tmp_path / action).read_text().split()) == times + 1


@pytest.mark.parametrize(("action", "attempts"), [("EIO", 3), ("EACCES", 1), slow("hang", 1)])
def test_lasting_storage_trouble_is_an_error_and_no_bad_row(
    decode, trap, tmp_path, monkeypatch, action, attempts
):
    monkeypatch.setattr(supervision, "ATTEMPTS", 1)
    found = decode(trap("read", action), 0.5 if action == "hang" else 60)
    assert ("io", "shard.tar", "error") in findings(found)
    assert 2 not in bad_rows(found)
    assert (found.evidence.rows, "io" in found.evidence.errors) == (5, False)
    assert len((tmp_path / action).read_text().split()) == attempts


def test_a_pass_stops_when_every_read_fails(lab, check, trap, trapped, small_tasks):
    rows = [row for n in range(20) for row in pack(lab / f"{n}.tar", [trap("read", "EACCES")])]
    with pytest.raises(InputError, match="stopped after 10") as raised:
        check("checksums", **write_rows(lab, rows), executor=trapped)
    assert raised.value.finding.code == "io"


def test_a_killed_process_blames_no_clip_and_the_next_run_resumes(
    lab, check, trap, trapped, tmp_path
):
    keys = corpus(lab, [GOOD, BAD, trap("decode", "kill", 1)]) | {"min_success": 0.5}
    first, second = (
        check("decode", **keys, within=Lab(lab, cache=tmp_path), executor=trapped) for _ in range(2)
    )
    assert (bad_rows(first), first.evidence.success) == ({1: "truncated"}, 2)
    assert findings(first) == {("crash", "manifest.parquet", "error")}
    assert "was killed (signal 9" in first.findings[0].message
    assert (second.status, second.evidence.rows_reused) == ("pass", 2)


def test_a_process_that_is_killed_every_time_blames_no_clip_either(decode, trap, monkeypatch):
    monkeypatch.setattr(supervision, "ATTEMPTS", 1)
    found = decode(trap("decode", "kill"))
    assert (found.status, bad_rows(found), found.evidence.rows_unjudged) == ("error", {}, 5)


def stuck_process(path):
    eventually(lambda: path.exists() and path.read_text().strip())
    return psutil.Process(int(path.read_text().split()[0]))


@pytest.mark.slow
def test_a_stopped_run_leaves_no_process_and_the_next_one_resumes(lab, check, trap, tmp_path):
    rows = pack(lab / "0.tar", distinct(70)) + pack(lab / "1.tar", [trap("decode", "hang", 1)])
    keys = write_rows(lab, rows)
    (lab / "labgates.yaml").write_text(json.dumps({"version": 1, "audio": {"a": keys}}))
    options = ["-k", "audio.decode", "--lab-workers=1", "-o", f"cache_dir={tmp_path / 'cache'}"]
    with subprocess.Popen(
        [LABGATES, "run", lab, *options],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            worker = stuck_process(tmp_path / "hang")
            eventually(lambda: any(path.stat().st_size for path in tmp_path.rglob("audio-*")))
        finally:
            run.send_signal(signal.SIGINT)
    assert run.returncode == 2
    eventually(lambda: is_gone(worker))
    found = check("decode", **keys, within=Lab(lab, cache=tmp_path / "cache/d/labgates"))
    assert (found.status, found.evidence.rows_reused) == ("pass", 70)
