"""The few other latents on which a tiler can go wrong although it is right on the subject's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from pytest_labgates.tiling.diagnose.survey import Cut, Survey
from pytest_labgates.tiling.runtime.axes import BATCH, CHANNELS, Shape, resized
from pytest_labgates.tiling.runtime.pictures import Array, random_latent


def shapes_to_try(survey: Survey) -> Iterator[list[Shape]]:
    """For each latent that is needed, the shapes that would do. The decoder may refuse some."""
    cuts, own = survey.cuts, {cut.axis: survey.own_cells(cut.axis) for cut in survey.cuts}

    def shapes(others: Mapping[int, int], *choices: Mapping[int, int]) -> list[Shape]:
        """The choices that the tiler cuts along each axis that they name, or else the last."""
        base = survey.with_cells(resized(survey.shape, {BATCH: 1}), others)
        runs = {survey.with_cells(base, cells): cells for cells in choices}
        found = [s for s in runs if not (r := survey.attempt(s)) or runs[s].keys() <= {*r.cut_axes}]
        return found or [survey.with_cells(base, {**own, **choices[-1]})]

    if not all(cut.is_ragged(own[cut.axis]) for cut in cuts):
        lengths = {cut.axis: _ragged_lengths(cut, own[cut.axis]) for cut in cuts}
        yield shapes({}, *({axis: ragged[n] for axis, ragged in lengths.items()} for n in range(3)))
    uncut = {cut.axis: min(cut.stride, own[cut.axis]) for cut in cuts}
    for cut in cuts:
        if cut.axis not in survey.configured.cut_axes:
            yield [_first_cut(survey, cut, survey.with_cells(survey.shape, uncut))]
    if cuts and "B" in survey.stand_in.real.layout.given and survey.shape[BATCH] == 1:
        one_tile, cut = {cut.axis: min(cut.tile, own[cut.axis]) for cut in cuts}, cuts[0]
        two_tiles = min(cut.tile + cut.stride, max(own[cut.axis], cut.tile + 1))
        found = shapes(one_tile, {cut.axis: two_tiles}, {cut.axis: own[cut.axis]})
        yield [resized(shape, {BATCH: 2}) for shape in found]


def _first_cut(survey: Survey, cut: Cut, small: Shape) -> Shape:
    """Two tiles along the axis, or as many more as the tiler needs before it starts to cut."""
    cells = cut.tile + cut.stride
    while (shape := survey.with_cells(small, {cut.axis: cells}))[cut.axis] < cut.long[cut.axis]:
        shape = resized(shape, {BATCH: 1})
        if not (run := survey.attempt(shape)) or cut.axis in run.cut_axes:
            return shape
        cells += max(cut.stride, cells // 2)
    return resized(cut.long, {BATCH: 1})


def _ragged_lengths(cut: Cut, own: int) -> list[int]:
    """Two lengths of a tile and a part, and one past the subject's, in case of a threshold."""

    def past(start: int, part: int) -> int:
        lengths = range(start + max(part, 1), start + 2 * cut.stride)
        return next(filter(cut.is_ragged, lengths), start + cut.stride)

    half = cut.stride // 2
    return [past(cut.tile, half), past(cut.tile, half // 2), past(max(own, cut.tile), half)]


def latent_like(latent: Array, shape: Shape, keep_content: bool) -> Array:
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
