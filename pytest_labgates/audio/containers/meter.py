"""What is measured of decoded samples, whichever decoder gave them: levels, and a FLAC's MD5."""

from __future__ import annotations

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import Header, Loudness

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


class Meter:
    """Takes a clip's interleaved samples, a block at a time. Integers fill their whole width."""

    def __init__(self, header: Header) -> None:
        self.samples = self._clipped = 0
        self._header = header
        self._md5 = hashlib.md5(usedforsecurity=False) if header.md5 else None
        self._is_loud = bytearray()
        self._window_s = WINDOW_S

    def add(self, block: NDArray[Any], samples_per_s: int) -> None:
        scale, window = full_scale(block), math.ceil(samples_per_s * WINDOW_S)
        begun = self.samples % window
        starts = np.arange(-begun, len(block), window)
        starts[0] = 0
        lows, highs = np.minimum.reduceat(block, starts), np.maximum.reduceat(block, starts)
        peak = max(-lows.item(lows.argmin()), highs.item(highs.argmax())) / scale
        if not math.isfinite(peak):
            index = int(np.argmin(np.isfinite(block)))
            raise ClipError("non_finite", f"sample {self.samples + index:,} is {block[index]}")
        if peak > MAX_PEAK:
            raise ClipError("out_of_range", f"its samples reach {peak:,.6g}, and full scale is 1")
        if peak >= CLIPPING_LEVEL:
            level = block.dtype.type(CLIPPING_LEVEL * scale)
            self._clipped += int(np.count_nonzero((block >= level) | (block <= -level)))
        is_loud = np.subtract(highs, lows, dtype=float) > SILENCE_SPAN * scale
        if begun:  # The block before ended inside this window.
            is_loud[0] |= bool(self._is_loud.pop())
        self._is_loud += is_loud.tobytes()
        self._window_s = window / samples_per_s
        self.samples += len(block)
        if self._md5:
            self._md5.update(_as_stored(block, self._header.bits).data)

    def has_stated_md5(self) -> bool:
        return self._md5 is None or self._md5.digest() == self._header.md5

    def completed(self, rate: int, channels: int) -> Header:
        """The header, with the length and any trait that the samples show."""
        if not self.has_stated_md5():
            raise ClipError("md5_mismatch", "the samples do not have the MD5 that the FLAC states")
        header, frames = self._header, self.samples // channels
        trait, loudness = header.trait, Loudness(bytes(self._is_loud), self._window_s)
        if loudness.is_silent(0, frames / rate) and trait != "zero_blocks":
            trait = "silence"
        elif self._clipped > CLIPPING_SHARE * self.samples and trait in (None, "streamed"):
            trait = "saturated" if 2 * self._clipped > self.samples else "clipping"
        return Header(
            header.codec, rate, channels, frames, header.lossy, trait=trait, loudness=loudness
        )


def _as_stored(block: NDArray[Any], bits: int) -> NDArray[Any]:
    """FLAC hashes little-endian samples of their own width. Decoders scale them up."""
    width = -(-bits // 8)
    if bits == 8 * block.itemsize:
        return block.astype(block.dtype.newbyteorder("<"), copy=False)
    samples = (block >> (8 * block.itemsize - bits)).astype("<i4")
    return np.ascontiguousarray(samples.view(np.uint8).reshape(-1, 4)[:, :width])
