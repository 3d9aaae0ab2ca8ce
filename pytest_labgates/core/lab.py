"""The lab as one gate sees it: its files, its code, and what the run lends to heavy work."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pytest_labgates.core.reading import patterns
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.folders import Disk
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import nearest

Result = TypeVar("Result")

Runner = Callable[["Lab", Callable[..., Any], Sequence[object]], Any]
"""Calls `function(lab, *arguments)` in a child process."""

Progress = Callable[[int, int, str], None]
"""Told how much is done, of how much, in what unit. Cheap enough to call once per chunk."""


def _silent(done: int, total: int, unit: str) -> None:
    """Outside a run, progress goes unreported."""


@dataclass(frozen=True)
class Lab:
    """A read-only folder. Every file taken through `file` is noted in `inputs`, for the report."""

    root: Path
    code_folder: Path | None = None
    path_map: Mapping[str, str] = field(default_factory=dict)
    ignored: tuple[Path, ...] = ()
    workers: int = 1
    cache: Path | None = None
    progress: Progress = _silent
    inputs: dict[str, int] = field(default_factory=dict)
    device: str = "cpu"
    guessed: frozenset[str] = frozenset()
    """The subject's settings that discovery guessed. A pass that rests on one proves nothing."""
    runner: Runner | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", Path(self.root).expanduser().absolute())

    def apart(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Call `function(lab, *arguments)` where the lab's own code can cost only this result.

        In a run that is a child process, so the function, its arguments and its result must
        pickle. Outside a run, and under `--pdb`, it is this process.
        """
        if self.runner is None:
            return function(self, *arguments)
        result: Result = self.runner(self, function, arguments)
        return result

    def name(self, path: str | Path) -> str:
        """How messages show a path: relative to the lab, if it is inside it."""
        inside = f"{self.root}/"
        return os.path.normpath(os.path.join(inside, path)).removeprefix(inside)

    def file(self, path: str | Path) -> LabFile:
        """The regular file at `path`, which is relative to the lab."""
        # Joining paths costs as much as reading a small file, and a match is whole already.
        whole = path if isinstance(path, Path) and path.is_absolute() else self.root / path
        found = LabFile.at(whole, self.name(path))
        self.inputs[found.name] = found.size
        return found

    def is_folder(self, path: str | Path) -> bool:
        return os.path.isdir(self.root / path)

    def exists(self, path: str | Path) -> bool:
        """Whether anything has this name, even a link to nothing."""
        return os.path.lexists(self.root / path)

    def find(self, pattern: str, *, strict: bool = True) -> list[patterns.Match]:
        """What fits a pattern, outside the report folder and pytest's cache.

        A folder that cannot be listed, or a link to nothing, may hide a match. It is an error
        unless `strict` is off.
        """
        matches, obstacles = self.search(pattern)
        if strict and obstacles:
            raise obstacles[0].error
        return matches

    def search(self, pattern: str) -> tuple[list[patterns.Match], list[patterns.Obstacle]]:
        """What fits a pattern, and the places that could not be searched."""
        return patterns.search(Disk(self.root, self.ignored), pattern)

    def files(self, pattern: str) -> list[LabFile]:
        """The files that a path or pattern names: at least one."""
        if not patterns.is_pattern(pattern):
            return [self.file(pattern)]
        if not (matches := self.find(pattern)):
            raise no_match(pattern)
        return [self.file(match.path) for match in matches]

    def stored_path(self, stored: str, folder: Path) -> Path:
        """Where a path stored in a file now lies: by `path_map`, else from the file's folder."""
        for old in sorted(self.path_map, key=len, reverse=True):
            prefix = old.rstrip("/")
            if stored == prefix or stored.startswith(prefix + "/"):
                return self.root / self.path_map[old] / stored[len(prefix) :].lstrip("/")
        return folder / stored

    def expose_code(self) -> None:
        """Make the configuration's folder importable, without leaving `__pycache__` in it."""
        sys.dont_write_bytecode = True
        folder = str(self.code_folder or self.root)
        if sys.path[:1] != [folder]:
            sys.path.insert(0, folder)

    def load(self, reference: str) -> Any:
        """The object that `module:name` names, beside the configuration or installed."""
        self.expose_code()
        module_name, _, attribute = reference.partition(":")
        try:
            found = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            raise InputError(
                "missing_code",
                reference,
                f"{module_name!r} is no module. Put it beside the configuration, or install it.",
            ) from None
        for part in attribute.split("."):
            if not hasattr(found, part):
                guess = nearest(part, dir(found))
                raise InputError("missing_code", reference, f"has no {part!r}. Is it {guess!r}?")
            found = getattr(found, part)
        return found


def no_match(pattern: str) -> InputError:
    return InputError(
        "no_match", pattern, "matches no file. Correct the pattern, which starts at the lab."
    )


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise InputError(
            "missing_extra",
            module,
            f"is not installed. Run `pip install '.[{extra}]'` in a checkout of pytest-labgates, "
            f"or `pip install {module}`.",
        ) from None
