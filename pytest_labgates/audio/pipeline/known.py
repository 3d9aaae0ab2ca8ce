"""Clips that an earlier pass found sound: one that was interrupted, or that of `--lab-reuse`.

Each has a key, made of its file's size and version, its range of bytes, all that its row claims,
and the settings and versions that judged it. If any of those differs, the clip is read again. So
is every clip that was bad. A record that cannot be read costs time, and changes no result.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fastcrc import crc64
from numpy.typing import NDArray

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import TRAITS
from pytest_labgates.audio.hashing import RUN_KEYS, Index, Keys, hashed
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.core.spool import Spool

ARTIFACT = "sound_clips"
MAX_JOURNAL_AGE_S = 7 * 24 * 3600

_FILE = ["shard", "shard_bytes", "shard_version"]
_CLAIMS = ["start", "duration", "length", "rate", "channels", "frames", "resampled_to"]
_ROW = [*_FILE, "offset", "nbytes", *_CLAIMS]
_VERDICT = {
    "seconds": "f8",
    "found_rate": "i4",
    "found_channels": "i4",
    "example": "u8",
    "digest": "u8",
    "read_at": "u4",
}
_RECORD = np.dtype([("key", "u8"), *_VERDICT.items(), ("trait", "u1")])
_NAMES = _RECORD.names or ()
_TRAITS = [None, *TRAITS]

_version = functools.cache(version)


class Known:
    """`report` is an earlier run's artifact. `cache` holds a journal until the pass has ended."""

    def __init__(self, job: Job, report: Path | None = None, cache: Path | None = None) -> None:
        decoder = "av" if job.settings.decoder == "ffmpeg" else "soundfile"
        judge = repr((job.settings, job.depth, _version("pytest-labgates"), _version(decoder)))
        self._salt = np.uint64(crc64.xz(judge.encode()))
        self._has_shards = job.storage != "files"
        self._report = report
        self._journal = cache and cache / f"audio-{crc64.xz(f'{job.root!r}{judge}'.encode()):x}"

    def recalled(self, table: pa.Table) -> pa.Table:
        """Located rows, with the verdicts that still hold."""
        if not self._index:
            return table
        is_known, records = self._index.find(self._keys(table, _ROW))
        is_known &= clips.pending(table)
        found = {name: pa.array(records[name], mask=~is_known) for name in _VERDICT}
        traits = pa.array(_TRAITS).take(records["trait"] * is_known)
        return clips.coalesced(table, **found, trait=traits)

    def has_files(self, table: pa.Table) -> bool:
        """Whether clips of every shard of these stamped rows have been judged."""
        return bool(self._index.has(self._keys(table, _FILE)).all())

    def note(self, table: pa.Table) -> None:
        """Add the sound clips that were just read to the journal."""
        if self._journal and table["read_at"].null_count > table["seconds"].null_count:
            records = self._records(clips.split(table, table["read_at"].is_null())[0])
            with contextlib.suppress(OSError), self._journal.open("ab", buffering=0) as file:
                file.write(records.tobytes())

    def finish(self) -> None:
        """After a whole pass, so that the next one reads every byte and rot cannot hide."""
        if self._journal:
            with contextlib.suppress(OSError):
                self._journal.unlink()

    def artifact(self, tables: Iterable[pa.Table]) -> Spool:
        """What a later run needs of these examined rows."""
        spool = Spool(pa.schema({name: pa.from_numpy_dtype(_RECORD[name]) for name in _NAMES}))
        for records in map(self._records, tables):
            spool.add(pa.table({name: records[name] for name in _NAMES}))
        return spool

    def _keys(self, table: pa.Table, names: list[str]) -> Keys:
        return hashed(*table.select(names).columns) ^ self._salt

    def _records(self, table: pa.Table) -> NDArray[Any]:
        """One for each sound row, and one with no verdict for each of their shards."""
        has_version = pc.not_equal(table["shard_version"], "").fill_null(False)
        table = clips.split(table, pc.and_(table["seconds"].is_valid(), has_version))[0]
        records = np.zeros(len(table), _RECORD)
        records["key"] = self._keys(table, _ROW)
        for name in _VERDICT:
            records[name] = clips.numbers(table[name], int(time.time()) if name == "read_at" else 0)
        records["trait"] = clips.numbers(pc.index_in(table["trait"], pa.array(_TRAITS)))
        is_first = clips.changes(table["shard"]) & self._has_shards
        shards = records[is_first]
        shards["key"] = self._keys(table.select(_FILE).filter(is_first), _FILE)
        return np.concatenate([records, shards])

    @functools.cached_property
    def _index(self) -> Index:
        index = Index(_RECORD)
        for source in (self._reported(), self._journaled()):
            with contextlib.suppress(OSError, KeyError, pa.ArrowException):
                for records in source:
                    index.add(records["key"], records)
        return index

    def _reported(self) -> Iterator[NDArray[Any]]:
        if self._report:
            with pq.ParquetFile(self._report) as file:
                for batch in file.iter_batches(use_threads=False):
                    records = np.empty(len(batch), _RECORD)
                    for name in _NAMES:
                        records[name] = batch[name]
                    yield records

    def _journaled(self) -> Iterator[NDArray[Any]]:
        if self._journal:
            with self._journal.open("r+b") as file:
                size = os.fstat(file.fileno()).st_size
                file.truncate(size - size % _RECORD.itemsize)  # A killed run may have torn one.
                while len(records := np.fromfile(file, _RECORD, RUN_KEYS)):
                    yield records[records["read_at"] > time.time() - MAX_JOURNAL_AGE_S]
