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
CLIPPING_LEVEL, CLIPPING_SHARE = 0.99, 0.001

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
        self.samples = 0
        self._header = header
        self._md5 = hashlib.md5(usedforsecurity=False) if header.md5 else None
        self._low, self._high, self._clipped = math.inf, -math.inf, 0

    def add(self, block: NDArray[Any]) -> None:
        scale = full_scale(block)
        low, high = float(np.minimum.reduce(block)), float(np.maximum.reduce(block))
        if not (math.isfinite(low) and math.isfinite(high)):
            index = int(np.argmin(np.isfinite(block)))
            raise ClipError("non_finite", f"sample {self.samples + index:,} is {block[index]}")
        if max(-low, high) >= CLIPPING_LEVEL * scale:
            level = block.dtype.type(CLIPPING_LEVEL * scale)
            self._clipped += int(np.count_nonzero((block >= level) | (block <= -level)))
        self._low, self._high = min(self._low, low / scale), max(self._high, high / scale)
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
        trait = self._trait() or header.trait
        return Header(header.codec, rate, channels, frames, header.lossy, trait=trait)

    def _trait(self) -> str | None:
        if self._high - self._low <= SILENCE_SPAN:
            return "silence"
        return "clipping" if self._clipped > CLIPPING_SHARE * self.samples else None


def _as_stored(block: NDArray[Any], bits: int) -> NDArray[Any]:
    """FLAC hashes little-endian samples of their own width. Decoders scale them up."""
    width = -(-bits // 8)
    if bits == 8 * block.itemsize:
        return block.astype(block.dtype.newbyteorder("<"), copy=False)
    samples = (block >> (8 * block.itemsize - bits)).astype("<i4")
    return np.ascontiguousarray(samples.view(np.uint8).reshape(-1, 4)[:, :width])
