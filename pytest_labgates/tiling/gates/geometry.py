"""`tiling.geometry`: the tiler puts every pixel in its place, whatever the decoder does."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from pytest_labgates.core.declaration.rules import NOT_EMPTY, Count, NonNegative
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.tiling.compare.judgement import CHECK_THE_CUTS, KEEP_THE_DTYPE
from pytest_labgates.tiling.diagnose.blends import Blend, shading_of
from pytest_labgates.tiling.diagnose.effects import not_tiled
from pytest_labgates.tiling.diagnose.stand_in import Network, Probe, StandIn
from pytest_labgates.tiling.diagnose.survey import Run, Survey, latent_like
from pytest_labgates.tiling.gates.parity import Trial
from pytest_labgates.tiling.runtime import vae
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, FRAMES, Scale, Shape
from pytest_labgates.tiling.runtime.decoder import Decoded, Tiling
from pytest_labgates.tiling.runtime.pictures import Array, dimensions
from pytest_labgates.tiling.subject import Live, TiledDecoder, on_a_corner

CONFIRMATIONS = 3
"""How many failing sizes the real decoder must take before it is no longer asked."""

_CURES = {
    "wrong_shape": f"{CHECK_THE_CUTS} Each must come to whole latent cells.",
    "wrong_pixels": "Check each tile's offset and crop, and that blend weights sum to 1.",
    "wrong_dtype": KEEP_THE_DTYPE,
    "lost_halo": "Give every tile its whole halo, up to the latent's edge on that axis.",
    "tiler_raised": "The decoder takes this size, so handle it in the tiler.",
}
_JOINS = {
    "ramp": "a ramp",
    "average": "an average",
    "hard_cut": "a hard cut",
    "backwards": "a ramp that runs backwards",
}


@dataclass(frozen=True)
class TilingGeometry:
    """One way of tiling."""

    name: str
    sizes_tested: Count = 0
    sizes_failed: Count = 0
    sizes_refused: Count = 0
    """Sizes at which the tiler goes wrong, and which the real decoder refuses too."""
    max_offset: NonNegative | None = None
    """In latent cells. For an encoder, in pixels."""
    blends: Sequence[Blend] = ()
    """For each axis that is cut, where pixels land in their places."""


@dataclass(frozen=True)
class GeometryEvidence:
    axes: str
    """How the picture's shape was read."""
    scale: Scale
    sizes_tested: Count
    sizes_failed: Count
    tilings: Annotated[Sequence[TilingGeometry], NOT_EMPTY]


def measure_geometry(subject: TiledDecoder) -> Measurement[GeometryEvidence]:
    """Run each tiler on a stand-in decoder, at the subject's size and at many others."""
    if not subject.settings.own_tiling:
        raise ValueError("this gate needs a subject with `tiler`, `loop` or `tile_settings`")
    if subject.device == "cpu" and not subject.settings.runs_on("cpu"):
        subject = dataclasses.replace(subject, device="cuda")
    return geometry_of(subject.live)


def geometry_of(live: Live) -> Measurement[GeometryEvidence]:
    surveys = [survey_of(live, tiling) for tiling in live.tilings]
    judged = [judge(live, survey) for survey in surveys]
    tilings = [tiling for tiling, _ in judged]
    findings = list(dict.fromkeys(finding for _, found in judged for finding in found))
    tested = sum(tiling.sizes_tested for tiling in tilings)
    failed = sum(tiling.sizes_failed for tiling in tilings)
    scale = surveys[0].stand_in.outer_scale
    evidence = GeometryEvidence(live.decoder.layout.output, scale, tested, failed, tilings)
    parts = [f"{failed:,} of {counted(tested, 'latent size')} wrong (limit 0)"]
    if not tested:
        parts = ["nothing was tiled"]
    if kinds := {blend.kind for tiling in tilings for blend in tiling.blends}:
        parts.append("joined by " + " and ".join(_JOINS[kind] for kind in _JOINS if kind in kinds))
    return Measurement("; ".join(parts), evidence, findings, sound=tested - failed)


def survey_of(live: Live, tiling: Tiling, stand_in: StandIn | None = None) -> Survey:
    """If only a longer clip is cut, the stand-in learns from one how a later chunk decodes."""
    learn = functools.partial(_stand_in, live, tiling)
    shape = live.latent.shape
    survey = Survey(stand_in or on_a_corner(live.latent, live.settings, learn), tiling, shape)
    calls_the_decoder = any(survey.configured.longest.values())
    for cut in survey.cuts if calls_the_decoder else ():
        if cut.axis == FRAMES and FRAMES not in survey.configured.cut_axes:
            longer = survey.with_cells(shape, {FRAMES: cut.tile + cut.stride})
            latent = latent_like(live.latent, longer)
            return Survey(on_a_corner(latent, live.settings, learn), tiling, shape)
    return survey


def _stand_in(live: Live, tiling: Tiling, latent: Array) -> StandIn:
    decoder = live.decoder
    oneshot = decoder.oneshot(latent)
    tiled: list[Decoded] = []
    if FRAMES in decoder.layout.tileable:
        with suppress(Exception):  # The tiler's faults are for the survey to find.
            tiled.append(decoder.run(tiling, latent))
    shape = oneshot.picture.shape
    if stand_in := StandIn.learnt_from(decoder, oneshot, tiled):
        probe = Probe.of(latent.shape)
        if Network(stand_in, probe).decoder.oneshot(probe.values()).picture.shape == shape:
            return stand_in
    message = (
        f"turns {decoder.shown(latent.shape)} into {dimensions(shape)}, which no scaling by whole "
        "numbers does. Set `direction: encode` or `axes` if one applies, or else wrap it."
    )
    raise InputError("bad_setting", decoder.name, message)


def judge(live: Live, survey: Survey) -> tuple[TilingGeometry, list[Finding]]:
    tiling, probe = survey.tiling, Probe.of(survey.shape)
    decoder, latent = Network(survey.stand_in, probe).decoder, probe.values()
    if untiled := not_tiled(decoder, tiling, decoder.run(tiling, latent), decoder.oneshot(latent)):
        return TilingGeometry(tiling.name), [untiled]

    tested, refused = [survey.configured], 0
    for size in survey.sizes():
        is_asked = size.code and sum(bool(one.code) for one in tested[1:]) < CONFIRMATIONS
        if is_asked and not live.decoder.oneshot_if_taken(latent_like(live.latent, size.shape)):
            refused += 1
        else:
            tested.append(size)
    blends = {
        cut.axis: blend
        for cut in survey.cuts
        if not survey.run(cut.long).code
        and (blend := shading_of(survey.stand_in, tiling, cut.long, cut.axis).blend())
    }
    for axis in (axis for axis, blend in blends.items() if blend.kind == "hard_cut"):
        lost = _lost_halos(live, survey, tested, axis)
        tested = [lost.get(size.shape, size) for size in tested]
    twins = vae.unset_twins(live.decoder.model, tiling.setting)
    findings = [
        Finding(
            size.code,
            f"{tiling.name} at {live.decoder.shown(size.shape)}",
            f"{size.detail}. {twins or _CURES[size.code]}",
            group=tiling.name,
        )
        for size in tested
        if size.code
    ]
    evidence = TilingGeometry(
        name=tiling.name,
        sizes_tested=len(tested),
        sizes_failed=len(findings),
        sizes_refused=refused,
        max_offset=max((size.offset for size in tested if size.offset is not None), default=None),
        blends=[*blends.values()],
    )
    return evidence, [*findings, *_wrong_weights(survey, evidence.blends)]


def _lost_halos(live: Live, survey: Survey, sizes: Sequence[Run], axis: int) -> dict[Shape, Run]:
    """The sizes at which tiles overlap least, if the real decoder fails there and not at most."""
    shapes: dict[int, list[Shape]] = {}
    for size in sizes:
        if not size.code and (overlap := size.overlap(axis)) is not None:
            shapes.setdefault(overlap, []).append(size.shape)
    if len(shapes) < 2 or survey.shape in shapes[least := min(shapes)]:
        return {}
    trial = Trial(live, survey.tiling, explains=False, stand_in=survey.stand_in)
    ends = [sorted(shapes[overlap], key=math.prod) for overlap in (least, max(shapes))]
    outcomes = trial.on_each(ends)
    if [bool(outcome.findings) for outcome in outcomes] != [True, False]:
        return {}
    detail = (
        f"tiles share only {counted(least, AXIS_NAMES[axis])}. The real decoder passes with "
        f"{max(shapes)}, and on the smallest such latent has {outcomes[0].summary}"
    )
    return {shape: Run(shape, code="lost_halo", detail=detail) for shape in shapes[least]}


def _wrong_weights(survey: Survey, blends: Sequence[Blend]) -> Iterator[Finding]:
    name = survey.tiling.name
    for blend in blends:
        if blend.kind == "backwards":
            message = (
                f"The blend at {blend.axis} {blend.start} jumps to the later tile, fades to the "
                "earlier one, and jumps again. Swap the two weights."
            )
            yield Finding("reversed_ramp", f"{name} along {blend.axis}s", message, group=name)
    for pair in itertools.combinations(survey.cuts, 2):
        shape = survey.with_cells(pair[0].long, {cut.axis: cut.tile + cut.stride for cut in pair})
        if not (run := survey.attempt(shape)) or run.code:
            continue
        shadings = (shading_of(survey.stand_in, survey.tiling, shape, cut.axis) for cut in pair)
        if corner := next(filter(None, (shading.corner() for shading in shadings)), None):
            axes = " and ".join(f"{AXIS_NAMES[cut.axis]}s" for cut in pair)
            message = (
                f"Where four tiles meet, the weights jump by {corner[0]:.0%} at {corner[1]}, which "
                "draws a grid. Give each tile the product of its two ramps."
            )
            yield Finding("wrong_corner", f"{name} across {axes}", message, group=name)
