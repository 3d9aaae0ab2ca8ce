"""The names by which a waiver can pick out one bad row, and an index of them on disk."""

from __future__ import annotations

import json
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from pytest_labgates.core.reading.tables import ARROW

Names = tuple[str, ...]


def row_place(file: str | None, line: int | None) -> str | None:
    """`a.jsonl:12` or `a.parquet row 11`."""
    if file is None or line is None:
        return None
    return f"{file} row {line}" if file.lower().endswith(ARROW) else f"{file}:{line}"


def names_of(fault: Mapping[str, Any], loose: bool) -> Names:
    """Its line of the manifest, its member as `a.tar:1.wav`, and a loose clip's own path."""
    shard, member = fault["shard"], fault["member"]
    names = [row_place(fault["file"], fault["line"])]
    if shard and member:
        names.append(f"{shard}:{member}")
    if loose:
        names.append(shard)
    return tuple(filter(None, names))


class PlaceIndex:
    """The names of each finding's faults. It is built when a waiver first asks for any."""

    def __init__(self, faults: Callable[[], Iterable[tuple[int, Names]]]) -> None:
        self._faults = faults
        self._database: sqlite3.Connection | None = None

    def of(self, finding: int) -> Iterator[Names]:
        self._database = self._database or self._build()
        found = self._database.execute("SELECT names FROM faults WHERE finding = ?", [finding])
        return (tuple(json.loads(names)) for (names,) in found)

    def _build(self) -> sqlite3.Connection:
        database = sqlite3.connect("", check_same_thread=False)  # With no name, a temporary file.
        weakref.finalize(self, database.close)
        database.execute("CREATE TABLE faults (finding INTEGER, names TEXT)")
        rows = ((finding, json.dumps(names)) for finding, names in self._faults())
        database.executemany("INSERT INTO faults VALUES (?, ?)", rows)
        database.execute("CREATE INDEX by_finding ON faults (finding)")
        return database
