"""The table of clips into which every layout is read, and which every check fills in."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.core.reading.tables import ARROW
from pytest_labgates.core.spool import Spool

Storage = Literal["offsets", "members", "files", "embedded"]
"""Where a row's audio is: a range of a shard, a member of a tar, a file, or a cell of a table."""

SCHEMA = pa.schema(
    {
        # From the manifest. With no `row`, the fault in `code` belongs to the shard as a whole.
        "row": pa.int64(),
        "file": pa.string(),  # The manifest file that has the row.
        "line": pa.int64(),  # Its line there from 1 or, in a file with no lines, its row from 0.
        "shard": pa.string(),
        "member": pa.string(),
        "offset": pa.int64(),
        "nbytes": pa.int64(),
        "position": pa.int64(),  # The row's place among its shard's, or its row group.
        "language": pa.string(),
        "duration": pa.float64(),
        "start": pa.float64(),  # Where `duration` begins, if the row is a segment of its clip.
        "length": pa.float64(),  # How long the whole clip should be.
        "rate": pa.int64(),  # What the row itself declares, which binds its clip.
        "channels": pa.int64(),
        "frames": pa.int64(),
        "resampled_to": pa.int64(),  # The rate that the loader makes of it, if another.
        "label": pa.uint64(),  # A digest of what tells two examples on one clip apart.
        # From the checks.
        "rank": pa.int64(),  # The row's place in a random sample.
        "shard_bytes": pa.int64(),
        "shard_version": pa.string(),  # Its ETag, or its mtime and ctime.
        "seconds": pa.float64(),  # Null until the clip has been examined.
        "found_rate": pa.int64(),
        "found_channels": pa.int64(),
        "trait": pa.string(),  # What is notable about a sound clip.
        "example": pa.uint64(),  # A digest of its name in its shard and its first bytes.
        "digest": pa.uint64(),  # Of all its bytes, if it was decoded or that was asked for.
        "read_at": pa.int64(),  # The Unix time of a verdict that an earlier pass gave.
        "code": pa.string(),
        "detail": pa.string(),
    }
)

_TYPES = {field.name: field.type for field in SCHEMA}

OWN = "own:"
"""Prefixes the columns that a lab's own gate asked for, which follow those of the schema."""

_SHARED_NULLS = 2**18
_shared_nulls = functools.cache(functools.partial(pa.nulls, _SHARED_NULLS))


def _nulls(size: int, kind: pa.DataType) -> pa.Array:
    """Most columns of most tables are null, so they share their memory."""
    return _shared_nulls(kind).slice(0, size) if size <= _SHARED_NULLS else pa.nulls(size, kind)


def from_columns(columns: Mapping[str, pa.Array]) -> pa.Table:
    """Absent columns are null. Text may stay dictionary-encoded until `plain` is called."""
    size = len(next(iter(columns.values())))
    nulls = {kind: _nulls(size, kind) for kind in set(_TYPES.values())}
    return pa.table({name: nulls[kind] for name, kind in _TYPES.items()} | dict(columns))


def from_rows(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Only the keys that occur are looked up, and any that the schema lacks is ignored."""
    keys = {"shard"}.union(*rows).intersection(_TYPES)
    return from_columns(
        {key: pa.array([row.get(key) for row in rows], _TYPES[key]) for key in keys}
    )


def widened(narrow: pa.Table) -> pa.Table:
    """A table of clips from one that has only its used columns."""
    return from_columns(dict(zip(narrow.column_names, narrow.columns, strict=True)))


def plain(clips: pa.Table) -> pa.Table:
    return clips if clips.schema == SCHEMA else from_columns(used_columns(clips))


def used_columns(clips: pa.Table, rows: Any = None) -> dict[str, pa.Array | pa.ChunkedArray]:
    """The schema's columns that are not all null, and always `row`: whole, or at these rows."""
    columns = {}
    rows = pa.array(rows) if isinstance(rows, np.ndarray) else rows
    for (name, kind), column in zip(_TYPES.items(), clips.columns, strict=False):
        if name == "row" or column.null_count < len(column):
            chosen = column if rows is None else _in_one(column).take(rows)
            columns[name] = chosen if chosen.type == kind else chosen.cast(kind)
    return columns


def sorted_by(clips: pa.Table, *names: str) -> pa.Table:
    order = pc.sort_indices(clips, [(name, "ascending") for name in names])
    if np.array_equal(order, np.arange(len(clips))):
        return clips
    return from_columns(used_columns(clips, order))


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([SCHEMA.empty_table(), *tables]).combine_chunks()


def spooled(tables: Iterable[pa.Table]) -> Spool:
    spool = Spool(SCHEMA)
    for table in tables:
        spool.add(table)
    return spool


def serialized(clips: pa.Table, compression: str | None = None) -> bytes:
    """Only the used columns. A pickle would have the null ones too, and all of a slice's parent."""
    narrow, sink = pa.table(used_columns(clips)), pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, narrow.schema, options=options) as writer:
        writer.write_table(narrow)
    data: bytes = sink.getvalue().to_pybytes()
    return data


def restored(data: bytes) -> pa.Table:
    return widened(pa.ipc.open_stream(data).read_all())


def replaced(clips: pa.Table, **columns: Any) -> pa.Table:
    for name, values in columns.items():
        field = SCHEMA.field(name)
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, field.type)
        clips = clips.set_column(SCHEMA.get_field_index(name), field, values)
    return clips


def coalesced(clips: pa.Table, **columns: pa.Array) -> pa.Table:
    """With these values where the columns are still null."""
    given = {name: values.cast(_TYPES[name]) for name, values in columns.items()}
    for name in (name for name in given if clips[name].null_count < len(clips)):
        given[name] = pc.coalesce(clips[name], given[name])
    return replaced(clips, **given)


def marked(clips: pa.Table, faults: Mapping[int, tuple[str, str]]) -> pa.Table:
    """With a code and a detail at each of these positions. A row keeps its first fault."""
    clips = filled_in(clips, "code", {row: code for row, (code, _) in faults.items()})
    return filled_in(clips, "detail", {row: detail for row, (_, detail) in faults.items()})


def filled_in(clips: pa.Table, name: str, texts: Mapping[int, str | None]) -> pa.Table:
    """With these texts at these positions of a column, where it is still null."""
    if not texts:
        return clips
    picks = np.full(len(clips), -1)
    picks[list(texts)] = np.arange(len(texts))
    given = pa.array(texts.values(), pa.string()).take(pa.array(picks, mask=picks < 0))
    return coalesced(clips, **{name: given})


def all_marked(clips: pa.Table, code: str, detail: str) -> pa.Table:
    """With this fault in every row, in place of any other. It is left dictionary-encoded."""
    zeros = np.zeros(len(clips), np.int32)
    for name, text in {"code": code, "detail": detail}.items():
        column = pa.DictionaryArray.from_arrays(zeros, pa.array([text]), safe=False)
        clips = clips.set_column(SCHEMA.get_field_index(name), name, column)
    return clips


def split(clips: pa.Table, mask: Any) -> tuple[pa.Table, pa.Table]:
    """The rows where a mask is true, and the others. If they are all alike, none is copied."""
    mask = np.asarray(mask)
    if mask.all():
        return clips, clips.slice(0, 0)
    if not mask.any():
        return clips.slice(0, 0), clips
    return clips.filter(mask), clips.filter(~mask)


def cleared(clips: pa.Table, mask: Any, *names: str) -> pa.Table:
    """With these columns null where the mask is true."""
    return replaced(clips, **{name: pc.if_else(mask, None, clips[name]) for name in names})


def pending(clips: pa.Table) -> NDArray[np.bool_]:
    """Which rows have no verdict yet."""
    return np.asarray(pc.and_(clips["code"].is_null(), clips["seconds"].is_null()))


def _in_one(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` copies even a single chunk."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def encoded(column: pa.ChunkedArray) -> pa.DictionaryArray:
    values = _in_one(column)
    return values if pa.types.is_dictionary(values.type) else values.dictionary_encode()


def labelled(column: pa.ChunkedArray) -> tuple[NDArray[Any], list[str | None]]:
    """A number for each row, and the text that each number stands for."""
    if column.null_count == len(column):
        return np.zeros(len(column), np.int32), [None]
    values = encoded(column)
    texts = values.dictionary.to_pylist()
    return numbers(values.indices, len(texts)), [*texts, None]


def counts(column: pa.ChunkedArray, null: str = "") -> Counter[str]:
    """How often each text occurs."""
    labels, texts = labelled(column)
    found: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(labels).tolist(), strict=False):
        found[text or null] += count
    return +found


def by_value(clips: pa.Table, name: str) -> Iterator[tuple[str, pa.Table]]:
    """The rows that have each value of a column, but null."""
    if clips[name].null_count < len(clips):
        labels, values = labelled(clips[name])
        for label, value in enumerate(values):
            if value is not None and (has_value := labels == label).any():
                yield value, split(clips, has_value)[0]


def lines(clips: pa.Table) -> pa.ChunkedArray:
    """Where each row stands in its manifest: `a.jsonl:12`, `a.parquet row 11`, or null."""
    files = clips["file"].cast(pa.string())
    has_rows = pc.match_substring_regex(files, f"(?i)({'|'.join(ARROW)})$")
    between = pc.if_else(has_rows, " row ", ":")
    return pc.binary_join_element_wise(files, clips["line"].cast(pa.string()), between)


def places(clips: pa.Table) -> pa.ChunkedArray:
    """Each row's line, or else its member or file."""
    shard, member = (clips[name].cast(pa.string()) for name in ("shard", "member"))
    return pc.coalesce(lines(clips), pc.binary_join_element_wise(shard, member, ":"), shard)


def numbers(column: pa.Array | pa.ChunkedArray, null: float = -1) -> NDArray[Any]:
    values: NDArray[Any] = np.asarray(column.fill_null(null) if column.null_count else column)
    return values


def positions(mask: pa.Array | pa.ChunkedArray) -> list[int]:
    """Where a mask is true. Null is false."""
    return np.flatnonzero(numbers(mask, False)).tolist()


def has_code(clips: pa.Table, codes: Iterable[str]) -> pa.ChunkedArray:
    if clips["code"].null_count == len(clips):
        return clips["code"].is_valid()
    return pc.is_in(clips["code"], pa.array(list(codes), pa.string()))


def changes(*columns: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
    """Whether each row differs from the one before it. Two nulls are equal."""
    differs: NDArray[np.bool_] = np.arange(len(columns[0])) == 0
    for column in columns:
        if column.null_count < len(column):
            after, before = column[1:], column[:-1]
            one_is_null = pc.xor(after.is_null(), before.is_null())
            differs[1:] |= np.asarray(pc.coalesce(pc.not_equal(after, before), one_is_null))
    return differs


def field_faults(
    name: str, values: pa.Array, required: bool, least: float = 0
) -> dict[int, tuple[str, str]]:
    """The rows in which a number is absent, not finite or out of range."""
    found = numbers(values, -1 if required else least)
    # The upper limit leaves room to add an offset to a size.
    if not len(found) or (found.min() >= least and found.max() < 2**62):
        return {}
    rows = np.flatnonzero(~((found >= least) & (found < 2**62)))
    return {
        row: ("bad_field", f"{name} is {'missing or not a number' if value is None else value}")
        for row, value in zip(rows.tolist(), values.take(rows).to_pylist(), strict=True)
    }
