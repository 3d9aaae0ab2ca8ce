"""Whole runs of the real command, which several tests share."""

import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from conftest import GateRun

LABGATES = Path(sys.executable).with_name("labgates")


def run_lab(lab, folder, *arguments):
    """`labgates run`, from `folder`."""
    folder.mkdir(exist_ok=True)
    command = [LABGATES, "run", lab, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return GateRun(done.returncode, done.stdout + done.stderr, folder / "labgates-report")


@pytest.fixture(scope="session")
def demo(tmp_path_factory, worker_id):
    """`demo(broken)` is a demo lab and a serial run on it, made once for all xdist workers."""
    base = tmp_path_factory.getbasetemp()
    base = base if worker_id == "master" else base.parent

    def made(broken):
        folder = base / f"demo-{'broken' if broken else 'sound'}"
        with FileLock(f"{folder}.lock"):
            if not (folder / "exit").exists():
                subprocess.check_call([LABGATES, "demo", folder / "lab", *["--broken"] * broken])
                run = run_lab("lab", folder)
                (folder / "output").write_text(run.output)
                (folder / "exit").write_text(str(run.exit_code))
        code, output = int((folder / "exit").read_text()), (folder / "output").read_text()
        return folder / "lab", GateRun(code, output, folder / "labgates-report")

    return made


@pytest.fixture(scope="session")
def _object_server():
    from tests import object_storage

    if not object_storage.minio():
        pytest.skip("needs `minio` on PATH")
    with object_storage.running_server() as server:
        yield server


@pytest.fixture
def s3(_object_server):
    """An S3 server on loopback, with no delay, fault or log. Objects stay between tests."""
    _object_server.clear()
    with _object_server.as_only_host():
        yield _object_server
