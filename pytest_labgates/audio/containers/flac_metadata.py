"""FLAC's metadata blocks. No checksum covers them, so each is held to its own structure."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from pytest_labgates.audio.codes import ClipError

_PADDING, _APPLICATION, _SEEK_TABLE, _COMMENTS, _PICTURE = 1, 2, 3, 4, 6
_SEEK_POINT = struct.Struct(">QQ2x")
_PLACEHOLDER = 2**64 - 1
_STREAMINFO_END = 42


class Metadata(NamedTuple):
    end: int
    """Where the first frame starts."""
    is_usual: bool
    """Whether every block is of a common kind and well formed."""
    seek_points: list[tuple[int, int]]
    """Each a sample, and how far its frame lies from the first."""


def read_metadata(data: bytes, start: int) -> Metadata:
    """The blocks that follow STREAMINFO, in the FLAC that begins at `start`."""
    at, is_last = start + _STREAMINFO_END, data[start + 4] >= 0x80
    is_usual = True
    seek_points: list[tuple[int, int]] = []
    while not is_last and at + 4 <= len(data):
        head = int.from_bytes(data[at : at + 4])
        if not head:
            raise ClipError("corrupt", f"the FLAC's metadata runs into zeros at byte {at:,}")
        is_last, kind, size = head >= 2**31, head >> 24 & 0x7F, head & 0xFFFFFF
        at += 4 + size
        if kind == _SEEK_TABLE and at <= len(data) and size % _SEEK_POINT.size == 0:
            seek_points += _seek_points(data[at - size : at])
        elif kind != _PADDING:
            is_usual = is_usual and _is_well_formed(kind, data[at - size : at])
    if not is_last or at > len(data):
        raise ClipError("truncated", "the FLAC ends inside its metadata")
    return Metadata(at, is_usual, seek_points)


def _seek_points(body: bytes) -> Iterator[tuple[int, int]]:
    return (point for point in _SEEK_POINT.iter_unpack(body) if point[0] != _PLACEHOLDER)


def _is_well_formed(kind: int, body: bytes) -> bool:
    if kind == _COMMENTS:
        return _comments_fill(body)
    if kind == _PICTURE:
        return _picture_fills(body)
    return kind == _APPLICATION and len(body) >= 4


def _comments_fill(body: bytes) -> bool:
    """The encoder's name, a count, and that many comments. Each text has its length before it."""
    at = 4 + int.from_bytes(body[:4], "little")
    left = int.from_bytes(body[at : at + 4], "little")
    at += 4
    while left and at < len(body):
        at += 4 + int.from_bytes(body[at : at + 4], "little")
        left -= 1
    return not left and at == len(body)


def _picture_fills(body: bytes) -> bool:
    """A type, a media type and a caption, four numbers, and the picture."""
    at = 0
    for fixed_bytes in (4, 0, 16):
        at += fixed_bytes
        at += 4 + int.from_bytes(body[at : at + 4])
    return at == len(body)
