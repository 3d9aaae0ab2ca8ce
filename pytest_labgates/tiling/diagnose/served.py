"""The few other latents on which a tiler can go wrong although it is right on the subject's.

Each latent is a list of the shapes that would do, the cheapest first: the decoder may refuse some.
Their sizes are shares of the subject's picture, which bounds what parity costs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from pytest_labgates.tiling.diagnose.survey import SLIM, Cut, Survey
from pytest_labgates.tiling.runtime.axes import BATCH, CHANNELS, FRAMES, Shape, resized
from pytest_labgates.tiling.runtime.pictures import Array, random_latent

JOINT_SHARE = 2
"""Of the latent that is cut along every axis at once. Past it, each new axis gets its own."""
ITEM_SHARE = 0.25
"""Of each item of the batch."""


def other_sizes(survey: Survey) -> list[list[Shape]]:
    """Latents with a short last tile along each axis that the tiler can cut."""
    own = [cut for cut in survey.cuts if cut.axis in survey.configured.cut_axes]
    new = [cut for cut in survey.cuts if cut not in own]
    most, axes = JOINT_SHARE * survey.pixels(survey.shape), [cut.axis for cut in survey.cuts]
    shapes = _ragged(survey, own, new) if new else []
    if joint := [one for one in shapes if survey.pixels(one) <= most and survey.is_cut(one, axes)]:
        not_slim = resized(survey.shape, {axis: joint[0][axis] for axis in axes})
        whole_tiles = {cut.axis: cut.tile + cut.stride for cut in new}
        return [[*joint, not_slim, survey.with_cells(survey.shape, whole_tiles)]]
    latents = [_along(survey, cut, 1 / len(new)) for cut in new]
    if not all(cut.is_ragged(survey.own_cells(cut.axis)) for cut in own):
        shapes, axes = _ragged(survey, own, []), [cut.axis for cut in own]
        not_slim = resized(survey.shape, {BATCH: 1} | {axis: shapes[-1][axis] for axis in axes})
        latents.insert(0, [*(one for one in shapes if survey.is_cut(one, axes)), not_slim])
    return latents


def batch_of_two(survey: Survey) -> list[Shape]:
    """Nothing if the subject's latent has no batch, or already has several items."""
    if "B" not in survey.stand_in.real.layout.given or survey.shape[BATCH] > 1:
        return []
    shapes = []
    for cut in survey.cuts:
        cells = min(cut.tile + cut.stride, survey.own_cells(cut.axis))
        if survey.is_cut(shape := _slim(survey, {cut.axis: cells}, ITEM_SHARE), [cut.axis]):
            shapes.append(shape)
    return [resized(shape, {BATCH: 2}) for shape in (*shapes[:1], survey.shape)]


def _ragged(survey: Survey, own: Sequence[Cut], new: Sequence[Cut]) -> list[Shape]:
    """A tile and a part along the axes that the subject's latent cuts, and two along the others.

    The last choice is longer than the subject's, for a tiler that cuts only past a threshold.
    """
    choices = [
        {cut.axis: cut.ragged_from(cut.tile + cut.stride // 2) for cut in own},
        {cut.axis: cut.ragged_from(cut.tile + cut.stride // 4) for cut in own},
        {cut.axis: cut.ragged_from(survey.own_cells(cut.axis) + cut.stride // 2) for cut in own},
    ]
    longer = {cut.axis: _two_tiles_and_a_part(cut) for cut in new}
    return [_slim(survey, cells | longer, 1 if new else 0.5) for cells in choices]


def _along(survey: Survey, cut: Cut, share: float) -> list[Shape]:
    """Two tiles and a part along one axis, or as many more as the tiler needs before it cuts."""
    cells = _two_tiles_and_a_part(cut)
    while (shape := _slim(survey, {cut.axis: cells}, share))[cut.axis] < cut.long[cut.axis]:
        if survey.is_cut(shape, [cut.axis]):
            whole_tiles = cells - (cells - cut.tile) % cut.stride
            return [shape, survey.with_cells(survey.shape, {cut.axis: whole_tiles})]
        cells = cut.ragged_from(cells + max(cut.stride, cells // 2))
    return [resized(cut.long, {BATCH: 1})]


def _two_tiles_and_a_part(cut: Cut) -> int:
    return cut.ragged_from(cut.tile + cut.stride + cut.stride // 4)


def _slim(survey: Survey, cells: Mapping[int, int], share: float) -> Shape:
    """One item of these lengths. Its other axes are left uncut, and shrink to fit the share.

    Frames go first, since a narrow picture changes what a decoder's tiles look like.
    """
    strides = {cut.axis: cut.stride for cut in survey.cuts}
    others = {axis: survey.own_cells(axis) for axis in survey.axes if axis not in cells}
    others = {axis: min(own, strides.get(axis, own)) for axis, own in others.items()}
    while True:
        shape = survey.with_cells(resized(survey.shape, {BATCH: 1}), {**others, **cells})
        wide = [axis for axis in others if others[axis] > SLIM]
        if not wide or survey.pixels(shape) <= share * survey.pixels(survey.shape):
            return shape
        axis = FRAMES if FRAMES in wide else max(wide, key=others.__getitem__)
        others[axis] = others[axis] * 3 // 4


def latent_like(latent: Array, shape: Shape, keep_content: bool = False) -> Array:
    """The latent cropped or mirrored to a shape, or else noise with its channels' mean and spread.

    Noise shows a misplaced tile best. Only real content says what a person would see.
    """
    growth = [max(new - old, 0) for old, new in zip(latent.shape, shape, strict=True)]
    if keep_content and all(latent.shape[axis] > 1 for axis in np.flatnonzero(growth[1:]) + 1):
        mirrored = np.pad(latent[:1], [(0, 0), *((0, more) for more in growth[1:])], "reflect")
        item = mirrored[tuple(map(slice, (1, *shape[1:])))]
        return np.concatenate([item, item[..., ::-1, ::-1]][: shape[BATCH]])
    others = tuple(axis for axis in range(5) if axis != CHANNELS)
    values = latent.astype(np.float32)
    noise = random_latent(shape, seed=1) * values.std(others, keepdims=True)
    like: Array = noise + values.mean(others, keepdims=True)
    return like
