"""Recognise benchmark results: numbered runs by their names, and formats by how a file starts."""

from __future__ import annotations

import collections
import functools
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_labgates.core.discovery import (
    Candidate,
    Found,
    Listing,
    Remark,
    recognised,
    subject_name,
)
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import is_pattern
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.formats import FORMATS
from pytest_labgates.repeats.formats.fields.rows import TABLES
from pytest_labgates.repeats.formats.interface import Asked, Head, Recognised
from pytest_labgates.repeats.formats.labels import NUMBERED_FILE, REPEAT, RESULT_WORDS
from pytest_labgates.repeats.gates.decode_grid import AXES

HIDDEN_FOLDER = ".benchmarks"
"""Where pytest-benchmark saves its runs."""
HEAD_BYTES = 2**16
CROWDED = 50
"""In a folder with more candidates than this, a single file is opened only for its name."""

_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_SUFFIX = re.compile(r"(?i)\.\w+(\.gz)?$")


class Kind(NamedTuple):
    """What a file turned out to be, with `format` among its settings where that is needed."""

    settings: dict[str, Any]
    recognised: Recognised


def discover(lab: Lab, listing: Listing, asked: Asked | None = None) -> Iterator[Found | Remark]:
    series, singles = _candidates(listing, asked)
    of_series = functools.partial(_series, lab, asked)
    of_single = functools.partial(_single, lab, asked)
    yield from recognised(series, of_series, noun="series of benchmark runs", hint=RESULT_WORDS)
    seen = set()
    for answer in recognised(singles, of_single, noun="benchmark results", hint=RESULT_WORDS):
        if isinstance(answer, Remark):
            yield answer
        elif answer.settings["files"] not in seen:
            seen.add(answer.settings["files"])
            yield answer


def kind_of(lab: Lab, path: str, asked: Asked | None = None) -> Kind | None:
    """The formats of tools are asked first, since their files are rows with fields too."""
    head = _head(lab, path, asked)
    for name, format in sorted(FORMATS.items(), key=lambda item: not item[1].names_cells):
        if (asked or head.file.suffix in format.suffixes) and (found := format.recognise(head)):
            named = {"format": name} if format.names_cells else {}
            return Kind(named | dict(found.settings), found)
    return None


def _head(lab: Lab, path: str, asked: Asked | None) -> Head:
    file = lab.file(path)
    with file.open() as stream:
        return Head(file, stream.read(HEAD_BYTES), asked)


def _candidates(listing: Listing, asked: Asked | None) -> tuple[list[Candidate], list[Candidate]]:
    """A series is the numbered files of one shape, at one depth under one top folder."""
    plain = {suffix for _, format in FORMATS.items() for suffix in format.suffixes}
    if asked:
        plain.update(TABLES)
    suffixes = (*plain, *(f"{suffix}.gz" for suffix in plain))
    series = collections.defaultdict(list)
    singles = []
    for folder, all_names in listing.items():
        names = [n for n in all_names if n.lower().endswith(suffixes) and not is_pattern(n)]
        if not names or is_pattern(folder):
            continue
        top, depth = folder.partition("/")[0], folder.count("/")
        prefix = posixpath.join(folder, "")
        takes_all = asked or len(names) <= CROWDED or HIDDEN_FOLDER in folder
        for name in names:
            if NUMBERED_FILE.search(name):
                series[top, depth, _NUMBER.sub("0", name)].append(prefix + name)
            elif takes_all or RESULT_WORDS.search(name):
                singles.append(Candidate(prefix + name, [prefix + name]))
    return [Candidate(paths[0], paths) for paths in series.values()], singles


def _single(lab: Lab, asked: Asked | None, candidate: Candidate) -> Iterator[Found]:
    path = candidate.pattern
    if (kind := kind_of(lab, path, asked)) is None:
        return
    folder, name = posixpath.split(path)
    stem = _SUFFIX.sub("", name)
    guesses = kind.recognised.guesses
    if kind.recognised.series:
        files = posixpath.join(folder, kind.recognised.series)
        yield Found(subject_name(folder, "results"), {"files": files, **kind.settings}, guesses)
    elif kind.recognised.needs_series:
        settings = {"files": posixpath.join(folder, "*" + name.removeprefix(stem)), **kind.settings}
        lacks = "results whose names do not say which are repeats. Give `files` their pattern."
        yield Found(subject_name(folder, "results"), settings, guesses, lacks)
    else:
        subject = subject_name(posixpath.join(folder, stem), "results")
        yield Found(subject, {"files": path, **kind.settings}, guesses)


def _series(lab: Lab, asked: Asked | None, candidate: Candidate) -> Iterator[Found]:
    paths = candidate.paths
    kind = _kind_of_series(lab, paths, asked)
    folder, fixed = _folder_pattern(paths)
    name, axes = _name_pattern([posixpath.basename(path) for path in paths])
    settings: dict[str, Any] = {"files": posixpath.join(folder, name)}
    subject = subject_name(fixed, re.split(r"[-_=]?\{", name)[0], "results")
    if kind is None:
        if len(paths) > 1 and _head(lab, paths[0], asked).is_json:
            lacks = "numbered runs in no known format. Name the values to judge in `metrics`."
            yield Found(subject, settings, {"metrics": "Which values must repeat?"}, lacks)
        return
    guesses = dict(kind.recognised.guesses)
    if axes.keys() == set(AXES) and all(v.isdecimal() for seen in axes.values() for v in seen):
        settings["grid"] = {axis: sorted(map(int, seen)) for axis, seen in axes.items()}
        guesses["grid"] = "These are the values in the file names. Add any that was never run."
    settings |= kind.settings
    if "split" in settings:
        # The rows number the repeats themselves.
        settings["files"] = settings["files"].replace(f"{{{REPEAT}}}", "*")
    yield Found(subject, settings, guesses)


def _kind_of_series(lab: Lab, paths: Sequence[str], asked: Asked | None) -> Kind | None:
    """The last file is tried too, so that one broken run does not hide its whole series."""
    for path in dict.fromkeys([paths[0], paths[-1]]):
        try:
            if kind := kind_of(lab, path, asked):
                return kind
        except InputError:
            continue
    return None


def _folder_pattern(paths: Sequence[str]) -> tuple[str, str]:
    """The folders, with a field for each level that varies, and the part before the first."""
    levels = list(zip(*{tuple(path.split("/")[:-1]) for path in paths}, strict=True))
    parts = [
        level[0] if len(set(level)) == 1 else f"{{level{depth}}}"
        for depth, level in enumerate(levels, 1)
    ]
    fixed = itertools.takewhile(lambda part: not is_pattern(part), parts)
    return "/".join(parts), "/".join(fixed)


def _name_pattern(names: Sequence[str]) -> tuple[str, dict[str, set[str]]]:
    """The name, with a field for each number that varies, and the values of those fields."""
    # Texts and numbers alternate in a split name, and the last number is that of the repeat.
    *columns, _, suffix = zip(*map(_NUMBER.split, set(names)), strict=True)
    pattern = ""
    axes: dict[str, set[str]] = {}
    for texts, numbers in itertools.zip_longest(columns[::2], columns[1::2]):
        pattern += texts[0]
        if numbers is None:
            break
        word = "".join(re.findall(r"([a-z]+)[-_=]?$", texts[0].lower()))
        word = "batch" if word in ("b", "bs") else word
        if len(set(numbers)) == 1 and word not in AXES:
            pattern += numbers[0]
            continue
        axis = word if word not in ("", "repeat", "benchmark", *axes) else f"field{len(axes) + 1}"
        axes[axis] = set(numbers)
        pattern += f"{{{axis}}}"
    return pattern + "{repeat}" + suffix[0], axes
