"""What one clip's bytes hold, or why they are bad, at each depth of checking.

The decoders are imported only when a clip needs one, which most clips of a scan do not.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers import flac, mp3, ogg, pcm, wrappers
from pytest_labgates.audio.containers.header import (
    UNKNOWN,
    Data,
    Header,
    SoundfileLimitError,
    after_leading_tags,
)
from pytest_labgates.core.extras import require

Depth = Literal["headers", "checksums", "decode"]
Decoder = Literal["soundfile", "ffmpeg"]
Tick = Callable[[], None]

_FOREIGN = {
    b"#!AMR": "AMR",
    b"wvpk": "WavPack",
    b"0&\xb2u": "WMA",
    b"\xff\xf1": "AAC",
    b"\xff\xf9": "AAC",
}


def require_decoder(decoder: Decoder) -> None:
    """Say how to install the decoder, before any worker needs it."""
    if decoder == "ffmpeg":
        require("av", extra="ffmpeg")


def judge(clip: Data, depth: Depth, decoder: Decoder, tick: Tick, path: str = "") -> Header:
    """The clip's header with its length, or a ClipError. `tick` precedes each call of a decoder.

    `path` is the name of a clip that is a file of its own, which a loader opens by that name.
    """
    data = clip if depth == "headers" else clip[:]
    header = _header(data, depth != "headers", decoder)
    if header.padded_to and decoder == "soundfile" and not path.lower().endswith(".mp3"):
        detail = "zeros precede the MP3, so soundfile loads it only from a file named .mp3"
        raise ClipError("unloadable", detail)
    if depth != "decode" and header.frames is not None and not header.doubt:
        return header
    from pytest_labgates.audio.containers import waveform

    content = data[header.padded_to if decoder == "soundfile" else 0 :]
    tick()
    if decoder == "ffmpeg":
        from pytest_labgates.audio.containers import ffmpeg

        if header is UNKNOWN:
            waveform.refuse_cut(content)
        return (ffmpeg.decode if depth == "decode" else ffmpeg.describe)(content, header, tick)
    if depth == "decode" or header.doubt:
        return waveform.decode(content, header, tick)
    return waveform.describe(content, header)


def samples(data: bytes, decoder: Decoder) -> tuple[NDArray[np.float32], int]:
    """The clip as frames by channels, with full scale at 1, and its rate."""
    header = _header(data, True, decoder)
    if decoder == "ffmpeg":
        from pytest_labgates.audio.containers import ffmpeg

        return ffmpeg.samples(data, header)
    from pytest_labgates.audio.containers import waveform

    return waveform.samples(data[header.padded_to :], header)


def _header(data: Data, whole: bool, decoder: Decoder) -> Header:
    if decoder == "soundfile":
        return check_container(data, whole)
    try:
        return wrappers.check_wrapper(data) or check_container(data, whole)
    except SoundfileLimitError as limit:
        return limit.header


def check_container(data: Data, whole: bool) -> Header:
    """The clip's header, or a ClipError. With `whole`, every checksum is verified."""
    start, magic = 0, data[:16]
    if magic.startswith(b"ID3"):
        start = after_leading_tags(data)
        magic = data[start : start + 16]
    if magic.startswith(b"fLaC"):
        return flac.flac(data, start, whole)
    if magic.startswith((b"RIFF", b"RIFX", b"RF64")) and b"WAVE".startswith(magic[8:12]):
        return pcm.wav(data, start, whole)
    if magic.startswith(b"OggS"):
        return ogg.ogg(data[:], start)
    if magic.startswith(b"NIST_1A"):
        return pcm.sphere(data, start)
    if frame := mp3.frame_of(magic[:4]):
        return mp3.mp3(data, start, frame, whole)
    if magic.startswith(b"\0") and (padded := mp3.after_padding(data, start, whole)):
        return padded
    _refuse_other(magic, is_tagged=start > 0)
    return UNKNOWN


def _refuse_other(magic: bytes, is_tagged: bool) -> None:
    if not magic and is_tagged:
        raise ClipError("truncated", "the clip ends before any audio follows its ID3 tag")
    if not magic:
        raise ClipError("empty", "the clip has no bytes")
    if foreign := _foreign(magic):
        raise SoundfileLimitError(Header(foreign, lossy=True), f"soundfile cannot load {foreign}")


def _foreign(magic: bytes) -> str | None:
    if magic.startswith((b"\xff\xf8", b"\xff\xf9")) and flac.frame_at(magic, 0):
        return "FLAC frames with no stream header"
    if wrapper := wrappers.name_of(magic):
        return "MP4 or M4A" if wrapper == wrappers.MP4 else wrapper
    return next((name for prefix, name in _FOREIGN.items() if magic.startswith(prefix)), None)
