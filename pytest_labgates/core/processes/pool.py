"""What a local pool and a cluster have in common."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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
