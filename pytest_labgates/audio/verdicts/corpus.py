"""The faults that show only across a corpus: a clip of another format, and a repeated example."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.hashing import Index, Keys, hashed
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.verdicts.tally import Tally

Tables = Callable[[], Iterable[pa.Table]]
"""Gives the same examined rows each time."""

_FORMATS = {
    "sample_rate": ("rate", "found_rate", "the rate is {} Hz, and most clips have {}"),
    "channels": ("channels", "found_channels", "the channel count is {}, and most clips have {}"),
}
"""For a setting and its code: the row's own column, the clip's, and what to say of an odd one."""


def tallied(manifest: Manifest, workers: Workers, tables: Tables) -> Tally:
    """The tally of examined rows, with the faults that no clip shows by itself."""
    votes = {key: Counter[int]() for key in _FORMATS if getattr(manifest.settings, key) is None}
    examples, sizes = Index(), Counter[str]()
    for table in tables():
        sound = clips.split(table, table["code"].is_null())[0]
        for key, counts in votes.items():
            counts.update(_unbound(sound, key).tolist())
            del counts[0]
        named = _named(sound)
        examples.add(_examples(named))
        sizes.update(clips.counts(named["shard"]))
    usual = {key: max(sorted(each), key=each.__getitem__) for key, each in votes.items() if each}
    repeats = _repeats(manifest, workers, tables, examples.repeated(), sizes)

    tally = Tally(manifest)
    if workers.known:
        tally.sound_clips = workers.known.artifact(tables())
    for table in tables():
        if repeats:
            rows = enumerate(table["row"].to_pylist())
            table = clips.marked(table, {at: repeats[row] for at, row in rows if row in repeats})
        for key, value in usual.items():
            found = _unbound(table, key)
            odd = np.flatnonzero((found > 0) & (found != value)).tolist()
            table = clips.marked(
                table, {at: (key, _FORMATS[key][2].format(found[at], value)) for at in odd}
            )
        tally.add(table)
    return tally


def _unbound(table: pa.Table, key: str) -> np.typing.NDArray[np.int64]:
    """The rate or channels of each clip whose row does not state its own, and else 0."""
    own, found, _ = _FORMATS[key]
    values = table[found] if key == "channels" else pc.coalesce(table["resampled_to"], table[found])
    return np.where(table[own].is_null(), clips.numbers(values, 0), 0)


def _named(table: pa.Table) -> pa.Table:
    """The sound rows whose clips have a name in a shard. A loose file's name is its own alone."""
    is_named = clips.numbers(table["example"], 0) > 0
    return clips.split(table, is_named & np.asarray(table["code"].is_null()))[0]


def _examples(table: pa.Table, *more: str) -> Keys:
    return hashed(*table.select(["example", "nbytes", "start", "duration", *more]).columns)


def _repeats(
    manifest: Manifest, workers: Workers, tables: Tables, alike: Index, sizes: Counter[str]
) -> dict[int, tuple[str, str]]:
    """The fault of each row that repeats one of another shard. `sizes` has each shard's rows.

    Only the rows that are `alike` in name, size and first bytes have all their bytes and their
    labels read.
    """
    if not alike:
        return {}
    named = map(_named, tables())
    rows = _in_several_shards(clips.joined(t.filter(alike.has(_examples(t))) for t in named))
    rows = clips.joined(workers.digested([rows]))
    rows, unread = clips.split(rows, rows["code"].is_null())
    faults = {row["row"]: (row["code"], row["detail"]) for row in unread.to_pylist()}
    rows = _labelled(manifest, workers, _in_several_shards(rows, "digest").sort_by("row"))
    firsts: dict[int, str] = {}
    copies = []
    keys, shards = _examples(rows, "digest", "label").tolist(), rows["shard"].to_pylist()
    for row, key, shard in zip(rows["row"].to_pylist(), keys, shards, strict=True):
        if (first := firsts.setdefault(key, shard)) != shard:
            copies.append((row, shard, first))
    shared = Counter((shard, first) for _, shard, first in copies)
    return faults | {
        row: ("copied_shard", f"all its clips are those of {first}")
        if shared[shard, first] == sizes[shard] > 1
        else ("duplicate", f"{first} has a clip of the same name and bytes")
        for row, shard, first in copies
    }


def _labelled(manifest: Manifest, workers: Workers, rows: pa.Table) -> pa.Table:
    if not len(rows):
        return rows
    is_wanted = pc.field("row").isin(rows["row"].combine_chunks())
    with workers.on_a_sample():
        listed = (table.select(["row", "label"]) for table in manifest.layout.examples(workers))
        found = pa.concat_tables(table.filter(is_wanted) for table in listed)
    places = pc.index_in(rows["row"], found["row"].combine_chunks())
    return clips.replaced(rows, label=found["label"].take(places))


def _in_several_shards(rows: pa.Table, *more: str) -> pa.Table:
    """Repeats within one shard are for the gate that reads no audio."""
    keys = _examples(rows, *more)
    pairs = pa.table({"key": keys, "shard": rows["shard"]}).group_by(["key", "shard"]).aggregate([])
    found, shards = np.unique(clips.numbers(pairs["key"]), return_counts=True)
    return rows.filter(np.isin(keys, found[shards > 1]))
