"""What is measured of decoded samples, whichever decoder gave them: levels, and a FLAC's MD5."""

from __future__ import annotations

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import Header

MAX_CLIP_SAMPLES = 2**32
BLOCK_SAMPLES = 2**21
SILENCE_SPAN = 1e-3
"""Of full scale. Dither spans a tenth of this, and quiet speech over ten times as much."""
WINDOW_S = 1 / 32
"""Loudness is measured in windows of this length. A click reaches into two at most."""
CLIPPING_LEVEL, CLIPPING_SHARE = 0.99, 0.001
MAX_PEAK = 100
"""Times full scale. Floats overshoot a little, and 16-bit values stored as floats far more."""

SLACK_FRAMES = 3 * 1152
"""A lossy decoder drops its own delay, and frames that lean on bits from before the clip."""


def refuse_too_long(samples: int) -> None:
    if samples > MAX_CLIP_SAMPLES:
        raise ClipError("too_large", f"it has over {MAX_CLIP_SAMPLES:,} samples")


def full_scale(block: NDArray[Any]) -> float:
    return 1.0 if block.dtype.kind == "f" else 2.0 ** (8 * block.itemsize - 1)


def is_silent(loud_at: NDArray[np.float64], start: float, seconds: float) -> bool:
    """Whether a stretch has at most a click: two loud windows, and a quarter of its length."""
    first, stop = loud_at.searchsorted((start - WINDOW_S, start + seconds))
    return bool(stop - first <= min(2, seconds / WINDOW_S / 4))


class Meter:
    """Takes a clip's interleaved samples, a block at a time. Integers fill their whole width."""

    def __init__(self, header: Header) -> None:
        self.samples = self._clipped = 0
        self._header = header
        self._md5 = hashlib.md5(usedforsecurity=False) if header.md5 else None
        self._loud = [np.empty(0)]

    def add(self, block: NDArray[Any], samples_per_s: int) -> None:
        scale = full_scale(block)
        starts = np.arange(0, len(block), math.ceil(samples_per_s * WINDOW_S))
        lows = np.minimum.reduceat(block, starts).astype(float)
        highs = np.maximum.reduceat(block, starts)
        peak = max(-lows.min(), float(highs.max())) / scale
        if not math.isfinite(peak):
            index = int(np.argmin(np.isfinite(block)))
            raise ClipError("non_finite", f"sample {self.samples + index:,} is {block[index]}")
        if peak > MAX_PEAK:
            raise ClipError("out_of_range", f"its samples reach {peak:,.6g}, and full scale is 1")
        if peak >= CLIPPING_LEVEL:
            level = block.dtype.type(CLIPPING_LEVEL * scale)
            self._clipped += int(np.count_nonzero((block >= level) | (block <= -level)))
        is_loud = highs - lows > SILENCE_SPAN * scale
        self._loud.append((starts[is_loud] + self.samples) / samples_per_s)
        self.samples += len(block)
        if self._md5:
            self._md5.update(_as_stored(block, self._header.bits).data)

    def has_stated_md5(self) -> bool:
        return self._md5 is None or self._md5.digest() == self._header.md5

    def completed(self, rate: int, channels: int) -> Header:
        """The header, with the length and any trait that the samples show."""
        if not self.has_stated_md5():
            raise ClipError("md5_mismatch", "the samples do not have the MD5 that the FLAC states")
        header, frames, loud_at = self._header, self.samples // channels, np.concatenate(self._loud)
        trait = header.trait
        if is_silent(loud_at, 0, frames / rate) and trait != "zero_blocks":
            trait = "silence"
        elif self._clipped > CLIPPING_SHARE * self.samples and trait in (None, "streamed"):
            trait = "clipping"
        return Header(
            header.codec, rate, channels, frames, header.lossy, trait=trait, loud_at=loud_at
        )


def _as_stored(block: NDArray[Any], bits: int) -> NDArray[Any]:
    """FLAC hashes little-endian samples of their own width. Decoders scale them up."""
    width = -(-bits // 8)
    if bits == 8 * block.itemsize:
        return block.astype(block.dtype.newbyteorder("<"), copy=False)
    samples = (block >> (8 * block.itemsize - bits)).astype("<i4")
    return np.ascontiguousarray(samples.view(np.uint8).reshape(-1, 4)[:, :width])
