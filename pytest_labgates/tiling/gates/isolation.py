"""`tiling.isolation`: a request's result does not depend on the requests around it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_labgates.core.declaration.rules import Count, PositiveInt
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import counted, listed
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.tiling.diagnose.effects import not_tiled
from pytest_labgates.tiling.runtime.axes import (
    BATCH,
    AxisScale,
    Shape,
    axis_scale,
    given_shape,
    resized,
)
from pytest_labgates.tiling.runtime.backend import Platform
from pytest_labgates.tiling.runtime.decoder import Tiling
from pytest_labgates.tiling.runtime.pictures import Array, random_latent
from pytest_labgates.tiling.runtime.requests import Answer, Job, Served, Server, in_new_process
from pytest_labgates.tiling.subject import Live, TiledDecoder

_KEEP_APART = "Keep what belongs to a request in its own state, and seed any noise."
_LOCK = "Give each thread a decoder of its own, or hold a lock for the whole of a request."
_OVERWRITTEN = (
    "A later request wrote into a picture that had already been returned. "
    "Give each request an output of its own."
)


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
    """Without those of a size that the subject refuses."""
    results_compared: Count
    results_changed: Count
    """How many differ from what a new process gives alone."""
    schedules: Sequence[ScheduleResult]


def measure_isolation(subject: TiledDecoder) -> Measurement[IsolationEvidence]:
    """Serve each request alone in a new process, and then among the others on one decoder."""
    if not subject.settings.serves_requests:
        raise ValueError("this gate needs `tiler`, `loop`, `tile_settings` or `threads`")
    live, lab = subject.live, subject.lab
    lab = Lab(lab.root, lab.code_folder, lab.path_map, workers=lab.workers)
    latents, layout = _latents(live), live.decoder.layout
    findings: list[Finding] = []
    results: list[ScheduleResult] = []
    taken: set[str] = set()
    for tiling in live.tilings:
        if untiled := not_tiled(live.decoder, tiling, live.run(tiling), live.oneshot):
            findings.append(untiled)
            continue
        if live.settings.tiler or live.settings.loop:
            tiling = Tiling(tiling.name)
        server = Server(lab, live.settings, subject.device, layout, tiling, latents)
        references, doubts = _references(live, server)
        findings += doubts
        taken.update(job.request for job in references)
        if Job("B", tiling.name) not in references:
            continue
        orders = in_new_process(
            live.decoder, functools.partial(server.in_every_order, list(references))
        )
        for schedule, served in orders.items():
            faults = list(_faults(schedule, served, references))
            results.append(ScheduleResult(tiling.name, schedule, len(served), len(faults)))
            findings += {(fault.code, fault.where): fault for fault in reversed(faults)}.values()

    compared = sum(result.results_compared for result in results)
    changed = sum(result.results_changed for result in results)
    shapes = {name: given_shape(latents[name].shape, layout.given) for name in sorted(taken)}
    evidence = IsolationEvidence(
        live.decoder.backend.platform(), shapes, compared, changed, results
    )
    summary = f"{changed} of {counted(compared, 'result')} changed by other requests (limit 0)"
    if findings and not changed:
        codes = listed(sorted({finding.code for finding in findings}))
        summary = f"not shown to be isolated: {codes.replace('_', ' ')}"
    sound = sum(not result.results_changed for result in results)
    return Measurement(summary, evidence, findings, sound=sound)


def _latents(live: Live) -> dict[str, Array]:
    """B has A's size. Each other one differs along one axis, to expose a cache that ignores it."""
    shape, layout = live.latent.shape, live.decoder.layout
    shapes = [shape]
    for axis in layout.tileable:
        scale = axis_scale(shape, live.oneshot.values.shape, axis, layout.encodes) or AxisScale(1)
        cells = scale.cells(shape[axis])
        other = math.ceil(2 * cells / 3) if cells > 2 else cells + 1
        shapes.append(resized(shape, {axis: scale.input_length(other)}))
    if "B" in layout.given:
        shapes.append(resized(shape, {BATCH: 2 if shape[BATCH] == 1 else 1}))
    others = {"BCDEF"[n]: random_latent(one, seed=n + 1) for n, one in enumerate(shapes)}
    return {"A": live.latent, **others}


def _references(live: Live, server: Server) -> tuple[dict[Job, Answer], list[Finding]]:
    """What each request gives alone, and why those of some tiler or loop cannot be used."""
    references: dict[Job, Answer] = {}
    doubts = []
    for code in (server.tiling.name, *live.settings.alongside):

        def alone(request: str, code: str = code) -> Answer:
            return in_new_process(live.decoder, functools.partial(server.alone, Job(request, code)))

        answers = {request: alone(request) for request in server.latents}
        if doubt := _doubt(code, answers, alone("A"), is_own=code == server.tiling.name):
            doubts.append(doubt)
        else:
            references |= {Job(r, code): one for r, one in answers.items() if not one.raised}
    return references, doubts


def _doubt(code: str, answers: Mapping[str, Answer], again: Answer, is_own: bool) -> Finding | None:
    first, second = answers["A"], answers["B"]
    if raised := first.raised or second.raised:
        raise InputError("bad_code", code, f"raises {raised} when a new process serves it alone.")
    if not first.arrays:
        message = "has no array in its `outputs`, so nothing can be compared. Return one."
        raise InputError("bad_code", code, message)
    if not first.finite:
        message = "returns NaN or infinity, which would hide a leak. Look for overflow."
        return Finding("non_finite", code, message)
    if change := again.change_from(first):
        message = (
            f"In a second new process, request A {change}, so there is nothing to hold requests "
            "to. Seed the factory's weights and any noise, or load the weights from a file."
        )
        return Finding.inconclusive("nondeterministic", code, message)
    if is_own and not second.change_from(first):
        message = "Two latents give the same picture, so a leak would not show. Check the weights."
        return Finding.inconclusive("flat_picture", code, message)
    return None


def _faults(schedule: str, served: Served, references: Mapping[Job, Answer]) -> Iterator[Finding]:
    """One for each result that is not its reference."""
    for job, answer in served:
        where = f"{job.code} in {schedule}"
        if change := answer.change_from(references[job]):
            cure = _LOCK if schedule.endswith("threads") else _KEEP_APART
            message = f"Among others, request {job.request} {change}. {cure}"
            yield Finding("interference", where, message, group=job.code)
        elif answer.overwritten:
            yield Finding("overwritten", where, _OVERWRITTEN, group=job.code)
