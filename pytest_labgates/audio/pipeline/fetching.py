"""Fetch each clip's bytes: in turn from a quick disk, and else many at once.

Threads only read. Every decoder runs on the main thread, so that a crash has one clip to blame.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import Data
from pytest_labgates.audio.containers.verdict import judge
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.storage.session import IN_FLIGHT, Call
from pytest_labgates.audio.storage.shard import NEAR_BYTES, Range, Shard, Stream, Window
from pytest_labgates.audio.storage.sources import MAX_CLIP_BYTES
from pytest_labgates.audio.storage.tar import BLOCK

HEAD_BYTES = 1024
_RUN_BYTES = 2**22
_FEWEST_REQUESTS, _MOST_REQUESTS = 4, 16
"""Of a run. Short runs put more in flight, and each costs one more request."""
_BYTES_IN_FLIGHT = {"headers": 2**29, "checksums": 2**26, "decode": 2**26}
"""Of clips. Most formats have only their two ends read for `headers`."""


class Clip(NamedTuple):
    """Bytes that one row names, or several rows that are segments of it."""

    row: int
    """The position in its table of the first such row."""
    shard: str
    offset: int
    size: int
    group: int
    """Its row group, if it lies in a table."""


@dataclass(frozen=True)
class Clips:
    """The fields of `Clip` as columns. A scan of headers needs no `Clip` for most."""

    rows: list[int]
    shards: list[str]
    offsets: list[int]
    sizes: list[int]
    groups: list[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, i: int) -> Clip:
        return Clip(self.rows[i], self.shards[i], self.offsets[i], self.sizes[i], self.groups[i])


Source = Shard | bytes | ClipError
Indices = NDArray[np.intp]


def distinct_clips(table: pa.Table) -> tuple[Clips, Indices]:
    """The clips of the located rows that have no verdict yet, and which each row has, or -1."""
    is_pending = clips.pending(table)
    is_new = clips.changes(table["shard"], table["offset"], table["nbytes"], pa.array(is_pending))
    is_new &= is_pending
    rows = np.flatnonzero(is_new)
    labels, names = clips.labelled(table["shard"])
    shards = np.array(names, object)[labels[rows]]
    places = (clips.numbers(table[key], 0)[rows] for key in ("offset", "nbytes", "position"))
    which = np.where(is_pending, np.cumsum(is_new) - 1, -1)
    return Clips(rows.tolist(), shards.tolist(), *(each.tolist() for each in places)), which


def opened(clip: Clip, source: Source, whole: bool) -> tuple[bytes, bytes, Data]:
    """The block before the clip, where its tar header should be, its first bytes, and the clip."""
    if not isinstance(source, Shard):
        data = content(clip, source)
        return b"", data[:HEAD_BYTES], data
    _, _, offset, size, _ = clip
    read, before = source.read, BLOCK if offset >= BLOCK else 0
    if whole:
        block, data = read(offset - before, before) if before else b"", read(offset, size)
        return block, data[:HEAD_BYTES], data
    both = read(offset - before, before + (size if size < HEAD_BYTES else HEAD_BYTES))
    head = both[before:]
    return both[:before], head, Window(read, offset, size, head)


def content(clip: Clip, source: Source) -> bytes:
    """All the bytes of a clip that `sources` gave."""
    if isinstance(source, ClipError):
        raise ClipError(source.code, source.detail)
    return source if isinstance(source, bytes) else source.read(clip.offset, clip.size)


def sources(job: Job, wanted: Clips, indices: Iterable[int]) -> Iterator[tuple[Clip, Source]]:
    """Each of these clips with its bytes, or with the shard to read them from."""
    chosen = [wanted[index] for index in indices]
    return (_embedded if job.storage == "embedded" else _in_shards)(job, chosen)


def _in_shards(job: Job, wanted: Sequence[Clip]) -> Iterator[tuple[Clip, Shard]]:
    """Each clip with a shard from which reading it takes no waiting."""
    session, done = job.session, 0
    for name, group in itertools.groupby(wanted, operator.attrgetter("shard")):
        with Shard(job.session, name) as shard:
            for clip in group:
                if session.is_slow:
                    yield from _read_ahead(job, wanted[done:])
                    return
                yield clip, shard
                done += 1


def _read_ahead(job: Job, wanted: Sequence[Clip]) -> Iterator[tuple[Clip, Shard]]:
    budget = _BYTES_IN_FLIGHT[job.depth]
    calls = (
        Call(
            run[0].row,
            functools.partial(_read_run, job, run),
            sum(clip.size for clip in run) / budget,
        )
        for run in _runs(job, wanted)
    )
    for run, shard in job.session.overlapped(calls):
        with shard:
            yield from ((clip, shard) for clip in run)


def _first_range(job: Job, clip: Clip) -> Range:
    """What is sure to be read of a clip."""
    is_whole = job.depth != "headers" and clip.size <= MAX_CLIP_BYTES
    size = clip.size if is_whole else min(clip.size, HEAD_BYTES)
    return clip.offset - (BLOCK if clip.offset >= BLOCK else 0), clip.offset + size


def _runs(job: Job, wanted: Sequence[Clip]) -> Iterator[list[Clip]]:
    """Neighbours, for one thread to read in turn: the end of each with the start of the next."""
    most_requests = min(max(len(wanted) // IN_FLIGHT, _FEWEST_REQUESTS), _MOST_REQUESTS)
    run: list[Clip] = []
    requests = size = end = 0
    for clip in wanted:
        first = _first_range(job, clip)
        is_apart = first[0] - end > NEAR_BYTES
        is_full = size >= _RUN_BYTES or (is_apart and requests >= most_requests)
        if run and (is_full or clip.shard != run[0].shard):
            yield run
            run, requests, size = [], 0, 0
        requests += is_apart or not run
        run.append(clip)
        size, end = size + clip.size, first[1]
    if run:
        yield run


class _DecoderNeededError(Exception):
    """Ends a check on a thread, where no decoder may run. The whole clip has been read by then."""


def _stop() -> None:
    raise _DecoderNeededError


def _read_run(job: Job, run: list[Clip]) -> tuple[list[Clip], Shard]:
    """The run, with a shard that holds all the bytes that checking its clips will ask for.

    Only a clip's format says which those are for `headers`, so that check is run here once first.
    """
    path = run[0].shard if job.session.loose else ""
    with Shard(job.session, run[0].shard) as shard:
        shard.plan(sorted(_first_range(job, clip) for clip in run))
        for clip in run:
            with contextlib.suppress(ClipError, MemoryError, _DecoderNeededError):
                _, _, data = opened(clip, shard, whole=False)
                if job.depth == "headers":
                    judge(data, job.depth, job.settings.decoder, _stop, path)
    return run, shard


def _embedded(job: Job, wanted: Sequence[Clip]) -> Iterator[tuple[Clip, Source]]:
    """Each clip that lies in a cell of a table, read a row group at a time."""
    for (name, group), members in itertools.groupby(wanted, operator.attrgetter("shard", "group")):
        cells = list(members)
        job.session.item = cells[0].row
        with Shard(job.session, name) as shard:
            yield from zip(cells, _cells(job, shard, group, cells), strict=False)


def _cells(job: Job, shard: Shard, group: int, wanted: list[Clip]) -> Iterator[bytes | ClipError]:
    """If the storage fails, that is the fault, whatever the table's reader made of it."""
    assert job.extract is not None
    stream = Stream(shard)
    try:
        for cell in job.extract(stream, job.settings, group, [clip.offset for clip in wanted]):
            yield (stream.failure or cell) if isinstance(cell, ClipError) else cell
    except ClipError as error:
        yield from itertools.repeat(stream.failure or error)
