"""What a gate is given before it starts: a GPU to itself, one BLAS thread, a cache, a voice."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
import threadpoolctl

from pytest_labgates.core.lab import require
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import printable
from pytest_labgates.plugin.trial import TRIAL, Trial

PROGRESS_EVERY_S = 10.0


class NoGpu(pytest.skip.Exception):  # type: ignore[name-defined,misc]
    """The one reason for which a gate may skip."""


@pytest.fixture(autouse=True)
def _labgates_resources(request: pytest.FixtureRequest) -> Iterator[None]:
    trial: Trial | None = request.node.stash.get(TRIAL, None)
    with contextlib.ExitStack() as stack:
        if trial:
            stack.enter_context(_one_thread())
            if request.node.get_closest_marker("gpu"):
                stack.enter_context(_card(trial, request.config.getoption("lab_strict")))
            if not trial.subject.matched:
                message = "holds a {field} that no path in the lab matches. Check its patterns."
                raise InputError("no_match", trial.subject.name, message)
            cache = getattr(request.config, "cache", None)
            trial.lab = dataclasses.replace(
                trial.lab, cache=_cache_folder(cache), progress=_Progress(request.config, trial.id)
            )
        yield


def _cache_folder(cache: pytest.Cache | None) -> Path | None:
    with contextlib.suppress(OSError):
        return cache.mkdir("labgates") if cache else None
    return None


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Uncapped, the thread pools of xdist workers fight, and results depend on `-n`."""
    with pytest.MonkeyPatch.context() as patch, threadpoolctl.threadpool_limits(1):
        for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            patch.setenv(variable, "1")
        yield


def _card(trial: Trial, strict: bool) -> contextlib.AbstractContextManager[object]:
    """A lock on the current CUDA device, shared by every run of this user on this machine."""
    from filelock import FileLock

    cuda = require("torch", extra="torch").cuda
    if not cuda.is_available():
        if strict:
            message = "needs a GPU, and --lab-strict forbids a skip. Run it where torch sees one."
            raise InputError("no_gpu", trial.id, message)
        raise NoGpu("needs a GPU, and torch sees none")
    card = cuda.get_device_properties(cuda.current_device()).uuid
    return FileLock(Path(tempfile.gettempdir(), f"labgates-{os.getuid()}-{card}.lock"))


class _Progress:
    """Lines on the real stderr, which an xdist worker shares with the controller."""

    def __init__(self, config: pytest.Config, result_id: str) -> None:
        self._capture = config.pluginmanager.get_plugin("capturemanager")
        self._result_id = result_id
        self._spoke = 0.0
        self._starts: dict[tuple[int, str], tuple[float, int]] = {}

    def __call__(self, done: int, total: int, unit: str) -> None:
        now = time.monotonic()
        # The pace is taken from each task's first call, which leaves out imports and compiling.
        since, before = self._starts.setdefault((total, unit), (now, done))
        if now - max(since, self._spoke) < PROGRESS_EVERY_S or not before < done < total:
            return
        self._spoke = now
        left = datetime.timedelta(seconds=round((now - since) * (total - done) / (done - before)))
        line = printable(f"{self._result_id}: {done:,} of {total:,} {unit}, {left} left")
        capture = self._capture
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            print(f"\n{line}", end=" ", file=sys.stderr, flush=True)
