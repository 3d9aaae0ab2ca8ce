"""Set up a gate's card, cores, child process, clock, cache folder and progress output."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import traceback
from collections.abc import Generator, Iterator
from pathlib import Path
from types import TracebackType

import pytest
import threadpoolctl

from pytest_labgates import families
from pytest_labgates.core.extras import require
from pytest_labgates.core.processes import cards
from pytest_labgates.core.processes.apart import ChildRunner
from pytest_labgates.core.results import InputError
from pytest_labgates.plugin.resources.clock import Clock
from pytest_labgates.plugin.resources.console import Console, Progress, Waiting
from pytest_labgates.plugin.run import RUN
from pytest_labgates.plugin.trial import TRIAL, Trial

_CLOCK = pytest.StashKey[Clock]()


class NoGpu(pytest.skip.Exception):  # type: ignore[name-defined,misc]
    """The one reason for which a gate may skip."""


class Lender:
    """What one pytest process keeps from gate to gate. None of it outlives the run."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._debugging = config.getoption("usepdb", False) or config.getoption("trace", False)
        self._console = Console()
        self._cpu_child = ChildRunner()
        self._cards: list[cards.Card] | None = None

    def pytest_unconfigure(self) -> None:
        self._cpu_child.close()
        self._console.close()

    @pytest.fixture(autouse=True)
    def _labgates_resources(self, request: pytest.FixtureRequest) -> Iterator[None]:
        trial: Trial | None = request.node.stash.get(TRIAL, None)
        with contextlib.ExitStack() as stack:
            if trial:
                self._lend(trial, request, stack)
            yield

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(
        self, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        with _time_limit(request.node):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        with _time_limit(pyfuncitem):
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self, node: pytest.Item, call: pytest.CallInfo[None]) -> None:
        """pytest keeps the last error, and with it the model of a gate that crashed."""
        if call.excinfo and TRIAL in node.stash and not self._debugging:
            _forget_locals(call.excinfo.tb)

    def _lend(
        self, trial: Trial, request: pytest.FixtureRequest, stack: contextlib.ExitStack
    ) -> None:
        stack.enter_context(_one_thread())
        child = self._cpu_child
        if request.node.get_closest_marker("gpu"):
            child = stack.enter_context(self._card(trial))
        if not trial.subject.matched:
            message = "holds a {field} that no path in the lab matches. Check its patterns."
            raise InputError("no_match", trial.subject.name, message)
        workers = stack.enter_context(self._cores(trial, "executor" in request.fixturenames))
        trial.lab = dataclasses.replace(
            trial.lab,
            workers=workers,
            cache=self._cache_folder(),
            progress=Progress(self._console, trial.id),
            runner=None if self._debugging else child,
        )
        if not self._debugging:
            clock = Clock(trial, self._console, trial.subject.settings.timeout_s)
            request.node.stash[_CLOCK] = clock
            stack.enter_context(clock.speaking())

    @contextlib.contextmanager
    def _cores(self, trial: Trial, has_pool: bool) -> Iterator[int]:
        """Count the gate as running, and give the most processes or threads that it may use.

        A pool follows its share as that changes. Any other gate keeps the share that it met.
        """
        cores = self._config.stash[RUN].cores
        if has_pool and not self._config.getoption("lab_cluster"):
            with cores.heavy_gate(Waiting(self._console, trial.id, "a free core")):
                yield trial.lab.workers
        else:
            with cores.light_gate():
                yield min(trial.lab.workers, cores.share())

    @contextlib.contextmanager
    def _card(self, trial: Trial) -> Iterator[ChildRunner]:
        """Hold a card, and give a new child that sees no other. It ends before the card is free."""
        visible = self._visible_cards(trial)
        wanted = "the GPU" if len(visible) == 1 else f"one of {len(visible)} GPUs"
        waiting = Waiting(self._console, trial.id, f"{wanted}, in use by other gates")
        with contextlib.ExitStack() as stack:
            card = stack.enter_context(cards.any_free(visible, waiting))
            trial.card = card.name
            if self._debugging or not families.is_built_in(trial.gate):
                stack.enter_context(_current_in_this_process(card))
            stack.enter_context(pytest.MonkeyPatch.context()).setenv(cards.VISIBLE, card.selector)
            yield stack.enter_context(contextlib.closing(ChildRunner()))

    def _visible_cards(self, trial: Trial) -> list[cards.Card]:
        if self._cards is None:
            self._cards = self._cpu_child(trial.lab, cards.visible, ())
            if self._cards:
                self._cpu_child.close()  # It has started CUDA, which a CPU gate must not inherit.
        if self._cards:
            return self._cards
        if self._config.getoption("lab_strict"):
            message = "needs a GPU, and --lab-strict forbids a skip. Run it where torch sees one."
            raise InputError("no_gpu", trial.id, message)
        raise NoGpu("needs a GPU, and torch sees none")

    def _cache_folder(self) -> Path | None:
        cache: pytest.Cache | None = getattr(self._config, "cache", None)
        with contextlib.suppress(OSError):
            return cache.mkdir("labgates") if cache else None
        return None


def _forget_locals(trace: TracebackType) -> None:
    traceback.clear_frames(trace)
    for frame, _ in traceback.walk_tb(trace):
        frame.f_locals  # noqa: B018  Before Python 3.13 this is a copy, which reading renews.


def _time_limit(node: pytest.Item) -> contextlib.AbstractContextManager[None]:
    clock = node.stash.get(_CLOCK, None)
    return clock.limited() if clock else contextlib.nullcontext()


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Uncapped, the thread pools of xdist workers fight, and results depend on `-n`."""
    with pytest.MonkeyPatch.context() as patch, threadpoolctl.threadpool_limits(1):
        for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            patch.setenv(variable, "1")
        yield


@contextlib.contextmanager
def _current_in_this_process(card: cards.Card) -> Iterator[None]:
    """Make `"cuda"` mean this card, for a gate whose own body may use it."""
    cuda = require("torch", extra="torch").cuda
    cuda.init()
    cuda.set_device(card.index)
    try:
        yield
    finally:
        gc.collect()
        with contextlib.suppress(RuntimeError):  # After a device-side assert, which is reported.
            cuda.empty_cache()
