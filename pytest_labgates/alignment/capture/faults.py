"""The invalid records of a capture, each with its own place."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.alignment.capture.arrays import Ints
from pytest_labgates.alignment.formats.base import Source
from pytest_labgates.core.findings import FindingTable, as_utf8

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
    "torn_line": "The file was cut short. Copy it again, or if its writer was killed, remove "
    "this last line.",
}


@dataclass
class Faults:
    """The lines at fault, by file and finding code, with a word on the first of each."""

    _lines: dict[tuple[Source, str], list[Ints]] = field(default_factory=dict)
    _details: dict[tuple[Source, str], str] = field(default_factory=dict)

    def add(self, source: Source, code: str, lines: Ints, detail: str) -> None:
        self._lines.setdefault((source, code), []).append(lines)
        self._details.setdefault((source, code), detail)

    def findings(self) -> FindingTable:
        found = FindingTable()
        for (source, code), parts in self._lines.items():
            lines = np.concatenate(parts)
            before_number = as_utf8(source.place(0).removesuffix("0"))
            places = pc.binary_join_element_wise(before_number, pc.cast(lines, pa.string()), "")
            messages = [
                as_utf8(f"{self._details[source, code]}. {REMEDIES[code]}"),
                as_utf8(f"has the same fault as {source.place(int(lines[0]))}."),
            ]
            is_later = np.minimum(np.arange(len(lines), dtype=np.int32), 1)
            message = pa.DictionaryArray.from_arrays(is_later, messages)
            found.add(code, places, message, group=source.file.name)
        return found
