"""Read objects from the buckets that the configuration names, and count what that costs."""

from __future__ import annotations

import io
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, TypeVar

from pytest_labgates.core.storage import failures, providers, urls
from pytest_labgates.core.storage.failures import StorageError as StorageError
from pytest_labgates.core.storage.ranges import IN_FLIGHT, merged
from pytest_labgates.core.storage.ranges import in_flight as in_flight

Result = TypeVar("Result")

PAUSES_S: Sequence[float] = (0.1, 0.3, 1, 3, 6)
"""Before each retry, at most."""

_MOST_GIVEN_UP = 3
"""After this many requests in a row have outlasted their retries, the next ones get none."""

_PAGE = 1000
_CHUNK_BYTES = 2**20
_IN_FLIGHT_BYTES = 128 * 2**20
_READ_AHEAD_BYTES = (2**16, 2**24)


class Stored(NamedTuple):
    """One version of an object. Reading it fails once the object has changed."""

    url: str
    size: int
    etag: str


@dataclass(frozen=True)
class Traffic:
    """Requests sent, retries included, and bytes of objects received."""

    requests: int = 0
    bytes: int = 0

    def __add__(self, other: Traffic) -> Traffic:
        return Traffic(self.requests + other.requests, self.bytes + other.bytes)


class ObjectStorage:
    """Safe to share between threads. A pickled copy keeps the buckets, and counts from zero."""

    def __init__(self, buckets: Iterable[str] = ()) -> None:
        self.buckets = frozenset(buckets)
        self.traffic = Traffic()
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._given_up = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return ObjectStorage, (sorted(self.buckets),)

    def allow(self, configured: object) -> None:
        """Allow each bucket that is named in these settings."""
        self.buckets |= set(urls.buckets_in(configured))

    def allows(self, url: str) -> bool:
        return urls.split(url)[0] in self.buckets

    def take_traffic(self) -> Traffic:
        """The traffic so far. Counting starts again."""
        with self._lock:
            traffic, self.traffic = self.traffic, Traffic()
        return traffic

    def stat(self, url: str) -> Stored:
        return _stored(url, self._request(url, lambda client, key: client.head(key)))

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
        except StorageError as error:
            # Credentials may allow reading an object but not listing its bucket.
            if error.finding.code == "missing_file" or self.is_object(url):
                return False
            raise

    def stats(self, wanted: Iterable[str]) -> list[Stored | StorageError]:
        """`stat` for each, with many in flight."""

        def outcome(url: str) -> Stored | StorageError:
            try:
                return self.stat(url)
            except StorageError as error:
                return error

        return list(in_flight(outcome, wanted))

    def fetch(self, url: str, size: int | None = None) -> tuple[Stored, bytes]:
        """An object, or its first `size` bytes, in one request."""
        try:
            return self._get(url, {"range": (0, size)} if size else {})
        except failures.EmptyObjectError:
            return self.stat(url), b""

    def read(self, stored: Stored, offset: int, size: int) -> bytes:
        """`size` bytes from `offset`, or those that are left."""
        end = min(offset + size, stored.size)
        if end <= offset:
            return b""
        options = {"range": (offset, end), "if_match": stored.etag}
        found, data = self._get(stored.url, options, was_seen=True)
        _check_unchanged(stored, found)
        return data

    def read_ranges(
        self, stored: Stored, ranges: Iterable[tuple[int, int]], gap: int = 2**16
    ) -> Iterator[bytes]:
        """Each (offset, size) in turn. Ranges that follow within `gap` bytes share a request."""
        spans = list(merged(ranges, gap))
        largest = max((span.end - span.start for span in spans), default=0)
        width = min(IN_FLIGHT, 1 + _IN_FLIGHT_BYTES // (largest + 1))
        blocks = in_flight(lambda s: self.read(stored, s.start, s.end - s.start), spans, width)
        for span, block in zip(spans, blocks, strict=True):
            for offset, size in span.ranges:
                yield block[offset - span.start : offset - span.start + size]

    def stream(self, stored: Stored, start: int = 0) -> Iterator[bytes]:
        """The object from `start` on, in one request. After a reset it goes on where it was."""
        client, key = self._client(stored.url)
        retries = 0
        while start < stored.size:
            self._count(requests=1)
            try:
                options = {"range": (start, stored.size), "if_match": stored.etag}
                response = client.get(key, options=options)
                _check_unchanged(stored, _stored(stored.url, response.meta))
                for chunk in response.stream(_CHUNK_BYTES):
                    self._count(received=len(chunk))
                    start, retries, self._given_up = start + len(chunk), 0, 0
                    yield bytes(chunk)
            except failures.client_errors() as error:
                self._pause_or_raise(stored.url, error, retries, was_seen=True)
                retries += 1

    def open(self, stored: Stored) -> IO[bytes]:
        """The object as a file that can seek, read by ranges."""
        return io.BufferedReader(_ObjectFile(self, stored))

    def listing(self, url: str) -> Iterator[Stored]:
        """Every object at any depth below a folder, a page at a time."""
        client, key = self._client(url)
        bucket = urls.split(url)[0]
        last, retries = None, 0
        while True:
            self._count(requests=1)
            try:
                for number, page in enumerate(client.list(key, offset=last, chunk_size=_PAGE)):
                    self._count(requests=int(number > 0))
                    last, retries = page[-1]["path"], 0
                    yield from (_stored(f"{bucket}/{meta['path']}", meta) for meta in page)
                return
            except failures.client_errors() as error:
                self._pause_or_raise(url, error, retries)
                retries += 1

    def children(self, url: str) -> tuple[list[str], list[str]]:
        """The base names of the folders, and of the objects, that lie directly in a folder."""
        found = self._request(url, lambda client, key: client.list_with_delimiter(key))
        folders = list(found["common_prefixes"])
        own_key = urls.split(url)[1]  # Consoles store a folder as an empty object.
        objects = [meta["path"] for meta in found["objects"] if meta["path"] != own_key]
        self._count(requests=max(0, len(folders) + len(objects) - 1) // _PAGE)
        return [_base_name(name) for name in folders], [_base_name(name) for name in objects]

    def _get(
        self, url: str, options: Mapping[str, Any], *, was_seen: bool = False
    ) -> tuple[Stored, bytes]:
        def get(client: Any, key: str) -> tuple[Stored, bytes]:
            response = client.get(key, options=options)
            return _stored(url, response.meta), bytes(response.bytes())

        stored, data = self._request(url, get, was_seen=was_seen)
        self._count(received=len(data))
        return stored, data

    def _request(
        self, url: str, send: Callable[[Any, str], Result], *, was_seen: bool = False
    ) -> Result:
        client, key = self._client(url)
        retries = 0
        while True:
            self._count(requests=1)
            try:
                result = send(client, key)
            except failures.client_errors() as error:
                self._pause_or_raise(url, error, retries, was_seen=was_seen)
                retries += 1
            else:
                self._given_up = 0
                return result

    def _client(self, url: str) -> tuple[Any, str]:
        bucket, key = urls.split(url)
        if bucket not in self.buckets:
            raise failures.not_named(url)
        with self._lock:
            if bucket not in self._clients:
                self._clients[bucket] = providers.client(bucket)
        return self._clients[bucket], key

    def _count(self, requests: int = 0, received: int = 0) -> None:
        with self._lock:
            self.traffic += Traffic(requests, received)

    def _pause_or_raise(
        self, url: str, error: Exception, retries: int, *, was_seen: bool = False
    ) -> None:
        status = failures.status_of(error)
        if status is not None and status < 500 and status not in (408, 429):
            raise failures.refusal(url, status, was_seen=was_seen) from None
        if retries >= len(PAUSES_S) or self._given_up >= _MOST_GIVEN_UP:
            self._given_up += 1
            raise failures.outage(url, status) from None
        time.sleep(PAUSES_S[retries] * random.uniform(0.5, 1))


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
        raise failures.refusal(expected.url, 412, was_seen=True)
