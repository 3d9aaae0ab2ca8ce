"""Serve requests through a tiler or through step loops, and compare what they return."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed
from pytest_labgates.tiling.runtime import schedules
from pytest_labgates.tiling.runtime.decoder import Decoder, Tiling
from pytest_labgates.tiling.runtime.loops import Loop, Model, finish
from pytest_labgates.tiling.runtime.pictures import Array, Picture, as_picture, dimensions, is_array

Snapshot = Mapping[str, Picture]
"""A copy of every array that one request returned, by its key."""


@dataclass(frozen=True)
class Job:
    """A request by its name, and the loop that serves it. With no loop, the tiler does."""

    request: str
    loop: Loop | None = None


@dataclass(frozen=True)
class Server:
    """One decoder behind one way of tiling. It gives back outputs without copying them."""

    decoder: Decoder
    tiling: Tiling
    latents: Mapping[str, Array]

    def alone(self, job: Job) -> Any:
        with self.decoder.session(self.tiling) as (decode, _):
            return self._requests([job], decode)[0]()

    def interleaved(self, jobs: Sequence[Job], schedule: schedules.Schedule | None) -> list[Any]:
        """Loops take turns, and share one model and one loop object of each kind."""
        with self.decoder.session(self.tiling) as (decode, _):
            return schedules.serve(self._steps(jobs, decode), schedule)

    def at_once(self, jobs: Sequence[Job]) -> list[Any]:
        """Each job in a thread of its own."""

        def pinned(request: Callable[[], Any]) -> Any:
            with self.decoder.backend.pinned_in_thread():
                return request()

        with self.decoder.session(self.tiling) as (decode, _):
            requests = self._requests(jobs, schedules.pausing(decode))
            return schedules.serve_at_once([functools.partial(pinned, one) for one in requests])

    def _requests(self, jobs: Sequence[Job], decode: Callable[..., Any]) -> list[Callable[[], Any]]:
        if jobs[0].loop:
            return [functools.partial(finish, steps) for steps in self._steps(jobs, decode)]
        return [functools.partial(self._tiled, decode, self._latent(job)) for job in jobs]

    def _tiled(self, decode: Callable[..., Any], latent: Any) -> dict[str, Any]:
        return {"picture": self.tiling.tiler(decode, latent)}

    def _steps(self, jobs: Sequence[Job], decode: Callable[..., Any]) -> list[Any]:
        kinds = dict.fromkeys(job.loop for job in jobs)
        shared = {loop: loop.create() for loop in kinds if loop}
        model = Model(decode)
        return [
            job.loop.steps(shared[job.loop], model, job.request, self._latent(job))
            for job in jobs
            if job.loop
        ]

    def _latent(self, job: Job) -> Any:
        return self.decoder.native(self.latents[job.request])


def snapshot(outputs: object, where: str) -> Snapshot:
    return {key: picture.copy() for key, picture in _arrays(outputs, where).items()}


def required_snapshot(outputs: object, where: str) -> Snapshot:
    if not (arrays := snapshot(outputs, where)):
        message = "has no array in its `outputs`, so nothing can be compared. Return one."
        raise InputError("bad_code", where, message)
    return arrays


def _arrays(value: object, where: str, key: str = "") -> dict[str, Picture]:
    """Every array in a request's outputs, however deeply it is nested."""
    if is_array(value):
        return {key: as_picture(value, where)}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    found: dict[str, Picture] = {}
    if isinstance(value, Mapping):
        for name, item in value.items():
            found |= _arrays(item, where, f"{key}.{name}" if key else str(name))
    return found


def change(before: Snapshot, after: Snapshot) -> str | None:
    """The first way in which `after` is not `before`, bit for bit."""
    if before.keys() != after.keys():
        return f"outputs gain or lose {listed(sorted(before.keys() ^ after.keys()))}"
    for key, old in before.items():
        new = after[key]
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            forms = [f"{dimensions(picture.shape)} {picture.dtype}" for picture in (new, old)]
            return f"{key} is {forms[0]} in place of {forms[1]}"
        if differing := old.count_differing(new):
            return f"{key} differs in {differing:,} of {old.values.size:,} values"
    return None
