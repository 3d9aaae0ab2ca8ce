"""Recognise the subjects of a lab that has no configuration."""

from __future__ import annotations

import collections
import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_labgates import families
from pytest_labgates.config import Configuration, Subject, configure
from pytest_labgates.config.document import FORMAT
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.discovery import Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import printable
from pytest_labgates.core.verdict import Measurement

MAX_ENTRIES = 5_000_000
MAX_DEPTH = 12
SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages", "labgates-report"}
_LIMITS_SHOWN = 10


@dataclass(frozen=True)
class Discovery:
    """What each family found, under unique names, and remarks on what was left out."""

    found: dict[str, list[Found]]
    remarks: list[str]

    def document(self) -> dict[str, Any]:
        """The configuration of the subjects that are complete."""
        sections = {
            family: {subject.name: dict(subject.settings) for subject in found if not subject.lacks}
            for family, found in self.found.items()
        }
        return {"version": 1} | {family: section for family, section in sections.items() if section}

    def configuration(self, lab: Lab, profile: str | None) -> Configuration:
        """Every subject with its guesses, and those that are incomplete too."""
        complete = Configuration([], {}, [], [], profile, sha256="")
        if len(document := self.document()) > 1:
            complete = configure(lab, document, "the discovered configuration", profile)
        found = {(family, s.name): s for family, subjects in self.found.items() for s in subjects}
        guesses = {key: frozenset(subject.guesses) for key, subject in found.items()}
        subjects = [
            dataclasses.replace(s, guessed=guesses.get((s.family, s.name), frozenset()))
            for s in complete.subjects
        ]
        subjects += [Subject(*key, {}, {}, lacks=s.lacks) for key, s in found.items() if s.lacks]
        return dataclasses.replace(complete, subjects=subjects)

    def notes(self) -> Iterator[str]:
        """What was found, what was guessed and what was left out, a line each."""
        for family, found in self.found.items():
            for subject in found:
                if subject.lacks:
                    continue
                yield f"found {family} {subject.name}: {next(iter(subject.settings.values()))}"
                for key, advice in subject.guesses.items():
                    yield f"  guessed {key}: {_flow(subject.settings.get(key))}. {advice}"
        yield from self.remarks

    def yaml(self) -> str:
        """The same as a commented `labgates.yaml`. Incomplete subjects are commented out."""
        lines = [
            f"# yaml-language-server: $schema={schemas.path_of(FORMAT).as_uri()}",
            "# For a schema that travels with this file: labgates schema > labgates.schema.json",
            "# Written by `labgates init`. Check each line marked GUESS.",
            "version: 1",
        ]
        lines += [f"# {printable(remark)}" for remark in self.remarks]
        for family, found in self.found.items():
            if found:
                lines += ["", f"{family}:"]
            for subject in found:
                lines += _subject_lines(subject)
        return "\n".join(lines) + "\n"


def discover(lab: Lab, wanted: Sequence[str] = ()) -> Discovery:
    """What the `wanted` families recognise in the lab: by default, all of them."""
    listing, remarks = _list_files(lab)
    found = {}
    for name in wanted or families.names():
        answers = list(families.family(name).discover(lab, listing))
        found[name] = _unique([answer for answer in answers if isinstance(answer, Found)])
        remarks += [answer.text for answer in answers if isinstance(answer, Remark)]
    return Discovery(found, remarks)


def unjudged(subject: Subject) -> Measurement[Any]:
    """What stands for the gates of a subject that discovery could not complete."""
    finding = Finding.inconclusive("unjudged", subject.name, subject.lacks, whole=True)
    return Measurement("recognised, and not judged. Start from `labgates init`", {}, [finding])


def looked_for() -> list[str]:
    """What each family recognises, a line each, for a lab in which nothing was found."""
    wanted = {name: families.family(name).looks_for for name in families.names()}
    return [f"{name} looks for {what}." for name, what in wanted.items() if what]


def _list_files(lab: Lab) -> tuple[Listing, list[str]]:
    """Breadth first, so that a limit cuts off the deepest folders. Links are followed."""
    listing: dict[str, list[str]] = {}
    limits_hit = []
    entries = 0
    unhidden = {f for name in families.names() for f in families.family(name).hidden_folders}
    visited = {os.path.realpath(folder) for folder in lab.ignored}
    queue = collections.deque([""])
    links: collections.deque[str] = collections.deque()
    while queue or links:
        # Links wait until last, so that a folder is listed under its own name if it has one.
        folder = (queue or links).popleft()
        real = os.path.realpath(lab.root / folder)
        if real in visited:
            continue
        visited.add(real)
        if folder.count("/") >= MAX_DEPTH or entries >= MAX_ENTRIES:
            limits_hit.append(
                f"not searched: {folder} (past {MAX_DEPTH} levels or {MAX_ENTRIES:,} files)"
            )
            continue
        try:
            listing[folder], subfolders = _scan(real, unhidden)
        except OSError as error:
            limits_hit.append(f"not searched: {folder} ({error.strerror})")
            continue
        entries += len(listing[folder])
        for entry in subfolders:
            waiting = links if entry.is_symlink() else queue
            waiting.append(os.path.join(folder, entry.name))
    remarks = limits_hit[:_LIMITS_SHOWN]
    if unshown := limits_hit[_LIMITS_SHOWN:]:
        remarks.append(f"and {len(unshown):,} more folders")
    return listing, remarks


def _scan(folder: str, unhidden: set[str]) -> tuple[list[str], list[os.DirEntry[str]]]:
    with os.scandir(folder) as found:
        visible = [entry for entry in found if entry.name[0] != "." or entry.name in unhidden]
    visible.sort(key=lambda entry: entry.name)
    subfolders = [e for e in visible if e.is_dir() and e.name not in SKIPPED_FOLDERS]
    return [entry.name for entry in visible if _is_file(entry)], subfolders


def _is_file(entry: os.DirEntry[str]) -> bool:
    """A link to nothing counts, since it may have been a manifest or a shard."""
    return entry.is_file() or (entry.is_symlink() and not os.path.exists(entry.path))


def _unique(found: list[Found]) -> list[Found]:
    named: dict[str, Found] = {}
    for subject in found:
        name, number = subject.name, 1
        while name in named:
            number += 1
            name = f"{subject.name}-{number}"
        named[name] = dataclasses.replace(subject, name=name)
    return list(named.values())


def _flow(value: Any) -> str:
    """JSON is YAML, and its quotes keep any name text. Unprintable characters are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


def _subject_lines(subject: Found) -> list[str]:
    lines = [f"{_flow(subject.name)}:"]
    for key in dict.fromkeys([*subject.settings, *subject.guesses]):
        setting = (
            f"{key}: {_flow(subject.settings[key])}" if key in subject.settings else f"# {key}:"
        )
        guess = f"  # GUESS: {printable(subject.guesses[key])}" if key in subject.guesses else ""
        lines.append(f"  {setting}{guess}")
    if subject.lacks:
        return [f"  # {line}" for line in [f"Incomplete: {printable(subject.lacks)}", *lines]]
    return [f"  {line}" for line in lines]
