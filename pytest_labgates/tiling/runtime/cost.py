"""The time and peak memory of one decode."""

from __future__ import annotations

import ctypes
import platform
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pytest_labgates.core.declaration.rules import Count, NonNegative
from pytest_labgates.tiling.runtime.backend import Backend

Result = TypeVar("Result")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_PR_SET_THP_DISABLE = 41
"""With huge pages, the resident size moves by 2 MB at a time."""
_MEASURING, _OTHERWISE = 2**16, 2**25
"""The size from which glibc gives a freed block back. Left to itself, it rises to the second."""
_MOST_BLOCKS = 4096
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@dataclass(frozen=True)
class Cost:
    """What one decode took."""

    seconds: NonNegative
    peak_bytes: Count | None
    """The most memory that the decode added: torch's on a card, else the process's resident
    memory. Null where the system does not tell."""


@contextmanager
def returning_memory() -> Iterator[None]:
    """Have glibc give freed blocks back, so that the resident size follows what is in use."""
    _give_back_from(_MEASURING)
    try:
        yield
    finally:
        _give_back_from(_OTHERWISE)


def with_cost(work: Callable[[], Result], backend: Backend) -> tuple[Result, Cost]:
    """For use within `returning_memory`."""
    _give_back_from(_MEASURING)
    with _heap_filled():
        restarted = _restart_peak(backend)
        before = held_bytes(backend) if restarted else 0
        start = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
        peak = max(held_bytes(backend, peak=True) - before, 0) if restarted else None
    return result, Cost(seconds, peak)


def held_bytes(backend: Backend, peak: bool = False) -> int:
    if backend.on_card:
        from torch import cuda

        return (cuda.max_memory_allocated if peak else cuda.memory_allocated)(backend.device)
    status = Path("/proc/self/status").read_text()
    (kilobytes,) = re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s+(\d+)", status)
    return int(kilobytes) * 1024


def _restart_peak(backend: Backend) -> bool:
    if backend.on_card:
        from torch import cuda

        cuda.synchronize(backend.device)
        cuda.reset_peak_memory_stats(backend.device)
        return True
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
        return True
    return False


def _give_back_from(size: int) -> None:
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, size)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2 * size)
        _GLIBC.malloc_trim(0)
        _GLIBC.prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (size == _MEASURING, 0, 0, 0)))


@contextmanager
def _heap_filled() -> Iterator[None]:
    """Occupy the heap's gaps. A decode's blocks would land there, and stay resident once freed."""
    with ExitStack() as blocks:
        if _GLIBC:
            _GLIBC.malloc.restype = ctypes.c_void_p
            for _ in range(_MOST_BLOCKS):
                block = ctypes.c_void_p(_GLIBC.malloc(_MEASURING))
                blocks.callback(_GLIBC.free, block)
                if _GLIBC.malloc_usable_size(block) > _MEASURING + 64:
                    break  # It was rounded up to whole pages, so it came from no gap.
        yield
