"""Recognise rank captures by their contents, and guess the settings from their first records."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.alignment.capture.arrays import connected_sets
from pytest_labgates.alignment.formats import FORMATS
from pytest_labgates.alignment.formats.base import Format, Sample
from pytest_labgates.core.discovery import (
    Candidate,
    Found,
    Listing,
    Remark,
    candidates_in,
    recognised,
)
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile

MOST_PER_FOLDER = 50
"""Candidates with no hint in their names. One folder of tables must not use up the search."""
MOST_PARTS = 4096

_HINT = re.compile(r"captur|fpm|rank|record|trace|profil|vllm|sglang|dynamo", re.IGNORECASE)
_BRACE = re.compile(r"[{}]")
_EXTENSIONS = re.compile(r"(\.pt\.trace)?\.[a-z]+(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class _Part:
    """Files that are a capture, or one process's part of a capture."""

    name: str
    patterns: Sequence[str]
    sample: Sample

    @property
    def folder(self) -> str:
        return os.path.dirname(self.patterns[0])


def discover(lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
    parts: list[_Part] = []
    for known in FORMATS:

        def recognise(candidate: Candidate, known: Format = known) -> list[Found]:
            parts.extend(_sampled(lab, candidate, known))
            return []  # Subjects are made once all the parts are known.

        candidates = [c for folder in listing for c in _candidates(folder, listing[folder], known)]
        yield from recognised(candidates, recognise, noun="rank captures", hint=_HINT)
    for members in connected_sets(_of_one_engine(parts)):
        yield _subject(_merged([parts[at] for at in members]))


def _candidates(folder: str, names: Sequence[str], known: Format) -> list[Candidate]:
    """A path with braces would be taken for a pattern."""
    patterns = {name: pattern for name in names if (pattern := known.series(name))}
    usable = [name for name in patterns if not _BRACE.search(folder + name)]
    candidates = candidates_in(folder, usable, patterns.__getitem__)
    hinted = [c for c in candidates if _HINT.search(os.path.basename(c.pattern))]
    others = [c for c in candidates if not _HINT.search(os.path.basename(c.pattern))]
    return hinted + others[:MOST_PER_FOLDER]


def _sampled(lab: Lab, candidate: Candidate, known: Format) -> Iterator[_Part]:
    files = (LabFile.at(lab.root / path, path) for path in candidate.paths[:MOST_PARTS])
    if sample := known.sample(files):
        # A glob also picks up later segments, but must not pick up other files.
        is_exact = len(lab.find(candidate.pattern, strict=False)) == len(candidate.paths)
        patterns = [candidate.pattern] if is_exact else candidate.paths
        yield _Part(_name(candidate.pattern), patterns, sample)


def _name(pattern: str) -> str:
    name = _EXTENSIONS.sub("", os.path.basename(pattern)).replace("*", "").strip("-_.")
    if re.fullmatch(r"rank|dp|", name, re.IGNORECASE):
        return os.path.basename(os.path.dirname(pattern)) or "capture"
    return name


def _of_one_engine(parts: Sequence[_Part]) -> np.ndarray:
    """A worker's files without rank 0 belong with those that hold the other ranks.

    Those lie in the same folder, or failing that under the same name in other hosts' folders.
    """
    linked = np.zeros((len(parts), len(parts)), bool)
    for at, part in enumerate(parts):
        if not part.sample.engine or 0 in part.sample.ranks:
            continue
        partners = {
            number: other
            for number, other in enumerate(parts)
            if other.sample.engine and not other.sample.ranks & part.sample.ranks
        }
        chosen = [number for number, other in partners.items() if other.folder == part.folder]
        if not any(0 in parts[number].sample.ranks for number in chosen):
            chosen += [
                n for n, other in partners.items() if other.sample.engine == part.sample.engine
            ]
        linked[at, chosen] = True
    return linked | linked.T


def _merged(parts: Sequence[_Part]) -> _Part:
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    same_name = len({part.sample.engine for part in parts}) == 1
    name = _name(os.path.join(first.folder, first.sample.engine if same_name else ""))
    ranks = frozenset().union(*(part.sample.ranks for part in parts))
    patterns = [pattern for part in parts for pattern in part.patterns]
    return _Part(name, patterns, dataclasses.replace(first.sample, ranks=ranks))


def _subject(part: _Part) -> Found:
    sample = part.sample
    capture = part.patterns[0] if len(part.patterns) == 1 else list(part.patterns)
    settings: dict[str, Any] = {"capture": capture, "backend": sample.backend}
    if sample.lacks:
        return Found(part.name, settings, lacks=sample.lacks)
    ranks = sorted(sample.ranks)
    settings["ranks"] = len(ranks) if ranks == list(range(len(ranks))) else ranks
    settings["clock"] = "shared"
    return Found(part.name, settings, sample.guesses)
