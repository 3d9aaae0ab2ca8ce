"""Draw a random sample of a manifest in one pass, holding little more than the sample.

Each row gets a random key, and the sample is the rows with the smallest keys, in their order. So
any first part of a sample is itself a sample, and neither depends on how the rows are batched.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import CLIP_FAULTS
from pytest_labgates.core.spool import Spool

_MOST_HELD_ROWS = 2**17


@dataclass(frozen=True)
class Draw:
    """`sample` has a `rank` from 0. `ends` has the row that reaches furthest into each shard.

    That row shows whether its shard is missing or short, even if the sample has none of its rows.
    `aside` has the entries that no sample may miss or that are not to be drawn: whatever is already
    known to stop a loader, to be skipped or to be past checking. `rows` counts the others.
    """

    rows: int
    sample: pa.Table
    ends: pa.Table
    aside: Spool


def draw(tables: Iterable[pa.Table], size: int, seed: int, sharded: bool) -> Draw:
    random, smallest = np.random.default_rng(seed), _Smallest(size)
    ends: list[pa.Table] = []
    aside, keys = Spool(clips.SCHEMA), np.empty(0)
    rows, held, limit = 0, 0, _MOST_HELD_ROWS
    for table in tables:
        if table["code"].null_count < len(table):
            is_drawn = pc.or_(table["code"].is_null(), clips.has_code(table, CLIP_FAULTS))
            table, others = clips.split(table, pc.and_(is_drawn, table["row"].is_valid()))
            if len(others):
                aside.add(clips.plain(others))
        rows += len(table)
        # Fresh memory for each batch would cost as much as drawing the keys.
        keys = keys if len(keys) >= len(table) else np.empty(len(table))
        smallest.offer(table, random.random(out=keys[: len(table)]))
        if sharded:
            ends.append(_furthest(table))
            held += len(ends[-1])
        if held > limit:
            ends = [_furthest(clips.joined(ends))]
            held, limit = len(ends[0]), len(ends[0]) + _MOST_HELD_ROWS
    return Draw(rows, smallest.ranked(), _furthest(clips.joined(ends)), aside)


class _Smallest:
    """The `size` rows with the smallest keys so far, and some that may yet be among them."""

    def __init__(self, size: int) -> None:
        self._size, self._cutoff, self._held = size, 1.0, 0
        self._parts: list[tuple[pa.Table, NDArray[np.float64]]] = []

    def offer(self, table: pa.Table, keys: NDArray[np.float64]) -> None:
        picks = np.flatnonzero(keys < self._cutoff)
        if len(picks) > self._size:
            picks = picks[np.argpartition(keys[picks], self._size - 1)[: self._size]]
        self._parts.append((pa.table(clips.used_columns(table, picks)), keys[picks]))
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
        sample = clips.joined(clips.widened(table) for table, _ in self._parts)
        return clips.replaced(sample, rank=ranks)


def _furthest(table: pa.Table) -> pa.Table:
    """Of each shard's rows that have no fault, the last of those that end furthest."""
    if table["code"].null_count < len(table):
        table = table.filter(table["code"].is_null())
    if not len(table):
        return clips.SCHEMA.empty_table()
    ends = clips.numbers(pc.add(table["offset"], table["nbytes"]), 0)
    labels = clips.numbers(clips.encoded(table["shard"]).indices)
    # A row that the next one outdoes is no candidate. In an ordered manifest that is nearly all.
    is_candidate = (labels[1:] != labels[:-1]) | (ends[1:] < ends[:-1])
    rows = np.append(np.flatnonzero(is_candidate), len(table) - 1)
    rows = rows[np.lexsort((ends[rows], labels[rows]))]
    is_last = np.diff(labels[rows], append=-2) != 0
    return clips.from_columns(clips.used_columns(table, np.sort(rows[is_last])))
