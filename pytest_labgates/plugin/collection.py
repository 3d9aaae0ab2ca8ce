"""Make one pytest item for each gate and subject, with the result id as its parameter."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_labgates import families
from pytest_labgates.config import ConfigError, Subject
from pytest_labgates.core.text import printable
from pytest_labgates.output.rerun import keyword_for
from pytest_labgates.plugin import own_gates
from pytest_labgates.plugin.common import gate_names
from pytest_labgates.plugin.run import RUN, TRIAL, Run, Trial

_CARRIER = "_labgates_resources"
"""The autouse fixture through which a gate is parametrised."""

_EVENT_LOOPS = ("anyio_backend", "event_loop_policy", "_asyncio_loop_factory")
"""anyio and pytest-asyncio run a test once for each of these. An async gate runs once."""

_COLLECTED = pytest.StashKey[list[str]]()
WORKER_OUTPUT = "labgates_collected"


def collected(config: pytest.Config) -> list[str]:
    """The result ids that this process has met, selected or not."""
    return config.stash.setdefault(_COLLECTED, [])


def pytest_sessionfinish(session: pytest.Session) -> None:
    """A gate in a file on the command line is in no configuration: tell the controller of it."""
    if (output := getattr(session.config, "workeroutput", None)) is not None:
        output[WORKER_OUTPUT] = json.dumps(collected(session.config))


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    unused = set(families.names()) - set(config.stash[RUN].configuration.families)
    is_built_in = collection_path.parent == own_gates.BUILT_IN
    return (is_built_in and collection_path.stem.removeprefix("test_") in unused) or None


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """pytest would end with the file's own exit code, or with an internal error."""
    try:
        return (yield)
    except SystemExit as error:
        message = printable(f"{collector.path} {own_gates.exits_on_import(error)}")
        return pytest.CollectReport(collector.nodeid, "failed", message, None)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    run = metafunc.config.stash[RUN]
    trials = [
        _trial(run, gate, subject)
        for gate in gate_names(metafunc.function)
        for subject in run.configuration.subjects
        if subject.has(gate)
    ]
    collected(metafunc.config).extend(trial.id for trial in trials)
    if trials:
        metafunc.parametrize(_CARRIER, list(map(_parameter, trials)), indirect=True)


def _trial(run: Run, gate: str, subject: Subject) -> Trial:
    device = subject.device_for(gate)
    lab = dataclasses.replace(run.lab, inputs={}, device=device, guessed=subject.guessed)
    return Trial(gate, subject, lab)


def _parameter(trial: Trial) -> object:
    marks = [getattr(pytest.mark, trial.subject.family)]
    if trial.lab.device == "cuda":
        marks.append(pytest.mark.gpu)
    return pytest.param(trial, id=printable(trial.id), marks=marks)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, obj: Any) -> Generator[None, Any, Any]:
    """A family with no subject collects nothing, where an empty parameter list would skip."""
    if not (gates := gate_names(obj)):
        return (yield)
    try:
        for gate in gates:
            own_gates.check_name(gate)
    except ConfigError as error:
        raise collector.CollectError(str(error)) from None
    obj.__test__ = True  # A gate is collected whatever its function is called.
    made = yield
    items: dict[str, pytest.Item] = {}
    for item in made:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if _CARRIER not in parameters:
            continue
        if parameters.keys() - {_CARRIER, *_EVENT_LOOPS}:
            raise collector.CollectError(f"{gates[0]} is parametrised. Add subjects instead.")
        trial = item.stash[TRIAL] = parameters[_CARRIER]
        item.extra_keyword_matches.add(keyword_for(trial.id))
        items.setdefault(trial.id, item)
    return list(items.values())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """With the lab named only in the ini file, a run of ordinary tests brings in no gate."""
    trials = [item.stash[TRIAL] for item in items if TRIAL in item.stash]
    built_in = any(families.is_built_in(trial.gate) or trial.subject.lacks for trial in trials)
    ordinary = len(trials) < len(items) and not built_in
    if ordinary and not config.getoption("lab_data"):
        items[:] = [item for item in items if TRIAL not in item.stash]
