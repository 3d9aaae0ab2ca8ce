"""The faults that show only across a corpus: an odd format, an unfinished copy, a repeat."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import TRAITS
from pytest_labgates.audio.hashing import Index, Keys, hashed
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.passes import Pass
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.verdicts.tally import Tally
from pytest_labgates.core.statistics import share_at_least

Tables = Callable[[], Iterable[pa.Table]]
"""Gives the same examined rows each time."""
Rule = Callable[[pa.Table], dict[int, tuple[str, str]]]
"""Gives the position, code and detail of each row of a table that breaks it."""

_FORMATS = {
    "sample_rate": ("rate", "found_rate", "the rate is {} Hz, and most clips have {}"),
    "channels": ("channels", "found_channels", "the channel count is {}, and most clips have {}"),
}
"""For a setting and its code: the row's own column, the clip's, and what to say of an odd one."""

_BLOCK_BY_CHANCE, _RISK = 1 / 512, 0.01
"""How often at most padding starts at a block, and the risk of taking that for lost samples."""
_LEAST_COPIES, _LEAST_SAMPLED_COPIES = 11, 100
"""Fewer copies of a clip may be one example with several labels, or a sample's bad luck."""


def tallied(manifest: Manifest, workers: Workers, tables: Tables, is_sample: bool = False) -> Tally:
    """The tally of examined rows, with the faults that no clip shows by itself."""
    tally, depth = Tally(manifest), workers.job.depth
    if workers.known:
        tally.sound_clips = workers.known.artifact(tables())
    rules = [_other_format(key, tables) for key in _FORMATS if not getattr(manifest.settings, key)]
    if depth != "headers":
        traits = sum((clips.counts(table["trait"]) for table in tables()), Counter[str]())
        rules += [_unfinished_copies(traits), _wrong_scale(traits, tables)]
    if depth == "decode":
        rules.append(_placeholders(tables, _LEAST_SAMPLED_COPIES if is_sample else _LEAST_COPIES))
    for table in _with_repeats(manifest, workers, tables, is_sample):
        for rule in filter(None, rules):
            table = clips.marked(table, rule(table))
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


def _other_format(key: str, tables: Tables) -> Rule | None:
    """Finds the clips whose rate or channels are not those of most clips."""
    votes = Counter[int]()
    for table in tables():
        found = _unbound(table, key)
        votes.update(found[(found > 0) & np.asarray(table["code"].is_null())].tolist())
    if len(votes) < 2:
        return None
    usual, detail = max(sorted(votes), key=votes.__getitem__), _FORMATS[key][2]

    def rule(table: pa.Table) -> dict[int, tuple[str, str]]:
        found = _unbound(table, key)
        odd = np.flatnonzero((found > 0) & (found != usual)).tolist()
        return {at: (key, detail.format(found[at], usual)) for at in odd}

    return rule


def _unfinished_copies(traits: Counter[str]) -> Rule | None:
    """Finds the WAVs whose zeros start at a block, unless so many are padded that some would."""
    cut = traits["zero_blocks"]
    if not cut or share_at_least(cut, cut + traits["padded"], _RISK) <= _BLOCK_BY_CHANCE:
        return None
    return _having("zero_blocks", "truncated", "as an interrupted copy has")


def _wrong_scale(traits: Counter[str], tables: Tables) -> Rule | None:
    """Finds the saturated clips, if most clips are. A few may be square waves."""
    if not traits["saturated"] or 2 * traits["saturated"] <= sum(map(len, tables())):
        return None
    return _having("saturated", "out_of_range", "as in most clips")


def _having(trait: str, code: str, remark: str) -> Rule:
    fault = code, f"{TRAITS[trait]}, {remark}"
    return lambda table: dict.fromkeys(clips.positions(pc.equal(table["trait"], trait)), fault)


def _placeholders(tables: Tables, least: int) -> Rule | None:
    """Finds the rows that have one and the same audio, if they are most of the sound rows."""
    # Such audio is the median of at least one table, so only the medians are counted.
    keys = (np.sort(_contents(table)[_is_heard(table)]) for table in tables())
    medians = np.unique([each[len(each) // 2] for each in keys if len(each)])
    copies, total = Counter[int](), 0
    for table in tables():
        found = _contents(table)[_is_heard(table)]
        copies.update(found[np.isin(found, medians)].tolist())
        total += len(found)
    key, count = max(copies.items(), key=lambda item: item[1], default=(0, 0))
    if count < least or 2 * count <= total:
        return None
    fault = "duplicate", f"{count:,} of {total:,} decoded clips have these very bytes"
    return lambda rows: dict.fromkeys(np.flatnonzero(_contents(rows) == key).tolist(), fault)


def _contents(table: pa.Table) -> Keys:
    return hashed(table["digest"], table["start"], table["seconds"])


def _is_heard(table: pa.Table) -> NDArray[np.bool_]:
    """Silent clips are alike by nature, and have a limit of their own."""
    is_silent = pc.equal(table["trait"], "silence").fill_null(False)
    return np.asarray(pc.and_not(table["code"].is_null(), is_silent))


def _unbound(table: pa.Table, key: str) -> NDArray[np.int64]:
    """The rate or channels of each clip whose row does not state its own, and else 0."""
    own, found, _ = _FORMATS[key]
    values = table[found] if key == "channels" else pc.coalesce(table["resampled_to"], table[found])
    return np.where(table[own].is_null(), clips.numbers(values, 0), 0)


def _with_repeats(
    manifest: Manifest, workers: Workers, tables: Tables, is_sample: bool
) -> Iterator[pa.Table]:
    """With a fault in each row that has the name, bytes and labels of an earlier one."""
    if not len(identical := _identical(workers, tables).sort_by("row")):
        yield from tables()
        return
    rows, unread = clips.split(identical, identical["code"].is_null())
    faults = {row["row"]: (row["code"], row["detail"]) for row in unread.to_pylist()}
    keys = _examples(_labelled(manifest, workers, rows), "digest", "label")
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    firsts, places, shards = firsts[kinds], _places(rows), rows["shard"].to_pylist()
    copies = {
        rows["row"][at].as_py(): (shards[at], shards[firsts[at]])
        for at in np.flatnonzero(places != places[firsts]).tolist()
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
    """The rows whose name and bytes occur in several places, and any that could not be compared.

    Only those that are alike in name and first bytes have all their bytes read.
    """
    examples = Index.of(_examples(_named(table)) for table in tables())
    if not (alike := examples.repeated()):
        return clips.joined([])
    rows = clips.joined(t.filter(alike.has(_examples(t))) for t in map(_named, tables()))
    rows = clips.joined(workers.digested([_in_several_places(rows)]))
    rows, unread = clips.split(rows, rows["code"].is_null())
    return clips.joined([_in_several_places(rows, "digest"), unread])


def _named(table: pa.Table) -> pa.Table:
    """The sound rows whose clips lie in shards. A loose file's name is its own alone."""
    is_named = clips.numbers(table["example"], 0) > 0
    return clips.split(table, is_named & np.asarray(table["code"].is_null()))[0]


def _examples(table: pa.Table, *more: str) -> Keys:
    return hashed(*table.select(["example", "start", "duration", *more]).columns)


def _in_several_places(rows: pa.Table, *more: str) -> pa.Table:
    """Rows that name the very same bytes are for the gate that reads no audio."""
    keys = _examples(rows, *more)
    pairs = np.unique(np.column_stack([keys, _places(rows)]), axis=0)
    found, places = np.unique(pairs[:, 0], return_counts=True)
    return rows.filter(np.isin(keys, found[places > 1]))


def _places(rows: pa.Table) -> Keys:
    return hashed(rows["shard"], rows["position"], rows["offset"])


def _labelled(manifest: Manifest, workers: Workers, rows: pa.Table) -> pa.Table:
    is_wanted = pc.field("row").isin(rows["row"].combine_chunks())
    with workers.on_a_sample():
        listed = (table.select(["row", "label"]) for table in manifest.layout.examples(workers))
        found = pa.concat_tables(table.filter(is_wanted) for table in listed)
    places = pc.index_in(rows["row"], found["row"].combine_chunks())
    return clips.replaced(rows, label=found["label"].take(places))
