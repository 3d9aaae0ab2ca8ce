"""The faults that show only across a corpus: a clip of another format, and a repeated example."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.audio import clips
from pytest_labgates.audio.hashing import Index, Keys, hashed
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.passes import Pass
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.verdicts.tally import Tally

Tables = Callable[[], Iterable[pa.Table]]
"""Gives the same examined rows each time."""

_FORMATS = {
    "sample_rate": ("rate", "found_rate", "the rate is {} Hz, and most clips have {}"),
    "channels": ("channels", "found_channels", "the channel count is {}, and most clips have {}"),
}
"""For a setting and its code: the row's own column, the clip's, and what to say of an odd one."""


def tallied(manifest: Manifest, workers: Workers, tables: Tables, is_sample: bool = False) -> Tally:
    """The tally of examined rows, with the faults that no clip shows by itself."""
    tally = Tally(manifest)
    if workers.known:
        tally.sound_clips = workers.known.artifact(tables())
    unset = [key for key in _FORMATS if getattr(manifest.settings, key) is None]
    usual = _usual_formats(unset, tables) if unset else {}
    for table in _with_repeats(manifest, workers, tables, is_sample):
        for key, value in usual.items():
            found, detail = _unbound(table, key), _FORMATS[key][2]
            odd = np.flatnonzero((found > 0) & (found != value)).tolist()
            table = clips.marked(table, {at: (key, detail.format(found[at], value)) for at in odd})
        tally.add(table)
    return tally


def copied_shards(manifest: Manifest, workers: Workers, ends: pa.Table) -> Iterator[pa.Table]:
    """The rows of the shards that are copies, given the located row that ends each shard.

    Only shards that end with the same clip are read any further.
    """
    examined = list(workers.examined([ends], len(ends)))
    if suspects := list(clips.counts(_identical(workers, examined.copy)["shard"])):
        listed = map(clips.plain, manifest.layout.read((), workers))
        rows = (table.filter(pc.field("shard").isin(suspects)) for table in listed)
        verdicts = Pass(manifest, workers, rows).examined()
        for table in _with_repeats(manifest, workers, verdicts.tables, is_sample=False):
            yield table.filter(clips.has_code(table, ["copied_shard"]))


def _usual_formats(keys: list[str], tables: Tables) -> dict[str, int]:
    votes = {key: Counter[int]() for key in keys}
    for table in tables():
        for key, counts in votes.items():
            found = _unbound(table, key)
            counts.update(found[(found > 0) & np.asarray(table["code"].is_null())].tolist())
    return {key: max(sorted(each), key=each.__getitem__) for key, each in votes.items() if each}


def _unbound(table: pa.Table, key: str) -> NDArray[np.int64]:
    """The rate or channels of each clip whose row does not state its own, and else 0."""
    own, found, _ = _FORMATS[key]
    values = table[found] if key == "channels" else pc.coalesce(table["resampled_to"], table[found])
    return np.where(table[own].is_null(), clips.numbers(values, 0), 0)


def _with_repeats(
    manifest: Manifest, workers: Workers, tables: Tables, is_sample: bool
) -> Iterator[pa.Table]:
    """With a fault in each row that has the name, bytes and labels of one in an earlier shard."""
    if not len(identical := _identical(workers, tables).sort_by("row")):
        yield from tables()
        return
    rows, unread = clips.split(identical, identical["code"].is_null())
    faults = {row["row"]: (row["code"], row["detail"]) for row in unread.to_pylist()}
    keys = _examples(_labelled(manifest, workers, rows), "digest", "label").tolist()
    firsts: dict[int, str] = {}
    places = zip(rows["row"].to_pylist(), rows["shard"].to_pylist(), keys, strict=True)
    copies = {
        row: (shard, first)
        for row, shard, key in places
        if (first := firsts.setdefault(key, shard)) != shard
    }
    shared, sizes = Counter(copies.values()), Counter[str]()
    for table in () if is_sample else tables():
        sizes.update(clips.counts(_named(table)["shard"]))
    for row, (shard, first) in copies.items():
        if shared[shard, first] == sizes[shard] > 1:
            faults[row] = "copied_shard", f"all its clips are those of {first}"
        else:
            faults[row] = "duplicate", f"{first} has a clip of the same name and bytes"
    for table in tables():
        numbered = enumerate(table["row"].to_pylist())
        yield clips.marked(table, {at: faults[row] for at, row in numbered if row in faults})


def _identical(workers: Workers, tables: Tables) -> pa.Table:
    """The rows whose name and bytes occur in several shards, and any that could not be compared.

    Only those that are alike in name, size and first bytes have all their bytes read.
    """
    examples = Index()
    for table in tables():
        examples.add(_examples(_named(table)))
    if not (alike := examples.repeated()):
        return clips.joined([])
    rows = clips.joined(t.filter(alike.has(_examples(t))) for t in map(_named, tables()))
    rows = clips.joined(workers.digested([_in_several_shards(rows)]))
    rows, unread = clips.split(rows, rows["code"].is_null())
    return clips.joined([_in_several_shards(rows, "digest"), unread])


def _named(table: pa.Table) -> pa.Table:
    """The sound rows whose clips lie in shards. A loose file's name is its own alone."""
    is_named = clips.numbers(table["example"], 0) > 0
    return clips.split(table, is_named & np.asarray(table["code"].is_null()))[0]


def _examples(table: pa.Table, *more: str) -> Keys:
    return hashed(*table.select(["example", "nbytes", "start", "duration", *more]).columns)


def _in_several_shards(rows: pa.Table, *more: str) -> pa.Table:
    """Repeats within one shard are for the gate that reads no audio."""
    keys = _examples(rows, *more)
    pairs = pa.table({"key": keys, "shard": rows["shard"]}).group_by(["key", "shard"]).aggregate([])
    found, shards = np.unique(clips.numbers(pairs["key"]), return_counts=True)
    return rows.filter(np.isin(keys, found[shards > 1]))


def _labelled(manifest: Manifest, workers: Workers, rows: pa.Table) -> pa.Table:
    is_wanted = pc.field("row").isin(rows["row"].combine_chunks())
    with workers.on_a_sample():
        listed = (table.select(["row", "label"]) for table in manifest.layout.examples(workers))
        found = pa.concat_tables(table.filter(is_wanted) for table in listed)
    places = pc.index_in(rows["row"], found["row"].combine_chunks())
    return clips.replaced(rows, label=found["label"].take(places))
