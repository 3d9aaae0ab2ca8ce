"""A real MinIO server on loopback, behind a proxy that adds delay and faults.

Tests take the `s3` fixture, and benchmarks use `with object_server() as s3`. While it is open,
the environment names this server alone, with its region and keys, so no client asks another host.
It also hides the user's login files, and gives this server as every proxy and metadata service.
"""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from unittest import mock

from pytest_labgates.core.storage import providers, urls

KEY, SECRET, REGION = "labgates-test-key", "labgates-test-secret", "us-east-1"
QUICK_RETRIES = {
    "max_retries": 2,
    "backoff": dict.fromkeys(["init_backoff", "max_backoff"], timedelta(milliseconds=1)),
}
_CLOUDS = ("AWS_", "GOOGLE_", "GCE_", "AZURE_", "MINIO_")


def minio():
    """The server's program, or None."""
    return shutil.which("minio") or shutil.which("minio", path=Path(sys.prefix, "tools", "bin"))


class ObjectServer:
    """Uploads go straight to MinIO. Everything else passes the proxy, and is logged."""

    def __init__(self, data, minio_port, proxy_port):
        self._data, self._minio_port, self._proxy_port = data, minio_port, proxy_port
        self._stores = {}
        self.endpoint = f"http://127.0.0.1:{proxy_port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.endpoint,
            "HOME": str(data.parent),
            "http_proxy": self.endpoint,
            "https_proxy": self.endpoint,
            "no_proxy": "127.0.0.1,localhost",
        }

    @contextlib.contextmanager
    def as_only_host(self):
        with (
            mock.patch.dict(os.environ, _own_environment() | self.environment, clear=True),
            mock.patch.object(providers, "RETRIES", QUICK_RETRIES),
        ):
            yield self

    def put(self, url, content):
        bucket, key = urls.split(url)
        self._store(bucket).put(key, content, use_multipart=False)

    def delete(self, url):
        bucket, key = urls.split(url)
        self._store(bucket).delete(key)

    def upload(self, folder, url):
        """Copy every file below `folder` to the same place below `url`."""
        self._store(urls.split(url)[0])
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda p: self.put(f"{url}/{p.relative_to(folder)}", p), paths))

    def fail(self, how, match="", times=-1, after=0):
        """Spoil requests whose `GET /bucket/key` fits `match`: for ever, or so many `times`.

        `how` is an HTTP status, "reset" (before the answer) or "cut" (halfway through the body).
        The first `after` such requests pass.
        """
        self._control(fault={"how": how, "match": match, "times": times, "after": after})

    def clear(self):
        """Forget the delay, the faults and the log."""
        self._control(clear=True)

    @property
    def delay_s(self):
        return self._control()["delay_s"]

    @delay_s.setter
    def delay_s(self, seconds):
        self._control(delay_s=seconds)

    @property
    def requests(self):
        """Each request since `clear`, as `GET /bucket/key`."""
        return self._control()["log"]

    @property
    def bytes_sent(self):
        return self._control()["bytes"]

    def _control(self, **command):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._proxy_port)) as link:
            link.request("POST", "/_control", json.dumps(command))
            return json.load(link.getresponse())

    def _store(self, bucket):
        from obstore.store import S3Store

        if bucket not in self._stores:
            name = bucket.partition("://")[2]
            (self._data / name).mkdir(exist_ok=True)  # To MinIO, a top folder is a bucket.
            self._stores[bucket] = S3Store(
                name,
                endpoint=f"http://127.0.0.1:{self._minio_port}",
                region=REGION,
                access_key_id=KEY,
                secret_access_key=SECRET,
                client_options={"allow_http": True, "timeout": "10m"},
            )
        return self._stores[bucket]


@contextlib.contextmanager
def object_server():
    with running_server() as server, server.as_only_host():
        yield server


@contextlib.contextmanager
def running_server():
    """The server, with the environment left as it is."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        data, port = Path(folder, "data"), _free_port()
        data.mkdir()
        command = [minio(), "server", data, "--quiet", "--address", f"127.0.0.1:{port}"]
        command += ["--certs-dir", Path(folder, "certs")]
        environment = _own_environment() | {
            "HOME": folder,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_API_ODIRECT": "off",
            "MINIO_API_REQUESTS_MAX": "1000",
            "MINIO_CI_CD": "on",
        }
        server = _started(stack, command, env=environment, stdout=subprocess.DEVNULL)
        command = [sys.executable, Path(__file__).with_name("object_proxy.py"), str(port)]
        proxy = _started(stack, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        _wait_until_ready(server, port)
        yield ObjectServer(data, port, int(proxy.stdout.readline()))


def _own_environment():
    return {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(_CLOUDS) and not k.upper().endswith("_PROXY")
    }


def _started(stack, command, **options):
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def _wait_until_ready(server, port):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        link = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
        with contextlib.suppress(OSError), contextlib.closing(link):
            link.request("GET", "/minio/health/cluster")
            if link.getresponse().status == 200:
                return
        time.sleep(0.05)
    raise RuntimeError("MinIO did not start")
