"""Tell a clip's container from its first bytes, and check it without decoding."""

from __future__ import annotations

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers import flac, mp3, ogg, pcm
from pytest_labgates.audio.containers.header import Data, Header, after_leading_tags

UNKNOWN = Header("unknown")

_FOREIGN = {
    b"\x1aE\xdf\xa3": "WebM",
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
        return pcm.wav(data, start)
    if magic.startswith(b"OggS"):
        return ogg.ogg(data[:], start)
    if magic.startswith(b"NIST_1A"):
        return pcm.sphere(data, start)
    if frame := mp3.frame_of(magic[:4]):
        return mp3.mp3(data, start, frame, whole)
    if not magic:
        if start:
            raise ClipError("truncated", "the clip ends before any audio follows its ID3 tag")
        raise ClipError("empty", "the clip has no bytes")
    if foreign := _foreign(magic):
        raise ClipError("unloadable", f"soundfile cannot load {foreign}")
    return UNKNOWN


def _foreign(magic: bytes) -> str | None:
    if magic.startswith((b"\xff\xf8", b"\xff\xf9")) and flac.frame_at(magic, 0):
        return "FLAC frames with no stream header"
    if magic[4:8] == b"ftyp":
        return "MP4 or M4A"
    return next((name for prefix, name in _FOREIGN.items() if magic.startswith(prefix)), None)
