"""Name what kind of error a tiled picture has. Each name comes from a test of its own."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from pytest_labgates.core.text import counted, listed
from pytest_labgates.tiling.compare.difference import Difference, compare
from pytest_labgates.tiling.compare.places import Seams
from pytest_labgates.tiling.compare.visibility import sample_of
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, BATCH, COLUMNS, FRAMES, ROWS
from pytest_labgates.tiling.runtime.pictures import Array

MAX_LAG = 16
"""In frames."""
LEAST_CLAMPED = 4
"""How many different values must stop at a limit, to rule out chance."""


@dataclass(frozen=True)
class Pair:
    """Two BCTHW pictures of one shape. Each fact about them is worked out when first asked for."""

    tiled: Array
    oneshot: Array
    seams: Seams

    @functools.cached_property
    def difference(self) -> Difference:
        return compare(self.tiled, self.oneshot)

    @functools.cached_property
    def means(self) -> dict[int, Array]:
        """For each of rows, columns and frames, the mean absolute error at each position."""
        shape = self.oneshot.shape
        sums = {axis: np.zeros(shape[axis]) for axis in AXIS_NAMES}
        real = np.result_type(self.oneshot.dtype, np.float32)
        for plane in np.ndindex(shape[:ROWS]):
            error = np.abs(np.subtract(self.tiled[plane], self.oneshot[plane], dtype=real))
            column_sums = error.sum(axis=0)
            sums[ROWS] += np.einsum("rc->r", error)
            sums[COLUMNS] += column_sums
            sums[FRAMES][plane[FRAMES]] += column_sums.sum()
        return {axis: total * len(total) / self.oneshot.size for axis, total in sums.items()}

    @functools.cached_property
    def in_time(self) -> str | None:
        """What the error is, if it belongs to some frames and not to others."""
        return _lag(self) or _blink(self)

    @functools.cached_property
    def clamp(self) -> str | None:
        tiled, oneshot = self.tiled, self.oneshot
        return _clamp("one-shot", oneshot, tiled) or _clamp("tiled", tiled, oneshot)

    def symptoms(self) -> list[str]:
        found = (self.clamp, self.in_time or _seams(self), _colour_shift(self))
        return [symptom for symptom in found if symptom]

    def axis_at_fault(self) -> int:
        """Of the axes that were cut, the one along which the error is least even."""
        cut = list(self.seams.spans) or [ROWS]
        if self.in_time and FRAMES in cut:
            return FRAMES
        return max(cut, key=lambda axis: self.means[axis].max() / (self.means[axis].mean() or 1))


def _seams(pair: Pair) -> str | None:
    """The seams on which the error is at least twice what it is where it is low."""
    places = []
    for axis in (ROWS, COLUMNS):
        means = pair.means[axis]
        low = np.quantile(means, 0.25)
        spans = pair.seams.along(axis)
        if firsts := [a for a, b in spans if means[a - 1 : b + 1].max() > 2 * low]:
            places.append(f"{AXIS_NAMES[axis]}{'s' * (len(firsts) > 1)} {listed(firsts, 4)}")
    return f"a seam at {' and at '.join(places)}" if places else None


def _colour_shift(pair: Pair) -> str | None:
    """One offset for each channel accounts for half of the squared error."""
    difference = pair.difference
    biases = difference.plane_biases.mean(axis=(BATCH, FRAMES))
    if np.mean(biases**2) < difference.squares / difference.size / 2 or not biases.any():
        return None
    shifted = np.flatnonzero(np.abs(biases) >= np.abs(biases).max() / 2)
    sizes = listed((f"{biases[channel]:+.3g} in channel {channel}" for channel in shifted), 4)
    return f"a colour shift of {sizes}"


def _lag(pair: Pair) -> str | None:
    """Most wrong frames are right frames from a little earlier or later."""
    samples = (np.moveaxis(sample_of(video), FRAMES, 0) for video in (pair.tiled, pair.oneshot))
    tiled, oneshot = (frames.reshape(len(frames), -1) for frames in samples)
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
    return f"a lag of {frames} {side} the one-shot video, from frame {wrong[0]}"


def _blink(pair: Pair) -> str | None:
    """The error of some frames is three times its low. Those are few, or come and go."""
    errors = pair.means[FRAMES]
    high = errors > max(3 * errors.min(), errors.min() + np.ptp(errors) / 4)
    starts = np.flatnonzero(np.diff(high, prepend=False) & high).tolist()
    if not starts or (len(starts) == 1 and high.mean() > 0.5 and not pair.seams.along(FRAMES)):
        return None
    return f"a blink at {'frames' if len(starts) > 1 else 'frame'} {listed(starts, 6)}"


def _clamp(path: str, clamped: Array, free: Array) -> str | None:
    """Many different values of the free picture stop at the other's extreme, on either side."""
    bounds = []
    for side, beyond in (("below", np.less), ("above", np.greater)):
        bound = clamped.min() if side == "below" else clamped.max()
        at_bound = clamped == bound
        if len(np.unique(free[at_bound & beyond(free, bound)])) >= LEAST_CLAMPED:
            # In an enlarged picture every value is repeated, so compare with the next one inside.
            gaps = np.abs(clamped[~at_bound].astype(np.float32) - bound)
            if at_bound.sum() >= 2 * np.sum(gaps == gaps.min(initial=np.inf)):
                bounds.append(f"{side} {bound:.3g}")
    values = " and ".join(bounds)
    return f"a clamp that only the {path} path applies, to values {values}" if bounds else None
