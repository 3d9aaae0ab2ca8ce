"""List folders for a pattern, and tell of every place that may hide a match.

Names start at `root`. `named`, `inside` and `below` give folders, and files too with `with_files`.
"""

from __future__ import annotations

import collections
import itertools
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pytest_labgates.core.reading.files import unreadable
from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage.objects import ObjectStorage
from pytest_labgates.core.storage.urls import url_of

Blocked = Callable[[str, InputError], None]
"""Told the name of a place that cannot be searched, and why."""


class Disk:
    """The folders of a file system, without the `ignored` ones."""

    def __init__(self, root: Path, ignored: Sequence[Path] = ()) -> None:
        self.root = root
        self._start = os.path.join(root, "")
        self._ignored = tuple(os.path.join(folder, "") for folder in ignored)

    def named(self, name: str, blocked: Blocked, *, with_files: bool) -> list[str]:
        """`name`, if it is there."""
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
        """What lies directly in `folder`, and has a base name that fits."""
        return [
            name
            for name, entry in self._entries(folder, fits, blocked)
            if with_files or (_may_be_folder(entry) and self._folder_info(name, blocked))
        ]

    def below(self, folder: str, blocked: Blocked, *, with_files: bool) -> list[str]:
        """What lies at any depth in `folder`, hidden names apart."""
        found = self._walk(folder, blocked)
        return [name for name, is_folder in found if name != folder and (is_folder or with_files)]

    def files(self, folder: str) -> Iterator[str]:
        """The files at any depth. A link to nothing is one. Raises at a folder it cannot list."""

        def refuse(name: str, error: InputError) -> None:
            if error.finding.code != "missing_file":
                raise error

        return (name for name, is_folder in self._walk(folder, refuse) if not is_folder)

    def _walk(self, folder: str, blocked: Blocked) -> Iterator[tuple[str, bool]]:
        """Each name, and whether it is a folder.

        Links wait until last, so that a folder is visited once and under its real name.
        """
        visited = set()
        waiting = collections.deque([folder])
        while waiting:
            name = waiting.popleft()
            info = self._folder_info(name, blocked)
            if info is None:
                if name != folder:
                    yield name, False
                continue
            if (info.st_dev, info.st_ino) in visited:
                continue
            visited.add((info.st_dev, info.st_ino))
            yield name, True
            folders = []
            for child, entry in self._entries(name, _is_visible, blocked):
                if entry.is_symlink():
                    waiting.append(child)
                elif entry.is_dir():
                    folders.append(child)
                else:
                    yield child, False
            waiting.extendleft(reversed(folders))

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


class Bucket:
    """The keys of a bucket as folders. Once `**` has listed a tree, it is not listed again."""

    def __init__(self, root: Path, storage: ObjectStorage) -> None:
        self.root = root
        self._storage = storage
        self._known: dict[str, tuple[set[str], set[str]]] = {}

    def named(self, name: str, blocked: Blocked, *, with_files: bool) -> list[str]:
        if not with_files:
            return [name]  # The next step finds out, at no extra request.
        folder, _, base = name.rpartition("/")
        if folder in self._known:
            return [name] if any(base in names for names in self._known[folder]) else []
        try:
            return [name] if self._storage.exists(_url(name)) else []
        except InputError as error:
            blocked(name, error)
            return []

    def inside(
        self, folder: str, fits: Callable[[str], bool], blocked: Blocked, *, with_files: bool
    ) -> list[str]:
        try:
            folders, files = self._known.get(folder) or self._storage.children(_url(folder))
        except InputError as error:
            blocked(folder, error)
            return []
        bases = [*folders, *files] if with_files else folders
        return [f"{folder}/{base}" for base in bases if fits(base)]

    def below(self, folder: str, blocked: Blocked, *, with_files: bool) -> list[str]:
        url = _url(folder)
        tree: dict[str, tuple[set[str], set[str]]] = {folder: (set(), set())}
        try:
            for stored in self._storage.listing(url):
                *parents, base = stored.url[len(url) + 1 :].split("/")
                parent = folder
                for part in parents:
                    tree[parent][0].add(part)
                    parent = f"{parent}/{part}"
                    tree.setdefault(parent, (set(), set()))
                tree[parent][1].add(base)
        except InputError as error:
            blocked(folder, error)
            return []
        self._known |= tree
        names = [name for name in tree if name != folder]
        if with_files:
            names += [f"{name}/{base}" for name in tree for base in tree[name][1] if base]
        return [name for name in names if "/." not in name[len(folder) :]]

    def files(self, url: str) -> Iterator[str]:
        """The objects at any depth, as they are listed."""
        names = itertools.chain((stored.url for stored in self._storage.listing(url)), [""])
        for name, following in itertools.pairwise(names):
            # Consoles store a folder as an empty object, which is listed just before its keys.
            is_folder = name == url or following.startswith(f"{name}/")
            if not is_folder and "/." not in name[len(url) :]:
                yield name


def _url(name: str) -> str:
    return url_of(name) or name
