"""Tar headers: check the one before a clip, or follow them all.

`tarfile` decodes each header. Its own walk is not used, because it takes a damaged header for
the end of the archive.
"""

from __future__ import annotations

import functools
import re
import tarfile
import zlib
from typing import NamedTuple

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.storage.shard import Shard

BLOCK = 512
_MAX_EXTENSION_BYTES = 2**20
_MAX_PADDING_BYTES = 2**20
_COMPRESSED = {b"\x1f\x8b\x08": "gzip", b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"(\xb5/\xfd": "zstd"}
_PAX_RECORD = re.compile(rb"(?:^|\n)[0-9]+ (path|size)=([^\n]*)")
_DATALESS = (tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE)


class Member(NamedTuple):
    name: str
    offset: int
    size: int


def announces(block: bytes, size: int) -> bool:
    """Whether this is the usual header of a file of `size` bytes. If not, ask `Archive`."""
    try:
        stated, checksum = int(block[124:136].rstrip(b"\0"), 8), int(block[148:155].strip(b"\0"), 8)
    except ValueError:
        return False
    # The low half of Adler-32 is one more than the sum of the bytes, and four times as quick.
    total = (zlib.adler32(block[:148] + block[156:]) & 0xFFFF) - 1 + 8 * ord(" ")
    return stated == size and total == checksum and block[156] in b"0\0"


def refuse_compressed(start: bytes) -> None:
    for magic, name in _COMPRESSED.items():
        if start.startswith(magic):
            detail = f"it is compressed with {name}, so no clip lies at an offset that can be read"
            raise ClipError("compressed_shard", detail)


def walk(shard: Shard) -> tuple[list[Member], ClipError | None]:
    """The whole files of a tar, and the damage that ended the walk early."""
    size = shard.stat().size
    refuse_compressed(shard.read(0, min(size, 8)))
    members: list[Member] = []
    overrides: dict[bytes, bytes] = {}
    at = 0
    while at + BLOCK <= size:
        block = shard.read(at, BLOCK)
        if not any(block):
            return members, _after_end(shard, at, size)
        header = _decoded(block, overrides)
        if header is None:
            return members, ClipError("corrupt_shard", f"there is no tar header at byte {at:,}")
        at += BLOCK
        if at + header.size > size:
            break
        if header.type in (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME):
            text = shard.read(at, min(header.size, _MAX_EXTENSION_BYTES))
            is_pax = header.type == tarfile.XHDTYPE
            overrides |= dict(_PAX_RECORD.findall(text)) if is_pax else {b"path": text}
        else:
            if header.isfile():
                members.append(Member(header.name, at, header.size))
            overrides = {}
        at += -(-header.size // BLOCK) * BLOCK
    return members, ClipError("short_shard", f"the tar is cut off at byte {size:,}")


def _decoded(block: bytes, overrides: dict[bytes, bytes]) -> tarfile.TarInfo | None:
    """A header, with what the PAX or GNU headers before it say of its file."""
    try:
        header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        if header.isfile():
            header.size = int(overrides.get(b"size", header.size))
    except (tarfile.HeaderError, ValueError):
        return None
    header.name = overrides.get(b"path", b"").rstrip(b"\0").decode(errors="replace") or header.name
    if header.type in _DATALESS:
        header.size = 0
    return header if header.size >= 0 else None


def _after_end(shard: Shard, at: int, size: int) -> ClipError | None:
    """A loader stops at the first block of zeros, and would silently lose whatever follows."""
    if size - at <= _MAX_PADDING_BYTES and not shard.read(at, size - at).strip(b"\0"):
        return None
    return ClipError("corrupt_shard", f"zeros end the tar at byte {at:,} of {size:,}")


class Archive:
    """A shard's members, listed only when a row needs explaining."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    @functools.cached_property
    def members(self) -> dict[int, Member]:
        return {member.offset: member for member in walk(self._shard)[0]}

    @functools.cached_property
    def _offsets_by_size(self) -> dict[int, list[int]]:
        offsets: dict[int, list[int]] = {}
        for member in self.members.values():
            offsets.setdefault(member.size, []).append(member.offset)
        return offsets

    def name(self, block: bytes, offset: int) -> str | None:
        """The name of the member at `offset`, of which `block` may hold only a stand-in."""
        header = _decoded(block, {})
        if header and (block[99] or "?" in header.name) and offset in self.members:
            return self.members[offset].name
        return header.name if header and header.isfile() else None

    def check(self, block: bytes, offset: int, size: int) -> None:
        """Unless a member lies exactly here, say where the row should have pointed."""
        header = _decoded(block, {})
        here = header if header and header.isfile() and header.size else self.members.get(offset)
        if here and here.size == size:
            return
        offsets = self._offsets_by_size.get(size)
        if offsets:
            right = self.members[min(offsets, key=lambda other: abs(other - offset))]
            hint = f"{right.name} has the row's size, at offset {right.offset}"
            found = f"is that of a member of {here.size:,} bytes" if here else "follows no header"
            raise ClipError("bad_offset", f"offset {offset} {found}; {hint}")
        if here:
            raise ClipError("bad_size", f"the member has {here.size:,} bytes, the row {size:,}")
        hint = "no member has the row's size" if self.members else "the shard is not a tar"
        raise ClipError("bad_offset", f"offset {offset} follows no tar header, and {hint}")
