"""Recognise benchmark results: numbered runs by their names, and tools by the keys they write."""

from __future__ import annotations

import collections
import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_labgates.core.discovery import Found, Listing
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import is_pattern
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.decode_grid import AXES

MAX_OPENED = 300
"""Of numbered series, and again of single files."""
HEAD_BYTES = 2**16
CROWDED = 50
"""In a folder with more JSON files than this, a single file is opened only for its name."""

_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")
_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_NUMBERED = re.compile(r"(?i)(?<![a-z])(?:r|run|rep|repeat)[-_=]?[0-9]+\.jsonl?(?:\.gz)?$")
_SAVED = re.compile(r"[0-9]{4}_.*\.json")
_HINT = re.compile(r"(?i)bench|perf|result|timing|latency|throughput")
_KEY = re.compile(rb'"(\w{1,60})"\s*:')

_LOWER, _HIGHER = {"better": "lower"}, {"better": "higher"}
_METRICS = "Are these the metrics that must repeat?"
_ROWS = {"metrics": _METRICS, "cell_by": "Do these fields tell all of the configurations apart?"}


@dataclass(frozen=True)
class Kind:
    """Results that have all of these `keys`, and the settings that read them."""

    keys: str
    settings: Mapping[str, Any]
    guesses: Mapping[str, str] = field(default_factory=dict)
    needs_series: bool = False
    """Whether one file holds a single repeat, and so proves nothing alone."""


_KINDS = (
    Kind("context benchmarks time_unit", {"format": "google-benchmark"}),
    Kind("results command times", {"format": "hyperfine"}),
    Kind("benchmarks fullname stats", {"format": "pytest-benchmark"}),
    Kind("benchmarks runs values", {"format": "pyperf"}),
    Kind("model_type samples_ts", {"format": "llama-bench"}),
    Kind(
        "rank_summary slowest_rank_execute_mean_ms component_rank_mean_ms",
        {
            "metrics": {"rank_summary.slowest_rank_execute_mean_ms": _LOWER},
            "components": "rank_summary.component_rank_mean_ms",
        },
        needs_series=True,
    ),
    Kind(
        "run_name batch_size input_len output_len median_decode_latency",
        {
            "cell_by": ["run_name", "batch_size", "input_len", "output_len"],
            "metrics": {"median_decode_latency": _LOWER},
        },
        _ROWS,
    ),
    Kind(
        "dataset_name request_rate max_concurrency random_input_len random_output_len "
        "output_throughput",
        {
            "cell_by": [
                "dataset_name",
                "request_rate",
                "max_concurrency",
                "random_input_len",
                "random_output_len",
            ],
            "metrics": {"output_throughput": _HIGHER},
        },
        _ROWS,
    ),
    Kind(
        "model_id num_prompts output_throughput",
        {"metrics": {"output_throughput": _HIGHER}, "same": ["model_id", "num_prompts"]},
        {"metrics": "Add the latencies that must repeat, such as mean_tpot_ms and mean_ttft_ms."},
        needs_series=True,
    ),
    Kind("avg_latency latencies", {"metrics": {"latencies": _LOWER}}),
    Kind(
        "elapsed_time num_requests tokens_per_second",
        {"metrics": {"tokens_per_second": _HIGHER}, "same": ["num_requests"]},
        {"metrics": _METRICS},
        needs_series=True,
    ),
)


def discover(lab: Lab, listing: Listing) -> Iterator[Found]:
    series, singles = _candidates(listing)
    for paths in itertools.islice(series, MAX_OPENED):
        yield from _series(lab, paths)
    seen = set()
    for path in sorted(singles, key=lambda path: not _HINT.search(path))[:MAX_OPENED]:
        kind = _kind(_keys(lab, path))
        if kind and (found := _single(path, kind)).settings["files"] not in seen:
            seen.add(found.settings["files"])
            yield found


def _single(path: str, kind: Kind) -> Found:
    folder, name = posixpath.split(path)
    if kind.settings.get("format") == "pytest-benchmark" and _SAVED.fullmatch(name):
        settings = {"files": posixpath.join(folder, "????_*.json"), **kind.settings}
        guess = {"files": "Are all of these saved runs repeats of the same code?"}
        return Found(_subject_name(folder), settings, guess)
    if kind.needs_series:
        settings = {"files": posixpath.join(folder, "*.json"), **kind.settings}
        lacks = "results whose names do not say which are repeats. Give `files` their pattern."
        return Found(_subject_name(folder), settings, kind.guesses, lacks)
    stem = re.sub(r"(?i)\.jsonl?(\.gz)?$", "", path)
    return Found(_subject_name(stem), {"files": path, **kind.settings}, kind.guesses)


def _candidates(listing: Listing) -> tuple[list[list[str]], list[str]]:
    """A series is the numbered files of one shape, at one depth under one top folder."""
    series = collections.defaultdict(list)
    singles = []
    for folder, names in listing.items():
        names = [name for name in names if name.lower().endswith(_SUFFIXES)]
        if not names or is_pattern(folder):
            continue
        place, prefix = (folder.partition("/")[0], folder.count("/")), posixpath.join(folder, "")
        for name in names:
            if _NUMBERED.search(name) and not is_pattern(name):
                series[place, _NUMBER.sub("0", name)].append(prefix + name)
            elif (len(names) <= CROWDED or _HINT.search(name)) and not is_pattern(name):
                singles.append(prefix + name)
    return list(series.values()), singles


def _keys(lab: Lab, path: str) -> set[str]:
    try:
        with lab.file(path).open() as stream:
            return {key.decode() for key in _KEY.findall(stream.read(HEAD_BYTES))}
    except InputError:
        return set()


def _kind(keys: set[str]) -> Kind | None:
    return next((kind for kind in _KINDS if keys.issuperset(kind.keys.split())), None)


def _series(lab: Lab, paths: Sequence[str]) -> Iterator[Found]:
    """A second file is tried, so that one broken run does not hide its whole series."""
    keys = _keys(lab, paths[0])
    kind = _kind(keys) or _kind(_keys(lab, paths[-1]))
    if not kind and not (keys and len(paths) > 1):
        return
    folder, fixed = _folder_pattern(paths)
    name, axes = _name_pattern([posixpath.basename(path) for path in paths])
    settings: dict[str, Any] = {"files": posixpath.join(folder, name)}
    subject = _subject_name(fixed or re.split(r"[-_=]?\{", name)[0])
    if not kind:
        lacks = "numbered runs in no known format. Name the values to judge in `metrics`."
        yield Found(subject, settings, {"metrics": _METRICS}, lacks)
        return
    guesses = dict(kind.guesses)
    if axes.keys() == set(AXES) and all(v.isdecimal() for seen in axes.values() for v in seen):
        settings["grid"] = {axis: sorted(map(int, seen)) for axis, seen in axes.items()}
        guesses["grid"] = "These are the values in the file names. Add any that was never run."
    yield Found(subject, settings | dict(kind.settings), guesses)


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
    *columns, _, suffix = zip(*map(_NUMBER.split, set(names)), strict=True)
    pattern, axes = "", dict[str, set[str]]()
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


def _subject_name(path: str) -> str:
    return re.sub(r"[/{}]+", "-", path).strip("-") or "results"
