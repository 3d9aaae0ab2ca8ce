"""Tar headers: check the ones before clips, or follow them all.

`tarfile` is not used, because it takes a damaged header for the end of the archive.
"""

from __future__ import annotations

import contextlib
import functools
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from fastcrc import crc64
from numpy.typing import NDArray

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.storage.shard import Shard

BLOCK = 512
_NAME, _PREFIX = slice(0, 100), slice(345, 500)
_SIZE, _CHECKSUM, _TYPE = slice(124, 136), slice(148, 156), 156
_FILES, _DATALESS, _PAX, _LONG_NAME = b"0\x007", b"125", ord("x"), ord("L")
_BLANK_CHECKSUM = 8 * ord(" ")
_WORD_WEIGHTS = np.array([crc64.xz(b"%d" % at) for at in range(BLOCK // 4)], np.uint64)
_MAX_EXTENSION_BYTES = 2**20
_MAX_PADDING_BYTES = 2**20
_COMPRESSED = {b"\x1f\x8b\x08": "gzip", b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"(\xb5/\xfd": "zstd"}
_PAX_RECORD = re.compile(rb"(?:^|\n)[0-9]+ (path|size)=([^\n]*)")


class Member(NamedTuple):
    name: str
    offset: int
    size: int


def stacked(blocks: Sequence[bytes]) -> NDArray[np.uint8]:
    """A row for each block. One that was not read is zeros."""
    joined = b"".join([block or bytes(BLOCK) for block in blocks])
    return np.frombuffer(joined, np.uint8).reshape(-1, BLOCK)


def announce(headers: NDArray[np.uint8], sizes: Sequence[int]) -> NDArray[np.bool_]:
    """Whether each row is the usual header of a file of its size. If not, ask `Archive`."""
    totals = headers.sum(1, np.uint32) - headers[:, _CHECKSUM].sum(1, np.uint32) + _BLANK_CHECKSUM
    is_usual = np.isin(headers[:, _TYPE], list(_FILES))
    for field, digits, values in ((_SIZE, 11, np.array(sizes)), (_CHECKSUM, 6, totals)):
        spelled = (values[:, None] >> 3 * np.arange(digits)[::-1] & 7) + ord("0")
        is_usual &= (headers[:, field][:, :digits] == spelled).all(1)
        is_usual &= np.isin(headers[:, field.start + digits], list(b"\0 "))
    return is_usual


def name_digests(headers: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Of as much of each member's name as its own header holds."""
    words, digests = headers.view("<u4"), np.zeros(len(headers), np.uint64)
    for field in (_NAME, _PREFIX):
        span = slice(field.start // 4, field.stop // 4)
        digests += words[:, span] @ _WORD_WEIGHTS[span]
    return digests


def refuse_compressed(shard: Shard) -> None:
    start = shard.read(0, min(shard.size, 8))
    for magic, name in _COMPRESSED.items():
        if start.startswith(magic):
            raise ClipError("bad_format", f"it is compressed with {name}")


def walk(shard: Shard) -> tuple[list[Member], ClipError | None]:
    """The whole files of a tar, and the damage that ended the walk early."""
    refuse_compressed(shard)
    members: list[Member] = []
    overrides: dict[bytes, bytes] = {}
    read, end, at = shard.read, shard.size, 0
    while at + BLOCK <= end:
        block = read(at, BLOCK)
        if not any(block):
            return members, _after_end(shard, at)
        member = _member(block, at + BLOCK, overrides)
        if member is None:
            return members, ClipError("corrupt_shard", f"there is no tar header at byte {at:,}")
        _, at, size = member
        if at + size > end:
            break
        if block[_TYPE] in (_PAX, _LONG_NAME):
            text = read(at, min(size, _MAX_EXTENSION_BYTES))
            overrides |= (
                dict(_PAX_RECORD.findall(text)) if block[_TYPE] == _PAX else {b"path": text}
            )
        else:
            if _is_file(block, member):
                members.append(member)
            overrides = {}
        at += -(-size // BLOCK) * BLOCK
    return members, ClipError("short_shard", f"the tar is cut off at byte {end:,}")


def _member(block: bytes, offset: int, overrides: dict[bytes, bytes]) -> Member | None:
    """What a header announces, with what the PAX or GNU headers before it say of its file."""
    try:
        # The low half of Adler-32 is one more than the sum of the bytes, modulo 65,521.
        halves = block[: _CHECKSUM.start] + block[-104:], block[_CHECKSUM.stop : -104]
        total = sum((zlib.adler32(half) & 0xFFFF) - 1 for half in halves)
        if len(block) < BLOCK or _number(block[_CHECKSUM]) != total + _BLANK_CHECKSUM:
            return None
        size = 0 if block[_TYPE] in _DATALESS else _number(block[_SIZE])
        if block[_TYPE] in _FILES:
            size = int(overrides.get(b"size", size))
    except ValueError:
        return None
    name = overrides.get(b"path", b"").rstrip(b"\0")
    if not name:
        name, prefix = block[_NAME].partition(b"\0")[0], block[_PREFIX].partition(b"\0")[0]
        name = prefix + b"/" + name if prefix else name
    return Member(name.decode(errors="replace"), offset, size) if size >= 0 else None


def _number(field: bytes) -> int:
    """In octal or, after a first byte of 0x80, in binary."""
    if field.startswith(b"\x80"):
        return int.from_bytes(field[1:])
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _is_file(block: bytes, member: Member) -> bool:
    """The oldest tars mark a folder only by the slash that ends its name."""
    return block[_TYPE] in _FILES and (block[_TYPE] > 0 or not member.name.endswith("/"))


def _after_end(shard: Shard, at: int) -> ClipError | None:
    """A loader stops at the first block of zeros, and would silently lose whatever follows."""
    left = shard.size - at
    if left <= _MAX_PADDING_BYTES and not shard.read(at, left).strip(b"\0"):
        return None
    return ClipError("corrupt_shard", f"zeros end the tar at byte {at:,} of {shard.size:,}")


class Archive:
    """A shard's members, listed only when a row needs explaining."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    @functools.cached_property
    def _members(self) -> dict[int, Member]:
        return {member.offset: member for member in walk(self._shard)[0]}

    @functools.cached_property
    def _by_size(self) -> dict[int, list[Member]]:
        members: dict[int, list[Member]] = {}
        for member in self._members.values():
            members.setdefault(member.size, []).append(member)
        return members

    def name(self, block: bytes, offset: int) -> str | None:
        """The name of the member at `offset`, of which `block` may hold only a stand-in."""
        member = _member(block, offset, {})
        if member is None or not _is_file(block, member):
            return None
        with contextlib.suppress(ClipError):
            if block[_NAME.stop - 1] or "?" in member.name:
                member = self._members.get(offset, member)
        return member.name

    def fault(self, block: bytes, offset: int, size: int) -> ClipError | None:
        """Unless a member lies exactly here, say where the row should have pointed.

        A shard that is no tar has no such fault: clips that are laid end to end load as well.
        """
        here = _member(block, offset, {})
        try:
            if not (here and here.size and _is_file(block, here)):
                here = self._members.get(offset)
            if (here and here.size == size) or not (here or self._members):
                return None
            alike = self._by_size.get(size)
        except ClipError as error:
            return error
        if alike:
            right = min(alike, key=lambda member: abs(member.offset - offset))
            hint = f"{right.name} has the row's size, at offset {right.offset}"
            found = f"is that of a member of {here.size:,} bytes" if here else "follows no header"
            return ClipError("bad_offset", f"offset {offset} {found}; {hint}")
        if here:
            return ClipError("bad_size", f"the member has {here.size:,} bytes, the row {size:,}")
        detail = f"offset {offset} follows no tar header, and no member has the row's size"
        return ClipError("bad_offset", detail)
