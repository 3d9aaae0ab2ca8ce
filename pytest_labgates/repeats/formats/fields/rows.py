"""The rows of a table or a JSON file, each as a record."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.reading.files import LabFile, csv_rows
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.formats import EXPORT_JSON, Record
from pytest_labgates.repeats.formats.documents import (
    json_records,
    refuse_many_lines,
    refuse_many_rows,
)

HYPERFINE_HEADER = ["command", "mean", "stddev"]
TABLES = (*tables.CSV, *tables.ARROW)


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
            yield Record(batch.where(index), {name: _tidied(value) for name, value in row.items()})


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
