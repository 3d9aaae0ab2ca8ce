"""Hold one tiled picture to the one-shot picture, by the subject's mode."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.core.capping import LIST_CAP, capped
from pytest_labgates.core.declaration.rules import Count, NonNegative, PositiveInt
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import beside_limit, counted
from pytest_labgates.tiling.compare import visibility
from pytest_labgates.tiling.compare.difference import Pair
from pytest_labgates.tiling.compare.thumbnails import Thumbnails, thumbnails_of
from pytest_labgates.tiling.compare.visibility import Display
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, COLUMNS, FRAMES, ROWS, Shape
from pytest_labgates.tiling.runtime.cost import Cost
from pytest_labgates.tiling.runtime.pictures import Array, Picture, Place, Seams, Span, dimensions
from pytest_labgates.tiling.settings import Settings

MAX_TINT = 2.3
"""In ΔE: the difference that is just noticeable."""
MAX_DETAIL_PCT = 19.0
MAX_SPECK_PCT = 2.0
LEAST_CONTRAST = 1e-3
"""In mode `blended`, the share of the display by which a picture must vary not to be flat."""
CHECK_THE_CUTS = "Check the stride, the crop and the last, ragged tile."
KEEP_THE_DTYPE = "Join the tiles in the dtype that the decoder returns."


@dataclass
class TilingParity:
    """One way of tiling on one latent. Figures are null where they were not measured."""

    name: str
    shape: Shape = ()
    """Of the tiled picture, as BCTHW."""
    decoder_calls: Count | None = None
    bit_exact: bool = False
    max_abs_error: NonNegative | None = None
    psnr_db: float | None = None
    """Null if the pictures are equal."""
    seam_pct: NonNegative | None = None
    tint: NonNegative | None = None
    """In ΔE94."""
    detail_pct: NonNegative | None = None
    """The loss of SSIM in the worst window."""
    speck_pct: NonNegative | None = None
    row_seams: Sequence[Span] = ()
    column_seams: Sequence[Span] = ()
    error_map: Sequence[Sequence[NonNegative | None]] = ()
    """The largest error in each cell of a coarse grid. Null is NaN or infinite."""
    frame_errors: Sequence[NonNegative] = ()
    """The mean absolute error of each frame, or the largest of every `frames_per_error`."""
    frames_per_error: PositiveInt = 1
    cost: Cost | None = None


@dataclass(frozen=True)
class Check:
    """One figure against its limit. It fails with a `share` of the limit above 1."""

    key: str
    """The figure's name in the evidence."""
    value: float | None
    share: float
    text: str
    index: Shape
    code: str = "mismatch"


@dataclass(frozen=True)
class Comparison(Pair):
    settings: Settings
    display: Display

    @property
    def passes(self) -> bool:
        return self.difference.finite and self.worst.share <= 1

    @property
    def worst(self) -> Check:
        return max(self.checks, key=lambda check: check.share)

    @functools.cached_property
    def checks(self) -> list[Check]:
        settings, difference = self.settings, self.difference
        error, index = difference.max_abs_error, difference.worst
        if not difference.differing:
            return [Check("max_abs_error", 0, 0, "bit for bit equal", index)]
        if settings.mode == "exact":
            count = f"{difference.differing:,} of {difference.size:,} values differ"
            text = f"{count}, max error {error:.3g} (limit 0)"
            return [Check("max_abs_error", error, math.inf, text, index)]
        if settings.mode == "close":
            return [_at_most("max_abs_error", "max error {}", error, settings.atol, index)]
        if (least := settings.min_psnr_db) is None:
            tint = visibility.worst_tint(self.tiled, self.oneshot, self.display)
            detail, speck = visibility.worst_detail(self.tiled, self.oneshot, self.display)
            return [
                self._line(),
                _at_most("tint", "tint ΔE {}", tint.size, MAX_TINT, tint.index),
                _at_most("detail_pct", "detail off {}%", detail.size, MAX_DETAIL_PCT, detail.index),
                _at_most("speck_pct", "speck {}%", speck.size, MAX_SPECK_PCT, speck.index),
            ]
        psnr = difference.psnr_db
        if psnr is None:  # The error is too small to square, or the picture has no range.
            psnr = math.inf if difference.value_range else 0
        text = f"PSNR {beside_limit(psnr, least)} dB (at least {least:g})"
        share = 10 ** (min(least - psnr, 999) / 20)
        return [self._line(), Check("psnr_db", difference.psnr_db, share, text, index)]

    def _line(self) -> Check:
        """A line where no tile ends abruptly is the decoder's doing, and no seam."""
        line = visibility.worst_line(self.tiled, self.oneshot, self.display, self.seams)
        check = _at_most("seam_pct", "step {}%", line.size, self.settings.max_seam_pct, line.index)
        at_cut = line.index[line.axis] in self.seams.near_cuts(line.axis)
        return dataclasses.replace(check, code="seam") if at_cut or not self.seams.spans else check


def _at_most(key: str, form: str, value: float, limit: float, index: Shape) -> Check:
    text = (
        f"{form.format(beside_limit(value, limit, 3))} (limit {limit:g}{'%' * form.endswith('%')})"
    )
    share = value / limit if limit else math.inf if value else 0
    return Check(key, value, share, text, index)


@dataclass
class Outcome:
    """What was found of one tiled picture."""

    evidence: TilingParity
    summary: str
    findings: list[Finding]
    share: float = math.inf
    """The worst figure, as a share of its limit."""
    thumbnails: Thumbnails | None = None


@dataclass(frozen=True)
class Reference:
    """The one-shot picture, to which each tiled one is held."""

    settings: Settings
    name: str
    picture: Picture
    display: Display

    def compared(self, tiled: Array, seams: Seams) -> Comparison:
        return Comparison(tiled, self.picture.ordered, seams, self.settings, self.display)

    def outcome(
        self,
        name: str,
        tiled: Picture,
        seams: Seams,
        remedy: Callable[[Comparison], str],
        known: str = "",
    ) -> Outcome:
        """If the picture fails, the advice is the `known` cause, or else what `remedy` finds."""
        evidence = TilingParity(name, tiled.ordered.shape)
        comparison = self.compared(tiled.ordered, seams)
        if unusable := _unusable(tiled, self.picture, comparison):
            code, fact, cure = unusable
            return Outcome(evidence, fact, [Finding(code, name, f"{fact}. {known or cure}")])

        difference, worst = comparison.difference, comparison.worst
        evidence.bit_exact = not difference.differing
        evidence.max_abs_error, evidence.psnr_db = difference.max_abs_error, difference.psnr_db
        evidence.row_seams = capped(seams.along(ROWS))
        evidence.column_seams = capped(seams.along(COLUMNS))
        evidence.error_map = difference.error_map() if difference.max_abs_error else ()
        for check in comparison.checks:
            setattr(evidence, check.key, check.value)
        summary = ", ".join(check.text for check in comparison.checks)
        thumbnails = None
        if difference.max_abs_error and (self.settings.mode == "blended" or worst.share > 1):
            errors = comparison.means[FRAMES]
            evidence.frames_per_error = step = math.ceil(len(errors) / LIST_CAP)
            peaks = np.maximum.reduceat(errors, np.arange(0, len(errors), step))
            evidence.frame_errors = [float(f"{peak:.3g}") for peak in peaks]
            summary += f"; {comparison.clamp}" if comparison.clamp else ""
            centre = Place.at(worst.index, evidence.shape)
            thumbnails = thumbnails_of(name, comparison.tiled, comparison.oneshot, centre)
        findings = _findings(name, comparison, lambda failed: known or remedy(failed))
        return Outcome(evidence, summary, findings, worst.share, thumbnails)

    def doubts(self, name: str, seams: Seams) -> list[Finding]:
        """Why a pass would prove nothing: any tile fits anywhere, or a blank one would do."""
        settings, picture = self.settings, self.picture.ordered
        contrast = LEAST_CONTRAST * (self.display.white - self.display.black)
        least = {"exact": 0.0, "close": settings.atol, "blended": contrast}[settings.mode]
        if not any(_varies(picture, axis, least) for axis in seams.spans or AXIS_NAMES):
            message = (
                f"No channel of the one-shot picture varies by more than {least:.3g} from tile to "
                "tile, so misplaced tiles would pass. Check the weights and the latent"
                f"{', or lower `atol`' * (settings.mode == 'close')}."
            )
            return [Finding.inconclusive("flat_picture", self.name, message, whole=True)]
        if settings.mode == "exact":
            return []
        planted = Comparison(*_with_a_blank_tile(picture, seams), seams, settings, self.display)
        if not planted.passes:
            return []
        figures = ", ".join(check.text for check in planted.checks)
        cure = "Tighten the limits, or remove them."
        if settings.mode == "blended" and not settings.min_psnr_db:
            cure = "Use a latent whose picture has more contrast, or `mode: close`."
        message = f"A blank tile would pass, with {figures}. {cure}"
        return [Finding.inconclusive("loose_limits", name, message)]


def _unusable(tiled: Picture, oneshot: Picture, pair: Pair) -> tuple[str, str, str] | None:
    """What is wrong before any tolerance applies: its code, the fact and the cure."""
    if tiled.shape != oneshot.shape:
        fact = f"tiled is {dimensions(tiled.shape)}, one-shot is {dimensions(oneshot.shape)}"
        return "wrong_shape", fact, CHECK_THE_CUTS
    if tiled.dtype != oneshot.dtype:
        return "wrong_dtype", f"tiled is {tiled.dtype}, one-shot is {oneshot.dtype}", KEEP_THE_DTYPE
    if pair.difference.finite:
        return None
    for name, picture in (("one-shot", oneshot), ("tiled", tiled)):
        if (wrong := ~np.isfinite(picture.values)).any():
            first = list(map(int, np.unravel_index(wrong.argmax(), picture.shape)))
            count = counted(int(wrong.sum()), "NaN or infinite value")
            fact = f"the {name} picture has {count}, the first at {first}"
            return "non_finite", fact, f"Look for overflow in {picture.dtype}, or weights of zero."
    return "non_finite", "the error overflows", "Look for memory that no tile fills."


def _varies(picture: Array, axis: int, least: float) -> bool:
    """Whether some channel varies by more than `least` along an axis."""
    for index in np.ndindex(picture.shape[: FRAMES if axis == FRAMES else ROWS]):
        highs, lows = picture[index].max(axis - 5), picture[index].min(axis - 5)
        if np.subtract(highs, lows, dtype=np.float64).max() > least:
            return True
    return False


def _findings(
    name: str, comparison: Comparison, remedy: Callable[[Comparison], str]
) -> list[Finding]:
    """The worst failed check of each code. A waiver for a seam then leaves the rest judged."""
    failed = sorted((c for c in comparison.checks if c.share > 1), key=lambda check: check.share)
    if not failed:
        return []
    if not comparison.difference.max_abs_error:
        message = "Only the signs of zeros differ. If that is harmless, use `mode: close`."
        return [Finding("mismatch", name, message)]
    symptoms, cure = " and ".join(comparison.symptoms()), remedy(comparison)
    findings = []
    for code, check in {check.code: check for check in failed}.items():
        place = Place.at(check.index, comparison.oneshot.shape)
        at = f"frame {place.frame}" if comparison.in_time and check.key == "seam_pct" else place
        message = f"{check.text}, worst at {at}{symptoms and ': '}{symptoms}. {cure}"
        findings.append(Finding(code, name, message))
    return findings


def _with_a_blank_tile(picture: Array, seams: Seams) -> tuple[Array, Array]:
    """The strongest frame with its strongest tile set to zero, and that frame as it was."""
    strengths = np.square(visibility.sample_of(picture)).sum(axis=(1, 3, 4))
    item, frame = np.unravel_index(strengths.argmax(), strengths.shape)
    whole = picture[item : item + 1, :, frame : frame + 1]
    stretches = []
    for axis in (ROWS, COLUMNS):
        middles = [(first + last) // 2 for first, last in seams.along(axis)]
        if not (seams.along(ROWS) or seams.along(COLUMNS)):
            middles = [whole.shape[axis] // 2]
        edges = itertools.pairwise([0, *middles, whole.shape[axis]])
        stretches.append([slice(start, stop) for start, stop in edges])
    tiles = [(..., rows, columns) for rows, columns in itertools.product(*stretches)]
    planted = whole.copy()
    planted[max(tiles, key=lambda tile: np.square(whole[tile], dtype=np.float64).sum())] = 0
    return planted, whole
