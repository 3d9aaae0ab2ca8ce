"""Recognise `s3://`, `gs://` and `az://` URLs, also once they have been joined like paths.

Joining treats a URL as a relative path, so `root / "s3://bucket/key"` is `/lab/s3:/bucket/key`.
Reading that back as the URL lets all code that handles paths handle objects too.
"""

from __future__ import annotations

import re
from os import PathLike, fspath

_URL = re.compile(r"(?:.*/)?(s3|gs|az):/+(?:[^/:@]+:[^@]*@)?([^/].*)", re.DOTALL)
"""A `key:secret@` before the bucket is dropped, so that no message can show it."""

_FOREIGN_URL = re.compile(r"(^|/)(?!(s3|gs|az):)[a-z][a-z0-9]+:/")


def url_of(path: str | PathLike[str]) -> str | None:
    """The URL that a path stands for, or None if it is on disk."""
    text = fspath(path)
    found = _URL.fullmatch(text) if ":/" in text else None
    return f"{found[1]}://{found[2]}" if found else None


def is_url(path: str | PathLike[str]) -> bool:
    return url_of(path) is not None


def is_foreign_url(path: str) -> bool:
    """Whether a path stands for a URL that is never fetched, such as `https://host/a.wav`."""
    return _FOREIGN_URL.search(path) is not None


def split(url: str) -> tuple[str, str]:
    """`s3://bucket` and the key."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key.strip("/")
