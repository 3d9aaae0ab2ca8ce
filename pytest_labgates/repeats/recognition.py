"""Find out how to read a file, and settle on one way to read the two sides of a comparison."""

from __future__ import annotations

import dataclasses
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.fields import NUMBER, canonical
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.formats import (
    EXPORT_JSON,
    FORMATS,
    Asked,
    Head,
    Recognised,
    tool_names,
)
from pytest_labgates.repeats.formats.fields.column_names import SETUP_COLUMNS, split_unit
from pytest_labgates.repeats.settings import Settings

HEAD_BYTES = 2**16


def head_of(lab: Lab, path: str, asked: Asked | None) -> Head:
    file = lab.file(lab.root / path)
    with file.open() as stream:
        return Head(file, stream.read(HEAD_BYTES), asked)


def kind_of(lab: Lab, path: str, asked: Asked | None = None) -> Recognised | None:
    """The formats of tools are asked first, since their files are rows with fields too."""
    head = head_of(lab, path, asked)
    if b'"labgates.report.' in head.data:
        return None  # It has the keys of the results that it judged.
    for name, format in sorted(FORMATS.items(), key=lambda item: not item[1].names_cells):
        if (asked or head.file.suffix in format.suffixes) and (found := format.recognise(head)):
            named = {"format": name} if format.names_cells else {}
            return dataclasses.replace(found, settings=named | dict(found.settings))
    return None


def joint_settings(kinds: Sequence[Recognised], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that read both sides, the newer of which is first. `chosen` is the user's."""
    settings = dict(kinds[0].settings) if kinds else {}
    if all("metrics" in kind.settings for kind in kinds) and "metrics" in settings:
        # A metric that the newer side has lost is kept, so that the loss is reported.
        metrics: dict[str, tuple[str, object]] = {}
        for kind in kinds:
            known = {_quantity(name) for name, _ in metrics.values()}
            for name, own in kind.settings["metrics"].items():
                if _quantity(name) not in known:
                    metrics[canonical(name)] = name, own
        settings["metrics"] = dict(metrics.values())
    if "cell_by" in settings:
        others = [*chosen.get("metrics", settings["metrics"]), *chosen.get("may_differ", ())]
        settings["cell_by"] = _joint_cell_by(kinds, set(map(canonical, others)))
    return settings | dict(chosen)


def _quantity(metric: str) -> tuple[str, bool]:
    """A key that `time_ms` and `Time_us` share, since they can be converted, and `time` lacks."""
    stem, unit = split_unit(metric)
    return stem, bool(unit)


def _joint_cell_by(kinds: Sequence[Recognised], others: set[str]) -> list[str]:
    """A column that never varies names no cell if one side lacks it, or if it names the machine."""
    sides = [{canonical(n): n for n in kind.settings.get("cell_by", ())} for kind in kinds]
    names = {key: side[key] for side in reversed(sides) for key in side if key not in others}
    cell_by = []
    for key, name in names.items():
        values = [k.constant.get(s[key]) for k, s in zip(kinds, sides, strict=True) if key in s]
        is_setup = key in SETUP_COLUMNS and not re.match(NUMBER, values[0] or "")
        if None in values or (len(values) == len(kinds) and not is_setup):
            cell_by.append(name)
    return cell_by


def settings_of_output(settings: Settings, lab: Lab, files: Sequence[Path]) -> Settings:
    """The settings, completed by what is recognised in a command's first results."""
    given = settings.given()
    if (
        settings.is_timed
        or "format" in given
        or {"metrics", "cell_by"} <= given.keys()
        or not files
    ):
        return settings
    names = [lab.name(file) for file in files]
    kinds = [kind for name in names if (kind := kind_of(lab, name, Asked(list(settings.metrics))))]
    if not kinds and not settings.metrics:
        raise unrecognised(names[0])
    joint = joint_settings(kinds, given)
    if "cell_by" in joint and "cell_by" not in given:
        joint["cell_by"] = [name for name in joint["cell_by"] if name not in settings.path_fields]
    return checked_settings(joint, names[0])


def checked_settings(joint: Mapping[str, Any], where: str) -> Settings:
    """Settings, or an error that asks the user for any direction that a name leaves open."""
    metrics = joint.get("metrics", ())
    is_compared = any(key.startswith("base") for key in joint)
    if is_compared and isinstance(metrics, Mapping) and not all(metrics.values()):
        options = [
            f"--{own['better'] if own else 'lower|higher'}={shlex.quote(name)}"
            for name, own in metrics.items()
        ]
        unsure = listed(name for name, own in metrics.items() if not own)
        message = (
            f"has {unsure}, whose name does not say which way is good. Give `metrics` its "
            f"`better`, or pass {' '.join(options)}"
        )
        raise InputError("bad_setting", where, message)
    try:
        return Settings(**joint)
    except ValueError as error:
        raise InputError("bad_setting", where, f"cannot be compared: {error}") from None


def unrecognised(name: str) -> InputError:
    message = (
        f"holds no results that labgates recognises. It knows those of {tool_names()}, vLLM and "
        f"SGLang, and JSON or tables with fields named as times or rates. {EXPORT_JSON} In a file "
        "of your own, put the header first, and name the values to compare with --lower or "
        "--higher, or in `metrics`. A report.json goes in `baseline`."
    )
    return InputError("bad_format", name, message)
