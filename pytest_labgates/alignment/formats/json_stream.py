"""Walk through one JSON object of any size, holding a block of its text at a time.

The standard decoder parses each value. That is faster than `json.load`, which spends most of its
time on the memory for the whole, and faster than an event parser such as ijson.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from pytest_labgates.core.results import InputError

BLOCK_CHARS = 2**20
RUN_CHARS = 2**15
SINGLES = 32
MAX_VALUE_CHARS = 16 * 2**20

_SPACE = re.compile(r"\s*")
_BETWEEN_OBJECTS = re.compile(r"\}\s*,\s*\{")
_NAME = re.compile(r'("name":\s*")(.*?)("\s*,\s*"(?:pid|tid|ts)":)')
# Names of operators and files reach a trace unescaped, control characters included.
_decoder = json.JSONDecoder(strict=False)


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
        is_mended = False
        while True:
            try:
                value, end = _decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not is_mended and (is_mended := self._escape_name(error.pos)):
                    continue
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
            while run := self._run_of_objects():
                yield from run
            # Go on singly for a while, or odd text would be tried as a run again and again.
            for _ in range(SINGLES):
                yield self.value()
                more = self._expect(",]") == ","
                if not more:
                    break

    def _run_of_objects(self) -> list[Any]:
        """The fast path: parse the next few objects in one call, or else give nothing.

        The text up to some `},` is valid as a list only if that brace ends an item of this array.
        """
        if len(self._text) - self._at < 2 * RUN_CHARS:
            self._read_more()
        boundaries = _BETWEEN_OBJECTS.finditer(self._text, self._at + RUN_CHARS)
        for boundary in itertools.islice(boundaries, 2):
            try:
                run: list[Any] = _decoder.decode(f"[{self._text[self._at : boundary.start() + 1]}]")
            except (RecursionError, ValueError):
                continue
            self._at = boundary.end() - 1
            return run
        return []

    def _escape_name(self, fault: int) -> bool:
        """torch writes an event's name with its quotes and backslashes unescaped."""
        name = _NAME.search(self._text, self._at, self._at + RUN_CHARS)
        if not name or not name.start(2) <= fault:
            return False
        escaped = json.dumps(name[2], ensure_ascii=False)[1:-1]
        self._text = self._text[: name.start(2)] + escaped + self._text[name.end(2) :]
        return escaped != name[2]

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
        advice = "Repair that line, or export the trace again."
        if "\n" not in self._text[at:].strip() and not self._text.rstrip().endswith(("]}", '"}')):
            advice = "It is empty or cut short. Copy or export it again."
        return InputError(
            "bad_format", f"{self._name}:{line}", f"is not valid JSON ({reason}). {advice}"
        )
