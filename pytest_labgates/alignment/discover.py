"""Recognise rank captures by their fields, and guess the settings from their first records."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_labgates.alignment.capture.records import TRACE, Layout, layout_of
from pytest_labgates.core.discovery import Found, Listing
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.fields import lookup
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError

MOST_CANDIDATES = 300
MOST_PER_FOLDER = 50
MOST_PARTS = 64

_TABLE = re.compile(r"\.(?:(?:jsonl|ndjson|csv|tsv)(?:\.gz)?|parquet)$", re.IGNORECASE)
_HINT = re.compile(r"captur|fpm|rank|record|trace|vllm|sglang|dynamo", re.IGNORECASE)
_PART = re.compile(r"((?<![a-z])(?:rank|dp)[-_]?)[0-9]+|(\.)[0-9]{6}(?=\.jsonl)", re.IGNORECASE)


def discover(lab: Lab, listing: Listing) -> Iterator[Found]:
    """Paths that suggest a capture are tried first."""
    candidates = [found for folder in listing for found in _candidates(folder, listing[folder])]
    candidates.sort(key=lambda candidate: not _HINT.search(candidate[0]))
    for pattern, paths in candidates[:MOST_CANDIDATES]:
        try:
            files = [LabFile.at(lab.root / path, path) for path in paths[:MOST_PARTS]]
            if layout := layout_of(tables.header(files[0])):
                # A glob also picks up later segments, but must not pick up other files.
                capture = pattern if len(lab.find(pattern)) == len(paths) else paths
                yield _subject(_name(pattern), capture, files, layout)
        except InputError:
            continue


def _candidates(folder: str, names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Files whose names differ only in a rank or a segment number are one capture."""
    parts: dict[str, list[str]] = {}
    for name in filter(_TABLE.search, names):
        parts.setdefault(_PART.sub(r"\1\2*", name), []).append(name)
        if len(parts) > 100 * MOST_PER_FOLDER:
            break
    hinted = sorted(parts, key=lambda pattern: not _HINT.search(pattern))
    for pattern in itertools.islice(hinted, MOST_PER_FOLDER):
        paths = [os.path.join(folder, name) for name in parts[pattern]]
        if not set("{}") & set(paths[0]):
            yield os.path.join(folder, pattern) if len(paths) > 1 else paths[0], paths


def _name(pattern: str) -> str:
    name = _TABLE.sub("", os.path.basename(pattern)).replace("*", "").strip("-_.")
    if re.fullmatch(r"rank|dp|", name, re.IGNORECASE):
        return os.path.basename(os.path.dirname(pattern)) or "capture"
    return name


def _subject(name: str, capture: object, files: Sequence[LabFile], layout: Layout) -> Found:
    backend = "sglang" if "sglang" in files[0].name.lower() else "vllm"
    settings: dict[str, Any] = {"capture": capture, "backend": backend}
    if layout is TRACE and lookup(tables.header(files[0]), "event.capture_mode") != "full":
        return Found(name, settings, lacks="a full trace. Set DYN_FPM_MODE=full and record again")
    ranks = sorted(_ranks(files, layout))
    if not ranks:
        return Found(name, settings, lacks="a valid dp_rank in its first records")
    settings["ranks"] = len(ranks) if ranks == list(range(len(ranks))) else ranks
    guesses = {
        "backend": "Use sglang only if every rank reports every iteration.",
        "ranks": "Taken from the first records, so a rank that never reported goes unnoticed.",
        "clock": "One clock is assumed. Write per_rank if each rank was stamped on its own host.",
    }
    return Found(name, settings | {"clock": "shared"}, guesses)


def _ranks(files: Sequence[LabFile], layout: Layout) -> set[int]:
    column = Column("rank", "int", (layout.prefix + "dp_rank",))
    seen: set[int | None] = set()
    for file in files:
        for batch in itertools.islice(tables.read_batches(file, [column]), 1):
            seen.update(batch.data["rank"].unique().to_pylist())
    return {rank for rank in seen if rank is not None and 0 <= rank < 2**16}
