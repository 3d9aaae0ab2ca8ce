"""The invalid records of a capture, each with its own place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from pytest_labgates.alignment.capture.arrays import Ints
from pytest_labgates.alignment.formats.base import Source
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted

REMEDIES = {
    "bad_record": "Repair or remove the record.",
    "bad_duration": "A duration is a finite number, 0 for a heartbeat. Repair or remove the "
    "record.",
    "unknown_rank": "Add the rank to `ranks`, or remove its records.",
    "unknown_version": "Only version 1 of the metrics is understood. Record in that version.",
    "sampled_trace": "A sampled trace omits most iterations and cannot be aligned. Set "
    "DYN_FPM_MODE=full and record again.",
    "duplicate": "Remove the copy, or check that no two files hold the same recording.",
    "clock_backwards": "The clock was set back, or records overtook each other. Cut the capture "
    "there, or record again.",
    "torn_line": "The writer was probably stopped in mid-line, so this last line is left out.",
}


@dataclass
class Faults:
    """The lines at fault, by file and finding code, with a word on the first of each."""

    _lines: dict[tuple[Source, str], list[Ints]] = field(default_factory=dict)
    _details: dict[tuple[Source, str], str] = field(default_factory=dict)

    def add(self, source: Source, code: str, lines: Ints, detail: str) -> None:
        self._lines.setdefault((source, code), []).append(lines)
        self._details.setdefault((source, code), detail)

    def findings(self) -> Iterator[Finding]:
        """One for each file and code. It is at a line only if no other line shares it."""
        for (source, code), parts in self._lines.items():
            lines = np.concatenate(parts)
            first, name = source.place(int(lines[0])), source.file.name
            detail, remedy = self._details[source, code], REMEDIES[code]
            if len(lines) == 1:
                status = Status.PASS if code == "torn_line" else Status.FAIL
                yield Finding(code, first, f"{detail}. {remedy}", status, group=name)
                continue
            more = counted(len(lines) - 1, "more such record")
            places = Places(len(lines), partial(map, source.place, lines))
            yield Finding(code, name, f"{first}: {detail}, and {more}. {remedy}", places=places)

    def table(self) -> pa.Table:
        schema = pa.schema({"file": pa.string(), "line": pa.int64(), "code": pa.string()})
        tables = [schema.empty_table()]
        for (source, code), parts in self._lines.items():
            lines = np.concatenate(parts)
            columns = [pa.repeat(source.file.name, len(lines)), lines, pa.repeat(code, len(lines))]
            tables.append(pa.table(columns, schema=schema))
        return pa.concat_tables(tables)
