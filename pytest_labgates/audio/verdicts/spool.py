"""Rows for an artifact. They wait on disk as Parquet, because every row of a corpus may be bad."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pytest_labgates.audio import clips

MAX_TABLE_ROWS = 2**20
"""The most rows that are sorted and handed over as a table."""
HELD_ROWS = 2**16

COLUMNS = ("row", "code", "shard", "member", "detail", "file", "line")
_STOPS_LOADER = pa.field("stops_loader", pa.bool_())
_NUMBERS = ("row", "line")
_TEXT = [name for name in COLUMNS if name not in _NUMBERS]
_PLAIN = pa.schema([clips.SCHEMA.field(name) for name in COLUMNS]).append(_STOPS_LOADER)
_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
_ENCODED = pa.schema({f.name: _DICTIONARY if f.name in _TEXT else f.type for f in _PLAIN})


class Spool:
    """Add all the rows first, and then read them as often as needed."""

    def __init__(self) -> None:
        self.rows = 0
        self._held: list[pa.Table] = []
        self._held_rows = 0
        self._file: IO[bytes] | None = None
        self._writer: pq.ParquetWriter | None = None

    def add(self, rows: pa.Table, stops_loader: bool = False) -> None:
        if not len(rows):
            return
        table = pa.table({name: _encoded(rows, name) for name in COLUMNS})
        flags = pa.array(np.full(len(rows), stops_loader))
        self._held.append(table.append_column(_STOPS_LOADER, flags))
        self.rows += len(rows)
        self._held_rows += len(rows)
        if self._held_rows >= HELD_ROWS:
            self._write()

    def artifact(self) -> pa.Table | IO[bytes]:
        """A table in the order of the rows or, if there are too many, the Parquet file itself."""
        file = self._finished()
        if file and self.rows > MAX_TABLE_ROWS:
            return file
        return pa.concat_tables([_PLAIN.empty_table(), *self]).sort_by("row")

    def __iter__(self) -> Iterator[pa.Table]:
        if file := self._finished():
            batches = pq.ParquetFile(file, pre_buffer=False).iter_batches(use_threads=False)
            return map(pa.table, batches)
        return (table.cast(_PLAIN) for table in self._held)

    def _write(self) -> None:
        if self._writer is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._writer = pq.ParquetWriter(
                self._file,
                _ENCODED,
                compression="zstd",
                use_dictionary=_TEXT,
                column_encoding=dict.fromkeys(_NUMBERS, "DELTA_BINARY_PACKED"),
                write_statistics=False,
                store_schema=False,
            )
        self._writer.write_table(pa.concat_tables(self._held).combine_chunks())
        self._held, self._held_rows = [], 0

    def _finished(self) -> IO[bytes] | None:
        if self._writer and self._writer.is_open:
            if self._held:
                self._write()
            self._writer.close()
        return self._file


def _encoded(rows: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
    column = rows[name]
    if name in _NUMBERS:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), _DICTIONARY)
    encoded = clips.encoded(column)
    if encoded.dictionary.null_count:  # Parquet takes no null inside a dictionary.
        encoded = pc.dictionary_encode(encoded.dictionary_decode())
    return encoded.cast(_DICTIONARY)
