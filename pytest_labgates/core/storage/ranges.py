"""Hide the delay of far storage: keep many reads in flight."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

IN_FLIGHT = 64


def in_flight(
    function: Callable[[Item], Result], items: Iterable[Item], width: int = IN_FLIGHT
) -> Iterator[Result]:
    """`map`, in order, with up to `width` calls waiting for storage at once."""
    pool = ThreadPoolExecutor(width)
    waiting: collections.deque[Future[Result]] = collections.deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= width:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
