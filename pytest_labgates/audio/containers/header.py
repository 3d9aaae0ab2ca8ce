"""What a container says of its audio, and the tags that may stand around it."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.core.reading.formats import named_by


class Data(Protocol):
    """A clip's bytes: in memory, or read as they are sliced."""

    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> bytes: ...


class Loudness(NamedTuple):
    """A byte for each window of a clip, which is 1 unless the window is silent."""

    windows: bytes
    window_s: float

    def is_silent(self, start: float, seconds: float) -> bool:
        """Whether a stretch has at most a click: two loud windows, and a quarter of its length."""
        first, stop = start / self.window_s, (start + seconds) / self.window_s
        return self.windows.count(1, int(first), math.ceil(stop)) <= min(2, (stop - first) / 4)


class Header(NamedTuple):
    """A tuple, because one is made for every row. With no `frames`, only a decoder can tell."""

    codec: str
    rate: int = 0
    channels: int = 0
    frames: int | None = None
    lossy: bool = False
    bits: int = 0
    md5: bytes | None = None
    trait: str | None = None
    pcm_at: int = 0
    """Where the samples begin, if they are stored as plain little-endian 16-bit integers."""
    plain: bool = False
    """Whether the container is whole and has nothing unusual, so that a quick decoder will do."""
    doubt: str = ""
    """What is odd about the container, if only decoding can tell whether that matters."""
    padded_to: int = 0
    """Where an MP3's first frame begins, if zeros precede it."""
    loudness: Loudness | None = None
    """Of a decoded clip."""


UNKNOWN = Header("unknown")


class SoundfileLimitError(ClipError):
    """The clip is beyond soundfile, and FFmpeg may read it. `header` is what is known of it."""

    def __init__(self, header: Header, detail: str, code: str = "unloadable") -> None:
        super().__init__(code, detail)
        self.header = header


def not_audio(data: bytes, reason: str) -> ClipError:
    """For bytes that neither we nor the decoder recognise, such as a failed download."""
    if seen := named_by(data[:64].lstrip()):
        return ClipError("corrupt", f"it is {seen}, not audio")
    return ClipError("corrupt", f"it begins {data[:8]!r} ({reason})")


def after_leading_tags(data: Data) -> int:
    """Where the audio starts, past any ID3v2 tags."""
    start = 0
    while (tag := data[start : start + 10]).startswith(b"ID3") and len(tag) == 10:
        size = tag[6] << 21 | tag[7] << 14 | tag[8] << 7 | tag[9]
        start += size + (20 if tag[5] & 0x10 else 10)
    return start


def before_trailing_tags(data: bytes) -> int:
    """Where the audio ends, before any APEv2 and ID3v1 tag."""
    end = len(data)
    if end >= 128 and data.startswith(b"TAG", end - 128):
        end -= 128
    if end >= 32 and data.startswith(b"APETAGEX", end - 32):
        size = int.from_bytes(data[end - 20 : end - 16], "little")
        has_header = data[end - 9] & 0x80
        end = max(end - size - (32 if has_header else 0), 0)
    return end
