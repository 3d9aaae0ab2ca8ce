"""From the lines and rows of a manifest to a table of clips."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.files import LabFile, line_blocks
from pytest_labgates.core.reading.tables import Batch, read_batches
from pytest_labgates.core.results import InputError

Item = TypeVar("Item")
Faults = dict[int, tuple[str, str]]
"""A code and a detail, by position in a batch."""

BATCH_ENTRIES = 2**12
_LABELS = ("language", "start", "end")
"""Columns that only describe a row. One that holds a list, say, is left null and is no fault."""


def batched(items: Iterable[Item]) -> Iterator[list[Item]]:
    stream = iter(items)
    while batch := list(itertools.islice(stream, BATCH_ENTRIES)):
        yield batch


def lines(file: LabFile) -> Iterator[tuple[int, bytes]]:
    """Every line by its number, blank ones too, without its line feed."""
    for first, block in line_blocks(file):
        yield from enumerate(block.removesuffix(b"\n").split(b"\n"), first)


def first_line(file: LabFile) -> bytes:
    return next((line for _, line in lines(file)), b"")


def table_of(entries: Sequence[Mapping[str, Any]]) -> pa.Table:
    """As `clips.from_rows`, but quicker, because only the keys that occur are looked up."""
    keys = {"shard"}.union(*entries).intersection(clips.SCHEMA.names)
    columns = {
        key: pa.array([entry.get(key) for entry in entries], clips.SCHEMA.field(key).type)
        for key in keys
    }
    return clips.from_columns(columns)


def placed(batch: Batch, first_row: int) -> dict[str, pa.Array]:
    """The columns that say where each row of a batch stands, and those of an own gate."""
    size = len(batch.places)
    data, places = batch.data, batch.places
    # In a lone Parquet file the places are the rows, and a second array would only cost time.
    is_same = size and (places[0], places[-1]) == (first_row, first_row + size - 1)
    return {
        "row": pa.array(places if is_same else np.arange(first_row, first_row + size)),
        "file": repeated(batch.file.name, size),
        "line": pa.array(places),
        **{name: data[name] for name in data.schema.names if name.startswith(clips.OWN)},
    }


def repeated(text: str, size: int) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(np.zeros(size, np.int32), [text], safe=False)


def unread(batch: Batch) -> Faults:
    """The rows that could not be read. A loader gets past a bad cell, but not past a torn line."""
    return {
        fault.row: ("bad_field" if fault.column else "bad_line", fault.detail)
        for fault in reversed(batch.faults)
        if fault.column not in _LABELS
    }


def missing(name: str, values: pa.Array) -> Faults:
    """The rows that have no value in a column that they need."""
    if pa.types.is_dictionary(values.type) and values.dictionary.null_count:
        values = values.dictionary_decode()
    if not values.null_count:
        return {}
    return dict.fromkeys(clips.positions(values.is_null()), ("bad_field", f"{name} is missing"))


def own_columns(names: Sequence[str]) -> list[Column]:
    """What to ask a table for, to get the columns that an own gate wants."""
    return [Column(clips.OWN + name, "any", (name,)) for name in names]


def with_own(
    table: pa.Table, values: Mapping[str, list[Any]], where: str, *, required: bool
) -> pa.Table:
    """With the columns that an own gate wants. One that is `required` must have some value."""
    for name, column in values.items():
        if required and all(value is None for value in column):
            raise InputError("missing_column", where, f"has no field {name!r}. Correct the gate.")
        try:
            array = pa.array(column)
        except (pa.ArrowException, OverflowError, UnicodeEncodeError):
            array = pa.array([None if value is None else json.dumps(value) for value in column])
        table = table.append_column(clips.OWN + name, array)
    return table


def first_values(file: LabFile, column: Column) -> list[Any]:
    """A column's values in the first rows of a table, without the nulls."""
    for batch in read_batches(file, [column]):
        values: list[Any] = batch.data[column.name].slice(0, BATCH_ENTRIES).drop_null().to_pylist()
        return values
    return []
