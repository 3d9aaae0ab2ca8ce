"""Hide the delay of far storage: keep many reads in flight, and merge those that lie close."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

IN_FLIGHT = 64
_MERGED_BYTES = 4 * 2**20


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


@dataclass
class Span:
    """One request, and the ranges that it holds."""

    start: int
    end: int
    ranges: list[tuple[int, int]]


def merged(ranges: Iterable[tuple[int, int]], gap: int) -> Iterator[Span]:
    """Runs of (offset, size) in which each starts within `gap` bytes of those before it."""
    span = None
    for offset, size in ranges:
        end = offset + size
        if span and span.start <= offset <= span.end + gap and end - span.start <= _MERGED_BYTES:
            span.end = max(span.end, end)
            span.ranges.append((offset, size))
            continue
        if span:
            yield span
        span = Span(offset, end, [(offset, size)])
    if span:
        yield span
