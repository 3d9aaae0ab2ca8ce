"""The public fixtures: all that the built-in gates use, and a lab's own gates too."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Protocol

import pytest

from pytest_labgates import families
from pytest_labgates.config import Subject
from pytest_labgates.core.processes.executors import Spare, open_executor
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.plugin.run import RUN
from pytest_labgates.plugin.trial import trial_of


class Record(Protocol):
    """The type of the `record` fixture."""

    def __call__(self, measurement: Measurement[Evidence], /) -> Evidence: ...


@pytest.fixture
def subject(request: pytest.FixtureRequest) -> Subject:
    """The subject under test: its `name`, its `settings` and its free-form `params`."""
    return trial_of(request).subject


@pytest.fixture
def record(request: pytest.FixtureRequest) -> Record:
    """Put a `Measurement` into the report, and get its evidence back to assert on.

    A red finding makes the result red, whatever the gate goes on to assert. Under a waiver for
    some faults, a built-in measurement gives the evidence of what is left.
    """
    return trial_of(request).record


@pytest.fixture
def device(request: pytest.FixtureRequest) -> str:
    """`cuda` in a gate whose name ends in `_cuda`, else `cpu`."""
    return trial_of(request).device


@pytest.fixture(scope="session")
def _labgates_spare() -> Iterator[Spare]:
    with contextlib.closing(Spare()) as spare:
        yield spare


@pytest.fixture
def executor(request: pytest.FixtureRequest, _labgates_spare: Spare) -> Iterator[Executor]:
    """A `concurrent.futures.Executor`: `--lab-workers` processes, or the `--lab-cluster`."""
    cluster = request.config.getoption("lab_cluster")
    share = request.config.stash[RUN].cores.share
    trial = trial_of(request)
    # A lab's own gate may leave anything behind in a process, or need its own environment there.
    spare = _labgates_spare if families.is_built_in(trial.gate) else None
    with open_executor(trial.lab.workers, cluster, share, spare) as pool:
        yield pool
