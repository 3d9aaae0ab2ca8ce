"""`tiling.parity`: the tiled picture is the one-shot picture, within the subject's mode."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np

from pytest_labgates.core.capping import capped
from pytest_labgates.core.declaration.rules import NOT_EMPTY, Count, NonNegative
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import beside_limit
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.tiling.compare.judgement import (
    CHECK_THE_CUTS,
    Comparison,
    Outcome,
    Reference,
    TilingParity,
)
from pytest_labgates.tiling.compare.thumbnails import Thumbnails
from pytest_labgates.tiling.diagnose import effects
from pytest_labgates.tiling.diagnose.blends import find_seams
from pytest_labgates.tiling.diagnose.causes import ROUNDING_ADVICE, is_rounding, ramp_advice
from pytest_labgates.tiling.diagnose.stand_in import StandIn
from pytest_labgates.tiling.diagnose.survey import Survey, batch_of_two, latent_like, other_sizes
from pytest_labgates.tiling.runtime import vae
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, FRAMES, Shape, as_given, given_shape
from pytest_labgates.tiling.runtime.backend import Platform
from pytest_labgates.tiling.runtime.cost import Cost, returning_memory, with_cost
from pytest_labgates.tiling.runtime.decoder import Decoded, Tiling, described, is_out_of_memory
from pytest_labgates.tiling.runtime.pictures import Array, Seams
from pytest_labgates.tiling.subject import Live, Saved, TiledDecoder

_BESIDE_THE_PICTURE = {"seam", "over_memory"}
"""With only such a fault waived, the rest of the picture has been judged, and counts."""


@dataclass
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
    advice = "Saved arrays do not show why: give a subject the `decoder` for a diagnosis."
    outcome = reference.outcome(name, saved.tiled, Seams(), lambda _: advice)
    if reference.settings.mode == "blended" and outcome.evidence.bit_exact:
        message = (
            "has the one-shot picture's very bits, which no blend leaves, so tiling was probably "
            "off. Save it again with tiling on, or use `mode: exact`."
        )
        outcome.findings.append(Finding.inconclusive("not_tiled", name, message))
    elif outcome.evidence.max_abs_error is not None:
        outcome.findings += reference.doubts(name, Seams())
    return _measurement(reference, [outcome], [], [])


def parity_of(live: Live) -> Measurement[ParityEvidence]:
    with returning_memory():
        _, cost = with_cost(lambda: live.oneshot, live.decoder.backend)
        trials = [Trial(live, tiling) for tiling in live.tilings]
        own = [trial.configured() for trial in trials]
    derived = [outcome for trial in trials for outcome in trial.derived()]
    idle = [f for trial in trials if trial.survey for f in effects.idle_findings(trial.survey)]
    measurement = _measurement(live.reference, own, derived, idle)
    evidence, given = measurement.evidence, live.decoder.layout.given
    evidence.platform = live.decoder.backend.platform()
    evidence.latent_shape = given_shape(live.latent.shape, given)
    evidence.refused_shapes = [given_shape(one, given) for trial in trials for one in trial.refused]
    evidence.oneshot_cost = cost
    evidence.halo = live.halo if live.settings.band_lengths else None
    if live.diagnoses:
        axis, diagnosis = next(iter(live.diagnoses.items()))
        evidence.diagnosed_axis = AXIS_NAMES[axis]
        evidence.reach, evidence.min_halo = diagnosis.reach.length, diagnosis.min_halo
        evidence.nonlocal_modules = capped(diagnosis.reach.nonlocal_modules)
    return measurement


class Trial:
    """One way of tiling with the real decoder: on the subject's latent, and then on others."""

    def __init__(
        self, live: Live, tiling: Tiling, explains: bool = True, stand_in: StandIn | None = None
    ) -> None:
        self._live, self._tiling, self._explains, self._stand_in = live, tiling, explains, stand_in
        self._untiled: Finding | None = None
        self._ramp_advice = ""
        self.refused: list[Shape] = []

    def configured(self) -> Outcome:
        live, tiling = self._live, self._tiling
        decoded, cost = with_cost(lambda: live.run(tiling), live.decoder.backend)
        decoded = decoded.copy()
        self._stand_in = StandIn.learnt_from(live.decoder, live.oneshot, [decoded])
        self._untiled = effects.not_tiled(live.decoder, tiling, decoded, live.oneshot)
        outcome, seams = self._judged(tiling.name, live.latent, decoded, live.oneshot)
        outcome.evidence.cost = cost
        if self._untiled:
            outcome.summary = f"nothing was tiled; {outcome.summary}"
            outcome.findings.append(self._untiled)
            return outcome
        if outcome.evidence.max_abs_error is not None:
            outcome.findings += live.reference.doubts(tiling.name, seams)
        if (limit := live.settings.max_memory_mb) is not None:
            _hold_to_memory(outcome, cost, limit)
        return outcome

    def derived(self) -> list[Outcome]:
        if not self.survey or self._untiled:
            return []
        return self.on_each([*other_sizes(self.survey), batch_of_two(self.survey)])

    def on_each(self, latents: Sequence[Sequence[Shape]]) -> list[Outcome]:
        """Each latent has the first of its shapes that the decoder takes."""
        tries = (filter(None, map(self.at, dict.fromkeys(shapes))) for shapes in latents)
        return [outcome for outcomes in tries if (outcome := next(outcomes, None))]

    @functools.cached_property
    def survey(self) -> Survey | None:
        """Built-in bands need none. Where no stand-in can serve, tiling.geometry is red."""
        if self._stand_in and self._live.settings.own_tiling:
            with suppress(Exception):
                return Survey(self._stand_in, self._tiling, self._live.latent.shape)
        return None

    def at(self, shape: Shape) -> Outcome | None:
        """On another latent. None if the decoder does not take it in one piece."""
        live, decoder, group = self._live, self._live.decoder, self._tiling.name
        latent = latent_like(live.latent, shape, live.settings.mode == "blended")
        if not (oneshot := decoder.oneshot_if_taken(latent)):
            self.refused.append(shape)
            return None
        name = f"{group} at {decoder.shown(shape)}"
        try:
            decoded = decoder.run(self._tiling, latent).copy()
        except Exception as error:
            if is_out_of_memory(error):
                raise
            message = (
                f"raises {described(error)} on a latent that the decoder takes in one piece. "
                f"{CHECK_THE_CUTS}"
            )
            finding = Finding("tiler_raised", name, message, group=group)
            return Outcome(TilingParity(name), "the tiler raises", [finding])
        outcome, _ = self._judged(name, latent, decoded, oneshot)
        if outcome.findings and len(latent) > len(live.latent) and live.settings.mode == "blended":
            outcome, _ = self._judged(name, latent, decoded, self._one_by_one(latent, oneshot))
        return outcome

    def _one_by_one(self, batch: Array, oneshot: Decoded) -> Decoded:
        """The batch is no real picture. It need only look as each item does when tiled alone."""
        with suppress(Exception):
            items = [self._live.decoder.run(self._tiling, one[None]).values.copy() for one in batch]
            values = as_given(np.concatenate(items), oneshot.picture.axes)
            return replace(oneshot, picture=replace(oneshot.picture, values=values))
        return oneshot

    def _judged(
        self, name: str, latent: Array, decoded: Decoded, oneshot: Decoded
    ) -> tuple[Outcome, Seams]:
        live, tiling = self._live, self._tiling
        cut_axes = decoded.cut_axes(oneshot)
        seams = Seams({axis: [] for axis in cut_axes})
        with suppress(Exception):  # Then no line is known to be a cut, and tiling.geometry is red.
            if self._stand_in:
                seams = find_seams(self._stand_in, tiling, latent.shape, cut_axes)
        remedy = functools.partial(self._remedy, latent, oneshot)
        twins = vae.unset_twins(live.decoder.model, tiling.setting)
        outcome = live.reference_for(oneshot).outcome(name, decoded.picture, seams, remedy, twins)
        outcome.findings = [replace(finding, group=tiling.name) for finding in outcome.findings]
        outcome.evidence.decoder_calls = len(decoded.calls)
        return outcome, seams

    def _remedy(self, latent: Array, oneshot: Decoded, failed: Comparison) -> str:
        live, axis = self._live, failed.axis_at_fault()
        if not self._explains or self._untiled:
            return ""
        wants_bits = live.own_tilings and live.settings.mode == "exact"
        if wants_bits and is_rounding(failed.difference, "float32"):
            return ROUNDING_ADVICE
        if live.settings.mode == "blended" and len(latent) > len(live.latent):
            return "Each item looks otherwise when tiled alone. Check how a batch is put together."
        if live.settings.mode == "blended" and self.survey and axis != FRAMES:
            if self.survey.configured.code:
                return "The tiler misplaces pixels. Follow tiling.geometry's finding first."
            with suppress(Exception):  # The decoder may refuse a tile that the tiler pads.
                self._ramp_advice = self._ramp_advice or ramp_advice(
                    self.survey, latent, live.reference_for(oneshot), failed
                )
                return self._ramp_advice
        return live.diagnosis(axis, latent, oneshot).advice


def _hold_to_memory(outcome: Outcome, cost: Cost, limit: float) -> None:
    if cost.peak_bytes is None:
        message = "cannot be measured on this system's CPU. Remove it, or run on Linux."
        raise InputError("bad_setting", "max_memory_mb", message)
    fact = f"{beside_limit(cost.peak_bytes / 1e6, limit)} MB (limit {limit:g})"
    outcome.summary += f", {fact}"
    if cost.peak_bytes / 1e6 > limit:
        message = f"needs {fact} at its peak. Use smaller tiles: `labgates tune` finds a size."
        outcome.findings.append(Finding("over_memory", outcome.evidence.name, message))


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
