"""From the lines and rows of a manifest to a table of clips."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.storage.tar import Member
from pytest_labgates.core.reading.columns import converted
from pytest_labgates.core.reading.files import LabFile, line_blocks, parse_record
from pytest_labgates.core.reading.tables import JSONL
from pytest_labgates.core.results import InputError

Item = TypeVar("Item")
Entry = dict[str, Any]
Faults = dict[int, tuple[str, str]]
"""A code and a detail, by position in a table."""

BATCH_ENTRIES = 2**12


def batched(items: Iterable[Item]) -> Iterator[list[Item]]:
    stream = iter(items)
    while batch := list(itertools.islice(stream, BATCH_ENTRIES)):
        yield batch


def spread(items: Any, most: int) -> Any:
    """Up to `most` items of a list or an array, evenly spaced."""
    return items[:: -(-len(items) // most) or 1]


def lines(file: LabFile) -> Iterator[tuple[int, bytes]]:
    """Every line by its number, blank ones too, without its line feed."""
    for first, block in line_blocks(file):
        yield from enumerate(block.removesuffix(b"\n").split(b"\n"), first)


def line_arrays(file: LabFile) -> Iterator[tuple[pa.Array, pa.Array]]:
    """The numbers and the trimmed text of every line, a block at a time."""
    for first, block in line_blocks(file):
        if b"\r" in block and re.search(rb"\r[^\r\n]", block):
            message = "has a carriage return within a line. Save it with LF or CRLF line ends."
            raise InputError("bad_format", file.name, message)
        whole = block if block.endswith(b"\n") else block + b"\n"
        ends = np.flatnonzero(np.frombuffer(whole, np.uint8) == ord("\n")) + 1
        offsets = pa.py_buffer(np.append(0, ends).astype(np.int32))
        text = pa.StringArray.from_buffers(len(ends), offsets, pa.py_buffer(whole))
        try:
            text[-1].as_py()  # `line_blocks` has not decoded a last line that has no end.
        except UnicodeDecodeError:
            message = "is not UTF-8, or is cut off within a character. Save it whole, as UTF-8."
            raise InputError("bad_format", file.line(first + len(ends) - 1), message) from None
        yield pa.array(np.arange(first, first + len(ends))), pc.ascii_trim_whitespace(text)


def texts(file: LabFile) -> Iterator[tuple[int, str]]:
    """The same, a line at a time."""
    for numbers, block in line_arrays(file):
        for at in range(0, len(block), BATCH_ENTRIES):
            yield from enumerate(block[at : at + BATCH_ENTRIES].to_pylist(), numbers[at].as_py())


class Records:
    """The JSON objects on chosen lines of a file, which are asked for in order."""

    def __init__(self, file: LabFile) -> None:
        self._lines = lines(file) if file.suffix in JSONL else iter(())

    def at(self, wanted: int) -> dict[str, Any] | None:
        return next((parse_record(line) for number, line in self._lines if number == wanted), None)


def fields(split: pa.ListArray, count: int) -> list[pa.Array]:
    """The first fields of lines that were split. One that a line lacks is null."""
    offsets = np.asarray(split.offsets)
    starts, ends = offsets[:-1], offsets[1:]
    return [split.values.take(pa.array(starts + n, mask=starts + n >= ends)) for n in range(count)]


def floats(values: pa.Array) -> pa.Array:
    """Null for what is no number. A plain cast is far quicker, where it succeeds."""
    with contextlib.suppress(pa.ArrowInvalid):
        if values.type == pa.string():
            return values.cast(pa.float64())
    return converted(values, "float")


def repeated(text: str, size: int) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(np.zeros(size, np.int32), [text], safe=False)


def placed(file: LabFile, numbers: Any, **columns: pa.Array) -> pa.Table:
    """A table of clips for these lines of a file."""
    place = {"file": repeated(file.name, len(numbers)), "line": pa.array(numbers)}
    return clips.from_columns(place | columns)


def count(table: pa.Table, before: int) -> int:
    """How many rows there are up to the end of this table."""
    numbers = table["row"].drop_null()
    return int(numbers[-1].as_py()) + 1 if len(numbers) else before


def fault(shard: str, code: str, detail: str) -> Entry:
    """A fault of a whole shard or file."""
    return {"shard": shard, "code": code, "detail": detail}


def member(shard: str, found: Member) -> Entry:
    return {"shard": shard, "member": found.name, "offset": found.offset, "nbytes": found.size}


def where(mask: pa.Array, code: str, detail: str) -> Faults:
    """A fault at each position where a mask is true. Null is false."""
    return dict.fromkeys(clips.positions(mask), (code, detail))


def missing(name: str, values: pa.Array) -> Faults:
    """The rows that have no value in a column that they need."""
    if pa.types.is_dictionary(values.type) and values.dictionary.null_count:
        values = values.dictionary_decode()
    return where(values.is_null(), "bad_field", f"{name} is missing") if values.null_count else {}


def with_own(
    table: pa.Table, values: Mapping[str, list[Any]], where: str, *, required: bool
) -> pa.Table:
    """With the columns that an own gate wants. One that is `required` must have some value."""
    for name, column in values.items():
        if required and all(value is None for value in column):
            raise no_field(where, name)
        try:
            array = pa.array(column)
        except (pa.ArrowException, OverflowError, UnicodeEncodeError):
            array = pa.array([None if value is None else json.dumps(value) for value in column])
        table = table.append_column(clips.OWN + name, array)
    return table


def no_field(where: str, name: str) -> InputError:
    return InputError("missing_column", where, f"has no field {name!r}. Correct the gate.")


def repeats() -> Callable[[object], bool]:
    """Says of each key whether it was given before. It keeps their hashes, not the keys."""
    seen: set[int] = set()

    def is_repeat(key: object) -> bool:
        before = len(seen)
        seen.add(hash(key))
        return len(seen) == before

    return is_repeat
