"""Find the gates, the lab's own too, and make one pytest item for each gate and subject."""

from __future__ import annotations

import dataclasses
import glob
import importlib.resources
import importlib.util
import inspect
import itertools
import json
import re
import runpy
import sys
import traceback
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_labgates import families
from pytest_labgates.config import ConfigError, Subject
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.text import printable
from pytest_labgates.output.rerun import keyword_for
from pytest_labgates.plugin.common import gate_names
from pytest_labgates.plugin.run import RUN, TRIAL, Run, Trial

_CARRIER = "_labgates_resources"
"""The autouse fixture through which a gate is parametrised."""

_EVENT_LOOPS = ("anyio_backend", "event_loop_policy", "_asyncio_loop_factory")
"""anyio and pytest-asyncio run a test once for each of these. An async gate runs once."""

_COLLECTED = pytest.StashKey[list[str]]()
WORKER_OUTPUT = "labgates_collected"
_BUILT_IN = Path(str(importlib.resources.files("pytest_labgates.gates")))
"""The folder of the built-in gates, which has a `test_<family>.py` for each family."""

_EXAMPLE = '@pytest.mark.gate("audio.name")'
_RUN_NAME = "<run_path>"
"""The module name under which a file is run to list its gates."""


def collected(config: pytest.Config) -> list[str]:
    """The result ids that this process has met, selected or not."""
    return config.stash.setdefault(_COLLECTED, [])


def pytest_sessionfinish(session: pytest.Session) -> None:
    """A gate in a file on the command line is in no configuration: tell the controller of it."""
    if (output := getattr(session.config, "workeroutput", None)) is not None:
        output[WORKER_OUTPUT] = json.dumps(collected(session.config))


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    unused = set(families.names()) - set(config.stash[RUN].configuration.families)
    is_built_in = collection_path.parent == _BUILT_IN
    return (is_built_in and collection_path.stem.removeprefix("test_") in unused) or None


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """pytest would end with the file's own exit code, or with an internal error."""
    try:
        return (yield)
    except SystemExit as error:
        message = printable(f"{collector.path} {_exits_on_import(error)}")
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
            _check_name(gate)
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


def gate_files(lab: Lab, listed: Sequence[str]) -> list[Path]:
    """Each file, from the lab or else from the configuration's folder."""
    paths = []
    for name in listed:
        places = [folder / name for folder in (lab.root, lab.code_folder) if folder]
        path = next((place for place in places if place.is_file() and place.suffix == ".py"), None)
        if path is None:
            raise ConfigError(
                f"gates: {name} is no Python file in the lab or beside the configuration."
            )
        paths.append(path.resolve())
    return list(dict.fromkeys(paths))


def own_gates(lab: Lab, files: Sequence[Path]) -> list[str]:
    """The gates in `files`. The report lists their results even in a run that collects others."""
    found: list[str] = []
    for path in files:
        lab.expose_code()
        try:
            defined, marked = _run(path)
        except SystemExit as error:
            raise ConfigError(f"gates: {path} {_exits_on_import(error)}") from error
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            raise ConfigError(f"gates: {path} cannot be imported: {error!r}") from error
        gates = list(_marked(path, defined))
        if lost := [gate for gate in marked if gate not in gates]:
            raise ConfigError(
                f"gates: {path} marks {lost[0]}, but no function is left with that mark. Give each "
                "gate's function its own name, and put the mark above its other decorators."
            )
        if not gates:
            raise ConfigError(f"gates: {path} has no function marked {_EXAMPLE}.")
        for gate in gates:
            _check_name(gate)
            if gate in found or families.is_built_in(gate):
                raise ConfigError(f"gates: {path} defines {gate}, which exists already. Rename it.")
            found.append(gate)
    return found


def _run(path: Path) -> tuple[dict[str, Any], list[str]]:
    """What a file defines, and each gate name that it marks. It can import its neighbours."""
    packages = _packages(path)
    marked: list[str] = []
    with_args = pytest.MarkDecorator.with_args

    def noting(decorator: pytest.MarkDecorator, *args: Any, **kwargs: Any) -> pytest.MarkDecorator:
        files = (
            call.filename for call in traceback.extract_stack()[::-1] if call.name == "<module>"
        )
        if decorator.name == "gate" and next(files) == str(path):
            marked.extend(map(str, args))
        return with_args(decorator, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(path.parents[len(packages)]), *sys.path])
        patch.setattr(pytest.MarkDecorator, "with_args", noting)
        return runpy.run_path(str(path), run_name=".".join([*packages, _RUN_NAME])), marked


def _marked(path: Path, namespace: Mapping[str, Any]) -> Iterator[str]:
    """The gates of a module or class. A marker that would make no result is refused."""
    if _gate_marks(namespace):
        raise ConfigError(f"gates: {path} marks a whole module or class. Mark each function.")
    for name, value in namespace.items():
        if inspect.isclass(value) and value.__module__.endswith(_RUN_NAME):
            if not name.startswith("Test") and any(_marked(path, vars(value))):
                raise ConfigError(f"gates: {path} has gates in {name}. Rename it Test{name}.")
            yield from _marked(path, vars(value))
        elif inspect.isfunction(value) or isinstance(value, staticmethod | classmethod):
            function = getattr(value, "__func__", value)
            for mark in _gate_marks(vars(function)):
                if mark.kwargs or not mark.args:
                    raise ConfigError(f"gates: {path}: mark {name} as in {_EXAMPLE}.")
                yield from map(str, mark.args)


def _gate_marks(namespace: Mapping[str, Any]) -> list[pytest.Mark]:
    marks = namespace.get("pytestmark", [])
    if not isinstance(marks, list | tuple):
        marks = [marks]
    return [mark for mark in marks if mark.name == "gate"]


def _exits_on_import(error: SystemExit) -> str:
    return (
        f"calls sys.exit({error.code!r}) as it is imported. "
        'Put that call under `if __name__ == "__main__":`.'
    )


def _check_name(gate: str) -> None:
    family, _, name = gate.partition(".")
    if family not in families.names() or not re.fullmatch(r"[A-Za-z0-9_]+", name):
        raise ConfigError(
            f"{gate!r} is no name for a gate. Write family.name, where the family is one of: "
            f"{', '.join(families.names())}."
        )


def add_to_arguments(config: pytest.Config, run: Run) -> None:
    """Collect the lab's and other packages' gates too, unless single items were asked for."""
    if run.gate_files:
        run.lab.expose_code()
    modules = filter(None, (families.family(f).gate_module for f in run.configuration.families))
    files = [*map(_file_of, modules), *run.gate_files]
    if not names_single_items(config):
        config.args = [*config.args, *map(str, files)]
    # A repository that names its own tests in another way must not lose the built-in gates.
    config.addinivalue_line("python_files", f"{glob.escape(str(_BUILT_IN))}/test_*.py")


def names_single_items(config: pytest.Config) -> bool:
    return any("::" in argument for argument in config.args)


def _packages(path: Path) -> list[str]:
    """The packages that hold a file, the outermost first."""
    folders = itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents)
    return [folder.name for folder in folders][::-1]


def _file_of(module: str) -> Path:
    """The gate file of another package's family, found without importing it."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise pytest.UsageError(f"{module}, a family's `gate_module`, is not installed.")
    return Path(spec.origin)
