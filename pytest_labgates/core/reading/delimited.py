"""Split CSV and TSV text into rows, so that no quote can swallow the rows after it.

In a CSV, a quote that opens a field must close it. A TSV is quoted if pandas or R wrote it, and
holds bare quotes if Common Voice did, so there a quote that does not pair up is plain text.
"""

from __future__ import annotations

import collections
import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pytest_labgates.core.results import InputError

MAX_FIELD_CHARACTERS = 2**17

Line = tuple[int, str]


def delimiter_of(header: str, default: str) -> str:
    return max(default + ",\t;", key=header.count)


def whole_lines(
    block: bytes, delimiter: str, width: int, positions: Sequence[int]
) -> list[pa.Array] | None:
    """These columns of a block in which each line is one plain row, as `Rows` would give them.

    Arrow reads such a block ten times as fast. Any other gives None.
    """
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    is_csv, names = delimiter != "\t", [str(at) for at in range(width)]
    longest = np.diff(ends, prepend=0, append=len(block)).max()
    has_lone_return = b"\r" in block and block.count(b"\r") != block.count(b"\r\n")
    if longest > MAX_FIELD_CHARACTERS or has_lone_return or not positions:
        return None
    if is_csv and (_ends_in_quotes(block, delimiter) or f'{delimiter} "'.encode() in block):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char='"' if is_csv else False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[at] for at in positions],
            ),
        )
    except pa.ArrowInvalid:
        return None
    cells = [pc.ascii_ltrim(column.combine_chunks(), " ") for column in table.columns]
    is_blank = np.all(
        [np.asarray(pc.binary_length(pc.utf8_trim_whitespace(c))) == 0 for c in cells], 0
    )
    if len(table) != len(ends) + (block[-1:] != b"\n") or is_blank.any():
        return None
    for quoted in (each.filter(pc.starts_with(each, '"')) for each in cells):
        if len(quoted) if is_csv else pc.ends_with(pc.ascii_rtrim(quoted, " "), '"').true_count:
            return None
    return cells


def _ends_in_quotes(block: bytes, delimiter: str) -> bool:
    """Arrow takes the end of the data for the end of a quoted field."""
    last = block[block.rfind(b"\n", 0, -1) + 1 :].decode(errors="replace")
    return len(list(csv.reader([last, "x"], delimiter=delimiter))) < 2


class Rows:
    """Each row that is not blank, with the number of its first line. `place` names a line.

    Commas, tabs or semicolons separate the fields: whichever the header has most of, or `default`.
    """

    def __init__(self, lines: Iterable[str], default: str, place: Callable[[int], str]) -> None:
        self._place = place
        self._source = enumerate(lines, 1)
        self._read_ahead: collections.deque[Line] = collections.deque()
        self._delimiter = default
        self._header_is_spaced = False
        self._width = 0
        self._fed: list[str] = []
        self._reader: Iterator[list[str]] = iter(())

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        for number, line in self._lines():
            if not self._width:
                self._choose_delimiter(line)
            row = self._quoted(number, line) if '"' in line else self._bare(line)
            if len(line) > MAX_FIELD_CHARACTERS and max(map(len, row)) > MAX_FIELD_CHARACTERS:
                raise self._long_field(number)
            if "".join(row).strip():
                self._width = self._width or len(row)
                yield number, row

    def _choose_delimiter(self, header: str) -> None:
        """One reader serves all rows. It is fed a line at a time, so that it can take no other."""
        self._delimiter = delimiter_of(header, self._delimiter)
        self._header_is_spaced = f"{self._delimiter} " in header
        fed = iter(self._fed.pop, None)
        self._reader = csv.reader(fed, delimiter=self._delimiter, skipinitialspace=True)

    def _lines(self) -> Iterator[Line]:
        for line in self._source:
            yield line
            while self._read_ahead:
                yield self._read_ahead.popleft()

    def _bare(self, line: str) -> list[str]:
        cells = line.rstrip("\r\n").split(self._delimiter)
        is_spaced = line.startswith(" ") or self._delimiter + " " in line
        return [cell.lstrip(" ") for cell in cells] if is_spaced else cells

    def _is_whole_row(self, line: str) -> bool:
        return line.count(self._delimiter) + 1 == self._width

    def _is_row_not_prose(self, line: str) -> bool:
        """A comma with a space after it is prose, unless the header is written in that way."""
        if self._header_is_spaced:
            return self._is_whole_row(line)
        return self._is_whole_row(line.replace(f"{self._delimiter} ", " "))

    def _quoted(self, number: int, line: str) -> list[str]:
        if self._delimiter == "\t":
            return self._quoted_tsv(line)
        self._fed.append(line)
        try:
            return next(self._reader)
        except IndexError:  # The reader asked for a second line.
            return self._multiline_csv(number, line)
        except csv.Error:
            raise self._long_field(number) from None

    def _multiline_csv(self, number: int, line: str) -> list[str]:
        row, further = self._strictly(line, stop_at_rows=False)
        texts = [line, *(text for _, text in further if text.strip())]
        # Two stray quotes pair up too, around lines that are each a row.
        holds_rows = all(map(self._is_row_not_prose, texts)) and (self._width > 1 or len(texts) > 2)
        if row is None or holds_rows:
            raise InputError(
                "bad_format",
                self._place(number),
                "opens a quote that is not closed in its row, and would swallow the rows after it. "
                'Close it, or quote the whole field and write the quote inside it as "".',
            )
        return row

    def _quoted_tsv(self, line: str) -> list[str]:
        row, further = self._strictly(line, stop_at_rows=self._is_whole_row(line))
        if row is not None and self._width in (0, len(row)):
            return row
        self._read_ahead.extendleft(reversed(further))
        return [re.sub(r'^"([^"]*)"$', r"\1", cell) for cell in self._bare(line)]

    def _strictly(self, line: str, *, stop_at_rows: bool) -> tuple[list[str] | None, list[Line]]:
        """The row that starts on `line` if its quotes pair up, and the further lines taken."""
        further: list[Line] = []

        def texts() -> Iterator[str]:
            yield line
            while following := self._next_line():
                further.append(following)
                if stop_at_rows and self._is_whole_row(following[1]):
                    return
                yield following[1]

        reader = csv.reader(texts(), delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            return next(reader), further
        except csv.Error:
            return None, further

    def _next_line(self) -> Line | None:
        return self._read_ahead.popleft() if self._read_ahead else next(self._source, None)

    def _long_field(self, number: int) -> InputError:
        message = f"has a field of over {MAX_FIELD_CHARACTERS:,} characters. Use Parquet instead."
        return InputError("too_large", self._place(number), message)
