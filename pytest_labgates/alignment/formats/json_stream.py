"""Walk through one JSON object of any size, holding a block of its text at a time.

The standard decoder parses each value. That is faster than `json.load`, which spends most of its
time on the memory for the whole, and faster than an event parser such as ijson.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from pytest_labgates.core.results import InputError

BLOCK_CHARS = 2**18
MAX_VALUE_CHARS = 16 * 2**20

_SPACE = re.compile(r"\s*")
_COMMA = re.compile(r"\s*,\s*")
# Names of operators and files reach a trace unescaped, control characters included.
_decode = json.JSONDecoder(strict=False).raw_decode


class JsonStream:
    """`members()` gives each key. Take its value with `value()` or `items()` before the next."""

    def __init__(self, text: IO[str], name: str) -> None:
        self._source = text
        self._name = name
        self._text = ""
        self._at = 0
        self._lines_before = 0

    def members(self) -> Iterator[str]:
        self._expect("{")
        more = not self._takes("}")
        while more:
            key = self.value()
            self._expect(":")
            yield str(key)
            more = self._expect(",}") == ","
        if self._peek():
            raise self._invalid("more text follows its end", self._at)

    def value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if len(self._text) - self._at > MAX_VALUE_CHARS:
                    reason = f"{error.msg}, or a value of over {MAX_VALUE_CHARS >> 20} MiB"
                    raise self._invalid(reason, error.pos) from None
                if not self._read_more():
                    raise self._invalid(error.msg, error.pos) from None
            except (RecursionError, ValueError):
                raise self._invalid("nested too deeply, or an endless number", self._at) from None
            else:
                # A number that the block cuts short, even at its point or exponent, still parses.
                if end + 2 < len(self._text) or not self._read_more():
                    self._at = end
                    return value

    def items(self) -> Iterator[Any]:
        """The items of an array, one at a time."""
        self._expect("[")
        more = not self._takes("]")
        while more:
            yield from self._items_in_block()
            yield self.value()
            more = self._expect(",]") == ","

    def _items_in_block(self) -> list[Any]:
        """The fast path: the items that lie in this block with a comma after them."""
        self._peek()
        text, at, items = self._text, self._at, []
        try:
            while True:
                item, end = _decode(text, at)
                comma = _COMMA.match(text, end)
                if comma is None:
                    break
                items.append(item)
                at = comma.end()
        except (RecursionError, ValueError):
            pass  # `value` reads on from here, or says what is wrong.
        self._at = at
        return items

    def _read_more(self) -> bool:
        block = self._source.read(max(BLOCK_CHARS, len(self._text) - self._at))
        if block:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text = self._text[self._at :] + block
            self._at = 0
        return bool(block)

    def _peek(self) -> str:
        """The next character that is no space, or nothing at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _takes(self, mark: str) -> bool:
        found = self._peek() == mark
        self._at += found
        return found

    def _expect(self, marks: str) -> str:
        for mark in marks:
            if self._takes(mark):
                return mark
        raise self._invalid(f"Expecting {' or '.join(map(repr, marks))}", self._at)

    def _invalid(self, reason: str, at: int) -> InputError:
        line = self._lines_before + self._text.count("\n", 0, at) + 1
        return InputError(
            "bad_format",
            f"{self._name}:{line}",
            f"is not valid JSON ({reason}). If its writer was stopped early, export it again.",
        )
