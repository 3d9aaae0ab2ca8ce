"""`tiling.parity`: the tiled picture is the one-shot picture, within the subject's mode."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pytest_labgates.core.capping import capped
from pytest_labgates.core.declaration.rules import NOT_EMPTY, Count, NonNegative
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.tiling.compare import preconditions
from pytest_labgates.tiling.compare.difference import by_axis
from pytest_labgates.tiling.compare.judgement import Judge, Outcome, TilingParity
from pytest_labgates.tiling.compare.places import Seams
from pytest_labgates.tiling.compare.thumbnails import Thumbnails
from pytest_labgates.tiling.diagnose import advice
from pytest_labgates.tiling.diagnose.blends import find_seams
from pytest_labgates.tiling.diagnose.stand_in import StandIn
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, FRAMES, Shape, channel_axis, has_frames
from pytest_labgates.tiling.runtime.backend import Platform
from pytest_labgates.tiling.runtime.channel_order import looks_channels_last, saved_order
from pytest_labgates.tiling.runtime.cost import Cost, with_cost
from pytest_labgates.tiling.runtime.decoder import Decoded, Tiling
from pytest_labgates.tiling.runtime.pictures import Picture
from pytest_labgates.tiling.subject import Live, Saved, TiledDecoder

REPEAT_UNDER_S = 10.0
"""A first decode pays for starting up. If it was this quick, the one-shot's cost is taken again."""


@dataclass(frozen=True)
class ParityEvidence:
    """`bit_exact`, `max_abs_error`, `psnr_db` and `seam_pct` are the worst over `tilings`."""

    platform: Platform | None
    """Null for saved arrays."""
    mode: Literal["exact", "close", "blended"]
    atol: NonNegative | None
    """The limit, in mode `close`."""
    min_psnr_db: float | None
    """A limit, in mode `blended`."""
    latent_shape: Shape | None
    shape: Shape
    """Of the one-shot picture, channels first."""
    dtype: str
    tilings: Annotated[Sequence[TilingParity], NOT_EMPTY]
    bit_exact: bool = False
    max_abs_error: NonNegative | None = None
    """Null if some tiling cannot be compared."""
    psnr_db: float | None = None
    """Null if the pictures are equal."""
    halo: Count | None = None
    """The halo of the built-in bands."""
    reach: Count | None = None
    """How far away a latent cell can change a pixel, where that was measured and is bounded."""
    min_halo: Count | None = None
    """The smallest halo that passes, where one was found."""
    nonlocal_modules: Sequence[str] | None = None
    nonlocal_module_count: Count | None = None
    diagnosed_axis: str | None = None
    """`row`, `column` or `frame`: what `reach` and `min_halo` count."""
    max_seam_pct: NonNegative | None = None
    """A limit, in mode `blended`."""
    seam_pct: NonNegative = 0.0
    """The largest jump of the error, in percent of the one-shot picture's range."""
    oneshot_cost: Cost | None = None
    thumbnails: Thumbnails | None = None
    """Of the worst tiling, in mode `blended` or after a mismatch."""


def measure_parity(decoder: TiledDecoder) -> Measurement[ParityEvidence]:
    """Decode in one piece and in each way of tiling, compare, and explain any difference."""
    return parity_of(decoder.source)


def parity_of(source: Live | Saved) -> Measurement[ParityEvidence]:
    if isinstance(source, Saved):
        judge, outcomes = _judge_saved(source)
        evidence = _evidence(judge, outcomes)
    else:
        cost = _oneshot_cost(source)
        judge = Judge(
            source.settings,
            source.oneshot.picture,
            source.decoder.name,
            source.oneshot.video,
            lambda axis: advice.remedy(source.diagnosis(axis), source.settings),
        )
        outcomes = [_judge_tiling(source, judge, tiling) for tiling in source.tilings]
        evidence = _with_live_facts(_evidence(judge, outcomes), source, cost)

    findings = list(dict.fromkeys(f for outcome in outcomes for f in outcome.findings))
    worst = max(outcomes, key=_badness)
    others = f" (worst of {len(outcomes)} tilings)" if len(outcomes) > 1 else ""
    return Measurement(
        worst.summary + others,
        dataclasses.replace(evidence, thumbnails=worst.thumbnails),
        findings,
        _error_profile(outcomes, judge.video),
        sound=sum(not outcome.findings for outcome in outcomes),
    )


def _judge_saved(saved: Saved) -> tuple[Judge, list[Outcome]]:
    tiled, oneshot, video = saved.tiled, saved.oneshot, has_frames(saved.oneshot.shape)
    if saved.settings.channels_last or looks_channels_last(oneshot.shape):
        tiled, oneshot = _channels_first(tiled), _channels_first(oneshot)
        video = len(oneshot.shape) > 4
    judge = Judge(
        saved.settings, oneshot, saved.oneshot_name, video, lambda axis: advice.FOR_SAVED_ARRAYS
    )
    return judge, [judge.outcome(saved.tiled_name, tiled)]


def _channels_first(picture: Picture) -> Picture:
    return Picture(saved_order(picture.values.ndim).ours(picture.values), picture.dtype)


def _oneshot_cost(live: Live) -> Cost:
    backend = live.decoder.backend
    _, cost = with_cost(lambda: live.oneshot, backend)
    if cost.seconds < REPEAT_UNDER_S:
        _, cost = with_cost(
            lambda: live.decoder.run(Tiling(live.decoder.name), live.latent), backend
        )
    return cost


def _judge_tiling(live: Live, judge: Judge, tiling: Tiling) -> Outcome:
    decoder = live.decoder
    decoded, cost = with_cost(lambda: decoder.run(tiling, live.latent), decoder.backend)
    picture = decoded.picture.copy()  # The tiler runs again below, and may reuse its canvas.
    untiled = preconditions.not_tiled(decoder, tiling, live.latent, decoded, live.oneshot)
    cut_axes = decoded.cut_axes(live.oneshot)
    outcome = judge.outcome(tiling.name, picture, cut_axes, _seams(live, tiling, decoded))
    evidence = dataclasses.replace(
        outcome.evidence,
        decoder_calls=len(decoded.calls),
        largest_tile=decoded.largest_tile,
        cost=cost,
    )
    summary = outcome.summary
    if any(finding.code == "not_tiled" for finding in untiled):
        summary = f"nothing was tiled; {summary}"
    findings = [*untiled, *outcome.findings]
    return dataclasses.replace(outcome, evidence=evidence, summary=summary, findings=findings)


def _seams(live: Live, tiling: Tiling, decoded: Decoded) -> Seams | None:
    try:
        stand_in = StandIn.learnt_from(live.decoder, live.oneshot, [decoded])
        if stand_in is None:
            return None
        return find_seams(stand_in, tiling, live.latent.shape, decoded.cut_axes(live.oneshot))
    except Exception:  # Seams only help to place an error. The verdict stands without them.
        return None


def _evidence(judge: Judge, outcomes: Sequence[Outcome]) -> ParityEvidence:
    settings = judge.settings
    evidence = ParityEvidence(
        platform=None,
        mode=settings.mode,
        atol=settings.atol if settings.mode == "close" else None,
        min_psnr_db=settings.min_psnr_db,
        max_seam_pct=settings.max_seam_pct if settings.mode == "blended" else None,
        latent_shape=None,
        shape=judge.oneshot.shape,
        dtype=judge.oneshot.dtype,
        tilings=[],
    )
    return _over(evidence, [outcome.evidence for outcome in outcomes])


def _over(evidence: ParityEvidence, tilings: Sequence[TilingParity]) -> ParityEvidence:
    """The evidence with these tilings, and the worst of their figures."""
    errors = [tiling.max_abs_error for tiling in tilings if tiling.max_abs_error is not None]
    psnrs = [tiling.psnr_db for tiling in tilings if tiling.psnr_db is not None]
    compared = len(errors) == len(tilings)
    return dataclasses.replace(
        evidence,
        tilings=tilings,
        bit_exact=all(tiling.bit_exact for tiling in tilings),
        max_abs_error=max(errors, default=None) if compared else None,
        psnr_db=min(psnrs, default=None) if compared else None,
        seam_pct=max((tiling.jump.pct for tiling in tilings if tiling.jump), default=0.0),
    )


def _with_live_facts(evidence: ParityEvidence, live: Live, cost: Cost) -> ParityEvidence:
    evidence = dataclasses.replace(
        evidence,
        platform=live.decoder.backend.platform(),
        latent_shape=live.latent.shape,
        halo=live.halo if live.settings.band_lengths else None,
        oneshot_cost=cost,
    )
    if (diagnosis := live.last_diagnosis) is None:
        return evidence
    return dataclasses.replace(
        evidence,
        diagnosed_axis=AXIS_NAMES[diagnosis.axis],
        reach=diagnosis.reach.length,
        min_halo=diagnosis.min_halo,
        nonlocal_modules=capped(diagnosis.reach.nonlocal_modules),
        nonlocal_module_count=len(diagnosis.reach.nonlocal_modules),
    )


def _badness(outcome: Outcome) -> tuple[int, float]:
    weight = max((f.status.weight for f in outcome.findings if f.status.red), default=0)
    return weight, outcome.difference.squares if outcome.difference else math.inf


def _error_profile(outcomes: Sequence[Outcome], video: bool) -> dict[str, object]:
    """The largest error of every row, column, frame and channel, as an artifact."""
    import pyarrow as pa

    rows: list[dict[str, Any]] = []
    for outcome in outcomes:
        difference = outcome.difference
        if difference is None or not difference.differing:
            continue
        peaks = {"row": difference.row_peaks, "column": difference.band_peaks.max(axis=0)}
        if video:
            peaks["frame"] = by_axis(difference.plane_peaks, FRAMES).max(axis=1)
        if difference.plane_peaks.ndim:
            peaks["channel"] = by_axis(difference.plane_peaks, channel_axis(video)).max(axis=1)
        rows += [
            {"tiling": outcome.evidence.name, "axis": axis, "index": index, "max_abs_error": peak}
            for axis, values in peaks.items()
            for index, peak in enumerate(values.tolist())
        ]
    return {"error_profile": pa.Table.from_pylist(rows)} if rows else {}
