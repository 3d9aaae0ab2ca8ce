"""Compare two files, patterns, folders or commands, with no configuration."""

from __future__ import annotations

import collections
import dataclasses
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import escape, fields_in, unescape
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import listed
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.repeats import open_grid
from pytest_labgates.repeats.discover import (
    HIDDEN_FOLDER,
    Results,
    checked_settings,
    discover,
    joint_settings,
    kind_of,
    unrecognised,
)
from pytest_labgates.repeats.formats import Asked, Recognised
from pytest_labgates.repeats.gates.regression import measure_regression
from pytest_labgates.repeats.settings import Metric

ONLY = "results"
"""The name of the subject of a file, a pattern or a command."""

Chosen = Mapping[str, Any]
"""The settings that the user gave, which replace what is recognised."""
Subjects = dict[str, Recognised]
"""Each has its `files` among its settings."""
Compared = tuple[dict[str, Measurement[Any]], list[str]]
"""Each subject's measurement, and notes on what was guessed or left out."""


def compare_commands(lab: Lab, old: str | None, new: str, chosen: Chosen) -> Compared:
    """The CV is not judged here, so no repeat is spent on it."""
    given = {**chosen, "command": new, "baseline_command": old, "max_cv_pct": 1e100}
    grid = open_grid(lab, checked_settings(given, new))
    notes = _on_directions(grid.settings.named_metrics, chosen)
    return {ONLY: measure_regression(grid, ONLY)}, list(notes)


def compare_files(lab: Lab, old: str, new: str, chosen: Chosen) -> Compared:
    """Each side is a file, a pattern or a folder. A folder may hold several subjects."""
    folders = [side for side in (old, new) if lab.is_folder(side)]
    old, new = (escape(side) if lab.exists(lab.root / side) else side for side in (old, new))
    before, after = _subjects(lab, old, chosen), _subjects(lab, new, chosen)
    measured: dict[str, Measurement[Any]] = {}
    metrics: list[Metric] = []
    for name, old_name in _counterparts(lab, before, after, old, new).items():
        then, now = before.pop(old_name), after.pop(name)
        files, baseline_files = _with_same_fields(_files(then), _files(now), old, new)
        joint = joint_settings([now, then], chosen)
        joint.pop("grid", None)  # The older side says which cells must be there.
        joint |= {"files": files, "baseline_files": baseline_files}
        settings = checked_settings(joint, files)
        metrics += settings.named_metrics
        try:
            measured[name] = measure_regression(open_grid(lab, settings), name)
        except InputError as error:
            measured[name] = Measurement("nothing was compared", {}, [error.finding])
    for name, subject in before.items():
        gone = Finding("vanished_cell", _files(subject), f"has no counterpart in {new}. Run it.")
        key = _files(subject) if name in measured else name
        measured[key] = Measurement("nothing was compared", {}, [gone])
    notes = [f"{_files(subject)} is new, so it was not compared" for subject in after.values()]
    if unread := sorted({name for side in folders for name in lab.walk(side)} - lab.inputs.keys()):
        notes.append(f"not read: {listed(unread)}")
    return measured, [*notes, *_on_directions(metrics, chosen)]


def _on_directions(metrics: Sequence[Metric], chosen: Chosen) -> Iterator[str]:
    """What was guessed from names. The wrong way round, a regression looks like a gain."""
    if "metrics" in chosen or not metrics:
        return
    for way in ("lower", "higher"):
        if names := dict.fromkeys(metric.name for metric in metrics if metric.better == way):
            yield f"{way} is taken as better for {listed(names, 5)}"
    yield "no other field was compared; --lower and --higher choose the metrics"


def _files(subject: Recognised) -> str:
    return str(subject.settings["files"])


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


def _subjects(lab: Lab, side: str, chosen: Chosen) -> Subjects:
    asked = Asked(list(chosen.get("metrics", ())))
    if lab.is_folder(lab.root / unescape(side)):
        return _of_folder(lab, side, asked, chosen)
    first = lab.files(side)[0]
    kind = None if "format" in chosen else kind_of(lab, first.name, asked)
    if kind and kind.lacks:
        raise InputError("bad_format", side, kind.lacks)
    if kind is None and chosen.keys().isdisjoint(("format", "metrics")):
        raise unrecognised(first.name)
    kind = kind or Recognised()
    return {ONLY: dataclasses.replace(kind, settings={**kind.settings, "files": side})}


def _of_folder(lab: Lab, folder: str, asked: Asked, chosen: Chosen) -> Subjects:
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
        subjects[name] = Recognised({**found.settings, "files": files}, constant=found.constant)
    if not subjects:
        raise unrecognised(folder)
    return subjects
