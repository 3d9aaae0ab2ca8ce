"""The side of pytest in `labgates run`, which trusts no exit code of 0 by itself."""

from __future__ import annotations

import math
import os
import signal
import time
from pathlib import Path

import pytest

from pytest_labgates.core.processes.receipt import VARIABLE
from pytest_labgates.core.processes.sandbox import exit_with_parent

_RECEIPT = pytest.StashKey[Path]()
_SAME_INTERRUPT_S = 0.5


def join(config: pytest.Config) -> None:
    """Does nothing in a run that `labgates run` did not start."""
    # Removed, so that no run which a gate starts can answer for this one.
    if receipt := os.environ.pop(VARIABLE, None):
        config.stash[_RECEIPT] = Path(receipt)
        exit_with_parent(os.getppid())
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _Interrupt())


def tell(config: pytest.Config, state: str) -> None:
    if receipt := config.stash.get(_RECEIPT, None):
        (receipt / state).touch()


class _Interrupt:
    """Ctrl-C arrives twice: from the terminal, and passed on by `labgates run`."""

    def __init__(self) -> None:
        self._last = -math.inf

    def __call__(self, *_: object) -> None:
        __tracebackhide__ = True
        if time.monotonic() - self._last > _SAME_INTERRUPT_S:
            self._last = time.monotonic()
            raise KeyboardInterrupt
