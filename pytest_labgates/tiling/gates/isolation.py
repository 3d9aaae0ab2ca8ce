"""`tiling.isolation`: a request's result does not depend on the requests around it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.declaration.rules import Count, PositiveInt
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import clipped, counted, listed
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.tiling.compare import preconditions
from pytest_labgates.tiling.diagnose.controls import Controls
from pytest_labgates.tiling.runtime.axes import ROWS, Shape, axis_scale, resized
from pytest_labgates.tiling.runtime.backend import Platform
from pytest_labgates.tiling.runtime.decoder import Tiling
from pytest_labgates.tiling.runtime.pictures import Array, random_latent
from pytest_labgates.tiling.runtime.requests import Job, Server, change, snapshot
from pytest_labgates.tiling.runtime.schedules import SEEDS, Schedule, at_random, round_robin
from pytest_labgates.tiling.subject import Live, Saved, TiledDecoder

THREAD_ROUNDS = 5

_UNREPEATED = {"not_repeatable", "nondeterministic"}
_KEEP_STATE_APART = "Keep what belongs to a request in its state, not on an object that they share."
_OVERWRITTEN = (
    "A later request wrote into a picture that had already been returned. "
    "Give each request an output of its own."
)
_LOCK = "Give each thread a decoder of its own, or hold a lock for the whole of a request."


@dataclass(frozen=True)
class ScheduleResult:
    """One order in which requests were served."""

    name: str
    """The way of tiling."""
    schedule: str
    results_compared: PositiveInt
    results_changed: Count


@dataclass(frozen=True)
class IsolationEvidence:
    platform: Platform
    request_shapes: Mapping[str, Shape]
    deterministic: bool
    """Whether a request gives the same bits twice when it is alone."""
    results_compared: Count
    results_changed: Count
    """How many differ from what a fresh decoder gives alone."""
    schedules: Sequence[ScheduleResult]


def measure_isolation(decoder: TiledDecoder) -> Measurement[IsolationEvidence]:
    """Serve each request alone on a fresh decoder, and then among others on a shared one."""
    if not decoder.settings.serves_requests:
        raise ValueError("this gate needs `tiler`, `loop`, `tile_settings` or `threads`")
    return isolation_of(decoder.source)


def isolation_of(live: Live | Saved) -> Measurement[IsolationEvidence]:
    assert isinstance(live, Live)
    latents = _latents(live)
    trials = [_Trial(live, tiling, latents) for tiling in live.tilings]
    by_tiling = {trial.name: trial.run() for trial in trials}
    findings = list(dict.fromkeys(f for found in by_tiling.values() for f in found))
    codes = {finding.code for finding in findings if finding.status.red}
    evidence = _totalled(
        IsolationEvidence(
            platform=live.decoder.backend.platform(),
            request_shapes={name: latent.shape for name, latent in latents.items()},
            deterministic=not codes & _UNREPEATED,
            results_compared=0,
            results_changed=0,
            schedules=[result for trial in trials for result in trial.results],
        )
    )
    compared = counted(evidence.results_compared, "result")
    changed = evidence.results_changed
    summary = f"{changed} of {compared} changed by other requests (limit 0)"
    if codes and not changed:
        summary = f"not shown to be isolated: {listed(sorted(codes)).replace('_', ' ')}"
    return Measurement(summary, evidence, findings, sound=evidence.results_compared - changed)


def _latents(live: Live) -> dict[str, Array]:
    """C is shorter, to expose a plan of tiles that is kept from one request for another."""
    shape, step = live.latent.shape, 1
    if live.settings.encodes:
        scale = axis_scale(shape, live.oneshot.picture.shape, ROWS, shrinks=True)
        step = scale.factor if scale else 1
    rows = math.ceil(2 * shape[ROWS] / (3 * step)) * step  # Two thirds, in whole cells.
    return {
        "A": live.latent,
        "B": random_latent(shape, seed=1),
        "C": random_latent(resized(shape, ROWS, rows), seed=2),
    }


@dataclass(frozen=True)
class _Turn:
    """One request of a series: its outputs, uncopied, and what was wrong with them at first."""

    job: Job
    outputs: object
    change: str | None


class _Trial:
    """One way of tiling, through every schedule that applies to it."""

    def __init__(self, live: Live, tiling: Tiling, latents: Mapping[str, Array]) -> None:
        self.name = tiling.name
        self.results: list[ScheduleResult] = []
        self._live = live
        self._server = Server(live.decoder, tiling, latents)
        self._controls = Controls(self._server, live.fresh_decoder)
        self._faults: list[Finding] = []

    def run(self) -> list[Finding]:
        live, tiling = self._live, self._server.tiling
        decoded = live.decoder.run(tiling, live.latent)
        untiled = preconditions.not_tiled(live.decoder, tiling, live.latent, decoded, live.oneshot)
        self._controls.run(live.loops or [None])
        if jobs := list(self._controls.references):
            own = [job for job in jobs if self._controls.where(job) == self.name]
            if live.loops:
                self._interleave(own, jobs)
            else:
                self._alternate(own[0], own[1:])
            if live.settings.threads > 1:
                self._in_threads(own, live.settings.threads)
        return [*untiled, *self._controls.findings, *list(self._faults)]

    def _alternate(self, first: Job, others: Sequence[Job]) -> None:
        """A tiler's turn cannot be cut short, so it serves one request, another, and the first."""
        rounds = [[self._turn(job) for job in (first, other, first)] for other in others]
        for turns in rounds:
            jobs = [turn.job for turn in turns]
            schedule = ", ".join(job.request for job in jobs)
            overwritten = sum(self._is_overwritten(turn) for turn in turns)
            if overwritten:
                where = f"{self.name} in {schedule}"
                self._faults.append(Finding("overwritten", where, _OVERWRITTEN, group=self.name))
            changes = [turn.change for turn in turns]
            self._record(schedule, jobs, changes, _KEEP_STATE_APART, overwritten)

    def _turn(self, job: Job) -> _Turn:
        try:
            outputs = self._server.alone(job)
        except InputError:
            raise
        except Exception as error:
            return _Turn(job, None, _raised(error))
        return _Turn(job, outputs, self._change(job, outputs))

    def _is_overwritten(self, turn: _Turn) -> bool:
        """Whether outputs that were right when they were returned are wrong now."""
        return turn.change is None and self._change(turn.job, turn.outputs) is not None

    def _interleave(self, own: Sequence[Job], everyone: Sequence[Job]) -> None:
        """Each loop serves all the requests, first among its own kind and then with the others."""
        shuffles: dict[str, Schedule] = {"round-robin": round_robin}
        shuffles |= {f"random {seed}": at_random(seed) for seed in SEEDS}
        plans = [(name, order, own) for name, order in {"serial": None, **shuffles}.items()]
        if len(everyone) > len(own):
            plans += [(f"mixed {name}", order, everyone) for name, order in shuffles.items()]
        for name, order, jobs in plans:
            serve = functools.partial(self._server.interleaved, schedule=order)
            self._record(name, jobs, self._changes(jobs, serve), _KEEP_STATE_APART)

    def _in_threads(self, own: Sequence[Job], threads: int) -> None:
        jobs, changes = [], []
        for shift in range(THREAD_ROUNDS):
            together = [own[(shift + thread) % len(own)] for thread in range(threads)]
            jobs += together
            changes += self._changes(together, self._server.at_once)
        self._record(f"{threads} threads", jobs, changes, _LOCK)

    def _changes(
        self, jobs: Sequence[Job], serve: Callable[[Sequence[Job]], list[Any]]
    ) -> list[str | None]:
        """For each job, how its result differs from its reference."""
        try:
            served = serve(jobs)
        except InputError:
            raise
        except Exception as error:
            return [_raised(error)] * len(jobs)
        return [self._change(job, outputs) for job, outputs in zip(jobs, served, strict=True)]

    def _change(self, job: Job, outputs: object) -> str | None:
        result = snapshot(outputs, self._controls.where(job))
        changed = change(self._controls.references[job], result)
        return changed and f"request {job.request}'s {changed}"

    def _record(
        self,
        schedule: str,
        jobs: Sequence[Job],
        changes: Sequence[str | None],
        cure: str,
        overwritten: int = 0,
    ) -> None:
        changed = overwritten + sum(text is not None for text in changes)
        self.results.append(ScheduleResult(self.name, schedule, len(jobs), changed))
        first_changes: dict[str, str] = {}
        for job, text in zip(jobs, changes, strict=True):
            if text:
                first_changes.setdefault(self._controls.where(job), text)
        for victim, text in first_changes.items():
            message = f"Requests affect each other. Against a fresh decoder, {text}. {cure}"
            where = f"{victim} in {schedule}"
            self._faults.append(Finding("interference", where, message, group=victim))


def _raised(error: Exception) -> str:
    """Every request ran well alone, so an exception among others counts as a change."""
    return clipped(f"a request raised {type(error).__name__}: {error}", 200)


def _totalled(evidence: IsolationEvidence) -> IsolationEvidence:
    return dataclasses.replace(
        evidence,
        results_compared=sum(result.results_compared for result in evidence.schedules),
        results_changed=sum(result.results_changed for result in evidence.schedules),
    )
