"""Ask FFmpeg, through PyAV. As in torchcodec, a packet that does not decode fails the clip."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterator
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers import wrappers
from pytest_labgates.audio.containers.header import UNKNOWN, Header, not_audio
from pytest_labgates.audio.containers.meter import SLACK_FRAMES, Meter, full_scale, refuse_too_long

_CONTAINERS = "aac,ac3,aiff,amr,ape,asf,au,avi,caf,flac,matroska,mov,mp3,nistsphere,ogg,w64,wav,wv"
_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
"""A clip is data. Left to itself, FFmpeg would follow a playlist to other files and hosts."""

_TIMED = (wrappers.MP4, wrappers.WEBM, "Opus", "Vorbis")
"""Their packets carry times, which give the length without decoding."""

_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_BLOCK_SAMPLES = 2**16


def describe(data: bytes, header: Header, tick: Callable[[], None]) -> Header:
    """`header`, completed from the first decoded frame and the times of all packets."""
    if header.codec not in _TIMED:
        return decode(data, header, tick)._replace(trait=header.trait)
    with _opened(data, header) as track:
        for packet in track.packets():
            if not track.rate:
                track.frames_of(packet)
        frames = track.spanned_frames()
    return Header(header.codec, track.rate, track.channels, frames, True, trait=header.trait)


def decode(data: bytes, header: Header, tick: Callable[[], None]) -> Header:
    """`header`, with what decoding every sample shows. `tick` is called before each block."""
    meter = Meter(header)
    with _opened(data, header) as track:
        for block in track.blocks():
            meter.add(block, track.rate * track.channels)
            tick()
    return meter.completed(track.rate, track.channels)


def samples(data: bytes, header: Header) -> tuple[NDArray[np.float32], int]:
    """The clip as frames by channels, and its rate."""
    with _opened(data, header) as track:
        blocks = [(block / full_scale(block)).astype(np.float32) for block in track.blocks()]
    return np.concatenate(blocks).reshape(-1, track.channels), track.rate


@contextlib.contextmanager
def _opened(data: bytes, header: Header) -> Iterator[_Track]:
    refuse_too_long((header.frames or 0) * header.channels)
    try:
        with av.open(
            io.BytesIO(data), "r", container_options=_OPTIONS, metadata_errors="ignore"
        ) as container:
            stream = container.streams.best("audio")
            if stream is None:
                raise ClipError("empty", "FFmpeg finds no audio in it")
            if stream.codec_context is None:
                raise ClipError("unloadable", "FFmpeg has no decoder for its audio")
            yield (track := _Track(container, stream, header))
    # A seek to an offset that damage has made absurd fails in BytesIO, with the last two.
    except (av.FFmpegError, ValueError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        if header is UNKNOWN:
            raise not_audio(data, f"FFmpeg: {reason}") from None
        raise ClipError("corrupt", f"FFmpeg cannot decode this {header.codec} ({reason})") from None
    if not track.rate:
        raise ClipError("empty", "the clip has no samples")


class _Track:
    """The audio stream of an open clip. `rate` and `channels` are 0 until a frame has decoded."""

    def __init__(self, container: Any, stream: Any, header: Header) -> None:
        self.rate = self.channels = 0
        self._container, self._stream, self._header = container, stream, header
        self._start: int | None = None
        self._end = 0
        stream.codec_context.thread_count = 1

    def packets(self) -> Iterator[Any]:
        for packet in self._container.demux(self._stream):
            if packet.pts is not None:
                if self._start is None:
                    self._start = max(packet.pts, 0)  # What precedes 0 is the encoder's delay.
                self._end = max(self._end, packet.pts + (packet.duration or 0))
            yield packet

    def spanned_frames(self) -> int:
        """From the start of the first packet to the end of the last one read."""
        return max(round((self._end - (self._start or 0)) * self._stream.time_base * self.rate), 0)

    def frames_of(self, packet: Any) -> list[Any]:
        frames: list[Any] = packet.decode()
        for frame in frames:
            found = frame.sample_rate, frame.layout.nb_channels
            if self.rate and found != (self.rate, self.channels):
                detail = f"{self.rate} Hz × {self.channels} changes to {found[0]} Hz × {found[1]}"
                raise ClipError("format_change", detail)
            self.rate, self.channels = found
        return frames

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Interleaved samples. Frames are joined, as one is too short to measure quickly."""
        pending: list[NDArray[Any]] = []
        total = yielded = 0
        for packet in self.packets():
            for frame in self.frames_of(packet):
                pending.append(_interleaved(frame, self.channels))
                total += len(pending[-1])
            if total - yielded >= _BLOCK_SAMPLES:
                refuse_too_long(total)
                yield np.concatenate(pending)
                pending, yielded = [], total
        if total > yielded:
            yield np.concatenate(pending)
        self._check_length(total // max(self.channels, 1))

    def _check_length(self, decoded: int) -> None:
        """FFmpeg passes over a damaged stretch of WebM. A live recording may have real gaps."""
        header, stated = self._header, self._header.frames or 0
        if header.codec in (wrappers.MP4, wrappers.WEBM) and not header.trait:
            stated = self.spanned_frames()
        if decoded < stated - (SLACK_FRAMES if header.lossy else 0):
            raise ClipError("truncated", f"{decoded:,} of {stated:,} samples decode")


def _interleaved(frame: Any, channels: int) -> NDArray[Any]:
    kind = _SAMPLE_TYPES[frame.format.name.removesuffix("p")]
    values: NDArray[Any]
    if frame.format.is_planar and channels > 1:
        planes = [np.frombuffer(plane, kind, frame.samples) for plane in frame.planes]
        values = np.stack(planes, axis=1).reshape(-1)
    else:
        values = np.frombuffer(frame.planes[0], kind, frame.samples * channels)
    return (values ^ 0x80).view(np.int8) if kind == "u1" else values
