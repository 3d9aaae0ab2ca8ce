"""Read located clips and hold each against its row. Runs in a worker, on one chunk."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fastcrc import crc64

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import UNJUDGED, ClipError
from pytest_labgates.audio.containers import flac
from pytest_labgates.audio.containers.header import Header
from pytest_labgates.audio.containers.verdict import judge
from pytest_labgates.audio.hashing import Keys, hashed
from pytest_labgates.audio.pipeline import fetching
from pytest_labgates.audio.pipeline.comparing import Found, compared
from pytest_labgates.audio.pipeline.fetching import HEAD_BYTES, Clip, Clips, Indices, Source
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.pipeline.locate import locate
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import NEAR_BYTES, Shard
from pytest_labgates.audio.storage.tar import BLOCK

Seen = TypeVar("Seen")

_UNREAD = (math.nan,) * 3


class _Reading:
    """What was read of each clip. Only the loops that fill this in run Python for each."""

    def __init__(self, wanted: Clips) -> None:
        self.wanted = wanted
        self.formats: list[tuple[float, float, float]] = [_UNREAD] * len(wanted)
        """The rate, channels and frames."""
        self.blocks = [b""] * len(wanted)
        """What lies before the clip, where its tar header should be."""
        self.names = np.zeros(len(wanted) + 1, np.uint64)
        """A digest of the name in that header."""
        self.starts = [0] * len(wanted)
        """A digest of the first bytes."""
        self.digests = [0] * len(wanted)
        """A digest of all the bytes of a decoded clip."""
        self.headers: dict[int, Header] = {}
        """Of the clips that are not usual FLACs."""
        self.errors: dict[int, ClipError] = {}


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Decoders print complaints and even tracebacks about bad clips, without naming the clip."""
    stderr = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def examine(job: Job, table: pa.Table) -> pa.Table:
    """The rows, each with its fault or with what was found of its clip."""
    wanted, which = fetching.distinct_clips(table)
    if not wanted:
        return table
    reading = _read(job, wanted)
    # A row with no clip to read has -1 in `which`, and so takes an entry that is added at the end.
    formats = np.fromiter(itertools.chain(*reading.formats, _UNREAD), float).reshape(-1, 3)
    formats[list(reading.errors)] = math.nan
    is_lossy, is_opus = np.zeros((2, len(formats)), bool)
    traits: list[str | None] = [None] * len(formats)
    for index, header in reading.headers.items():
        is_lossy[index], is_opus[index] = header.lossy, header.codec == "Opus"
        traits[index] = header.trait
    rate, channels, frames = formats.take(which, axis=0).T
    table = clips.coalesced(
        _with_errors(table, which, reading.errors),
        found_rate=pa.array(np.fmax(rate, 0), mask=which < 0),
        found_channels=pa.array(np.fmax(channels, 0), mask=which < 0),
        trait=pa.array(traits, pa.string()).take(which % len(traits)),
        example=pa.array(_examples(job, table, reading, which), mask=which < 0),
    )
    found = Found(rate, channels, frames, is_lossy[which], is_opus[which])
    table = compared(job.settings, table, found)
    if job.depth == "decode":
        digests = pa.array(np.array([*reading.digests, 0], np.uint64)[which], mask=which < 0)
        table = clips.coalesced(_with_silent_segments(table, reading, which), digest=digests)
    return _with_members(job, table, reading, which)


def digest(job: Job, table: pa.Table) -> pa.Table:
    """The rows, each with the digest of all its clip's bytes, or with why they cannot be read."""
    job = dataclasses.replace(job, depth="checksums").begun(table)
    wanted, which = fetching.distinct_clips(table)
    digests, errors = np.zeros(len(wanted) + 1, np.uint64), {}
    for index, (clip, source) in enumerate(fetching.sources(job, wanted, range(len(wanted)))):
        job.session.item = clip.row
        try:
            digests[index] = crc64.xz(fetching.content(clip, source))
        except ClipError as error:
            errors[index] = ClipError(error.code, error.detail)
    found = pa.array(digests[which], mask=np.isin(which, [-1, *errors]))
    return _with_errors(clips.replaced(table, digest=found), which, errors)


@_quiet()
def headers_of(job: Job, table: pa.Table) -> list[Header | ClipError]:
    """What the clip of each of a few rows turns out to be, read in this process."""

    def header(clip: Clip, source: Source) -> Header:
        _, _, data = fetching.opened(clip, source, job.depth != "headers")
        path = clip.shard if job.storage == "files" else ""
        return judge(data, job.depth, job.settings.decoder, lambda: None, path)

    return [found for _, found in in_this_process(job, table, header)]


def in_this_process(
    job: Job, table: pa.Table, look: Callable[[Clip, Source], Seen]
) -> Iterator[tuple[dict[str, Any], Seen | ClipError]]:
    """Each row in order, with what `look` makes of its clip or with its fault."""
    table = clips.replaced(clips.plain(table.select(clips.SCHEMA.names)), rank=range(len(table)))
    job = dataclasses.replace(job, complete=False).begun(table)
    table = locate(job, table) if len(table) else table
    table = table.filter(table["rank"].is_valid()).sort_by("rank")
    wanted, _ = fetching.distinct_clips(table)
    firsts, sources = set(wanted.rows), fetching.sources(job, wanted, range(len(wanted)))
    found: Seen | ClipError
    for at, row in enumerate(table.to_pylist()):
        if row["code"]:
            found = ClipError(row["code"], row["detail"])
        elif at in firsts:  # Any other row is a further segment of the clip before it.
            try:
                found = look(*next(sources))
            except ClipError as error:
                found = error
        yield row, found


def _read(job: Job, wanted: Clips) -> _Reading:
    reading = _Reading(wanted)
    if job.depth == "headers" and job.storage in ("offsets", "members"):
        with contextlib.suppress(ClipError):  # The clip meets it again, and gets the blame.
            _read_usual_flacs(job, reading)
    _judge(job, reading, [at for at, found in enumerate(reading.formats) if found is _UNREAD])
    if job.storage == "offsets":
        headers = tar.stacked(reading.blocks)
        reading.names[:-1] = tar.name_digests(headers)
        is_odd = ~tar.announce(headers, wanted.sizes)
        odd = np.flatnonzero(is_odd).tolist()
        unread = {at for at, error in reading.errors.items() if error.code in UNJUDGED}
        for index, archive in _archives(job, wanted, [at for at in odd if at not in unread]):
            clip = wanted[index]
            if fault := archive.fault(reading.blocks[index], clip.offset, clip.size):
                reading.errors[index] = fault
    return reading


def _read_usual_flacs(job: Job, reading: _Reading) -> None:
    """The headers of FLACs in a tar on a quick disk, with one read for each.

    That read has the end of one clip and the start of the next. No clip is called bad here.
    """
    session, wanted, both = job.session, reading.wanted, BLOCK + HEAD_BYTES
    offsets, sizes = np.array(wanted.offsets), np.array(wanted.sizes)
    to_next = offsets[1:] + HEAD_BYTES - (offsets + sizes)[:-1]
    is_near = (to_next >= both) & (to_next <= NEAR_BYTES) & (sizes[1:] >= HEAD_BYTES)
    is_near &= np.fromiter(map(operator.eq, wanted.shards, wanted.shards[1:]), bool)
    beyond = [*(to_next * is_near).tolist(), 0]
    places = zip(itertools.count(), wanted.rows, wanted.offsets, wanted.sizes, beyond)
    for name, run in itertools.groupby(wanted.shards):
        with Shard(job.session, name) as shard:
            read, ahead = shard.read, b""
            for _, (index, session.item, offset, size, more) in zip(run, places, strict=False):
                if session.is_slow or offset < BLOCK or size < HEAD_BYTES:
                    return
                ahead = ahead or read(offset - BLOCK, both)
                block, head = ahead[:BLOCK], ahead[BLOCK:]
                if not (usual := flac.usual_end(head)):
                    return
                found, most, start = usual
                most = most if most < size else size
                tail = read(offset + size - most, most + more)
                ahead = tail[-both:] if more else b""
                if flac.is_whole_frame(tail, most, start):
                    reading.formats[index], reading.blocks[index] = found, block
                    reading.starts[index] = crc64.xz(head)


@_quiet()
def _judge(job: Job, reading: _Reading, indices: Sequence[int]) -> None:
    depth, decoder, session = job.depth, job.settings.decoder, job.session
    sources = fetching.sources(job, reading.wanted, indices)
    for index, (clip, source) in zip(indices, sources, strict=True):
        session.item, path = clip.row, clip.shard if session.loose else ""
        try:
            reading.blocks[index], head, data = fetching.opened(clip, source, depth != "headers")
            reading.starts[index] = crc64.xz(head)
            reading.headers[index] = header = judge(data, depth, decoder, session.decoding, path)
            reading.formats[index] = header.rate, header.channels, header.frames or 0
            if depth == "decode":
                reading.digests[index] = crc64.xz(data[:])
        except ClipError as error:
            # A copy, since the original's traceback would keep the clip's bytes alive.
            reading.errors[index] = ClipError(error.code, error.detail)
        except MemoryError:
            reading.errors[index] = ClipError("too_large", "it does not fit in memory")


def _with_errors(table: pa.Table, which: Indices, errors: Mapping[int, ClipError]) -> pa.Table:
    rows = np.flatnonzero(np.isin(which, list(errors))).tolist()
    return clips.marked(
        table, {at: (errors[which[at]].code, errors[which[at]].detail) for at in rows}
    )


def _with_silent_segments(table: pa.Table, reading: _Reading, which: Indices) -> pa.Table:
    """A segment may be silent though its recording is not."""
    starts, seconds = clips.numbers(table["start"]), clips.numbers(table["seconds"])
    is_loud = np.ones(len(table), bool)
    for at in np.flatnonzero((starts >= 0) & (seconds > 0) & (which >= 0)).tolist():
        header = reading.headers.get(which[at])
        if header and header.loudness and header.trait != "zero_blocks":
            is_loud[at] = not header.loudness.is_silent(starts[at], seconds[at])
    return clips.replaced(table, trait=pc.if_else(is_loud, table["trait"], "silence"))


def _archives(job: Job, wanted: Clips, indices: Sequence[int]) -> Iterator[tuple[int, tar.Archive]]:
    """Each of these clips' tars, which is listed only if the block before a clip does not do."""
    for name, group in itertools.groupby(indices, wanted.shards.__getitem__):
        with Shard(job.session, name) as shard:
            archive = tar.Archive(shard)
            for index in group:
                job.session.item = wanted.rows[index]
                yield index, archive


def _examples(job: Job, table: pa.Table, reading: _Reading, which: Indices) -> Keys:
    """A digest of each clip's name in its shard and of its first bytes. 0 for a loose file."""
    if job.storage == "files":
        return np.zeros(len(table), np.uint64)
    # A cell of a table that has no name is known by its row.
    unnamed = reading.names[which] if job.storage == "offsets" else hashed(table["offset"])
    names = np.where(table["member"].is_valid(), hashed(table["member"]), unnamed)
    return names + np.array([*reading.starts, 0], np.uint64)[which]


def _with_members(job: Job, table: pa.Table, reading: _Reading, which: Indices) -> pa.Table:
    """A manifest of offsets does not name its clips, so the tar names the bad ones."""
    if job.storage != "offsets" or table["code"].null_count == len(table):
        return table
    is_bad = np.asarray(table["code"].is_valid()) & ~np.asarray(clips.has_code(table, UNJUDGED))
    rows = np.flatnonzero(is_bad & np.asarray(table["member"].is_null()) & (which >= 0)).tolist()
    wanted = reading.wanted
    names = {
        index: archive.name(reading.blocks[index], wanted[index].offset)
        for index, archive in _archives(job, wanted, np.unique(which[rows]).tolist())
    }
    return clips.filled_in(table, "member", {row: names[which[row]] for row in rows})
