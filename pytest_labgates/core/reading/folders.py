"""List folders for a pattern, and tell of every place that may hide a match."""

from __future__ import annotations

import collections
import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from pytest_labgates.core.reading.files import unreadable
from pytest_labgates.core.results import InputError

Blocked = Callable[[str, InputError], None]
"""Told the name of a place that cannot be searched, and why."""


class Folders(Protocol):
    """Names start at `root`. Each method gives folders, and files too if `with_files` is on."""

    root: Path

    def named(self, name: str, blocked: Blocked, *, with_files: bool) -> list[str]:
        """`name`, if it is there."""

    def inside(
        self, folder: str, fits: Callable[[str], bool], blocked: Blocked, *, with_files: bool
    ) -> list[str]:
        """What lies directly in `folder`, and has a base name that fits."""

    def below(self, folder: str, blocked: Blocked, *, with_files: bool) -> list[str]:
        """What lies at any depth in `folder`, hidden names apart."""


class Disk:
    """The folders of a file system, without the `ignored` ones."""

    def __init__(self, root: Path, ignored: Sequence[Path] = ()) -> None:
        self.root = root
        self._start = os.path.join(root, "")
        self._ignored = tuple(os.path.join(folder, "") for folder in ignored)

    def named(self, name: str, blocked: Blocked, *, with_files: bool) -> list[str]:
        if self._is_ignored(name):
            return []
        if not with_files:
            return [name] if self._folder_info(name, blocked) else []
        try:
            os.lstat(self._path(name))
        except OSError as error:
            self._tell(name, error, blocked)
            return []
        return [name]

    def inside(
        self, folder: str, fits: Callable[[str], bool], blocked: Blocked, *, with_files: bool
    ) -> list[str]:
        return [
            name
            for name, entry in self._entries(folder, fits, blocked)
            if with_files or (_may_be_folder(entry) and self._folder_info(name, blocked))
        ]

    def below(self, folder: str, blocked: Blocked, *, with_files: bool) -> list[str]:
        """Links wait until last, so that a folder is visited once and under its real name."""
        found: list[str] = []
        visited = set()
        waiting = collections.deque([folder])
        while waiting:
            name = waiting.popleft()
            info = self._folder_info(name, blocked)
            if info is None:
                if with_files:
                    found.append(name)
                continue
            if (info.st_dev, info.st_ino) in visited:
                continue
            visited.add((info.st_dev, info.st_ino))
            if name != folder:
                found.append(name)
            for child, entry in self._entries(name, _is_visible, blocked):
                if entry.is_symlink():
                    waiting.append(child)
                elif entry.is_dir():
                    waiting.appendleft(child)
                elif with_files:
                    found.append(child)
        return found

    def _entries(
        self, folder: str, fits: Callable[[str], bool], blocked: Blocked
    ) -> list[tuple[str, os.DirEntry[str]]]:
        start = os.path.join(folder, "")
        try:
            with os.scandir(self._path(folder)) as listing:
                entries = {start + entry.name: entry for entry in listing if fits(entry.name)}
        except OSError as error:
            self._tell(folder, error, blocked)
            return []
        return [(name, entries[name]) for name in sorted(entries) if not self._is_ignored(name)]

    def _folder_info(self, name: str, blocked: Blocked) -> os.stat_result | None:
        try:
            info = os.stat(self._path(name))
        except OSError as error:
            self._tell(name, error, blocked)
            return None
        return info if stat.S_ISDIR(info.st_mode) else None

    def _tell(self, name: str, error: OSError, blocked: Blocked) -> None:
        """A name that is simply absent hides nothing."""
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            blocked(name, unreadable(name or ".", error))
        elif os.path.islink(self._path(name)):
            message = "is a link to nothing. Mount or restore what it points to, or remove it."
            blocked(name, InputError("missing_file", name, message))

    def _path(self, name: str) -> str:
        return name if name.startswith("/") else self._start + name

    def _is_ignored(self, name: str) -> bool:
        return f"{self._path(name)}/".startswith(self._ignored)


def _is_visible(name: str) -> bool:
    return not name.startswith(".")


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() or entry.is_dir()
