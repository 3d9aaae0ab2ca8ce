"""Read the JSON and the tables that benchmarks write, and say so when a file is something else."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.reading.files import (
    LabFile,
    csv_rows,
    line_blocks,
    parse_record,
    read_json,
)
from pytest_labgates.core.reading.formats import named_by, unread_format
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.formats import EXPORT_JSON, FORMATS, Record, tool_names

MAX_ROWS = 2_000_000
"""The limit for one file, whose every row is held in memory."""

_HAS_JSON = re.compile(rb'^\s*(\[\s*)?(\{\s*(["}]|\Z)|\])|\A[\s\[]*\Z', re.MULTILINE)
"""A line that opens an object or a list of them, or a file that was cut before one."""
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
HYPERFINE_HEADER = ["command", "mean", "stddev"]
TABLES = (*tables.CSV, *tables.ARROW)


def read_document(file: LabFile) -> Any:
    """A whole JSON document."""
    try:
        return read_json(file)
    except InputError as error:
        raise _explained(file, error) from None


def json_records(
    file: LabFile, is_log: Callable[[bytes], bool] = lambda line: False
) -> list[Record]:
    """An object, a list of objects, or an object a line. Only log lines are passed over."""
    try:
        return _records(file, is_log)
    except InputError as error:
        raise _explained(file, error) from None


def refuse_many_rows(file: LabFile, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError("too_large", file.name, f"has over {MAX_ROWS:,} rows. Split it.")


def refuse_many_lines(file: LabFile) -> None:
    """Counting lines takes a hundredth of the time that parsing them does."""
    for first, block in line_blocks(file):
        refuse_many_rows(file, first - 2 + block.count(b"\n"))


def objects_at(file: LabFile, holder: Any, key: str) -> list[dict[str, Any]]:
    """The list of objects that a tool writes under `key`."""
    items = holder.get(key) if isinstance(holder, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise other_tool(file, f"list of {key!r}")
    return items


def name_at(file: LabFile, holder: dict[str, Any], *keys: str) -> str:
    """A benchmark's name, under the first of `keys` that holds text."""
    for key in keys:
        if isinstance(name := holder.get(key), str):
            return name
    raise other_tool(file, f"{keys[0]!r} for a benchmark")


def mapping_at(holder: dict[str, Any], key: str) -> dict[str, Any]:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def other_tool(file: LabFile, lacking: str) -> InputError:
    message = (
        f"has no {lacking}. Did another tool write it? Correct `format` or `files`. "
        f"The formats are {listed(FORMATS.names(), 30)}."
    )
    return InputError("bad_format", file.name, message)


def _explained(file: LabFile, error: InputError) -> InputError:
    """A file with no trace of JSON is not damaged: it is in another format."""
    if error.finding.code != "bad_format":
        return error
    with file.open() as stream:
        start = stream.read(2**12).removeprefix(codecs.BOM_UTF8)
    if not named_by(start) and (start.startswith(_UTF16_MARKS) or _HAS_JSON.search(start)):
        return error
    reads = [
        "JSON, JSON Lines, .csv, .tsv, .parquet and .feather with `format: fields`",
        f"and under their own `format` the results of {tool_names()}",
    ]
    return unread_format(file.name, reads, seen=named_by(start), advice=EXPORT_JSON)


def _records(file: LabFile, is_log: Callable[[bytes], bool]) -> list[Record]:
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
        for number, line in enumerate(block.split(b"\n"), first):
            if line.strip():
                yield number, line


def _line_records(file: LabFile, is_log: Callable[[bytes], bool]) -> list[Record]:
    refuse_many_lines(file)
    records = []
    for number, line in _lines(file):
        if is_log(line):
            continue
        if (data := parse_record(line)) is None:
            message = "is not a JSON object. Was the run cut short? Run it again."
            raise InputError("bad_format", file.line(number), message)
        records.append(Record(file.line(number), data))
    return records


def read_rows(file: LabFile, wanted: Sequence[str]) -> list[Record]:
    """The rows of a table, or the one object of a JSON file. A header names some of `wanted`."""
    if file.suffix not in TABLES:
        return json_records(file)
    return list(_table_rows(file, wanted))


def _table_rows(file: LabFile, wanted: Sequence[str]) -> Iterator[Record]:
    names = list(tables.header(file))
    if file.suffix in tables.CSV:
        refuse_many_lines(file)
        names = _usable_names(file, wanted)
    if not names:
        return
    columns = [Column(name.strip(), "raw", (name,)) for name in names]
    batches, rows = [], 0
    for batch in tables.read_batches(file, columns):
        batches.append(batch)
        refuse_many_rows(file, rows := rows + len(batch.data))
    for batch in batches:
        for fault in batch.faults:
            message = f"{fault.detail}. Look for a decimal comma, or a title above the header."
            raise InputError("bad_format", batch.where(fault.row), message)
        for index, row in enumerate(batch.data.to_pylist()):
            data = {name: _tidied(value) for name, value in row.items()}
            if any(value != name for name, value in data.items()):  # `>>` repeats the header.
                yield Record(batch.where(index), data)


def _usable_names(file: LabFile, wanted: Sequence[str]) -> list[str]:
    """The header, without blank names and those that it has twice and nobody asks for."""
    top = list(itertools.islice(csv_rows(file), 20))
    if not top:
        return []
    first_line, names = top[0]
    if names[:3] == HYPERFINE_HEADER:
        raise InputError("bad_format", file.name, f"holds only summaries. {EXPORT_JSON}")
    header_lines = (n for n, row in top if any(locate(dict.fromkeys(row), w) for w in wanted))
    if (line := next(header_lines, first_line)) != first_line:
        message = f"seems to have its header on line {line}. Delete the title above it."
        raise InputError("bad_format", file.name, message)
    stripped = [name.strip() for name in names]
    if twice := [name for name in wanted if stripped.count(name) > 1]:
        message = f"has {twice[0]!r} twice. Rename one."
        raise InputError("bad_format", file.line(first_line), message)
    return [name for name in names if name.strip() and stripped.count(name.strip()) == 1]


def _tidied(value: Any) -> Any:
    return (value.strip() or None) if isinstance(value, str) else value
