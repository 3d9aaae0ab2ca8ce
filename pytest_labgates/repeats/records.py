"""What a result file holds, whatever its format, and the rows of plain JSON, JSON Lines and CSV."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.reading.files import (
    LabFile,
    csv_rows,
    line_blocks,
    parse_record,
    read_json,
)
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import counted


class Fault(NamedTuple):
    """What is wrong with one record. With a `metric`, the other metrics are untouched."""

    code: str
    detail: str
    metric: str | None = None


@dataclass(frozen=True)
class Record:
    """One JSON object or row. `fault` is set where the tool itself says that it has no result."""

    source: str
    data: dict[str, Any]
    fault: Fault | None = None
    time_units: Mapping[str, str] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)
    """For each metric of which the tool kept only aggregates, how to get the samples."""


@dataclass(frozen=True)
class Benchmark:
    """The records of one cell in one file. `options` tell apart benchmarks of the same name."""

    fields: Mapping[str, str]
    records: Sequence[Record]
    options: Mapping[str, str] = field(default_factory=dict)


def read_rows(file: LabFile, wanted: Sequence[str]) -> list[Record]:
    """The rows of a table, or the one object of a JSON file. A header names some of `wanted`."""
    if file.suffix in (".csv", ".tsv"):
        return list(_csv_records(file, wanted))
    return json_records(file, is_log=lambda line: False)


def json_records(file: LabFile, is_log: Callable[[bytes], bool]) -> list[Record]:
    """An object, a list of objects, or an object a line. Only log lines are passed over."""
    if file.suffix in (".jsonl", ".ndjson"):
        return _line_records(file, is_log)
    try:
        document = read_json(file)
    except InputError as error:
        # Tools that append their results write JSON Lines under any name.
        if error.finding.code == "bad_format" and any(parse_record(t) for _, t in _lines(file)):
            return _line_records(file, is_log)
        raise
    if isinstance(document, dict):
        return [Record(file.name, document)]
    if not isinstance(document, list) or not all(isinstance(row, dict) for row in document):
        message = "is neither a JSON object nor a list of them. Give each value a name."
        raise InputError("bad_format", file.name, message)
    return [Record(f"{file.name}[{index}]", row) for index, row in enumerate(document)]


def _lines(file: LabFile) -> Iterator[tuple[int, bytes]]:
    for first, block in line_blocks(file):
        yield from ((n, line) for n, line in enumerate(block.split(b"\n"), first) if line.strip())


def _line_records(file: LabFile, is_log: Callable[[bytes], bool]) -> list[Record]:
    records = []
    for number, line in _lines(file):
        if is_log(line):
            continue
        if (data := parse_record(line)) is None:
            message = "is not a JSON object. Was the run cut short? Run it again."
            raise InputError("bad_format", file.line(number), message)
        records.append(Record(file.line(number), data))
    return records


def _csv_records(file: LabFile, wanted: Sequence[str]) -> Iterator[Record]:
    rows = list(csv_rows(file))
    if not rows:
        return
    header = _header(file, rows, wanted)
    for number, row in rows[1:]:
        if len(row) < len(header) or "".join(row[len(header) :]).strip():
            raise InputError(
                "bad_format",
                file.line(number),
                f"has {counted(len(row), 'field')} and the header {len(header)}. "
                "Look for a lost or stray comma, such as a decimal one.",
            )
        cells = (cell.strip() or None for cell in row)
        yield Record(file.line(number), dict(zip(header, cells, strict=False)))


def _header(
    file: LabFile, rows: Sequence[tuple[int, list[str]]], wanted: Sequence[str]
) -> list[str]:
    first, names = rows[0][0], [name.strip() for name in rows[0][1]]
    for number, row in itertools.islice(rows, 20):
        if any(locate(dict.fromkeys(row), name) for name in wanted):
            if number == first:
                break
            message = f"seems to have its header on line {number}. Delete the title above it."
            raise InputError("bad_format", file.name, message)
    while not names[-1]:
        names.pop()
    if twice := [name for name in wanted if names.count(name) > 1]:
        raise InputError("bad_format", file.line(first), f"has {twice[0]!r} twice. Rename one.")
    return names
