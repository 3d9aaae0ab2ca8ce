"""Recognise rank captures by their contents, and guess the settings from their first records."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_labgates.alignment.formats import FORMATS
from pytest_labgates.alignment.formats.base import Format, Sample
from pytest_labgates.core.discovery import (
    MOST_OPENED,
    Candidate,
    Found,
    Listing,
    Remark,
    candidates_in,
    recognised,
)
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.results import InputError

MOST_HINTED = 4096
"""Candidates with a hint in their path. A job may have a folder for each rank."""
PROBED = 3
"""The files of a candidate that are tried, since the first may be empty or cut."""

_HINT = re.compile(r"captur|fpm|rank|record|trace|profil|dump|vllm|sglang|dynamo", re.IGNORECASE)
_EXTENSIONS = re.compile(r"(\.pt\.trace)?\.[a-z]+(\.gz)?$", re.IGNORECASE)
_GUESSED_RANKS = "These are the ranks in the files. One that never reported goes unnoticed."


@dataclass(frozen=True)
class _Part:
    """Files that are a capture, or some ranks' part of one. A `*` in `folder` stands for many."""

    name: str
    folder: tuple[str, ...]
    patterns: Sequence[str]
    sample: Sample


def discover(lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
    parts: list[_Part] = []
    for known in FORMATS:

        def recognise(candidate: Candidate, known: Format = known) -> list[Found]:
            parts.extend(_sampled(lab, candidate, known))
            return []  # Subjects are made once all the parts are known.

        candidates = [c for folder in listing for c in _candidates(folder, listing[folder], known)]
        hinted = [candidate for candidate in candidates if _HINT.search(candidate.pattern)]
        others = [candidate for candidate in candidates if not _HINT.search(candidate.pattern)]
        yield from recognised(hinted, recognise, noun="rank captures", most=MOST_HINTED)
        yield from recognised(others[:MOST_OPENED], recognise, noun="rank captures")
        if rest := others[MOST_OPENED:]:
            yield Remark(
                f"not tried as {known.name}, since their paths have no word such as `rank` or "
                f"`trace`: {len(rest):,} sets of files, such as {rest[0].pattern}"
            )
    for level in range(max((len(part.folder) for part in parts), default=0) + 1):
        parts = _joined(parts, level)
    yield from map(_subject, parts)


def _candidates(folder: str, names: Sequence[str], known: Format) -> list[Candidate]:
    patterns = {name: pattern for name in names if (pattern := known.series(name))}
    return candidates_in(folder, patterns, patterns.__getitem__)


def _sampled(lab: Lab, candidate: Candidate, known: Format) -> Iterator[_Part]:
    """A file that cannot be read stays in its capture, whose gates then say what is wrong."""
    samples = [_sample(lab, path, known) for path in candidate.paths[:PROBED]]
    if not any(samples):
        return
    samples += [_sample(lab, path, known) for path in candidate.paths[PROBED:]]
    # A glob also picks up later segments, but must not pick up other files.
    is_exact = len(lab.find(candidate.pattern, strict=False)) == len(candidate.paths)
    patterns = [candidate.pattern] if is_exact else list(map(escape, candidate.paths))
    folder = os.path.dirname(candidate.paths[0])
    name = _name(folder, os.path.basename(candidate.pattern))
    yield _Part(name, tuple(folder.split("/")), patterns, _combined(list(filter(None, samples))))


def _sample(lab: Lab, path: str, known: Format) -> Sample | None:
    try:
        return known.sample(LabFile.at(lab.root / path, path))
    except InputError as error:
        return Sample(lacks=str(error)) if known.usual_name.search(path) else None


def _combined(samples: Sequence[Sample]) -> Sample:
    usable = [sample for sample in samples if not sample.lacks] or samples
    return dataclasses.replace(usable[0], ranks=frozenset().union(*(s.ranks for s in usable)))


def _name(folder: str, pattern: str) -> str:
    name = _EXTENSIONS.sub("", pattern).replace("*", "").strip("-_.")
    if re.fullmatch(r"(\w*_trace_)?rank|dp|", name, re.IGNORECASE):
        return os.path.basename(folder) or "capture"
    return name


def _joined(parts: Sequence[_Part], level: int) -> list[_Part]:
    """Join the parts of a job whose folders differ only so many levels up, or at 0 not at all."""
    alike: dict[object, list[_Part]] = {}
    for at, part in enumerate(parts):
        folder, sample = list(part.folder), part.sample
        is_open = sample.job and len(sample.ranks) != sample.world_size and level <= len(folder)
        if is_open and level:
            folder[-level] = "*"
        alike.setdefault((tuple(folder), sample.job) if is_open else at, []).append(part)
    joined = []
    for key, members in alike.items():
        sample = _combined([part.sample for part in members])
        disjoint = len(sample.ranks) == sum(len(part.sample.ranks) for part in members)
        # The workers of several engines may share a folder. `engines` then tells them apart.
        together = disjoint or (not level and any(0 not in part.sample.ranks for part in members))
        if len(members) > 1 and together and isinstance(key, tuple):
            name = _name("/".join(name for name in key[0] if name != "*"), sample.job_name)
            patterns = [pattern for part in members for pattern in part.patterns]
            joined.append(_Part(name, key[0], patterns, sample))
        else:
            joined += members
    return joined


def _subject(part: _Part) -> Found:
    sample, ranks = part.sample, sorted(part.sample.ranks)
    capture = part.patterns[0] if len(part.patterns) == 1 else list(part.patterns)
    settings: dict[str, Any] = {"capture": capture}
    if sample.lacks:
        return Found(part.name, settings, lacks=sample.lacks)
    is_count = sample.needs_all or ranks == list(range(len(ranks)))
    settings["ranks"] = ranks[-1] + 1 if is_count else ranks
    guesses = {} if 1 < len(ranks) == sample.world_size else {"ranks": _GUESSED_RANKS}
    if sample.backend:
        settings["backend"] = sample.backend
        guesses["backend"] = "Keep it only if every rank reports every iteration."
    return Found(part.name, settings, guesses)
