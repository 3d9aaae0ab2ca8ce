"""Ogg (RFC 3533) with Vorbis or Opus: pages, their checksums, and the end of the stream."""

from __future__ import annotations

import struct
from typing import NamedTuple

from fastcrc import crc32

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import (
    Header,
    SoundfileLimitError,
    before_trailing_tags,
)

OPUS_RATE = 48000
_OPUS_OUTPUT_RATES = (8000, 12000, 16000, 24000)
_PAGE = struct.Struct("<4sxB8xIIIB")
_FIRST, _LAST = 2, 4
_OTHER = Header("Ogg", lossy=True)


class _Page(NamedTuple):
    flags: int
    serial: int
    number: int
    end: int


def ogg(data: bytes, start: int) -> Header:
    """Check every page. The length is left to the decoder: a stream need not begin at time 0."""
    _check_pages(data, start)
    body = start + _PAGE.size + data[start + _PAGE.size - 1]
    packet = data[body : body + 16].ljust(16, b"\0")
    if packet.startswith(b"OpusHead"):
        channels, original = struct.unpack_from("<B2xI", packet, 9)
        rate = next((rate for rate in _OPUS_OUTPUT_RATES if rate >= original), OPUS_RATE)
        return Header("Opus", rate, channels, lossy=True)
    if packet.startswith(b"\x01vorbis"):
        channels, rate = struct.unpack_from("<BI", packet, 11)
        return Header("Vorbis", rate, channels, lossy=True)
    return _OTHER


def _page(data: bytes, at: int) -> _Page:
    if len(data) - at < _PAGE.size:
        raise ClipError("truncated", "the Ogg stream ends before its last page")
    magic, flags, serial, number, crc, segments = _PAGE.unpack_from(data, at)
    if magic != b"OggS":
        raise ClipError("corrupt", f"there is no Ogg page at byte {at:,}")
    body = at + _PAGE.size + segments
    end = body + sum(data[at + _PAGE.size : body])
    if end > len(data):
        raise ClipError("truncated", f"the Ogg stream ends inside page {number}")
    if crc32.mpeg_2(data[at : at + 22] + bytes(4) + data[at + 26 : end], 0) != crc:
        raise ClipError("corrupt", f"Ogg page {number} fails its checksum")
    return _Page(flags, serial, number, end)


def _check_pages(data: bytes, start: int) -> None:
    first = page = _page(data, start)
    while not page.flags & _LAST:
        before, page = page, _page(data, page.end)
        if page.serial != first.serial:
            raise SoundfileLimitError(_OTHER, "soundfile cannot load Ogg with interleaved streams")
        if page.number != before.number + 1:
            raise ClipError("corrupt", f"Ogg page {page.number} follows page {before.number}")
    if data.startswith(b"OggS", page.end) and _page(data, page.end).flags & _FIRST:
        detail = "a second Ogg stream follows, which soundfile drops"
        raise SoundfileLimitError(_OTHER, detail, "format_change")
    if data[page.end : before_trailing_tags(data)].strip(b"\0"):
        raise ClipError("corrupt", f"other data follows the Ogg stream at byte {page.end:,}")
