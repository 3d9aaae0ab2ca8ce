"""Send rows through the workers: first to be located, shard by shard, then to be examined."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import UNJUDGED, ClipError
from pytest_labgates.audio.pipeline import grouping, locate
from pytest_labgates.audio.pipeline.examine import digest, examine
from pytest_labgates.audio.pipeline.job import Job, Work
from pytest_labgates.audio.pipeline.known import Known
from pytest_labgates.audio.pipeline.supervision import Batch, supervised
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage.session import Call
from pytest_labgates.audio.storage.shard import is_packed
from pytest_labgates.audio.storage.sources import Object
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import in_order, workers_of
from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage.objects import Traffic
from pytest_labgates.core.storage.urls import is_url

Result = TypeVar("Result")

MAX_TROUBLED_TASKS = 10
"""After so many unreadable tasks in a row a run stops: a dead mount would stall on them all."""

CHUNKS = {"headers": (8192, 2**32), "checksums": (4096, 2**28), "decode": (2048, 2**27)}
"""The rows and bytes of a task: a few seconds of work at most, all that a crash can cost."""
_SHARDS_PER_TASK = {"offsets": 256, "members": 4, "files": 2048, "embedded": 256}
_REMOTE_TARS_PER_TASK = 32
LEAST_ROWS = {"headers": 4096, "checksums": 1024, "decode": 64}
"""Small shards share a task of so many rows, or handing it over would cost more than it does."""
_TASKS_PER_WORKER = 4
_STREAMED_BYTES_PER_TASK, MAX_STREAMED_BYTES = 2**27, 2**32


class Workers(Executor):
    """An executor with one gate's job. A layout that is given it hands it on to `map_shards`."""

    def __init__(self, executor: Executor, job: Job, known: Known | None = None) -> None:
        self.job, self.known, self._executor = job, known, executor
        self._was_troubled = False
        self.spent = Traffic()
        """What the workers have asked of object storage."""

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return self._executor.submit(fn, *args, **kwargs)

    def traffic(self) -> dict[str, Any]:
        """For the evidence: what the workers and this process have asked of object storage."""
        self.spent += self.job.objects.take_traffic()
        return {"requests": self.spent.requests, "bytes_read": self.spent.bytes}

    def finish(self) -> None:
        """Only after a failed read or a killed process does the next run resume from this one."""
        if self.known and not self._was_troubled:
            self.known.finish()

    @contextmanager
    def on_a_sample(self) -> Iterator[None]:
        """Meanwhile shards come with only some of their rows."""
        job, self.job = self.job, dataclasses.replace(self.job, complete=False)
        try:
            yield
        finally:
            self.job = job

    def located(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """`tables` are sorted by shard, and never share one. So are those that come back."""
        tasks = (
            task for table in tables for task in grouping.whole_shards(table, self._shards(table))
        )
        if self.job.storage == "members":
            return self.in_tars(locate.locate, tasks)
        return self.run(locate.locate, tasks)

    def examined(self, tables: Iterable[pa.Table], total: int) -> Iterator[pa.Table]:
        """Located rows, of which there are about `total`, with their verdicts."""
        if self.known:
            tables = map(self.known.recalled, tables)
        return self.run(examine, self._chunks(tables, self.job.depth, total))

    def digested(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Located rows, with the `digest` of all their clips' bytes."""
        unread = (clips.cleared(table, True, "seconds") for table in tables)
        return self.run(digest, self._chunks(unread, "checksums", 0))

    def _chunks(self, tables: Iterable[pa.Table], depth: str, total: int) -> Iterator[pa.Table]:
        rows, size = CHUNKS[depth]
        shared_out = total // (_TASKS_PER_WORKER * workers_of(self._executor))
        packed = min(rows, max(shared_out, LEAST_ROWS[depth]))
        for table in tables:
            yield from grouping.chunks(table, self.job.storage, rows, size, packed)

    def in_tars(self, find: Work, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The rows that `find` locates by walking tars. Those that were streamed have verdicts."""
        shortcut = functools.partial(_on_copies, find)
        for is_streamed, group in itertools.groupby(self._routed(tables), operator.itemgetter(0)):
            yield from self.run(
                find, (task for _, task in group), shortcut if is_streamed else None
            )

    def _routed(self, tables: Iterable[pa.Table]) -> Iterator[tuple[bool, pa.Table]]:
        """Whether to stream each task's tars. Of those that are known, the headers will do."""
        for table in tables:
            if not _is_worth_streaming(self.job, table):
                yield False, table
                continue
            for task in grouping.by_bytes(self._stamped(table), _STREAMED_BYTES_PER_TASK):
                yield not (self.known and self.known.has_files(task)), task

    def run(
        self, work: Work, tasks: Iterable[pa.Table], shortcut: Work | None = None
    ) -> Iterator[pa.Table]:
        """The result of `work` on each task, in order."""

        def if_done(task: Batch) -> Batch | None:
            return None if clips.pending(task.rows).any() else task

        supervisor, troubled = functools.partial(supervised, work, shortcut, self.job), 0
        for _, done in in_order(self._executor, supervisor, map(Batch, tasks), if_done):
            if done.traffic is not None:
                self.spent += done.traffic
                if self.known:
                    self.known.note(done.rows)
            lost = clips.positions(clips.has_code(done.rows, ["io", "crash"]))
            self._was_troubled |= bool(lost)
            troubled = troubled + 1 if 2 * len(lost) > len(done.rows) else 0
            if troubled == MAX_TROUBLED_TASKS:
                raise _stopped(*done.rows.take(lost[-1:]).to_pylist())
            yield done.rows

    def _shards(self, table: pa.Table) -> int:
        """Remote tars are walked side by side, since each step of a walk waits for the last."""
        if self.job.storage == "members" and len(table) and is_url(table["shard"][0].as_py() or ""):
            return _REMOTE_TARS_PER_TASK
        return _SHARDS_PER_TASK[self.job.storage]

    def _stamped(self, table: pa.Table) -> pa.Table:
        """With the versions by which shards are known. A worker meets any fault again."""
        job = self.job.begun(table)
        job.session.is_slow = True
        locate.stat(job, table)
        return job.stamped(table)


def _is_worth_streaming(job: Job, table: pa.Table) -> bool:
    """Whether every byte of these shards is wanted, and each reading of it is slow."""
    if job.depth == "headers" or not job.complete or job.storage not in ("offsets", "members"):
        return False
    return any(is_url(name) or is_packed(name) for name in clips.counts(table["shard"]))


def _on_copies(find: Work, job: Job, table: pa.Table) -> pa.Table:
    """The rows that `find` locates in the table's shards, with their verdicts. Runs in a worker.

    Following the headers of a remote tar takes a request for each member, and judging them would
    fetch it again. So it is downloaded, or unpacked, once for both.
    """
    session = job.session

    def download(name: str) -> None:
        """What cannot be copied, as when the disk is full, is read in ranges instead."""
        if is_url(name) and session.stamps[name].size <= MAX_STREAMED_BYTES:
            with suppress(ClipError, OSError):
                Object(session, name).download()

    try:
        list(session.overlapped(Call(0, functools.partial(download, n)) for n in session.stamps))
        session.is_slow = False
        return examine(job, find(job, table))
    finally:
        while session.copies:
            session.copies.popitem()[1].close()


def _stopped(last: dict[str, Any]) -> InputError:
    message = f"{last['detail']}. The gate stopped after {MAX_TROUBLED_TASKS} such chunks in a row."
    return InputError(
        last["code"], last["shard"] or "executor", f"{message} {UNJUDGED[last['code']]}"
    )


def map_shards(
    lab: Lab, settings: Settings, executor: Executor | None, work: Work, tables: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    """For each table of shard names, the rows that `work` finds in them, in order.

    `work` is given one shard at a time. With no executor it runs in this process. Its rows may come
    back with their verdicts, so it must itself give them whatever their clips are held to.
    """
    job = Job(str(lab.root), lab.storage, settings)
    each = functools.partial(locate.list_each, work)
    tables = (table for table in tables if len(table))
    if executor is None:
        return (each(job.begun(table), table) for table in tables)
    workers = executor if isinstance(executor, Workers) else Workers(executor, job)
    return workers.in_tars(each, tables)
