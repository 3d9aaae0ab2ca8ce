"""Run each gate in a child process, with its time limit, its share of the cores and its GPU."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import inspect
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import pytest

from pytest_labgates import families
from pytest_labgates.core.processes import cards, sandbox
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped
from pytest_labgates.output.folder import safe_name
from pytest_labgates.plugin import child, console, failures, fixtures
from pytest_labgates.plugin.process import GateProcess
from pytest_labgates.plugin.run import RUN, TRIAL, Trial

_PLAIN = (list, dict, set, tuple, str, int, float, bool)


class NoGpu(pytest.skip.Exception):  # type: ignore[name-defined,misc]
    """The one reason for which a gate may skip."""


class Runner:
    """Built-in gates and own gates have a child each, so that no own gate can alter a built-in."""

    def __init__(self, config: pytest.Config, built_in: GateProcess) -> None:
        self._config = config
        self._run = config.stash[RUN]
        self._debugging = config.getoption("usepdb", False) or config.getoption("trace", False)
        self._console = console.Console()
        self._built_in, self._own = built_in, GateProcess()
        self._selected: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
        self._cards: list[cards.Card] | None = None
        self._card: cards.Card | None = None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for trial in (item.stash[TRIAL] for item in session.items if TRIAL in item.stash):
            self._selected[trial.subject.family, trial.subject.name].add(trial.gate)

    def pytest_sessionfinish(self) -> None:
        self._own.finish()  # Its `atexit` functions may have work to do, as coverage has.

    def pytest_unconfigure(self) -> None:
        self._own.kill()
        self._console.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> object:
        """A gate runs once. No plugin may rerun a red one until it is green."""
        if TRIAL not in item.stash:
            return None
        pytests_own: Any = self._config.pluginmanager.get_plugin("runner")
        return pytests_own.pytest_runtest_protocol(item, nextitem)

    @pytest.fixture(autouse=True)
    def _labgates_resources(self, request: pytest.FixtureRequest) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if trial := request.node.stash.get(TRIAL, None):
                self._prepare(trial, request, stack)
            yield

    def _prepare(
        self, trial: Trial, request: pytest.FixtureRequest, stack: contextlib.ExitStack
    ) -> None:
        subject, cores = trial.subject, self._run.cores
        needs_card = request.node.get_closest_marker("gpu")
        self._card = stack.enter_context(self._free_card(trial)) if needs_card else None
        trial.card = self._card.name if self._card else ""
        if not subject.matched:
            message = "holds a {field} that no path in the lab matches. Check its patterns."
            raise InputError("no_match", subject.name, message)
        declared = families.declared_gate(trial.gate)
        stack.enter_context(cores.turn(alone=bool(declared and declared.alone(subject.settings))))
        workers = trial.lab.workers
        if "executor" in request.fixturenames and not self._config.getoption("lab_cluster"):
            stack.enter_context(cores.heavy_gate(self._console.waiting(trial.id, "a free core")))
        else:
            # A pool follows its share as that changes. Any other gate keeps the share that it met.
            stack.enter_context(cores.light_gate())
            workers = min(workers, cores.share())
        family = [s for s in self._run.configuration.subjects if s.family == subject.family]
        trial.lab = dataclasses.replace(
            trial.lab,
            workers=workers,
            cache=self._cache_folder(),
            progress=sandbox.tell,
            subject=subject.name,
            scratch=self._run.scratch / safe_name(f"{subject.family}.{subject.name}"),
            reusable=self._run.reusable.get(subject.name, {}),
            siblings={s.name: s.settings for s in family if not s.lacks},
            selected=frozenset(self._selected[subject.family, subject.name]),
        )

    def _free_card(self, trial: Trial) -> contextlib.AbstractContextManager[cards.Card]:
        if self._cards is None:
            self._cards = self._built_in.started({}).call(cards.visible)
            if self._cards:
                self._built_in.kill()  # It has started CUDA, which a CPU gate must not inherit.
        if self._cards:
            wanted = "the GPU" if len(self._cards) == 1 else f"one of {len(self._cards)} GPUs"
            waiting = self._console.waiting(trial.id, f"{wanted}, in use by other gates")
            return cards.any_free(self._cards, waiting)
        if self._config.getoption("lab_strict"):
            message = "needs a GPU, and --lab-strict forbids a skip. Run it where torch sees one."
            raise InputError("no_gpu", trial.id, message)
        raise NoGpu("needs a GPU, and torch sees none")

    def _cache_folder(self) -> Path | None:
        cache: pytest.Cache | None = getattr(self._config, "cache", None)
        with contextlib.suppress(OSError):
            return cache.mkdir("labgates") if cache else None
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        trial = pyfuncitem.stash.get(TRIAL, None)
        if trial is None:
            return None
        call = _call_of(pyfuncitem, trial)
        variables = self._card.variables if self._card else {}
        if self._debugging:
            os.environ.update(variables)
            if self._config.getoption("trace", False):
                call = dataclasses.replace(call, function=(pyfuncitem, "obj"))
            trial.measurement = call.with_thread_errors(call.measure())
            return True
        process = self._built_in if families.is_built_in(trial.gate) else self._own
        if self._card:
            process = GateProcess()  # It sees no other card, and ends before this one is free.
        healthy = False
        try:
            healthy = self._ask(process.started(variables), self._request(pyfuncitem, call), trial)
        finally:
            if self._card or not healthy:
                process.kill()
        return True

    def _request(self, item: pytest.Function, call: child.Call) -> child.Request:
        plugins = self._config.pluginmanager.get_plugins()
        conftests = [p for p in plugins if str(getattr(p, "__file__", "")).endswith("conftest.py")]
        modules: list[Any] = [*conftests, item.module]
        opener = call.opener
        is_own = not families.is_built_in(opener.gate)
        return child.Request(
            call=_pickled(call),
            shared_data=cloudpickle.dumps(list(_shared_data(item)) if is_own else []),
            gate=opener.gate,
            subject=opener.subject.name,
            lab=opener.lab,
            path=sys.path,
            dont_write_bytecode=sys.dont_write_bytecode,
            test_modules=child.TestModules(module.__name__ for module in modules),
            warning_filters=cloudpickle.dumps(warnings.filters) if is_own else None,
            temporary_folder=str(self._run.scratch),
        )

    def _ask(self, process: sandbox.Sandbox, request: child.Request, trial: Trial) -> bool:
        """Put the child's answer into the trial. Returns whether the child may serve again."""
        process.listener = self._console.progress(trial.id)
        try:
            process.call(os.getpid)  # No time limit counts the child's start.
            process.watch = self._watch(process, trial)
            answer = process.call(child.answer, request)
        except sandbox.ProcessLostError as error:
            finding, trial.traceback = failures.lost(error, trial.gate, trial.lab)
            trial.measurement = failures.unmeasured(finding)
            return False
        finally:
            process.watch = lambda: None
        trial.measurement, trial.traceback = answer.measurement, answer.traceback
        trial.lab.inputs.update(answer.inputs)
        return answer.healthy

    def _watch(self, process: sandbox.Sandbox, trial: Trial) -> Callable[[], None]:
        """Holds the gate to its `timeout_s`, and breaks each minute of silence with its place."""
        start, limit_s = time.monotonic(), trial.subject.timeout_s or math.inf

        def watch() -> None:
            now = time.monotonic()
            if now - start > limit_s:
                raise failures.timed_out(limit_s, process.stack(), trial.gate, trial.lab)
            if now - max(start, self._console.last_line_at) > console.WAITING_EVERY_S:
                place = failures.chain(trial.lab, process.stack(), 3) or "the gate"
                elapsed = console.as_clock(now - start)
                self._console.say(trial.id, f"after {elapsed}, still in {place}")

        return watch


def _call_of(item: pytest.Function, trial: Trial) -> child.Call:
    """The gate as it was written: another plugin's wrapper could drop what it returns."""
    function = (item.instance or item.module, item.originalname)
    values = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
    ours = item.stash.get(fixtures.OPENED, {})
    opened = [n for n, value in values.items() if n in child.OF_PYTEST or ours.get(n, ...) is value]
    if families.is_built_in(trial.gate):
        _refuse_shadowed(trial, values, opened)
    values = {name: value for name, value in values.items() if name not in opened}
    trial.lab = dataclasses.replace(trial.lab, environment=dict(os.environ))
    definitions = item._fixtureinfo.name2fixturedefs
    torn_down = {
        name: value
        for name, value in values.items()
        if name in definitions and inspect.isgeneratorfunction(definitions[name][-1].func)
    }
    torn_down.pop("tmp_path", None)
    if hasattr(item.instance, "teardown_method"):
        torn_down["self"] = item.instance
    return child.Call(function, values, opened, fixtures.opener_of(trial, item.config), torn_down)


def _shared_data(item: pytest.Function) -> Iterator[tuple[object, str, object]]:
    for holder in filter(None, (item.module, item.cls)):
        for name, value in vars(holder).items():
            is_own = not name.startswith("__") and name != "pytestmark"
            if is_own and type(value) in _PLAIN and _pickles(value):
                yield holder, name, value


def _refuse_shadowed(trial: Trial, values: Mapping[str, object], opened: list[str]) -> None:
    """Many repositories have a `device` fixture, with which a CUDA gate could pass on a CPU."""
    expected = {"device": trial.lab.device, "subject": trial.subject}
    ours = {*expected, "executor", families.family(trial.gate).fixture}
    for name in ours.intersection(values).difference(opened):
        if name not in expected or values[name] != expected[name]:
            message = (
                f"is given a fixture named `{name}` by a conftest.py, in place of its own. "
                "Move that conftest.py into the folder of the tests that it serves."
            )
            raise InputError("bad_code", trial.gate, message)


def _pickled(call: child.Call) -> bytes:
    try:
        return bytes(cloudpickle.dumps(call))
    except Exception as error:
        names = [name for name, value in call.values.items() if not _pickles(value)]
        culprit = f"The fixture `{names[0]}`" if names else "The gate's function or instance"
        message = (
            f"{culprit} cannot travel to the gate's process ({clipped(str(error))}). "
            "Pass plain values, such as a path, and open what cannot be pickled inside the gate."
        )
        raise InputError("bad_code", call.opener.gate, message) from None


def _pickles(value: object) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return False
    return True
