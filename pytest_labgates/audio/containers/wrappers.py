"""MP4 and WebM, which only FFmpeg reads. It plays a cut one as far as it goes, without a word."""

from __future__ import annotations

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import Data, Header

MP4, WEBM = "MP4", "WebM"

_EBML, _SEGMENT = b"\x1aE\xdf\xa3", b"\x18S\x80g"
_MAX_BOXES = 2**20


def name_of(magic: bytes) -> str | None:
    if magic[4:8] == b"ftyp":
        return MP4
    return WEBM if magic.startswith(_EBML) else None


def check_wrapper(data: Data) -> Header | None:
    """The header of an MP4 or WebM that is as long as it says, or None for any other clip."""
    name = name_of(data[:8])
    if name is None:
        return None
    return _mp4(data[:]) if name == MP4 else _webm(data)


def _mp4(data: bytes) -> Header:
    """A run of boxes, each with its size and name. `moov` is the index (ISO/IEC 14496-12)."""
    at, has_index = 0, False
    for _ in range(_MAX_BOXES):
        size, name = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        if size == 1:
            size = int.from_bytes(data[at + 8 : at + 16])
        has_index |= name == b"moov"
        if size < 8:  # The end, or a box that runs to the end.
            break
        if at + size > len(data) and name in (b"mdat", b"moov", b"moof"):
            detail = f"the MP4 promises {at + size:,} bytes, and {len(data):,} are there"
            raise ClipError("truncated", detail)
        at += size
    if not has_index:
        raise ClipError("truncated", "the MP4 ends with no index (its `moov` box)")
    return Header(MP4, lossy=True)


def _webm(data: Data) -> Header:
    """An EBML header, then one segment that states its size unless it was streamed (RFC 9559)."""
    size, at = _ebml_size(data, len(_EBML))
    at += size or 0
    if at + len(_SEGMENT) > len(data):
        raise ClipError("truncated", "the WebM ends inside its header")
    if data[at : at + len(_SEGMENT)] != _SEGMENT:
        return Header(WEBM, lossy=True)
    size, at = _ebml_size(data, at + len(_SEGMENT))
    if size is None:
        _follow_elements(data[:], at)
        return Header(WEBM, lossy=True, trait="streamed")
    if at + size > len(data):
        detail = f"the WebM promises {at + size:,} bytes, and {len(data):,} are there"
        raise ClipError("truncated", detail)
    return Header(WEBM, lossy=True)


def _follow_elements(data: bytes, at: int) -> None:
    """A streamed WebM must end with a whole element. One of unknown size holds those after it."""
    while at < len(data):
        size, at = _ebml_size(data, at + 9 - data[at].bit_length())
        at += size or 0
    if at > len(data):
        raise ClipError("truncated", "the WebM states no length, and ends inside a block")


def _ebml_size(data: Data, at: int) -> tuple[int | None, int]:
    """A size, or None for "unknown", and where it ends. Its leading zeros give its own width."""
    width = 9 - int.from_bytes(data[at : at + 1]).bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(data[at : at + width]) & unknown
    return (None if size == unknown else size), at + width
