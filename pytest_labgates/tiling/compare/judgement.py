"""Hold one tiled picture to the one-shot picture, by the subject's mode."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.core.capping import LIST_CAP, capped
from pytest_labgates.core.declaration.rules import Count, NonNegative, PositiveInt
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import beside_limit
from pytest_labgates.tiling.compare import preconditions
from pytest_labgates.tiling.compare.difference import Difference, by_axis, compare
from pytest_labgates.tiling.compare.places import Place, Seams, Span
from pytest_labgates.tiling.compare.planted_faults import PlantedFault, plant_faults
from pytest_labgates.tiling.compare.profile import Jump, profile_of
from pytest_labgates.tiling.compare.symptoms import Pair, Symptom, symptoms_of
from pytest_labgates.tiling.compare.thumbnails import Thumbnails, thumbnails_of
from pytest_labgates.tiling.runtime.axes import (
    AXIS_NAMES,
    COLUMNS,
    FRAMES,
    ROWS,
    Shape,
    channel_axis,
)
from pytest_labgates.tiling.runtime.cost import Cost
from pytest_labgates.tiling.runtime.pictures import Picture
from pytest_labgates.tiling.settings import Settings

LEAST_CONTRAST = 1e-3
"""In mode `blended`, the share of its range by which a picture must vary not to be flat."""


@dataclass(frozen=True)
class TilingParity:
    """One way of tiling. Figures are null where the pictures cannot be compared."""

    name: str
    shape: Shape
    """Of the tiled picture, channels first."""
    dtype: str
    decoder_calls: Count | None = None
    largest_tile: Shape | None = None
    bit_exact: bool = False
    max_abs_error: NonNegative | None = None
    psnr_db: float | None = None
    """Null if the pictures are equal."""
    differing_values: Count | None = None
    worst: Place | None = None
    """Where the largest error is."""
    channel_bias: Sequence[float] = ()
    """The mean of tiled minus one-shot, for each channel."""
    seam_count: Count | None = None
    row_seams: Sequence[Span] = ()
    column_seams: Sequence[Span] = ()
    frame_seams: Sequence[Span] = ()
    planted_faults: Sequence[PlantedFault] = ()
    error_map: Sequence[Sequence[NonNegative | None]] = ()
    """The largest error in each cell of a coarse grid. Null is NaN or infinite."""
    jump: Jump | None = None
    """Measured in mode `blended`, and after a mismatch."""
    symptoms: Sequence[Symptom] = ()
    """What kind of error it is."""
    frame_errors: Sequence[NonNegative] = ()
    """The mean absolute error of each frame, or the largest of every `frames_per_error`."""
    frames_per_error: PositiveInt = 1
    cost: Cost | None = None


@dataclass(frozen=True)
class Outcome:
    evidence: TilingParity
    summary: str
    findings: Sequence[Finding]
    difference: Difference | None = None
    thumbnails: Thumbnails | None = None


@dataclass(frozen=True)
class Judge:
    """The one-shot picture, against which each tiled one is held."""

    settings: Settings
    oneshot: Picture
    oneshot_name: str
    video: bool
    remedy: Callable[[int], str]
    """What to do about a mismatch of tiles that were cut along an axis."""

    def __post_init__(self) -> None:
        preconditions.require_picture(self.oneshot, self.oneshot_name)

    def outcome(
        self, name: str, tiled: Picture, cut_axes: Sequence[int] = (), seams: Seams | None = None
    ) -> Outcome:
        evidence = TilingParity(name, tiled.shape, tiled.dtype)
        if unlike := preconditions.unlike(tiled, self.oneshot, name):
            fact, finding = unlike
            return Outcome(evidence, fact, [finding])
        difference = compare(tiled.values, self.oneshot.values)
        evidence = _with_map(evidence, difference, seams)
        if not difference.finite or not math.isfinite(difference.squares):
            return Outcome(evidence, "NaN or infinite values", self._non_finite(name, tiled))

        seams = seams or Seams()
        cut_axes = cut_axes or (ROWS, COLUMNS)
        within = difference.is_within(self.settings)
        evidence = self._with_figures(evidence, difference, seams)
        thumbnails = None
        if evidence.worst and (self.settings.mode == "blended" or not within):
            evidence = self._with_symptoms(evidence, tiled, difference, seams)
            centre = evidence.jump.place if evidence.jump else evidence.worst
            assert centre is not None
            thumbnails = thumbnails_of(name, tiled.values, self.oneshot.values, centre)

        findings = self._flat(difference, cut_axes) + self._seam(evidence, seams)
        if not within:
            findings.append(self._mismatch(evidence, difference, cut_axes))
        elif self.settings.mode != "exact" and not findings:
            values = tiled.values, self.oneshot.values
            planted = plant_faults(*values, difference, seams, self.settings)
            evidence = dataclasses.replace(evidence, planted_faults=planted)
            findings += [self._missed(name, fault) for fault in planted[-1:] if not fault.caught]
        return Outcome(
            evidence, self._summary(evidence, difference), findings, difference, thumbnails
        )

    def _with_figures(
        self, evidence: TilingParity, difference: Difference, seams: Seams
    ) -> TilingParity:
        biases = by_axis(difference.plane_biases, channel_axis(self.video)).mean(axis=1)
        worst = Place.at(difference.worst, self.video, seams)
        return dataclasses.replace(
            evidence,
            bit_exact=difference.differing == 0,
            max_abs_error=difference.max_abs_error,
            psnr_db=difference.psnr_db,
            differing_values=difference.differing,
            worst=worst if difference.max_abs_error else None,
            channel_bias=capped(biases.tolist()),
        )

    def _with_symptoms(
        self, evidence: TilingParity, tiled: Picture, difference: Difference, seams: Seams
    ) -> TilingParity:
        values = tiled.values, self.oneshot.values
        profile = profile_of(*values, self.video, difference.value_range, seams)
        pair = Pair(*values, self.video, difference, profile, seams)
        symptoms = symptoms_of(pair, self.settings.max_seam_pct)
        evidence = dataclasses.replace(evidence, jump=profile.jump, symptoms=symptoms)
        if not self.video:
            return evidence
        errors = profile.means[FRAMES]
        step = math.ceil(len(errors) / LIST_CAP)
        peaks = np.maximum.reduceat(errors, np.arange(0, len(errors), step))
        rounded = [float(f"{peak:.3g}") for peak in peaks]
        return dataclasses.replace(evidence, frame_errors=rounded, frames_per_error=step)

    def _non_finite(self, name: str, tiled: Picture) -> list[Finding]:
        overflow = "The error is too large for float32. Look for memory that no tile fills."
        return [
            *preconditions.non_finite(self.oneshot, "The one-shot picture", self.oneshot_name),
            *preconditions.non_finite(tiled, "The tiled picture", name),
        ] or [Finding("non_finite", name, overflow)]

    def _flat(self, difference: Difference, cut_axes: Sequence[int]) -> list[Finding]:
        least = {
            "exact": 0.0,
            "close": self.settings.atol,
            "blended": LEAST_CONTRAST * difference.value_range,
        }[self.settings.mode]
        return preconditions.flat(self.oneshot.values, cut_axes, least, self.oneshot_name)

    def _seam(self, evidence: TilingParity, seams: Seams) -> list[Finding]:
        jump, limit = evidence.jump, self.settings.max_seam_pct
        if self.settings.mode != "blended" or jump is None or jump.pct <= limit:
            return []
        kinds = {symptom.kind for symptom in evidence.symptoms}
        if "lag" in kinds:
            cure = "Check how many frames are cropped off each chunk."
        elif "blink" in kinds and seams.frames:
            cure = "Give each chunk more frames of context, or fade it into the next."
        elif jump.is_far_from(seams):
            cure = f"No tiles meet at that {jump.axis}, so a ramp will not help: use larger tiles."
        else:
            cure = "Fade each tile into the next with a ramp, or widen the overlap."
        message = (
            f"The error jumps by {beside_limit(jump.pct, limit, 3)}% of the picture's range "
            f"(limit {limit:g}%) from one {jump.axis} to the next, at {jump.place}. "
            f"{_described(evidence)}{cure} If the picture is acceptable, raise `max_seam_pct`."
        )
        return [Finding("seam", evidence.name, message)]

    def _mismatch(
        self, evidence: TilingParity, difference: Difference, cut_axes: Sequence[int]
    ) -> Finding:
        measured = self._against_limit(difference)
        if difference.max_abs_error == 0:
            message = f"{measured}: zeros differ in sign. If that is harmless, use `mode: close`."
            return Finding("mismatch", evidence.name, message)
        cure = self.remedy(_axis_at_fault(evidence, cut_axes))
        message = f"{measured}. Worst at {evidence.worst}. {_described(evidence)}{cure}"
        return Finding("mismatch", evidence.name, message)

    def _missed(self, name: str, planted: PlantedFault) -> Finding:
        if self.settings.mode == "close":
            figure = f"an error of {planted.max_abs_error:.3g}. Only a lower `atol`"
        else:
            figure = f"{planted.psnr_db or math.inf:.2f} dB. Only a higher `min_psnr_db`"
        message = f"A {planted.fault.replace('_', ' ')} would pass, with {figure} would catch it."
        return Finding.inconclusive("loose_limits", name, message)

    def _summary(self, evidence: TilingParity, difference: Difference) -> str:
        summary, limit = self._against_limit(difference), self.settings.max_seam_pct
        if self.settings.mode == "blended" and evidence.jump:
            summary += f", seam {beside_limit(evidence.jump.pct, limit, 2)}% (limit {limit:g}%)"
        return summary

    def _against_limit(self, difference: Difference) -> str:
        settings, error = self.settings, difference.max_abs_error
        if not difference.differing:
            return "bit for bit equal"
        if settings.mode == "exact":
            count = f"{difference.differing:,} of {difference.size:,} values differ"
            return f"{count}, max error {error:.3g} (limit 0)"
        psnr = "undefined"
        if difference.psnr_db is not None:
            psnr = f"{beside_limit(difference.psnr_db, settings.min_psnr_db or 0)} dB"
        if settings.mode == "close":
            shown = beside_limit(error, settings.atol, 3)
            return f"max error {shown} (limit {settings.atol:g}), PSNR {psnr}"
        return f"PSNR {psnr} (at least {settings.min_psnr_db:g}), max error {error:.3g}"


def _with_map(evidence: TilingParity, difference: Difference, seams: Seams | None) -> TilingParity:
    if difference.max_abs_error != 0:
        evidence = dataclasses.replace(evidence, error_map=difference.error_map())
    if seams is None:
        return evidence
    return dataclasses.replace(
        evidence,
        seam_count=seams.count,
        row_seams=capped(seams.rows),
        column_seams=capped(seams.columns),
        frame_seams=capped(seams.frames),
    )


def _axis_at_fault(evidence: TilingParity, cut_axes: Sequence[int]) -> int:
    """Of the axes that were cut, the one along which the error shows most."""
    if FRAMES in cut_axes and any(one.kind in ("lag", "blink") for one in evidence.symptoms):
        return FRAMES
    jump = evidence.jump
    return next((axis for axis in cut_axes if jump and AXIS_NAMES[axis] == jump.axis), cut_axes[0])


def _described(evidence: TilingParity) -> str:
    texts = [symptom.text for symptom in evidence.symptoms]
    return f"The error is {', and '.join(texts)}. " if texts else ""
