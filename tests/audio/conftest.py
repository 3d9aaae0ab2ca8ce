import json
from pathlib import Path

import pytest

from pytest_labgates import audio
from pytest_labgates.audio.pipeline import workers
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor
from tests.audio.cleaning.cleaned import Checker
from tests.audio.corpora import clip


@pytest.fixture(scope="package")
def pool():
    with open_executor(1) as executor:
        yield executor


@pytest.fixture
def check(lab, pool):
    """`check("decode", manifest=...)`, or `manifest`, `headers` or `checksums`."""

    def check(depth, *, executor=pool, within=None, **keys):
        gate = {"manifest": "manifest", "decode": "decode"}.get(depth, "scan")
        settings = audio.Settings(**keys | ({"scan": depth} if gate == "scan" else {}))
        measure = {
            "manifest": audio.check_manifest,
            "scan": audio.scan_clips,
            "decode": audio.decode_sample,
        }[gate]
        measurement = measure(audio.open_manifest(within or Lab(lab), settings), executor)
        evidence = json.loads(schemas.to_json(measurement.evidence))
        assert schemas.violation(f"evidence/audio.{gate}", evidence) is None
        if not measurement.status.red:
            assert evidence["lower_bound"] >= evidence["min_success"]
        return measurement

    return check


@pytest.fixture
def small_tasks(monkeypatch):
    """Each shard is a task of its own, however few its rows."""
    monkeypatch.setattr(workers, "LEAST_ROWS", dict.fromkeys(workers.LEAST_ROWS, 1))
    monkeypatch.setattr(workers, "_TASKS_PER_WORKER", 2**20)


@pytest.fixture(scope="package")
def trapped():
    """Only for tests that use `trap`, so that each of its workers starts with the traps set."""
    with open_executor(1) as executor:
        yield executor


@pytest.fixture
def trap(tmp_path, monkeypatch):
    """Makes a sound WAV on which workers that start from now on misbehave. See faulty/."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "faulty"))

    def trap(stage, action, times=99):
        mark = f"<<{stage}:{action}:{times}:{tmp_path / action}>>".encode()
        return clip("wav", 0.1)[: -len(mark)] + mark

    return trap


@pytest.fixture
def checker(pool):
    return Checker(pool)
