"""Serve requests through a tiler or through step loops, and note what each one returns."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.tiling.runtime import loading, schedules
from pytest_labgates.tiling.runtime.axes import Layout
from pytest_labgates.tiling.runtime.decoder import Decode, Decoder, Tiling, described
from pytest_labgates.tiling.runtime.loops import Loop, Model, Outputs, Steps, finish
from pytest_labgates.tiling.runtime.pictures import Array, as_picture, dimensions, is_array
from pytest_labgates.tiling.settings import Settings

SHUFFLES: dict[str, schedules.Schedule] = {
    "round-robin": schedules.round_robin,
    **{f"random {seed}": schedules.at_random(seed) for seed in range(6)},
}


@dataclass(frozen=True)
class Job:
    """A request, and the tiler or loop that serves it, by their names."""

    request: str
    code: str


@dataclass(frozen=True)
class Answer:
    """What a request returned: the size, type and a hash of each array, by its key."""

    arrays: Mapping[str, tuple[str, str]]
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
            arrays[key] = f"{dimensions(picture.shape)} {picture.dtype}", digest
            finite &= bool(np.isfinite(picture.values).all())
        return cls(arrays, finite)

    def change_from(self, reference: Answer) -> str | None:
        """The first way in which this is not the reference, bit for bit."""
        if self.raised:
            return f"raises {self.raised}"
        for key in sorted({*reference.arrays, *self.arrays}):
            old, new = (one.arrays.get(key, ("absent", "")) for one in (reference, self))
            if old[0] != new[0]:
                return f"has its {key} as {new[0]} in place of {old[0]}"
            if old != new:
                return f"gets another {key}"
        return None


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
        for (kind, group), (name, order) in itertools.product(groups.items(), SHUFFLES.items()):
            yield kind + name, self._served(group, functools.partial(schedules.in_turns, order))

    def _in_threads(self, own: Sequence[Job], threads: int) -> Iterator[tuple[Job, Answer]]:
        """Two requests of one size share the most, and meet in five rounds. Then each other one."""

        def pinned(steps: Steps) -> Outputs:
            with self._decoder.backend.pinned_in_thread():
                return finish(steps)

        orders = (schedules.round_robin, *map(schedules.at_random, (1, 3, 6)), None)
        rounds = [(own[1], order) for order in orders]
        rounds += [(other, schedules.at_random(2)) for other in own[2:]]
        for other, order in rounds:
            jobs = ([own[0], other] * threads)[:threads]
            yield from self._served(jobs, functools.partial(schedules.in_threads, order, pinned))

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
