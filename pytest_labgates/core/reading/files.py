"""Open the lab's files, and turn each way in which that fails into a message with a remedy."""

from __future__ import annotations

import codecs
import collections
import functools
import gzip
import io
import json
import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import IO, Any, cast

from pytest_labgates.core.reading.delimited import Rows
from pytest_labgates.core.reading.formats import named_by, unread_format
from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage.objects import ObjectStorage, Stored
from pytest_labgates.core.text import clipped

MAX_JSON_BYTES = 256 * 2**20
MAX_LINE_BYTES = 16 * 2**20
BLOCK_BYTES = 4 * 2**20
ENCODING = "utf-8-sig"
EXACT_FLOATS = 2.0**53
"""From here on, a float cannot hold every whole number."""


@dataclass(frozen=True)
class LabFile:
    """A regular file or an object, with the name under which messages and the report show it."""

    path: Path
    name: str
    size: int
    version: str = field(default="", compare=False)
    """Changes with the content: an object's ETag, or a file's time of change."""
    storage: ObjectStorage | None = field(default=None, compare=False, repr=False)
    """Where an object is read from. Its `name` is then its URL."""
    tolerates_cut: bool = False

    @classmethod
    def at(cls, path: Path, name: str) -> LabFile:
        """Refuse anything but a regular file: opening a FIFO would hang."""
        try:
            info = path.stat()
        except (FileNotFoundError, NotADirectoryError, ValueError):
            what = "is a link to nothing" if os.path.islink(path) else "does not exist"
            raise InputError(
                "missing_file", name, f"{what}. Restore the file, or correct the path."
            ) from None
        except OSError as error:
            raise unreadable(name, error) from None
        if not stat.S_ISREG(info.st_mode):
            kind = "a folder" if stat.S_ISDIR(info.st_mode) else "a pipe, socket or device"
            raise InputError("missing_file", name, f"is {kind}. Give the path of a regular file.")
        return cls(path, name, info.st_size, str(info.st_mtime_ns))

    @property
    def local_path(self) -> Path:
        """For a library that opens or maps the file by itself."""
        if self.storage is not None:
            message = "is in object storage, and this kind of file is read only from disk."
            raise InputError("missing_file", self.name, f"{message} Copy it into the lab.")
        return self.path

    @functools.cached_property
    def suffix(self) -> str:
        """The extension in lower case, looking through `.gz`: `.jsonl` for `A.JSONL.gz`."""
        return os.path.splitext(self.path.name.lower().removesuffix(".gz"))[1]

    def maybe_cut(self) -> LabFile:
        """This file as a killed writer may have left it: a cut `.gz` ends in one torn line."""
        return replace(self, tolerates_cut=True)

    def line(self, number: int) -> str:
        """The place of a line, for a finding's `where`."""
        return f"{self.name}:{number}"

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, unzipped if its name ends in `.gz`."""
        zipped = self.path.name.lower().endswith(".gz")
        if zipped and not self.size and not self.tolerates_cut:
            raise _cut(self)
        try:
            with self._stored_bytes() as raw, gzip.open(raw) if zipped else raw as stream:
                yield cast("IO[bytes]", stream)
        except EOFError:
            raise _cut(self) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(
                "bad_format",
                self.name,
                f"is not a whole gzip file ({error}). If it is not gzipped, take .gz off its name. "
                "Otherwise restore it from its source.",
            ) from None
        except UnicodeDecodeError:
            raise InputError(
                "bad_format",
                self.name,
                "is not UTF-8 text (UTF-16 or a Windows code page?). Save it as UTF-8.",
            ) from None
        except OSError as error:
            raise unreadable(self.name, error) from None

    def _stored_bytes(self) -> IO[bytes]:
        if self.storage is None:
            return self.path.open("rb")
        return self.storage.open(Stored(self.name, self.size, self.version))


def _cut(file: LabFile) -> InputError:
    message = "is not a whole gzip file: it was cut short, and the rest is lost. Copy it again."
    return InputError("bad_format", file.name, message)


def unreadable(name: str, error: OSError) -> InputError:
    reason = error.strerror or error
    return InputError("io", name, f"cannot be read ({reason}). Check its permissions and storage.")


def read_text(file: LabFile, max_bytes: int) -> str:
    """A whole UTF-8 file of at most `max_bytes`."""
    with file.open() as stream:
        data = bytearray()
        while len(data) <= max_bytes and (piece := stream.read(2**16)):
            data += piece
        if len(data) > max_bytes:
            raise InputError(
                "too_large", file.name, f"is over the limit of {max_bytes >> 20} MiB. Split it."
            )
        return data.decode(ENCODING)


def read_json(file: LabFile, *, unique_keys: bool = False) -> Any:
    """A whole JSON document. NaN and Infinity are read as Python reads them."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
            message = f"has the key {clipped(key)!r} twice in one object, which hides a value."
            raise InputError("bad_format", file.name, f"{message} Remove or rename one.")
        return record

    try:
        with naming_foreign(file, ["JSON"]):
            text = read_text(file, MAX_JSON_BYTES)
            return json.loads(text, object_pairs_hook=unique if unique_keys else None)
    except json.JSONDecodeError as error:
        _refuse_other_text(file, error)
        found = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        where = file.line(error.lineno)
        reason = f"{error.msg}, column {error.colno}: {repr(found) if found else 'no more text'}"
    except (RecursionError, ValueError):
        where, reason = file.name, "nested too deeply, or a number of thousands of digits"
    raise InputError("bad_format", where, f"is not valid JSON ({reason}). Repair or rewrite it.")


def _refuse_other_text(file: LabFile, error: json.JSONDecodeError) -> None:
    """Raise if the text is no broken JSON document, but was never meant to be one."""
    if error.msg == "Extra data" and error.lineno > 1 and error.doc.startswith("{", error.pos):
        raise unread_format(file.name, ["one JSON document"], seen="JSON Lines") from None
    if file.suffix != ".json" and error.doc.lstrip()[:1] not in ("", "{", "["):
        raise unread_format(file.name, ["JSON"]) from None


def foreign(file: LabFile) -> str:
    """What a file's first bytes say that it is, such as `an HDF5 file`, or nothing."""
    with file.open() as stream:
        return named_by(stream.read(32))


@contextmanager
def naming_foreign(file: LabFile, reads: Sequence[str]) -> Iterator[None]:
    """If text cannot be parsed because the file is in some other format, say that instead."""
    try:
        yield
    except (InputError, json.JSONDecodeError) as error:
        is_storage = isinstance(error, InputError) and error.finding.code == "io"
        if not is_storage and (seen := foreign(file)):
            raise unread_format(file.name, reads, seen=seen) from None
        raise


def line_blocks(file: LabFile) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines of UTF-8, each with the number of its first line."""
    with file.open() as stream:
        number, pending = 1, bytearray()
        try:
            while piece := cast("io.BufferedReader", stream).read1(BLOCK_BYTES):
                pending += piece
                if len(pending) > MAX_LINE_BYTES and pending.find(b"\n", 0, MAX_LINE_BYTES + 1) < 0:
                    raise _long_line(file, number)
                if len(pending) >= BLOCK_BYTES and (end := pending.rfind(b"\n") + 1):
                    block, pending = bytes(memoryview(pending)[:end]), pending[end:]
                    yield number, _without_bom(block)
                    number += block.count(b"\n")
        except EOFError:
            if not file.tolerates_cut:
                # Discovery reads the first line alone, and must still recognise a cut file.
                if end := pending.rfind(b"\n") + 1:
                    yield number, _without_bom(bytes(pending[:end]))
                raise
            pending += b"\0"  # No JSON holds a NUL, so the last line is torn wherever the cut fell.
        if pending:
            yield number, _without_bom(bytes(pending))


def _long_line(file: LabFile, number: int) -> InputError:
    message = f"is a line of over {MAX_LINE_BYTES >> 20} MiB. Write one record per line."
    return InputError("too_large", file.line(number), message)


def _without_bom(block: bytes) -> bytes:
    """Also proves that the whole lines are UTF-8. A torn last one may end inside a character."""
    block[: block.rfind(b"\n") + 1].decode(ENCODING)
    return block.removeprefix(codecs.BOM_UTF8)


def _exact_number(text: str) -> float | int | str:
    """A float, unless that would round an id or a timestamp such as `1780000000000001001.0`."""
    value = float(text)
    if not EXACT_FLOATS <= abs(value) <= 2.0**64:
        return value
    exact = Decimal(text)
    return int(exact) if exact == int(exact) else text


_DECODER = json.JSONDecoder(parse_float=_exact_number)


def parse_record(line: bytes) -> dict[str, Any] | None:
    """The JSON object on a line, or None if the line holds anything else."""
    try:
        record = _DECODER.decode(line.removeprefix(codecs.BOM_UTF8).decode())
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def json_lines(file: LabFile) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Each line that is not blank, by number: its JSON object, or None if it is not one."""
    for first, block in line_blocks(file):
        for number, line in enumerate(block.split(b"\n"), first):
            if line.strip():
                yield number, parse_record(line)


def csv_rows(file: LabFile) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, by the number of its first line, the header first."""
    with file.open() as stream, io.TextIOWrapper(stream, ENCODING, newline="") as text:
        yield from Rows(_lines(file, text), "\t" if file.suffix == ".tsv" else ",", file.line)


def _lines(file: LabFile, text: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(functools.partial(text.readline, MAX_LINE_BYTES), ""), 1):
        if len(line) == MAX_LINE_BYTES:
            raise _long_line(file, number)
        yield line
