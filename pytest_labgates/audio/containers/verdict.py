"""What one clip's bytes hold, or why they are bad, at each depth of checking."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.check import check_container
from pytest_labgates.audio.containers.header import Data, Header

Depth = Literal["headers", "checksums", "decode"]
Decoder = Literal["soundfile", "ffmpeg"]


def judge(clip: Data, depth: Depth, decoder: Decoder, tick: Callable[[], None]) -> Header:
    """The clip's header with its length, or a ClipError. `tick` precedes each call of a decoder."""
    if depth == "decode":
        return _decode(clip[:], tick)
    whole = depth == "checksums"
    data = clip[:] if whole else clip
    header = check_container(data, whole)
    if header.frames is not None:
        return header
    from pytest_labgates.audio.containers import waveform

    content = data[:]
    tick()
    return waveform.describe(content, header)


def _decode(data: bytes, tick: Callable[[], None]) -> Header:
    """An MD5 that matches proves a FLAC's samples, so its frames are walked only to explain."""
    from pytest_labgates.audio.containers import waveform

    header = check_container(data, whole=False)
    if header.codec in ("FLAC", "MP3") and not header.md5:
        header = check_container(data, whole=True)
    tick()
    try:
        return waveform.decode(data, header, tick)
    except ClipError:
        check_container(data, whole=True)
        raise
