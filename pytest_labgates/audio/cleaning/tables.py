"""Copy a table without some rows, in its own format, and with every other column as it was."""

from __future__ import annotations

import codecs
import csv
import functools
import io
import itertools
import json
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.fields import locate, lookup
from pytest_labgates.core.reading.files import (
    ENCODING,
    LabFile,
    csv_rows,
    line_blocks,
    parse_record,
)

Rename = Callable[[str], str]
Renames = Mapping[Column, Rename]
"""The columns of paths, each with what makes a path of the copy from a stored one."""

_BATCH_BYTES = 2**26


def copy_table(
    file: LabFile,
    stream: IO[bytes],
    dropped: Container[int],
    renames: Renames,
    has_header: bool = True,
) -> None:
    """`dropped` holds line numbers or, for Parquet and Arrow, rows from 0."""
    if file.suffix in tables.ARROW:
        _copy_arrow(file, stream, dropped, renames)
    elif file.suffix in tables.CSV:
        stream.writelines(text.encode() for text in _csv_rows(file, dropped, renames, has_header))
    else:
        lines = json_lines(file, dropped, functools.partial(_rename_in_record, renames))
        stream.writelines(line + b"\n" for line in lines)


def _renamed(stored: Any, rename: Rename, keys: Sequence[str] = ()) -> Any:
    """`keys` lead to the path, or to a list of paths, through records."""
    if keys:
        return stored and stored | {keys[0]: _renamed(stored[keys[0]], rename, keys[1:])}
    if isinstance(stored, list):
        return [_renamed(each, rename) for each in stored]
    return rename(stored) if isinstance(stored, str) and stored.strip() else stored


def _located(file: LabFile, renames: Renames) -> dict[tuple[str, ...], Rename]:
    """The renames whose column a table has, by the keys that lead to it."""
    shape = tables.header(file) if renames else {}
    return {keys: each for column, each in renames.items() if (keys := column.locate_in(shape))}


def _rename_in_record(renames: Renames, record: dict[str, Any]) -> bool:
    """Change a JSON object, and say whether it is different now."""
    before = dict(record)
    for column, rename in renames.items():
        filled = (name for name in column.candidates if lookup(record, name) is not None)
        if keys := next((locate(record, name) for name in filled), None):
            record.update(_renamed(record, rename, keys))
    return record != before


def json_lines(
    file: LabFile, dropped: Container[int], change: Callable[[dict[str, Any]], bool]
) -> Iterator[bytes]:
    """The lines that stay. One that `change` leaves alone keeps its very bytes."""
    for first, block in line_blocks(file):
        for number, line in enumerate(block.split(b"\n"), first):
            if number not in dropped and (record := parse_record(line)) is not None:
                yield as_json(record) if change(record) else line.removeprefix(codecs.BOM_UTF8)


def as_json(value: Any) -> bytes:
    # Half a surrogate pair cannot be UTF-8, and is written as JSON's own escape for it.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def _csv_rows(
    file: LabFile, dropped: Container[int], renames: Renames, has_header: bool
) -> Iterator[str]:
    """Rows are copied as text, because no one way of quoting suits every loader."""
    rows = _with_text(file)
    _, names, header = first = next(rows, (0, [], ""))
    if has_header:
        yield header
    found = _located(file, renames)
    delimiter = max(",\t;", key=header.count)
    for number, cells, text in rows if has_header else itertools.chain([first], rows):
        if number in dropped:
            continue
        for keys, rename in found.items():
            text = _with_cell(text, cells, names.index(keys[0]), rename, delimiter)
        yield text


def _with_text(file: LabFile) -> Iterator[tuple[int, list[str], str]]:
    """Each row with its first line's number, its cells, and the text up to the next row."""
    with file.open() as stream, io.TextIOWrapper(stream, ENCODING, newline="") as lines:
        read = 0
        rows = itertools.chain(csv_rows(file), [(0, [])])
        for (number, cells), (following, _) in itertools.pairwise(rows):
            stop = following - 1 - read if following else None
            yield number, cells, "".join(itertools.islice(lines, number - 1 - read, stop))
            read = following - 1


def _with_cell(text: str, cells: list[str], at: int, rename: Rename, delimiter: str) -> str:
    stored, path = cells[at], _renamed(cells[at], rename)
    cells[at] = path
    if path == stored:
        return text
    if text.count(stored) == 1 and not set(path + stored) & set(f'"\r\n{delimiter}'):
        return text.replace(stored, path)
    row = io.StringIO()
    writer = csv.writer(row, delimiter=delimiter, lineterminator="\n")
    writer.writerow(cells)
    return row.getvalue()


def _copy_arrow(
    file: LabFile, stream: IO[bytes], dropped: Container[int], renames: Renames
) -> None:
    """Parquet, Feather, or an Arrow stream as `save_to_disk` writes it."""
    found = _located(file, renames)
    with file.open() as original:
        is_feather = original.read(6) == b"ARROW1"
        original.seek(0)
        if file.suffix in tables.PARQUET:
            parquet = pq.ParquetFile(original, pre_buffer=False, buffer_size=2**20)
            batches = _parquet_batches(parquet, dropped)
            writer = pq.ParquetWriter(stream, parquet.schema_arrow)
        elif is_feather:
            feather = pa.ipc.open_file(original)
            batches = _numbered(map(feather.get_batch, range(feather.num_record_batches)))
            writer = pa.ipc.new_file(stream, feather.schema)
        else:
            reader = pa.ipc.open_stream(original)
            batches, writer = _numbered(reader), pa.ipc.new_stream(stream, reader.schema)
        with writer:
            for first, batch in batches:
                for keys, rename in found.items():
                    at = batch.schema.get_field_index(keys[0])
                    paths = _renamed_column(batch.column(at), keys[1:], rename)
                    batch = batch.set_column(at, batch.schema.field(at), paths)
                if kept := _without(batch, first, dropped):
                    writer.write_table(kept)


def _numbered(
    batches: Iterable[pa.RecordBatch], first: int = 0
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each batch with the number of its first row."""
    for batch in batches:
        yield first, batch
        first += len(batch)


def _parquet_batches(
    parquet: pq.ParquetFile, dropped: Container[int]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """A batch for each row group, unless it is too large to hold.

    A group that keeps no row may be damaged, so it is not read.
    """
    first = 0
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        if any(row not in dropped for row in range(first, first + group.num_rows)):
            size = group.num_rows * _BATCH_BYTES // max(group.total_byte_size, _BATCH_BYTES)
            batches = parquet.iter_batches(max(size, 1), [index], use_threads=False)
            yield from _numbered(batches, first)
        first += group.num_rows


def _without(batch: pa.RecordBatch, first: int, dropped: Container[int]) -> pa.Table:
    """By slices, because Arrow cannot filter the string views that Polars writes."""
    gone = [row - first for row in filter(dropped.__contains__, range(first, first + len(batch)))]
    runs = itertools.pairwise([-1, *gone, len(batch)])
    slices = [batch[after + 1 : before] for after, before in runs if after + 1 < before]
    return pa.Table.from_batches(slices, batch.schema).combine_chunks()


def _renamed_column(values: pa.Array, keys: Sequence[str], rename: Rename) -> pa.Array:
    """A plain column is renamed once for each distinct path, as it may have far more rows."""
    if values.type.num_fields or pa.types.is_string_view(values.type):
        return pa.array([_renamed(each, rename, keys) for each in values.to_pylist()], values.type)
    encoded = values.dictionary_encode()
    paths = pa.array(_renamed(encoded.dictionary.to_pylist(), rename), encoded.dictionary.type)
    return pa.DictionaryArray.from_arrays(encoded.indices, paths).cast(values.type)
