"""JSON Lines as columns, a block at a time.

Arrow's reader is fast, but it rejects a block for one torn line and gives nulls for a field that
is nested or spelled otherwise. Wherever it does either, the block is read again line by line.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from pytest_labgates.core.reading.columns import TYPES, Column
from pytest_labgates.core.reading.fields import lookup
from pytest_labgates.core.reading.files import EXACT_FLOATS, LabFile, line_blocks, parse_record

_STORED_AS = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def batches(
    file: LabFile, columns: Sequence[Column]
) -> Iterator[tuple[Mapping[str, pa.Array], NDArray[np.int64], Mapping[int, str]]]:
    """For each block: its columns as stored, its line numbers, and the rows that are not JSON."""
    for first, block in line_blocks(file):
        line_count = _record_lines(block)
        stored = _with_arrow(block, columns) if line_count else None
        if stored and len(stored[columns[0].name]) == line_count:
            yield stored, np.arange(first, first + line_count), {}
            continue
        lines = {n: line for n, line in enumerate(block.split(b"\n"), first) if line.strip()}
        if lines:
            records = [parse_record(line) for line in lines.values()]
            torn = {
                row: "the line is not a JSON object" for row, r in enumerate(records) if r is None
            }
            stored = {column.name: _by_line(records, column) for column in columns}
            yield stored, np.fromiter(lines, np.int64), torn


def nested(batch: pa.RecordBatch, keys: Sequence[str]) -> pa.Array:
    """The column that `keys` lead to, through struct columns."""
    values = batch.column(keys[0])
    return pc.struct_field(values, list(keys[1:])) if keys[1:] else values


def _record_lines(block: bytes) -> int:
    """The number of lines if each after the first opens a record, else 0.

    Two records on one line and a blank line would leave Arrow's count right and numbers wrong.
    NumPy finds the line ends several times as fast as `bytes.count`.
    """
    data = np.frombuffer(block, np.uint8)
    openings = data[1:][np.flatnonzero(data[:-1] == ord("\n"))]
    return len(openings) + 1 if np.all(openings == ord("{")) else 0


def _with_arrow(block: bytes, columns: Sequence[Column]) -> dict[str, pa.Array] | None:
    """The block's columns, if every line is laid out like the first."""
    sample = parse_record(block[: block.find(b"\n") + 1 or None])
    if sample is None:
        return None
    layout = _layout(sample, block, columns)
    if layout is None:
        return None
    paths, schema = layout
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowException:
        return None
    batch = table.combine_chunks().to_batches()[0]
    stored = {name: nested(batch, keys) for name, keys in paths.items()}
    if any(values.null_count for values in stored.values()):
        return None
    if any(_rounded(stored[c.name]) for c in columns if c.name in stored and c.kind != "float"):
        return None
    return {c.name: stored.get(c.name, pa.nulls(batch.num_rows, TYPES[c.kind])) for c in columns}


def _layout(
    sample: dict[str, Any], block: bytes, columns: Sequence[Column]
) -> tuple[dict[str, tuple[str, ...]], pa.Schema] | None:
    """The keys that lead to each column, and their types, if the first line tells them all."""
    paths = {}
    tree: dict[str, Any] = {}
    for column in columns:
        keys = column.locate_in(sample)
        if keys is None:
            if _mentioned(block, column):
                return None
            continue
        *parents, leaf = keys
        record, branch = sample, tree
        for key in parents:
            record, branch = record[key], branch.setdefault(key, {})
        stored_as = _STORED_AS.get(type(record[leaf]))
        if stored_as is None:
            return None
        if column.kind == "float" and stored_as == pa.int64():
            stored_as = pa.float64()
        branch[leaf] = stored_as
        paths[column.name] = keys
    return (paths, pa.schema(_struct(tree))) if paths else None


def _rounded(values: pa.Array) -> bool:
    """Whether Arrow may have lost digits by reading a number as a float."""
    return bool(values.type == pa.float64() and pc.max(pc.abs(values)).as_py() >= EXACT_FLOATS)


def _mentioned(block: bytes, column: Column) -> bool:
    """Whether a later line may have a field that the first line lacks."""
    return any(name.rpartition(".")[2].encode() + b'"' in block for name in column.candidates)


def _struct(tree: Mapping[str, Any]) -> pa.StructType:
    return pa.struct({key: _struct(v) if isinstance(v, dict) else v for key, v in tree.items()})


def _by_line(records: Sequence[dict[str, Any] | None], column: Column) -> pa.Array:
    """One field of each record. Mixed types become text, which every kind can be read from."""
    values = [_field(record, column.candidates) for record in records]
    if len({type(value) for value in values if value is not None}) <= 1:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeEncodeError):
            pass
    return pa.array([_as_text(value) for value in values], pa.string())


def _field(record: dict[str, Any] | None, candidates: Sequence[str]) -> Any:
    for name in candidates:
        if (value := lookup(record, name)) is not None:
            return value
    return None


def _as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass").decode(errors="replace")
    return None if value is None else json.dumps(value)
