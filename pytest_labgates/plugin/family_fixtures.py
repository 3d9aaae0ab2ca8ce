"""Make each family's fixture from its declaration."""

from __future__ import annotations

import dataclasses
import gc
import time
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pytest

from pytest_labgates import families
from pytest_labgates.core.results import InputError
from pytest_labgates.plugin.trial import Trial, trial_of


@dataclass(frozen=True)
class _Reading:
    """A subject as its first gate opened it, with the files and the seconds that this took."""

    opened: Any
    inputs: dict[str, int]
    seconds: float


_Readings = dict[tuple[str, str], _Reading]


def plugin() -> types.ModuleType:
    """A pytest plugin with the fixture of every installed family."""
    module = types.ModuleType(__name__)
    vars(module)["_labgates_readings"] = _labgates_readings
    for name in families.names():
        vars(module)[families.family(name).fixture] = _fixture_of(name)
    return module


@pytest.fixture(scope="module")
def _labgates_readings() -> Iterator[_Readings]:
    yield {}
    gc.unfreeze()


def _fixture_of(name: str) -> object:
    family = families.family(name)

    def fixture(request: pytest.FixtureRequest) -> object:
        trial = trial_of(request)
        if trial.subject.family != name:
            message = f"{family.fixture} serves gates named {name}.*. Rename the gate."
            raise InputError("wrong_family", trial.gate, message)
        if family.opens_once:
            return _opened_once(trial, request.getfixturevalue("_labgates_readings"))
        return family.open(trial.lab, trial.subject.settings)

    fixture.__doc__ = family.open.__doc__ or f"A subject of the {name} family."
    return pytest.fixture(fixture, name=family.fixture)


def _opened_once(trial: Trial, readings: _Readings) -> object:
    subject = trial.subject
    if reading := readings.get((subject.family, subject.name)):
        trial.lab.inputs.update(reading.inputs)
        trial.duration_s += reading.seconds
        return dataclasses.replace(reading.opened, lab=trial.lab)
    start = time.perf_counter()
    opened = families.family(subject.family).open(trial.lab, subject.settings)
    gc.freeze()  # Or each garbage collection walks all that was read: a fifth of the time.
    seconds = time.perf_counter() - start
    readings[subject.family, subject.name] = _Reading(opened, dict(trial.lab.inputs), seconds)
    return opened
