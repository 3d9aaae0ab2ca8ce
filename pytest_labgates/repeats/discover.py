"""Recognise benchmark results: numbered runs by their names, and formats by how a file starts.

For a comparison or a command, it also settles on one way to read both sides.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_labgates.core.discovery import (
    Candidate,
    Found,
    Listing,
    Remark,
    recognised,
    subject_name,
)
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.fields import NUMBER, canonical
from pytest_labgates.core.reading.patterns import escape, fields_in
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
from pytest_labgates.repeats.formats.documents import TABLES
from pytest_labgates.repeats.formats.fields.guessing import SETUP_COLUMNS, is_metric, split_unit
from pytest_labgates.repeats.formats.values import DECODE_AXES, NUMBERED_FILE, REPEAT, RESULT_WORDS
from pytest_labgates.repeats.settings import Settings

HIDDEN_FOLDER = ".benchmarks"
"""Where pytest-benchmark saves its runs."""
CROWDED = 50
"""In a folder with more candidates than this, a single file is opened only for its name."""

_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_SUFFIX = re.compile(r"(?i)\.\w+(\.gz)?$")
_NO_SERIES = "holds results whose names do not say which are repeats. Give `files` their pattern."
_NO_FORMAT = (
    "holds numbered runs in no known format. Name the values to judge in `metrics`, or with "
    "--lower or --higher."
)
HEAD_BYTES = 2**16


@dataclass(frozen=True)
class Results(Found):
    """A subject, with the path and the `Recognised.constant` of its first file."""

    constant: Mapping[str, str] = field(default_factory=dict)
    path: str = ""


def discover(lab: Lab, listing: Listing, asked: Asked | None = None) -> Iterator[Found | Remark]:
    series, singles = _candidates(listing, asked)
    of_series = functools.partial(_series, lab, asked)
    of_single = functools.partial(_single, lab, asked)
    answers = [
        *recognised(series, of_series, noun="series of benchmark runs", hint=RESULT_WORDS),
        *recognised(singles, of_single, noun="benchmark results", hint=RESULT_WORDS),
    ]
    results = [answer for answer in answers if isinstance(answer, Results)]
    yield from (answer for answer in answers if not isinstance(answer, Results))
    taken = {_any_beside(one.path) for one in results if one.lacks != _NO_SERIES}
    seen = set()
    for one in results:
        if one.lacks == _NO_SERIES and one.settings["files"] in taken:
            # The wildcard would take in another subject's files.
            name, settings = _name_of(one.path), {**one.settings, "files": escape(one.path)}
            one = dataclasses.replace(one, name=name, settings=settings)
        if one.settings["files"] not in seen:
            seen.add(one.settings["files"])
            yield one


def _candidates(listing: Listing, asked: Asked | None) -> tuple[list[Candidate], list[Candidate]]:
    """A series is the numbered files of one shape, at one depth under one top folder."""
    formats = [format for _, format in FORMATS.items()]
    plain = [suffix for format in formats for suffix in format.suffixes]
    plain += TABLES if asked else ()
    suffixes = (*plain, *(f"{suffix}.gz" for suffix in plain))
    summaries = {path for format in formats for path in format.summaries(listing)}
    series = collections.defaultdict(list)
    singles = []
    for folder, all_names in listing.items():
        top, depth = folder.partition("/")[0], folder.count("/")
        prefix = posixpath.join(folder, "")
        names = [
            n for n in all_names if n.lower().endswith(suffixes) and prefix + n not in summaries
        ]
        takes_all = asked or len(names) <= CROWDED or HIDDEN_FOLDER in folder
        for name in names:
            path = prefix + name
            if NUMBERED_FILE.search(name):
                series[top, depth, _NUMBER.sub("0", name)].append(path)
            elif name.endswith(".txt") and not (asked or RESULT_WORDS.search(path)):
                continue  # A corpus has one for each chapter.
            elif takes_all or RESULT_WORDS.search(name):
                singles.append(Candidate(path, [path]))
    return [Candidate(paths[0], paths) for paths in series.values()], singles


def _single(lab: Lab, asked: Asked | None, candidate: Candidate) -> Iterator[Found]:
    (path,) = candidate.paths
    kind = kind_of(lab, path, asked)
    if kind is None or kind.may_be_settings:
        return
    folder = posixpath.dirname(path)
    name, files, lacks = _name_of(path), escape(path), kind.lacks
    if kind.series:
        files = posixpath.normpath(posixpath.join(escape(folder), kind.series))
        name = subject_name(posixpath.dirname(files.partition("*")[0]), "results")
    elif kind.needs_series:
        name, files, lacks = subject_name(folder, "results"), _any_beside(path), _NO_SERIES
    settings = {"files": files, **kind.settings}
    yield Results(name, settings, kind.guesses, lacks, kind.constant, path)


def _name_of(path: str) -> str:
    return subject_name(_SUFFIX.sub("", path), "results")


def _any_beside(path: str) -> str:
    """The pattern of the files in its folder that have its extension."""
    suffix = path.removeprefix(_SUFFIX.sub("", path))
    return posixpath.join(escape(posixpath.dirname(path)), f"*{suffix}")


def _series(lab: Lab, asked: Asked | None, candidate: Candidate) -> Iterator[Found]:
    paths = candidate.paths
    kind = _kind_of_series(lab, paths, asked)
    if kind is None:
        keys = head_of(lab, paths[0], asked).keys
        if len(paths) < 2 or not any(asked or is_metric(key) for key in keys):
            return
        kind = _kind_of_series(lab, paths, asked or Asked())
        if kind is None or kind.may_be_settings:
            kind = Recognised({}, {"metrics": "Which values must repeat?"}, lacks=_NO_FORMAT)
    folder, fixed = _folder_pattern(paths)
    name, axes = _name_pattern([posixpath.basename(path) for path in paths])
    settings: dict[str, Any] = {"files": posixpath.join(folder, name)}
    guesses = dict(kind.guesses)
    if axes.keys() == set(DECODE_AXES) and all(v.isdecimal() for on in axes.values() for v in on):
        settings["grid"] = {axis: sorted(map(int, seen)) for axis, seen in axes.items()}
        guesses["grid"] = "These are the values in the file names. Add any that was never run."
    settings |= kind.settings
    if "cell_by" in settings:
        in_path = fields_in(settings["files"])
        settings["cell_by"] = [column for column in settings["cell_by"] if column not in in_path]
    if "split" in settings:
        # The rows number the repeats themselves.
        settings["files"] = settings["files"].replace(f"{{{REPEAT}}}", "*")
    subject = subject_name(fixed, re.split(r"[-_=]?\{", name)[0], "results")
    yield Results(subject, settings, guesses, kind.lacks, kind.constant, paths[0])


def _kind_of_series(lab: Lab, paths: Sequence[str], asked: Asked | None) -> Recognised | None:
    """The last file is tried too, so that one broken run does not hide its whole series."""
    kinds: list[Recognised] = []
    for path in dict.fromkeys([paths[0], paths[-1]]):
        with contextlib.suppress(InputError):
            kinds += filter(None, [kind_of(lab, path, asked)])
    return max(kinds, key=lambda kind: len(kind.settings.get("metrics", ())), default=None)


def _folder_pattern(paths: Sequence[str]) -> tuple[str, str]:
    """The folders, with a field for each level that varies, and the part before the first."""
    levels = list(zip(*{tuple(path.split("/")[:-1]) for path in paths}, strict=True))
    parts = [
        escape(level[0]) if len(set(level)) == 1 else f"{{level{depth}}}"
        for depth, level in enumerate(levels, 1)
    ]
    fixed = itertools.takewhile(lambda part: not fields_in(part), parts)
    return "/".join(parts), "/".join(fixed)


def _name_pattern(names: Sequence[str]) -> tuple[str, dict[str, set[str]]]:
    """The name, with a field for each number that varies, and the values of those fields."""
    # Texts and numbers alternate in a split name, and the last number is that of the repeat.
    *columns, _, suffix = zip(*map(_NUMBER.split, set(names)), strict=True)
    pattern = ""
    axes: dict[str, set[str]] = {}
    for texts, numbers in itertools.zip_longest(columns[::2], columns[1::2]):
        pattern += escape(texts[0])
        if numbers is None:
            break
        word = "".join(re.findall(r"([a-z]+)[-_=]?$", texts[0].lower()))
        word = "batch" if word in ("b", "bs") else word
        if len(set(numbers)) == 1 and word not in DECODE_AXES:
            pattern += numbers[0]
            continue
        axis = word if word not in ("", "repeat", "benchmark", *axes) else f"field{len(axes) + 1}"
        axes[axis] = set(numbers)
        pattern += f"{{{axis}}}"
    return pattern + "{repeat}" + suffix[0], axes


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
