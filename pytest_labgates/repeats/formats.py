"""The files that benchmark tools write, each read as its cells and their records."""

from __future__ import annotations

import collections
import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped, listed
from pytest_labgates.repeats.labels import BENCHMARK, label
from pytest_labgates.repeats.records import Benchmark, Fault, Record, json_records

RepeatUnit = Literal["process", "sample", "row"]
"""Separate processes, samples inside one, or rows of a table, which could be either."""

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


@dataclass(frozen=True)
class Tool:
    """A tool's format, and what the repeats inside one of its files are."""

    read: Callable[[LabFile], Iterable[Benchmark]]
    metric: str
    better: Literal["lower", "higher"]
    repeat_unit: RepeatUnit
    lists_repeats: bool
    """Whether the repeats are the items of a list in one record, rather than a record each."""
    more_repeats: str
    """The tool's option that asks for more of them."""
    file_metric: str | None = None
    """The default metric where each file gives one repeat, if that is another."""


def _objects(file: LabFile, holder: Any, key: str) -> list[dict[str, Any]]:
    items = holder.get(key) if isinstance(holder, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise _other_format(file, f"list of {key!r}")
    return items


def _name(file: LabFile, holder: dict[str, Any], *keys: str) -> dict[str, str]:
    for key in keys:
        if isinstance(holder.get(key), str):
            return {BENCHMARK: holder[key]}
    raise _other_format(file, f"{keys[0]!r} for a benchmark")


def _mapping(holder: dict[str, Any], key: str) -> dict[str, Any]:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def _other_format(file: LabFile, lacking: str) -> InputError:
    message = f"has no {lacking}. Did another tool write it? Correct `format` or `files`."
    return InputError("bad_format", file.name, message)


def _google_benchmark(file: LabFile) -> Iterator[Benchmark]:
    document = read_json(file)
    instances = collections.defaultdict(list)
    for index, row in enumerate(_objects(file, document, "benchmarks")):
        # A complexity fit is filed under the name of a whole family, which is no benchmark.
        if row.get("aggregate_name") not in ("BigO", "RMS"):
            name = _name(file, row, "run_name", "name")[BENCHMARK]
            place = label([row.get("family_index"), row.get("per_family_instance_index")])
            instances[name, place].append((f"{file.name} benchmarks[{index}]", row))
    for (name, _), rows in instances.items():
        records = [
            _repetition(file, source, {"context": document.get("context")} | row)
            for source, row in rows
            if row.get("run_type") != "aggregate"
        ]
        detail = "holds only aggregates (drop --benchmark_report_aggregates_only)"
        fallback = Record(file.name, {}, Fault("aggregates_only", detail))
        yield Benchmark({BENCHMARK: name}, records or [fallback])


def _repetition(file: LabFile, source: str, row: dict[str, Any]) -> Record:
    if row.get("error_occurred") or row.get("skipped"):
        # Its times are placeholders, and no measurements.
        outcome = "reports an error" if row.get("error_occurred") else "was skipped"
        reason = clipped(label(row.get("error_message", row.get("skip_message"))))
        return Record(source, {}, Fault("failed_run", f"{outcome} ({reason})"))
    unit = label(row.get("time_unit"))
    if unit not in SECONDS:
        raise _other_format(file, f"time_unit among {listed(SECONDS)}")
    return Record(source, row, time_units={"real_time": unit, "cpu_time": unit})


def _hyperfine(file: LabFile) -> Iterator[Benchmark]:
    for result in _objects(file, read_json(file), "results"):
        codes, fault = result.get("exit_codes"), None
        if isinstance(codes, list) and (bad := [code for code in codes if label(code) != "0"]):
            kinds = dict.fromkeys("a signal" if c is None else f"exit code {c}" for c in bad)
            detail = f"has {len(bad)} of {len(codes)} runs that ended with {listed(kinds, 3)}"
            fault = Fault("failed_run", detail)
        yield Benchmark(_name(file, result, "command"), [Record(file.name, result, fault)])


_NO_ROUNDS = (
    "was saved without its rounds (pass --benchmark-save-data, or let `files` match several runs)"
)


def _pytest_benchmark(file: LabFile) -> Iterator[Benchmark]:
    document = read_json(file)
    for entry in _objects(file, document, "benchmarks"):
        run = {key: document.get(key) for key in ("machine_info", "commit_info")}
        absent = {} if "data" in _mapping(entry, "stats") else {"stats.data": _NO_ROUNDS}
        record = Record(file.name, run | entry, left_out=absent)
        yield Benchmark(_name(file, entry, "fullname"), [record])


def _pyperf(file: LabFile) -> Iterator[Benchmark]:
    document = read_json(file)
    for entry in _objects(file, document, "benchmarks"):
        shared = _mapping(document, "metadata") | _mapping(entry, "metadata")
        records = [
            Record(
                f"{file.name} runs[{index}]",
                {"values": run["values"], "metadata": shared | _mapping(run, "metadata")},
            )
            for index, run in enumerate(_objects(file, entry, "runs"))
            if run.get("values")
        ]
        fallback = Record(file.name, {}, Fault("failed_run", "holds only calibration runs"))
        yield Benchmark(_name(file, shared, "name"), records or [fallback])


_LLAMA_TEST = {"n_prompt": "pp", "n_gen": "tg", "n_depth": "d"}
_LLAMA_NOT_OPTIONS = ("avg_", "stddev_", "samples_", "build_", "test_time", "cpu_info", "gpu_info")


def _llama_bench(file: LabFile) -> Iterator[Benchmark]:
    for record in json_records(file, _is_llama_log):
        row = record.data
        model = _name(file, row, "model_type")[BENCHMARK]
        test = [f"{short}{label(row[key])}" for key, short in _LLAMA_TEST.items() if row.get(key)]
        options = {
            key: posixpath.basename(label(value)) if key == "model_filename" else label(value)
            for key, value in row.items()
            if not key.startswith(_LLAMA_NOT_OPTIONS)
        }
        yield Benchmark({BENCHMARK: " ".join([model, *test])}, [record], options)


def _is_llama_log(line: bytes) -> bool:
    """Any piece of a record makes a line no log line, so a torn record is never passed over."""
    pieces = (b'"build_commit"', b'"samples_ts"')
    return not (line.lstrip().startswith(b"{") or any(piece in line for piece in pieces))


TOOLS = {
    "google-benchmark": Tool(
        _google_benchmark, "real_time", "lower", "sample", False, "--benchmark_repetitions"
    ),
    "hyperfine": Tool(_hyperfine, "times", "lower", "process", True, "--runs"),
    "pytest-benchmark": Tool(
        _pytest_benchmark,
        "stats.data",
        "lower",
        "sample",
        True,
        "--benchmark-min-rounds",
        file_metric="stats.mean",
    ),
    "pyperf": Tool(_pyperf, "values", "lower", "process", False, "--processes"),
    "llama-bench": Tool(_llama_bench, "samples_ts", "higher", "sample", True, "--repetitions"),
}
