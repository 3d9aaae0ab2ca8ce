"""Captures with a record in each row: Dynamo's metrics, and any log that `columns` describes."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.alignment.formats.base import Format, Rows, Sample, Source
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
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SPELLINGS = {"sec": "s", "secs": "s", "seconds": "s", "msec": "ms", "μs": "us", "usec": "us"}
_LAST_WORD = re.compile(r"[\W_]([^\W_]+)[)\]\s]*$")
_EPOCH_LIMIT_NS = 10**20
"""The year 5138. Today's date is under this in its own unit, and over it in any coarser one."""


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
    shape = _shape_of(first_row) or (_RECORDER if locate(first_row, "metrics.wall_time") else _FLAT)
    names, columns = _columns(source, settings, first_row, shape)
    has_ids = names.get("step", "counter_id") != "counter_id"
    earlier: list[Rows] = []
    try:
        batches = itertools.chain(tables.read_batches(file, columns), [None])
        for batch, following in itertools.pairwise(batches):
            assert batch is not None
            data = {name: batch.data[name] for name in batch.data.schema.names}
            data.setdefault("rank", pa.repeat(source.rank, len(batch.data)))
            rows = Rows(data, batch.places, names, has_ids=has_ids)
            if data["time"].type == pa.string() and batch.faults:  # The header, written again.
                rows.valid[pc.indices_nonzero(pc.equal(data["time"], names["time"]))] = False
            _reject_unreadable(rows, batch.faults, is_last=following is None)
            if has_ids and data["duration"].null_count:
                _skip_other_metrics(rows, earlier)
            earlier = [rows]
            if shape.mode:
                rows.require(
                    "sampled_trace", "capture_mode", pc.equal(data["capture_mode"], "full")
                )
            if "version" in data:
                rows.require(
                    "unknown_version", "version", pc.equal(data["version"].fill_null(1), 1)
                )
            _set_units(rows, settings, file.name)
            yield rows
    except InputError as error:
        if error.finding.code != "missing_column":
            raise
        advice = "`columns` gives other names, and `{rank}` in `capture` can give the rank."
        message = f"{error.finding.message} {advice}"
        raise InputError("missing_column", error.finding.where, message) from None


def _columns(
    source: Source, settings: Settings, first_row: Mapping[str, Any], shape: _Shape
) -> tuple[dict[str, str], list[Column]]:
    """What the file calls each field, and the columns to read."""

    def path(name: str) -> str:
        return shape.prefix + name if locate(first_row, shape.prefix + name) else name

    def has(name: str) -> bool:
        return locate(first_row, path(name)) is not None

    given: dict[str, str] = {**(settings.columns or {})}  # type: ignore[dict-item]
    # In a log of the lab's own, a column called `version` is not Dynamo's.
    is_dynamo = bool(shape.prefix) or not given
    names = {"time": shape.time, "duration": "wall_time"}
    if has("dp_rank") or source.rank is None:
        names["rank"] = "rank" if has("rank") and not has("dp_rank") else "dp_rank"
    if has("step") or has("counter_id") or is_dynamo or settings.backend == "steps":
        names["step"] = "step" if has("step") and not has("counter_id") else "counter_id"
    names |= given
    # A file with types may hold timedeltas, whose unit counts for more than their name's.
    length: Kind = "any" if source.file.suffix in tables.ARROW else "float"
    kinds: dict[str, Kind] = dict.fromkeys(_LENGTHS, length)
    kinds["time"] = "any" if "time" in given else "int"
    columns = [Column(key, kinds.get(key, "int"), (path(name),)) for key, name in names.items()]
    columns.append(Column("worker", "text", (shape.prefix + "worker_id",), required=False))
    if is_dynamo:
        columns.append(Column("version", "int", (shape.prefix + "version",), required=False))
    if shape.mode:
        columns.append(Column("capture_mode", "text", (shape.mode,)))
    return names, columns


def _reject_unreadable(rows: Rows, faults: Sequence[tables.Fault], is_last: bool) -> None:
    by_code: dict[str, list[tables.Fault]] = {}
    for fault in (fault for fault in faults if rows.valid[fault.row]):
        is_torn = is_last and fault.column is None and fault.row == len(rows.lines) - 1
        code = "bad_duration" if fault.column in _LENGTHS else "bad_record"
        by_code.setdefault("torn_line" if is_torn else code, []).append(fault)
    for code, own in by_code.items():
        column = own[0].column or ""
        detail = rows.names.get(column, column) + own[0].detail.removeprefix(column)
        rows.reject(code, np.unique([fault.row for fault in own]), detail)


def _skip_other_metrics(rows: Rows, earlier: Sequence[Rows]) -> None:
    """A row with no duration for a step that has one holds something else, such as a loss."""
    near = [own.data for own in (rows, *earlier)]
    keys = [pc.add(pc.multiply(own["step"], MOST_RANKS), own["rank"]) for own in near]
    timed = [key.filter(own["duration"].is_valid()) for key, own in zip(keys, near, strict=True)]
    is_again = pc.is_in(keys[0], pa.concat_arrays(timed), skip_nulls=True)
    rows.valid[pc.indices_nonzero(pc.and_(is_again, rows.data["duration"].is_null()))] = False


def _set_units(rows: Rows, settings: Settings, where: str) -> None:
    """Make numbers of the times and durations, and note their units."""
    name = rows.names["time"]
    if "time" in (settings.columns or {}):
        try:
            times = _as_nanoseconds(rows.data["time"], name)
        except pa.ArrowException as error:
            message = f"has a {name!r} that is no time ({clipped(str(error), 120)}). Correct it."
            raise InputError("bad_value", where, message) from None
        note = ", which is neither an ISO 8601 time nor a number"
        rows.require("bad_record", "time", times.is_valid(), note)
        rows.data["time"] = times
    else:
        rows.nanoseconds["time"] = _unit_in(name) or 1
    for field in filter(rows.names.__contains__, _LENGTHS):
        name, stored = rows.names[field], rows.data[field]
        default = settings.duration_unit or ("s" if name == "wall_time" else "")
        unit = _unit_in(name) or _NANOSECONDS.get(default)
        if not (unit := 10**9 if pa.types.is_duration(stored.type) else unit):
            message = (
                f"has a column {name!r} whose name does not end in a unit, such as `_ms`. "
                "Set `duration_unit` to s, ms, us or ns."
            )
            raise InputError("bad_setting", where, message)
        rows.data[field], rows.nanoseconds[field] = converted(stored, "float"), unit


def _is_blank(file: LabFile) -> bool:
    with file.open() as stream:
        return not stream.read(4096).strip()


def _unit_in(name: str) -> int | None:
    """The nanoseconds in the unit that ends a name, such as `step_ms` or `Step (ms)`."""
    found = _LAST_WORD.search(name.casefold())
    return _NANOSECONDS.get(_SPELLINGS.get(found[1], found[1])) if found else None


def _as_nanoseconds(values: pa.Array, name: str) -> pa.Array:
    """Timestamps, timedeltas, ISO 8601 text or numbers as nanoseconds. Anything else is null."""
    if pa.types.is_timestamp(values.type):
        return converted(values, "time")
    if pa.types.is_duration(values.type):
        return values.cast(pa.duration("ns")).cast(pa.int64())
    numbers = converted(values, "float")
    from_numbers = _scaled(values, numbers, _unit_in(name))
    if values.type != pa.string() or numbers.null_count == values.null_count:
        return from_numbers
    # ISO 8601 allows a decimal comma, and Python's logging writes one.
    dates = pc.replace_substring(values, ",", ".")
    return pc.if_else(numbers.is_valid(), from_numbers, converted(dates, "time"))


def _scaled(values: pa.Array, numbers: pa.Array, unit: int | None) -> pa.Array:
    """With no `unit`, the coarsest in which the times are not thousands of years ahead."""
    floats = numbers.to_numpy(zero_copy_only=False)
    usual = float(np.median(finite)) if len(finite := floats[np.isfinite(floats)]) else 0.0
    unit = unit or next((own for own in _NANOSECONDS.values() if usual * own < _EPOCH_LIMIT_NS), 1)
    usable = np.abs(floats) < 2.0**63 / unit
    rounded = np.rint(np.where(usable, floats, 0) * unit).astype(np.int64)
    exact = pc.multiply(converted(values, "int"), unit)
    return pc.if_else(usable, pc.coalesce(exact, pa.array(rounded)), None)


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
