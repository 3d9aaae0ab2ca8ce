"""MPEG audio: each frame must begin where the last one ends. Nothing guards a frame's inside."""

from __future__ import annotations

import functools
from typing import NamedTuple

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import Data, Header, before_trailing_tags

_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_LOW_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_KBPS = {
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (False, 3): _LOW_KBPS,
    (False, 2): _LOW_KBPS,
}
"""By whether the version is MPEG-1, and by layer."""
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_MOST_PADDING = 2**16 - 1
"""How far soundfile's decoder looks for a first frame."""


class Frame(NamedTuple):
    size: int
    samples: int
    rate: int
    channels: int
    side_bytes: int


class _Summary(NamedTuple):
    """An encoder's Xing or Info frame, which holds no audio. Unstated counts are 0."""

    frames: int
    size: int
    padding: int


@functools.lru_cache(maxsize=1024)
def frame_of(head: bytes) -> Frame | None:
    """The layer II or III frame that these four bytes begin."""
    if len(head) < 4 or head[0] != 0xFF or head[1] < 0xE0:
        return None
    version, layer = head[1] >> 3 & 3, 4 - (head[1] >> 1 & 3)
    speed, rate_code = head[2] >> 4, head[2] >> 2 & 3
    if version not in _RATES or layer not in (2, 3) or speed in (0, 15) or rate_code == 3:
        return None
    first, mono = version == 3, head[3] >> 6 == 3
    samples, rate = 1152 if first or layer == 2 else 576, _RATES[version][rate_code]
    size = samples * 125 * _KBPS[first, layer][speed - 1] // rate + (head[2] >> 1 & 1)
    side_bytes = (17 if mono else 32) if first else (9 if mono else 17)
    return Frame(size, samples, rate, 1 if mono else 2, side_bytes)


def mp3(data: Data, start: int, first: Frame, whole: bool) -> Header:
    """Trust a summary that gives the very size of the clip, unless `whole`. Else count frames."""
    summary = _summary(data, start, first)
    if summary and summary.frames and summary.size == len(data) - start and not whole:
        frames = summary.frames
    else:
        frames, end = _count_frames(data[:], start, first, summary.size if summary else 0)
        frames -= summary is not None
        # Some encoders count the summary's own frame.
        if summary and frames < summary.frames - (end - start >= summary.size > 0):
            raise ClipError("truncated", f"the MP3 has {frames:,} of {summary.frames:,} frames")
    samples = max(frames * first.samples - (summary.padding if summary else 0), 0)
    return Header("MP3", first.rate, first.channels, samples, lossy=True)


def after_padding(data: Data, start: int, whole: bool) -> Header | None:
    """The MP3 that follows the zeros at `start`, if they are padding and not a hole in it.

    Taggers pad after a tag. With no tag, a summary shows that the first frame is still there.
    """
    ahead = data[start : start + _MOST_PADDING + 4]
    at = start + len(ahead) - len(ahead.lstrip(b"\0"))
    first = frame_of(ahead[at - start :][:4])
    if first is None or not (start or _summary(data, at, first)):
        return None
    return mp3(data, at, first, whole)._replace(padded_to=at)


def _summary(data: Data, start: int, first: Frame) -> _Summary | None:
    body = data[start + 4 + first.side_bytes : start + first.size]
    if not body.startswith((b"Xing", b"Info")):
        return None
    flags, at, fields = int.from_bytes(body[4:8]), 8, []
    for bit, width in enumerate((4, 4, 100, 4)):  # Frames, bytes, seek table, quality.
        present = width * (flags >> bit & 1)
        fields.append(int.from_bytes(body[at : at + present]))
        at += present
    gaps = int.from_bytes(body[at + 21 : at + 24])  # LAME's delay and padding, of 12 bits each.
    return _Summary(fields[0], fields[1], (gaps >> 12) + (gaps & 0xFFF))


def _count_frames(data: bytes, at: int, first: Frame, stated_size: int) -> tuple[int, int]:
    """How many frames there are, and where they end. Zeros may follow the `stated_size`."""
    end, count, stated_end = before_trailing_tags(data), 0, at + stated_size
    while at < end and (frame := frame_of(data[at : at + 4])):
        if (frame.rate, frame.channels) != (first.rate, first.channels):
            raise ClipError("format_change", f"the rate or channels change at MP3 frame {count}")
        at, count = at + frame.size, count + 1
    if at == stated_end <= end and not data[at:end].strip(b"\0"):
        return count, at
    if at > end or 0 < end - at < 4:
        raise ClipError("truncated", f"the MP3 ends inside frame {count:,}")
    if at < end and not data.startswith(_TAGS, at):
        if data[at:end].strip(b"\0"):
            raise ClipError("corrupt", f"no MP3 frame follows frame {count:,}, at byte {at:,}")
        raise ClipError("truncated", f"only zeros follow MP3 frame {count:,}")
    return count, at
