"""`audio.disjoint`: no clip, and if asked no speaker, is also in the subjects of `disjoint_from`.

This subject's keys go into an index, past which the other's rows stream. Only the rows that share a
key are kept, on disk, and are then compared by their stretches of time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import UNJUDGED, WHOLE_SHARD
from pytest_labgates.audio.hashing import Index, Keys, hashed
from pytest_labgates.audio.layouts import labels, recognising
from pytest_labgates.audio.manifest import Manifest, open_manifest
from pytest_labgates.audio.passes import Pass
from pytest_labgates.audio.pipeline.grouping import ByShard
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.settings import LOSSLESS_TOLERANCE_S
from pytest_labgates.audio.verdicts.faults import Faults
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.spool import Spool
from pytest_labgates.core.text import counted, listed
from pytest_labgates.core.verdict import Measurement

_EXTENSION = rf"(?i)\.({'|'.join(end[1:] for end in sorted(recognising.AUDIO_EXTENSIONS))})$"


@dataclass(frozen=True, kw_only=True)
class DisjointEvidence:
    """Evidence of audio.disjoint."""

    rows: Count
    compared_with: dict[str, Count]
    """The rows of each other subject."""
    shared: dict[str, Count]
    """The rows that are shared, by what showed it: `content`, `name` or `speaker`."""


def check_disjoint(manifest: Manifest, executor: Executor) -> Measurement[DisjointEvidence]:
    """Of the other subjects, only the clips that have the size of one of this one's are read."""
    own = _Corpus(manifest, executor)
    contents = clips.spooled(own.digested())
    sizes = Index.of(hashed(table["nbytes"]) for table in contents.tables())
    faults, told = Faults(manifest.name, manifest.layout.storage == "files"), Index()
    shared: Counter[str] = Counter()
    others = {name: _sibling(manifest, name, executor) for name in manifest.settings.disjoint_from}
    for name, other in others.items():
        for way, found in _ways(own, other, contents, sizes):
            for table in found.tables():
                places = hashed(table["file"], table["line"], table["shard"], table["offset"])
                table = table.filter(~told.has(places))
                told.add(places)
                shared += Counter({way: len(table)})
                said = f"it has the {way} of ", table["detail"], f" in {name}"
                code = "shared_speaker" if way == "speaker" else "shared_clip"
                detail = pc.binary_join_element_wise(*said, "")
                faults.add(clips.replaced(table, code=[code] * len(table), detail=detail))
    findings = faults.findings()
    for name, corpus in {manifest.name: own, **others}.items():
        if corpus.unread or not corpus.rows:
            what = f"{corpus.unread} cannot be read" if corpus.unread else "it has no rows"
            message = f"cannot be compared in full, since {what}. See its audio.manifest."
            findings.extend([Finding.inconclusive("blocked", name, message, whole=True)])
    sound = max(own.rows - shared.total(), 0)
    compared = {name: other.rows for name, other in others.items()}
    return Measurement(
        f"{sound:,} of {counted(own.rows, 'row')} share nothing with {listed(others)}",
        DisjointEvidence(rows=own.rows, compared_with=compared, shared=dict(shared)),
        findings,
        faults.artifacts(),
        sound=sound,
    )


class _Corpus:
    """A subject, and what has been seen of it."""

    def __init__(self, manifest: Manifest, executor: Executor) -> None:
        self.manifest, self.executor = manifest, executor
        self.rows = 0
        self.unread: str | None = None

    def located(self) -> Iterator[pa.Table]:
        workers = Workers(self.executor, self.manifest.job("headers"))
        return self._sound(Pass(self.manifest, workers).located(), counts=True)

    def digested(self, tables: Iterable[pa.Table] | None = None) -> Iterator[pa.Table]:
        """Every row, or those of `tables`, with the `digest` of all its clip's bytes."""
        workers = Workers(self.executor, self.manifest.job("checksums", complete=False))
        located = Pass(self.manifest, workers, tables).located()
        return self._sound(workers.digested(located), counts=tables is None)

    def _sound(self, tables: Iterable[pa.Table], counts: bool) -> Iterator[pa.Table]:
        """The sound rows. A clip that is missing cannot be trained on, but a shard may return."""
        for table in tables:
            lost = table.filter(clips.has_code(table, [*UNJUDGED, *WHOLE_SHARD]))
            for row in lost.slice(0, 1).to_pylist():
                self.unread = self.unread or row["shard"] or row["file"]
            sound, _ = clips.split(table, table["code"].is_null())
            self.rows += len(sound) if counts else 0
            yield clips.plain(sound)

    def speakers(self) -> Iterator[pa.Table]:
        found = False
        for table in self.manifest.layout.labels(self.executor):
            if labels.SPEAKER in table.column_names:
                table = table.filter(
                    pc.and_(table[labels.SPEAKER].is_valid(), table["row"].is_valid())
                )
                found |= bool(len(table))
                timeless = dict.fromkeys(("start", "duration"), pa.nulls(len(table), pa.float64()))
                yield clips.replaced(
                    clips.plain(table), digest=hashed(table[labels.SPEAKER]), **timeless
                )
        if not found:
            message = (
                "names no speakers. Set `columns: {speaker: NAME}`, or drop `disjoint_speakers`."
            )
            raise InputError("bad_setting", self.manifest.name, message)


def _sibling(manifest: Manifest, name: str, executor: Executor) -> _Corpus:
    siblings = manifest.lab.siblings
    if name not in siblings:
        message = f"is no audio subject. Correct `disjoint_from`, to one of: {listed(siblings)}."
        raise InputError("bad_setting", name, message)
    return _Corpus(open_manifest(manifest.lab, siblings[name]), executor)


def _ways(
    own: _Corpus, other: _Corpus, contents: Spool, sizes: Index
) -> Iterator[tuple[str, Spool]]:
    """This subject's shared rows, each with the place of its twin in `detail`, by each way."""
    own_names = clips.spooled(map(_by_name, contents.tables()))
    names = Index.of(map(_digests, own_names.tables()))
    has_sizes = "embedded" not in (own.manifest.layout.storage, other.manifest.layout.storage)
    namesakes, alike = Spool(clips.SCHEMA), Spool(clips.SCHEMA)
    for table in other.located():
        named = _by_name(table)
        namesakes.add(named.filter(names.has(_digests(named))))
        alike.add(table.filter(sizes.has(hashed(table["nbytes"]))) if has_sizes else table)
    yield "content", _shared(contents, other.digested(alike.tables()))
    # Where most names recur with other bytes, they are numbers that start again in each split.
    if 2 * len(by_name := _shared(own_names, namesakes.tables())) <= min(own.rows, other.rows):
        yield "name", by_name
    if own.manifest.settings.disjoint_speakers:
        yield "speaker", _shared(clips.spooled(own.speakers()), other.speakers())


def _by_name(table: pa.Table) -> pa.Table:
    """With the digest of each clip's id, member or path, whatever its audio's extension."""
    is_file = pc.equal(table["nbytes"], table["shard_bytes"])
    names = pc.coalesce(table["member"], pc.if_else(is_file, table["shard"], None))
    keys = hashed(pc.replace_substring_regex(names, _EXTENSION, ""))
    return clips.replaced(table, digest=keys).filter(names.is_valid())


def _shared(own: Spool, others: Iterable[pa.Table]) -> Spool:
    """The rows of `own` that have the `digest` of another row, and overlap it in time.

    Both pass through one sort, for which the digest stands in for the shard.
    """
    keys, met, together = Index.of(map(_digests, own.tables())), Index(), ByShard()
    for table in others:
        table = table.filter(keys.has(_digests(table)))
        stretches = hashed(table["digest"], table["start"], table["duration"])
        table = table.take(np.unique(stretches, return_index=True)[1])
        met.add(_digests(table))
        together.add(
            clips.replaced(
                table, shard=table["digest"].cast(pa.string()), detail=clips.places(table)
            )
        )
    for table in own.tables():
        table = table.filter(met.has(_digests(table)))
        together.add(
            clips.replaced(table, shard=table["digest"].cast(pa.string()), trait=table["shard"])
        )
    return clips.spooled(map(_overlapping, together.tables()))


def _overlapping(table: pa.Table) -> pa.Table:
    """Each own row that overlaps one of the others, which are those with a `detail`."""
    others, own = clips.split(table, table["detail"].is_valid())
    found: dict[int, int] = {}
    starts, ends = _times(others)
    order = np.lexsort((starts, keys := _digests(others)))
    own_keys, (own_starts, own_ends) = _digests(own), _times(own)
    firsts, stops = (np.searchsorted(keys[order], own_keys, side) for side in ("left", "right"))
    for row, (first, stop) in enumerate(zip(firsts.tolist(), stops.tolist(), strict=True)):
        near = order[first:stop]
        common = np.minimum(ends[near], own_ends[row]) - np.maximum(starts[near], own_starts[row])
        if common.max() > LOSSLESS_TOLERANCE_S:
            found[row] = near[common.argmax()]
    own = own.take(pa.array(found, pa.int64()))
    twins = others["detail"].take(pa.array(found.values(), pa.int64()))
    return clips.replaced(own, shard=own["trait"], detail=twins)


def _times(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """A row that is no segment takes all of its clip."""
    ends = pc.add(table["start"], table["duration"])
    return clips.numbers(table["start"], 0), clips.numbers(ends, np.inf)


def _digests(table: pa.Table) -> Keys:
    return clips.numbers(table["digest"], 0)
