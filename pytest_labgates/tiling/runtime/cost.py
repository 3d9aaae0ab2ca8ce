"""The time and peak memory of one decode."""

from __future__ import annotations

import ctypes
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pytest_labgates.core.declaration.rules import Count, NonNegative
from pytest_labgates.tiling.runtime.backend import Backend

Result = TypeVar("Result")


@dataclass(frozen=True)
class Cost:
    """What one decode took. It informs, and is never judged."""

    seconds: NonNegative
    peak_bytes: Count | None
    """The most memory that the decode added: torch's on a card, else the process's resident
    memory. Null where the system does not tell."""


def with_cost(work: Callable[[], Result], backend: Backend) -> tuple[Result, Cost]:
    read_peak = _watch_card(backend.device) if backend.on_card else _watch_process()
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    return result, Cost(seconds, read_peak())


def _watch_card(device: str) -> Callable[[], int | None]:
    import torch

    torch.cuda.synchronize(device)
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    return lambda: torch.cuda.max_memory_allocated(device) - before


def _watch_process() -> Callable[[], int | None]:
    try:
        with suppress(AttributeError):  # glibc keeps freed memory, whose reuse would not count.
            ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Restarts the peak from the present size.
        before = _status_bytes("VmRSS")
    except OSError:
        return lambda: None
    return lambda: max(_status_bytes("VmHWM") - before, 0)


def _status_bytes(key: str) -> int:
    (kilobytes,) = re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024
