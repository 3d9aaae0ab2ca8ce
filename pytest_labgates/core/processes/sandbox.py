"""Call a function in a child process, and learn where it was if it crashed, hung or was killed."""

from __future__ import annotations

import contextlib
import itertools
import mmap
import os
import pickle
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from pytest_labgates.core.results import InputError

Result = TypeVar("Result")

_POLL_S = 0.1
_FAULTS = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_START = f"import sys; sys.path[:] = sys.argv[4:]; import {__name__} as child; child._serve()"
_PULSE = struct.Struct("qq?d")
_beats = itertools.count(1)
_pulse: bytearray | mmap.mmap = bytearray(_PULSE.size)


def pulse(item: int, reading: bool, patience_s: float) -> None:
    """Tell the parent which item is in hand, and how long to wait for the next pulse."""
    _PULSE.pack_into(_pulse, 0, next(_beats), item, reading, patience_s)


def exit_with_parent(parent: int) -> None:
    """End this process when its parent is gone, so that a killed run leaves no orphan."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class ProcessLostError(InputError):
    """The child gave no answer. `item` and `reading` are from its last pulse, if it gave one."""

    def __init__(self, status: int | None, item: int | None, reading: bool) -> None:
        self.item, self.reading = item, reading
        self.stalled = status is None
        self.crashed = status is not None and -status in _FAULTS
        if status is None:
            self.how = "stopped making progress"
        elif status >= 0:
            self.how = f"exited with status {status}"
        else:
            verb = "crashed" if self.crashed else "was killed"
            self.how = f"{verb} (signal {-status}: {signal.strsignal(-status)})"
        remedy = "If memory ran out, lower --lab-workers. Then run again."
        super().__init__("worker_killed", "executor", f"a worker process {self.how}. {remedy}")


class Sandbox:
    """One child, started on first use and again after a loss. Any thread may `close` it.

    It is a plain subprocess because Dask's workers are daemons, to which multiprocessing denies
    children.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._child: _Child | None = None

    def call(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        """`function(*args, **kwargs)`, or ProcessLostError."""
        request = pickle.dumps((function, args, kwargs))
        with self._lock:
            if self._closed:
                raise CancelledError
            child = self._child = self._child or _Child()
        try:
            returned, value = pickle.loads(child.ask(request))
        except ProcessLostError:
            self._child = None
            raise
        if not returned:
            raise value
        result: Result = value
        return result

    def close(self) -> None:
        """Kill the child, whatever it is doing."""
        with self._lock:
            self._closed = True
            if child := self._child:
                child.kill()


class _Child:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs, tempfile.TemporaryFile() as shared:
            shared.truncate(_PULSE.size)
            self._pulse = mmap.mmap(shared.fileno(), _PULSE.size)
            descriptors = (theirs.fileno(), shared.fileno())
            flags = ["-B"] if sys.dont_write_bytecode else []
            arguments = map(str, (os.getpid(), *descriptors, *sys.path))
            # In a group of its own, the child leaves Ctrl-C to its parent.
            self._process = subprocess.Popen(
                [sys.executable, *flags, "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                process_group=0,
            )

    def ask(self, request: bytes) -> bytes:
        self._pulse[:] = bytes(_PULSE.size)
        status = None
        try:
            self._connection.send_bytes(request)
            if self._answers():
                return self._connection.recv_bytes()
        except (EOFError, OSError):
            status = self._status()
        self.kill()
        beat, item, reading, _ = _PULSE.unpack(self._pulse)
        raise ProcessLostError(status, item if beat else None, reading)

    def _answers(self) -> bool:
        """Polls are counted, not timed, so that a suspended machine is not taken for a hang."""
        last, polls = 0, 0
        while not self._connection.poll(_POLL_S):
            if self._process.poll() is not None:
                raise EOFError
            beat, _, _, patience_s = _PULSE.unpack(self._pulse)
            last, polls = beat, polls + 1 if beat == last else 0
            if beat and polls * _POLL_S > patience_s:
                return False
        return True

    def kill(self) -> None:
        self._process.kill()
        self._status()

    def _status(self) -> int | None:
        """A process that is stuck on a dead mount outlives even SIGKILL: never wait for ever."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(2)
        return None


def _serve() -> None:
    global _pulse
    parent, pipe, shared = map(int, sys.argv[1:4])
    exit_with_parent(parent)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file could land in the lab.
    _pulse = mmap.mmap(shared, _PULSE.size)
    with Connection(pipe) as connection, contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(_answer(connection.recv_bytes()))


def _answer(request: bytes) -> bytes:
    try:
        function, args, kwargs = pickle.loads(request)
        return pickle.dumps((True, function(*args, **kwargs)))
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__)[1:])
        error.add_note(f"In the worker process:\n{frames}")
        try:
            return pickle.dumps((False, pickle.loads(pickle.dumps(error))))
        except Exception:
            return pickle.dumps((False, RuntimeError("".join(traceback.format_exception(error)))))
