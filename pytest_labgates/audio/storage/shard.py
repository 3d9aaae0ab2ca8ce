"""Read shards, and keep trouble with the storage apart from faults in the data."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self, TypeVar

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.core.processes.sandbox import pulse

if TYPE_CHECKING:
    from pytest_labgates.audio.pipeline.job import Job

Result = TypeVar("Result")

MAX_CLIP_BYTES = 2**30
_PIECE_BYTES = 2**24
_PAUSES_S = (0.1, 0.5)
_MOST_FAILURES = 3
_TRANSIENT = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.ENOTCONN}
_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}


class Shard:
    """A file, opened when first read. Whatever goes wrong is a ClipError.

    `item` is the position of the row in hand, which the supervisor is told with each read.
    """

    def __init__(self, job: Job, name: str, item: int = 0) -> None:
        self.item = item
        self._job, self._path = job, os.path.join(job.root, name)
        self._descriptor: int | None = None
        self._failures = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._close()

    def stat(self) -> os.stat_result:
        """Proves that this is a regular file: opening a FIFO would hang."""
        is_loose = self._job.storage == "files"
        missing, noun = ("missing_clip", "file") if is_loose else ("missing_shard", "shard")
        info = self._retried(self._stat)
        if info is None:
            raise ClipError(missing, f"the {noun} does not exist")
        if not stat.S_ISREG(info.st_mode):
            raise ClipError(missing, "this is a folder, a pipe or a device, not a file")
        return info

    def read(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes, which `stat` has shown to be there."""
        if size > MAX_CLIP_BYTES:
            raise ClipError("too_large", f"{size:,} bytes is over the limit of 1 GiB a clip")
        data = self._retried(self._read, offset, size)
        if len(data) == size:
            return data
        pieces, done = [data], len(data)
        while done < size:
            pieces.append(self._retried(self._read, offset + done, size - done))
            done += len(pieces[-1])
        return b"".join(pieces)

    def _stat(self) -> os.stat_result | None:
        try:
            return os.stat(self._path)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise

    def _read(self, offset: int, size: int) -> bytes:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDONLY)
        data = os.pread(self._descriptor, min(size, _PIECE_BYTES), offset)
        if size and not data:
            raise OSError(errno.EIO, "the file shrank during the run")
        return data

    def _retried(self, action: Callable[..., Result], *arguments: int) -> Result:
        attempt = 0
        while True:
            pulse(self.item, True, self._job.patience_s)
            try:
                return action(*arguments)
            except OSError as error:
                self._close()  # A stale handle is cured only by opening the path again.
                hopeless = error.errno not in _TRANSIENT or self._failures >= _MOST_FAILURES
                if hopeless or attempt == len(_PAUSES_S):
                    self._failures += 1
                    raise ClipError("io", f"cannot be read ({error.strerror})") from None
            time.sleep(_PAUSES_S[attempt])
            attempt += 1

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.closerange(descriptor, descriptor + 1)  # Unlike os.close, it never raises.


class Window:
    """A clip that is sliced like bytes, and read only where it is sliced. `head` is at hand."""

    __slots__ = ("_head", "_offset", "_shard", "_size")

    def __init__(self, shard: Shard, offset: int, size: int, head: bytes) -> None:
        self._shard, self._offset, self._size, self._head = shard, offset, size, head

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        if stop <= len(self._head) or stop <= start:
            return self._head[start:stop]
        return self._shard.read(self._offset + start, stop - start)
