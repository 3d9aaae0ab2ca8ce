"""Where a heavy gate's chunks run: local processes, or a Dask cluster.

Work that may crash or hang is submitted as a supervisor: a light function that hands the risky
part to `isolated` and decides what a loss means. Locally a supervisor is a thread of this process,
and on a cluster it is a task, so both recover in the same way.
"""

from __future__ import annotations

import collections
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from pytest_labgates.core.processes.cluster import Cluster
from pytest_labgates.core.processes.pool import Pool
from pytest_labgates.core.processes.sandbox import Sandbox

Item = TypeVar("Item")
Result = TypeVar("Result")

_SHARE_HOLDS_S = 0.1
_AHEAD = 4
"""Chunks in flight for each worker: enough that one slow chunk leaves no worker idle."""

_thread = threading.local()


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Spare:
    """Keeps one idle process for the next pool. Starting one takes longer than a small gate."""

    def __init__(self) -> None:
        self._kept: Sandbox | None = None

    def keep(self, sandbox: Sandbox) -> None:
        self.close()
        self._kept = sandbox

    def take(self) -> Sandbox:
        """The kept process if it is still alive, or else a new one."""
        if self._kept and self._kept.died_idle:
            self.close()
        sandbox, self._kept = self._kept or Sandbox(), None
        return sandbox

    def close(self) -> None:
        if self._kept:
            self._kept.close()
        self._kept = None


@contextmanager
def open_executor(
    workers: int,
    cluster: str | None = None,
    share: Callable[[], int] | None = None,
    spare: Spare | None = None,
) -> Iterator[Executor]:
    """`workers` local processes, started on first use, or the Dask scheduler at `cluster`.

    `share` says how many of the processes may be busy at the moment, if not all may.
    Leaving the block abandons whatever still runs, so that Ctrl-C never waits for a chunk.
    """
    pool = _LocalPool(workers, share, spare) if cluster is None else Cluster(cluster)
    try:
        yield pool
    finally:
        pool.abandon()


def isolated(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Call `function` in a child process of this thread's pool. Raises ProcessLostError."""
    if not hasattr(_thread, "sandbox"):
        _thread.sandbox = Sandbox()
    sandbox: Sandbox | _Sandboxes = _thread.sandbox
    return sandbox.call(function, *args, **kwargs)


def workers_of(executor: Executor) -> int:
    """How many tasks it runs at once. One that is not ours is taken to use every core."""
    return executor.workers if isinstance(executor, Pool) else usable_cores()


def in_order(
    executor: Executor,
    supervisor: Callable[[Item], Result],
    items: Iterable[Item],
    known: Callable[[Item], Result | None] = lambda item: None,
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, a few in flight at a time. A `known` result is not worked out."""
    pool = executor if isinstance(executor, Pool) else Pool(executor, workers_of(executor))
    pending: collections.deque[tuple[Item, Future[Result]]] = collections.deque()
    for item in items:
        if (result := known(item)) is None:
            future = pool.supervise(supervisor, item)
        else:
            future = Future()
            future.set_result(result)
        pending.append((item, future))
        while pending and (pending[0][1].done() or len(pending) >= _AHEAD * pool.workers):
            first, future = pending.popleft()
            yield first, pool.result(future)
    for item, future in pending:
        yield item, pool.result(future)


class _Sandboxes:
    """The processes of a pool. They come and go as its share of the cores changes."""

    def __init__(self, share: Callable[[], int], spare: Spare | None) -> None:
        self._ask_share = share
        self._spare = spare
        self._share = 1
        self._asked = -math.inf
        self._idle: list[Sandbox] = [spare.take()] if spare else []
        self._busy: list[Sandbox] = []
        self._closed = False
        self._changed = threading.Condition()

    def call(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        sandbox = self._take()
        try:
            return sandbox.call(function, *args, **kwargs)
        finally:
            self._give_back(sandbox)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            if self._spare and self._idle:
                self._spare.keep(self._idle.pop())
            for sandbox in (*self._idle, *self._busy):
                sandbox.close()

    def _take(self) -> Sandbox:
        with self._changed:
            while not self._closed:
                if len(self._busy) < self._allowed():
                    sandbox = self._idle.pop() if self._idle else Sandbox()
                    self._busy.append(sandbox)
                    return sandbox
                self._changed.wait(_SHARE_HOLDS_S)
        raise CancelledError

    def _give_back(self, sandbox: Sandbox) -> None:
        with self._changed:
            self._busy.remove(sandbox)
            # One to spare, or each light gate that comes and goes would cost a new process.
            if len(self._idle) + len(self._busy) > self._allowed():
                sandbox.close()
            else:
                self._idle.append(sandbox)
            self._changed.notify()

    def _allowed(self) -> int:
        if time.monotonic() - self._asked > _SHARE_HOLDS_S:
            self._share = self._ask_share()
            self._asked = time.monotonic()
        return self._share


class _LocalPool(Pool):
    """A thread for each process. Unlike ProcessPoolExecutor, it outlives the loss of one."""

    def __init__(self, workers: int, share: Callable[[], int] | None, spare: Spare | None) -> None:
        self._sandboxes = _Sandboxes(share or (lambda: workers), spare)
        super().__init__(ThreadPoolExecutor(workers, "labgates", self._join), workers)

    def _join(self) -> None:
        _thread.sandbox = self._sandboxes

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return self._executor.submit(isolated, fn, *args, **kwargs)

    def abandon(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        self._sandboxes.close()
        self.shutdown()
