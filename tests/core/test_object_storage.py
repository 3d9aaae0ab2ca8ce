import contextlib
import gzip
import http.server
import json
import os
import pickle
import random
import subprocess
import sys
import threading
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pytest_labgates.config.configuration import expand
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.arrays import read_npy
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.tables import read_table
from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage import providers
from pytest_labgates.core.storage.failures import StorageError
from pytest_labgates.core.storage.objects import ObjectStorage, Traffic
from tests.object_storage import KEY, SECRET

URL = "s3://core/blob.bin"
BLOB = random.Random(0).randbytes(5 * 2**20)


@pytest.fixture
def storage(s3):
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


def test_a_stream_is_one_request_and_goes_on_after_a_cut(s3, storage):
    stored = storage.stat(URL)
    assert b"".join(storage.stream(stored, 7)) == BLOB[7:]
    assert storage.traffic == Traffic(2, len(BLOB) - 7)
    s3.fail("cut", times=2)
    assert b"".join(storage.stream(stored)) == BLOB
    assert len(s3.requests) == 5


@pytest.mark.parametrize("key", ["absent", "a\nb", "a//b"])
def test_an_absent_object_is_missing(storage, key):
    assert failure(lambda: storage.stat(f"s3://core/{key}")).code == "missing_file"


@pytest.mark.parametrize(
    ("how", "cause", "requests"),
    [
        (403, "credentials were refused", 1),
        (400, "region, endpoint", 1),
        (503, "throttled", 3),
        (429, "throttled", 3),
        (500, "the server failed", 3),
        ("reset", "was reset", 3),
        ("cut", "was reset", 3),
    ],
)
def test_trouble_with_the_storage_is_io(s3, storage, how, cause, requests):
    stored = storage.stat(URL)
    for read in (lambda: storage.read(stored, 0, 99), lambda: list(storage.stream(stored, 2**22))):
        s3.clear()
        s3.fail(how)
        finding = failure(read)
        assert (finding.code, len(s3.requests)) == ("io", requests)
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
        assert finding.code == "bad_setting"
        assert '"s3://other": "s3://other"' in finding.message
    assert s3.requests == []


@pytest.fixture
def home(s3, tmp_path, monkeypatch):
    """A home folder, in an environment with no keys."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    ("scheme", "environment", "message"),
    [
        ("s3", {}, "has no credentials"),
        ("s3", {"AWS_ROLE_ARN": "r", "AWS_SKIP_SIGNATURE": "false"}, "has no credentials"),
        ("s3", {"AWS_PROFILE": "keyless"}, "has no credentials"),
        ("s3", {"AWS_PROFILE": "absent"}, "ProfileNotFound"),
        ("gs", {}, "has no credentials"),
        ("gs", {"GOOGLE_APPLICATION_CREDENTIALS": "absent.json"}, "cannot be used"),
        ("az", {"AZURE_STORAGE_ACCOUNT_NAME": "a", "AZURE_CLIENT_ID": "c"}, "has no credentials"),
    ],
)
def test_no_client_is_made_without_credentials(s3, home, monkeypatch, scheme, environment, message):
    """The metadata service that botocore would ask is the test's own server."""
    (home / ".aws/config").write_text("[profile keyless]\nregion = us-east-1\n")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert message in failure(lambda: providers.client(f"{scheme}://core")).message
    assert s3.requests == []


@pytest.mark.parametrize("profile", ["default", "lab"])
def test_a_profile_gives_the_keys_and_the_endpoint(s3, storage, home, monkeypatch, profile):
    keys = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}"
    (home / ".aws/credentials").write_text(f"[{profile}]\n{keys}\n")
    (home / ".aws/config").write_text(
        f"[profile {profile}]\nregion = us-east-1\nendpoint_url = {s3.endpoint}\n"
    )
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.delenv("AWS_REGION")
    if profile != "default":
        monkeypatch.setenv("AWS_PROFILE", profile)
    assert providers.client("s3://core").config["endpoint"] == s3.endpoint
    assert storage.stat(URL).size == len(BLOB)


def test_a_file_is_read_in_another_process(remote):
    code = (
        "import pickle, sys\nwith pickle.load(sys.stdin.buffer).open() as f: print(len(f.read()))"
    )
    sent = pickle.dumps(remote.file(URL))
    done = subprocess.run([sys.executable, "-c", code], input=sent, stdout=-1, env=os.environ)
    assert int(done.stdout) == len(BLOB)
    assert pickle.loads(sent).storage.traffic == Traffic()


@contextlib.contextmanager
def stub(answer):
    """A server on loopback, whose `answer(request)` gives a status and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = answer(self)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Range", f"bytes 0-{len(body) - 1}/{len(body)}")
            self.send_header("Last-Modified", self.date_time_string(0))
            self.send_header("ETag", '"1"')
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body.encode())

        do_HEAD = do_POST = do_GET  # noqa: N815

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def box(s3, lab, monkeypatch):
    """`box(answer)` is a lab whose bucket `s3://box` is a stub."""
    with contextlib.ExitStack() as stack:

        def box(answer):
            monkeypatch.setenv("AWS_ENDPOINT_URL", stack.enter_context(stub(answer)))
            return Lab(lab, path_map={"/data": "s3://box"})

        yield box


def page(keys, following=""):
    """S3's answer to a listing."""
    rest = "<Size>0</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
    contents = "".join(f"<Contents><Key>{key}</Key>{rest}</Contents>" for key in keys)
    token = following and f"<NextContinuationToken>{following}</NextContinuationToken>"
    return 200, f"<ListBucketResult>{contents}{token}</ListBucketResult>"


@pytest.mark.parametrize("pattern", ["s3://box/t/**", "s3://box/t/*"])
def test_a_fault_in_an_unsorted_listing_repeats_one_page(box, pattern):
    """MinIO sorts its keys. S3 Express and ADLS do not."""
    keys, asked = [f"t/{number}" for number in range(1500, 0, -1)], []

    def answer(request):
        asked.append(parse_qs(urlsplit(request.path).query).get("continuation-token"))
        if not asked[-1]:
            return page(keys[:1000], following="more")
        return (503, "") if len(asked) == 2 else page(keys[1000:])

    lab = box(answer)
    assert [lab.name(m.path) for m in lab.find(pattern)] == [f"s3://box/{k}" for k in keys[::-1]]
    assert asked == [None, ["more"], ["more"]]


def test_a_key_with_two_slashes_does_not_hide_its_folder(box):
    lab = box(lambda request: (404, "") if request.command == "HEAD" else page(["t/a", "t/b//c"]))
    for look in (lab.is_folder, lab.exists, lab.find, lambda url: lab.find(f"{url}/**")):
        finding = failure(lambda: look("s3://box/t"))  # noqa: B023
        assert (finding.code, "has `//`" in finding.message) == ("io", True)


def test_the_object_that_a_console_stores_for_a_folder_is_no_file(box):
    lab = box(lambda request: page(["t/", "t/x.json", "t/x/", "t/x/a"]))
    assert sorted(lab.walk("s3://box/t")) == ["s3://box/t/x.json", "s3://box/t/x/a"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, "<html><p>Sign in<br></html>"), "not that of an object store"),
        ((301, ""), "another region"),
        ((404, ""), "bucket's name"),
    ],
)
def test_an_answer_that_is_no_listing_is_not_called_a_failed_connection(box, answer, cause):
    finding = failure(lambda: box(lambda request: answer).find("s3://box/t/*"))
    assert (finding.code, cause in finding.message) == ("io", True)


def test_a_token_service_that_answers_404_does_not_make_an_object_missing(box, home, monkeypatch):
    (home / "token").write_text("t")
    with stub(lambda request: (404, "")) as service:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", service)
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(home / "token"))
        assert failure(lambda: box(one_table).is_file("s3://box/a.csv")).code == "io"


def one_table(request):
    """HEAD and ranged GET of `box/a.csv`, which all three providers answer alike."""
    if not request.path.startswith("/box/a"):
        return 404, ""
    return 200 if request.command == "HEAD" else 206, "n\n7\n"


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_the_other_providers_take_their_own_variables(s3, lab, monkeypatch, scheme):
    with stub(one_table) as endpoint:
        account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
        account |= {"gcs_base_url": endpoint, "disable_oauth": True}
        monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
        monkeypatch.setenv("GOOGLE_BASE_URL", endpoint)
        monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", endpoint)
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "lab")
        monkeypatch.setenv("AZURE_STORAGE_SAS_KEY", f"sig={SECRET}")
        lab = Lab(lab, path_map={"/data": f"{scheme}://box"})
        table = read_table(lab.file(f"{scheme}://box/a.csv"), [Column("n", "int")])
        absent = failure(lambda: lab.file(f"{scheme}://box/b.csv"))
    assert (table["n"].to_pylist(), absent.code) == ([7], "missing_file")


@pytest.mark.parametrize("identity", ["from-ci", "expired"])
def test_a_keyless_file_of_google_is_exchanged_for_a_token(home, monkeypatch, identity):
    def answer(request):
        if request.path != "/token":
            is_signed = request.headers["Authorization"] == "Bearer granted"
            return one_table(request) if is_signed else (403, "")
        if b"subject_token=from-ci" in request.body:
            return 200, json.dumps({"access_token": "granted", "expires_in": 3600})
        return 400, json.dumps({"error": SECRET})

    with stub(answer) as endpoint:
        keyless = {
            "type": "external_account",
            "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{endpoint}/token",
            "credential_source": {"file": str(home / "identity")},
        }
        (home / "identity").write_text(identity)
        (home / "keyless.json").write_text(json.dumps(keyless))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(home / "keyless.json"))
        monkeypatch.setenv("GOOGLE_BASE_URL", endpoint)
        storage = ObjectStorage(["gs://box"])
        if identity == "expired":
            assert "Sign in again" in failure(lambda: storage.stat("gs://box/a.csv")).message
        else:
            assert storage.stat("gs://box/a.csv").size == 4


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
