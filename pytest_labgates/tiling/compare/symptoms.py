"""Name what kind of error a tiled picture has. Each name comes from a test of its own."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pytest_labgates.core.text import counted, listed
from pytest_labgates.tiling.compare.difference import Difference, by_axis
from pytest_labgates.tiling.compare.places import Seams, Span
from pytest_labgates.tiling.compare.profile import Profile
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, FRAMES, ROWS, channel_axis
from pytest_labgates.tiling.runtime.pictures import Array

MAX_LAG = 16
"""In frames."""
LAG_SAMPLES = 32
"""The rows and columns of each frame that the search for a lag looks at."""
LEAST_CLAMPED = 8
"""How many different values must stop at a limit that is no whole number, to rule out chance."""


@dataclass(frozen=True)
class Symptom:
    kind: Literal["seam", "colour_shift", "lag", "blink", "clamp"]
    text: str


@dataclass(frozen=True)
class Pair:
    """Two finite pictures of one shape that differ, and what is known of their difference."""

    tiled: Array
    oneshot: Array
    video: bool
    difference: Difference
    profile: Profile
    seams: Seams


def symptoms_of(pair: Pair, max_seam_pct: float) -> list[Symptom]:
    in_time = (_lag(pair) or _blink(pair)) if pair.video else None
    seam = _seam(pair, max_seam_pct, explained_in_time=in_time is not None)
    found = (_clamp(pair), in_time, seam, _colour_shift(pair))
    return [symptom for symptom in found if symptom]


def _seam(pair: Pair, max_seam_pct: float, explained_in_time: bool) -> Symptom | None:
    """The error jumps, or is at least twice as large on the seams as where it is low."""
    jump = pair.profile.jump
    if jump and (jump.pct <= max_seam_pct or explained_in_time or jump.is_far_from(pair.seams)):
        jump = None
    places = []
    for axis, name in AXIS_NAMES.items():
        spans = [] if axis == FRAMES else _seams_with_error(pair, axis)
        if jump and jump.axis == name:  # The jump says exactly where its own seam is.
            spans = [(first, last) for first, last in spans if not first <= jump.position <= last]
            spans.append((jump.position, jump.position))
        if spans:
            noun = name if len(spans) == 1 else f"{name}s"
            places.append(f"{noun} {listed(sorted(first for first, _ in spans), 4)}")
    return Symptom("seam", f"a seam at {' and at '.join(places)}") if places else None


def _seams_with_error(pair: Pair, axis: int) -> list[Span]:
    means = pair.profile.means[axis]
    low = np.quantile(means, 0.25)
    spans = pair.seams.along(axis)
    return [(first, last) for first, last in spans if means[first - 1 : last + 1].max() > 2 * low]


def _colour_shift(pair: Pair) -> Symptom | None:
    """One offset for each channel accounts for half of the squared error."""
    difference = pair.difference
    biases = by_axis(difference.plane_biases, channel_axis(pair.video)).mean(axis=1)
    if np.mean(biases**2) < difference.squares / difference.size / 2 or not biases.any():
        return None
    shifted = np.flatnonzero(np.abs(biases) >= np.abs(biases).max() / 2)
    sizes = listed((f"{biases[channel]:+.3g} in channel {channel}" for channel in shifted), 4)
    return Symptom("colour_shift", f"a colour shift of {sizes}")


def _lag(pair: Pair) -> Symptom | None:
    """Most wrong frames are right frames from a little earlier or later."""
    tiled, oneshot = _sampled_frames(pair.tiled), _sampled_frames(pair.oneshot)
    errors = np.abs(tiled - oneshot).mean(axis=1)
    wrong = np.flatnonzero(errors > errors.max() / 10)
    if len(wrong) < 2:
        return None
    lags = sorted((lag for lag in range(-MAX_LAG, MAX_LAG + 1) if lag), key=abs)
    sources = np.clip(wrong - np.array(lags)[:, None], 0, len(oneshot) - 1)
    shifted = np.array([np.abs(tiled[wrong] - oneshot[row]).mean(axis=1) for row in sources])
    if np.mean(shifted.min(axis=0) < errors[wrong] / 4) <= 0.5:
        return None
    lag = lags[int(shifted.sum(axis=1).argmin())]
    side = "behind" if lag > 0 else "ahead of"
    frames = counted(abs(lag), "frame")
    return Symptom("lag", f"a lag of {frames} {side} the one-shot video, from frame {wrong[0]}")


def _sampled_frames(video: Array) -> Array:
    """A row of values for each frame."""
    row_step, column_step = (math.ceil(length / LAG_SAMPLES) for length in video.shape[ROWS:])
    frames = np.moveaxis(video[..., ::row_step, ::column_step], FRAMES, 0)
    return frames.reshape(len(frames), -1).astype(np.float32)


def _blink(pair: Pair) -> Symptom | None:
    """The error of whole frames rises to three times its low, and falls back or ends there."""
    errors = pair.profile.means[FRAMES]
    high = errors > max(3 * errors.min(), errors.min() + np.ptp(errors) / 4)
    starts = (np.flatnonzero(high[1:] & ~high[:-1]) + 1).tolist()
    if not starts or high[starts[0] :].all():
        return None
    frames = f"{'frames' if len(starts) > 1 else 'frame'} {listed(starts, 6)}"
    spans = pair.seams.frames
    if spans:
        at_boundaries = all(high[max(first - 1, 0) : last + 1].any() for first, last in spans)
    else:
        at_boundaries = len(starts) > 2 and len(set(np.diff(starts))) == 1
    if at_boundaries:
        return Symptom("blink", f"a blink at each chunk boundary, starting at {frames}")
    return Symptom("blink", f"a blink at {frames}")


def _clamp(pair: Pair) -> Symptom | None:
    oneshot, tiled = _Extremes.of(pair.oneshot), _Extremes.of(pair.tiled)
    for name, clamped, free in (("one-shot", oneshot, tiled), ("tiled", tiled, oneshot)):
        bounds = []
        if free.low < clamped.low and _stops_at(clamped.values, free.values, clamped.low, np.less):
            bounds.append(f"below {clamped.low:.3g}")
        if free.high > clamped.high and _stops_at(
            clamped.values, free.values, clamped.high, np.greater
        ):
            bounds.append(f"above {clamped.high:.3g}")
        if bounds:
            text = f"a clamp that only the {name} path applies, to values {' and '.join(bounds)}"
            return Symptom("clamp", text)
    return None


@dataclass(frozen=True)
class _Extremes:
    values: Array
    low: float
    high: float

    @classmethod
    def of(cls, values: Array) -> _Extremes:
        return cls(values, float(values.min()), float(values.max()))


def _stops_at(clamped: Array, free: Array, bound: float, beyond: np.ufunc) -> bool:
    """Whether values pile up on the extreme of `clamped`, where `free` goes beyond that."""
    planes = list(np.ndindex(free.shape[:ROWS]))
    outside = stopped = 0
    different: set[float] = set()
    for plane in planes:
        is_outside = beyond(free[plane], bound)
        cut_off = free[plane][is_outside & (clamped[plane] == bound)]
        outside += int(np.count_nonzero(is_outside))
        stopped += len(cut_off)
        different.update(np.unique(cut_off)[:LEAST_CLAMPED].tolist())
    if stopped <= outside / 4:
        return False
    if not bound.is_integer() and len(different) < LEAST_CLAMPED:
        return False

    def count(value: float) -> int:
        return sum(int(np.count_nonzero(clamped[plane] == value)) for plane in planes)

    # In an enlarged picture every value is repeated, so compare with the next one inside.
    outermost = np.max if beyond is np.greater else np.min
    others = (clamped[plane][clamped[plane] != bound] for plane in planes)
    inside = [outermost(values) for values in others if values.size]
    return bool(inside) and count(bound) >= 2 * count(outermost(inside))
