"""Work through a chunk in a child process, and decide whom to blame when the child is lost.

A clip is blamed only if the decoder crashes or hangs on it twice, the second time alone in a
fresh process. A stalled read is the storage's fault, and a kill from outside is nobody's.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import UNJUDGED
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.core.processes.executors import in_order, isolated
from pytest_labgates.core.processes.sandbox import ProcessLostError
from pytest_labgates.core.results import InputError

ATTEMPTS = 3
MAX_TROUBLED_TASKS = 10
"""After so many unreadable tasks in a row a run stops: a dead mount would stall on them all."""

Work = Callable[[Job, pa.Table], pa.Table]


@dataclass(frozen=True)
class _Part:
    rows: pa.Table
    attempt: int = 1
    suspect: bool = False


def run_tasks(
    executor: Executor,
    work: Work,
    job: Job,
    tasks: Iterable[pa.Table],
    known: Callable[[pa.Table], pa.Table | None] = lambda task: None,
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Each task with the result of `work` on it, in order."""
    troubled = 0
    for task, result in in_order(executor, functools.partial(_supervised, work, job), tasks, known):
        lost = clips.positions(clips.has_code(result, ["io", "worker_killed"]))
        troubled = troubled + 1 if 2 * len(lost) > len(result) else 0
        if troubled == MAX_TROUBLED_TASKS:
            (last,) = result.take(lost[-1:]).to_pylist()
            message = f"{last['detail']}. The gate stopped after {troubled} such chunks "
            message += f"in a row. {UNJUDGED[last['code']]}"
            raise InputError(last["code"], last["shard"] or "executor", message)
        yield task, result


def _supervised(work: Work, job: Job, rows: pa.Table) -> pa.Table:
    """`work(job, rows)`. Whatever happens to the child, every row comes back."""
    done, todo = [], collections.deque([_Part(rows)])
    while todo:
        part = todo.popleft()
        try:
            done.append(isolated(work, job, part.rows))
        except ProcessLostError as lost:
            if lost.item is None or lost.reading or not (lost.crashed or lost.stalled):
                code, detail = _trouble(job, part.rows, lost)
                if part.attempt == ATTEMPTS:
                    done.append(_all_marked(part.rows, code, f"{detail}, {ATTEMPTS} times"))
                    continue
                todo.appendleft(replace(part, attempt=part.attempt + 1))
                if code == "worker_killed":
                    note = {"code": code, "detail": f"{detail}, and its rows were read again"}
                    done.append(clips.from_rows([note]))
            elif part.suspect:
                code = "decoder_hang" if lost.stalled else "decoder_crash"
                done.append(_all_marked(part.rows, code, f"the decoder {lost.how}, twice"))
            else:
                todo.extendleft(reversed(_around(part.rows, lost.item)))
    return done[0] if len(done) == 1 else clips.joined(done)


def _trouble(job: Job, rows: pa.Table, lost: ProcessLostError) -> tuple[str, str]:
    if lost.stalled:
        shard = rows["shard"][lost.item or 0]
        return "io", f"a read of {shard} stalled for {job.patience_s:g} s"
    return "worker_killed", f"a worker process {lost.how}"


def _around(rows: pa.Table, item: int) -> list[_Part]:
    parts = [
        _Part(clips.part(rows, 0, item)),
        _Part(clips.part(rows, item, item + 1), suspect=True),
        _Part(clips.part(rows, item + 1, len(rows))),
    ]
    return [part for part in parts if len(part.rows)]


def _all_marked(rows: pa.Table, code: str, detail: str) -> pa.Table:
    return clips.marked(rows, dict.fromkeys(range(len(rows)), (code, detail)))
