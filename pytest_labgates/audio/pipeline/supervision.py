"""Work through a chunk in a child process, and decide whom to blame when the child is lost.

A clip is blamed only if the decoder crashes or hangs on it twice, the second time alone in a
fresh process. A stalled read is the storage's fault, and a kill from outside is nobody's.
"""

from __future__ import annotations

import collections
import contextlib
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.pipeline.job import Job, Work
from pytest_labgates.core.processes.executors import isolated
from pytest_labgates.core.processes.sandbox import ProcessLostError
from pytest_labgates.core.storage.objects import Traffic

ATTEMPTS = 3


@dataclass(frozen=True)
class Batch:
    """Rows on their way to or from another process."""

    rows: pa.Table
    traffic: Traffic | None = None
    """What they took from object storage. None if no worker has had them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (clips.serialized(self.rows, "lz4"), self.traffic)


def _unpacked(data: bytes, traffic: Traffic | None) -> Batch:
    return Batch(clips.restored(data), traffic)


@dataclass(frozen=True)
class _Part:
    rows: pa.Table
    attempt: int = 1
    suspect: bool = False


def supervised(work: Work, shortcut: Work | None, job: Job, task: Batch) -> Batch:
    """`work` on the task's rows. Whatever happens to the child, every row comes back.

    A `shortcut` does more than `work`, and is given up at the first loss.
    """
    if shortcut:
        with contextlib.suppress(ProcessLostError):
            return isolated(_metered, shortcut, job, task)
    done, todo, traffic = [], collections.deque([_Part(task.rows)]), Traffic()
    while todo:
        part = todo.popleft()
        try:
            result = isolated(_metered, work, job, Batch(part.rows))
            done.append(result.rows)
            traffic += result.traffic or Traffic()
        except ProcessLostError as lost:
            if lost.item is None or lost.reading or not (lost.crashed or lost.stalled):
                code, detail = _trouble(job, part.rows, lost)
                if part.attempt == ATTEMPTS:
                    done.append(_all_marked(part.rows, code, f"{detail}, {ATTEMPTS} times"))
                    continue
                todo.appendleft(replace(part, attempt=part.attempt + 1))
                if code == "crash":
                    note = {"code": code, "detail": f"{detail}, and its rows were read again"}
                    done.append(clips.from_rows([note]))
            elif part.suspect:
                code = "decoder_hang" if lost.stalled else "decoder_crash"
                done.append(_all_marked(part.rows, code, f"the decoder {lost.how}, twice"))
            else:
                todo.extendleft(reversed(_around(part.rows, lost.item)))
    return Batch(done[0] if len(done) == 1 else clips.joined(done), traffic)


def _metered(work: Work, job: Job, task: Batch) -> Batch:
    return Batch(work(job.begun(task.rows), task.rows), job.objects.take_traffic())


def _trouble(job: Job, rows: pa.Table, lost: ProcessLostError) -> tuple[str, str]:
    if lost.stalled:
        shard = rows["shard"][lost.item or 0]
        return "io", f"a read of {shard} stalled for {job.patience_s:g} s"
    return "crash", f"a worker process {lost.how}"


def _around(rows: pa.Table, item: int) -> list[_Part]:
    parts = [
        _Part(rows[:item]),
        _Part(rows[item : item + 1], suspect=True),
        _Part(rows[item + 1 :]),
    ]
    return [part for part in parts if len(part.rows)]


def _all_marked(rows: pa.Table, code: str, detail: str) -> pa.Table:
    return clips.marked(rows, dict.fromkeys(range(len(rows)), (code, detail)))
