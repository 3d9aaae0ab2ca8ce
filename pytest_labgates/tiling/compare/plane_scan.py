"""The one pass over two planes that gathers every statistic of their difference."""

from __future__ import annotations

import numpy as np

from pytest_labgates.core.processes.jit import jit
from pytest_labgates.tiling.runtime.pictures import Array


@jit
def scan_plane(
    tiled: Array,
    oneshot: Array,
    tiled_bits: Array,
    oneshot_bits: Array,
    row_peaks: Array,
    band_peaks: Array,
    columns: Array,
) -> int:
    """Count the values whose bits differ, and fill in the rest.

    `row_peaks` gets each row's largest error, and `band_peaks` is raised to each column's largest
    within each band of rows. Both hold the bits of a float32, which order as the floats do, with
    NaN on top. The four rows of `columns` gather the error, its square, and the one-shot's least
    and greatest value. So no loop reduces floats, and the compiler is free to vectorise.
    """
    height, width = tiled.shape
    total, squares, least, greatest = columns[0], columns[1], columns[2], columns[3]
    differing = 0
    for row in range(height):
        band = band_peaks[row * len(band_peaks) // height]
        left, right = tiled[row], oneshot[row]
        left_bits, right_bits = tiled_bits[row], oneshot_bits[row]
        peak, count = np.int32(0), np.int32(0)
        for column in range(width):
            value = right[column]
            error = left[column] - value
            size = np.float32(abs(error)).view(np.int32)
            peak = max(peak, size)
            count = np.int32(count + np.int32(left_bits[column] != right_bits[column]))
            # One statement, so that every load precedes every store: it halves the time.
            total[column], squares[column], least[column], greatest[column], band[column] = (
                total[column] + error,
                squares[column] + error * error,
                min(least[column], value),
                max(greatest[column], value),
                max(band[column], size),
            )
        row_peaks[row] = peak
        differing += int(count)
    return differing
