"""Lines that a gate shows while it runs: its progress, and what it is waiting for."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable
from datetime import timedelta

from pytest_labgates.core.text import printable

PROGRESS_EVERY_S = 10.0
WAITING_EVERY_S = 60.0


class Console:
    """The real stderr, which an xdist worker shares with the controller.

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

    def progress(self, result_id: str) -> Callable[[int, int, str], None]:
        """A `Lab.progress` that says how much is done, and how long the rest will take."""
        starts: dict[tuple[int, str], tuple[float, int]] = {}

        def report(done: int, total: int, unit: str) -> None:
            now = time.monotonic()
            # The pace is taken from a task's first call, which leaves out imports and compiling.
            since, done_before = starts.setdefault((total, unit), (now, done))
            quiet_s = now - max(since, self.last_line_at)
            if quiet_s >= PROGRESS_EVERY_S and done_before < done < total:
                left = as_clock((now - since) * (total - done) / (done - done_before))
                self.say(result_id, f"{done:,} of {total:,} {unit}, {left} left")

        return report

    def waiting(self, result_id: str, wanted: str) -> Callable[[], None]:
        """To call while a gate waits for its turn. Says so after a while, and then every minute."""
        due = time.monotonic() + PROGRESS_EVERY_S

        def report() -> None:
            nonlocal due
            if time.monotonic() >= due:
                due += WAITING_EVERY_S
                self.say(result_id, f"waiting for {wanted}")

        return report

    def close(self) -> None:
        os.close(self.descriptor)


def as_clock(seconds: float) -> timedelta:
    """Prints as `0:01:30`."""
    return timedelta(seconds=round(seconds))
