"""Stream Parquet, Feather, CSV and JSON Lines as typed Arrow batches: every family's reader."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pytest_labgates.core.reading import delimited, jsonl
from pytest_labgates.core.reading.columns import TYPES, Column, converted, tidied
from pytest_labgates.core.reading.fields import COMMA_NUMBER, canonical, comma_error
from pytest_labgates.core.reading.files import (
    LabFile,
    csv_rows,
    foreign,
    json_lines,
    line_blocks,
    naming_foreign,
)
from pytest_labgates.core.reading.formats import unread_format
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped, listed

BATCH_ROWS = 2**16
PARQUET_ROWS = 2**18
PARQUET = (".parquet", ".pq")
ARROW = (*PARQUET, ".feather", ".arrow")
CSV = (".csv", ".tsv")
JSONL = (".jsonl", ".ndjson", ".json")
READS = ("Parquet (.parquet)", "Feather (.feather)", ".csv", ".tsv", "JSON Lines (.jsonl)")
"""For messages. The text formats may also be gzipped."""

_WANTED = {
    "int": "a whole number of 64 bits",
    "float": "a number",
    "text": "text",
    "time": "an ISO 8601 time or a whole number of nanoseconds",
}

RawBatch = tuple[Mapping[str, pa.Array], NDArray[np.int64], Mapping[int, str]]
"""Columns as stored, each row's place, and why some rows could not be parsed."""


@dataclass(frozen=True)
class Fault:
    """A cell that is null because it could not be read. With no `column`, the whole row is."""

    row: int
    column: str | None
    detail: str


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. `places` holds their line numbers, or in Arrow files their rows from 0."""

    file: LabFile
    data: pa.RecordBatch
    places: NDArray[np.int64]
    faults: Sequence[Fault]

    def where(self, row: int) -> str:
        return place(self.file, int(self.places[row]))


def place(file: LabFile, number: int) -> str:
    """`a.csv:12` or `a.parquet row 11`, for a finding's `where`."""
    return f"{file.name} row {number}" if file.suffix in ARROW else file.line(number)


def read_batches(file: LabFile, columns: Sequence[Column]) -> Iterator[Batch]:
    """The rows of `file`, in order and in constant memory. No row is dropped for being bad."""
    with _arrow_errors(file):
        for stored, places, unparsed in _raw_batches(file, columns):
            faults = [Fault(row, None, detail) for row, detail in unparsed.items()]
            arrays = {}
            for column in columns:
                if column.name not in stored:
                    arrays[column.name] = pa.nulls(len(places), TYPES[column.kind])
                    continue
                values = stored[column.name]
                if column.kind != "raw":
                    values = tidied(values, column.repetitive)
                typed = converted(values, column.kind)
                arrays[column.name] = typed
                if typed.null_count > values.null_count:
                    faults += _cell_faults(file, places, column, values, typed)
            yield Batch(file, pa.record_batch(arrays), places, sorted(faults, key=lambda f: f.row))


def read_table(file: LabFile, columns: Sequence[Column]) -> pa.Table:
    """The whole table, for input in which a single unreadable cell is an error."""
    parts = []
    for batch in read_batches(file, columns):
        if batch.faults:
            fault = batch.faults[0]
            raise InputError("bad_value", batch.where(fault.row), f"{fault.detail}. Correct it.")
        parts.append(pa.table(batch.data))
    if not parts:
        return pa.schema({column.name: TYPES[column.kind] for column in columns}).empty_table()
    with _arrow_errors(file):
        return pa.concat_tables(parts, promote_options="permissive")


def header(file: LabFile) -> dict[str, Any]:
    """The shape of a row, for `fields.locate`: column names, nested as they are in the file."""
    if file.suffix in ARROW:
        with _arrow_errors(file), file.open() as stream:
            if file.suffix not in PARQUET:
                return _shape(pa.ipc.open_file(stream).schema)
            parquet = pq.ParquetFile(stream)
            return _shape(parquet.schema_arrow) | dict.fromkeys(_ranges(parquet))
    with naming_foreign(file, READS):
        if file.suffix in CSV:
            return next((dict.fromkeys(row) for _, row in csv_rows(file)), {})
        if file.suffix in JSONL:
            return next((record for _, record in json_lines(file) if record), {})
    raise unread_format(file.name, READS, seen=foreign(file))


def _shape(fields: pa.Schema | pa.StructType) -> dict[str, Any]:
    return {f.name: _shape(f.type) if pa.types.is_struct(f.type) else None for f in fields}


def _ranges(parquet: pq.ParquetFile) -> dict[str, range]:
    """pandas stores an index of evenly spaced numbers, such as steps, only in the metadata."""
    schema = parquet.schema_arrow
    with suppress(ValueError, TypeError, KeyError):  # Any other metadata has no such index.
        (index,) = schema.pandas_metadata["index_columns"]
        values = range(index["start"], index["stop"], index["step"])
        if len(values) == parquet.metadata.num_rows and index["name"] not in (None, *schema.names):
            return {str(index["name"]): values}
    return {}


@contextmanager
def _arrow_errors(file: LabFile) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        _refuse_other_format(file)
        raise InputError(
            "bad_format",
            file.name,
            f"cannot be read as a table ({clipped(str(error), 160)}). Copy or write it again.",
        ) from None


def _refuse_other_format(file: LabFile) -> None:
    """Raise if a table's first bytes are not those of the format that its extension names."""
    own = "a Parquet file" if file.suffix in PARQUET else "a Feather file"
    seen = foreign(file)
    if seen and not (file.suffix in ARROW and seen == own):
        raise unread_format(file.name, READS, seen=f"{seen} named {file.suffix}") from None
    if not seen and file.suffix in ARROW and file.size:
        advice = f"It does not start as {own} does. If it is in another of those, rename it."
        raise unread_format(file.name, READS, advice=advice) from None


def _raw_batches(file: LabFile, columns: Sequence[Column]) -> Iterator[RawBatch]:
    if file.suffix in JSONL:
        return _jsonl_batches(file, columns)
    paths = _paths(file, header(file), columns)
    if file.suffix in CSV:
        return _csv_batches(file, paths)
    encoded = [".".join(paths[c.name]) for c in columns if c.repetitive and c.name in paths]
    return _arrow_batches(file, paths, encoded)


def _paths(
    file: LabFile, shape: dict[str, Any], columns: Sequence[Column]
) -> dict[str, tuple[str, ...]]:
    paths = {}
    for column in columns:
        if keys := column.locate_in(shape):
            paths[column.name] = keys
        elif column.required:
            _refuse_other_format(file)
            raise _missing_column(file, shape, column)
    return paths


def _missing_column(file: LabFile, shape: dict[str, Any], column: Column) -> InputError:
    wanted = " or ".join(map(repr, column.candidates))
    remedy = f"It has: {listed(clipped(name) for name in shape)}. Add or rename one."
    if not shape:
        remedy = "It is empty. Write it again."
    if file.suffix in CSV:
        for line, row in itertools.islice(csv_rows(file), 1, 20):
            if any(canonical(name) in canonical(",".join(row)) for name in column.candidates):
                remedy = f"The header seems to be on line {line}. Delete the title above it."
                break
    return InputError("missing_column", file.name, f"has no column {wanted}. {remedy}")


def _arrow_batches(
    file: LabFile, paths: Mapping[str, tuple[str, ...]], encoded: Sequence[str]
) -> Iterator[RawBatch]:
    with file.open() as stream:
        if file.suffix in PARQUET:
            names = list({keys[0]: None for keys in paths.values()})
            parquet = pq.ParquetFile(
                stream, read_dictionary=encoded, pre_buffer=False, buffer_size=2**20
            )
            batches = parquet.iter_batches(PARQUET_ROWS, columns=names, use_threads=False)
            ranges = _ranges(parquet)
        else:
            feather, ranges = pa.ipc.open_file(stream), {}
            batches = map(feather.get_batch, range(feather.num_record_batches))
        first = 0
        for batch in batches:
            rows = pa.arange(first, first + batch.num_rows).to_numpy()  # Arrow reuses its memory.
            for name, index in ranges.items():
                batch = batch.append_column(name, pa.array(index.start + index.step * rows))
            yield {name: jsonl.nested(batch, keys) for name, keys in paths.items()}, rows, {}
            first += batch.num_rows


def _csv_batches(file: LabFile, paths: Mapping[str, tuple[str, ...]]) -> Iterator[RawBatch]:
    rows = csv_rows(file)
    line, names = next(rows, (1, []))
    for (name,) in paths.values():
        if names.count(name) > 1:
            raise InputError("bad_format", file.line(line), f"has {name!r} twice. Rename one.")
    positions = {name: names.index(keys[0]) for name, keys in paths.items()}
    width = max((at for at, name in enumerate(names, 1) if name.strip()), default=0)
    if line == 1 and width > 1:
        read = yield from _whole_lines(file, len(names), positions)
        if read is None:
            return
        rows = itertools.dropwhile(lambda row: row[0] <= read, rows)
    while chunk := list(itertools.islice(rows, BATCH_ROWS)):
        ragged = {
            index: f"the row has {len(row)} fields and the header {width} (a stray or lost comma?)"
            for index, (_, row) in enumerate(chunk)
            if len(row) != width and (len(row) < width or "".join(row[width:]).strip())
        }
        cells = [[""] * width if i in ragged else row for i, (_, row) in enumerate(chunk)]
        stored = {name: pa.array([row[at] for row in cells]) for name, at in positions.items()}
        yield stored, np.array([number for number, _ in chunk]), ragged


def _whole_lines(
    file: LabFile, width: int, positions: Mapping[str, int]
) -> Generator[RawBatch, None, int | None]:
    """The rows after a header on line 1, while each line is one. Returns where it stopped."""
    delimiter, used = "", sorted(set(positions.values()))
    blocks = itertools.chain(line_blocks(file), [(0, b"")])
    for (first, block), (_, following) in itertools.pairwise(blocks):
        if first == 1:
            head, _, block = block.partition(b"\n")
            if head.count(b'"') % 2 or b"\r" in head[:-1]:
                return 1
            default = "\t" if file.suffix == ".tsv" else ","
            first, delimiter = 2, delimited.delimiter_of(head.decode(errors="replace"), default)
        # Only the next line shows whether a quote in the last one goes on.
        next_line = following[: following.find(b"\n") + 1 or None]
        if (cells := delimited.whole_lines(block + next_line, delimiter, width, used)) is None:
            return first - 1
        count = len(cells[0]) - bool(next_line)
        stored = {name: cells[used.index(at)][:count] for name, at in positions.items()}
        if count:
            yield stored, np.arange(first, first + count), {}
    return None


def _jsonl_batches(file: LabFile, columns: Sequence[Column]) -> Iterator[RawBatch]:
    """JSON Lines has no header, so a column is missing if the first block of lines lacks it."""
    blocks = jsonl.batches(file, columns)
    with naming_foreign(file, READS):
        first = list(itertools.islice(blocks, 1))
    for index, (stored, places, unparsed) in enumerate(itertools.chain(first, blocks)):
        if index == 0 and len(unparsed) > len(places) / 2 and not header(file):
            _refuse_other_format(file)
            advice = "It is not JSON Lines: one object on each line, with no [ ] around them all."
            raise unread_format(file.name, READS, advice=advice)
        absent = [c for c in columns if index == 0 and stored[c.name].null_count == len(places)]
        if absent:
            _paths(file, header(file), absent)
        yield stored, places, unparsed


def _cell_faults(
    file: LabFile, places: NDArray[np.int64], column: Column, values: pa.Array, typed: pa.Array
) -> list[Fault]:
    rows = pc.indices_nonzero(pc.and_(values.is_valid(), typed.is_null()))
    if values.type == pa.string():
        comma = pc.index(pc.match_substring_regex(values, COMMA_NUMBER), True).as_py()
        if comma >= 0:
            raise comma_error(values[comma].as_py(), place(file, int(places[comma])))
    wanted = _WANTED[column.kind]
    return [
        Fault(row, column.name, f"{column.name} is {clipped(repr(value))}, which is not {wanted}")
        for row, value in zip(rows.to_pylist(), values.take(rows).to_pylist(), strict=True)
    ]
