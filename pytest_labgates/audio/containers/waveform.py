"""Ask soundfile: open a clip, and decode it in blocks of a fixed size, whatever it claims.

Two kinds of clip take a quicker way to the same samples. Neither way can call a clip bad.

| Clip | Samples come from | libsndfile |
| --- | --- | --- |
| Plain 16-bit WAV | The clip's own bytes | Has opened a clip with the very same header |
| Plain FLAC with an MD5 | dr_flac, if they have that MD5 | Opens the clip |
"""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import UNKNOWN, Header, not_audio
from pytest_labgates.audio.containers.meter import (
    BLOCK_SAMPLES,
    SLACK_FRAMES,
    Meter,
    refuse_too_long,
)

_SHRUNK = re.compile(r"(?:SSND|data|Data Size|riff) *: (\d+) \(should be (\d+)\)")
_READ_AS = {
    **dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16"), "int16"),
    **dict.fromkeys(("PCM_24", "PCM_32"), "int32"),
    "DOUBLE": "float64",
}
"""Integers are quickest, but floats that are read as integers come back as zeros."""

_MOST_ACCEPTED, _LONGEST_ACCEPTED = 1000, 1024
_accepted_wavs: set[bytes] = set()
"""The headers of plain WAVs that libsndfile has opened, without their two sizes."""


def describe(data: bytes, header: Header) -> Header:
    """`header`, completed by opening the clip."""
    with _open(data, header) as sound:
        rate, channels, frames = sound.samplerate, sound.channels, sound.frames
    return Header(header.codec, rate, channels, frames, header.lossy, trait=header.trait)


def decode(data: bytes, header: Header, tick: Callable[[], None]) -> Header:
    """`header`, with what decoding every sample shows. `tick` is called before each block."""
    refuse_too_long((header.frames or 0) * header.channels)
    if header.plain and header.pcm_at and _accepts_wav(data, header):
        meter = _metered(header, _stored(data, header), header.rate * header.channels)
        return meter.completed(header.rate, header.channels)
    with _open(data, header) as sound:
        samples_per_s = sound.samplerate * sound.channels
        if header.plain and header.md5:
            meter = _metered(header, _by_dr_flac(data, header, tick), samples_per_s)
            if meter.samples == sound.frames * sound.channels and meter.has_stated_md5():
                return meter.completed(sound.samplerate, sound.channels)
        kind = _READ_AS.get(sound.subtype, "float32")
        meter = _metered(header, _blocks(sound, header, kind, tick), samples_per_s)
        _check_length(meter.samples // sound.channels, sound.frames, header)
        return meter.completed(sound.samplerate, sound.channels)


def samples(data: bytes, header: Header) -> tuple[NDArray[np.float32], int]:
    """The clip as frames by channels, and its rate."""
    refuse_too_long((header.frames or 0) * header.channels)
    with _open(data, header) as sound:
        blocks = [block.copy() for block in _blocks(sound, header, "float32", lambda: None)]
        frames = np.concatenate([np.empty(0, np.float32), *blocks]).reshape(-1, sound.channels)
        _check_length(len(frames), sound.frames, header)
        return frames, sound.samplerate


def refuse_cut(data: bytes) -> None:
    """Raise if this is a cut AIFF, AU or W64, which FFmpeg would read as far as it goes."""
    with contextlib.suppress(soundfile.LibsndfileError):
        _refuse_shrunk(soundfile.info(io.BytesIO(data)).extra_info)


def _open(data: bytes, header: Header) -> soundfile.SoundFile:
    try:
        sound = soundfile.SoundFile(io.BytesIO(data))
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        if header is UNKNOWN:
            raise not_audio(data, reason) from None
        if header.doubt:
            raise ClipError("corrupt", f"{header.doubt}, and it does not open ({reason})") from None
        kind = f"{header.bits}-bit {header.codec}" if header.bits else header.codec
        raise ClipError("unloadable", f"soundfile cannot load this {kind} ({reason})") from None
    try:
        if header is UNKNOWN:
            _refuse_shrunk(sound.extra_info)
        if header.trait == "streamed" and header.frames is None and not sound.frames:
            raise ClipError(
                "unloadable", "soundfile loads nothing of a WAV that states a size of 0"
            )
    except ClipError:
        sound.close()
        raise
    return sound


def _refuse_shrunk(log: str) -> None:
    """libsndfile shrinks the length of a cut file, and says so only in its log."""
    for stated, present in _SHRUNK.findall(log):
        if int(stated) > int(present):
            raise ClipError("truncated", f"the header promises {stated} bytes; {present} are there")


def _metered(header: Header, blocks: Iterator[NDArray[Any]], samples_per_s: int) -> Meter:
    meter = Meter(header)
    for block in blocks:
        meter.add(block, samples_per_s)
    return meter


def _accepts_wav(data: bytes, header: Header) -> bool:
    """Whether libsndfile reads this plain WAV as its header says. Opening costs most of a clip."""
    form = data[:4] + data[8 : header.pcm_at - 4]
    if form in _accepted_wavs:
        return True
    with _open(data, header) as sound:
        found = sound.subtype, sound.samplerate, sound.channels, sound.frames
    accepted = found == ("PCM_16", header.rate, header.channels, header.frames)
    if accepted and len(_accepted_wavs) < _MOST_ACCEPTED and len(form) <= _LONGEST_ACCEPTED:
        _accepted_wavs.add(form)
    return accepted


def _stored(data: bytes, header: Header) -> Iterator[NDArray[Any]]:
    """Once libsndfile has accepted a 16-bit WAV, all that it would do is copy these bytes."""
    samples = np.frombuffer(data, "<i2", (header.frames or 0) * header.channels, header.pcm_at)
    return (samples[at : at + BLOCK_SAMPLES] for at in range(0, len(samples), BLOCK_SAMPLES))


def _by_dr_flac(data: bytes, header: Header, tick: Callable[[], None]) -> Iterator[NDArray[Any]]:
    """Twice as quick as libFLAC. It passes over damage in silence, which the MD5 then shows."""
    from miniaudio import ffi, lib

    if header.bits <= 16:
        kind, read = "int16", lib.ma_dr_flac_read_pcm_frames_s16
    else:
        kind, read = "int32", lib.ma_dr_flac_read_pcm_frames_s32
    left = header.frames or 0
    buffer = np.empty((min(left, BLOCK_SAMPLES // header.channels), header.channels), kind)
    target = ffi.from_buffer(f"ma_{kind}[]", buffer)
    stream = lib.ma_dr_flac_open_memory(data, len(data), ffi.NULL)
    if not stream:
        return
    try:
        while left and (count := read(stream, min(left, len(buffer)), target)):
            yield buffer[:count].reshape(-1)
            left -= count
            tick()
    finally:
        lib.ma_dr_flac_close(stream)


def _blocks(
    sound: Any, header: Header, kind: str, tick: Callable[[], None]
) -> Iterator[NDArray[Any]]:
    left = sound.frames
    buffer = np.empty((min(left, BLOCK_SAMPLES // sound.channels), sound.channels), kind)
    while left:
        tick()
        wanted = buffer[:left]
        try:
            if header.doubt and left == sound.frames:
                sound.seek(0)  # As `soundfile.read` does. A damaged seek table fails only here.
            count = sound.buffer_read_into(wanted, kind)
        except soundfile.LibsndfileError as error:
            cause = f"{header.doubt}, and " if header.doubt else ""
            raise ClipError("corrupt", f"{cause}decoding fails ({error.error_string})") from None
        if count:
            yield wanted[:count].reshape(-1)
        left = left - count if count == len(wanted) else 0


def _check_length(decoded: int, stated: int, header: Header) -> None:
    """libsndfile only estimates the length of an MP3, and reads no further than its estimate."""
    if header.codec == "MP3":
        if decoded < (header.frames or 0) - SLACK_FRAMES:
            detail = f"soundfile loads {decoded:,} of the MP3's {header.frames:,} samples"
            raise ClipError("unloadable", detail)
    elif decoded < stated - (SLACK_FRAMES if header.lossy or header is UNKNOWN else 0):
        raise ClipError("truncated", f"{decoded:,} of {stated:,} samples decode")
