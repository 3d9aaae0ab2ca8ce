"""Serve requests, in a new process, by turns or in threads, and note what each one returns."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib
import itertools
import multiprocessing
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

import numpy as np

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.sandbox import Sandbox
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.runtime import loading
from pytest_labgates.tiling.runtime.axes import Layout
from pytest_labgates.tiling.runtime.decoder import Decode, Decoder, Tiling, described
from pytest_labgates.tiling.runtime.loops import Loop, Model, Outputs, Steps, finish
from pytest_labgates.tiling.runtime.pictures import Array, as_picture, is_array
from pytest_labgates.tiling.settings import Settings

Result = TypeVar("Result")

PATIENCE_S = 0.01
"""A thread that reaches no line for so long may be waiting for a lock, so another goes on."""

_NOT_THE_LABS = sys.stdlib_module_names | {"numpy", "scipy", "torch", "pytest_labgates"}

Schedule = Callable[[int], Iterator[int]]
"""Takes a number of requests, and yields for ever the one whose turn it is."""


@dataclass(frozen=True)
class Job:
    """A request, and the tiler or loop that serves it, by their names."""

    request: str
    code: str


@dataclass(frozen=True)
class Answer:
    """What a request returned: the type, shape and hash of each array, by its key."""

    arrays: Mapping[str, object]
    finite: bool = True
    raised: str = ""
    overwritten: bool = False
    """Whether a later request wrote into the arrays after they had been returned."""

    @classmethod
    def of(cls, outputs: Outputs | Exception, where: str) -> Answer:
        if isinstance(outputs, Exception):
            return cls({}, raised=described(outputs))
        arrays, finite = {}, True
        for key, array in _arrays_in(outputs):
            picture = as_picture(array, where)
            digest = hashlib.sha256(picture.values.tobytes()).hexdigest()
            arrays[key] = picture.dtype, picture.shape, digest
            finite &= bool(np.isfinite(picture.values).all())
        return cls(arrays, finite)

    def change_from(self, reference: Answer) -> str | None:
        """The first way in which this is not the reference, bit for bit."""
        if self.raised:
            return f"raises {self.raised}"
        keys = sorted({*reference.arrays, *self.arrays})
        changed = (key for key in keys if self.arrays.get(key) != reference.arrays.get(key))
        return next((f"gets another {key}" for key in changed), None)


Served = list[tuple[Job, Answer]]
Runner = Callable[[list[Steps]], Sequence[Outputs]]
"""Takes each request to its end, in some order."""


@dataclass(frozen=True)
class Server:
    """One way of tiling, as plain data. It loads the lab's code in the process that uses it."""

    lab: Lab
    settings: Settings
    device: str
    layout: Layout
    tiling: Tiling
    """Without its `tiler`, if that is the lab's."""
    latents: Mapping[str, Array]

    def alone(self, job: Job) -> Answer:
        return self._served([job], _in_series)[0][1]

    def in_every_order(self, jobs: Sequence[Job]) -> dict[str, Served]:
        """What one decoder returns under each schedule. The first job is request A."""
        own = [job for job in jobs if job.code == self.tiling.name]
        served = dict(self._interleaved(own, jobs) if self.settings.loop else self._alternated(own))
        if (threads := self.settings.threads) > 1:
            served[f"{threads} threads"] = [*self._in_threads(own, threads)]
        return served

    @functools.cached_property
    def _decoder(self) -> Decoder:
        decoder = loading.load_decoder(self.lab, self.settings, self.device)
        return dataclasses.replace(decoder, layout=self.layout)

    def _alternated(self, jobs: Sequence[Job]) -> Iterator[tuple[str, Served]]:
        """A tiler's turn cannot be cut short, so it serves one request, another, and the first."""
        turns = []
        for job in (job for other in jobs[1:] for job in (jobs[0], other, jobs[0])):
            (outputs,) = self._outputs([job], _in_series)
            turns.append((job, outputs, Answer.of(outputs, job.code)))
        for start in range(0, len(turns), 3):
            served = [
                (job, dataclasses.replace(then, overwritten=Answer.of(kept, job.code) != then))
                for job, kept, then in turns[start : start + 3]
            ]
            yield ", ".join(job.request for job, _ in served), served

    def _interleaved(self, own: Sequence[Job], jobs: Sequence[Job]) -> Iterator[tuple[str, Served]]:
        """Each loop serves all the requests, first among its own kind and then with the others."""
        yield "serial", self._served(own, _in_series)
        groups = {"": own, "mixed ": jobs} if len(jobs) > len(own) else {"": own}
        orders = {"round-robin": round_robin, **{f"random {n}": at_random(n) for n in range(6)}}
        for (kind, group), (name, order) in itertools.product(groups.items(), orders.items()):
            yield kind + name, self._served(group, functools.partial(in_turns, order))

    def _in_threads(self, own: Sequence[Job], threads: int) -> Iterator[tuple[Job, Answer]]:
        """Two requests of one size share the most, and meet in five rounds. Then each other one."""

        def pinned(steps: Steps) -> Outputs:
            with self._decoder.backend.pinned_in_thread():
                return finish(steps)

        orders = (round_robin, *map(at_random, (1, 3, 6)), None)
        rounds = [(own[1], order) for order in orders]
        rounds += [(other, at_random(2)) for other in own[2:]]
        for other, order in rounds:
            jobs = ([own[0], other] * threads)[:threads]
            yield from self._served(jobs, functools.partial(in_threads, order, pinned))

    def _served(self, jobs: Sequence[Job], run: Runner) -> Served:
        outputs = self._outputs(jobs, run)
        return [(job, Answer.of(one, job.code)) for job, one in zip(jobs, outputs, strict=True)]

    def _outputs(self, jobs: Sequence[Job], run: Runner) -> Sequence[Outputs | Exception]:
        with self._decoder.session(self.tiling) as (decode, _):
            try:
                return run(self._requests(jobs, decode))
            except InputError:
                raise
            except Exception as error:
                return [error] * len(jobs)

    def _requests(self, jobs: Sequence[Job], decode: Decode) -> list[Steps]:
        """They share one decoder, and one loop object of each kind."""
        load = functools.partial(loading.load_code, self.lab, self.settings)
        latents = [self._decoder.native(self.latents[job.request]) for job in jobs]
        if not self.settings.loop:
            tiler = load(self.settings.tiler) if self.settings.tiler else self.tiling.tiler
            return [_in_one_step(tiler, decode, latent) for latent in latents]
        loops = {job.code: Loop(job.code, load(job.code)) for job in jobs}
        shared, model = {name: loop.create() for name, loop in loops.items()}, Model(decode)
        return [
            loops[job.code].steps(shared[job.code], model, job.request, latent)
            for job, latent in zip(jobs, latents, strict=True)
        ]


def _in_one_step(tiler: Callable[[Decode, Any], Any], decode: Decode, latent: Any) -> Steps:
    yield {"picture": tiler(decode, latent)}


def _in_series(requests: list[Steps]) -> list[Outputs]:
    return [finish(steps) for steps in requests]


def _arrays_in(value: object, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every array in a request's outputs, however deeply it is nested."""
    if is_array(value):
        yield key, value
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _arrays_in(item, f"{key}.{name}" if key else str(name))


def round_robin(requests: int) -> Iterator[int]:
    return itertools.cycle(range(requests))


def at_random(seed: int) -> Schedule:
    """Turns come in bursts that grow with the seed, so requests also arrive in mid-decode."""

    def turns(requests: int) -> Iterator[int]:
        generator = random.Random(seed)
        while True:
            request = generator.randrange(requests)
            yield from itertools.repeat(request, generator.randint(1, 2**seed))

    return turns


def in_turns(schedule: Schedule, requests: Sequence[Steps]) -> list[Outputs]:
    """The outputs of each request. A turn is one call of a loop's protocol."""
    finished: dict[int, Outputs] = {}
    turns = schedule(len(requests))
    while len(finished) < len(requests):
        turn = next(turns)
        if turn not in finished and (outputs := next(requests[turn])) is not None:
            finished[turn] = outputs
    return [finished[index] for index in range(len(requests))]


def in_threads(
    schedule: Schedule | None, serve: Callable[[Any], Result], requests: Sequence[Any]
) -> list[Result]:
    """Each request in its own thread. A turn is one line of the lab's code.

    With no schedule they run freely, which lets compiled code overlap.
    """
    start = threading.Barrier(len(requests))
    turns = _Turns(len(requests), schedule) if schedule else None

    def in_thread(thread: int) -> Result:
        start.wait()
        with turns.taken_by(thread) if turns else nullcontext():
            return serve(requests[thread])

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(in_thread, range(len(requests))))


class _Turns:
    """Lets one thread run at a time, and stops it at each line to ask the schedule who is next."""

    def __init__(self, threads: int, schedule: Schedule) -> None:
        self._order = schedule(threads)
        self._changed = threading.Condition()
        self._waiting = set(range(threads))
        self._count = 0
        self._running: int | None = next(self._order)

    @contextmanager
    def taken_by(self, thread: int) -> Iterator[None]:
        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            if frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_LABS:
                return None
            self._wait(thread)
            return trace

        self._wait(thread)
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(None)
            with self._changed:
                if self._running == thread:
                    self._hand_on()

    def _wait(self, thread: int) -> None:
        with self._changed:
            self._waiting.add(thread)
            if self._running in (thread, None):
                self._hand_on()
            while self._running != thread:
                count = self._count
                if not self._changed.wait(PATIENCE_S) and count == self._count:
                    self._hand_on()
            self._waiting.remove(thread)

    def _hand_on(self) -> None:
        ready = (thread for thread in self._order if thread in self._waiting)
        self._running = next(ready) if self._waiting else None
        self._count += 1
        self._changed.notify_all()


def in_new_process(decoder: Decoder, function: Callable[[], Result]) -> Result:
    """Call it where none of the lab's code has run. It and its result hold no class of the lab's.

    Importing torch takes seconds, so the process is forked from one that has only the libraries.
    """
    backend = decoder.backend
    libraries = ["torch"] if backend.uses_torch else []
    if not backend.on_card:  # Importing diffusers looks for a card.
        modules = (base.__module__ for base in type(decoder.model).__mro__)
        libraries += [name for name in modules if name.startswith("diffusers.")]
    prepared = functools.partial(_call, function, os.getcwd(), dict(os.environ))
    result: Result = _template(backend.device).call(_forked, prepared, libraries, sys.path)
    return result


@functools.cache
def _template(device: str) -> Sandbox:
    """One for each device, since a library that looks for a card spoils CUDA in a later fork."""
    return Sandbox()


def _forked(function: Callable[[], Result], libraries: Sequence[str], path: list[str]) -> Result:
    sys.path[:] = path
    for library in libraries:
        importlib.import_module(library)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function).result()


def _call(function: Callable[[], Result], folder: str, environment: dict[str, str]) -> Result:
    os.chdir(folder)
    os.environ.update(environment)
    try:
        return function()
    except InputError:
        raise
    except BaseException as error:  # Its class may be the lab's.
        raise RuntimeError("".join(traceback.format_exception(error))) from None
