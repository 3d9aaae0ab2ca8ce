"""Say why an object cannot be had.

No text of the client's own errors reaches a message: it may hold a signed URL or an access key.
"""

from __future__ import annotations

import re

from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage import urls

_STATUSES = {
    "FileNotFoundError": 404,
    "NotFoundError": 404,
    "InvalidPathError": 404,
    "ValueError": 404,
    "PreconditionError": 412,
    "PermissionDeniedError": 403,
    "UnauthenticatedError": 401,
}
"""A key that the client cannot even spell, such as one with a control character, is missing."""


class StorageError(InputError):
    """An object cannot be had: `missing_file`, `io` or `bucket_not_named`."""


class EmptyObjectError(StorageError):
    """The server has no such range. If that began at 0, the object is empty."""


def client_errors() -> tuple[type[Exception], ...]:
    from obstore.exceptions import BaseError

    return BaseError, OSError, ValueError


def status_of(error: Exception) -> int | None:
    """The HTTP status behind an error, or None if no whole answer came."""
    if status := _STATUSES.get(type(error).__name__):
        return status
    if "redirect without LOCATION" in str(error):
        return 301
    found = re.search(r"non-2xx status code: (\d{3})", str(error))
    return int(found[1]) if found else None


def refusal(url: str, status: int, *, was_seen: bool) -> StorageError:
    """An answer that a retry would not change. `was_seen` is whether the object was there."""
    if was_seen and status in (404, 412, 416):
        message = "changed during the run. Run again when nothing is writing to it."
    elif status == 404:
        message = "does not exist. Restore the object, or correct the URL."
        return StorageError("missing_file", url, message)
    elif status == 416:
        return EmptyObjectError("io", url, "is empty.")
    elif status in (401, 403):
        message = (
            f"cannot be read (the credentials were refused, HTTP {status}). "
            "Check that they have not expired, and that they may read and list the bucket."
        )
    else:
        message = f"cannot be read (HTTP {status}). Check the region, endpoint and credentials."
    return StorageError("io", url, message)


def outage(url: str, status: int | None) -> StorageError:
    """Trouble that outlasted the retries."""
    if status in (429, 503):
        cause, remedy = f"throttled, HTTP {status}", "Lower --lab-workers, or run again later."
    elif status is None:
        cause, remedy = "the connection failed or was reset", "Check the endpoint and the network."
    else:
        cause, remedy = f"the server failed, HTTP {status}", "Run again later."
    return StorageError("io", url, f"cannot be read ({cause}). {remedy}")


def not_named(url: str) -> StorageError:
    bucket = urls.split(url)[0]
    message = (
        "is in a bucket that the configuration does not name, so it was not contacted. "
        f'To allow it, add `"{bucket}": "{bucket}"` under `path_map`.'
    )
    return StorageError("bucket_not_named", url, message)
