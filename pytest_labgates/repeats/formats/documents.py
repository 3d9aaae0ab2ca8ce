"""Read the JSON that benchmark tools write, and say so when a file is something else."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator
from typing import Any

from pytest_labgates.core.reading.files import LabFile, line_blocks, parse_record, read_json
from pytest_labgates.core.reading.formats import named_by, unread_format
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.formats import EXPORT_JSON, FORMATS, Record, tool_names

MAX_ROWS = 2_000_000
"""The limit for one file, whose every row is held in memory."""

_HAS_JSON = re.compile(rb'^\s*(\[\s*)?(\{\s*(["}]|\Z)|\])|\A[\s\[]*\Z', re.MULTILINE)
"""A line that opens an object or a list of them, or a file that was cut before one."""
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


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
