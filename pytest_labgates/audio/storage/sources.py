"""A file on a mount, or an object in a bucket. Trouble with either is told from bad data."""

from __future__ import annotations

import errno
import functools
import os
import stat
import tempfile
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, TypeVar

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.storage.session import Session, Stamp
from pytest_labgates.core.storage.failures import StorageError
from pytest_labgates.core.storage.objects import Stored
from pytest_labgates.core.storage.urls import is_foreign_url

Result = TypeVar("Result")

Read = Callable[[int, int], bytes]
"""Takes an offset and a size."""

MAX_CLIP_BYTES = 2**30
_PIECE_BYTES = 2**24
_PAUSES_S = (0.1, 0.5)
_MOST_FAILURES = 3
_TRANSIENT = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.ENOTCONN}
_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}


def _missing(session: Session, detail: str = "") -> ClipError:
    code, noun = ("missing_clip", "file") if session.loose else ("missing_shard", "shard")
    return ClipError(code, detail or f"the {noun} does not exist")


def _in_pieces(read: Read, offset: int, size: int) -> bytes:
    """So that a long read is not taken for a stalled one."""
    if size > MAX_CLIP_BYTES:
        raise ClipError("too_large", f"{size:,} bytes is over the limit of 1 GiB a clip")
    starts = range(offset, offset + size, _PIECE_BYTES)
    return b"".join(read(start, min(_PIECE_BYTES, offset + size - start)) for start in starts)


class File:
    """It, or its `copy`, is opened when first read. An error that may pass is tried again."""

    def __init__(self, session: Session, name: str, copy: IO[bytes] | None = None) -> None:
        self._session, self._name, self._copy = session, name, copy
        self._descriptor: int | None = None
        self._failures = 0

    def stat(self) -> Stamp:
        """Proves that this is a regular file: opening a FIFO would hang."""
        self._session.reading()
        started = time.perf_counter()
        try:
            info = self._stat()
        except OSError as error:
            info = self._retried(error, self._stat)
        self._session.took(time.perf_counter() - started, 0)
        if info is None:
            raise self._why_absent()
        if not stat.S_ISREG(info.st_mode):
            raise _missing(self._session, "this is a folder, a pipe or a device, not a file")
        return Stamp(info.st_size, f"{info.st_mtime_ns} {info.st_ctime_ns}")

    def read(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes."""
        if size > _PIECE_BYTES:
            return _in_pieces(self.read, offset, size)
        self._session.reading()
        started = time.perf_counter()
        try:
            data = self._read(offset, size)
        except OSError as error:
            data = self._retried(error, functools.partial(self._read, offset, size))
        self._session.took(time.perf_counter() - started, size)
        return data

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.closerange(descriptor, descriptor + 1)  # Unlike os.close, it never raises.

    def _why_absent(self) -> ClipError:
        if is_foreign_url(self._name):
            return ClipError("unsupported_source", "only the URLs of buckets are fetched")
        for form in ("NFC", "NFD"):
            other = unicodedata.normalize(form, self._name)
            if other != self._name and os.path.exists(os.path.join(self._session.root, other)):
                detail = f"its name is in Unicode's form {form} on disk, and not in the manifest"
                return _missing(self._session, detail)
        return _missing(self._session)

    def _stat(self) -> os.stat_result | None:
        try:
            return os.stat(os.path.join(self._session.root, self._name))
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise

    def _read(self, offset: int, size: int) -> bytes:
        if self._descriptor is None:
            self._descriptor = self._open()
        data = os.pread(self._descriptor, size, offset)
        while len(data) < size:
            if not (more := os.pread(self._descriptor, size - len(data), offset + len(data))):
                raise OSError(errno.EIO, "the file shrank during the run")
            data += more
        return data

    def _open(self) -> int:
        if self._copy:
            return os.dup(self._copy.fileno())
        return os.open(os.path.join(self._session.root, self._name), os.O_RDONLY)

    def _retried(self, error: OSError, action: Callable[[], Result]) -> Result:
        """Try again after `error`, unless that is hopeless."""
        for pause in _PAUSES_S:
            self.close()  # A stale handle is cured only by opening the path again.
            if error.errno not in _TRANSIENT or self._failures >= _MOST_FAILURES:
                break
            time.sleep(pause)
            self._session.reading()
            try:
                return action()
            except OSError as again:
                error = again
        self._failures += 1
        raise ClipError("io", f"cannot be read ({error.strerror})") from None


class Object:
    """Every read asks for the version that was first seen, so a change is `io`."""

    def __init__(self, session: Session, url: str) -> None:
        self._session, self._url = session, url
        session.is_slow = True

    def stat(self) -> Stamp:
        with self._request():
            stored = self._session.objects.stat(self._url)
        return Stamp(stored.size, stored.etag)

    def read(self, offset: int, size: int) -> bytes:
        if size > _PIECE_BYTES:
            return _in_pieces(self.read, offset, size)
        with self._request():
            return self._session.objects.read(self._stored(), offset, size)

    def download(self) -> None:
        """Stream it to a temporary file, which later reads of this session use instead."""
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with self._request():
                for piece in self._session.objects.stream(self._stored()):
                    self._session.reading()
                    copy.write(piece)
            copy.flush()
        except BaseException:
            copy.close()
            raise
        self._session.copies[self._url] = copy

    def close(self) -> None:
        """There is nothing to close."""

    def _stored(self) -> Stored:
        return Stored(self._url, *self._session.stamps[self._url])

    @contextmanager
    def _request(self) -> Iterator[None]:
        self._session.reading()
        try:
            yield
        except StorageError as error:
            if error.finding.code == "missing_file":
                raise _missing(self._session) from None
            raise ClipError(error.finding.code, error.finding.message.rstrip(".")) from None
