"""Say why an object cannot be had.

No text of the client's own errors reaches a message: it may hold a signed URL or an access key.
"""

from __future__ import annotations

import re

from pytest_labgates.core.results import InputError

_STATUS = re.compile(r"non-2xx status code: (\d{3})")
_CAUSES = {
    "credential provider": "no credentials could be obtained. Sign in again.",
    "token file": "the file with the identity token cannot be read. Check its path.",
    "InvalidPath": (
        "a key below it has `//`, a `.` or `..` folder or a control character, and such a key "
        "ends every listing. Rename that object, or name the files without a pattern."
    ),
    "redirect without LOCATION": "the bucket is in another region. Set its region.",
    "peer certificate": "the server's certificate is not trusted. Set SSL_CERT_FILE.",
    "HttpError": "the connection failed or was reset. Check the endpoint and the network.",
}
"""Of errors with no HTTP status, by words that obstore's text has."""


class StorageError(InputError):
    """An object cannot be had: `missing_file`, `io`, or `bad_setting` for an unnamed bucket."""

    def __init__(self, code: str, where: str, message: str, is_outage: bool = False) -> None:
        super().__init__(code, where, message)
        self.is_outage = is_outage
        """Whether the client retried, and gave up."""


def explained(url: str, error: Exception, *, was_seen: bool) -> StorageError:
    """obstore's error in our words. `was_seen` is whether the object was there before."""
    found = _STATUS.search(str(error))
    status = int(found[1]) if found else None
    if was_seen and status in (404, 412, 416):
        return changed(url)
    # Not any 404: a service that hands out tokens may give one too.
    if isinstance(error, FileNotFoundError):
        message = "does not exist. Restore the object, or correct the URL."
        return StorageError("missing_file", url, message)
    if str(error).startswith("Could not parse path"):
        message = "has `//` or a control character in its key, and cannot be asked for. Rename it."
        return StorageError("missing_file", url, message)
    if status is None:
        return _unanswered(url, str(error))
    return _refused(url, status)


def changed(url: str) -> StorageError:
    return StorageError("io", url, "changed during the run. Run again when nothing writes to it.")


def _refused(url: str, status: int) -> StorageError:
    is_outage = status in (408, 429) or status >= 500
    if status in (401, 403):
        cause = "the credentials were refused. They must be current, and allow reading and listing."
    elif status in (429, 503):
        cause = "requests are throttled. Lower --lab-workers, or run again later."
    elif is_outage:
        cause = "the server failed. Run again later."
    else:
        cause = (
            "the request was refused. Check the bucket's name, region, endpoint and credentials."
        )
    return StorageError("io", url, f"cannot be read (HTTP {status}): {cause}", is_outage)


def _unanswered(url: str, text: str) -> StorageError:
    other = "the answer is not that of an object store. Check the endpoint and any proxy."
    cause = next((cause for words, cause in _CAUSES.items() if words in text), other)
    return StorageError("io", url, f"cannot be read: {cause}", "HttpError" in text)
