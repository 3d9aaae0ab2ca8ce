"""Find each row's bytes without reading any audio. Runs in a worker, on whole shards."""

from __future__ import annotations

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import Shard


def locate(job: Job, table: pa.Table) -> pa.Table:
    """The rows in order of shard and offset, each with its range of bytes or a fault."""
    found = _Found(table)
    starts = np.flatnonzero(clips.changes(table["shard"]))
    names = table["shard"].take(starts).to_pylist()
    for name, (start, stop) in zip(names, itertools.pairwise([*starts, len(table)]), strict=True):
        rows = start + np.flatnonzero(found.pending[start:stop])
        if not len(rows):
            continue
        try:
            with Shard(job, name, int(start)) as shard:
                found.add(job, name, shard, rows.tolist())
        except ClipError as error:
            found.faults |= dict.fromkeys(rows.tolist(), (error.code, error.detail))
    return found.table().sort_by([(key, "ascending") for key in ("shard", "offset", "row")])


class _Found:
    """The columns that locating fills in."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.pending = np.asarray(table["code"].is_null())
        self.faults: dict[int, tuple[str, str]] = {}
        self._offsets = clips.numbers(table["offset"], 0).copy()
        self._sizes = clips.numbers(table["nbytes"], 0).copy()
        self._stamps = np.zeros((2, len(table)), np.int64)
        self._members: list[str | None] = table["member"].to_pylist()
        self._damaged: list[dict[str, str | None]] = []

    def add(self, job: Job, name: str, shard: Shard, rows: list[int]) -> None:
        info = shard.stat()
        self._stamps[:, rows] = [[info.st_size], [info.st_mtime_ns]]
        if job.storage == "files":
            self._sizes[rows] = info.st_size
        elif job.storage == "members":
            self._find_members(job, name, shard, rows)
        else:
            tar.refuse_compressed(shard.read(0, min(info.st_size, 8)))
            ends = self._offsets[rows] + self._sizes[rows]
            for index in np.flatnonzero(ends > info.st_size):
                detail = f"it ends at byte {ends[index]:,}, and the shard has {info.st_size:,}"
                self.faults[rows[index]] = ("short_shard", detail)

    def _find_members(self, job: Job, name: str, shard: Shard, rows: list[int]) -> None:
        members, damage = tar.walk(shard)
        rows = np.flatnonzero(clips.numbers(pc.equal(self._table["shard"], name), False)).tolist()
        rows.sort(key=clips.numbers(self._table["row"]).__getitem__)
        pairing = job.pair(self._table.take(rows), members, job.complete)
        absent = damage or ClipError("missing_member", "the tar has no such member")
        for row, found in zip(rows, pairing.found, strict=True):
            if isinstance(found, tar.Member):
                self._members[row], self._offsets[row], self._sizes[row] = found
            else:
                error = found or absent
                self.faults[row] = (error.code, error.detail)
        for member, error in [(None, damage)] if damage else pairing.faults:
            fault = {"member": member, "code": error.code, "detail": error.detail}
            self._damaged.append({"shard": name} | fault)

    def table(self) -> pa.Table:
        table = clips.replaced(
            self._table,
            member=self._members,
            offset=self._offsets,
            nbytes=self._sizes,
            shard_bytes=self._stamps[0],
            shard_mtime=self._stamps[1],
        )
        return clips.joined([clips.marked(table, self.faults), clips.from_rows(self._damaged)])
