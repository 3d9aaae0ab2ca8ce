"""A corpus in a bucket gets the verdicts that it gets on disk, at a cost that is counted."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_labgates import audio
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor
from pytest_labgates.core.storage import providers
from tests.audio import every_layout
from tests.audio.corpora import bad_rows, clip, findings, flipped, pack, write_rows
from tests.audio.every_layout import SECONDS, placed
from tests.audio.pipeline.test_faults import stuck_process
from tests.core.test_executors import dask_cluster, eventually, is_gone
from tests.object_storage import QUICK_RETRIES

GOOD = clip("flac", SECONDS)
LONG = clip("flac", 6)
MIXED = [GOOD, GOOD[:-9], GOOD, b"<html>" * 30, GOOD, flipped(GOOD, 300), GOOD, GOOD]
_folders = itertools.count()


def retry_at_once():
    providers.RETRIES = QUICK_RETRIES


@pytest.fixture(scope="module")
def remote_pool(_object_server):
    """Its worker starts while the environment names the test server alone."""
    with open_executor(1) as executor:
        with _object_server.as_only_host():
            executor.submit(retry_at_once).result()
        yield executor


@pytest.fixture
def upload(lab, s3):
    def upload(settings):
        at = f"s3://audio/{next(_folders)}/"
        s3.upload(lab, at.rstrip("/"))
        s3.clear()
        upload.at = at
        return placed(settings, at)

    return upload


@pytest.fixture
def remotely(check, remote_pool, tmp_path, s3):
    """Like `check`, in an empty lab."""
    (empty := tmp_path / "empty").mkdir()

    def remotely(depth, lab=None, **keys):
        return check(depth, executor=remote_pool, within=Lab(empty, **lab or {}), **keys)

    return remotely


def listed(measurement, at=""):
    rows = json.dumps(measurement.artifacts["bad_rows"].to_pylist())
    return json.loads(rows.replace(at, ""))


@pytest.mark.parametrize("write", every_layout.WRITERS)
def test_disk_and_bucket_give_the_same_bad_rows(lab, check, remotely, upload, s3, write):
    settings = write(lab, MIXED)
    in_bucket = upload(settings)
    runs = [("headers", {}, [1, 3])]
    if write in (*every_layout.TARRED, every_layout.files, every_layout.huggingface):
        runs += [("decode", {"samples": "all"}, [1, 3, 5]), ("decode", {"samples": 7}, None)]
    if write is every_layout.offsets:
        runs.append(("manifest", {}, []))
    for depth, keys, bad in runs:
        local = check(depth, **placed(settings), **keys)
        s3.clear()
        remote = remotely(depth, **in_bucket, **keys)
        assert listed(remote, upload.at) == listed(local), depth
        assert bad in (None, list(bad_rows(remote)))
        assert (remote.status, remote.summary) == (local.status, local.summary)
        assert (local.evidence.requests, remote.evidence.requests) == (0, len(s3.requests))
        assert remote.evidence.bytes_read <= s3.bytes_sent


@pytest.mark.parametrize("write", every_layout.TARRED)
def test_a_full_pass_reads_each_shard_once(lab, remotely, upload, write):
    keys = upload(write(lab, [LONG] * 24)) | {"samples": "all", "duration_tolerance_s": 9}
    size = sum(path.stat().st_size for path in lab.rglob("*") if path.is_file())
    evidence = remotely("checksums", **keys).evidence
    assert (evidence.success, evidence.requests < 20) == (24, True)
    assert 0.98 * size < evidence.bytes_read < 1.02 * size


@pytest.mark.parametrize("write", [every_layout.offsets, every_layout.webdataset])
def test_a_scan_and_a_full_decode_read_each_byte_once(lab, remotely, upload, tmp_path, write):
    keys = upload(write(lab, [LONG] * 10)) | {"samples": "all"}
    size = sum(path.stat().st_size for path in lab.rglob("*") if path.is_file())
    run = {"scratch": tmp_path / "scratch", "selected": frozenset(["audio.decode"])}
    found = [remotely(depth, lab=run, **keys).evidence for depth in ("checksums", "decode")]
    assert [evidence.success for evidence in found] == [10, 10]
    assert 0.95 * size < sum(evidence.bytes_read for evidence in found) < 1.05 * size


def test_a_scan_of_headers_takes_small_requests(lab, remotely, upload):
    keys = upload(every_layout.offsets(lab, [LONG] * 40))
    evidence = remotely("headers", **keys).evidence
    assert evidence.success == 40
    assert evidence.requests < 1.25 * 40 + 15
    assert evidence.bytes_read < 0.15 * 40 * len(LONG)


def test_near_ranges_share_a_request(lab, remotely, upload, s3):
    evidence = remotely("headers", **upload(every_layout.offsets(lab, [GOOD] * 400))).evidence
    assert evidence.success == 400
    assert evidence.requests < 15, s3.requests


@pytest.mark.parametrize(
    ("write", "key", "code"),
    [
        (every_layout.offsets, "1.tar", "missing_shard"),
        (every_layout.tarred_nemo, "audio_1.tar", "missing_shard"),
        (every_layout.nemo, "clips/u2.flac", "missing_clip"),
    ],
)
def test_a_missing_object_is_a_missing_file(lab, remotely, upload, s3, write, key, code):
    keys = upload(write(lab, [GOOD] * 4))
    s3.delete(upload.at + key)
    for depth in ("manifest", "checksums"):
        found = remotely(depth, **keys)
        assert (found.status, bad_rows(found)[2]) == ("fail", code)


@pytest.mark.parametrize(
    ("write", "how"),
    [(every_layout.offsets, 403), (every_layout.offsets, "cut"), (every_layout.webdataset, 503)],
)
def test_lasting_trouble_is_io_and_never_a_bad_row(lab, remotely, upload, s3, write, how):
    keys = upload(write(lab, [GOOD] * 4))
    s3.fail(how, match="GET .*1.tar")
    for depth in ("headers", "checksums"):
        found = remotely(depth, **keys)
        assert findings(found) == {("io", f"{upload.at}1.tar", "error")}
        assert (bad_rows(found), found.evidence.success) == ({}, 2)
        assert "labgates-test" not in found.findings[0].message


def test_trouble_inside_a_table_is_io_too(lab, remotely, upload, s3):
    keys = upload(every_layout.huggingface(lab, [LONG] * 6))
    remotely("manifest", **keys)
    before = sum(request.startswith("GET") and "parquet" in request for request in s3.requests)
    s3.fail(503, match="GET .*parquet", after=before)
    found = remotely("headers", **keys)
    assert ({code for code, _, _ in findings(found)}, bad_rows(found)) == ({"io"}, {})


@pytest.mark.parametrize("how", [503, "cut"])
def test_passing_trouble_changes_nothing(lab, remotely, upload, s3, how):
    keys = upload(every_layout.webdataset(lab, MIXED))
    s3.fail(how, match="GET .*tar", times=2)
    assert list(bad_rows(remotely("checksums", **keys))) == [1, 3, 5]


def test_an_object_that_is_replaced_during_the_run_is_io(lab, remotely, upload, s3):
    keys = upload(every_layout.webdataset(lab, [GOOD] * 4))

    def replace_once_listed(done, total, unit):
        if (done, unit) == (2, "shards listed"):
            s3.put(upload.at + "1.tar", bytes((lab / "1.tar").stat().st_size))

    found = remotely("headers", lab={"progress": replace_once_listed}, **keys)
    assert (findings(found), bad_rows(found)) == ({("io", f"{upload.at}1.tar", "error")}, {})
    assert "changed during the run" in found.findings[0].message


def test_a_bucket_that_only_a_manifest_names_is_not_contacted(lab, check, remote_pool, upload, s3):
    rows = pack(lab / "0.tar", [GOOD])
    upload({})
    settings = write_rows(lab, [row | {"tar_path": upload.at + "0.tar"} for row in rows])
    for depth in ("manifest", "checksums", "decode"):
        found = check(depth, executor=remote_pool, **settings)
        assert findings(found) == {("bad_setting", f"{upload.at}0.tar", "error")}
        assert (s3.requests, bad_rows(found)) == ([], {})
    assert '"s3://audio": "s3://audio"` under `path_map`' in found.findings[0].message
    allowed = Lab(lab, path_map={"s3://audio": "s3://audio"})
    assert check("decode", executor=remote_pool, within=allowed, **settings).status == "pass"


@pytest.mark.parametrize("write", [every_layout.offsets, every_layout.tarred_nemo])
@pytest.mark.parametrize("replaced", [False, True])
def test_resuming_goes_by_the_etag(
    lab, remotely, upload, s3, tmp_path, small_tasks, write, replaced
):
    keys = upload(write(lab, [GOOD] * 4))

    def interrupt(done, total, unit):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        remotely("checksums", lab={"cache": tmp_path, "progress": interrupt}, **keys)
    first = min(lab.glob("*.tar"))
    content = first.read_bytes()
    s3.put(upload.at + first.name, flipped(content, 2000) if replaced else content)
    found = remotely("checksums", lab={"cache": tmp_path}, **keys)
    assert (found.evidence.rows_reused > 0, found.evidence.failed) == (not replaced, replaced)


def test_an_own_gate_reads_samples_from_a_bucket(lab, upload, tmp_path):
    settings = audio.Settings(**upload(every_layout.webdataset(lab, MIXED[:4])))
    manifest = audio.open_manifest(Lab(tmp_path), settings)
    found = [(each.fault, each.columns) for each in manifest.decoded(["json.text", "tar_path"])]
    assert [bool(fault) for fault, _ in found] == [False, True, False, True]
    assert found[0][1] == {"json.text": "a", "tar_path": upload.at + "0.tar"}


@pytest.mark.slow
def test_a_cluster_outlives_a_worker_and_then_reads_only_what_changed(
    lab, run_gates, upload, s3, trap, tmp_path
):
    pytest.importorskip("distributed")
    clips = [GOOD, trap("decode", "hang", 1), *[LONG] * 4]
    config = {"audio": {"a": upload(every_layout.webdataset(lab, clips)) | {"samples": "all"}}}
    with ThreadPoolExecutor(1) as background, dask_cluster(tmp_path, 2) as (address, processes):

        def kill_the_stuck_worker():
            child = stuck_process(tmp_path / "hang")
            next(each for each in processes if each.pid == child.ppid()).kill()
            eventually(lambda: is_gone(child))

        killed = background.submit(kill_the_stuck_worker)
        options = ["-k", "audio.decode", f"--lab-cluster={address}"]
        first = run_gates(config, *options)
        killed.result()
        earlier = first.folder.rename(tmp_path / "earlier")
        s3.put(upload.at + "1.tar", flipped((lab / "1.tar").read_bytes(), 9000))
        again = run_gates(config, *options, f"--lab-reuse={earlier}")
    assert (first.exit_code, first["audio.decode[a]"]["evidence"]["success"]) == (0, 6)
    evidence = again["audio.decode[a]"]["evidence"]
    assert (again.exit_code, evidence["errors"], evidence["rows_reused"]) == (1, {"corrupt": 1}, 3)
