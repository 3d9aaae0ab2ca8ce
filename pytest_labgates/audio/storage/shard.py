"""Read a shard or a loose file, with as few requests as its place calls for."""

from __future__ import annotations

import bisect
import contextlib
import gzip
import io
import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Sequence
from typing import IO, Any, Self

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.storage.session import Session, Stamp
from pytest_labgates.audio.storage.sources import File, Object, Read
from pytest_labgates.core.storage.urls import is_url

NEAR_BYTES = 2**15
"""Ranges that are no further apart are read as one."""
_LEAST_AHEAD, _MOST_AHEAD = 2**13, 2**22
_MOST_KEPT_BYTES = 2**23
MAX_UNPACKED_BYTES = 2**36
_MOST_COPIES = 2

_copies: dict[object, IO[bytes]] = {}
_unpacking = threading.Lock()

Range = tuple[int, int]
"""A start and an end."""


class Shard:
    """A `.tar.gz` is read through an unpacked copy. Whatever goes wrong is a ClipError."""

    def __init__(self, session: Session, name: str, as_stored: bool = False) -> None:
        self.name, self._session = name, session
        copy = session.copies.get(name)
        self._is_remote = is_url(name) and copy is None
        self._source = Object(session, name) if self._is_remote else File(session, name, copy)
        self.is_packed = session.unpacks and is_packed(name) and not as_stored
        """Whether it has yet to be unpacked."""
        self._unpacked_size: int | None = None
        self._failure = ""
        self._plan: Sequence[Range] | None = None
        self._kept = _Kept()
        self._ahead, self._last_end = _LEAST_AHEAD, -NEAR_BYTES - 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._source.close()

    def stat(self) -> Stamp:
        if self.name not in self._session.stamps:
            self._session.stamps[self.name] = self._source.stat()
        return self._session.stamps[self.name]

    @property
    def size(self) -> int:
        """How many bytes there are to read."""
        self._unpack()
        return self.stat().size if self._unpacked_size is None else self._unpacked_size

    def _unpack(self) -> None:
        if self.is_packed:
            copy = _unpacked(Shard(self._session, self.name, as_stored=True), self._session)
            self._source, self._is_remote = File(self._session, self.name, copy), False
            self._unpacked_size, self.is_packed = os.fstat(copy.fileno()).st_size, False

    def plan(self, ranges: Sequence[Range]) -> None:
        """From now on keep all that is read, and let a read take in the near ones of `ranges`."""
        self._plan = ranges

    @property
    def read(self) -> Read:
        """Gives exactly `size` bytes from `offset`, which must be there."""
        if self.is_packed:
            self._unpack()
        is_direct = self._plan is None and not self._is_remote
        return self._source.read if is_direct else self._read_and_keep

    def _read_and_keep(self, offset: int, size: int) -> bytes:
        if (data := self._kept.get(offset, size)) is not None:
            return data
        if self._failure:
            raise ClipError("io", self._failure)
        if self._plan is None:
            end = self._end_with_readahead(offset, offset + size)
            self._kept.shrink(_MOST_KEPT_BYTES)
        else:
            end = _end_with_near(self._plan, offset, offset + size)
        try:
            data = self._source.read(offset, end - offset)
        except ClipError as error:
            if error.code == "io":
                self._failure = error.detail
            raise
        self._kept.add(offset, data)
        return data[:size]

    def _end_with_readahead(self, start: int, end: int) -> int:
        """Enough for the next few tar headers, and more each time that they prove to be dense."""
        is_dense = abs(start - self._last_end) <= NEAR_BYTES
        self._ahead = min(2 * self._ahead, _MOST_AHEAD) if is_dense else _LEAST_AHEAD
        self._last_end = max(end, min(start + self._ahead, self.size))
        return self._last_end


def is_packed(name: str) -> bool:
    return name.endswith((".tar.gz", ".tgz"))


def _unpacked(stored: Shard, session: Session) -> IO[bytes]:
    """A temporary copy. The last few stay, as a shard is opened again for each step of a pass."""
    with stored, _unpacking:
        key = session.root, stored.name, stored.stat()
        if key not in _copies:
            if len(_copies) == _MOST_COPIES:
                del _copies[next(iter(_copies))]
            _copies[key] = _inflated(io.BufferedReader(Stream(stored), _MOST_AHEAD), session)
        return _copies[key]


def _inflated(stored: io.BufferedReader, session: Session) -> IO[bytes]:
    """As far as it goes: a walk of the copy then finds where it was cut."""
    source = gzip.GzipFile(fileobj=stored) if stored.peek().startswith(b"\x1f\x8b") else stored
    try:
        with tempfile.TemporaryFile() as copy:
            with contextlib.suppress(EOFError):
                while piece := source.read1(_MOST_AHEAD):
                    session.reading()
                    if copy.write(piece) and copy.tell() > MAX_UNPACKED_BYTES:
                        raise ClipError("too_large", "it unpacks to over the limit of 64 GiB")
            kept = io.FileIO(os.dup(copy.fileno()), closefd=False)
            weakref.finalize(kept, os.close, kept.fileno())
            return kept
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ClipError("corrupt_shard", f"its gzip stream is damaged ({error})") from None
    except OSError as error:
        raise ClipError("io", f"cannot be unpacked in TMPDIR ({error.strerror})") from None


def _end_with_near(ranges: Sequence[Range], start: int, end: int) -> int:
    for later in range(bisect.bisect_left(ranges, (start, 0)), len(ranges)):
        if ranges[later][0] - end > NEAR_BYTES:
            break
        end = max(end, ranges[later][1])
    return end


class _Kept:
    """Pieces of a file that have been read."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._pieces: list[bytes] = []
        self._size = 0

    def get(self, offset: int, size: int) -> bytes | None:
        """The piece that starts last before `offset` may lie within the one before it."""
        after = bisect.bisect_right(self._starts, offset)
        for index in range(after - 1, max(after - 4, -1), -1):
            skip = offset - self._starts[index]
            if skip + size <= len(self._pieces[index]):
                return self._pieces[index][skip : skip + size]
        return None if size else b""

    def add(self, offset: int, data: bytes) -> None:
        index = bisect.bisect_right(self._starts, offset)
        self._starts.insert(index, offset)
        self._pieces.insert(index, data)
        self._size += len(data)

    def shrink(self, most: int) -> None:
        while self._size > most:
            del self._starts[0]
            self._size -= len(self._pieces.pop(0))


class Window:
    """A clip that is sliced like bytes, and read only where it is sliced. `head` is at hand."""

    __slots__ = ("_head", "_offset", "_read", "_size")

    def __init__(self, read: Read, offset: int, size: int, head: bytes) -> None:
        self._read, self._offset, self._size, self._head = read, offset, size, head

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        if stop <= len(self._head) or stop <= start:
            return self._head[start:stop]
        return self._read(self._offset + start, stop - start)


class Stream(io.RawIOBase):
    """A shard as a file that can seek, for a library that reads its format."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self._size, self._at = shard, shard.size, 0
        self.failure: ClipError | None = None
        """Why a read failed, which the library may pass on as an error of its own."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._at, io.SEEK_END: self._size}[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._at, 0)
        try:
            data = self._shard.read(self._at, left if size < 0 else min(size, left))
        except ClipError as error:
            self.failure = error
            raise
        self._at += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
