"""The lab as one gate sees it: its files, its code, and what the run gives to heavy work."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from pytest_labgates.core.processes import locks
from pytest_labgates.core.reading import patterns
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.folders import Bucket, Disk
from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage.objects import ObjectStorage
from pytest_labgates.core.storage.urls import is_url, url_of
from pytest_labgates.core.text import nearest

Result = TypeVar("Result")

_REQUESTS_AT_ONCE = 64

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
    subject: str = ""
    """In a run, the name of the gate's subject."""
    scratch: Path | None = None
    """In a run, a folder that the subject's gates share and that is removed at the end."""
    reusable: Mapping[str, Mapping[str, Path]] = field(default_factory=dict)
    """With `--lab-reuse`, the artifacts that the subject has in that report: by gate and name."""
    siblings: Mapping[str, Any] = field(default_factory=dict)
    """In a run, the settings of each subject of the gate's family, by name."""
    selected: frozenset[str] = frozenset()
    """The gates of this subject that the run will run."""
    environment: Mapping[str, str] | None = field(default=None, repr=False)
    """In a run, the environment for the lab's commands: pytest's, with no limit on threads."""
    storage: ObjectStorage = field(default_factory=ObjectStorage, compare=False, repr=False)
    """Any path may be a URL in one of this storage's buckets."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "root", Path(self.root).expanduser().absolute())
        self.storage.allow(self.path_map)

    def once(self, key: str, function: Callable[[], Result]) -> Result:
        """`function()`, called once in a run for all the gates of this subject that use `key`.

        The result must pickle. A gate that comes while another is at work waits for it.
        """
        if self.scratch is None:
            return function()
        self.scratch.mkdir(exist_ok=True)
        with locks.held(self.scratch / f"{key}.lock"):
            kept = self.scratch / f"{key}.pickle"
            if kept.exists():
                result, inputs = pickle.loads(kept.read_bytes())
                self.inputs.update(inputs)
                return cast("Result", result)
            result = function()
            draft = kept.with_suffix(".draft")
            draft.write_bytes(pickle.dumps((result, self.inputs)))
            draft.replace(kept)
            return result

    def name(self, path: str | Path) -> str:
        """How messages show a path: relative to the lab if it is inside it, or its URL."""
        inside = f"{self.root}/"
        name = os.path.normpath(os.path.join(inside, path)).removeprefix(inside)
        return url_of(name) or name

    def file(self, path: str | Path) -> LabFile:
        """The regular file at `path`, which is relative to the lab."""
        path = _plain(path)
        # Joining paths costs as much as reading a small file, and a match is whole already.
        whole = path if isinstance(path, Path) and path.is_absolute() else self.root / path
        name = self.name(path)
        if is_url(name):
            stored = self.storage.stat(name)
            found = LabFile(self.root / name, name, stored.size, stored.etag, self.storage)
        else:
            found = LabFile.at(whole, name)
        self.inputs[found.name] = found.size
        return found

    def location(self, path: str | Path) -> str:
        """The absolute path or the URL, as another program would need it."""
        name = self.name(_plain(path))
        return name if is_url(name) else os.path.normpath(self.root / name)

    def is_file(self, path: str | Path) -> bool:
        if is_url(path := _plain(path)):
            return self.storage.is_object(self.name(path))
        return os.path.isfile(self.root / path)

    def is_folder(self, path: str | Path) -> bool:
        if is_url(path := _plain(path)):
            return self.storage.is_folder(self.name(path))
        return os.path.isdir(self.root / path)

    def exists(self, path: str | Path) -> bool:
        """Whether anything has this name, even a link to nothing."""
        if is_url(path := _plain(path)):
            return self.storage.exists(self.name(path))
        return os.path.lexists(self.root / path)

    def walk(self, folder: str | Path) -> Iterator[str]:
        """The name of each file at any depth in a folder, as `**` finds them, in flat memory."""
        name = self.name(_plain(folder))
        if is_url(name):
            return Bucket(self.root, self.storage).files(name)
        inside = f"{self.root}/"
        return (path.removeprefix(inside) for path in Disk(self.root, self.ignored).files(name))

    def find(self, pattern: str, *, strict: bool = True) -> list[patterns.Match]:
        """What fits a pattern, outside the report folder and pytest's cache.

        A folder that cannot be listed, or a link to nothing, may hide a match. It is an error
        unless `strict` is off.
        """
        matches, obstacles = self.search(pattern)
        if strict and obstacles:
            raise obstacles[0].error
        return matches

    def search(
        self, pattern: str, *, with_files: bool = True
    ) -> tuple[list[patterns.Match], list[patterns.Obstacle]]:
        """What fits a pattern, and the places that could not be searched."""
        if is_url(pattern):
            bucket = Bucket(self.root, self.storage)
            return patterns.search(bucket, self.name(pattern), with_files=with_files)
        return patterns.search(Disk(self.root, self.ignored), pattern, with_files=with_files)

    def files(self, pattern: str) -> list[LabFile]:
        """The files that a path or pattern names: at least one."""
        if not patterns.is_pattern(pattern):
            return [self.file(pattern)]
        paths = [match.path for match in self.find(pattern)]
        if f"/{pattern}".endswith(("/**", "/**/*")):
            # These fit the folders too, whose files are among the matches.
            folders = {path.parent for path in paths}
            paths = [path for path in paths if path not in folders and not path.is_dir()]
        if not paths:
            raise no_match(pattern)
        if not is_url(pattern):
            return [self.file(path) for path in paths]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(self.file, paths))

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


def _plain(path: str | Path) -> str | Path:
    """Text may come from a setting, where discovery or a `{field}` has escaped a name."""
    return patterns.unescape(path) if isinstance(path, str) else path


def no_match(pattern: str) -> InputError:
    return InputError(
        "no_match", pattern, "matches no file. Correct the pattern, which starts at the lab."
    )
