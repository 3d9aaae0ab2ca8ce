"""How much a person would see of a difference: a line, another tint, lost detail or a speck.

Each measure is taken in windows of 32 pixels that overlap by half, and the worst window counts.
Pictures are finite and BCTHW. Each measure needs memory for a few frames.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pytest_labgates.tiling.runtime.axes import BATCH, COLUMNS, FRAMES, ROWS, Shape
from pytest_labgates.tiling.runtime.pictures import Array, Seams

STEP = 16
"""The pixels from one window to the next."""
MASKING = 0.5
"""The share of the picture's own change, across a distance or in time, that hides an error's."""
EDGE_REACH = 3
"""The pixels on each side of a line in which an edge of the picture hides it."""
OFF_A_CUT = 0.5
"""What a line counts for where no tile ends. Such lines are short, and follow the picture's."""
PATCH_DISTANCES = (2, 4, 8)
"""How many windows apart two tints are compared."""
EVEN_TINT = 0.2
"""What a tint counts for where no neighbour shows it up."""
SSIM_FLOOR = 0.03**2
"""SSIM's constant C2."""

_XYZ_OF_SRGB = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)


@dataclass(frozen=True)
class Display:
    """The values that a screen shows as black and white."""

    black: float
    white: float

    @classmethod
    def of(cls, picture: Array) -> Display:
        """A usual range that the picture fills by a third, or else the picture's own.

        Both go by its middle 80%, so that a highlight stretches nothing.
        """
        if picture.dtype == np.uint8:
            return cls(0, 255)
        low, high = np.quantile(sample_of(picture), [0.1, 0.9], method="nearest").tolist()
        margin = (high - low) / 8
        for black, white in ((0, 1), (-1, 1), (0, 255)):
            slack = (white - black) / 10
            fits = black - slack <= low and high <= white + slack
            if fits and high - low + 2 * margin > (white - black) / 3:
                return cls(black, white)
        if not margin:
            low, high = float(picture.min()), float(picture.max())
        return cls(low - margin, high + margin if high > low else low + 1)

    def shown(self, values: Array) -> Array:
        shown: Array = (values.astype(np.float32) - self.black) / (self.white - self.black)
        return shown


@dataclass(frozen=True, order=True)
class Spot:
    """The worst window of a measure. A line lies across `axis`, just before `index`."""

    size: float
    index: Shape
    axis: int = ROWS


def sample_of(picture: Array) -> Array:
    """Up to 64 rows and columns of each frame."""
    row_step, column_step = (-(-length // 64) for length in picture.shape[ROWS:])
    return picture[..., ::row_step, ::column_step].astype(np.float32)


def worst_line(tiled: Array, oneshot: Array, display: Display, seams: Seams) -> Spot:
    """The largest step of the error between two rows, columns or frames, in percent of the display.

    A step is averaged with its sign along the line: noise cancels, and a seam does not. A tile may
    draw an edge of the picture a little differently, which nobody sees. So a step counts only by
    what it exceeds the picture's own, except at a cut.
    """
    worst = Spot(0, (0,) * 5)
    before = None
    for (item, frame), given, right in _frames(tiled, oneshot, display):
        both = np.stack([given - right, right])
        by_row, by_column = _windows(both, -1), _windows(both, -2)
        for axis, lines in ((ROWS, by_row), (COLUMNS, by_column.swapaxes(-1, -2))):
            if lines.shape[-2] > 1:
                sizes = _unmasked(np.diff(lines, axis=-2), seams, axis)
                size, (channel, line, window) = _largest(sizes)
                along = _middle(window, oneshot.shape[ROWS + COLUMNS - axis])
                pixel = (line + 1, along) if axis == ROWS else (along, line + 1)
                worst = max(worst, Spot(100 * size, (item, channel, frame, *pixel), axis))
        squares = _windows(by_row, -2)
        if frame:
            steps, motion = np.abs(squares - before)
            if frame not in seams.near_cuts(FRAMES):
                steps -= MASKING * np.maximum(motion, np.median(motion))
            worst = max(worst, _spot(100 * steps, item, frame, oneshot.shape, FRAMES))
        before = squares
    return worst


def _unmasked(both: Array, seams: Seams, axis: int) -> Array:
    """`both` holds the steps of the error, and of the picture. A smooth slope hides nothing."""
    padded = np.pad(both, [(0, 0), (0, 0), (EDGE_REACH,) * 2, (0, 0)], "edge")
    errors, nearby = np.moveaxis(sliding_window_view(padded, 2 * EDGE_REACH + 1, axis=2), -1, 1)
    steps = np.abs(both[0])
    excess = steps - np.ptp(nearby, axis=0)
    if seams.spans:
        is_cut = np.isin(np.arange(steps.shape[1]) + 1, seams.near_cuts(axis))
        sizes = np.where(is_cut[:, None], steps, OFF_A_CUT * excess)
    else:  # Any line may be a cut, where the error steps and stays.
        lasting = np.minimum(steps, np.abs(errors.sum(axis=0)))
        sizes = np.maximum(excess, lasting - 2 * np.ptp(np.delete(nearby, EDGE_REACH, 0), axis=0))
    return np.asarray(sizes)


def worst_tint(tiled: Array, oneshot: Array, display: Display) -> Spot:
    """The largest colour difference ΔE94 that stands out: against a neighbour, or over a frame."""
    spots = []
    for (item, frame), given, right in _frames(tiled, oneshot, display):
        colours = _lab(_squares(right))
        shifts = _weighted(_lab(_squares(given)) - colours, colours)
        whole = _norm(shifts.mean(axis=(-2, -1), keepdims=True))
        sizes = np.maximum(EVEN_TINT * _norm(shifts), whole)
        texture = 100 * np.sqrt(np.maximum(_squares(right**2) - _squares(right) ** 2, 0))
        texture = texture.reshape(len(sizes), -1, *sizes.shape[1:]).mean(axis=1)
        for distance in PATCH_DISTANCES:
            for near, far in (
                (np.s_[..., :-distance], np.s_[..., distance:]),
                (np.s_[..., :-distance, :], np.s_[..., distance:, :]),
            ):
                own = _apart(colours[far] - colours[near]) + np.maximum(texture[near], texture[far])
                excess = _norm(np.maximum(_apart(shifts[far] - shifts[near]) - MASKING * own, 0))
                is_far = _norm(shifts[far]) > _norm(shifts[near])
                np.maximum(sizes[far], excess * is_far, out=sizes[far])
                np.maximum(sizes[near], excess * ~is_far, out=sizes[near])
        spots.append(_spot(sizes, item, frame, oneshot.shape))
    return max(spots)


def _lab(frame: Array) -> Array:
    """CIELAB, as (3, pictures, rows, columns). Three channels are sRGB, and any others greys."""
    rgb = frame[:, None] if len(frame) == 3 else np.stack([frame] * 3)
    # The linear parts of both curves carry on below black, where a latent's values may lie.
    light = np.where(rgb > 0.04045, (np.abs(rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = np.tensordot(_XYZ_OF_SRGB / _XYZ_OF_SRGB.sum(axis=1, keepdims=True), light, 1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def _weighted(shifts: Array, colours: Array) -> Array:
    """By CIE94, a shift of chroma or of hue shows the less, the stronger the colour is."""
    chroma = _norm(colours[1:])
    outward = colours[1:] / np.maximum(chroma, 1e-9)
    of_chroma = (shifts[1:] * outward).sum(axis=0) * outward
    of_colour = of_chroma / (1 + 0.045 * chroma) + (shifts[1:] - of_chroma) / (1 + 0.015 * chroma)
    return np.concatenate([shifts[:1], of_colour])


def _apart(differences: Array) -> Array:
    """In lightness, and in colour. Neither hides the other."""
    return np.stack([np.abs(differences[0]), _norm(differences[1:])])


def _norm(vectors: Array) -> Array:
    lengths: Array = np.sqrt((vectors**2).sum(axis=0))
    return lengths


def worst_detail(tiled: Array, oneshot: Array, display: Display) -> tuple[Spot, Spot]:
    """From squares of 8×8 pixels, in percent: the most detail that is lost, and the worst speck.

    The first is the loss of SSIM's terms for contrast and structure. A speck is too small to move
    a window's mean: it is one square's spread of the error, less the picture's own around it.
    """
    spots, specks = [], []
    for (item, frame), given, right in _frames(tiled, oneshot, display):
        if len(right) == 3:
            given, right = given.mean(axis=0, keepdims=True), right.mean(axis=0, keepdims=True)
        planes = np.stack([given, right, given - right])
        variances = _squares(planes**2, 4) - _squares(planes, 4) ** 2
        losses = variances[2] / (np.abs(variances[0] + variances[1]) + SSIM_FLOOR)
        sizes = 100 * _squares(losses.mean(axis=0, keepdims=True), STEP // 4)
        spots.append(_spot(sizes, item, frame, oneshot.shape))
        own, error = np.sqrt(np.maximum(variances[1:], 0))
        padded = np.pad(own, [(0, 0), (1, 1), (1, 1)], "edge")
        around = sliding_window_view(padded, own.shape).max(axis=(0, 1, 2))
        size, (channel, row, column) = _largest(error - around)
        specks.append(Spot(100 * size, (item, channel, frame, 4 * row, 4 * column)))
    return max(spots), max(specks)


def _frames(
    tiled: Array, oneshot: Array, display: Display
) -> Iterator[tuple[tuple[int, ...], Array, Array]]:
    """Each item and frame, with both its pictures as CHW, from 0 for black to 1 for white."""
    for item, frame in np.ndindex(oneshot.shape[BATCH], oneshot.shape[FRAMES]):
        given, right = (display.shown(one[item, :, frame]) for one in (tiled, oneshot))
        yield (item, frame), given, right


def _windows(values: Array, axis: int, step: int = STEP) -> Array:
    """The means of runs of two steps along an axis. The last run takes in what is left over."""
    lines = np.moveaxis(values, axis, -1)
    steps = max(lines.shape[-1] // step, 1)
    step = min(step, lines.shape[-1])
    sums = np.einsum("...k->...", lines[..., : steps * step].reshape(*lines.shape[:-1], -1, step))
    sums[..., -1] += lines[..., steps * step :].sum(axis=-1)
    counts = np.diff(np.arange(steps) * step, append=lines.shape[-1]).astype(np.float32)
    if steps > 1:
        sums, counts = sums[..., 1:] + sums[..., :-1], counts[1:] + counts[:-1]
    means: Array = np.moveaxis(sums / counts, -1, axis)
    return means


def _squares(values: Array, step: int = STEP) -> Array:
    return _windows(_windows(values, -2, step), -1, step)


def _largest(sizes: Array) -> tuple[float, Shape]:
    index = np.unravel_index(sizes.argmax(), sizes.shape)
    return max(float(sizes[index]), 0), tuple(map(int, index))


def _middle(window: int, length: int) -> int:
    return min((window + 1) * STEP, length - 1) if length >= 2 * STEP else length // 2


def _spot(sizes: Array, item: int, frame: int, shape: Shape, axis: int = ROWS) -> Spot:
    size, (channel, row, column) = _largest(sizes)
    pixel = _middle(row, shape[ROWS]), _middle(column, shape[COLUMNS])
    return Spot(size, (item, channel, frame, *pixel), axis)
