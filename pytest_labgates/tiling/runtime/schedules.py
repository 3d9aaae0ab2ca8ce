"""Orders in which a scheduler might serve several requests."""

from __future__ import annotations

import itertools
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from pytest_labgates.tiling.runtime.loops import Outputs, Steps, step

Result = TypeVar("Result")

SEEDS = range(6)
PAUSE_S = 1e-3
SWITCH_INTERVAL_S = 1e-5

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


def serve(requests: Sequence[Steps], schedule: Schedule | None) -> list[Outputs]:
    """The outputs of each request. With no schedule, each ends before the next begins."""
    finished: dict[int, Outputs] = {}
    turns = schedule(len(requests)) if schedule else None
    while len(finished) < len(requests):
        turn = next(turns) if turns else len(finished)
        if turn not in finished and (outputs := step(requests[turn])) is not None:
            finished[turn] = outputs
    return [finished[index] for index in range(len(requests))]


def serve_at_once(requests: Sequence[Callable[[], Result]]) -> list[Result]:
    """Start all requests at once, each in its own thread, and switch between them often."""
    start = threading.Barrier(len(requests))

    def when_all_are_ready(request: Callable[[], Result]) -> Result:
        start.wait()
        return request()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    try:
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(when_all_are_ready, requests))
    finally:
        sys.setswitchinterval(interval)


def pausing(decode: Callable[..., Any]) -> Callable[..., Any]:
    """Let other threads in around each tile. A quick request would otherwise run undisturbed."""

    def decode_slowly(*arguments: Any, **options: Any) -> Any:
        time.sleep(PAUSE_S)
        output = decode(*arguments, **options)
        time.sleep(PAUSE_S)
        return output

    return decode_slowly
