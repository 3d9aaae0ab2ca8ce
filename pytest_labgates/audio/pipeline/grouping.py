"""Bring each shard's rows together, in whatever order they come, and cut them into tasks."""

from __future__ import annotations

import itertools
import os
import tempfile
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.audio import clips

RUN_ROWS = 2**18
"""The most rows that are held at once. A longer manifest is sorted through a temporary file."""
_BUCKETS = 256
_GROUP_ROWS = 2**14


class ByShard:
    """Add all the rows first, and then read them once."""

    def __init__(self) -> None:
        self._rows = self._held_rows = 0
        self._held: list[pa.Table] = []
        self._spill: IO[bytes] | None = None
        self._buckets: list[list[tuple[int, int]]] = [[] for _ in range(_BUCKETS)]
        """Where each part of a bucket starts in the spill, and its size."""

    def __len__(self) -> int:
        return self._rows

    def add(self, table: pa.Table) -> None:
        self._rows += len(table)
        for start in range(0, len(table), RUN_ROWS):
            self._held.append(clips.plain(table.slice(start, RUN_ROWS)))
            self._held_rows += len(self._held[-1])
            if self._held_rows >= RUN_ROWS:
                self._write_held()

    def tables(self) -> Iterator[pa.Table]:
        """Tables that are sorted by shard and never share one."""
        if self._spill is None:
            yield clips.sorted_by(clips.joined(self._held), "shard")
            return
        self._write_held()
        with self._spill as spill:
            for parts in filter(None, self._buckets):
                data = (os.pread(spill.fileno(), size, start) for start, size in parts)
                yield clips.sorted_by(clips.joined(map(clips.restored, data)), "shard")

    def _write_held(self) -> None:
        self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115
        run, self._held, self._held_rows = clips.joined(self._held), [], 0
        for bucket, part in _scattered(run):
            start = self._spill.tell()
            self._buckets[bucket].append((start, self._spill.write(clips.serialized(part, "lz4"))))
        self._spill.flush()


def _scattered(run: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    if not len(run):
        return
    shards = pc.dictionary_encode(run["shard"].combine_chunks().fill_null(""))
    hashes = [zlib.crc32(name.encode()) % _BUCKETS for name in shards.dictionary.to_pylist()]
    buckets = np.array(hashes, np.uint8)[np.asarray(shards.indices)]
    order = np.argsort(buckets, kind="stable")
    edges = np.searchsorted(buckets[order], np.arange(_BUCKETS + 1))
    for bucket, (start, stop) in enumerate(itertools.pairwise(edges)):
        if start < stop:
            yield bucket, clips.from_columns(clips.used_columns(run, order[start:stop]))


def whole_shards(table: pa.Table, most: int) -> Iterator[pa.Table]:
    """Runs of up to `most` shards. No shard is split."""
    starts = np.flatnonzero(clips.changes(table["shard"]))
    group = np.arange(len(starts)) // most + starts // _GROUP_ROWS
    return _cut(table, starts[np.diff(group, prepend=-1) > 0].tolist())


def by_bytes(table: pa.Table, size: int) -> Iterator[pa.Table]:
    """Stamped rows in runs of whole shards: a large one alone, and small ones up to `size`."""
    starts = np.flatnonzero(clips.changes(table["shard"]))
    sizes = clips.numbers(table["shard_bytes"], 0)[starts]
    opens = np.diff((np.cumsum(sizes) - sizes) // size, prepend=-1) > 0
    return _cut(table, starts[opens].tolist())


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
