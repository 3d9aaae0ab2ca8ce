"""Plant typical tiling faults in a picture that passed, to see what its tolerance would miss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pytest_labgates.core.declaration.rules import NonNegative
from pytest_labgates.tiling.compare.difference import Difference, psnr_db, tolerates
from pytest_labgates.tiling.compare.places import Seams
from pytest_labgates.tiling.runtime.pictures import Array
from pytest_labgates.tiling.settings import Settings

Fault = Literal["doubled_seam_row", "tinted_tile", "blank_tile"]

TINT = 0.02
"""As a share of the picture's range: five levels of 255, which shows on a flat sky."""


@dataclass(frozen=True)
class PlantedFault:
    """The figures that the picture would have had with this fault."""

    fault: Fault
    max_abs_error: NonNegative
    psnr_db: float | None
    caught: bool


def plant_faults(
    tiled: Array, oneshot: Array, difference: Difference, seams: Seams, settings: Settings
) -> list[PlantedFault]:
    """Each is planted at the first seam or in the first tile. Without seams, at the middle."""
    height, width = tiled.shape[-2:]
    row = sum(seams.rows[0]) // 2 if seams.rows else height // 2
    column = sum(seams.columns[0]) // 2 if seams.columns else width // 2
    tile_height = height if seams.columns and not seams.rows else max(row, 1)
    tile_width = width if seams.rows and not seams.columns else max(column, 1)
    tile = np.s_[:tile_height, :tile_width]
    tint = TINT * difference.value_range
    tint_is_a_seam = settings.mode == "blended" and settings.max_seam_pct < 100 * TINT

    def planted(
        name: Fault, area: tuple[slice, slice], fill: Callable[[Array], Array]
    ) -> PlantedFault:
        peak, squares = difference.max_abs_error, difference.squares
        for plane in np.ndindex(tiled.shape[:-2]):
            right = np.asarray(oneshot[plane][area], np.result_type(oneshot.dtype, np.float32))
            before, after = tiled[plane][area] - right, fill(tiled[plane]) - right
            peak = max(peak, float(after.max()), -float(after.min()))
            squares += float(np.vdot(after, after)) - float(np.vdot(before, before))
        psnr = psnr_db(difference.value_range, squares / tiled.size)
        caught = not tolerates(settings, peak, psnr)
        return PlantedFault(name, peak, psnr, caught or (name == "tinted_tile" and tint_is_a_seam))

    return [
        planted("doubled_seam_row", np.s_[row : row + 1, :], lambda plane: plane[row - 1]),
        planted("tinted_tile", tile, lambda plane: plane[tile] + tint),
        planted("blank_tile", tile, lambda plane: np.zeros(1, np.float32)),
    ]
