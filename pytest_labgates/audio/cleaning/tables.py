"""Copy a table without some rows, in its own format, and with every other column as it was."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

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

Rows = NDArray[np.int64]

_BATCH_BYTES = 2**26


@dataclass(frozen=True)
class Repath:
    """Replaces each path in the first of `columns` that a row has."""

    columns: Sequence[str]
    rename: Callable[[str], str]

    def value(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.value(each) for each in stored]
        return self.rename(stored) if isinstance(stored, str) and stored.strip() else stored

    def record(self, record: dict[str, Any]) -> bool:
        """Change a JSON object, and say whether it is different now."""
        name = next((name for name in self.columns if lookup(record, name) is not None), None)
        if name is None:
            return False
        *parents, leaf = locate(record, name) or ()
        for key in parents:
            record = record[key]
        stored = record[leaf]
        record[leaf] = self.value(stored)
        return bool(record[leaf] != stored)


Located = list[tuple[tuple[str, ...], Repath]]


def _found(repaths: Sequence[Repath], shape: Any) -> Located:
    """Those whose column a table has, each with the keys that lead to it."""
    keyed = ((Column("", "text", tuple(each.columns)).locate_in(shape), each) for each in repaths)
    return [(keys, repath) for keys, repath in keyed if keys]


def copy_table(
    file: LabFile, stream: IO[bytes], dropped: Collection[int], repaths: Sequence[Repath] = ()
) -> None:
    """`dropped` holds line numbers or, for Parquet and Feather, rows from 0."""
    if file.suffix in tables.PARQUET:
        _copy_parquet(file, stream, dropped, repaths)
    elif file.suffix in tables.ARROW:
        _copy_feather(file, stream, dropped, repaths)
    elif file.suffix in tables.CSV:
        stream.writelines(text.encode() for text in _csv_rows(file, dropped, repaths))
    else:
        lines = json_lines(file, dropped, lambda row: sum(each.record(row) for each in repaths) > 0)
        stream.writelines(line + b"\n" for line in lines)


def json_lines(
    file: LabFile, dropped: Collection[int], change: Callable[[dict[str, Any]], bool]
) -> Iterator[bytes]:
    """The lines that stay. One that `change` leaves alone keeps its very bytes."""
    for first, block in line_blocks(file):
        for number, line in enumerate(block.split(b"\n"), first):
            if number not in dropped and (record := parse_record(line)) is not None:
                yield as_json(record) if change(record) else line.removeprefix(codecs.BOM_UTF8)


def as_json(value: Any) -> bytes:
    # Half a surrogate pair cannot be UTF-8, and is written as JSON's own escape for it.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def _csv_rows(file: LabFile, dropped: Collection[int], repaths: Sequence[Repath]) -> Iterator[str]:
    """Rows are copied as text, because no one way of quoting suits every loader."""
    rows = _with_text(file)
    _, names, header = next(rows, (0, [], ""))
    yield header
    found = _found(repaths, dict.fromkeys(names))
    delimiter = max(",\t;", key=header.count)
    for number, cells, text in rows:
        if number in dropped:
            continue
        for keys, repath in found:
            text = _with_cell(text, cells, names.index(keys[0]), repath, delimiter)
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


def _with_cell(text: str, cells: list[str], at: int, repath: Repath, delimiter: str) -> str:
    stored, path = cells[at], repath.value(cells[at])
    cells[at] = path
    if path == stored:
        return text
    if text.count(stored) == 1 and not set(path + stored) & set(f'"\r\n{delimiter}'):
        return text.replace(stored, path)
    row = io.StringIO()
    writer = csv.writer(row, delimiter=delimiter, lineterminator="\n")
    writer.writerow(cells)
    return row.getvalue()


def _copy_parquet(
    file: LabFile, stream: IO[bytes], dropped: Collection[int], repaths: Sequence[Repath]
) -> None:
    """Row groups stay as they were, unless they are too large to hold."""
    with file.open() as original:
        parquet = pq.ParquetFile(original, pre_buffer=False, buffer_size=2**20)
        found, rows = _found(repaths, tables.header(file)), _in_order(dropped)
        first = 0
        with pq.ParquetWriter(stream, parquet.schema_arrow) as writer:
            for index in range(parquet.num_row_groups):
                group = parquet.metadata.row_group(index)
                rows_here = _between(rows, first, group.num_rows)
                first += group.num_rows
                if len(rows_here) == group.num_rows:
                    continue  # It may be damaged, so it is not read.
                size = group.num_rows * _BATCH_BYTES // max(group.total_byte_size, _BATCH_BYTES)
                batches = parquet.iter_batches(max(size, 1), [index], use_threads=False)
                for batch in _kept(batches, rows_here, found):
                    writer.write_batch(batch)


def _copy_feather(
    file: LabFile, stream: IO[bytes], dropped: Collection[int], repaths: Sequence[Repath]
) -> None:
    with file.open() as original:
        feather = pa.ipc.open_file(original)
        batches = map(feather.get_batch, range(feather.num_record_batches))
        found = _found(repaths, tables.header(file))
        with pa.ipc.new_file(stream, feather.schema) as writer:
            for batch in _kept(batches, _in_order(dropped), found):
                writer.write_batch(batch)


def _in_order(rows: Collection[int]) -> Rows:
    return np.sort(np.fromiter(rows, np.int64, len(rows)))


def _between(rows: Rows, first: int, count: int) -> Rows:
    """The rows that are among the `count` from `first` on, numbered from there."""
    start, stop = np.searchsorted(rows, [first, first + count])
    return rows[start:stop] - first


def _kept(
    batches: Iterator[pa.RecordBatch], dropped: Rows, found: Located
) -> Iterator[pa.RecordBatch]:
    first = 0
    for batch in batches:
        gone = _between(dropped, first, len(batch))
        first += len(batch)
        for keys, repath in found:
            at = batch.schema.get_field_index(keys[0])
            columns = batch.columns
            columns[at] = _repathed(columns[at], keys[1:], repath)
            batch = pa.record_batch(columns, schema=batch.schema)
        # Slices, because Arrow cannot filter the string views that Polars writes.
        runs = zip(np.append(0, gone + 1), np.append(gone, len(batch)), strict=True)
        slices = [batch[start:stop] for start, stop in runs if start < stop]
        yield from pa.Table.from_batches(slices, batch.schema).combine_chunks().to_batches()


def _repathed(values: pa.Array, keys: Sequence[str], repath: Repath) -> pa.Array:
    """`keys` lead to the paths, through structs."""
    if keys:
        fields = list(values.type)
        children = [
            _repathed(child, keys[1:], repath) if field.name == keys[0] else child
            for field, child in zip(fields, values.flatten(), strict=True)
        ]
        return pa.StructArray.from_arrays(children, fields=fields, mask=values.is_null())
    if pa.types.is_string_view(values.type):
        return _repathed(values.cast(pa.string()), keys, repath).cast(values.type)
    encoded = values if pa.types.is_dictionary(values.type) else values.dictionary_encode()
    distinct = encoded.dictionary
    paths = pa.array([repath.value(each) for each in distinct.to_pylist()], distinct.type)
    if encoded is values:
        return pa.DictionaryArray.from_arrays(values.indices, paths, ordered=values.type.ordered)
    return paths.take(encoded.indices)
