"""From the paths in a configuration or a manifest to the lab's files."""

from __future__ import annotations

import functools
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from braceexpand import braceexpand

from pytest_labgates.audio import clips
from pytest_labgates.audio.layouts.shared import numbering
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.lab import Lab, no_match
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage.urls import is_foreign_url, is_url

MAX_EXPANSION = 1_000_000
_PATHS_SEEN, _PATHS_TRIED = 1000, 20
_RANGE = re.compile(r"[0-9]\.\.[0-9]")


def expand(lab: Lab, patterns: str | Sequence[str]) -> list[str]:
    """The names that globs and brace ranges stand for. A range also names files that are absent."""
    names = []
    for pattern in _each(patterns):
        if pattern.startswith("pipe:") or is_foreign_url(pattern):
            message = "is not a path, nor an s3://, gs:// or az:// URL. Name the files themselves."
            raise InputError("no_match", pattern, message)
        paths = _without_braces(pattern)
        for path in paths:
            if _is_glob(path) and (matches := lab.find(path)):
                names += [lab.name(match.path) for match in matches]
            elif _is_glob(path) and not _RANGE.search(pattern):
                raise no_match(path)
            else:
                names.append(lab.name(path))
    return list(dict.fromkeys(names))


def gaps(patterns: str | Sequence[str], names: Sequence[str]) -> list[dict[str, str]]:
    """A warning for each hole in the numbered `names` that a glob found."""
    if not any(map(_is_glob, _each(patterns))):
        return []
    detail = "the shards are numbered, and this one is not among them"
    absent = numbering.missing(name for name in names if not _is_glob(name))
    unnamed = sorted(set(absent).difference(names))
    return [{"shard": name, "code": "shard_gap", "detail": detail} for name in unnamed]


def _each(patterns: str | Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns


def _is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _without_braces(pattern: str) -> list[str]:
    text = pattern.replace("_OP_", "{").replace("_CL_", "}")
    ranges = re.findall(r"\{(-?\d+)\.\.(-?\d+)", text)
    sizes = [abs(float(last) - float(first)) + 1 for first, last in ranges]
    sizes += [group.count(",") + 1 for group in text.split("{")[1:]]
    sizes += [52] * len(re.findall(r"\{[A-Za-z]\.\.", text))
    if not math.prod(sizes) <= MAX_EXPANSION:
        message = f"stands for over {MAX_EXPANSION:,} files. Correct the range."
        raise InputError("too_large", pattern, message)
    try:
        return list(braceexpand(text, escape=False))
    except (ValueError, RecursionError):
        raise InputError("no_match", pattern, "has a brace with no partner. Close it.") from None


class Manifests:
    """The files that `patterns` name, and the faults of those that should be there and are not.

    A folder stands for what the first fruitful pattern of `inside` finds in it.
    """

    def __init__(self, lab: Lab, patterns: Sequence[str], inside: Sequence[str]) -> None:
        self.files: list[LabFile] = []
        self.folders: list[str] = []
        self.faults: list[dict[str, str]] = []
        for pattern in patterns:
            self._add(lab, pattern, inside)
        self.files = list({file.name: file for file in self.files}.values())
        globs = [*patterns, *(f"{folder}/*" for folder in self.folders)]
        named = [file.name for file in self.files] + [fault["shard"] for fault in self.faults]
        self.faults += gaps(globs, named)

    def _add(self, lab: Lab, pattern: str, inside: Sequence[str]) -> None:
        names = expand(lab, pattern)
        absent = {name for name in names if _RANGE.search(pattern) and not lab.exists(name)}
        for name in names:
            if name in absent and len(absent) < len(names):
                detail = "the shard does not exist"
                self.faults.append({"shard": name, "code": "missing_shard", "detail": detail})
            elif lab.is_folder(name):
                self.folders.append(name)
                self.files += _inside(lab, name, inside)
            else:
                self.files.append(lab.file(name))

    def fault_tables(self) -> list[pa.Table]:
        return [clips.from_rows(self.faults)] if self.faults else []


def _inside(lab: Lab, folder: str, patterns: Sequence[str]) -> list[LabFile]:
    for pattern in patterns:
        if matches := lab.find(f"{folder}/{pattern}"):
            return [lab.file(match.path) for match in matches]
    message = f"is a folder with no {patterns[0]} in it. Name the manifest's file."
    raise InputError("no_match", folder, message)


def keyed(shards: Sequence[str], key: Callable[[str], str]) -> dict[str, str]:
    """Each of `shards` under what a manifest's rows call it."""
    found: dict[str, str] = {}
    for shard in shards:
        if (other := found.setdefault(key(shard), shard)) != shard:
            message = f"cannot be told from {other} by the manifest. Give each folder a subject."
            raise InputError("ambiguous_shards", shard, message)
    return found


def enclosing(lab: Lab, file: LabFile) -> list[Path]:
    """A manifest's folder, the lab, and the folders between, where a recipe may have been run."""
    folder = file.path.parent
    if is_url(file.name):
        between = [parent for parent in folder.parents if is_url(lab.name(parent))]
    else:
        between = [parent for parent in folder.parents if lab.root in parent.parents]
    return list(dict.fromkeys([folder, lab.root, *between]))


class Resolver:
    """From a path stored in a manifest to its name in the lab.

    Relative paths start at the one of `folders` in which most of the manifest's first paths are
    found. `first_paths` gives those, and is called only if the choice has to be made. `moved`
    places files by their base name.
    """

    def __init__(
        self,
        lab: Lab,
        folders: Sequence[Path],
        first_paths: Callable[[], Iterable[str]] = tuple,
        moved: Mapping[str, str] | None = None,
    ) -> None:
        self._lab = lab
        self._folders = folders
        self._first_paths = first_paths
        self._moved = moved or {}
        self._root = lab.name("")
        self._folder_name = functools.lru_cache(maxsize=2**12)(self._name)

    def __call__(self, stored: str) -> str:
        stored = stored.replace("\0", "\ufffd")
        folder, slash, base = stored.rpartition("/")
        if base in self._moved:
            return self._moved[base]
        if stored in self._lab.path_map:
            return self._name(stored)
        parent = self._folder_name(folder or slash)
        return base if parent == self._root else f"{parent.rstrip('/')}/{base}"

    @functools.cached_property
    def start(self) -> Path:
        if len(self._folders) == 1:
            return self._folders[0]
        relative = filter(_is_relative, itertools.islice(self._first_paths(), _PATHS_SEEN))
        distinct = list(dict.fromkeys(relative))
        tried = distinct[:: len(distinct) // _PATHS_TRIED + 1]
        found = {}
        for folder in self._folders:
            found[folder] = sum(self._lab.exists(self._lab.stored_path(p, folder)) for p in tried)
            if found[folder] == len(tried):
                break
        return max(found, key=lambda folder: found[folder])

    def _name(self, stored: str) -> str:
        start = self.start if _is_relative(stored) else self._lab.root
        path = self._lab.stored_path(stored, start)
        # Only the file system knows where `..` leads from a link.
        return self._lab.name(Path(os.path.realpath(path)) if ".." in path.parts else path)


def starts(lab: Lab, settings: Settings, usual: Sequence[Path]) -> Sequence[Path]:
    """The folders at which a manifest's relative paths may start: `root`, or the usual ones."""
    return [lab.root / settings.root] if settings.root else usual


def _is_relative(stored: str) -> bool:
    return not stored.startswith("/") and "://" not in stored and "\0" not in stored


def renamed(values: pa.Array, rename: Callable[[str], str]) -> pa.DictionaryArray:
    """`rename` is called once for each distinct value."""
    encoded = pc.dictionary_encode(values)
    names = [text and rename(text) for text in encoded.dictionary.to_pylist()]
    return pa.DictionaryArray.from_arrays(encoded.indices, pa.array(names, pa.string()), safe=False)
