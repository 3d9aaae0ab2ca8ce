"""Turn two files, patterns or folders into the subjects that compare them."""

from __future__ import annotations

import collections
import dataclasses
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import escape, fields_in, unescape
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.discover import HIDDEN_FOLDER, Results, discover
from pytest_labgates.repeats.formats import Asked, Recognised
from pytest_labgates.repeats.recognition import (
    checked_settings,
    joint_settings,
    kind_of,
    unrecognised,
)
from pytest_labgates.repeats.settings import Settings

ONLY = "results"
"""The name of the subject of a file, a pattern or a command."""

Subjects = dict[str, Recognised]
"""Each has its `files` among its settings."""


@dataclass(frozen=True)
class Sides:
    subjects: Mapping[str, Settings]
    """Each has the newer results as `files`, and the older as `baseline_files`."""
    only_old: Mapping[str, str]
    """The files of each subject that the newer side lacks."""
    only_new: Mapping[str, str]


def pair_sides(lab: Lab, old: str, new: str, chosen: Mapping[str, Any]) -> Sides:
    """`chosen` holds the settings that the user gave, which replace what is recognised."""
    old, new = (escape(side) if lab.exists(lab.root / side) else side for side in (old, new))
    before, after = _subjects(lab, old, chosen), _subjects(lab, new, chosen)
    counterparts = _counterparts(lab, before, after, old, new)
    subjects = {}
    for name, old_name in counterparts.items():
        then, now = before[old_name], after[name]
        files, baseline_files = _with_same_fields(_files(then), _files(now), old, new)
        joint = joint_settings([now, then], chosen)
        joint.pop("grid", None)  # The older side says which cells must be there.
        joint |= {"files": files, "baseline_files": baseline_files}
        subjects[name] = checked_settings(joint, files)
    paired = set(counterparts.values())
    return Sides(
        subjects,
        only_old={name: _files(one) for name, one in before.items() if name not in paired},
        only_new={name: _files(one) for name, one in after.items() if name not in counterparts},
    )


def _files(subject: Recognised) -> str:
    return str(subject.settings["files"])


def _at(subject: Recognised, files: str) -> Recognised:
    return dataclasses.replace(subject, settings={**subject.settings, "files": files})


def _counterparts(
    lab: Lab, before: Subjects, after: Subjects, old: str, new: str
) -> dict[str, str]:
    """The older subject of each newer one that has one.

    A subject's name changes with its cells, so a file at the same place counts before the name.
    """
    if len(before) == len(after) == 1:
        return dict(zip(after, before, strict=True))
    unpaired = {name: _files_inside(lab, old, _files(one)) for name, one in before.items()}
    pairs = {}
    for name, one in after.items():
        files = _files_inside(lab, new, _files(one))
        if sharing := [old_name for old_name, own in unpaired.items() if own & files]:
            pairs[name] = sharing[0]
            del unpaired[sharing[0]]
    return pairs | {name: name for name in after if name in unpaired and name not in pairs}


def _files_inside(lab: Lab, folder: str, pattern: str) -> set[str]:
    return {posixpath.relpath(match.path, lab.root / folder) for match in lab.find(pattern)}


def _with_same_fields(old_files: str, new_files: str, old: str, new: str) -> tuple[str, str]:
    """The newer and the older pattern. If one folder's has more fields, it serves both."""
    if old_files == old or new_files == new or fields_in(old_files) == fields_in(new_files):
        return new_files, old_files
    inside = [posixpath.relpath(old_files, old), posixpath.relpath(new_files, new)]
    pattern = max(inside, key=lambda pattern: len(fields_in(pattern)))
    return posixpath.join(new, pattern), posixpath.join(old, pattern)


def _subjects(lab: Lab, side: str, chosen: Mapping[str, Any]) -> Subjects:
    asked = Asked(list(chosen.get("metrics", ())))
    if lab.is_folder(lab.root / unescape(side)):
        return _of_folder(lab, side, asked, chosen)
    first = lab.files(side)[0]
    kind = None if "format" in chosen else kind_of(lab, first.name, asked)
    if kind and kind.lacks:
        raise InputError("bad_format", side, kind.lacks)
    if kind is None and chosen.keys().isdisjoint(("format", "metrics")):
        raise unrecognised(first.name)
    return {ONLY: _at(kind or Recognised(), side)}


def _of_folder(lab: Lab, folder: str, asked: Asked, chosen: Mapping[str, Any]) -> Subjects:
    inside = Lab(lab.root / unescape(folder))
    listing: dict[str, list[str]] = collections.defaultdict(list)
    for match in [*inside.find("**"), *inside.find(f"{HIDDEN_FOLDER}/**")]:
        if match.path.is_file():
            parent, name = posixpath.split(inside.name(match.path))
            listing[parent].append(name)
    subjects: Subjects = {}
    for found in discover(inside, listing, asked):
        if not isinstance(found, Results):
            raise InputError("too_large", folder, "has too many files to open. Give a pattern.")
        files = posixpath.join(folder, found.settings["files"])
        if not {"format", "metrics"} & {*found.settings, *chosen}:
            raise InputError("bad_format", files, found.lacks)
        name = found.name if found.name not in subjects else found.settings["files"]
        subjects[name] = _at(Recognised(found.settings, constant=found.constant), files)
    if not subjects:
        raise unrecognised(folder)
    return subjects
