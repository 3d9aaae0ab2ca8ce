"""Parquet files and Arrow streams that hold audio in a column: their groups of rows, and cells."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.reading.fields import lookup
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped, listed

_BATCH_BYTES = 2**24
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_MESSAGE, _END = b"\xff" * 4, b"\xff" * 4 + bytes(4)
"""How each message of an Arrow stream starts, and how the stream ends."""


class Group(NamedTuple):
    """Rows that are read together."""

    position: int
    """A row group's number, or the byte at which a stream's batch starts."""
    offset: int
    """What `cells` calls its first row."""
    rows: int
    size: int


class Stored(NamedTuple):
    schema: pa.Schema
    groups: list[Group]
    read: Callable[[str], pa.Table]
    """A table that has at least this column, or this field of a struct, if the file does."""

    def leaf(self, dotted: str) -> pa.Array | None:
        keys = [dotted] if dotted in self.schema.names else dotted.split(".")
        table = self.read(dotted)
        if keys[0] not in table.column_names:
            return None
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
            values = pc.struct_field(table[keys[0]], keys[1:]) if keys[1:] else table[keys[0]]
            return values.combine_chunks()
        return None


@contextlib.contextmanager
def opened(file: LabFile) -> Iterator[Stored]:
    """No audio is read, except from a stream in a bucket. Damage is an ArrowInvalid."""
    with file.open() as stream, damage_as_invalid():
        if file.suffix == ".arrow":
            data = pa.BufferReader(stream.read()) if file.storage else pa.memory_map(str(file.path))
            yield _stream(data.read_buffer())
            return
        parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)
        about = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        firsts = np.cumsum([0, *(each.num_rows for each in about)]).tolist()
        groups = [
            Group(n, firsts[n], each.num_rows, each.total_byte_size) for n, each in enumerate(about)
        ]
        yield Stored(
            parquet.schema_arrow, groups, lambda name: parquet.read([name], use_threads=False)
        )


@contextlib.contextmanager
def damage_as_invalid() -> Iterator[None]:
    """Arrow raises OSError for bad bytes too, and then without an errno."""
    try:
        yield
    except (pa.ArrowException, OSError, EOFError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise pa.ArrowInvalid(clipped(str(error).partition("\n")[0].strip())) from None


def _stream(data: pa.Buffer) -> Stored:
    if data.size < len(_END) or data[-len(_END) :].to_pybytes() != _END:
        raise pa.ArrowInvalid("the stream has no end")
    source = pa.BufferReader(data)
    reader = pa.ipc.open_stream(source)
    groups, batches, start = [], [], source.tell()
    for batch in reader:
        groups.append(Group(start, start, len(batch), source.tell() - start))
        batches.append(batch)
        start = source.tell()
    table = pa.Table.from_batches(batches, reader.schema)
    return Stored(reader.schema, groups, lambda name: table)


def cells(
    stream: IO[bytes], settings: Settings, group: int, offsets: list[int]
) -> Iterator[bytes | ClipError]:
    """Every column is read, since damage to any of them stops a loader."""
    done = 0
    try:
        with damage_as_invalid():
            (start, batches), values = batches_of(stream, group), pa.nulls(0)
            for offset in offsets:
                while offset >= start + len(values):
                    start += len(values)
                    if (batch := next(batches, None)) is None:
                        raise pa.ArrowInvalid("it has fewer rows than the footer says")
                    values = batch.column(audio_column("", batch.schema, settings))
                yield _audio(values[offset - start].as_py())
                done += 1
    except pa.ArrowInvalid as error:
        detail = f"the group of rows at {group} cannot be read ({error})"
        yield from (ClipError("corrupt_shard", detail) for _ in offsets[done:])


def batches_of(stream: IO[bytes], group: int) -> tuple[int, Iterator[pa.RecordBatch]]:
    """The offset of a group's first row, and its rows. Parquet comes a few megabytes at a time."""
    stream.seek(0)
    if stream.read(len(_MESSAGE)) == _MESSAGE:
        stream.seek(0)
        schema = pa.ipc.read_schema(pa.ipc.read_message(stream))
        stream.seek(group)
        return group, map(_valid, [pa.ipc.read_record_batch(pa.ipc.read_message(stream), schema)])
    parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)
    about = parquet.metadata.row_group(group)
    size = max(about.num_rows * _BATCH_BYTES // max(about.total_byte_size, _BATCH_BYTES), 1)
    first = sum(parquet.metadata.row_group(index).num_rows for index in range(group))
    return first, map(_valid, parquet.iter_batches(size, [group], use_threads=False))


def _valid(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # Reading does not notice text that is no longer UTF-8.
    return batch


def unreadable_rows(file: LabFile) -> Iterator[int]:
    with opened(file) as stored, file.open() as stream:
        first = 0
        for group in stored.groups:
            read = 0
            with contextlib.suppress(pa.ArrowInvalid), damage_as_invalid():
                read = sum(map(len, batches_of(stream, group.position)[1]))
            yield from range(first, first + group.rows) if read != group.rows else ()
            first += group.rows


def _audio(cell: bytes | dict[str, Any] | None) -> bytes | ClipError:
    data, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
    if data is not None:
        return data
    if path:
        detail = "it has a path and no bytes; `format: table` checks such rows"
        return ClipError("unsupported_source", detail)
    return ClipError("empty", "the row has no audio")


def first_cells(file: LabFile, stored: Stored, column: str) -> list[bytes] | None:
    """The bytes of a column in the first rows, or None if those cannot be read."""
    with contextlib.suppress(pa.ArrowInvalid), file.open() as stream, damage_as_invalid():
        for batch in batches_of(stream, stored.groups[0].position)[1]:
            found = map(_audio, batch[column][:8].to_pylist())
            return [data for data in found if isinstance(data, bytes)]
    return None


def holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and field.type in _BINARY for field in kind)
    return kind in _BINARY


def declared(schema: pa.Schema, kind: str) -> dict[str, Any]:
    """The columns that `datasets` recorded as of a kind, such as `Audio`, with their features."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {n: features[n] for n in schema.names if lookup(features.get(n), "_type") == kind}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def audio_columns(schema: pa.Schema) -> list[str]:
    """The columns that are declared as audio or, failing that, that may be."""
    others = {name for kind in ("Image", "Video", "Pdf") for name in declared(schema, kind)}
    names = [field.name for field in schema if holds_bytes(field.type) and field.name not in others]
    audio = declared(schema, "Audio").keys() or {"audio"}
    return [name for name in names if name in audio] or names


def audio_column(where: str, schema: pa.Schema, settings: Settings) -> str:
    named = settings.column("audio")
    if named in schema.names and holds_bytes(schema.field(named).type):
        return str(named)
    columns = audio_columns(schema)
    if len(columns) == 1 and named is None:
        return columns[0]
    if columns:
        message = f"has audio in {listed(columns)}. Name one, as in `columns: {{audio: NAME}}`."
    else:
        message = "has no column of embedded audio. For a column of paths, set `format: table`."
    raise InputError("missing_column", where, message)
