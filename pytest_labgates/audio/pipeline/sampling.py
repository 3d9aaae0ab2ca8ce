"""Draw a random sample of a manifest in one pass, holding little more than the sample.

Each row gets a random key, and the sample is the rows with the smallest keys, in their order. So
any first part of a sample is itself a sample, and neither depends on how the rows are batched.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import SKIPPED

_MOST_HELD_ROWS = 2**17


@dataclass(frozen=True)
class Draw:
    """`sample` has a `rank` from 0. `spares` has a row of each language and of each shard.

    A shard's spare is the row that reaches furthest into it, which shows whether it is short.
    """

    rows: int
    skipped: int
    sample: pa.Table
    spares: pa.Table


def draw(tables: Iterable[pa.Table], size: int, seed: int, sharded: bool) -> Draw:
    random, smallest = np.random.default_rng(seed), _Smallest(size)
    spares, shard_faults = [], []
    rows, skipped, held, limit = 0, 0, 0, _MOST_HELD_ROWS
    for table in tables:
        if table["code"].null_count < len(table):
            is_skipped, is_fault = clips.has_code(table, [SKIPPED]), table["row"].is_null()
            skipped += len(clips.positions(is_skipped))
            shard_faults.append(clips.plain(table.filter(is_fault)))
            table = table.filter(pc.invert(pc.or_(is_skipped, is_fault)))
        rows += len(table)
        smallest.offer(table, random.random(len(table)))
        spares.append(_spares(table, sharded))
        held += len(spares[-1])
        if held > limit:
            spares = [_spares(clips.joined(spares), sharded)]
            held, limit = len(spares[0]), len(spares[0]) + _MOST_HELD_ROWS
    spare_rows = clips.joined([_spares(clips.joined(spares), sharded), *shard_faults])
    return Draw(rows, skipped, smallest.ranked(), spare_rows)


class _Smallest:
    """The `size` rows with the smallest keys so far, and some that may yet be among them."""

    def __init__(self, size: int) -> None:
        self._size, self._cutoff, self._held = size, 1.0, 0
        self._parts: list[tuple[pa.Table, NDArray[np.float64]]] = []

    def offer(self, table: pa.Table, keys: NDArray[np.float64]) -> None:
        picks = np.flatnonzero(keys < self._cutoff)
        if len(picks) > self._size:
            picks = picks[np.argpartition(keys[picks], self._size - 1)[: self._size]]
        self._parts.append((clips.plain(table.take(picks)), keys[picks]))
        self._held += len(picks)
        if self._held > 1.5 * self._size:
            self._shrink()

    def _shrink(self) -> None:
        keys = np.concatenate([keys for _, keys in self._parts])
        self._cutoff = float(np.partition(keys, self._size)[self._size])
        for index, (table, keys) in enumerate(self._parts):
            self._parts[index] = table.filter(kept := keys < self._cutoff), keys[kept]
        self._held = self._size

    def ranked(self) -> pa.Table:
        if self._held > self._size:
            self._shrink()
        keys = np.concatenate([np.empty(0), *(keys for _, keys in self._parts)])
        ranks = np.empty(len(keys), np.int64)
        ranks[np.argsort(keys)] = np.arange(len(keys))
        return clips.replaced(clips.joined(table for table, _ in self._parts), rank=ranks)


def _spares(table: pa.Table, sharded: bool) -> pa.Table:
    """The last row of each language, and the last of those that end furthest in each shard."""
    if not len(table):
        return clips.plain(table)
    picks = _furthest(table["language"], np.zeros(len(table), np.int8))
    if sharded:
        ends = clips.numbers(table["offset"], 0) + clips.numbers(table["nbytes"], 0)
        if table["code"].null_count < len(table):
            ends[np.asarray(table["code"].is_valid())] = -1
        picks = np.union1d(picks, _furthest(table["shard"], ends))
    return clips.plain(table.take(np.sort(picks)))


def _furthest(column: pa.ChunkedArray, ends: NDArray[Any]) -> NDArray[np.intp]:
    """For each value but null, the last of its rows with the greatest end."""
    encoded = pc.dictionary_encode(column.combine_chunks())
    null = len(encoded.dictionary)
    labels = clips.numbers(encoded.indices, null)
    # A row that the next one outdoes is no candidate. In an ordered manifest that is nearly all.
    rows = np.flatnonzero(np.append((labels[1:] != labels[:-1]) | (ends[1:] < ends[:-1]), True))
    labels, ends = labels[rows].astype(np.intp), ends[rows].astype(np.int64)
    greatest, last = np.full((2, null + 1), -1)
    np.maximum.at(greatest, labels, ends)
    wins = ends == greatest[labels]
    last[labels[wins]] = rows[wins]
    found: NDArray[np.intp] = last[:null][last[:null] >= 0]
    return found
