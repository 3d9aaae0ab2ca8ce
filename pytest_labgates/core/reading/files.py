"""Open the lab's files, and turn each way in which that fails into a message with a remedy."""

from __future__ import annotations

import codecs
import csv
import functools
import gzip
import io
import itertools
import json
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from pytest_labgates.core.results import InputError

MAX_JSON_BYTES = 256 * 2**20
MAX_LINE_BYTES = 16 * 2**20
BLOCK_BYTES = 4 * 2**20
ENCODING = "utf-8-sig"


@dataclass(frozen=True)
class LabFile:
    """A regular file, with the name under which messages and the report show it."""

    path: Path
    name: str
    size: int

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
            raise _unreadable(name, error) from None
        if not stat.S_ISREG(info.st_mode):
            kind = "a folder" if stat.S_ISDIR(info.st_mode) else "a pipe, socket or device"
            raise InputError("not_a_file", name, f"is {kind}. Give the path of a regular file.")
        return cls(path, name, info.st_size)

    @functools.cached_property
    def suffix(self) -> str:
        """The extension in lower case, looking through `.gz`: `.jsonl` for `A.JSONL.gz`."""
        return os.path.splitext(self.path.name.lower().removesuffix(".gz"))[1]

    def line(self, number: int) -> str:
        """The place of a line, for a finding's `where`."""
        return f"{self.name}:{number}"

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, unzipped if its name ends in `.gz`."""
        zipped = self.path.name.lower().endswith(".gz")
        try:
            with gzip.open(self.path) if zipped else self.path.open("rb") as stream:
                yield cast("IO[bytes]", stream)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(
                "bad_format", self.name, f"is not a whole gzip file ({error}). Copy it again."
            ) from None
        except UnicodeDecodeError:
            raise InputError(
                "bad_encoding",
                self.name,
                "is not UTF-8 text (UTF-16 or a Windows code page?). Save it as UTF-8.",
            ) from None
        except OSError as error:
            raise _unreadable(self.name, error) from None


def _unreadable(name: str, error: OSError) -> InputError:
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


def read_json(file: LabFile) -> Any:
    """A whole JSON document. NaN and Infinity are read as Python reads them."""
    try:
        return json.loads(read_text(file, MAX_JSON_BYTES))
    except json.JSONDecodeError as error:
        where, reason = file.line(error.lineno), f"{error.msg}, column {error.colno}"
    except (RecursionError, ValueError):
        where, reason = file.name, "nested too deeply, or a number of thousands of digits"
    raise InputError("bad_format", where, f"is not valid JSON ({reason}). Repair or rewrite it.")


def line_blocks(file: LabFile) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines of UTF-8, each with the number of its first line."""
    with file.open() as stream:
        number, pending = 1, bytearray()
        for piece in _pieces(stream):
            pending += piece
            if len(pending) > MAX_LINE_BYTES and pending.find(b"\n", 0, MAX_LINE_BYTES + 1) < 0:
                raise _long_line(file, number)
            if len(pending) >= BLOCK_BYTES and (end := pending.rfind(b"\n") + 1):
                block, pending = bytes(memoryview(pending)[:end]), pending[end:]
                yield number, _without_bom(block)
                number += block.count(b"\n")
        if pending:
            yield number, _without_bom(bytes(pending))


def _pieces(stream: IO[bytes]) -> Iterator[bytes]:
    """A killed writer leaves a gzip stream with no end. A NUL makes that a torn last line."""
    try:
        while piece := cast("io.BufferedReader", stream).read1(BLOCK_BYTES):
            yield piece
    except EOFError:
        yield b"\0"


def _long_line(file: LabFile, number: int) -> InputError:
    message = f"is a line of over {MAX_LINE_BYTES >> 20} MiB. Write one record per line."
    return InputError("too_large", file.line(number), message)


def _without_bom(block: bytes) -> bytes:
    """Also proves that the whole lines are UTF-8. A torn last one may end inside a character."""
    if not block.isascii():
        block[: block.rfind(b"\n") + 1].decode(ENCODING)
    return block.removeprefix(codecs.BOM_UTF8)


def parse_record(line: bytes) -> dict[str, Any] | None:
    """The JSON object on a line, or None if the line holds anything else."""
    try:
        record = json.loads(line.decode(ENCODING))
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
    """Each row that is not blank, by line number, the header first.

    Commas, tabs or semicolons separate the fields: whichever the first line has most of.
    """
    with file.open() as stream, io.TextIOWrapper(stream, ENCODING, newline="") as text:
        lines = iter(functools.partial(text.readline, MAX_LINE_BYTES), "")
        head = list(itertools.islice(lines, 5))
        delimiter = max(",\t;", key=next(filter(str.strip, head), "").count)
        reader = csv.reader(
            itertools.chain(head, lines), delimiter=delimiter, skipinitialspace=True
        )
        try:
            yield from ((reader.line_num, row) for row in reader if "".join(row).strip())
        except csv.Error as error:
            raise InputError(
                "bad_format", file.line(reader.line_num), f"is not CSV ({error}). Check its quotes."
            ) from None
