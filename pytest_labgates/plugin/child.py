"""A gate in its own process: open its fixtures, call it, and send back a measurement."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import dis
import gc
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import itertools
import os
import pickle
import sys
import tempfile
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import cloudpickle
import pytest

from pytest_labgates import families
from pytest_labgates.config import Subject
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.cores import Cores
from pytest_labgates.core.processes.executors import open_executor
from pytest_labgates.core.processes.sandbox import Sandbox
from pytest_labgates.core.results import InputError, Status
from pytest_labgates.core.text import clipped
from pytest_labgates.core.verdict import FILE_ARTIFACTS, Measurement
from pytest_labgates.plugin import failures

OF_PYTEST = ("monkeypatch", "recwarn", "subtests")
"""pytest's fixtures that act on the process in which the gate runs."""

_THREADS_END_S = 30.0
_spare: list[Sandbox] = []


@dataclass(frozen=True)
class Opener:
    """Opens the fixtures that cannot travel between processes."""

    gate: str
    subject: Subject
    lab: Lab
    cores: Cores
    cluster: str | None

    def open(self, fixture: str, stack: contextlib.ExitStack) -> object:
        if fixture == "monkeypatch":
            return stack.enter_context(pytest.MonkeyPatch.context())
        if fixture == "recwarn":
            return stack.enter_context(pytest.WarningsRecorder(_ispytest=True))
        if fixture == "subtests":
            # The first subtest that fails then fails the gate, and none counts by itself.
            return types.SimpleNamespace(test=lambda *name, **values: contextlib.nullcontext())
        if fixture == "executor":
            # A lab's own gate may leave anything behind in a process.
            spare = _spare if families.is_built_in(self.gate) else None
            pool = open_executor(self.lab.workers, self.cluster, self.cores.share, spare)
            return stack.enter_context(pool)
        family = families.family(self.gate)
        if fixture != family.fixture:
            message = f"asks for {fixture}, which serves another family. Rename the gate."
            raise InputError("bad_code", self.gate, message)
        return family.open(self.lab, self.subject.settings)


@dataclass(frozen=True)
class Call:
    """A gate, the values of the user's fixtures, and the names of those that `opener` opens."""

    function: tuple[object, str]
    """What holds the gate, and its name there: a decorator's wrapper may not pickle."""
    values: Mapping[str, object]
    opened: Sequence[str]
    opener: Opener
    torn_down: Mapping[str, object]
    """The values that a teardown in pytest's process may look at, and would find unchanged."""
    thread_errors: list[BaseException] = dataclasses.field(default_factory=list)

    def measure(self) -> Measurement[Any]:
        function = getattr(*self.function)
        with _watching_threads(self.thread_errors), contextlib.ExitStack() as stack:
            ours = {name: self.opener.open(name, stack) for name in self.opened}
            returned = function(**self.values, **ours)
            if inspect.iscoroutine(returned):
                import asyncio

                returned = asyncio.run(returned)
        if returned is None:
            if _drops_its_value(function):
                message = "has a decorator that drops what it returns. Make that return it too."
                raise InputError("bad_code", self.opener.gate, message)
            claim = (function.__doc__ or "").strip().partition("\n")[0]
            return Measurement(claim or "holds", {})
        if not isinstance(returned, Measurement):
            message = (
                f"returns {clipped(repr(returned))}, which nothing would check. "
                "Assert on it, or return a Measurement."
            )
            raise InputError("bad_code", self.opener.gate, message)
        return returned

    def with_thread_errors(self, measurement: Measurement[Any]) -> Measurement[Any]:
        """Each error in a thread of the gate's is one more finding."""
        names = (self.opener.gate, self.opener.subject.name, self.opener.lab)
        more = [failures.explain(error, *names)[0] for error in self.thread_errors]
        return failures.with_findings(measurement, more) if more else measurement


def _drops_its_value(gate: Callable[..., object]) -> bool:
    """Whether the gate can return a value, under a wrapper that never does."""
    wrapper = inspect.unwrap(gate, stop=lambda layer: not _returns_a_value(layer))
    return not _returns_a_value(wrapper) and _returns_a_value(inspect.unwrap(wrapper))


def _returns_a_value(function: Callable[..., object]) -> bool:
    """Whether its code has a `return` with anything but None. Other callables are trusted."""
    if not hasattr(function, "__code__"):
        return True
    steps = itertools.pairwise(dis.get_instructions(function.__code__))
    values = [
        step if step.opname == "RETURN_CONST" else before
        for before, step in steps
        if step.opname in ("RETURN_VALUE", "RETURN_CONST")
    ]
    return any(step.opcode not in dis.hasconst or step.argval is not None for step in values)


@contextlib.contextmanager
def _watching_threads(errors: list[BaseException]) -> Iterator[None]:
    """Wait for the threads that the block starts, and gather what they raise."""
    earlier, hook = set(threading.enumerate()), threading.excepthook

    def gather(failure: threading.ExceptHookArgs) -> None:
        if (
            failure.exc_value
            and failure.exc_type is not SystemExit
            and failure.thread not in earlier
        ):
            errors.append(failure.exc_value)

    threading.excepthook = gather
    try:
        yield
    finally:
        for thread in filter(_is_a_task, set(threading.enumerate()) - earlier):
            thread.join(_THREADS_END_S)
            if thread.is_alive():
                errors.append(RuntimeError(f"{thread.name} outlives the gate. Join it there"))
        threading.excepthook = hook


@contextlib.contextmanager
def _unchanged(values: Mapping[str, object], gate: str) -> Iterator[None]:
    before = {name: cloudpickle.dumps(value) for name, value in values.items()}
    yield
    for name, value in values.items():
        if cloudpickle.dumps(value) != before[name]:
            message = (
                f"changes `{name}`, whose teardown runs in pytest's process and would not see "
                "that. Make the check inside the gate, and let the fixture `return` its value."
            )
            raise InputError("bad_code", gate, message)


def _is_a_task(thread: threading.Thread) -> bool:
    """Whether the thread is meant to end, unlike a daemon or the idle thread of a pool."""
    module = getattr(getattr(thread, "_target", None), "__module__", None) or ""
    is_plain = type(thread) in (threading.Thread, threading.Timer)
    return is_plain and not thread.daemon and "concurrent." not in module


@dataclass(frozen=True)
class Request:
    """A pickled `Call`, and what the child must take over from pytest's process to unpickle it."""

    call: bytes
    shared_data: bytes
    """The plain data of the gate's module and class, which a fixture may have filled."""
    gate: str
    subject: str
    lab: Lab
    path: Sequence[str]
    dont_write_bytecode: bool
    test_modules: TestModules
    warning_filters: bytes | None
    temporary_folder: str


@dataclass(frozen=True)
class Answer:
    measurement: Measurement[Any]
    traceback: Sequence[str]
    inputs: Mapping[str, int]
    healthy: bool
    """Whether the process may serve another gate."""


def answer(request: Request) -> Answer:
    """The child's side of a gate."""
    sys.path[:] = request.path
    sys.dont_write_bytecode = request.dont_write_bytecode
    tempfile.tempdir = request.temporary_folder  # The run removes what a killed gate leaves.
    lab, healthy, call = request.lab, True, None
    traceback: list[str] = []
    folder, variables, modules = os.getcwd(), dict(os.environ), len(sys.modules)
    try:
        with request.test_modules.importing(), warnings.catch_warnings():
            call = cast("Call", pickle.loads(request.call))
            lab = call.opener.lab
            for holder, name, value in pickle.loads(request.shared_data):
                setattr(holder, name, value)
            if request.warning_filters is not None:
                warnings.resetwarnings()
                warnings.filters[:] = pickle.loads(request.warning_filters)  # type: ignore[index]
            with _unchanged(call.torn_down, request.gate):
                measurement = _plain(request.gate, call.measure())
    except BaseException as error:
        finding, traceback = failures.explain(error, request.gate, request.subject, lab)
        measurement = failures.unmeasured(finding)
        healthy = finding.status is not Status.ERROR or isinstance(error, InputError)
    if call is not None:
        measurement = call.with_thread_errors(measurement)
    del call
    gc.collect()  # A model holds cycles, and would stay in memory through the next gate.
    if len(sys.modules) > modules or not gc.get_freeze_count():
        gc.freeze()  # Imports stay, and walking torch's again takes longer than a small gate.
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    return Answer(measurement, traceback, lab.inputs, healthy)


def _plain(gate: str, measurement: Measurement[Any]) -> Measurement[Any]:
    """With no object of the lab's in it, so that pytest's process imports none of its code."""
    try:
        return dataclasses.replace(
            measurement,
            summary=str(measurement.summary),
            evidence=schemas.to_plain(measurement.evidence),
            artifacts={
                name: content if isinstance(content, FILE_ARTIFACTS) else schemas.to_plain(content)
                for name, content in measurement.artifacts.items()
            },
        )
    except (TypeError, ValueError) as error:
        raise failures.unreportable(gate, error) from None


class TestModules(importlib.abc.MetaPathFinder):
    """Imports these modules and their packages from where pytest did, whatever its import mode."""

    def __init__(self, names: Iterable[str]) -> None:
        wanted = {name.rsplit(".", up)[0] for name in names for up in range(name.count(".") + 1)}
        self._places = {
            name: (getattr(module, "__file__", None), list(getattr(module, "__path__", [])))
            for name in wanted
            if (module := sys.modules.get(name))
        }

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self._places:
            return None
        file, folders = self._places[name]
        if file is None:
            spec = importlib.machinery.ModuleSpec(name, None)
            spec.submodule_search_locations = folders
            return spec
        loader = _ExplainingLoader(name, file)
        return importlib.util.spec_from_file_location(name, file, loader=loader)


class _ExplainingLoader(importlib.machinery.SourceFileLoader):
    """Makes a failed `assert` show its values, as it does in pytest's process."""

    def get_code(self, fullname: str) -> types.CodeType:
        from _pytest.assertion.rewrite import rewrite_asserts

        source = self.get_data(self.path)
        tree = ast.parse(source, self.path)
        rewrite_asserts(tree, source, self.path)
        return compile(tree, self.path, "exec", dont_inherit=True)
