"""How two pictures differ, and what kind of error that is. Each kind has a test of its own."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from pytest_labgates.core.text import counted, listed
from pytest_labgates.tiling.compare.visibility import sample_of
from pytest_labgates.tiling.runtime.axes import AXIS_NAMES, BATCH, COLUMNS, FRAMES, ROWS
from pytest_labgates.tiling.runtime.pictures import Array, Seams

MAP_CELLS = 48
"""The most rows and columns of an error map."""

MAX_LAG = 16
"""In frames."""
LEAST_CLAMPED = 4
"""How many different values must stop at a limit, to rule out chance."""


@dataclass(frozen=True)
class Difference:
    """Tiled minus one-shot. A peak is the largest absolute error, and non-finite if a value is."""

    size: int
    differing: int
    squares: float
    value_range: float
    worst: tuple[int, ...]
    max_abs_error: float
    band_peaks: Array
    """For each of up to MAP_CELLS bands of rows, the peak of each column."""
    plane_biases: Array

    @property
    def finite(self) -> bool:
        return math.isfinite(self.max_abs_error + self.squares)

    @property
    def psnr_db(self) -> float | None:
        """None where there is no error, or no signal."""
        if not (0 < self.value_range < math.inf and 0 < self.squares < math.inf):
            return None
        return 20 * math.log10(self.value_range) - 10 * math.log10(self.squares / self.size)

    def error_map(self) -> list[list[float | None]]:
        width = self.band_peaks.shape[1]
        cells = min(width, MAP_CELLS)
        peaks = np.maximum.reduceat(self.band_peaks, np.arange(cells) * width // cells, axis=1)
        return [
            [float(f"{peak:.2g}") if math.isfinite(peak) else None for peak in row]
            for row in peaks.tolist()
        ]


def compare(tiled: Array, oneshot: Array) -> Difference:
    """Both have two axes or more, and are not empty. Needs memory for a few planes at most."""
    from pytest_labgates.tiling.compare.plane_scan import scan_plane

    if tiled.shape != oneshot.shape:
        raise ValueError(f"shapes {tiled.shape} and {oneshot.shape} cannot be compared")
    planes, (height, width) = oneshot.shape[:-2], oneshot.shape[-2:]
    real = np.result_type(tiled.dtype, oneshot.dtype, np.float32)
    bits = f"i{real.itemsize}"
    peaks = np.zeros(height, np.int32)
    band_peaks = np.zeros((min(height, MAP_CELLS), width), np.int32)
    plane_peaks, plane_sums = np.zeros(planes, np.int32), np.zeros(planes)
    columns = np.repeat(np.array([[0], [0], [np.inf], [-np.inf]], real), width, axis=1)
    differing, squares = 0, 0.0
    with np.errstate(all="ignore"):
        for plane in np.ndindex(planes):
            left, right = _dense(tiled[plane], real), _dense(oneshot[plane], real)
            columns[:2] = 0
            differing += scan_plane(
                left, right, left.view(bits), right.view(bits), peaks, band_peaks, columns
            )
            plane_peaks[plane] = peaks.max()
            plane_sums[plane] = columns[0].sum(dtype=np.float64)
            squares += float(columns[1].sum(dtype=np.float64))
        plane = np.unravel_index(plane_peaks.argmax(), planes)
        errors = np.abs(tiled[plane].astype(real) - oneshot[plane].astype(real))
    pixel = np.unravel_index(errors.argmax(), errors.shape)
    return Difference(
        size=oneshot.size,
        differing=differing,
        squares=squares,
        value_range=float(columns[3].max()) - float(columns[2].min()),
        worst=tuple(map(int, (*plane, *pixel))),
        max_abs_error=float(errors[pixel]),
        band_peaks=band_peaks.view(np.float32),
        plane_biases=plane_sums / (height * width),
    )


def _dense(plane: Array, dtype: np.dtype[np.generic]) -> Array:
    """Read-only whatever it came from, since numba would compile the kernel again for each kind."""
    dense = np.require(plane, dtype, ["C_CONTIGUOUS", "ALIGNED"]).view()
    dense.flags.writeable = False
    return dense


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
