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
    keys, aside = _Keys(size, seed), Spool(clips.SCHEMA)
    held: list[pa.Table] = []
    rows, held_rows, limit = 0, 0, _MOST_HELD_ROWS
    for table in tables:
        if table["code"].null_count < len(table):
            is_drawn = pc.or_(table["code"].is_null(), clips.has_code(table, CLIP_FAULTS))
            table, others = clips.split(table, pc.and_(is_drawn, table["row"].is_valid()))
            if len(others):
                aside.add(clips.plain(others))
        rows += len(table)
        table = clips.replaced(table, rank=keys.draw(len(table)))
        held.append(_needed(table, keys.cutoff, sharded))
        held_rows += len(held[-1])
        if held_rows > limit:
            held = [_needed(clips.joined(held), keys.cutoff, sharded)]
            held_rows, limit = len(held[0]), 3 * len(held[0]) // 2 + _MOST_HELD_ROWS
    table = clips.joined(held)
    sample = table.filter(clips.numbers(table["rank"]) < keys.cutoff)
    sample = clips.replaced(sample, rank=clips.numbers(sample["rank"]).argsort().argsort())
    ends = table.take(_furthest(table)) if sharded else table[:0]
    return Draw(rows, sample, clips.cleared(ends, True, "rank"), aside)


class _Keys:
    """Random keys. The `size` smallest of those drawn so far are the ones below `cutoff`."""

    def __init__(self, size: int, seed: int) -> None:
        self.cutoff = np.iinfo(np.int64).max
        self._size, self._random = size, np.random.default_rng(seed)
        self._smallest, self._buffer = np.empty(0, np.int64), np.empty(0)

    def draw(self, count: int) -> NDArray[np.int64]:
        """They last until the next call: fresh memory would cost as much as drawing them."""
        if len(self._buffer) < count:
            self._buffer = np.empty(count)
        # The bits of positive floats are in the order of their values.
        keys = self._random.random(out=self._buffer[:count]).view(np.int64)
        self._smallest = np.concatenate([self._smallest, keys[keys < self.cutoff]])
        if len(self._smallest) > self._size:
            self._smallest.partition(self._size)
            self._smallest, self.cutoff = self._smallest[: self._size], self._smallest[self._size]
        return keys


def _needed(table: pa.Table, cutoff: int, sharded: bool) -> pa.Table:
    """The rows that may yet be in the sample, or end a shard. `rank` holds their keys."""
    is_needed = clips.numbers(table["rank"]) < cutoff
    if sharded:
        is_needed[_furthest(table)] = True
    return clips.from_columns(clips.used_columns(table, np.flatnonzero(is_needed)))


def _furthest(table: pa.Table) -> NDArray[np.intp]:
    """Of each shard's rows that have no fault, the last of those that end furthest."""
    if table["code"].null_count < len(table):
        sound = np.flatnonzero(np.asarray(table["code"].is_null()))
        return sound[_furthest(table.select(["shard", "offset", "nbytes", "code"]).take(sound))]
    if not len(table):
        return np.empty(0, np.intp)
    ends = clips.numbers(pc.add(table["offset"], table["nbytes"]), 0)
    labels = clips.numbers(clips.encoded(table["shard"]).indices)
    # A row that the next one outdoes is no candidate. In an ordered manifest that is nearly all.
    is_candidate = (labels[1:] != labels[:-1]) | (ends[1:] < ends[:-1])
    rows = np.append(np.flatnonzero(is_candidate), len(table) - 1)
    rows = rows[np.lexsort((ends[rows], labels[rows]))]
    return np.sort(rows[np.diff(labels[rows], append=-2) != 0])
