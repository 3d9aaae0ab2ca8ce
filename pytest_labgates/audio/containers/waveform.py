"""Ask soundfile: open a clip, and decode it in blocks of a fixed size, whatever it claims."""

from __future__ import annotations

import hashlib
import io
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.check import UNKNOWN
from pytest_labgates.audio.containers.header import Header

MAX_CLIP_SAMPLES = 2**32
SILENCE_SPAN = 1e-4
CLIPPING_LEVEL, CLIPPING_SHARE = 0.99, 0.001

_BLOCK_SAMPLES = 2**21
_SLACK_FRAMES = 3 * 1152
"""A lossy decoder drops its own delay, and frames that lean on bits from before the clip."""
_SHRUNK = re.compile(r"(?:SSND|data|Data Size|riff) *: (\d+) \(should be (\d+)\)")
_READ_AS = {
    **dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16"), "int16"),
    **dict.fromkeys(("PCM_24", "PCM_32"), "int32"),
    "DOUBLE": "float64",
}
"""Integers are quickest, but floats that are read as integers come back as zeros."""
_FULL_SCALE = {"int16": 2.0**15, "int32": 2.0**31, "float32": 1.0, "float64": 1.0}


def describe(data: bytes, header: Header) -> Header:
    """`header`, completed by opening the clip."""
    with _open(data, header) as sound:
        return _completed(header, sound, sound.frames, header.warning)


def decode(data: bytes, header: Header, tick: Callable[[], None]) -> Header:
    """`header`, with what decoding every sample shows. `tick` is called before each block."""
    if (header.frames or 0) * header.channels > MAX_CLIP_SAMPLES:
        raise ClipError("too_large", f"it has over {MAX_CLIP_SAMPLES:,} samples")
    with _open(data, header) as sound:
        kind = _READ_AS.get(sound.subtype, "float32")
        levels, md5 = _Levels(_FULL_SCALE[kind]), hashlib.md5(usedforsecurity=False)
        in_place = header.pcm_at and kind == "int16" and sound.frames == header.frames
        for block in _stored(data, header) if in_place else _blocks(sound, kind, tick):
            levels.add(block)
            if header.md5:
                md5.update(_as_stored(block, header.bits).data)
        frames = levels.samples // sound.channels
        _check_length(frames, sound.frames, header)
        if header.md5 and md5.digest() != header.md5:
            raise ClipError("md5_mismatch", "the samples do not have the MD5 that the FLAC states")
        return _completed(header, sound, frames, levels.warning() or header.warning)


def _open(data: bytes, header: Header) -> soundfile.SoundFile:
    try:
        sound = soundfile.SoundFile(io.BytesIO(data))
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        if header is UNKNOWN:
            raise ClipError("corrupt", f"it begins {data[:8]!r} ({reason})") from None
        kind = f"{header.bits}-bit {header.codec}" if header.bits else header.codec
        raise ClipError("unloadable", f"soundfile cannot load this {kind} ({reason})") from None
    # libsndfile shrinks the length of a cut file, and says so only in its log.
    for stated, present in _SHRUNK.findall(sound.extra_info) if header is UNKNOWN else ():
        if int(stated) > int(present):
            sound.close()
            raise ClipError("truncated", f"the header promises {stated} bytes; {present} are there")
    return sound


def _completed(header: Header, sound: Any, frames: int, warning: str | None) -> Header:
    rate, channels = sound.samplerate, sound.channels
    return Header(header.codec, rate, channels, frames, header.lossy, warning=warning)


def _stored(data: bytes, header: Header) -> Iterator[NDArray[Any]]:
    """Once libsndfile has accepted a 16-bit WAV, all that it would do is copy these bytes."""
    samples = np.frombuffer(data, "<i2", (header.frames or 0) * header.channels, header.pcm_at)
    return (samples[at : at + _BLOCK_SAMPLES] for at in range(0, len(samples), _BLOCK_SAMPLES))


def _blocks(sound: Any, kind: str, tick: Callable[[], None]) -> Iterator[NDArray[Any]]:
    left = sound.frames
    buffer = np.empty((min(left, _BLOCK_SAMPLES // sound.channels), sound.channels), kind)
    while left:
        tick()
        wanted = buffer[:left]
        try:
            count = sound.buffer_read_into(wanted, kind)
        except soundfile.LibsndfileError as error:
            raise ClipError("corrupt", f"decoding fails ({error.error_string})") from None
        if count:
            yield wanted[:count].reshape(-1)
        left = left - count if count == len(wanted) else 0


def _check_length(decoded: int, stated: int, header: Header) -> None:
    """libsndfile only estimates the length of an MP3, and reads no further than its estimate."""
    if header.codec == "MP3":
        if decoded < (header.frames or 0) - _SLACK_FRAMES:
            detail = f"soundfile loads {decoded:,} of the MP3's {header.frames:,} samples"
            raise ClipError("unloadable", detail)
    elif decoded < stated - (_SLACK_FRAMES if header.lossy or header is UNKNOWN else 0):
        raise ClipError("truncated", f"{decoded:,} of {stated:,} samples decode")


def _as_stored(block: NDArray[Any], bits: int) -> NDArray[Any]:
    """FLAC hashes little-endian samples of their own width. libsndfile scales them up."""
    width = -(-bits // 8)
    if bits == 8 * block.itemsize:
        return block.astype(block.dtype.newbyteorder("<"), copy=False)
    samples = (block >> (8 * block.itemsize - bits)).astype("<i4")
    return np.ascontiguousarray(samples.view(np.uint8).reshape(-1, 4)[:, :width])


class _Levels:
    """The range of a clip's samples, and how many are at full scale."""

    def __init__(self, full_scale: float) -> None:
        self.samples = 0
        self._scale, self._low, self._high, self._clipped = full_scale, math.inf, -math.inf, 0

    def add(self, block: NDArray[Any]) -> None:
        low, high = float(np.minimum.reduce(block)), float(np.maximum.reduce(block))
        if not (math.isfinite(low) and math.isfinite(high)):
            index = int(np.argmin(np.isfinite(block)))
            raise ClipError("non_finite", f"sample {self.samples + index:,} is {block[index]}")
        if max(-low, high) >= CLIPPING_LEVEL * self._scale:
            level = block.dtype.type(CLIPPING_LEVEL * self._scale)
            self._clipped += int(np.count_nonzero((block >= level) | (block <= -level)))
        self._low, self._high = min(self._low, low), max(self._high, high)
        self.samples += len(block)

    def warning(self) -> str | None:
        if self._high - self._low <= SILENCE_SPAN * self._scale:
            return "silence"
        return "clipping" if self._clipped > CLIPPING_SHARE * self.samples else None
