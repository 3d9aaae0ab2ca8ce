"""Which of a lab's files may be audio or manifests, and what to call the subjects that they are."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pytest_labgates.audio.layouts.shared import numbering
from pytest_labgates.core import discovery
from pytest_labgates.core.discovery import Candidate, Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile

AUDIO_EXTENSIONS = {
    ".wav",
    ".flac",
    ".mp3",
    ".ogg",
    ".oga",
    ".opus",
    ".sph",
    ".aif",
    ".aiff",
    ".au",
    ".caf",
    ".w64",
    ".rf64",
    ".m4a",
    ".aac",
    ".wma",
    ".amr",
    ".webm",
    ".mka",
}
MAX_OPENED = 200
PEEK_BYTES = 2**16

_TABLES = re.compile(r"\.(parquet|(csv|tsv|jsonl|json)(\.gz)?)$")
_LIKELY = re.compile(r"(?i)manifest|cuts|recordings|train|dev|valid|test|audio|speech|metadata")
_NUMBER = re.compile(r"(?<=[-_.])[0-9]+(-of-[0-9]+(-[0-9a-f]{16})?)?(?=\.[a-z.]+$)")

Recognise = Callable[[LabFile], Mapping[str, Any] | None]
"""Given a series' first file: its settings beside `manifest`, or None if it is something else."""


def is_audio(name: str) -> bool:
    """macOS writes a hidden `._` twin beside each file."""
    extension = name[name.rfind(".") :].lower()
    return extension in AUDIO_EXTENSIONS and not name.rpartition("/")[2].startswith("._")


def manifests(lab: Lab, listing: Listing, recognise: Recognise) -> Iterator[Found | Remark]:
    """A subject for each table, or numbered series of tables, that is recognised."""

    def subjects(candidate: Candidate) -> Iterator[Found]:
        settings = recognise(lab.file(candidate.paths[0]))
        if settings is not None:
            yield Found(name_of(candidate), {"manifest": setting_of(candidate), **settings})

    has_audio = any(is_audio(n) or n.endswith(".tar") for names in listing.values() for n in names)
    tables = [
        each for each in series(listing, _TABLES) if has_audio or _LIKELY.search(each.pattern)
    ]
    return discovery.recognised(
        tables, subjects, noun="audio manifests", hint=_LIKELY, most=MAX_OPENED
    )


def with_damaged(answers: list[Found | Remark], damaged: list[Found]) -> Iterator[Found | Remark]:
    """Shards too damaged to recognise are subjects too, if the lab has audio in their layout.

    Otherwise a split whose download failed would vanish, and the run would pass.
    """
    yield from answers
    if any(isinstance(answer, Found) for answer in answers):
        yield from damaged


def series(listing: Listing, suffix: re.Pattern[str]) -> list[Candidate]:
    """The files with this suffix. Those of a folder that differ only in a number are one."""
    return [
        candidate
        for folder, names in listing.items()
        for candidate in discovery.candidates_in(
            folder, filter(suffix.search, names), lambda name: _NUMBER.sub("*", name)
        )
    ]


def setting_of(candidate: Candidate) -> str | list[str]:
    """Ranges for shards, since a glob would hide a hole. The glob for other numbered files."""
    named = numbering.as_setting(candidate.paths)
    return candidate.pattern if named == list(candidate.paths) else named


def name_of(candidate: Candidate) -> str:
    """What the file's name says beyond the format's own words, or else its folder's name."""
    folder, pattern = os.path.split(candidate.pattern)
    stem = re.sub(r"tarred_audio|manifests?|[*{}]|[0-9]+-of-.*", "", pattern.partition(".")[0])
    stem = stem.strip("-_")
    if stem in ("", "cuts", "recordings", "part", "metadata"):
        stem = os.path.basename(folder.removesuffix("/sharded_manifests")) or stem
    return discovery.subject_name(stem, "audio")


def first_bytes(file: LabFile) -> bytes:
    with file.open() as stream:
        return stream.read(PEEK_BYTES)
