"""What one task knows of its storage. Where reads have to wait, many are kept in flight."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import IO, Generic, NamedTuple, TypeVar

from pytest_labgates.core.processes.sandbox import pulse
from pytest_labgates.core.storage.objects import ObjectStorage

Result = TypeVar("Result")

IN_FLIGHT = 128
SLOW_CALL_S = 5e-4
SLOW_BYTES_PER_S = 5e8
_SLOW_IN_A_ROW = 3
_POLL_S = 0.1


class Stamp(NamedTuple):
    """A file's size and its ETag, or its mtime and ctime."""

    size: int
    version: str


class Call(NamedTuple, Generic[Result]):
    """A function that reads, and so may have to wait."""

    item: int
    """The position of its first row in the task."""
    run: Callable[[], Result]
    load: float = 0.0
    """The share that it takes of the memory for calls in flight."""


class Session:
    """It belongs to the thread that made it, which alone reports progress to the supervisor."""

    def __init__(
        self, root: str, objects: ObjectStorage, loose: bool, unpacks: bool, patience_s: float
    ) -> None:
        self.root, self.objects, self.loose, self.unpacks = root, objects, loose, unpacks
        self.item = 0
        """The position of the row in hand."""
        self.stamps: dict[str, Stamp] = {}
        self.copies: dict[str, IO[bytes]] = {}
        """The objects that have been downloaded whole."""
        self.is_slow = False
        self._patience_s, self._owner = patience_s, threading.get_ident()
        self._slow_calls = self._reads_on_threads = 0

    def reading(self) -> None:
        if threading.get_ident() == self._owner:
            pulse(self.item, True, self._patience_s)
        else:
            self._reads_on_threads += 1

    def decoding(self) -> None:
        pulse(self.item, False, self._patience_s)

    def took(self, seconds: float, size: int) -> None:
        """Threads would only slow down a quick disk, so they start once calls prove to be slow."""
        if seconds < SLOW_CALL_S + size / SLOW_BYTES_PER_S:
            self._slow_calls = 0
        else:
            self._slow_calls += 1
            self.is_slow |= self._slow_calls >= _SLOW_IN_A_ROW

    def overlapped(self, calls: Iterable[Call[Result]]) -> Iterator[Result]:
        """The result of each call, in order."""
        calls = iter(calls)
        while not self.is_slow and (call := next(calls, None)):
            self.item = call.item
            yield call.run()
        flying: collections.deque[tuple[Call[Result], Future[Result]]] = collections.deque()
        load = 0.0
        with ThreadPoolExecutor(IN_FLIGHT) as threads:
            for call in calls:
                flying.append((call, threads.submit(call.run)))
                load += call.load
                while flying and (len(flying) >= 2 * IN_FLIGHT or load >= 1):
                    load -= flying[0][0].load
                    yield self._awaited(*flying.popleft())
            while flying:
                yield self._awaited(*flying.popleft())

    def _awaited(self, call: Call[Result], future: Future[Result]) -> Result:
        """While any thread makes progress, the supervisor is told so."""
        self.item, seen = call.item, -1
        while not future.done():
            if seen != self._reads_on_threads:
                seen = self._reads_on_threads
                self.reading()
            wait([future], _POLL_S)
        return future.result()
