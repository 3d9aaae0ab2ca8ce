"""Orders in which several requests might be served: by a scheduler's turns, or by threads."""

from __future__ import annotations

import itertools
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any, TypeVar

from pytest_labgates.tiling.runtime.loops import Outputs, Steps

Result = TypeVar("Result")

PATIENCE_S = 0.01
"""A thread that reaches no line for so long may be waiting for a lock, so another goes on."""

_NOT_THE_LABS = sys.stdlib_module_names | {"numpy", "scipy", "torch", "pytest_labgates"}

Schedule = Callable[[int], Iterator[int]]
"""Takes a number of requests, and yields for ever the one whose turn it is."""


def round_robin(requests: int) -> Iterator[int]:
    return itertools.cycle(range(requests))


def at_random(seed: int) -> Schedule:
    """Turns come in bursts that grow with the seed, so requests also arrive in mid-decode."""

    def turns(requests: int) -> Iterator[int]:
        generator = random.Random(seed)
        while True:
            request = generator.randrange(requests)
            yield from itertools.repeat(request, generator.randint(1, 2**seed))

    return turns


def in_turns(schedule: Schedule, requests: Sequence[Steps]) -> list[Outputs]:
    """The outputs of each request. A turn is one call of a loop's protocol."""
    finished: dict[int, Outputs] = {}
    turns = schedule(len(requests))
    while len(finished) < len(requests):
        turn = next(turns)
        if turn not in finished and (outputs := next(requests[turn])) is not None:
            finished[turn] = outputs
    return [finished[index] for index in range(len(requests))]


def in_threads(
    schedule: Schedule | None, serve: Callable[[Any], Result], requests: Sequence[Any]
) -> list[Result]:
    """Each request in its own thread. A turn is one line of the lab's code.

    With no schedule they run freely, which lets compiled code overlap.
    """
    start = threading.Barrier(len(requests))
    turns = _Turns(len(requests), schedule) if schedule else None

    def in_thread(thread: int) -> Result:
        start.wait()
        with turns.taken_by(thread) if turns else nullcontext():
            return serve(requests[thread])

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(in_thread, range(len(requests))))


class _Turns:
    """Lets one thread run at a time, and stops it at each line to ask the schedule who is next."""

    def __init__(self, threads: int, schedule: Schedule) -> None:
        self._order = schedule(threads)
        self._changed = threading.Condition()
        self._waiting = set(range(threads))
        self._count = 0
        self._running: int | None = next(self._order)

    @contextmanager
    def taken_by(self, thread: int) -> Iterator[None]:
        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            if frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_LABS:
                return None
            self._wait(thread)
            return trace

        self._wait(thread)
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(None)
            with self._changed:
                if self._running == thread:
                    self._hand_on()

    def _wait(self, thread: int) -> None:
        with self._changed:
            self._waiting.add(thread)
            if self._running in (thread, None):
                self._hand_on()
            while self._running != thread:
                count = self._count
                if not self._changed.wait(PATIENCE_S) and count == self._count:
                    self._hand_on()
            self._waiting.remove(thread)

    def _hand_on(self) -> None:
        ready = (thread for thread in self._order if thread in self._waiting)
        self._running = next(ready) if self._waiting else None
        self._count += 1
        self._changed.notify_all()
