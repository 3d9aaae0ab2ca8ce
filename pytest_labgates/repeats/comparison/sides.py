"""Turn two files, patterns or folders into the subjects that compare them."""

from __future__ import annotations

import collections
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.discovery import Found, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import fields_in, is_pattern
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.discover import HIDDEN_FOLDER, discover, kind_of
from pytest_labgates.repeats.formats import EXPORT_JSON, tool_names
from pytest_labgates.repeats.formats.interface import Asked
from pytest_labgates.repeats.settings import Settings

_ONLY = "results"
"""The name of the subject of a file or a pattern."""

Subjects = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Sides:
    subjects: Mapping[str, Settings]
    """Each has the newer results as `files`, and the older as `baseline_files`."""
    only_old: Mapping[str, str]
    """The files of each subject that the newer side lacks."""
    only_new: Mapping[str, str]


def pair_sides(lab: Lab, old: str, new: str, chosen: Mapping[str, Any]) -> Sides:
    """`chosen` holds the settings that the user gave, which replace what is recognised."""
    before, after = _subjects(lab, old, chosen), _subjects(lab, new, chosen)
    counterparts = _counterparts(lab, before, after, old, new)
    subjects = {}
    for name, old_name in counterparts.items():
        then, now = before[old_name], after[name]
        files, baseline_files = _with_same_fields(then["files"], now["files"], old, new)
        given = {**now, **_all_metrics(then, now), **chosen}
        given |= {"files": files, "baseline_files": baseline_files}
        if "cell_by" in given and "cell_by" not in chosen:
            given["cell_by"] = [f for f in given["cell_by"] if f not in given["metrics"]]
        given.pop("grid", None)  # The older side says which cells must be there.
        try:
            subjects[name] = Settings(**given)
        except ValueError as error:
            raise InputError("bad_format", new, f"cannot be compared: {error}") from None
    paired = set(counterparts.values())
    return Sides(
        subjects,
        only_old={name: one["files"] for name, one in before.items() if name not in paired},
        only_new={name: one["files"] for name, one in after.items() if name not in counterparts},
    )


def _counterparts(
    lab: Lab, before: Subjects, after: Subjects, old: str, new: str
) -> dict[str, str]:
    """The older subject of each newer one that has one.

    A subject's name changes with its cells, so a file at the same place counts before the name.
    """
    if len(before) == len(after) == 1:
        return dict(zip(after, before, strict=True))
    unpaired = {name: _files_inside(lab, old, one["files"]) for name, one in before.items()}
    pairs = {}
    for name, one in after.items():
        files = _files_inside(lab, new, one["files"])
        if sharing := [old_name for old_name, own in unpaired.items() if own & files]:
            pairs[name] = sharing[0]
            del unpaired[sharing[0]]
    return pairs | {name: name for name in after if name in unpaired and name not in pairs}


def _files_inside(lab: Lab, folder: str, pattern: str) -> set[str]:
    return {posixpath.relpath(match.path, lab.root / folder) for match in lab.find(pattern)}


def _all_metrics(then: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """The metrics of both sides, so that one which the newer results lack is reported."""
    if "metrics" in then and "metrics" in now:
        return {"metrics": {**then["metrics"], **now["metrics"]}}
    return {}


def _with_same_fields(old_files: str, new_files: str, old: str, new: str) -> tuple[str, str]:
    """The newer and the older pattern. If one folder's has more fields, it serves both."""
    if is_pattern(old) or is_pattern(new) or old_files == old or new_files == new:
        return new_files, old_files
    if fields_in(old_files) == fields_in(new_files):
        return new_files, old_files
    inside = [posixpath.relpath(old_files, old), posixpath.relpath(new_files, new)]
    pattern = max(inside, key=lambda pattern: len(fields_in(pattern)))
    return posixpath.join(new, pattern), posixpath.join(old, pattern)


def _subjects(lab: Lab, side: str, chosen: Mapping[str, Any]) -> Subjects:
    if not is_pattern(side) and lab.is_folder(side):
        return _of_folder(lab, side, chosen)
    first = lab.files(side)[0]
    if "format" in chosen:
        return {_ONLY: {"files": side}}
    kind = kind_of(lab, first.name, _asked(chosen))
    if kind is None and "metrics" not in chosen:
        raise _unrecognised(first.name)
    return {_ONLY: {"files": side, **(kind.settings if kind else {})}}


def _asked(chosen: Mapping[str, Any]) -> Asked:
    return Asked(list(chosen.get("metrics", ())))


def _of_folder(lab: Lab, folder: str, chosen: Mapping[str, Any]) -> Subjects:
    subjects: Subjects = {}
    for found in _discover_all(Lab(lab.root / folder), _asked(chosen)):
        if isinstance(found, Remark):
            raise InputError(
                "too_large", folder, f"has too many files ({found.text}). Give a pattern."
            )
        if _is_readable(found, chosen):
            files = posixpath.join(folder, found.settings["files"])
            name = found.name if found.name not in subjects else found.settings["files"]
            subjects[name] = {**found.settings, "files": files}
        else:
            raise _unrecognised(posixpath.join(folder, found.settings["files"]))
    if not subjects:
        raise _unrecognised(folder)
    return subjects


def _discover_all(folder: Lab, asked: Asked) -> list[Found | Remark]:
    listing: dict[str, list[str]] = collections.defaultdict(list)
    for match in [*folder.find("**"), *folder.find(f"{HIDDEN_FOLDER}/**")]:
        if match.path.is_file():
            parent, name = posixpath.split(folder.name(match.path))
            listing[parent].append(name)
    evident = list(discover(folder, listing))
    possible = list(discover(folder, listing, asked))
    readable = [one for one in evident if isinstance(one, Found) and _is_readable(one, {})]
    if not readable or len(readable) < len(evident):
        return possible
    # Once asked, any field named as a time will do, even one of a configuration file. So beside
    # evident results, a file counts only if it has repeats.
    patterns = {found.settings["files"] for found in readable}
    return [
        one
        for one in possible
        if isinstance(one, Remark) or not one.lacks or one.settings["files"] in patterns
    ]


def _is_readable(found: Found, chosen: Mapping[str, Any]) -> bool:
    return any(key in found.settings or key in chosen for key in ("format", "metrics"))


def _unrecognised(name: str) -> InputError:
    message = (
        f"holds no results that labgates recognises. It knows the JSON of {tool_names()}, vLLM "
        f"and SGLang, and JSON or tables with fields named as times or rates. {EXPORT_JSON} In a "
        "file of your own, name the values to compare with --lower or --higher."
    )
    return InputError("bad_format", name, message)
