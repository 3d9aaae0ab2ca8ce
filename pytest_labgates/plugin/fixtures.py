"""The public fixtures. What a gate gets from them is opened in the gate's own process."""

from __future__ import annotations

import contextlib
import inspect
import types
from collections.abc import Iterator

import pytest

from pytest_labgates import families
from pytest_labgates.config import Subject
from pytest_labgates.plugin import child
from pytest_labgates.plugin.run import RUN, TRIAL, Trial

OPENED = pytest.StashKey[dict[str, object]]()
"""What each of our fixtures gave in pytest's process. The gate gets its own instead."""


@pytest.fixture
def subject(request: pytest.FixtureRequest) -> Subject:
    """The subject under test: its `name`, its `settings` and its free-form `params`."""
    return _trial_of(request).subject


@pytest.fixture
def device(request: pytest.FixtureRequest) -> str:
    """`cuda` in a gate whose name ends in `_cuda`, else `cpu`."""
    return _trial_of(request).lab.device


def plugin(config: pytest.Config) -> types.ModuleType:
    """A pytest plugin with `executor`, and the fixture of each family that may be asked for."""
    run = config.stash[RUN]
    wants_all = run.gate_files or config.getoption("showfixtures")
    purposes = {"executor": "An Executor: `--lab-workers` processes, or the `--lab-cluster`."}
    for name in families.names() if wants_all else run.configuration.families:
        family = families.family(name)
        purposes[family.fixture] = family.open.__doc__ or f"A subject of the {name} family."
    module = types.ModuleType(f"{__name__}_of_families")
    for name, purpose in purposes.items():
        vars(module)[name] = _fixture(name, purpose)
    return module


def _fixture(name: str, purpose: str) -> object:
    def fixture(request: pytest.FixtureRequest) -> Iterator[object]:
        opener = opener_of(_trial_of(request), request.config)
        with contextlib.ExitStack() as stack:
            value = object() if _only_the_gate_wants(request, name) else opener.open(name, stack)
            request.node.stash.setdefault(OPENED, {})[name] = value
            yield value

    fixture.__doc__ = purpose
    return pytest.fixture(fixture, name=name)


def opener_of(trial: Trial, config: pytest.Config) -> child.Opener:
    cluster = config.getoption("lab_cluster")
    return child.Opener(trial.gate, trial.subject, trial.lab, config.stash[RUN].cores, cluster)


def _only_the_gate_wants(request: pytest.FixtureRequest, name: str) -> bool:
    """A fixture of the user's runs in pytest's process, and needs the real value there."""
    others = request.node._fixtureinfo.name2fixturedefs.values()
    if any(name in definition.argnames for overrides in others for definition in overrides):
        return False
    return name in inspect.signature(request.function).parameters


def _trial_of(request: pytest.FixtureRequest) -> Trial:
    if TRIAL not in request.node.stash:
        pytest.fail(f"{request.fixturename} serves gates: add @pytest.mark.gate", pytrace=False)
    trial: Trial = request.node.stash[TRIAL]
    return trial
