"""Hold a gate to its subject's `timeout_s`, and say every minute where a long one is."""

from __future__ import annotations

import contextlib
import faulthandler
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType

import pytest

from pytest_labgates.core.processes import sandbox, stacks
from pytest_labgates.plugin.resources import console
from pytest_labgates.plugin.trial import Trial
from pytest_labgates.plugin.verdict import frames

LAST_RESORT_S = 60.0
"""Compiled code in this process cannot be interrupted. This long past the limit, it is ended."""

_IMPORT_GRACE_S = 20.0
_RETRY_S = 0.2
_LONGEST_TIMER_S = 1e8


class TimedOut(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """Like pytest's own outcomes, this passes through `except Exception`."""

    def __init__(self, limit_s: float, stack: stacks.Stack) -> None:
        super().__init__(f"no result after {limit_s:g} s", pytrace=False)
        self.limit_s, self.stack = limit_s, stack


class Clock:
    """Counts the time in a gate and its fixtures. Waiting for a card or for cores is not in it."""

    def __init__(self, trial: Trial, output: console.Console, limit_s: float | None) -> None:
        self._trial = trial
        self._console = output
        self._limit_s = limit_s
        self._used_s = 0.0
        self._deadline: float | None = None
        self._timed_out: TimedOut | None = None

    @contextlib.contextmanager
    def limited(self) -> Iterator[None]:
        """Raise TimedOut in the block when the limit is reached, or after it if that was caught."""
        if self._limit_s is None or self._deadline is not None:
            yield
            return
        start = time.monotonic()
        left_s = min(max(self._limit_s - self._used_s, 1e-3), _LONGEST_TIMER_S)
        self._deadline = start + left_s
        try:
            with self._alarm_in(left_s):
                yield
        except Exception:
            if self._timed_out is None:
                raise
        finally:
            self._deadline = None
            self._used_s += time.monotonic() - start
        if self._timed_out is not None:
            raise self._timed_out

    @contextlib.contextmanager
    def _alarm_in(self, seconds: float) -> Iterator[None]:
        handler = signal.signal(signal.SIGALRM, self._interrupt)
        faulthandler.dump_traceback_later(
            seconds + LAST_RESORT_S, exit=True, file=self._console.descriptor
        )
        timer = signal.setitimer(signal.ITIMER_REAL, seconds, _RETRY_S)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)
            faulthandler.cancel_dump_traceback_later()

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        assert self._limit_s is not None
        assert self._deadline is not None
        here = stacks.from_summaries(traceback.extract_stack(frame))
        if any(call.function == "_interrupt" for call in here):
            return
        if self._timed_out is None:
            self._timed_out = TimedOut(self._limit_s, sandbox.longest_call() or here)
        inside_gate = frames.since_pytest(here)
        # An import that is cut short can leave its package broken for the gates that follow.
        importing = any(map(frames.is_import, inside_gate))
        may_wait = time.monotonic() < self._deadline + _IMPORT_GRACE_S
        if inside_gate and not (importing and may_wait):
            # Leave time for cleaning up, before trying again on code that caught this.
            signal.setitimer(signal.ITIMER_REAL, 5.0, _RETRY_S)
            raise self._timed_out

    @contextlib.contextmanager
    def speaking(self) -> Iterator[None]:
        """While the block runs, break each minute of silence with where the gate is."""
        ended = threading.Event()
        speaker = threading.Thread(
            target=self._speak, args=(threading.get_ident(), ended), daemon=True
        )
        speaker.start()
        try:
            yield
        finally:
            ended.set()
            speaker.join()

    def _speak(self, gate_thread: int, ended: threading.Event) -> None:
        start = time.monotonic()
        quiet_s = 0.0
        while not ended.wait(console.WAITING_EVERY_S - quiet_s):
            quiet_s = time.monotonic() - max(start, self._console.last_line_at)
            if quiet_s < console.WAITING_EVERY_S:
                continue
            quiet_s = 0.0
            here = traceback.extract_stack(sys._current_frames()[gate_thread])
            stack = sandbox.longest_call() or stacks.from_summaries(here)
            place = frames.chain(self._trial.lab, frames.of_the_lab(frames.since_pytest(stack)), 3)
            elapsed = console.as_clock(time.monotonic() - start)
            self._console.say(self._trial.id, f"after {elapsed}, still in {place or 'pytest'}")
