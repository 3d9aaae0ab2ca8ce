"""What one clip's bytes hold, or why they are bad, at each depth of checking.

The decoders are imported only when a clip needs one, which most clips of a scan do not.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers import wrappers
from pytest_labgates.audio.containers.check import UNKNOWN, check_container
from pytest_labgates.audio.containers.header import Data, Header, SoundfileLimitError
from pytest_labgates.core.extras import require

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Depth = Literal["headers", "checksums", "decode"]
Decoder = Literal["soundfile", "ffmpeg"]
Tick = Callable[[], None]


def require_decoder(decoder: Decoder) -> None:
    """Say how to install the decoder, before any worker needs it."""
    if decoder == "ffmpeg":
        require("av", extra="ffmpeg")


def judge(clip: Data, depth: Depth, decoder: Decoder, tick: Tick, path: str = "") -> Header:
    """The clip's header with its length, or a ClipError. `tick` precedes each call of a decoder.

    `path` is the name of a clip that is a file of its own, which a loader opens by that name.
    """
    data = clip if depth == "headers" else clip[:]
    if decoder == "ffmpeg":
        return _by_ffmpeg(data, depth, tick)
    header = check_container(data, whole=depth != "headers")
    if header.padded_to:
        if not path.lower().endswith(".mp3"):
            detail = "zeros precede the MP3, so soundfile loads it only from a file named .mp3"
            raise ClipError("unloadable", detail)
        if depth == "decode":
            data = data[header.padded_to :]
    if depth != "decode" and header.frames is not None and not header.doubt:
        return header
    from pytest_labgates.audio.containers import waveform

    content = data[:]
    tick()
    if depth == "decode":
        return waveform.decode(content, header, tick)
    if header.doubt:
        return waveform.decode(content, header, tick)._replace(trait=None)
    return waveform.describe(content, header)


def samples(data: bytes, decoder: Decoder) -> tuple[NDArray[np.float32], int]:
    """The clip as frames by channels, with full scale at 1, and its rate."""
    if decoder == "ffmpeg":
        require_decoder(decoder)
        from pytest_labgates.audio.containers import ffmpeg

        return ffmpeg.samples(data, _header_for_ffmpeg(data, whole=True))
    from pytest_labgates.audio.containers import waveform

    header = check_container(data, whole=True)
    return waveform.samples(data[header.padded_to :], header)


def _by_ffmpeg(data: Data, depth: Depth, tick: Tick) -> Header:
    header = _header_for_ffmpeg(data, whole=depth != "headers")
    if depth != "decode" and header.frames is not None and not header.doubt:
        return header
    from pytest_labgates.audio.containers import ffmpeg, waveform

    content = data[:]
    tick()
    if header is UNKNOWN:
        waveform.refuse_cut(content)
    if depth == "decode":
        return ffmpeg.decode(content, header, tick)
    return ffmpeg.describe(content, header, tick)


def _header_for_ffmpeg(data: Data, whole: bool) -> Header:
    try:
        return wrappers.check_wrapper(data) or check_container(data, whole)
    except SoundfileLimitError as limit:
        return limit.header
