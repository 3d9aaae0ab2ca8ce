"""Read capture files into columns, and set aside each record that is invalid in itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.alignment.capture.arrays import Flags, Floats, Ints
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.reading.files import LabFile

_STORED = {
    "file": np.int32,
    "line": np.int64,
    "worker": np.int32,
    "rank": np.int32,
    "counter": np.int64,
    "received_ns": np.int64,
    "wall_time": np.float64,
}


@dataclass(frozen=True)
class Layout:
    """Where a format keeps the arrival time, in what unit, and the prefix of the other fields."""

    time: str
    nanoseconds: int
    prefix: str = ""


RECORDER = Layout("received_at_ns", 1, "metrics.")
TRACE = Layout("event.observed_at_unix_ms", 10**6, "event.fpm.")
FLAT = Layout("received_at_ns", 1)
LAYOUTS = (RECORDER, TRACE, FLAT, Layout("observed_at_unix_ms", 10**6))


@dataclass(frozen=True)
class Records:
    """One entry per record in each array. `file` and `worker` index `files` and `workers`."""

    files: Sequence[LabFile]
    workers: Sequence[str]
    file: NDArray[np.int32]
    line: Ints
    worker: NDArray[np.int32]
    rank: NDArray[np.int32]
    counter: Ints
    received_ns: Ints
    wall_time: Floats

    def table(self, rows: Ints) -> pa.Table:
        names = [file.name for file in self.files]
        return pa.table(
            {
                "worker_id": pa.array(self.workers, pa.string()).take(self.worker[rows]),
                "dp_rank": self.rank[rows],
                "counter_id": self.counter[rows],
                "received_at_ns": self.received_ns[rows],
                "wall_time": self.wall_time[rows],
                "file": pa.DictionaryArray.from_arrays(self.file[rows], pa.array(names)),
                "line": self.line[rows],
            }
        )


@dataclass
class Faults:
    """The lines at fault, by file and finding code, with a word on the first of each."""

    lines: dict[tuple[LabFile, str], list[Ints]] = field(default_factory=dict)
    details: dict[tuple[LabFile, str], str] = field(default_factory=dict)

    def add(self, file: LabFile, code: str, lines: Ints, detail: str) -> None:
        self.lines.setdefault((file, code), []).append(lines)
        self.details.setdefault((file, code), detail)


def layout_of(shape: Mapping[str, Any]) -> Layout | None:
    """The format of a file whose rows look like `shape`."""
    for layout in LAYOUTS:
        if locate(shape, layout.time) and locate(shape, layout.prefix + "wall_time"):
            return layout
    return None


def read_records(files: Sequence[LabFile], ranks: Sequence[int], faults: Faults) -> Records:
    """The valid records of `files`, in file order. The others go to `faults`."""
    workers: dict[str, int] = {}
    parts: dict[str, list[Any]] = {name: [np.empty(0, kind)] for name, kind in _STORED.items()}
    for number, file in enumerate(files):
        for layout, batch, is_last in _batches(file):
            valid = _valid_rows(batch, layout, ranks, is_last, faults)
            data = batch.data if valid.all() else batch.data.filter(valid)
            columns = {
                "file": np.full(len(data), number),
                "line": batch.places[valid],
                "worker": _worker_numbers(data["worker_id"], workers),
                "rank": data["dp_rank"].to_numpy(),
                "counter": data["counter_id"].to_numpy(),
                "received_ns": data[layout.time].to_numpy() * layout.nanoseconds,
                "wall_time": data["wall_time"].to_numpy(),
            }
            for name, values in columns.items():
                parts[name].append(values.astype(_STORED[name]))
    return Records(files, list(workers), **{n: np.concatenate(parts.pop(n)) for n in _STORED})


def _batches(file: LabFile) -> Iterator[tuple[Layout, tables.Batch, bool]]:
    """Each batch, and whether it is the file's last. A freshly rotated file has none."""
    shape = tables.header(file)
    if not shape and not _holds_lines(file):
        return
    layout = layout_of(shape) or (RECORDER if locate(shape, "metrics") else FLAT)
    columns = [
        Column(layout.time, "int"),
        Column("dp_rank", "int", (layout.prefix + "dp_rank",)),
        Column("counter_id", "int", (layout.prefix + "counter_id",)),
        Column("wall_time", "float", (layout.prefix + "wall_time",)),
        Column("worker_id", "text", (layout.prefix + "worker_id",), required=False),
        Column("version", "int", (layout.prefix + "version",), required=False),
    ]
    if layout is TRACE:
        columns.append(Column("capture_mode", "text", ("event.capture_mode",)))
    batches = tables.read_batches(file, columns)
    batch = next(batches, None)
    while batch is not None:
        following = next(batches, None)
        yield layout, batch, following is None
        batch = following


def _holds_lines(file: LabFile) -> bool:
    with file.open() as stream:
        return bool(stream.read(4096).strip())


def _valid_rows(
    batch: tables.Batch, layout: Layout, ranks: Sequence[int], is_last: bool, faults: Faults
) -> Flags:
    """Each invalid row is reported once, under the first check that it fails."""
    valid = np.ones(len(batch.data), bool)
    for fault in batch.faults:
        if valid[fault.row]:
            valid[fault.row] = False
            torn = is_last and fault.column is None and fault.row == len(valid) - 1
            code = "bad_duration" if fault.column == "wall_time" else "bad_record"
            lines = batch.places[fault.row : fault.row + 1]
            faults.add(batch.file, "torn_line" if torn else code, lines, fault.detail)
    for code, name, sound in _checks(batch.data, layout, ranks):
        bad = np.flatnonzero(valid & ~sound.fill_null(False).to_numpy(zero_copy_only=False))
        if len(bad):
            valid[bad] = False
            value = batch.data[name][int(bad[0])].as_py()
            shown = "null or absent" if value is None else repr(value)
            faults.add(batch.file, code, batch.places[bad], f"{name} is {shown}")
    return valid


def _checks(
    data: pa.RecordBatch, layout: Layout, ranks: Sequence[int]
) -> Iterator[tuple[str, str, pa.Array]]:
    """A finding code, a column, and the rows in which that column is sound."""
    if layout is TRACE:
        yield "sampled_trace", "capture_mode", pc.equal(data["capture_mode"], "full")
    yield "unknown_version", "version", pc.equal(data["version"].fill_null(1), 1)
    time, duration = data[layout.time], data["wall_time"]
    latest = (2**63 - 1) // layout.nanoseconds
    yield "bad_record", layout.time, pc.and_(pc.greater_equal(time, 0), pc.less_equal(time, latest))
    yield "bad_record", "counter_id", pc.greater_equal(data["counter_id"], 0)
    yield "unknown_rank", "dp_rank", pc.is_in(data["dp_rank"], pa.array(ranks, pa.int64()))
    # The ceiling refuses infinity, and values whose squares would overflow.
    yield (
        "bad_duration",
        "wall_time",
        pc.and_(pc.greater_equal(duration, 0), pc.less(duration, 1e18)),
    )


def _worker_numbers(ids: pa.Array, known: dict[str, int]) -> Ints:
    encoded = ids.fill_null("").dictionary_encode()
    numbers = [known.setdefault(name, len(known)) for name in encoded.dictionary.to_pylist()]
    return np.array(numbers, np.int64)[encoded.indices.to_numpy()]  # type: ignore[no-any-return]
