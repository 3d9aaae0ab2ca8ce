"""Where a heavy gate's chunks run: local processes, or a Dask cluster.

Work that may crash or hang is submitted as a supervisor: a light function that hands the risky
part to `isolated` and decides what a loss means. Locally a supervisor is a thread of this process,
and on a cluster it is a task, so both recover in the same way.
"""

from __future__ import annotations

import collections
import functools
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from pytest_labgates.core.extras import require
from pytest_labgates.core.processes.sandbox import Sandbox
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

Item = TypeVar("Item")
Result = TypeVar("Result")

_SHARE_HOLDS_S = 0.1
_AHEAD = 4
"""Chunks in flight for each worker: enough that one slow chunk leaves no worker idle."""

_thread = threading.local()

CONNECT_S = 30.0
NO_WORKERS_S = 120.0

_CANNOT_UNPICKLE = "Error during deserialization of the task graph"
"""Dask has no exception type for this."""


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def open_executor(
    workers: int,
    cluster: str | None = None,
    share: Callable[[], int] | None = None,
    spare: list[Sandbox] | None = None,
) -> Iterator[Executor]:
    """`workers` local processes, started on first use, or the Dask scheduler at `cluster`.

    `share` says how many of the processes may be busy at the moment, if not all may. `spare`
    keeps an idle one for the next pool, since starting one takes longer than a small gate.
    Leaving the block abandons whatever still runs, so that Ctrl-C never waits for a chunk.
    """
    pool = _LocalPool(workers, share, spare) if cluster is None else _Cluster(cluster)
    try:
        yield pool
    finally:
        pool.abandon()


def isolated(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Call `function` in a child process of this thread's pool. Raises ProcessLostError."""
    if not hasattr(_thread, "sandbox"):
        _thread.sandbox = Sandbox()
    sandbox: Sandbox | _LocalPool = _thread.sandbox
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


class Pool(Executor):
    """Any executor, as `in_order` sees it."""

    def __init__(self, executor: Executor, workers: int) -> None:
        self._executor, self.workers = executor, workers

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return self._executor.submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._executor.shutdown(wait, cancel_futures=cancel_futures)

    def supervise(self, supervisor: Callable[[Item], Result], item: Item) -> Future[Result]:
        return self._executor.submit(supervisor, item)

    def result(self, future: Future[Result]) -> Result:
        return future.result()


class _LocalPool(Pool):
    """A thread for each process. Unlike ProcessPoolExecutor, it outlives the loss of one.

    Its processes come and go as its share of the cores changes.
    """

    def __init__(
        self, workers: int, share: Callable[[], int] | None, spare: list[Sandbox] | None
    ) -> None:
        threads = ThreadPoolExecutor(workers, "labgates", setattr, (_thread, "sandbox", self))
        super().__init__(threads, workers)
        self._ask_share = share or (lambda: workers)
        self._spare = spare
        self._share = 1
        self._asked = -math.inf
        self._idle = [spare.pop()] if spare else []
        self._busy: list[Sandbox] = []
        self._closed = False
        self._changed = threading.Condition()

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return self._executor.submit(self.call, fn, *args, **kwargs)

    def call(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        sandbox = self._take()
        try:
            return sandbox.call(function, *args, **kwargs)
        finally:
            self._give_back(sandbox)

    def abandon(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            if self._spare is not None and self._idle:
                self._spare.append(self._idle.pop())
            for sandbox in (*self._idle, *self._busy):
                sandbox.close()
        self.shutdown()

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


class _Answer(Future[Result]):
    """Stands for one of Dask's futures, so that it can fail with an error of ours."""

    def __init__(self, task: Future[Result]) -> None:
        super().__init__()
        self.task: Future[Result] | None = task

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if cancelled and (task := self.task):
            task.cancel()
        return cancelled


class _Cluster(Pool):
    """Dask itself runs a lost worker's tasks again. It would also wait for ever for a worker."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._dask = require("distributed", extra="dask")
        logging.getLogger("distributed.client").addFilter(_is_not_a_cancelled_reconnection)
        try:
            self._client = self._dask.Client(address, timeout=CONNECT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise self._error(f"no Dask scheduler answers ({error})") from None
        super().__init__(self._client.get_executor(pure=False), 1)
        self._has_workers()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._executor.shutdown(wait and not cancel_futures)

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        if self._client.status != "running":
            raise self._error("the Dask scheduler has gone")
        task = self._executor.submit(fn, *args, **kwargs)
        answer: _Answer[Result] = _Answer(task)
        task.add_done_callback(functools.partial(self._pass_on, answer))
        return answer

    def _pass_on(self, answer: _Answer[Result], task: Future[Result]) -> None:
        """Dask cancels the tasks of a scheduler that has gone, and does not say why."""
        answer.task = None  # A cycle would keep each result until the next garbage collection.
        if not answer.set_running_or_notify_cancel():
            return
        if task.cancelled():
            answer.set_exception(self._error("the Dask scheduler has gone, or cancelled a task"))
        elif isinstance(error := task.exception(), self._dask.KilledWorker):
            answer.set_exception(self._lost(error))
        elif isinstance(error, RuntimeError) and _CANNOT_UNPICKLE in str(error):
            message = (
                "cannot import the function of a task, or the class of an argument. Put it in a "
                "module that the scheduler and workers have, at the same version as here."
            )
            answer.set_exception(InputError("cluster", self._address, message))
        elif error is not None:
            answer.set_exception(error)
        else:
            answer.set_result(task.result())

    def supervise(self, supervisor: Callable[[Item], Result], item: Item) -> Future[Result]:
        return self.submit(supervisor, item)

    def result(self, future: Future[Result]) -> Result:
        staffed = time.monotonic()
        while not wait([future], timeout=1).done:
            if self._has_workers():
                staffed = time.monotonic()
            elif time.monotonic() - staffed > NO_WORKERS_S:
                raise self._error(f"the cluster has had no worker for {NO_WORKERS_S:g} s")
        try:
            return future.result()
        except (CancelledError, ImportError, OSError) as error:
            raise self._lost(error) from None

    def _lost(self, error: BaseException) -> InputError:
        reason = clipped(f"{type(error).__name__}: {error}", 200)
        return self._error(f"the cluster lost a task ({reason})")

    def _has_workers(self) -> bool:
        """Also follows the size of a cluster that grows or shrinks."""
        try:
            threads = sum(self._client.nthreads().values())
        except (AttributeError, CancelledError, OSError, RuntimeError):
            raise self._error("the Dask scheduler has gone") from None
        self.workers = max(threads, 1)
        return bool(threads)

    def _error(self, problem: str) -> InputError:
        remedy = "Check --lab-cluster, and that the cluster has this version of pytest-labgates."
        return InputError("cluster", self._address, f"{problem}. {remedy}")

    def abandon(self) -> None:
        self._client.close()


def _is_not_a_cancelled_reconnection(record: logging.LogRecord) -> bool:
    """Closing a client that has lost its scheduler makes Dask log a long, empty error."""
    import asyncio

    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
