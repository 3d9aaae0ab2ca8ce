"""The files that a configuration lists under `gates`."""

from __future__ import annotations

import importlib.util
import inspect
import itertools
import re
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_labgates import families
from pytest_labgates.config import ConfigError
from pytest_labgates.core.lab import Lab
from pytest_labgates.plugin.run import Run

_EXAMPLE = '@pytest.mark.gate("audio.name")'
_RUN_NAME = "<run_path>"
"""The module name under which a file is run to list its gates."""


def locate(lab: Lab, listed: Sequence[str]) -> list[Path]:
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


def names(lab: Lab, files: Sequence[Path]) -> list[str]:
    """The gates in `files`. The report lists their results even in a run that collects others."""
    found: list[str] = []
    for path in files:
        lab.expose_code()
        try:
            defined = runpy.run_path(str(path), run_name=_RUN_NAME)
        except SystemExit as error:
            raise ConfigError(f"gates: {path} {exits_on_import(error)}") from error
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            raise ConfigError(f"gates: {path} cannot be imported: {error!r}") from error
        gates = list(_marked(path, defined))
        if not gates:
            raise ConfigError(f"gates: {path} has no function marked {_EXAMPLE}.")
        for gate in gates:
            check_name(gate)
            if gate in found or families.is_built_in(gate):
                raise ConfigError(f"gates: {path} defines {gate}, which exists already. Rename it.")
            found.append(gate)
    return found


def _marked(path: Path, namespace: Mapping[str, Any]) -> Iterator[str]:
    """The gates of a module or class. A marker that would make no result is refused."""
    if _gate_marks(namespace):
        raise ConfigError(f"gates: {path} marks a whole module or class. Mark each function.")
    for name, value in namespace.items():
        if inspect.isclass(value) and value.__module__ == _RUN_NAME:
            if not name.startswith("Test") and any(_marked(path, vars(value))):
                raise ConfigError(f"gates: {path} has gates in {name}. Rename it Test{name}.")
            yield from _marked(path, vars(value))
        elif inspect.isfunction(value):
            for mark in _gate_marks(vars(value)):
                if mark.kwargs or not mark.args:
                    raise ConfigError(f"gates: {path}: mark {name} as in {_EXAMPLE}.")
                yield from map(str, mark.args)


def _gate_marks(namespace: Mapping[str, Any]) -> list[pytest.Mark]:
    marks = namespace.get("pytestmark", [])
    if not isinstance(marks, list | tuple):
        marks = [marks]
    return [mark for mark in marks if mark.name == "gate"]


def exits_on_import(error: SystemExit) -> str:
    return (
        f"calls sys.exit({error.code!r}) as it is imported. "
        'Put that call under `if __name__ == "__main__":`.'
    )


def check_name(gate: str) -> None:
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
    files = [*_extension_files(run), *run.gate_files]
    # After `--pyargs`, pytest explains the assertions only of files that are named like tests.
    modules = [name for name in map(_module_name, files) if name not in sys.modules]
    pytest.register_assert_rewrite(*modules)
    if not any("::" in argument for argument in config.args):
        config.args = [*config.args, *map(str, files)]


def _module_name(path: Path) -> str:
    """The name under which pytest imports a file."""
    packages = itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents)
    return ".".join([*reversed([folder.name for folder in packages]), path.stem])


def _extension_files(run: Run) -> list[Path]:
    """Found without importing them, which pytest must do itself to explain their assertions."""
    used = dict.fromkeys(subject.family for subject in run.configuration.subjects)
    modules = filter(None, (families.family(name).gate_module for name in used))
    return list(map(_file_of, modules))


def _file_of(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise pytest.UsageError(f"{module}, a family's `gate_module`, is not installed.")
    return Path(spec.origin)
