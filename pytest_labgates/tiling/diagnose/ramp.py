"""Tell a tiler's fault from tiles that are too small, by joining them again with a plain ramp."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from pytest_labgates.tiling.compare.judgement import Comparison, Reference
from pytest_labgates.tiling.compare.places import Seams
from pytest_labgates.tiling.diagnose.blends import shading_of
from pytest_labgates.tiling.diagnose.stand_in import StandIn
from pytest_labgates.tiling.runtime.axes import COLUMNS, ROWS, Shape
from pytest_labgates.tiling.runtime.decoder import Tiling
from pytest_labgates.tiling.runtime.pictures import Array

CLEARLY_BETTER = 0.7
"""The share of the tiler's worst figure under which a plain ramp counts as better."""

Stretches = Sequence[tuple[int, int]]


def ramp_advice(
    stand_in: StandIn, tiling: Tiling, latent: Array, reference: Reference, failed: Comparison
) -> str:
    """Tiles that do not overlap are widened by a quarter first."""
    stretches, widened = [], False
    for axis in (ROWS, COLUMNS):
        scale = stand_in.outer_scale.along(axis)
        tiles = shading_of(stand_in, tiling, latent.shape, axis).tiles
        cells = [((t.first - 1) // scale.input_step, scale.cells(t.last)) for t in tiles]
        if len(cells) > 1 and all(a[1] <= b[0] for a, b in itertools.pairwise(cells)):
            overlap = -(-cells[0][1] // 4)
            cells, widened = [(max(start - overlap, 0), stop) for start, stop in cells], True
        stretches.append(cells)
    picture = _ramped(stand_in, latent, stretches, failed.oneshot.shape)
    ramp = reference.compared(picture, Seams(failed.seams.spans))
    if ramp.passes and widened:
        return "A plain ramp over a quarter of each tile passes: overlap and fade them."
    if ramp.passes:
        return "A plain ramp over the same tiles passes, so the fault is in how they are joined."
    larger = "the tiles are too small for this decoder: use larger ones, or more overlap."
    if ramp.worst.share < CLEARLY_BETTER * failed.worst.share:
        return f"A plain ramp is better, with {ramp.worst.text}. So use one, and {larger}"
    return f"A plain ramp is no better, so the tiler is not at fault, and {larger}"


def _ramped(stand_in: StandIn, latent: Array, cells: Sequence[Stretches], shape: Shape) -> Array:
    """The picture from tiles that cover these stretches of rows and of columns."""
    sides = []
    for axis, stretches in zip((ROWS, COLUMNS), cells, strict=True):
        scale = stand_in.outer_scale.along(axis)
        given = [slice(scale.input_length(a), scale.input_length(b)) for a, b in stretches]
        made = [(scale.output_length(a), scale.output_length(b)) for a, b in stretches]
        sides.append([(given[n], slice(*made[n]), _ramp(made, n)) for n in range(len(made))])
    total, weights = np.zeros(shape, np.float32), np.zeros(shape[ROWS:], np.float32)
    for (rows, top, down), (columns, left, across) in itertools.product(*sides):
        values = stand_in.real.oneshot(latent[..., rows, columns]).values
        weight = np.outer(down, across)[: values.shape[ROWS], : values.shape[COLUMNS]]
        total[..., top, left] += weight * values
        weights[top, left] += weight
    return total / weights


def _ramp(stretches: Stretches, index: int) -> Array:
    """A tile's weights: up across what it shares with the one before, and down to the next."""
    start, stop = stretches[index]
    middles = np.arange(start, stop) + 0.5
    rise = stretches[index - 1][1] - start if index else 0
    fall = stop - stretches[index + 1][0] if index + 1 < len(stretches) else 0
    up, down = (middles - start) / max(rise, 0.5), (stop - middles) / max(fall, 0.5)
    weights: Array = np.minimum(up, 1) * np.minimum(down, 1)
    return weights
