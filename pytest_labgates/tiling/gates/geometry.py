"""`tiling.geometry`: the tiler puts every pixel in its place, whatever the decoder does."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import NOT_EMPTY, Count, NonNegative
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.tiling.compare import preconditions
from pytest_labgates.tiling.diagnose.blends import Blend
from pytest_labgates.tiling.diagnose.stand_in import Probe, StandIn
from pytest_labgates.tiling.diagnose.survey import MAX_OFFSET, Size, Survey
from pytest_labgates.tiling.runtime.axes import Scale, Shape
from pytest_labgates.tiling.runtime.decoder import Decoded, Tiling
from pytest_labgates.tiling.runtime.pictures import Array, dimensions
from pytest_labgates.tiling.subject import Live, Saved, TiledDecoder

CORNER = 16
"""The rows and columns of the latent on which the real decoder shows its scale."""
ENCODER_CORNER, ENCODER_PERIOD = 128, 64
"""An encoder's corner keeps the picture's remainder by 64, to show how it treats a ragged edge."""

_CURES = {
    "wrong_shape": "Check the stride, the crop and the last, ragged tile. Tile, stride and overlap "
    "must come to whole latent cells.",
    "wrong_pixels": "Check each tile's offset and crop, and that blend weights sum to 1. Tile, "
    "stride and overlap must come to whole latent cells.",
    "tiler_raised": "Handle the last, ragged tile, or waive this if such sizes are never served.",
}


@dataclass(frozen=True)
class TilingGeometry:
    """One way of tiling."""

    name: str
    configured: Size
    """The subject's own size."""
    sizes_tested: Count
    sizes_failed: Count
    sizes_refused: Count
    """Sizes at which the tiler raised, under one tile or past its largest. Not among the tested."""
    max_offset: NonNegative | None
    smallest_failure: Size | None
    failing_shapes: Sequence[Shape]
    """The smallest first. If there are very many, an artifact has them all."""
    blends: Sequence[Blend] = ()
    """For each axis that is cut, where pixels land in their places."""


@dataclass(frozen=True)
class GeometryEvidence:
    latent_shape: Shape
    scale: Scale
    offset_limit: NonNegative
    """In latent cells. A large latent is allowed more, up to 0.5, for its rounding."""
    sizes_tested: Count
    sizes_failed: Count
    tilings: Annotated[Sequence[TilingGeometry], NOT_EMPTY]
    backward_ramps: Count = 0


def measure_geometry(decoder: TiledDecoder) -> Measurement[GeometryEvidence]:
    """Run each tiler on a stand-in decoder, at the subject's size and at many others."""
    if not decoder.settings.own_tiling:
        raise ValueError("this gate needs a subject with `tiler`, `loop` or `tile_settings`")
    if decoder.device == "cpu" and not decoder.settings.runs_on("cpu"):
        decoder = dataclasses.replace(decoder, device="cuda")
    return geometry_of(decoder.source)


def geometry_of(live: Live | Saved) -> Measurement[GeometryEvidence]:
    assert isinstance(live, Live)
    stand_in = _learn_stand_in(live)
    overflow = Overflow()
    tilings, findings = [], []
    for number, tiling in enumerate(live.tilings):
        evidence, found = _judge(stand_in, tiling, live.latent.shape)
        artifact = f"failing_shapes_{number}"
        shapes = overflow.cap(artifact, evidence.failing_shapes)
        tilings.append(dataclasses.replace(evidence, failing_shapes=shapes))
        findings += found
    whole = _totalled(
        GeometryEvidence(
            latent_shape=live.latent.shape,
            scale=stand_in.outer_scale,
            offset_limit=MAX_OFFSET,
            sizes_tested=0,
            sizes_failed=0,
            tilings=tilings,
        )
    )
    summary = _summary(whole, findings)
    return Measurement(
        summary, whole, findings, overflow.artifacts, sound=whole.sizes_tested - whole.sizes_failed
    )


def _learn_stand_in(live: Live) -> StandIn:
    """Watch the real decoder on a corner of the latent or, if that fails, on all of it."""
    with contextlib.suppress(Exception):  # A real fault is raised again on the whole latent.
        return _learn_from(live, _corner(live))
    return _learn_from(live, live.latent)


def _corner(live: Live) -> Array:
    height, width = CORNER, CORNER
    if live.settings.encodes:
        height, width = (ENCODER_CORNER + n % ENCODER_PERIOD for n in live.latent.shape[-2:])
    return live.latent[..., :height, :width]


def _learn_from(live: Live, latent: Array) -> StandIn:
    decoder = live.decoder
    oneshot = decoder.oneshot(latent)
    tiled: list[Decoded] = []
    for tiling in live.tilings if oneshot.video else ():  # To see how it takes a later chunk.
        with contextlib.suppress(Exception):  # The tiler's faults are for the survey to find.
            tiled.append(decoder.run(tiling, latent))
    shape = oneshot.picture.shape
    if stand_in := StandIn.learnt_from(decoder, oneshot, tiled):
        probe = Probe(latent.shape, oneshot.video)
        if stand_in.decoder_for(probe).oneshot(probe.values()).picture.shape == shape:
            return stand_in
    message = (
        f"turns {dimensions(latent.shape)} into {dimensions(shape)}, which no plain scaling does. "
        "Set `direction: encode` or `channels_last: true` if one applies. If not, wrap it so that "
        "latent and picture have the same axes, with rows at -2, and scale by whole numbers."
    )
    raise InputError("bad_setting", decoder.name, message)


def _judge(stand_in: StandIn, tiling: Tiling, shape: Shape) -> tuple[TilingGeometry, list[Finding]]:
    survey = Survey(stand_in, tiling, shape)
    name, own = tiling.name, survey.configured
    probe = Probe(shape, stand_in.scale.video)
    decoder = stand_in.decoder_for(probe)
    findings = preconditions.not_tiled(decoder, tiling, probe.values(), own.tiled, own.oneshot)
    if not own.tiled.calls:  # The picture is not the stand-in's, so it says nothing of the tiler.
        return _evidence(name, Size(shape), tested=[], refused=[], blends=[]), findings

    cuts = [] if findings else survey.cuts()
    others, refused = survey.sizes(cuts)
    blends = [cut.blend for cut in cuts if cut.blend]
    if own.size.code:
        findings.append(_size_finding(name, own.size, ", on the subject's own latent"))
    findings += [_size_finding(name, size) for size in others if size.code]
    findings += [_backwards(name, blend) for blend in blends if blend.kind == "backwards"]

    return _evidence(name, own.size, [*others, own.size], refused, blends), findings


def _evidence(
    name: str, own: Size, tested: Sequence[Size], refused: Sequence[Size], blends: Sequence[Blend]
) -> TilingGeometry:
    failed = sorted((size for size in tested if size.code), key=Size.order)
    return TilingGeometry(
        name=name,
        configured=own,
        sizes_tested=len(tested),
        sizes_failed=len(failed),
        sizes_refused=len(refused),
        max_offset=max((size.offset for size in tested if size.offset is not None), default=None),
        smallest_failure=failed[0] if failed else None,
        failing_shapes=[size.latent_shape for size in failed],
        blends=blends,
    )


def _size_finding(name: str, size: Size, remark: str = "") -> Finding:
    code, where = str(size.code), f"{name} at {dimensions(size.latent_shape)}"
    return Finding(code, where, f"{size.detail}{remark}. {_CURES[code]}", group=name)


def _backwards(name: str, blend: Blend) -> Finding:
    message = (
        f"The blend at {blend.axis} {blend.start} runs backwards: it jumps to the later tile, "
        "fades to the earlier one, and jumps again. Swap the two weights."
    )
    return Finding("reversed_ramp", _blend_place(name, blend), message, group=name)


def _blend_place(name: str, blend: Blend) -> str:
    return f"{name} along {blend.axis}s"


def _totalled(evidence: GeometryEvidence) -> GeometryEvidence:
    tilings = evidence.tilings
    return dataclasses.replace(
        evidence,
        sizes_tested=sum(tiling.sizes_tested for tiling in tilings),
        sizes_failed=sum(tiling.sizes_failed for tiling in tilings),
        backward_ramps=sum(b.kind == "backwards" for tiling in tilings for b in tiling.blends),
    )


def _summary(evidence: GeometryEvidence, findings: Sequence[Finding]) -> str:
    sizes = counted(evidence.sizes_tested, "latent size")
    parts = [f"{evidence.sizes_failed:,} of {sizes} wrong (limit 0)"]
    if any(finding.code == "not_tiled" for finding in findings):
        parts.insert(0, "nothing was tiled")
    joins = {
        "ramp": "a ramp",
        "average": "an average",
        "hard_cut": "a hard cut",
        "backwards": "a ramp that runs backwards",
    }
    kinds = {blend.kind for tiling in evidence.tilings for blend in tiling.blends}
    if kinds:
        parts.append("joined by " + " and ".join(joins[kind] for kind in joins if kind in kinds))
    return "; ".join(parts)
