"""An Arrow table that grows in flat memory."""

from __future__ import annotations

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HELD_ROWS = 2**16
"""More rows than this wait in a temporary Parquet file."""


class Spool:
    """Add all the rows first, and then read them as often as needed.

    It can be an artifact, and can be pickled for other processes of this machine.
    """

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self._rows = 0
        self._held: list[pa.Table] = []
        self._held_rows = 0
        self._path: str | None = None
        self._removal: weakref.finalize[[str], Spool] | None = None
        self._writer: pq.ParquetWriter | None = None

    def __len__(self) -> int:
        return self._rows

    def add(self, table: pa.Table) -> None:
        if not len(table):
            return
        self._held.append(table.cast(self.schema))
        self._rows += len(table)
        self._held_rows += len(table)
        if self._held_rows >= HELD_ROWS:
            self._write_held()

    def tables(self) -> Iterator[pa.Table]:
        """The rows in order, in tables of a bounded size."""
        self._close()
        if self._path:
            with pq.ParquetFile(self._path, pre_buffer=False) as file:
                yield from map(pa.table, file.iter_batches(HELD_ROWS, use_threads=False))
        if self._held:
            self._held = [pa.concat_tables(self._held).combine_chunks()]
            yield self._held[0]

    def save(self, path: Path) -> None:
        """Write the rows as Parquet, in which dictionary columns read back as plain ones."""
        with _parquet_writer(path, self.schema, store_schema=False) as writer:
            for table in self.tables():
                writer.write_table(table)

    def _write_held(self) -> None:
        if self._path is None:
            descriptor, path = tempfile.mkstemp(prefix="labgates-", suffix=".parquet")
            os.close(descriptor)
            self._path, self._removal = path, weakref.finalize(self, _remove, path)
            self._writer = _parquet_writer(path, self.schema, write_statistics=False)
        if self._writer is None:
            raise RuntimeError("rows were added to a spool that has been read")
        self._writer.write_table(pa.concat_tables(self._held).combine_chunks())
        self._held, self._held_rows = [], 0

    def _close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def __getstate__(self) -> dict[str, Any]:
        """Copies share the file, which then lasts as long as the run's temporary folder."""
        self._close()
        if self._removal is not None:
            self._removal.detach()
        # Without `take`, a slice would be pickled with the whole of its parent.
        held = [table.take(np.arange(len(table))) for table in self._held]
        return vars(self) | {"_removal": None, "_held": held}


def _parquet_writer(path: str | Path, schema: pa.Schema, **options: bool) -> pq.ParquetWriter:
    """Row numbers are all distinct, so a dictionary of them would cost half the time."""
    return pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        use_dictionary=[f.name for f in schema if not pa.types.is_primitive(f.type)],
        column_encoding={f.name: "DELTA_BINARY_PACKED" for f in schema if f.type == pa.int64()},
        **options,
    )


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
