"""Decoders and tilers for the demo lab: sound ones, then faulty ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

Decode = Callable[[Any], Any]

SCALE = 8
TILE = 8
HALO = 1


def smoothing_decoder() -> Decode:
    """Decodes (C, T, H, W). Each pixel reads its latent cell and the four around it."""

    def decode(latent: Any) -> Any:
        padded = np.pad(latent[:3], [(0, 0), (0, 0), (1, 1), (1, 1)])
        above, below = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]
        left, right = padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]
        smooth = latent[:3] / 4 + (above + below + left + right) / 16
        return smooth.repeat(SCALE, axis=-1).repeat(SCALE, axis=-2)

    return decode


def centring_decoder() -> Decode:
    """Decodes (C, H, W). As with GroupNorm, each tile comes out a little lighter or darker."""

    def decode(latent: Any) -> Any:
        centred = latent - latent.mean(axis=(-2, -1), keepdims=True) / 4
        return centred.repeat(SCALE, axis=-1).repeat(SCALE, axis=-2)

    return decode


def remembering_decoder() -> Decode:
    """Decodes (C, T, H, W). Each frame reads the one before it."""

    def decode(latent: Any) -> Any:
        mixed = latent[:3].copy()
        mixed[:, 1:] += latent[:3, :-1] / 4
        return mixed.repeat(SCALE, axis=-1).repeat(SCALE, axis=-2)

    return decode


def convolutional_decoder() -> Any:
    """Decodes (B, C, H, W) with three 3×3 convolutions, and so needs a halo of 3."""
    from torch import nn

    return nn.Sequential(
        nn.Conv2d(4, 8, 3, padding=1),
        nn.GELU(),
        nn.Conv2d(8, 8, 3, padding=1),
        nn.GELU(),
        nn.Conv2d(8, 3 * SCALE**2, 3, padding=1),
        nn.PixelShuffle(SCALE),
    )


def decode_tile(decode: Decode, latent: Any, top: int, left: int) -> Any:
    """Decode one square with a margin, and crop the margin off."""
    above, before = min(top, HALO), min(left, HALO)
    tile = decode(latent[..., top - above : top + TILE + HALO, left - before : left + TILE + HALO])
    return tile[..., above * SCALE :, before * SCALE :][..., : TILE * SCALE, : TILE * SCALE]


def squares(decode: Decode, latent: Any) -> Any:
    tops, lefts = (range(0, length, TILE) for length in latent.shape[-2:])
    return np.block([[decode_tile(decode, latent, t, left) for left in lefts] for t in tops])


def blended_bands(decode: Decode, latent: Any, ramp: bool = True) -> Any:
    """Bands of 16 rows that overlap by 4, where the later one fades in."""
    overlap = 4 * SCALE
    later = np.arange(overlap, dtype=np.float32)[:, None] / overlap if ramp else 1
    picture = decode(latent[:, :16])
    for top in range(12, latent.shape[1] - 4, 12):
        band = decode(latent[:, top : top + 16])
        band[:, :overlap] = picture[:, -overlap:] * (1 - later) + band[:, :overlap] * later
        picture = np.concatenate([picture[:, :-overlap], band], axis=1)
    return picture


class Done:
    """What a loop's `next` returns at the end."""


@dataclass
class Request:
    latent: Any
    strips: list[Any] = field(default_factory=list)


class StripLoop:
    """Decodes one row of squares per step."""

    def init(self, request: Any, model: Any, context: Any) -> Request:
        return Request(context.slots["denoise_out"])

    def next(self, state: Request) -> Any:
        top, (height, width) = len(state.strips) * TILE, state.latent.shape[-2:]

        def run(model: Any) -> Any:
            decode, lefts = model.component("vae").decode, range(0, width, TILE)
            return np.block([decode_tile(decode, state.latent, top, left) for left in lefts])

        return SimpleNamespace(run=run) if top < height else Done()

    def advance(self, state: Request, strip: Any) -> Request:
        state.strips.append(strip)
        return state

    def finalize(self, state: Request) -> Any:
        return SimpleNamespace(outputs={"video": np.concatenate(state.strips, axis=-2)})


def bands_without_a_ramp(decode: Decode, latent: Any) -> Any:
    """The PSNR hardly changes, and a line runs across the sky."""
    return blended_bands(decode, latent, ramp=False)


def squares_and_a_rest(decode: Decode, latent: Any) -> Any:
    """Takes it that there is a whole row of squares, and so raises on a low picture."""
    last = range(0, latent.shape[-2] - TILE + 1, TILE)[-1]
    return squares(decode, latent[..., : last + 2 * TILE, :])


_queue: list[Any] = []


def squares_from_one_queue(decode: Decode, latent: Any) -> Any:
    """Collects strips in a list that all threads share, which is right for one at a time."""
    _queue.clear()
    lefts = range(0, latent.shape[-1], TILE)
    for top in range(0, latent.shape[-2], TILE):
        strip = np.block([decode_tile(decode, latent, top, left) for left in lefts])
        _queue.append(strip)
    return np.concatenate(_queue, axis=-2)
