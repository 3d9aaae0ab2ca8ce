"""hyperfine's `--export-json`: a list of times for each command, each from its own process."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.formats.documents import name_at, objects_at, read_document
from pytest_labgates.repeats.formats.interface import (
    Benchmark,
    Fault,
    Format,
    ReadSettings,
    Record,
    by_keys,
)
from pytest_labgates.repeats.formats.labels import label


def _read(file: LabFile, settings: ReadSettings) -> Iterator[Benchmark]:
    for index, result in enumerate(objects_at(file, read_document(file), "results")):
        record = Record(f"{file.name} results[{index}]", result, _failure(result.get("exit_codes")))
        yield Benchmark(name_at(file, result, "command"), [record])


def _failure(exit_codes: object) -> Fault | None:
    if not isinstance(exit_codes, list):
        return None
    failed = [code for code in exit_codes if label(code) != "0"]
    if not failed:
        return None
    endings = dict.fromkeys("a signal" if code is None else f"exit code {code}" for code in failed)
    detail = f"has {len(failed)} of {len(exit_codes)} runs that ended with {listed(endings, 3)}"
    return Fault("failed_run", detail)


FORMAT = Format(
    read=_read,
    metric="times",
    repeat_unit="process",
    lists_repeats=True,
    more_repeats="--runs",
    recognise=by_keys("results", "command", "times"),
)
