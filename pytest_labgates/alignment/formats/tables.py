"""Captures with a record in each row: Dynamo's metrics, and any log that `columns` describes."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.alignment.formats import units
from pytest_labgates.alignment.formats.base import Format, Rejection, Rows, Sample, Source, rejected
from pytest_labgates.alignment.settings import MOST_RANKS, Settings
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column, Kind, converted
from pytest_labgates.core.reading.fields import locate, lookup
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

_LENGTHS = ("duration", "work")
_EXTENSION = re.compile(r"\.(?:(?:jsonl|ndjson|csv|tsv)(?:\.gz)?|parquet)$", re.IGNORECASE)
_PART = re.compile(r"((?<![a-z])(?:rank|dp)[-_]?)[0-9]+|(\.)[0-9]{6}(?=\.jsonl)", re.IGNORECASE)
_PRODUCER_AND_SEGMENT = re.compile(r"\.[^.]+\.[0-9]{6}(?=\.jsonl)")


class _Shape(NamedTuple):
    """Of Dynamo's records: the path of the time, the metrics' prefix, and the path of the mode."""

    time: str
    prefix: str = ""
    mode: str = ""


_RECORDER = _Shape("received_at_ns", "metrics.")
_TRACE = _Shape("event.observed_at_unix_ms", "event.fpm.", mode="event.capture_mode")
_FLAT = _Shape("received_at_ns")


def _shape_of(first_row: Mapping[str, Any]) -> _Shape | None:
    """The shape in which a row has both an arrival time and a `wall_time`."""
    for shape in (_RECORDER, _TRACE, _FLAT, _Shape("observed_at_unix_ms")):
        if locate(first_row, shape.time) and locate(first_row, shape.prefix + "wall_time"):
            return shape
    return None


def recognises(file: LabFile) -> bool:
    return file.suffix in (*tables.ARROW, *tables.CSV, *tables.JSONL)


def read(source: Source, settings: Settings) -> Iterator[Rows]:
    """A freshly rotated file has no rows, and a killed writer's may end in a torn one."""
    file = source.file.maybe_cut()
    first_row = tables.header(file)
    if not first_row and _is_blank(file):
        return
    reader = _Reader(source, settings, first_row)
    try:
        batches = itertools.chain(tables.read_batches(file, reader.columns()), [None])
        for batch, following in itertools.pairwise(batches):
            assert batch is not None
            yield reader.rows(batch, is_last=following is None)
    except InputError as error:
        if error.finding.code != "missing_column":
            raise
        advice = "`columns` gives other names, and `{rank}` in `capture` can give the rank."
        message = f"{error.finding.message} {advice}"
        raise InputError("missing_column", error.finding.where, message) from None


def _is_blank(file: LabFile) -> bool:
    with file.open() as stream:
        return not stream.read(4096).strip()


class _Reader:
    """Which columns of one file hold which fields, and in what units."""

    def __init__(self, source: Source, settings: Settings, first_row: Mapping[str, Any]) -> None:
        self._source = source
        self._first_row = first_row
        self._given: dict[str, str] = {**(settings.columns or {})}  # type: ignore[dict-item]
        nested = _RECORDER if locate(first_row, "metrics.wall_time") else _FLAT
        self._shape = _shape_of(first_row) or nested
        # In a log of the lab's own, a column called `version` is not Dynamo's.
        self._is_dynamo = bool(self._shape.prefix) or not self._given
        self._names = self._default_names(settings) | self._given
        self._unit_setting = settings.duration_unit

    def _path(self, name: str) -> str:
        nested = self._shape.prefix + name
        return nested if locate(self._first_row, nested) else name

    def _has(self, name: str) -> bool:
        return locate(self._first_row, self._path(name)) is not None

    def _default_names(self, settings: Settings) -> dict[str, str]:
        names = {"time": self._shape.time, "duration": "wall_time"}
        if self._has("dp_rank"):
            names["rank"] = "dp_rank"
        elif self._source.rank is None:
            names["rank"] = "rank" if self._has("rank") else "dp_rank"
        if self._has("step") and not self._has("counter_id"):
            names["step"] = "step"
        elif self._has("counter_id") or self._is_dynamo or settings.backend == "steps":
            names["step"] = "counter_id"
        return names

    def columns(self) -> list[Column]:
        # A file with types may hold timedeltas, which as plain numbers would lose their unit.
        length: Kind = "any" if self._source.file.suffix in tables.ARROW else "float"
        time: Kind = "any" if "time" in self._given else "int"
        kinds: dict[str, Kind] = {"time": time, "rank": "int", "step": "int"}
        kinds |= dict.fromkeys(_LENGTHS, length)
        columns = [
            Column(field, kinds[field], (self._path(name),)) for field, name in self._names.items()
        ]
        prefix = self._shape.prefix
        columns.append(Column("worker", "text", (prefix + "worker_id",), required=False))
        if self._is_dynamo:
            columns.append(Column("version", "int", (prefix + "version",), required=False))
        if self._shape.mode:
            columns.append(Column("capture_mode", "text", (self._shape.mode,)))
        return columns

    def rows(self, batch: tables.Batch, is_last: bool) -> Rows:
        data = batch.data
        rejections = self._unreadable(batch, is_last)
        if self._shape.mode:
            is_full = pc.equal(data["capture_mode"], "full")
            rejections += rejected("sampled_trace", "capture_mode", data["capture_mode"], is_full)
        if self._is_dynamo:
            is_known = pc.equal(data["version"].fill_null(1), 1)
            rejections += rejected("unknown_version", "version", data["version"], is_known)
        nanoseconds = {"time": units.unit_in(self._shape.time) or 1}
        if "time" in self._given:
            times, nanoseconds["time"] = self._times(data["time"]), 1
            note = ", which is neither an ISO 8601 time nor a number"
            name = self._names["time"]
            rejections += rejected("bad_record", name, data["time"], times.is_valid(), note)
            data = data.drop_columns("time").append_column("time", times)
        if "rank" not in self._names:
            data = data.append_column("rank", pa.repeat(self._source.rank, len(data)))
        for field in _LENGTHS:
            if field in self._names:
                lengths, nanoseconds[field] = self._lengths(data[field], self._names[field])
                data = data.drop_columns(field).append_column(field, lengths)
        has_ids = self._names.get("step", "counter_id") != "counter_id"
        return Rows(data, batch.places, rejections, self._names, nanoseconds, has_ids=has_ids)

    def _lengths(self, stored: pa.Array, name: str) -> tuple[pa.Array, int]:
        """The numbers in a column of durations, and the nanoseconds in their unit."""
        if pa.types.is_duration(stored.type):
            return converted(stored.cast(pa.int64()), "float"), units.NANOSECONDS[stored.type.unit]
        default = self._unit_setting or ("s" if name == "wall_time" else "")
        if unit := units.unit_in(name) or units.NANOSECONDS.get(default):
            return converted(stored, "float"), unit
        message = (
            f"has a column {name!r} whose name does not end in a unit, such as `_ms`. "
            "Set `duration_unit` to s, ms, us or ns."
        )
        raise InputError("bad_setting", self._source.file.name, message)

    def _times(self, stored: pa.Array) -> pa.Array:
        name = self._names["time"]
        try:
            return units.as_nanoseconds(stored, name)
        except pa.ArrowException as error:
            message = f"has a {name!r} that is no time ({clipped(str(error), 120)}). Correct it."
            raise InputError("bad_value", self._source.file.name, message) from None

    def _unreadable(self, batch: tables.Batch, is_last: bool) -> list[Rejection]:
        rows: dict[str, list[int]] = {}
        details: dict[str, str] = {}
        for fault in batch.faults:
            if is_last and fault.column is None and fault.row == len(batch.data) - 1:
                code = "torn_line"
            elif fault.column in _LENGTHS:
                code = "bad_duration"
            else:
                code = "bad_record"
            rows.setdefault(code, []).append(fault.row)
            detail = fault.detail
            if fault.column in self._names:
                detail = self._names[fault.column] + detail.removeprefix(fault.column)
            details.setdefault(code, detail)
        return [Rejection(code, np.unique(rows[code]), details[code]) for code in rows]


def series(name: str) -> str | None:
    """Files whose names differ only in a rank or a segment number are one capture."""
    return _PART.sub(r"\1\2*", name) if _EXTENSION.search(name) else None


def sample(file: LabFile) -> Sample | None:
    file = file.maybe_cut()
    first_row = tables.header(file)
    shape = _shape_of(first_row)
    if shape is None:
        return None
    if shape.mode and lookup(first_row, shape.mode) != "full":
        return Sample(lacks=f"{file.name} is sampled. Set DYN_FPM_MODE=full and record again.")
    batch = next(
        tables.read_batches(file, [Column("rank", "int", (shape.prefix + "dp_rank",))]), None
    )
    listed = batch.data["rank"].drop_null().unique().to_pylist() if batch else []
    if not (ranks := frozenset(rank for rank in listed if 0 <= rank < MOST_RANKS)):
        return Sample(lacks=f"{file.name} has no valid dp_rank in its first records. Add it.")
    name = _PART.sub(r"\1\2*", _PRODUCER_AND_SEGMENT.sub(".*", os.path.basename(file.name)))
    backend = "sglang" if "sglang" in file.name.lower() else ""
    return Sample(ranks, job=name, job_name=name, backend=backend)


FORMAT = Format(
    name="tables (.parquet, .feather, .csv, .tsv, .jsonl)",
    recognises=recognises,
    read=read,
    place=tables.place,
    series=series,
    sample=sample,
    usual_name=re.compile(r"fpm\.[^/]*\.[0-9]{6}\.jsonl(\.gz)?$"),
)
