import gzip
import http.server
import json
import os
import pickle
import random
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pytest_labgates.config.expansion import expand
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.arrays import read_npy
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.tables import read_table
from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage import objects
from pytest_labgates.core.storage.objects import ObjectStorage, StorageError, Traffic
from pytest_labgates.core.storage.providers import PROVIDERS
from tests.object_storage import KEY, SECRET

URL = "s3://core/blob.bin"
BLOB = random.Random(0).randbytes(5 * 2**20)


@pytest.fixture
def storage(s3, monkeypatch):
    monkeypatch.setattr(objects, "PAUSES_S", (0, 0))
    s3.put(URL, BLOB)
    return ObjectStorage(["s3://core"])


@pytest.fixture
def remote(lab, storage):
    return Lab(lab, storage=storage)


def failure(action):
    with pytest.raises(StorageError) as caught:
        action()
    assert KEY not in str(caught.value)
    assert SECRET not in str(caught.value)
    return caught.value.finding


def test_a_url_survives_being_joined_like_a_path(lab):
    lab = Lab(lab, path_map={"/data": "s3://new/v2", "gs://old": "copy"})
    folder = lab.root / "s3://core/lists"
    stored = ["a.tar", "../a.tar", "/data/a.tar", "gs://old/a.tar", "az://k:s/t@c/a.tar", "/a.tar"]
    assert [lab.name(lab.stored_path(path, folder)) for path in stored] == [
        "s3://core/lists/a.tar",
        "s3://core/a.tar",
        "s3://new/v2/a.tar",
        "copy/a.tar",
        "az://c/a.tar",
        "/a.tar",
    ]
    assert lab.storage.buckets == {"s3://new"}


def test_patterns_match_in_a_bucket_as_on_disk(s3, remote):
    for name in ["é b/r2.json", "é b/r10.json", "a+1/x/y/r3.json", ".hid/r4.json", "top.json"]:
        (remote.root / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (remote.root / "tree" / name).write_text("{}")
    s3.upload(remote.root / "tree", "s3://core/tree")
    for pattern in ["{cell}/r{n}.json", "**/r{n}.json", "*", "**", "*/r2.json", "*/x", "no/*"]:
        here, there = remote.find(f"tree/{pattern}"), remote.find(f"s3://core/tree/{pattern}")
        assert here or pattern == "no/*"
        assert [(remote.name(m.path), m.fields) for m in there] == [
            (f"s3://core/{remote.name(m.path)}", m.fields) for m in here
        ]
    walked = {f"s3://core/{name}" for name in remote.walk("tree")}
    assert set(remote.walk("s3://core/tree")) == walked
    assert len(walked) == 4
    assert all(map(remote.is_file, walked))
    s3.clear()
    assert [file.size for file in remote.files("s3://core/tree/**/r?.json")] == [2, 2]
    assert len(s3.requests) == 3
    assert [remote.is_folder(f"s3://core/{name}") for name in ("tree", "tre", "blob.bin")] == [
        True,
        False,
        False,
    ]
    subjects = expand(Lab(remote.root), "{t}", {"files": "s3://core/tree/{t}/*.json"})
    assert [name for name, _ in subjects] == ["a+1", "é b"]


def test_a_listing_is_paged_and_goes_on_after_a_fault(s3, storage):
    names = [f"s3://core/many/{n:04}" for n in range(1100)]
    list(objects.in_flight(lambda url: s3.put(url, b""), names, 8))
    s3.fail(503, "continuation-token", times=1)
    assert [stored.url for stored in storage.listing("s3://core/many")] == names
    assert len(storage.children("s3://core/many")[1]) == 1100
    assert len(s3.requests) == 5


def test_tables_are_read_from_a_bucket_and_parquet_by_ranges(s3, remote):
    noise = np.random.default_rng(0).bytes
    table = pa.table({"n": range(40), "audio": [noise(2**17) for _ in range(40)]})
    pq.write_table(table, remote.root / "a.parquet", row_group_size=20)
    (remote.root / "a.csv.gz").write_bytes(gzip.compress(b"n\n1\n2\n"))
    (remote.root / "a.jsonl").write_text('{"n": 3}\n')
    s3.upload(remote.root, "s3://core/tables")
    found = [read_table(f, [Column("n", "int")]) for f in remote.files("s3://core/tables/a.*")]
    assert [table["n"].to_pylist() for table in found] == [[1, 2], [3], list(range(40))]
    assert remote.storage.traffic.bytes < remote.inputs["s3://core/tables/a.parquet"] / 5
    assert remote.storage.traffic.requests == len(s3.requests)
    file = remote.file("s3://core/tables/a.parquet")
    s3.fail(403)
    assert failure(lambda: read_table(file, [Column("n", "int")])).code == "io"


def test_an_array_in_a_bucket_says_that_it_must_be_on_disk(s3, remote):
    np.save(remote.root / "a.npy", np.zeros(3))
    s3.upload(remote.root, "s3://core/arrays")
    with pytest.raises(InputError, match="read only from disk"):
        read_npy(remote.file("s3://core/arrays/a.npy"))


def test_near_ranges_share_a_request(s3, storage):
    stored = storage.stat(URL)
    storage.take_traffic()
    ranges = [(0, 10), (100, 10), (105, 2), (2**20, 5), (50, 1), (len(BLOB) - 2, 9)]
    assert list(storage.read_ranges(stored, ranges)) == [BLOB[a : a + n] for a, n in ranges]
    assert storage.traffic == Traffic(requests=4, bytes=110 + 5 + 1 + 2)
    assert s3.bytes_sent == storage.traffic.bytes


def test_a_stream_is_one_request_and_goes_on_after_a_cut(s3, storage):
    stored = storage.stat(URL)
    assert b"".join(storage.stream(stored, 7)) == BLOB[7:]
    assert storage.traffic == Traffic(2, len(BLOB) - 7)
    s3.fail("cut", times=2)
    assert b"".join(storage.stream(stored)) == BLOB
    assert storage.traffic.requests == len(s3.requests) == 5


def test_a_loose_object_takes_one_request(s3, storage):
    s3.put("s3://core/short", b"abc")
    s3.put("s3://core/empty", b"")
    assert storage.fetch(URL, 4) == (storage.stat(URL), BLOB[:4])
    assert (
        storage.fetch("s3://core/short", 1024)[1] == storage.fetch("s3://core/short")[1] == b"abc"
    )
    assert storage.fetch("s3://core/empty", 1024)[1] == b""


@pytest.mark.parametrize("key", ["absent", "a\nb", "a//b"])
def test_an_absent_object_is_missing(storage, key):
    found, absent = storage.stats([URL, f"s3://core/{key}"])
    assert (found.size, absent.finding.code) == (len(BLOB), "missing_file")


@pytest.mark.parametrize(
    ("how", "cause", "requests"),
    [
        (403, "credentials were refused", 1),
        (400, "Check the region", 1),
        (503, "throttled", 3),
        (429, "throttled", 3),
        (500, "the server failed", 3),
        ("reset", "was reset", 3),
        ("cut", "was reset", 3),
    ],
)
def test_trouble_with_the_storage_is_io(s3, storage, how, cause, requests):
    stored = storage.stat(URL)
    s3.fail(how)
    for read in (lambda: storage.read(stored, 0, 99), lambda: list(storage.stream(stored, 2**22))):
        storage.take_traffic()
        finding = failure(read)
        assert (finding.code, storage.traffic.requests) == ("io", requests)
        assert cause in finding.message


def test_brief_trouble_is_retried_and_a_long_outage_is_not_waited_out(s3, storage):
    s3.fail(503, times=2)
    assert storage.stat(URL).size == len(BLOB)
    s3.clear()
    s3.fail(503)
    for _ in range(10):
        failure(lambda: storage.stat(URL))
    assert len(s3.requests) == 3 * 3 + 7


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_an_object_that_changes_during_the_run_is_io(s3, storage, change):
    stored = storage.stat(URL)
    s3.put(URL, BLOB[::-1]) if change == "replaced" else s3.delete(URL)
    for read in (lambda: storage.read(stored, 0, 9), lambda: list(storage.stream(stored))):
        finding = failure(read)
        assert (finding.code, finding.message[:22]) == ("io", "changed during the run")


def test_a_wrong_secret_is_io_and_is_not_shown(remote, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET + "-old")
    for read in (lambda: remote.file(URL), lambda: remote.find("s3://core/*")):
        assert "credentials were refused" in failure(read).message


def test_a_bucket_that_is_not_named_is_not_contacted(s3, remote):
    for read in (lambda: remote.file("s3://other/a"), lambda: remote.find("s3://other/**")):
        finding = failure(read)
        assert finding.code == "bucket_not_named"
        assert '"s3://other": "s3://other"' in finding.message
    assert s3.requests == []


@pytest.mark.parametrize(
    ("scheme", "environment", "enough"),
    [
        ("s3", {}, False),
        ("s3", {"AWS_PROFILE": "lab", "AWS_ROLE_ARN": "r", "AWS_SKIP_SIGNATURE": "false"}, False),
        ("s3", {"AWS_SKIP_SIGNATURE": "true"}, True),
        ("gs", {}, False),
        ("gs", {"GOOGLE_APPLICATION_CREDENTIALS": "key.json"}, True),
        ("az", {"AZURE_STORAGE_ACCOUNT_NAME": "a", "AZURE_CLIENT_ID": "c"}, False),
        ("az", {"AZURE_STORAGE_SAS_KEY": "sig=1"}, True),
    ],
)
def test_credentials_must_be_in_the_environment(lab, monkeypatch, scheme, environment, enough):
    monkeypatch.setenv("HOME", str(lab))
    assert PROVIDERS[scheme].has_credentials(environment) == enough


def test_no_client_is_made_without_credentials(s3, monkeypatch):
    """Making a client sends nothing, so this asks no host even if the check is broken."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "has no credentials" in failure(lambda: objects.providers.client("s3://core")).message


def test_a_file_is_read_in_another_process(remote):
    code = (
        "import pickle, sys\nwith pickle.load(sys.stdin.buffer).open() as f: print(len(f.read()))"
    )
    sent = pickle.dumps(remote.file(URL))
    done = subprocess.run([sys.executable, "-c", code], input=sent, stdout=-1, env=os.environ)
    assert int(done.stdout) == len(BLOB)
    assert pickle.loads(sent).storage.traffic == Traffic()


class OneObject(http.server.BaseHTTPRequestHandler):
    """HEAD and ranged GET of `box/a.csv`, which Google's and Azure's APIs answer alike."""

    content = b"n\n7\n"

    def do_HEAD(self, status=200):
        self.send_response(status if self.path.startswith("/box/a") else 404)
        self.send_header("Content-Length", str(len(self.content)))
        self.send_header("Content-Range", f"bytes 0-3/{len(self.content)}")
        self.send_header("Last-Modified", self.date_time_string(0))
        self.send_header("ETag", '"1"')
        self.end_headers()

    def do_GET(self):
        self.do_HEAD(206)
        self.wfile.write(self.content)


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_the_other_providers_take_their_own_variables(s3, lab, monkeypatch, scheme):
    with http.server.HTTPServer(("127.0.0.1", 0), OneObject) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
        account |= {"gcs_base_url": endpoint, "disable_oauth": True}
        monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
        monkeypatch.setenv("GOOGLE_BASE_URL", endpoint)
        monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", endpoint)
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "lab")
        monkeypatch.setenv("AZURE_STORAGE_SAS_KEY", f"sig={SECRET}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        lab = Lab(lab, path_map={"/data": f"{scheme}://box"})
        try:
            table = read_table(lab.file(f"{scheme}://box/a.csv"), [Column("n", "int")])
            absent = failure(lambda: lab.file(f"{scheme}://box/b.csv"))
        finally:
            server.shutdown()
    assert (table["n"].to_pylist(), absent.code) == ([7], "missing_file")


def test_a_run_reads_reports_from_a_bucket_and_shows_no_key(s3, lab, run_gates):
    (lab / "schema.json").write_text('{"required": ["loss"]}')
    for name, content in {"1/a.json": b'{"loss": 1}', "2/log.txt": b"", "3/a.json": b"{}"}.items():
        s3.put(f"s3://core/trials/{name}", content)
    s3.fail(403, "trials/3/a.json")
    subject = {"files": "s3://core/trials/{t}/*.json", "schema": "schema.json"}
    run = run_gates({"reports": {"trial-{t}": subject}})
    results = [run[f"reports.schema[trial-{t}]"] for t in "123"]
    codes = [[finding["code"] for finding in result["findings"]] for result in results]
    assert codes == [[], ["no_match"], ["io"]]
    assert KEY not in json.dumps(results)
