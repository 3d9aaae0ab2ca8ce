"""Read located clips and hold each against its row. Runs in a worker, on one chunk."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator
from typing import Self

import numpy as np
import pyarrow as pa
from fastcrc import crc64

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import UNJUDGED, ClipError
from pytest_labgates.audio.containers.header import Data, Header
from pytest_labgates.audio.containers.verdict import judge
from pytest_labgates.audio.pipeline import fetching
from pytest_labgates.audio.pipeline.comparing import Claims
from pytest_labgates.audio.pipeline.fetching import Clip
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import Shard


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


@_quiet()
def examine(job: Job, table: pa.Table) -> pa.Table:
    """The rows, each with its seconds of audio and any trait, or with its fault."""
    claims, faults = Claims(job.settings, table), {}
    seconds = np.array(clips.numbers(table["seconds"], math.nan))
    rates, channels = np.zeros((2, len(table)), np.int64)
    traits, members = {}, {}
    is_named = np.asarray(table["member"].is_valid())
    with Examiner(job) as examiner:
        for clip, found in examiner.verdicts(table):
            for row in clip.rows:
                try:
                    if isinstance(found, ClipError):
                        raise ClipError(found.code, found.detail)
                    seconds[row] = claims.seconds(row, found)
                    rates[row], channels[row] = found.rate, found.channels
                except ClipError as error:
                    faults[row] = (error.code, error.detail)
                    if error.code in UNJUDGED:
                        continue
                else:
                    if not found.trait:
                        continue
                    traits[row] = found.trait
                if not is_named[row] and (member := examiner.member(clip)):
                    members[row] = member
    table = clips.replaced(table, found_rate=rates, found_channels=channels)
    table = clips.replaced(table, seconds=pa.array(seconds, from_pandas=True))
    table = clips.filled_in(table, "member", members)
    return clips.marked(clips.filled_in(table, "trait", traits), faults)


def digest(job: Job, table: pa.Table) -> pa.Table:
    """The rows, each with the digest of all its clip's bytes, or with why they cannot be read."""
    job = dataclasses.replace(job, depth="checksums").begun(table)
    digests: list[int | None] = [None] * len(table)
    faults = {}
    for clip, source in fetching.sources(job, table):
        job.session.item = clip.rows[0]
        try:
            found = crc64.xz(fetching.content(clip, source))
        except ClipError as error:
            faults |= dict.fromkeys(clip.rows, (error.code, error.detail))
            continue
        for row in clip.rows:
            digests[row] = found
    return clips.marked(clips.replaced(table, digest=digests), faults)


class Examiner:
    """Judges clips one after another. The rows that are segments of one share a single reading."""

    def __init__(self, job: Job) -> None:
        self._job, self._session = job, job.session
        self._block = b""
        self._tar: tuple[Shard, tar.Archive] | None = None
        self._open_shards = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._open_shards.close()

    def verdicts(self, table: pa.Table) -> Iterator[tuple[Clip, Header | ClipError]]:
        depth, decoder, session = self._job.depth, self._job.settings.decoder, self._session
        for clip, source in fetching.sources(self._job, table):
            session.item = clip.rows[0]
            found: Header | ClipError
            try:
                path = clip.shard if session.loose else ""
                found = judge(self._data(clip, source), depth, decoder, session.decoding, path)
            except ClipError as error:
                # A copy, since the original's traceback would keep the clip's bytes alive.
                found = ClipError(error.code, error.detail)
            except MemoryError:
                found = ClipError("too_large", "it does not fit in memory")
            yield clip, found

    def member(self, clip: Clip) -> str | None:
        """The name in its tar of the clip that was judged last."""
        if self._job.storage != "offsets":
            return None
        try:
            return self._archive(clip.shard).name(self._block, clip.offset)
        except ClipError:
            return None

    def _data(self, clip: Clip, source: Shard | bytes | ClipError) -> Data:
        if isinstance(source, ClipError):
            raise ClipError(source.code, source.detail)
        if isinstance(source, bytes):
            return source
        self._block, data = fetching.opened(source, clip, self._job.depth != "headers")
        if self._job.storage == "offsets" and not tar.announces(self._block, clip.size):
            archive = self._archive(clip.shard)
            # Clips that are merely laid end to end still decode. Only a scan insists on a tar.
            if self._job.depth != "decode" or archive.members:
                archive.check(self._block, clip.offset, clip.size)
        return data

    def _archive(self, name: str) -> tar.Archive:
        if self._tar is None or self._tar[0].name != name:
            self._open_shards.close()
            shard = self._open_shards.enter_context(Shard(self._job, name))
            self._tar = shard, tar.Archive(shard)
        return self._tar[1]
