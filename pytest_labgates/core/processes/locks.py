"""File locks, which the system releases however their holder ends."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

_RETRY_S = 0.1


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def opened(path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> Iterator[int]:
    """A descriptor to lock. The lock ends with the block, even if a forked child lives on."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW, 0o600)
    try:
        yield descriptor
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@contextlib.contextmanager
def held(path: Path, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Wait for the lock, and hold it."""
    with opened(path) as descriptor:
        fcntl.flock(descriptor, kind)
        yield


@contextlib.contextmanager
def any_free(paths: Sequence[Path], waiting: Callable[[], None]) -> Iterator[int]:
    """Hold whichever lock is free first, and give its index. Calls `waiting` while none is."""
    while True:
        for index, path in enumerate(paths):
            with opened(path) as descriptor:
                if try_lock(descriptor):
                    yield index
                    return
        waiting()
        time.sleep(_RETRY_S)


def is_held(path: Path) -> bool:
    with opened(path) as descriptor:
        return not try_lock(descriptor, fcntl.LOCK_SH)
