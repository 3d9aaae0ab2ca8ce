"""Any rows with named fields. The subject says which are metrics, and which name the cell."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.formats.fields import serving
from pytest_labgates.repeats.formats.fields.details import annotated, with_split_fields
from pytest_labgates.repeats.formats.fields.recognition import recognise
from pytest_labgates.repeats.formats.fields.rows import read_rows
from pytest_labgates.repeats.formats.interface import Benchmark, Format, ReadSettings, Record
from pytest_labgates.repeats.formats.labels import label
from pytest_labgates.repeats.formats.paths import required_value


def _read(file: LabFile, settings: ReadSettings) -> list[Benchmark]:
    metrics = tuple(settings.metrics)
    rows = read_rows(file, [*metrics, *(settings.cell_by or ()), *settings.split])
    rows = [annotated(row, metrics) for row in rows]
    rows = [serving.checked(row, file, settings.max_failed_requests_pct) for row in rows]
    if settings.split:
        rows = [with_split_fields(row, settings.split) for row in rows]
    if settings.cell_by is not None:
        return _by_cell(rows, settings.cell_by)
    if len(rows) > 1:
        message = (
            f"holds {len(rows):,} rows. Set `cell_by` to the fields that tell its cells apart, "
            "or to [] if all rows are repeats of one cell."
        )
        raise InputError("bad_setting", file.name, message)
    return [Benchmark(None, rows)] if rows else []


def _by_cell(rows: Sequence[Record], cell_by: Sequence[str]) -> list[Benchmark]:
    cells: dict[tuple[str, ...], list[Record]] = {}
    for row in rows:
        labels = tuple(label(required_value(row, path, "cell_by")) for path in cell_by)
        cells.setdefault(labels, []).append(row)
    return [
        Benchmark(None, own, fields=dict(zip(cell_by, labels, strict=True)))
        for labels, own in cells.items()
    ]


FORMAT = Format(
    read=_read,
    metric=None,
    repeat_unit="row",
    suffixes=(".json", ".jsonl", ".csv", ".tsv"),
    recognise=recognise,
    summaries=serving.sweep_summaries,
)
