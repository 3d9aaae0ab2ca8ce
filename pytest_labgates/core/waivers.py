"""Waivers, which let known faults stay until a date, and which faults each one covers."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.core.declaration.rules import PositiveInt, Rules, Text
from pytest_labgates.core.findings import BETWEEN_NAMES, FindingTable, as_utf8
from pytest_labgates.core.results import Status

Rows = np.ndarray[Any, Any]

_WAIVABLE = [Status.FAIL.value, Status.INCONCLUSIVE.value]
_WILDCARDS = {"*": r"[^\x00]*", "?": r"[^\x00]"}
_GLOBS_AT_ONCE = 512
"""More make too large a regular expression."""


@dataclass(frozen=True)
class Waiver:
    """Covers the faults of one result, or only those with this `code` and `where`."""

    result: Text
    """The exact id of a result."""
    reason: Text
    """Why the fault may stay."""
    expires: Annotated[str, Rules(format="date")]
    """The last day, in UTC, on which the waiver holds."""
    code: Text | None = None
    """Covers only the faults with this code."""
    where: Text = "*"
    """Covers only the faults whose own place, or whose group, fits this glob of `*` and `?`."""
    at_most: PositiveInt | None = None
    """Covers no more faults than this."""

    @property
    def is_blanket(self) -> bool:
        """Whether it excuses the whole result."""
        return self.code is None and self.where == "*" and self.at_most is None


@dataclass
class WaiverUse:
    """What one waiver has done for a result."""

    waiver: Waiver
    expired: bool
    fitting: int = 0
    """The faults that it fits, of those that no waiver before it covered."""
    covered: int = 0

    @classmethod
    def on(cls, today: date, waiver: Waiver) -> WaiverUse:
        return cls(waiver, expired=date.fromisoformat(waiver.expires) < today)

    def take(self, rows: Rows) -> Rows:
        """As many of these fitting faults as there is room for."""
        room = 0 if self.expired else (self.waiver.at_most or math.inf) - self.covered
        taken = rows[: int(min(len(rows), room))]
        self.fitting += len(rows)
        self.covered += len(taken)
        return taken


def cover(findings: FindingTable, uses: Sequence[WaiverUse]) -> tuple[FindingTable, FindingTable]:
    """The findings that stand, and those that are waived. Each goes to one waiver, if any."""
    if not uses:
        return findings, FindingTable()
    # A waiver with `at_most` keeps its room for the faults that no other covers.
    in_turn = sorted(uses, key=lambda use: (bool(use.waiver.at_most), use.waiver.where == "*"))
    standing, waived = FindingTable(), FindingTable()
    for table in findings.tables():
        is_waived = _covered(table, in_turn)
        standing.add_table(table.filter(~is_waived))
        waived.add_table(table.filter(is_waived))
    return standing, waived


def _covered(table: pa.Table, uses: Sequence[WaiverUse]) -> Rows:
    waivable = np.asarray(pc.is_in(table["status"], pa.array(_WAIVABLE)))
    whole = np.asarray(table["whole"])
    codes = pc.dictionary_encode(table["code"].cast(pa.string())).combine_chunks()
    numbers = {code: number for number, code in enumerate(codes.dictionary.to_pylist())}
    code_numbers = np.asarray(codes.indices)
    covered = np.zeros(len(table), bool)
    for use, rows in _by_place(table, uses):
        fits = waivable[rows] & ~covered[rows]
        if use.waiver.code is not None:
            fits &= code_numbers[rows] == numbers.get(use.waiver.code, -1)
        elif not use.waiver.is_blanket:
            fits &= ~whole[rows]
        covered[use.take(rows[fits])] = True
    return covered


def _by_place(table: pa.Table, uses: Sequence[WaiverUse]) -> Iterator[tuple[WaiverUse, Rows]]:
    """Each waiver in turn, with the rows that have a name which fits its glob."""
    columns = [table[name].cast(pa.string()) for name in ("where", "group", "also")]
    names = pc.binary_join_element_wise("", *columns, "", BETWEEN_NAMES).combine_chunks()
    globs = [(_regex(use.waiver.where), use) for use in uses]
    for start in range(0, len(globs), _GLOBS_AT_ONCE):
        yield from _search(names, np.arange(len(table)), globs[start : start + _GLOBS_AT_ONCE])


def _search(
    names: pa.Array, rows: Rows, globs: Sequence[tuple[str, WaiverUse]]
) -> Iterator[tuple[WaiverUse, Rows]]:
    """Keep the rows that fit any glob, then halve the globs. So no glob is tried on every row."""
    fits = pc.match_substring_regex(names, "|".join(regex for regex, _ in globs))
    names, rows = names.filter(fits), rows[np.asarray(fits)]
    if not len(rows):
        return
    if len(globs) == 1:
        yield globs[0][1], rows
        return
    half = len(globs) // 2
    yield from _search(names, rows, globs[:half])
    yield from _search(names, rows, globs[half:])


def _regex(glob: str) -> str:
    """Fits one whole name among names that stand between NULs. Brackets are literal."""
    inner = as_utf8(glob).strip("*")
    body = "".join(_WILDCARDS.get(char) or re.escape(char) for char in inner)
    start = "" if glob.startswith("*") else r"\x00"
    end = "" if glob.endswith("*") else r"\x00"
    return start + body + end
