"""From the paths in a configuration or a manifest to the lab's files."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from braceexpand import braceexpand

from pytest_labgates.audio import numbering
from pytest_labgates.audio.layouts import rows
from pytest_labgates.core.lab import Lab, no_match
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.patterns import escape, unescape
from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage.urls import is_foreign_url, is_url

MAX_EXPANSION = 1_000_000
_PATHS_SEEN, _PATHS_TRIED = 1000, 20
_RANGE = re.compile(r"[0-9]\.\.[0-9]")
_FILE_NAME = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,6}$")


def expand(lab: Lab, patterns: str | Sequence[str]) -> list[str]:
    """The names that globs and brace ranges stand for. A range also names files that are absent."""
    names = []
    for pattern in _each(patterns):
        if pattern.startswith("pipe:") or is_foreign_url(pattern):
            message = "is not a path, nor an s3://, gs:// or az:// URL. Name the files themselves."
            raise InputError("no_match", pattern, message)
        for path in _without_braces(pattern):
            if _is_glob(path) and (matches := find(lab, path)):
                names += matches
            elif _is_glob(path) and not _RANGE.search(pattern):
                raise no_match(path)
            else:
                names.append(lab.name(unescape(path)))
    return list(dict.fromkeys(names))


def find(lab: Lab, pattern: str) -> list[str]:
    """The names that fit a glob. A link to nothing hides no match if it stood for a file."""
    matches, obstacles = lab.search(pattern)
    for error in (obstacle.error for obstacle in obstacles):
        if error.finding.code != "missing_file" or not is_file_name(error.finding.where):
            raise error
    return [lab.name(match.path) for match in matches]


def inside(lab: Lab, folder: str, pattern: str) -> list[str]:
    return find(lab, os.path.join(escape(folder), pattern))


def is_file_name(name: str) -> bool:
    return bool(_FILE_NAME.search(name))


def unnamed(lab: Lab, patterns: str | Sequence[str], names: Sequence[str]) -> list[rows.Entry]:
    """The faults of numbered shards that `names` lack: holes under a glob, and past a range."""
    faults = []
    if any(map(_is_glob, _each(patterns))):
        holes = set(numbering.missing(name for name in names if not _is_glob(name))) - set(names)
        detail = "the shards are numbered, and this one is not among them"
        faults += [rows.fault(name, "missing_shard", detail) for name in sorted(holes)]
    elif any(_RANGE.search(os.path.basename(pattern)) for pattern in _each(patterns)):
        beside = sorted(set(_of_same_series(lab, names)) - set(names))
        others = _named_by_any_subject(lab) if beside else set()
        detail = "it lies beside the range, which leaves it out"
        faults += [
            rows.fault(name, "unlisted_shard", detail) for name in beside if name not in others
        ]
    return faults


def _of_same_series(lab: Lab, names: Sequence[str]) -> Iterator[str]:
    for series in numbering.series_in(names)[0]:
        matches = lab.find(escape(series.start) + "*", strict=False)
        for other in numbering.series_in(lab.name(match.path) for match in matches)[0]:
            if (other.start, other.total, other.end) == (series.start, series.total, series.end):
                yield from other.names.values()


def _named_by_any_subject(lab: Lab) -> set[str]:
    """One series may be split between a training set and a test set."""
    names = set()
    for other in lab.siblings.values():
        for pattern in (*_each(other.manifest), *_each(other.shards)):
            with contextlib.suppress(InputError):  # That subject's own gates will report it.
                names.update(expand(lab, pattern))
    return names


def _each(patterns: str | Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns


def _is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def _without_braces(pattern: str) -> list[str]:
    text = re.sub(r"_OP_([^/]*?)_CL_", r"{\1}", pattern)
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


def manifests(
    lab: Lab, patterns: Sequence[str], in_folder: Sequence[str]
) -> tuple[list[LabFile], list[rows.Entry]]:
    """The files that `patterns` name, and the faults of those that should be there and are not.

    A folder stands for what the first fruitful pattern of `in_folder` finds in it.
    """
    names, globs = [], list(patterns)
    for name in expand(lab, patterns):
        if not lab.is_folder(name):
            names.append(name)
        elif found := next(filter(None, (inside(lab, name, each) for each in in_folder)), None):
            names += found
            globs.append("*")
        else:
            message = f"is a folder with no {in_folder[0]} in it. Name the manifest's file."
            raise InputError("no_match", name, message)
    files, absent = [], {}
    for name in dict.fromkeys(names):
        try:
            files.append(lab.file(name))
        except InputError as error:
            if error.finding.code != "missing_file":
                raise
            absent[name] = error
    if not files:
        raise next(iter(absent.values()))
    faults = [rows.fault(name, "missing_shard", "the shard does not exist") for name in absent]
    return files, faults + unnamed(lab, globs, names)


def keyed(shards: Sequence[str], key: Callable[[str], str]) -> dict[str, str]:
    """Each of `shards` under what a manifest's rows call it."""
    found: dict[str, str] = {}
    for shard in shards:
        if (other := found.setdefault(key(shard), shard)) != shard:
            message = f"cannot be told from {other} by the manifest. Give each folder a subject."
            raise InputError("bad_setting", shard, message)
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
        self._prefix = functools.lru_cache(maxsize=2**12)(self._folder_prefix)

    def __call__(self, stored: str) -> str:
        stored = stored.replace("\0", "\ufffd")
        folder, slash, base = stored.rpartition("/")
        if base in self._moved:
            return self._moved[base]
        if stored in self._lab.path_map:
            return self._name(stored)
        return self._prefix(folder + slash) + base

    def all(self, stored: pa.Array) -> pa.Array:
        """The same for a whole column, with one call of Python for each folder."""
        if self._moved or stored.type != pa.string() or stored.null_count:
            return renamed(stored, self)
        is_mapped = pc.is_in(stored, pa.array(list(self._lab.path_map), pa.string()))
        if is_mapped.true_count or not np.frombuffer(stored.buffers()[2] or b"", np.uint8).all():
            return renamed(stored, self)
        marked = pc.binary_join_element_wise("/", stored, "")
        folders, bases = rows.fields(pc.split_pattern(marked, "/", max_splits=1, reverse=True), 2)
        encoded = folders.dictionary_encode()
        prefixes = [self._prefix(f"{each}/"[1:]) for each in encoded.dictionary.to_pylist()]
        starts = pa.array(prefixes, pa.string()).take(encoded.indices)
        return pc.binary_join_element_wise(starts, bases, "")

    @functools.cached_property
    def start(self) -> Path:
        if len(self._folders) == 1:
            return self._folders[0]
        relative = filter(_is_relative, itertools.islice(self._first_paths(), _PATHS_SEEN))
        tried = rows.spread(list(dict.fromkeys(relative)), _PATHS_TRIED)
        found = {}
        for folder in self._folders:
            found[folder] = sum(self._lab.exists(self._lab.stored_path(p, folder)) for p in tried)
            if found[folder] == len(tried):
                break
        return max(found, key=lambda folder: found[folder])

    def _folder_prefix(self, stored: str) -> str:
        """What goes before the base names of a stored folder, which is empty or ends in a slash."""
        name = self._name(stored if stored == "/" else stored[:-1])
        return "" if name == self._root else f"{name.rstrip('/')}/"

    def _name(self, stored: str) -> str:
        if f"{stored}/".startswith("~/"):  # As NeMo does.
            stored = os.path.expanduser(stored)
        start = self.start if _is_relative(stored) else self._lab.root
        path = self._lab.stored_path(stored, start)
        # Only the file system knows where `..` leads from a link.
        return self._lab.name(Path(os.path.realpath(path)) if ".." in path.parts else path)


def _is_relative(stored: str) -> bool:
    return not stored.startswith("/") and "://" not in stored and "\0" not in stored


def renamed(values: pa.Array, rename: Callable[[str], str]) -> pa.DictionaryArray:
    """`rename` is called once for each distinct value."""
    encoded = pc.dictionary_encode(values)
    names = [text and rename(text) for text in encoded.dictionary.to_pylist()]
    return pa.DictionaryArray.from_arrays(encoded.indices, pa.array(names, pa.string()), safe=False)
