"""Bring each shard's rows together, in whatever order they come, and cut them into tasks."""

from __future__ import annotations

import itertools
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.audio import clips

RUN_ROWS = 2**18
"""The most rows that are held at once. A longer manifest is sorted through a temporary file."""
_BUCKETS = 256
_GROUP_ROWS = 2**14


@contextmanager
def by_shard(tables: Iterable[pa.Table]) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """The number of rows, and tables that are sorted by shard and never share one."""
    runs = _runs(tables)
    first = next(runs)
    if len(first) < RUN_ROWS:
        yield len(first), iter([sorted_by_shard(first)])
        return
    runs = itertools.chain([first], runs)
    del first
    with tempfile.TemporaryFile() as spill:
        buckets: list[list[int]] = [[] for _ in range(_BUCKETS)]
        total, count = 0, itertools.count()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_file(spill, clips.SCHEMA, options=options) as writer:
            for run in runs:
                total += len(run)
                for bucket, batch in _scattered(run):
                    writer.write_batch(batch)
                    buckets[bucket].append(next(count))
        reader = pa.ipc.open_file(spill)
        gathered = (pa.Table.from_batches(map(reader.get_batch, each)) for each in buckets if each)
        yield total, map(sorted_by_shard, gathered)


def sorted_by_shard(table: pa.Table) -> pa.Table:
    return clips.sorted_by(table, "shard")


def _runs(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, rows = [], 0
    slices = (each.slice(at, RUN_ROWS) for each in tables for at in range(0, len(each), RUN_ROWS))
    for table in slices:
        held.append(clips.plain(table))
        rows += len(table)
        if rows >= RUN_ROWS:
            run, held, rows = clips.joined(held), [], 0
            yield run
    yield clips.joined(held)


def _scattered(run: pa.Table) -> Iterator[tuple[int, pa.RecordBatch]]:
    if not len(run):
        return
    shards = pc.dictionary_encode(run["shard"].combine_chunks().fill_null(""))
    hashes = [zlib.crc32(name.encode()) % _BUCKETS for name in shards.dictionary.to_pylist()]
    buckets = np.array(hashes, np.uint8)[np.asarray(shards.indices)]
    order = np.argsort(buckets, kind="stable")
    edges = np.searchsorted(buckets[order], np.arange(_BUCKETS + 1))
    for bucket, (start, stop) in enumerate(itertools.pairwise(edges)):
        if start < stop:
            yield from ((bucket, batch) for batch in run.take(order[start:stop]).to_batches())


def whole_shards(table: pa.Table, most: int) -> Iterator[pa.Table]:
    """Runs of up to `most` shards. No shard is split."""
    starts = np.flatnonzero(clips.changes(table["shard"]))
    group = np.arange(len(starts)) // most + starts // _GROUP_ROWS
    return _cut(table, starts[np.diff(group, prepend=-1) > 0].tolist())


def chunks(
    table: pa.Table, storage: clips.Storage, rows: int, size: int, packed: int
) -> Iterator[pa.Table]:
    """Located rows in runs of about `rows` rows or `size` bytes, whichever is less.

    The segments of one clip stay together, and so does a row group. Small shards share a run of
    up to `packed` rows.
    """
    is_new = clips.changes(table["shard"], table["offset"])
    weights = np.where(is_new, np.clip(clips.numbers(table["nbytes"]), size // rows, size), 0)
    before = np.cumsum(weights) - weights
    opens = np.arange(len(table)) == 0 if storage == "files" else clips.changes(table["shard"])
    within_shard = before - np.maximum.accumulate(np.where(opens, before, 0))
    if storage == "embedded":
        is_new = clips.changes(table["shard"], table["position"])
    starts = np.flatnonzero(is_new)
    fills = np.diff(within_shard[starts] // size, prepend=0) != 0
    edges = [*starts[opens[starts] | fills].tolist(), len(table)]
    return _cut(table, _packed(edges, np.append(before, weights.sum()), packed, size))


def _packed(edges: list[int], before: NDArray[np.int64], rows: int, size: int) -> list[int]:
    """The starts that are left when neighbouring runs are joined, up to `rows` and `size`."""
    starts: list[int] = []
    for start, stop in itertools.pairwise(edges):
        if not starts or stop - starts[-1] > rows or before[stop] - before[starts[-1]] > size:
            starts.append(start)
    return starts


def _cut(table: pa.Table, starts: list[int]) -> Iterator[pa.Table]:
    for start, stop in itertools.pairwise([*starts, len(table)]):
        yield table[start:stop]
