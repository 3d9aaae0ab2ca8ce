"""Tell a clip's container from its first bytes, and check it without decoding."""

from __future__ import annotations

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers import flac, mp3, ogg, pcm, wrappers
from pytest_labgates.audio.containers.header import (
    Data,
    Header,
    SoundfileLimitError,
    after_leading_tags,
)
from pytest_labgates.core.reading.formats import named_by

UNKNOWN = Header("unknown")

_FOREIGN = {
    b"#!AMR": "AMR",
    b"wvpk": "WavPack",
    b"0&\xb2u": "WMA",
    b"\xff\xf1": "AAC",
    b"\xff\xf9": "AAC",
}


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


def not_audio(data: bytes, reason: str) -> ClipError:
    """For bytes that neither we nor the decoder recognise, such as a failed download."""
    if seen := named_by(data[:64].lstrip()):
        return ClipError("corrupt", f"it is {seen}, not audio")
    return ClipError("corrupt", f"it begins {data[:8]!r} ({reason})")


def _foreign(magic: bytes) -> str | None:
    if magic.startswith((b"\xff\xf8", b"\xff\xf9")) and flac.frame_at(magic, 0):
        return "FLAC frames with no stream header"
    if wrapper := wrappers.name_of(magic):
        return "MP4 or M4A" if wrapper == wrappers.MP4 else wrapper
    return next((name for prefix, name in _FOREIGN.items() if magic.startswith(prefix)), None)
