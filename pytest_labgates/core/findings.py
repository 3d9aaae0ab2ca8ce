"""Any number of findings as one Arrow table."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.core.results import Finding, Status, worst
from pytest_labgates.core.spool import HELD_ROWS, Spool

BETWEEN_NAMES = "\0"
"""What separates the names in the column `also`."""

_REPEATED = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    {
        "code": _REPEATED,
        "where": pa.string(),
        "message": _REPEATED,
        "status": _REPEATED,
        "group": _REPEATED,
        "also": pa.string(),
        "whole": pa.bool_(),
        "rows": pa.int64(),
    }
)

Column = Any
"""An Arrow or NumPy array, or one value for every row."""


class FindingTable(Sequence[Finding]):
    """Takes the place of a list of findings where every row of an input may have one.

    Memory stays flat, and `add` runs no Python for a row. Add all findings before reading any.
    """

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._spool = Spool(SCHEMA)
        self._statuses: set[Status] = set()
        self.rows = 0
        """The sum of the findings' `rows`."""
        self.extend(findings)

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> FindingTable:
        return findings if isinstance(findings, FindingTable) else cls(findings)

    @property
    def status(self) -> Status:
        """The worst status of any finding."""
        return worst(self._statuses)

    @property
    def statuses(self) -> list[Status]:
        """The statuses that occur, the worst first."""
        return sorted(self._statuses, key=lambda status: -status.weight)

    def extend(self, findings: Iterable[Finding]) -> None:
        if isinstance(findings, FindingTable):
            for table in findings.tables():
                self.add_table(table)
            return
        remaining = iter(findings)
        while rows := [_as_row(finding) for finding in itertools.islice(remaining, HELD_ROWS)]:
            self.add_table(pa.Table.from_pylist(rows, SCHEMA))

    def add(
        self,
        code: Column,
        where: Column,
        message: Column,
        status: Status = Status.FAIL,
        *,
        group: Column = "",
        also: Sequence[Column] = (),
        rows: Column = 0,
    ) -> None:
        """A finding for each entry of `where`. Nulls in `group` and `also` are no names."""
        names = [pc.fill_null(_column(name, len(where), pa.string()), "") for name in also]
        given = {
            "code": code,
            "where": where,
            "message": message,
            "status": status.value,
            "group": group,
            "also": pc.binary_join_element_wise(*names, BETWEEN_NAMES) if names else "",
            "whole": False,
            "rows": rows,
        }
        columns = {f.name: _column(given[f.name], len(where), f.type) for f in SCHEMA}
        columns["group"] = pc.fill_null(columns["group"], "")
        self.add_table(pa.table(columns))

    def add_table(self, table: pa.Table) -> None:
        """Findings that are already in the form of `SCHEMA`."""
        self._spool.add(table)
        self._statuses.update(map(Status, pc.unique(table["status"]).to_pylist()))
        self.rows += pc.sum(table["rows"], min_count=0).as_py()

    def tables(self) -> Iterator[pa.Table]:
        return self._spool.tables()

    def save(self, path: Path) -> None:
        self._spool.save(path)

    def __len__(self) -> int:
        return len(self._spool)

    def __iter__(self) -> Iterator[Finding]:
        for table in self.tables():
            for batch in table.to_batches(1024):
                yield from findings_in(batch)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, int):
            return next(itertools.islice(self, chosen, None))
        first = list(itertools.islice(self, max(chosen, default=-1) + 1))
        return [first[position] for position in chosen]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:10]) + (f" and {len(self) - 10:,} more" if len(self) > 10 else "")


def findings_in(table: pa.Table | pa.RecordBatch) -> Iterator[Finding]:
    for row in table.to_pylist():
        row["also"] = tuple(filter(None, row["also"].split(BETWEEN_NAMES)))
        yield Finding(**row)


def _as_row(finding: Finding) -> dict[str, object]:
    row = vars(finding) | {"also": BETWEEN_NAMES.join(finding.also)}
    return {key: as_utf8(value) if isinstance(value, str) else value for key, value in row.items()}


def as_utf8(text: str) -> str:
    """Arrow takes no lone surrogate, which is how Python holds a stray byte of a file's name."""
    return text.encode(errors="backslashreplace").decode()


def _column(values: Column, length: int, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, str):
        one = pa.DictionaryArray.from_arrays(np.zeros(length, np.int32), [as_utf8(values)])
        return one.cast(kind)
    if isinstance(values, int):
        return pa.array(np.full(length, values), kind)
    array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    return array.cast(kind)
