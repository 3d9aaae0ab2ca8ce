"""`tiling.parity`: the tiled picture is the one-shot picture, within the subject's mode."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from pytest_labgates.core.capping import capped
from pytest_labgates.core.declaration.rules import NOT_EMPTY, Count, NonNegative
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import beside_limit
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.tiling.compare import preconditions
from pytest_labgates.tiling.compare.judgement import Comparison, Outcome, Reference, TilingParity
from pytest_labgates.tiling.compare.places import Seams
from pytest_labgates.tiling.compare.thumbnails import Thumbnails
from pytest_labgates.tiling.diagnose import advice, effects, served
from pytest_labgates.tiling.diagnose.blends import find_seams
from pytest_labgates.tiling.diagnose.stand_in import StandIn
from pytest_labgates.tiling.diagnose.survey import Survey
from pytest_labgates.tiling.gates.geometry import survey_of
from pytest_labgates.tiling.runtime import vae
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, FRAMES, Shape, as_given, given_shape
from pytest_labgates.tiling.runtime.backend import Platform
from pytest_labgates.tiling.runtime.cost import Cost, returning_memory, with_cost
from pytest_labgates.tiling.runtime.decoder import Decoded, Tiling, described, is_out_of_memory
from pytest_labgates.tiling.runtime.pictures import Array
from pytest_labgates.tiling.subject import Live, Saved, TiledDecoder

_BESIDE_THE_PICTURE = {"seam", "over_memory"}
"""With only such a fault waived, the rest of the picture has been judged, and counts."""


@dataclass(frozen=True)
class ParityEvidence:
    """`bit_exact`, `max_abs_error` and `psnr_db` are the worst over `tilings` and `derived`."""

    mode: Literal["exact", "close", "blended"]
    shape: Shape
    """Of the one-shot picture."""
    axes: str
    """How that shape was read."""
    dtype: str
    tilings: Annotated[Sequence[TilingParity], NOT_EMPTY]
    """Each way of tiling, on the subject's latent."""
    derived: Sequence[TilingParity]
    """The same on longer, ragged and batched latents."""
    bit_exact: bool
    max_abs_error: NonNegative | None
    """Null if some picture cannot be compared."""
    psnr_db: float | None
    """Null if the pictures are equal."""
    thumbnails: Thumbnails | None
    """Of the worst picture, in mode `blended` or after a mismatch."""
    platform: Platform | None = None
    """Null for saved arrays, like all that follows."""
    latent_shape: Shape | None = None
    refused_shapes: Sequence[Shape] = ()
    """Derived latents that the decoder does not take in one piece either."""
    oneshot_cost: Cost | None = None
    halo: Count | None = None
    """The halo of the built-in bands."""
    diagnosed_axis: str | None = None
    """`row`, `column` or `frame`: what `reach` and `min_halo` count."""
    reach: Count | None = None
    """How far away a latent cell can change a pixel, where that was measured and is bounded."""
    min_halo: Count | None = None
    """The smallest halo that passes, where one was found."""
    nonlocal_modules: Sequence[str] | None = None


def measure_parity(subject: TiledDecoder) -> Measurement[ParityEvidence]:
    """Decode in one piece and in each way of tiling, compare, and explain any difference."""
    return parity_of_saved(subject.saved) if subject.settings.saved else parity_of(subject.live)


def parity_of_saved(saved: Saved) -> Measurement[ParityEvidence]:
    name, reference = saved.name, saved.reference
    outcome = reference.outcome(name, saved.tiled, Seams(), lambda _: advice.FOR_SAVED_ARRAYS)
    doubts = reference.doubts(name, Seams()) if outcome.evidence.max_abs_error is not None else []
    if reference.settings.mode == "blended" and outcome.evidence.bit_exact:
        message = (
            "has the one-shot picture's very bits, which no blend leaves, so tiling was probably "
            "off. Save it again with tiling on, or use `mode: exact`."
        )
        doubts = [Finding.inconclusive("not_tiled", name, message)]
    return _measurement(reference, [_with(outcome, *doubts)], [], [])


def parity_of(live: Live) -> Measurement[ParityEvidence]:
    with returning_memory():
        _, cost = with_cost(lambda: live.oneshot, live.decoder.backend)
        trials = [Trial(live, tiling) for tiling in live.tilings]
        own = [trial.configured() for trial in trials]
    derived = [outcome for trial in trials for outcome in trial.derived()]
    idle = [finding for trial in trials for finding in trial.idle_settings()]
    measurement = _measurement(live.reference, own, derived, idle)
    given = live.decoder.layout.given
    evidence = dataclasses.replace(
        measurement.evidence,
        platform=live.decoder.backend.platform(),
        latent_shape=given_shape(live.latent.shape, given),
        refused_shapes=[given_shape(shape, given) for trial in trials for shape in trial.refused],
        oneshot_cost=cost,
        halo=live.halo if live.settings.band_lengths else None,
    )
    if diagnosis := next(iter(live.diagnoses.values()), None):
        evidence = dataclasses.replace(
            evidence,
            diagnosed_axis=AXIS_NAMES[diagnosis.axis],
            reach=diagnosis.reach.length,
            min_halo=diagnosis.min_halo,
            nonlocal_modules=capped(diagnosis.reach.nonlocal_modules),
        )
    return dataclasses.replace(measurement, evidence=evidence)


class Trial:
    """One way of tiling with the real decoder: on the subject's latent, and then on others."""

    def __init__(
        self, live: Live, tiling: Tiling, explains: bool = True, stand_in: StandIn | None = None
    ) -> None:
        self._live, self._tiling, self._explains = live, tiling, explains
        self._stand_in = stand_in
        self._untiled: Finding | None = None
        self._ramp_advice = ""
        self.refused: list[Shape] = []

    def configured(self) -> Outcome:
        live, tiling = self._live, self._tiling
        decoded, cost = with_cost(lambda: live.run(tiling), live.decoder.backend)
        decoded = decoded.copy()
        self._stand_in = StandIn.learnt_from(live.decoder, live.oneshot, [decoded])
        self._untiled = preconditions.not_tiled(live.decoder, tiling, decoded, live.oneshot)
        outcome, seams = self._judged(tiling.name, live.latent, decoded, live.oneshot)
        evidence = dataclasses.replace(outcome.evidence, cost=cost)
        outcome = dataclasses.replace(outcome, evidence=evidence)
        if self._untiled:
            outcome = dataclasses.replace(outcome, summary=f"nothing was tiled; {outcome.summary}")
            return _with(outcome, self._untiled)
        if evidence.max_abs_error is not None:
            outcome = _with(outcome, *live.reference.doubts(tiling.name, seams))
        return self._with_memory(outcome, cost)

    def derived(self) -> Iterator[Outcome]:
        decoder, blended = self._live.decoder, self._live.settings.mode == "blended"
        for shapes in (
            served.shapes_to_try(self._survey) if self._survey and not self._untiled else ()
        ):
            for shape in shapes:
                latent = served.latent_like(self._live.latent, shape, keep_content=blended)
                if oneshot := decoder.oneshot_if_taken(latent):
                    yield self._on(latent, oneshot)
                    break
                self.refused.append(shape)

    def idle_settings(self) -> list[Finding]:
        return list(effects.idle_findings(self._survey)) if self._survey else []

    @functools.cached_property
    def _survey(self) -> Survey | None:
        """Built-in bands need none. Where no stand-in can serve, tiling.geometry is red."""
        if self._live.settings.own_tiling:
            with suppress(Exception):
                return survey_of(self._live, self._tiling, self._stand_in)
        return None

    def _on(self, latent: Array, oneshot: Decoded) -> Outcome:
        decoder, group = self._live.decoder, self._tiling.name
        name = f"{group} at {decoder.shown(latent.shape)}"
        try:
            decoded = decoder.run(self._tiling, latent).copy()
        except Exception as error:
            if is_out_of_memory(error):
                raise
            message = (
                f"raises {described(error)} on a latent that the decoder takes in one piece. "
                f"{preconditions.CHECK_THE_CUTS}"
            )
            finding = Finding("tiler_raised", name, message, group=group)
            return Outcome(TilingParity(name), "the tiler raises", [finding])
        if len(latent) > 1 and self._live.settings.mode == "blended":
            oneshot = self._one_by_one(latent, decoded, oneshot)
        return self._judged(name, latent, decoded, oneshot)[0]

    def _one_by_one(self, batch: Array, decoded: Decoded, oneshot: Decoded) -> Decoded:
        """The batch is no real picture. It need only look as each item does when tiled alone."""
        with suppress(Exception):
            if self._live.reference_for(oneshot).compared(decoded.values, Seams()).passes:
                return oneshot
            items = [
                self._live.decoder.run(self._tiling, item[None]).copy().values for item in batch
            ]
            values = as_given(np.concatenate(items), oneshot.picture.axes)
            picture = dataclasses.replace(oneshot.picture, values=values)
            return dataclasses.replace(oneshot, picture=picture)
        return oneshot

    def _judged(
        self, name: str, latent: Array, decoded: Decoded, oneshot: Decoded
    ) -> tuple[Outcome, Seams]:
        live, tiling = self._live, self._tiling
        cut_axes = decoded.cut_axes(oneshot)
        seams = Seams({axis: [] for axis in cut_axes})
        with suppress(Exception):  # Then no line is known to be a cut, and tiling.geometry is red.
            stand_in = self._stand_in or survey_of(live, tiling).stand_in
            seams = find_seams(stand_in, tiling, latent.shape, cut_axes)
        remedy = functools.partial(self._remedy, latent, oneshot)
        twins = vae.unset_twins(live.decoder.model, tiling.setting)
        outcome = live.reference_for(oneshot).outcome(name, decoded.picture, seams, remedy, twins)
        findings = [dataclasses.replace(f, group=tiling.name) for f in outcome.findings]
        evidence = dataclasses.replace(outcome.evidence, decoder_calls=len(decoded.calls))
        return dataclasses.replace(outcome, evidence=evidence, findings=findings), seams

    def _remedy(self, latent: Array, oneshot: Decoded, failed: Comparison) -> str:
        live, axis = self._live, failed.axis_at_fault()
        if not self._explains or self._untiled:
            return ""
        if live.settings.mode == "blended" and len(latent) > len(live.latent):
            return "Each item looks otherwise when tiled alone. Check how a batch is put together."
        if live.settings.mode == "blended" and self._survey and axis != FRAMES:
            if self._survey.configured.size.code:
                return "The tiler misplaces pixels. Follow tiling.geometry's finding first."
            with suppress(Exception):  # The decoder may refuse a tile that the tiler pads.
                reference, stand_in = live.reference_for(oneshot), self._survey.stand_in
                self._ramp_advice = self._ramp_advice or advice.from_ramp(
                    stand_in, self._tiling, latent, reference, failed
                )
                return self._ramp_advice
        return advice.from_halo(live.diagnosis(axis, latent, oneshot), live.settings)

    def _with_memory(self, outcome: Outcome, cost: Cost) -> Outcome:
        limit, name = self._live.settings.max_memory_mb, self._tiling.name
        if limit is None:
            return outcome
        if cost.peak_bytes is None:
            message = "cannot be measured on this system's CPU. Remove it, or run on Linux."
            raise InputError("bad_setting", "max_memory_mb", message)
        fact = f"{beside_limit(cost.peak_bytes / 1e6, limit)} MB (limit {limit:g})"
        outcome = dataclasses.replace(outcome, summary=f"{outcome.summary}, {fact}")
        if cost.peak_bytes / 1e6 <= limit:
            return outcome
        message = f"needs {fact} at its peak. Use smaller tiles: `labgates tune` finds a size."
        return _with(outcome, Finding("over_memory", name, message))


def _with(outcome: Outcome, *findings: Finding) -> Outcome:
    return dataclasses.replace(outcome, findings=[*outcome.findings, *findings])


def _measurement(
    reference: Reference, own: Sequence[Outcome], derived: Sequence[Outcome], more: list[Finding]
) -> Measurement[ParityEvidence]:
    outcomes = [*own, *derived]
    tilings = [outcome.evidence for outcome in outcomes]
    errors = [tiling.max_abs_error for tiling in tilings if tiling.max_abs_error is not None]
    psnrs = [tiling.psnr_db for tiling in tilings if tiling.psnr_db is not None]
    compared = len(errors) == len(tilings)
    worst = max(outcomes, key=_badness)
    evidence = ParityEvidence(
        mode=reference.settings.mode,
        shape=reference.picture.shape,
        axes=reference.picture.axes,
        dtype=reference.picture.dtype,
        tilings=tilings[: len(own)],
        derived=tilings[len(own) :],
        bit_exact=all(tiling.bit_exact for tiling in tilings),
        max_abs_error=max(errors) if compared else None,
        psnr_db=min(psnrs, default=None) if compared else None,
        thumbnails=worst.thumbnails,
    )
    others = f" (worst of {len(outcomes)} pictures)" if len(outcomes) > 1 else ""
    findings = list(dict.fromkeys(f for outcome in outcomes for f in outcome.findings))
    sound = sum({f.code for f in outcome.findings} <= _BESIDE_THE_PICTURE for outcome in outcomes)
    return Measurement(worst.summary + others, evidence, findings + more, sound=sound)


def _badness(outcome: Outcome) -> tuple[int, float, float]:
    weight = max((finding.status.weight for finding in outcome.findings), default=0)
    return weight, outcome.share, outcome.evidence.max_abs_error or 0
