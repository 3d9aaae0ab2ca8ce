"""Read one result file into its part of each cell, and check the files of a cell as files."""

from __future__ import annotations

import hashlib
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import counted, listed
from pytest_labgates.repeats.formats import TOOLS
from pytest_labgates.repeats.labels import label
from pytest_labgates.repeats.readings import ABSENT, Reading, likely_meant, value_at
from pytest_labgates.repeats.records import Benchmark, Record, read_rows
from pytest_labgates.repeats.settings import Settings


@dataclass(frozen=True)
class ResultFile:
    """A file, the cell fields in its path, and its `{repeat}` if that is a whole number."""

    file: LabFile
    fields: Mapping[str, str]
    number: int | None

    @cached_property
    def digest(self) -> bytes:
        with self.file.open() as stream:
            return hashlib.file_digest(cast("io.BufferedReader", stream), "sha256").digest()


@dataclass(frozen=True)
class Part:
    """What one file gives to one cell."""

    origin: ResultFile
    fields: Mapping[str, str]
    options: Mapping[str, str]
    readings: Sequence[Reading]


def read_benchmarks(file: LabFile, metrics: Sequence[str], settings: Settings) -> list[Benchmark]:
    """At least one."""
    if settings.format in TOOLS:
        benchmarks = list(TOOLS[settings.format].read(file))
    else:
        rows = read_rows(file, [*metrics, *(settings.cell_by or ())])
        benchmarks = _grouped(file, rows, settings.cell_by)
    if not benchmarks:
        raise InputError("no_results", file.name, "holds no result. Run the benchmark again.")
    return benchmarks


def _grouped(file: LabFile, rows: list[Record], cell_by: Sequence[str] | None) -> list[Benchmark]:
    if cell_by is None:
        if len(rows) > 1:
            raise InputError(
                "several_rows",
                file.name,
                f"holds {len(rows):,} rows. Set `cell_by` to the fields that tell its cells apart, "
                "or to [] if all rows are repeats of one cell.",
            )
        return [Benchmark({}, rows)] if rows else []
    groups: dict[tuple[str, ...], list[Record]] = {}
    for row in rows:
        groups.setdefault(tuple(_cell_label(row, path) for path in cell_by), []).append(row)
    return [Benchmark(dict(zip(cell_by, key, strict=True)), rows) for key, rows in groups.items()]


def _cell_label(row: Record, path: str) -> str:
    value = value_at(row.data, path)
    if value is ABSENT:
        raise InputError(
            "unknown_field",
            row.source,
            f"has no {path!r}, so it belongs to no cell. The nearest field is "
            f"{likely_meant(path, row.data)!r}. Correct `cell_by` or the file.",
        )
    return label(value)


def copies(name: str, parts: Sequence[Part]) -> Iterator[Finding]:
    """Files with the same bytes have the same values, so only files that tie are hashed."""
    ties: dict[object, list[ResultFile]] = {}
    for part in parts:
        values = tuple(itertools.chain.from_iterable(part.readings[0].samples.values()))
        ties.setdefault(values, []).append(part.origin)
    alike: dict[bytes, list[str]] = {}
    for origin in itertools.chain.from_iterable(tie for tie in ties.values() if len(tie) > 1):
        alike.setdefault(origin.digest, []).append(origin.file.name)
    for names in alike.values():
        if len(names) > 1:
            message = "are identical, byte for byte. A copy is no repeat: run the benchmark again."
            yield Finding("duplicate_file", name, f"{listed(names, 4)} {message}")


def absences(name: str, parts: Sequence[Part], peers: Sequence[ResultFile]) -> Iterator[Finding]:
    """A repeat that crashed or was deleted leaves a hole, among `peers` or in the numbering."""
    numbers = sorted({part.origin.number for part in parts if part.origin.number is not None})
    if len(parts) < len(peers):
        present = {part.origin.file.name for part in parts}
        first = next(peer.file.name for peer in peers if peer.file.name not in present)
        hole = f"is absent from {counted(len(peers) - len(parts), 'file')}, such as {first}"
    elif gaps := [a + 1 for a, b in itertools.pairwise(numbers) if b > a + 1]:
        hole = f"has no repeat {listed(gaps)}"
    else:
        return
    advice = "If a run crashed or was deleted, the rest look steadier than the benchmark is."
    yield Finding.warning("missing_repeat", name, f"{hole}. {advice}")
