"""Lines that a gate shows while it runs: its progress, and what it is waiting for."""

from __future__ import annotations

import contextlib
import math
import os
import time
from datetime import timedelta

from pytest_labgates.core.text import printable

PROGRESS_EVERY_S = 10.0
WAITING_EVERY_S = 60.0


class Console:
    """The real stderr, which an xdist worker shares with the controller. Any thread may write.

    Open it before pytest starts to capture a test's output.
    """

    def __init__(self) -> None:
        self.descriptor = os.dup(2)
        self.last_line_at = -math.inf

    def say(self, result_id: str, text: str) -> None:
        self.last_line_at = time.monotonic()
        line = printable(f"{result_id}: {text}")
        with contextlib.suppress(OSError):
            os.write(self.descriptor, f"\n{line} ".encode())

    def close(self) -> None:
        os.close(self.descriptor)


def as_clock(seconds: float) -> timedelta:
    """Prints as `0:01:30`."""
    return timedelta(seconds=round(seconds))


class Progress:
    """A `Lab.progress` that says how much is done, and how long the rest will take."""

    def __init__(self, console: Console, result_id: str) -> None:
        self._console = console
        self._result_id = result_id
        self._starts: dict[tuple[int, str], tuple[float, int]] = {}

    def __call__(self, done: int, total: int, unit: str) -> None:
        now = time.monotonic()
        # The pace is taken from each task's first call, which leaves out imports and compiling.
        since, done_before = self._starts.setdefault((total, unit), (now, done))
        quiet_s = now - max(since, self._console.last_line_at)
        if quiet_s < PROGRESS_EVERY_S or not done_before < done < total:
            return
        left = as_clock((now - since) * (total - done) / (done - done_before))
        self._console.say(self._result_id, f"{done:,} of {total:,} {unit}, {left} left")


class Waiting:
    """Called while a gate waits for its turn. Says so at once, and then every minute."""

    def __init__(self, console: Console, result_id: str, wanted: str) -> None:
        self._console = console
        self._result_id = result_id
        self._wanted = wanted
        self._said_at = -math.inf

    def __call__(self) -> None:
        if time.monotonic() - self._said_at >= WAITING_EVERY_S:
            self._said_at = time.monotonic()
            self._console.say(self._result_id, f"waiting for {self._wanted}")
