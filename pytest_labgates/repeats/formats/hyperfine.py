"""hyperfine's `--export-json`: a list of times for each command, each from its own process."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.formats import Benchmark, Fault, Format, Head, Recognised, Record
from pytest_labgates.repeats.formats.documents import mapping_at, name_at, objects_at, read_document
from pytest_labgates.repeats.formats.values import label, labels_at, with_parameters

_SETUP = {"platform": "metadata.platform"}


def _read(file: LabFile, settings: object) -> Iterator[Benchmark]:
    document = read_document(file)
    for index, result in enumerate(objects_at(file, document, "results")):
        if "measurements" in result:
            result |= _as_lists(objects_at(file, result, "measurements"))
        name = name_at(file, result, "name", "command")
        parameters = {key: label(_bare(v)) for key, v in mapping_at(result, "parameters").items()}
        unnamed = {key: value for key, value in parameters.items() if value not in name}
        record = Record(
            f"{file.name} results[{index}]",
            result,
            _failure(result.get("exit_codes")),
            work=parameters,
            setup=labels_at(document, _SETUP),
        )
        yield Benchmark(with_parameters(name, unnamed), [record])


def _as_lists(runs: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """The second schema has an object for each run, in seconds and bytes. The first has lists."""
    keys = dict.fromkeys(key for run in runs for key in run)
    lists = {key: [_bare(run.get(key)) for run in runs] for key in keys}
    return lists | {
        "times": lists.get("time_wall_clock", []),
        "exit_codes": lists.get("exit_code", []),
    }


def _bare(value: object) -> object:
    return value.get("value") if isinstance(value, dict) else value


def _failure(exit_codes: object) -> Fault | None:
    if not isinstance(exit_codes, list):
        return None
    failed = [code for code in exit_codes if label(code) != "0"]
    if not failed:
        return None
    endings = dict.fromkeys("a signal" if code is None else f"exit code {code}" for code in failed)
    detail = f"has {len(failed)} of {len(exit_codes)} runs that ended with {listed(endings, 3)}"
    return Fault("failed_run", detail)


def _recognise(head: Head) -> Recognised | None:
    has_runs = head.has_keys("times") or head.has_keys("time_wall_clock")
    return Recognised() if has_runs and head.has_keys("results", "command") else None


FORMAT = Format(
    read=_read,
    metric="times",
    repeat_unit="process",
    lists_repeats=True,
    more_repeats="--runs",
    recognise=_recognise,
)
