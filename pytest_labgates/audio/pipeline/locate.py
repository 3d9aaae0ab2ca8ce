"""Find each row's bytes without reading any audio. Runs in a worker, on whole shards."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.pipeline.job import Job, Work
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.session import Call
from pytest_labgates.audio.storage.shard import Shard, is_packed

Seen = TypeVar("Seen")

_WALKS_IN_FLIGHT = 32


def locate(job: Job, table: pa.Table) -> pa.Table:
    """The rows in order of shard and offset, each with its range of bytes or a fault."""
    table = clips.sorted_by(table, "shard", "row")
    if job.storage == "members":
        table = _in_members(job, table)
    elif job.storage == "offsets":
        table = _in_ranges(job, table)
    else:
        table = stat(job, table)
        if job.storage == "files":
            table = clips.replaced(
                table, offset=np.zeros(len(table), int), nbytes=table["shard_bytes"]
            )
    return clips.sorted_by(table, "shard", "offset", "row")


def stat(job: Job, table: pa.Table) -> pa.Table:
    """The rows, with the size and version of their files, or with why there are none."""
    return _looked_at(job, table, Shard.stat)


def list_each(work: Work, job: Job, table: pa.Table) -> pa.Table:
    """What `work` makes of each shard that the table names."""
    calls = (
        Call(item, functools.partial(work, job, table.slice(item, 1)), 1 / _WALKS_IN_FLIGHT)
        for item in range(len(table))
    )
    listed = list(job.session.overlapped(calls))
    return job.stamped(pa.concat_tables(listed, promote_options="permissive").combine_chunks())


def _each_shard(
    job: Job, table: pa.Table, look: Callable[[Shard], Seen], load: float = 0
) -> Iterator[tuple[str, range, Seen | ClipError]]:
    """Each shard that has a row with no verdict: its name, its rows, and what `look` saw."""

    def visit(name: str, rows: range) -> tuple[str, range, Seen | ClipError]:
        try:
            with Shard(job.session, name) as shard:
                return name, rows, look(shard)
        except ClipError as error:
            return name, rows, ClipError(error.code, error.detail)

    starts = np.flatnonzero(clips.changes(table["shard"]))
    names = table["shard"].take(starts).to_pylist()
    spans = itertools.starmap(range, itertools.pairwise([*starts.tolist(), len(table)]))
    wanted = np.logical_or.reduceat(clips.pending(table), starts)
    return job.session.overlapped(
        Call(rows.start, functools.partial(visit, name, rows), load)
        for name, rows in itertools.compress(zip(names, spans, strict=True), wanted)
    )


def _looked_at(job: Job, table: pa.Table, look: Callable[[Shard], object]) -> pa.Table:
    faults: dict[int, tuple[str, str]] = {}
    for _, rows, seen in _each_shard(job, table, look):
        if isinstance(seen, ClipError):
            faults |= dict.fromkeys(rows, (seen.code, seen.detail))
    return clips.marked(job.stamped(table), faults)


def _in_ranges(job: Job, table: pa.Table) -> pa.Table:
    table = _looked_at(job, table, _refuse_compressed)
    ends = clips.numbers(table["offset"], 0) + clips.numbers(table["nbytes"], 0)
    sizes = clips.numbers(table["shard_bytes"], 0)
    labels, names = clips.labelled(table["shard"])
    is_plain = ~np.array([is_packed(name or "") for name in names])[labels]
    faults = {
        row: ("short_shard", f"it ends at byte {ends[row]:,}, and the shard has {sizes[row]:,}")
        for row in np.flatnonzero(clips.pending(table) & is_plain & (ends > sizes)).tolist()
    }
    return clips.marked(table, faults)


def _refuse_compressed(shard: Shard) -> None:
    """A packed shard's rows come from a walk of it, so it need not be unpacked to see them."""
    shard.stat()
    if not shard.is_packed:
        shard.plan([])
        tar.refuse_compressed(shard)


def _in_members(job: Job, table: pa.Table) -> pa.Table:
    names = table["member"].to_pylist()
    offsets, sizes = np.zeros((2, len(table)), np.int64)
    faults, of_shards = {}, []
    for shard, rows, walked in _each_shard(job, table, tar.walk, 1 / _WALKS_IN_FLIGHT):
        found, loose_faults = _paired(job, table.slice(rows.start, len(rows)), walked)
        for row, member in zip(rows, found, strict=True):
            if isinstance(member, ClipError):
                faults[row] = (member.code, member.detail)
            else:
                names[row], offsets[row], sizes[row] = member
        of_shards += [
            {"shard": shard, "member": name, "code": error.code, "detail": error.detail}
            for name, error in loose_faults
        ]
    table = clips.replaced(job.stamped(table), member=names, offset=offsets, nbytes=sizes)
    return clips.joined([clips.marked(table, faults), clips.from_rows(of_shards)])


def _paired(
    job: Job, rows: pa.Table, walked: tuple[list[tar.Member], ClipError | None] | ClipError
) -> tuple[list[tar.Member | ClipError], Sequence[tuple[str | None, ClipError]]]:
    """Each row's member or fault, and the faults that belong to no row."""
    if isinstance(walked, ClipError):
        return [walked] * len(rows), ()
    members, damage = walked
    pairing = job.pair(rows, members, job.complete)
    absent = damage or ClipError("missing_member", "the tar has no such member")
    found = [member or absent for member in pairing.found]
    return found, [(None, damage)] if damage else pairing.faults
