"""Read objects from the buckets that the configuration names, and count what that costs."""

from __future__ import annotations

import io
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from pytest_labgates.core.storage import failures, providers, urls
from pytest_labgates.core.storage.failures import StorageError
from pytest_labgates.core.text import texts_in

_MOST_GIVEN_UP = 3
"""After this many requests in a row have outlasted their retries, the next ones get none."""

_PAGE = 1000
_CHUNK_BYTES = 2**20
_READ_AHEAD_BYTES = (2**16, 2**24)


class Stored(NamedTuple):
    """One version of an object. Reading it fails once the object has changed."""

    url: str
    size: int
    etag: str


@dataclass(frozen=True)
class Traffic:
    """Requests sent, without their retries, and bytes of objects received."""

    requests: int = 0
    bytes: int = 0

    def __add__(self, other: Traffic) -> Traffic:
        return Traffic(self.requests + other.requests, self.bytes + other.bytes)


class ObjectStorage:
    """Safe to share between threads. A pickled copy keeps the buckets, and counts from zero."""

    def __init__(self, buckets: Iterable[str] = ()) -> None:
        self.buckets = frozenset(buckets)
        self.traffic = Traffic()
        self._clients: dict[tuple[str, bool], Any] = {}
        self._lock = threading.Lock()
        self._given_up = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return ObjectStorage, (sorted(self.buckets),)

    def allow(self, configured: object) -> None:
        """Allow each bucket that is named in these settings."""
        named = filter(None, map(urls.url_of, texts_in(configured)))
        self.buckets |= {urls.split(url)[0] for url in named}

    def take_traffic(self) -> Traffic:
        """The traffic so far. Counting starts again."""
        with self._lock:
            traffic, self.traffic = self.traffic, Traffic()
        return traffic

    def stat(self, url: str) -> Stored:
        with self._request(url) as (client, key):
            return _stored(url, client.head(key))

    def exists(self, url: str) -> bool:
        """Whether an object, or a folder of them, has this name."""
        return self.is_object(url) or self.is_folder(url)

    def is_object(self, url: str) -> bool:
        try:
            return bool(urls.split(url)[1] and self.stat(url))
        except StorageError as error:
            if error.finding.code == "missing_file":
                return False
            raise

    def is_folder(self, url: str) -> bool:
        """Whether any key lies below this one."""
        try:
            return next(self.listing(url), None) is not None
        except StorageError:
            # Credentials may allow reading an object but not listing its bucket.
            if self.is_object(url):
                return False
            raise

    def read(self, stored: Stored, offset: int, size: int) -> bytes:
        """`size` bytes from `offset`, or those that are left."""
        return b"".join(self.stream(stored, offset, offset + size))

    def stream(self, stored: Stored, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """The object from `start` on, in one request. After a reset it goes on where it was."""
        end = stored.size if end is None else min(end, stored.size)
        if end <= start:
            return
        with self._request(stored.url, was_seen=True) as (client, key):
            response = client.get(key, options={"range": (start, end), "if_match": stored.etag})
            _check_unchanged(stored, _stored(stored.url, response.meta))
            for chunk in response.stream(_CHUNK_BYTES):
                self._count(received=len(chunk))
                yield bytes(chunk)

    def open(self, stored: Stored) -> IO[bytes]:
        """The object as a file that can seek, read by ranges."""
        return io.BufferedReader(_ObjectFile(self, stored))

    def listing(self, url: str) -> Iterator[Stored]:
        """Every object at any depth below a folder, a page at a time, in the server's order."""
        bucket = urls.split(url)[0]
        with self._request(url) as (client, key):
            for number, page in enumerate(client.list(key, chunk_size=_PAGE)):
                self._count(requests=int(number > 0))
                yield from (_stored(f"{bucket}/{meta['path']}", meta) for meta in page)

    def children(self, url: str) -> tuple[list[str], list[str]]:
        """The base names of the folders, and of the objects, that lie directly in a folder."""
        with self._request(url) as (client, key):
            found = client.list_with_delimiter(key)
        folders = list(found["common_prefixes"])
        # Consoles store a folder as an empty object.
        objects = [meta["path"] for meta in found["objects"] if meta["path"] != key]
        self._count(requests=max(0, len(folders) + len(objects) - 1) // _PAGE)
        return [_base_name(name) for name in folders], [_base_name(name) for name in objects]

    @contextmanager
    def _request(self, url: str, *, was_seen: bool = False) -> Iterator[tuple[Any, str]]:
        """The client and the key for one request, which obstore retries."""
        bucket, key = urls.split(url)
        if bucket not in self.buckets:
            message = (
                "is in a bucket that the configuration does not name, so it was not contacted. "
                f'To allow it, add `"{bucket}": "{bucket}"` under `path_map`.'
            )
            raise StorageError("bad_setting", url, message)
        client = self._client(bucket, retries=self._given_up < _MOST_GIVEN_UP)
        from obstore.exceptions import BaseError

        self._count(requests=1)
        try:
            yield client, key
        except (BaseError, OSError, ValueError) as error:
            failure = failures.explained(url, error, was_seen=was_seen)
            self._given_up = self._given_up + 1 if failure.is_outage else 0
            raise failure from None
        self._given_up = 0

    def _client(self, bucket: str, *, retries: bool) -> Any:
        with self._lock:
            if (bucket, retries) not in self._clients:
                self._clients[bucket, retries] = providers.client(bucket, retries=retries)
            return self._clients[bucket, retries]

    def _count(self, requests: int = 0, received: int = 0) -> None:
        with self._lock:
            self.traffic += Traffic(requests, received)


class _ObjectFile(io.RawIOBase):
    """Reads further ahead for as long as the reader goes straight on."""

    def __init__(self, storage: ObjectStorage, stored: Stored) -> None:
        self._storage, self._stored = storage, stored
        self._position = 0
        self._block, self._block_start = b"", 0
        self._ahead = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._stored.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        at = self._position - self._block_start
        if not 0 <= at < len(self._block):
            least, most = _READ_AHEAD_BYTES
            goes_on = at == len(self._block)
            self._ahead = max(least, min(4 * self._ahead, most)) if goes_on else least
            size = max(len(buffer), self._ahead)
            self._block = self._storage.read(self._stored, self._position, size)
            self._block_start, at = self._position, 0
        piece = memoryview(self._block)[at : at + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


def _stored(url: str, meta: Mapping[str, Any]) -> Stored:
    return Stored(url, meta["size"], meta["e_tag"] or "*")


def _base_name(key: str) -> str:
    return key.rpartition("/")[2]


def _check_unchanged(expected: Stored, found: Stored) -> None:
    """Some gateways ignore `If-Match`. Azure quotes an ETag in a header but not in a listing."""
    if (expected.size, expected.etag.strip('"')) != (found.size, found.etag.strip('"')):
        raise failures.changed(expected.url)
