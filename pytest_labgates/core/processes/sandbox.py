"""Call a function in a child process, and learn where it was if it crashed, hung or was killed."""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import gc
import importlib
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
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from pytest_labgates.core.processes import stacks
from pytest_labgates.core.results import InputError

Result = TypeVar("Result")

_POLL_S = 0.1
_FAULTS = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_SHOW_STACK = signal.SIGURG
"""Ignored by default, so that it cannot harm a child that is still starting."""

# Python's own handler of SIGINT would print a traceback, which the parent reports better.
_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    f"sys.path[:] = sys.argv[6:]; import {__name__} as child; child._serve()"
)
_RETURNED, _RAISED, _TOLD = range(3)

_PULSE = struct.Struct("qq?d")
"""The file that a child shares with its parent starts with this. Its stacks follow."""

_beats = itertools.count(1)
_pulse: bytearray | mmap.mmap = bytearray(_PULSE.size)
_parent: Connection | None = None
_sending = threading.Lock()


def pulse(item: int, reading: bool, patience_s: float) -> None:
    """Tell the parent which item is in hand, and how long to wait for the next pulse."""
    _PULSE.pack_into(_pulse, 0, next(_beats), item, reading, patience_s)


def tell(*message: object) -> None:
    """Pass `message` to the `listener` of the sandbox that this process serves, if it is one."""
    _send(pickle.dumps((_TOLD, message)))


def exit_with_parent(parent: int) -> None:
    """End this process when its parent is gone, so that a killed run leaves no orphan."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        if _parent is not None:
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class ProcessLostError(InputError):
    """The child gave no answer. `item` and `reading` are from its last pulse, if it gave one."""

    def __init__(
        self, status: int | None, item: int | None, reading: bool, stack: stacks.Stack | None = None
    ) -> None:
        self.status, self.item, self.reading = status, item, reading
        self.stalled = status is None
        self.crashed = status is not None and -status in _FAULTS
        self.stack = stack if stack and self.crashed else []
        if status is None:
            self.how = "stopped making progress"
        elif status >= 0:
            self.how = f"exited with status {status}"
        else:
            verb = "crashed" if self.crashed else "was killed"
            self.how = f"{verb} (signal {-status}: {signal.strsignal(-status)})"
        remedy = "If memory ran out, lower --lab-workers. Then run again."
        super().__init__("crash", "executor", f"a worker process {self.how}. {remedy}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.status, self.item, self.reading, self.stack)


class Sandbox:
    """One child, started on first use and again after a loss. Any thread may `close` it.

    It is a plain subprocess because Dask's workers are daemons, to which multiprocessing denies
    children.
    """

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self.listener: Callable[..., None] = lambda *message: None
        """Is given what the child `tell`s."""
        self.watch: Callable[[], None] = lambda: None
        """Is called often while a call lasts. If it raises, the child is killed."""
        self._environment = environment
        self._lock = threading.Lock()
        self._closed = False
        self._child: _Child | None = None

    def start(self, importing: str) -> None:
        """Start the child now, and have it import a module while this process goes on."""
        self._living(importing)

    def _living(self, importing: str = __name__) -> _Child:
        with self._lock:
            if self._closed:
                raise CancelledError
            if self._child is not None and self._child.has_ended():
                self._child.kill()  # What it started may live on.
                self._child = None
            self._child = self._child or _Child(self._environment, importing)
            return self._child

    def call(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        """`function(*args, **kwargs)`, or ProcessLostError."""
        request = pickle.dumps((function, args, kwargs))
        child = self._living()
        try:
            kind, value = child.ask(request, self.listener, self.watch)
        except BaseException:
            child.kill()
            self._child = None
            raise
        if kind == _RAISED:
            raise value
        result: Result = value
        return result

    def stack(self) -> stacks.Stack:
        """Where the child is now."""
        return self._child.stack() if self._child else []

    def finish(self) -> None:
        """Let an idle child exit by itself, so that its `atexit` functions run, and close."""
        if self._child is not None:
            self._child.hang_up()
        self.close()

    def close(self, patience_s: float = 2.0) -> None:
        """Kill the child, whatever it is doing, and wait that long for it to be gone."""
        with self._lock:
            self._closed = True
            if child := self._child:
                child.kill(patience_s)
            self._child = None


class _Child:
    def __init__(self, environment: Mapping[str, str] | None, importing: str) -> None:
        self._connection, theirs = Pipe()
        their_lifeline, self._lifeline = Pipe(duplex=False)
        with theirs, their_lifeline, tempfile.TemporaryFile(buffering=0) as shared:
            shared.write(bytes(_PULSE.size))
            self._pulse = mmap.mmap(shared.fileno(), _PULSE.size)
            self._shared = os.dup(shared.fileno())
            descriptors = (theirs.fileno(), shared.fileno(), their_lifeline.fileno())
            flags = ["-u", "-B"] if sys.dont_write_bytecode else ["-u"]
            arguments = map(str, (importing, os.getpid(), *descriptors, *sys.path))
            # In a group of its own, the child leaves Ctrl-C to its parent.
            self._process = subprocess.Popen(
                [sys.executable, "-P", *flags, "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                env=environment,
                pass_fds=descriptors,
                process_group=0,
            )
        self._killed = False
        weakref.finalize(self, os.close, self._shared)

    def ask(
        self, request: bytes, listener: Callable[..., None], watch: Callable[[], None]
    ) -> tuple[int, Any]:
        self._pulse[:] = bytes(_PULSE.size)
        dumped = self._dumped()
        with contextlib.suppress(ConnectionError):
            self._connection.send_bytes(request)
        while (message := self._receive(watch)) is not None:
            kind, value = pickle.loads(message)
            if kind != _TOLD:
                return kind, value
            listener(*value)
        status = self._process.poll()
        beat, item, reading, _ = _PULSE.unpack(self._pulse)
        stack = stacks.from_dump(self._dumps_since(dumped))
        raise ProcessLostError(status, item if beat else None, reading, stack)

    def _receive(self, watch: Callable[[], None]) -> bytes | None:
        """The child's next message, or nothing if it has ended or stalled.

        Polls are counted, not timed, so that a suspended machine is not taken for a hang.
        """
        last, polls = 0, 0
        watch()
        while not self._connection.poll(_POLL_S):
            watch()
            beat, _, _, patience_s = _PULSE.unpack(self._pulse)
            polls = polls + 1 if beat == last else 0
            last = beat
            stalled = beat and polls * _POLL_S > patience_s
            if stalled or self.has_ended():
                return None
        try:
            return self._connection.recv_bytes()
        except (EOFError, OSError):
            self._wait(10.0)
            return None

    def hang_up(self) -> None:
        self._connection.close()
        self._wait(10.0)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def stack(self) -> stacks.Stack:
        """Where the child is now. It answers even from inside compiled code."""
        dumped = self._dumped()
        self._process.send_signal(_SHOW_STACK)
        dump = b""
        for _ in range(20):
            time.sleep(0.05)
            earlier, dump = dump, self._dumps_since(dumped)
            if dump and dump == earlier:
                break
        return stacks.from_dump(dump)

    def _dumped(self) -> int:
        return os.fstat(self._shared).st_size

    def _dumps_since(self, offset: int) -> bytes:
        return os.pread(self._shared, self._dumped() - offset, offset)

    def kill(self, patience_s: float = 2.0) -> None:
        """End the child, and whatever it started."""
        if not self._killed:
            self._killed = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._wait(patience_s)

    def _wait(self, patience_s: float) -> None:
        """A process that is stuck on a dead mount outlives even SIGKILL: never wait for ever."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_s)


def _serve() -> None:
    global _pulse, _parent
    importing = sys.argv[1]
    parent, pipe, shared, lifeline = map(int, sys.argv[2:6])
    del sys.argv[1:]
    os.set_inheritable(pipe, False)
    _parent = Connection(pipe)
    _pulse = mmap.mmap(shared, _PULSE.size)
    exit_with_parent(parent)
    _kill_group_when_closed(lifeline)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file could land in the lab.
    faulthandler.enable(shared, all_threads=False)
    faulthandler.register(_SHOW_STACK, shared, all_threads=False)
    server = os.getpid()
    gc.disable()  # An import leaves little garbage, and much to walk through.
    importlib.import_module(importing)
    gc.freeze()
    gc.enable()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            answer = _answer(_parent.recv_bytes())
            if os.getpid() != server:
                os._exit(0)  # The function forked, and a second answer would go to the next call.
            _send(answer)


def _kill_group_when_closed(lifeline: int) -> None:
    """Linux does this even while compiled code holds the GIL, which `exit_with_parent` needs."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _send(message: bytes) -> None:
    if _parent is not None:
        with _sending:
            _parent.send_bytes(message)


def _answer(request: bytes) -> bytes:
    try:
        function, args, kwargs = pickle.loads(request)
        return pickle.dumps((_RETURNED, function(*args, **kwargs)))
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__)[1:])
        stacks.carry(error)
        error.add_note(f"In the worker process:\n{frames}")
        try:
            return pickle.dumps((_RAISED, pickle.loads(pickle.dumps(error))))
        except Exception:
            return pickle.dumps((_RAISED, RuntimeError("".join(traceback.format_exception(error)))))
