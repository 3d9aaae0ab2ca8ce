"""From the paths in a configuration or a manifest to the lab's files."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from braceexpand import braceexpand

from pytest_labgates.core.lab import Lab, no_match
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError

MAX_EXPANSION = 1_000_000


def expand(lab: Lab, patterns: str | Sequence[str]) -> list[str]:
    """The names that globs and brace ranges stand for. A range also names files that are absent."""
    names = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if "://" in pattern or pattern.startswith("pipe:"):
            raise InputError("no_match", pattern, "is not a path. Mount the storage, and name it.")
        for path in _without_braces(pattern):
            if "*" not in path and "?" not in path:
                names.append(lab.name(path))
            elif matches := lab.find(path):
                names += [lab.name(match.path) for match in matches]
            else:
                raise no_match(path)
    return list(dict.fromkeys(names))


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


def manifest_files(lab: Lab, patterns: str | Sequence[str], inside: Sequence[str]) -> list[LabFile]:
    """A folder stands for what the first fruitful pattern of `inside` finds in it."""
    files = []
    for name in expand(lab, patterns):
        if not (lab.root / name).is_dir():
            files.append(lab.file(name))
        elif matches := next(filter(None, (lab.find(f"{name}/{each}") for each in inside)), None):
            files += [lab.file(match.path) for match in matches]
        else:
            message = f"is a folder with no {inside[0]} in it. Name the manifest's file."
            raise InputError("no_match", name, message)
    return files


def keyed(shards: Sequence[str], key: Callable[[str], str]) -> dict[str, str]:
    """Each of `shards` under what a manifest's rows call it."""
    found: dict[str, str] = {}
    for shard in shards:
        if (other := found.setdefault(key(shard), shard)) != shard:
            message = f"cannot be told from {other} by the manifest. Give each folder a subject."
            raise InputError("ambiguous_shards", shard, message)
    return found


def resolver(lab: Lab, file: LabFile, moved: Mapping[str, str]) -> Callable[[str], str]:
    """From a path stored in `file` to its name in the lab. `moved` places files by base name."""

    @functools.lru_cache(maxsize=2**12)
    def folder_name(stored: str) -> str:
        path = lab.stored_path(stored, file.path.parent)
        # Only the file system knows where `..` leads from a link.
        return lab.name(Path(os.path.realpath(path)) if ".." in path.parts else path)

    @functools.lru_cache(maxsize=2**17)
    def name(stored: str) -> str:
        stored = stored.replace("\0", "\ufffd")
        folder, slash, base = stored.rpartition("/")
        if base in moved:
            return moved[base]
        if stored in lab.path_map:
            return folder_name(stored)
        parent = folder_name(folder or slash)
        return base if parent == root else f"{parent.rstrip('/')}/{base}"

    root = lab.name("")
    return name


def renamed(values: pa.Array, rename: Callable[[str], str]) -> pa.DictionaryArray:
    """`rename` is called once for each distinct value."""
    encoded = pc.dictionary_encode(values)
    names = [text and rename(text) for text in encoded.dictionary.to_pylist()]
    return pa.DictionaryArray.from_arrays(encoded.indices, pa.array(names, pa.string()), safe=False)
