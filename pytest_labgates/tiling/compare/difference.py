"""Compare two pictures of one shape, a plane at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pytest_labgates.tiling.runtime.pictures import Array

MAP_CELLS = 48
"""The most rows and columns of an error map."""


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
