"""A Dask cluster as an executor, whose failures are errors that name it."""

from __future__ import annotations

import asyncio
import functools
import logging
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from typing import Any, TypeVar

from pytest_labgates.core.extras import require
from pytest_labgates.core.processes.pool import Pool
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

Item = TypeVar("Item")
Result = TypeVar("Result")

CONNECT_S = 30.0
NO_WORKERS_S = 120.0

_CANNOT_UNPICKLE = "Error during deserialization of the task graph"
"""Dask has no exception type for this."""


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


class Cluster(Pool):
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
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
