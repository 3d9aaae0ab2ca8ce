"""Read capture files into columns, and set aside each record that is invalid in itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.alignment.arrays import Floats, Ints
from pytest_labgates.alignment.formats.base import Calls, Rows, Source
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.findings import FindingTable, as_utf8
from pytest_labgates.core.processes.executors import workers_of

PARALLEL_BYTES = 8 * 2**20
"""Traces that are smaller in all are read before a process would have started."""

_TYPES = {
    "file": np.int32,
    "line": np.int64,
    "worker": np.int32,
    "rank": np.int32,
    "counter": np.int64,
    "received_ns": np.int64,
    "wall_time": np.float64,
}
_UNNUMBERED = -1
_LONGEST = 1e18
"""Refuses infinity, and durations whose squares would overflow."""
_REMEDIES = {
    "bad_record": "Repair or remove the record.",
    "bad_duration": "A duration is a finite number, 0 for a heartbeat. Repair or remove the "
    "record.",
    "unknown_rank": "Add the rank to `ranks`, or remove its records.",
    "unknown_version": "Only version 1 of the metrics is understood. Record in that version.",
    "sampled_trace": "A sampled trace omits most iterations and cannot be aligned. Set "
    "DYN_FPM_MODE=full and record again.",
    "duplicate": "Remove the copy, and check that no two files hold the same recording. In a log, "
    "each row needs a step id of its own.",
    "clock_backwards": "The clock was set back, or records overtook each other. Cut the capture "
    "there, or record again.",
    "torn_line": "The file was cut short. Copy it again, or if its writer was killed, remove "
    "this last line.",
}


@dataclass(frozen=True)
class Records:
    """One entry per record in each array. `file` and `worker` index `sources` and `workers`.

    Durations are in seconds. `work` and `waited` are None unless every file has them.
    """

    sources: Sequence[Source]
    workers: Sequence[str]
    world_size: int
    """How many ranks the files say that the job had, or 0."""
    by_step: bool
    """Whether `counter` is an iteration id, on which the ranks are joined."""
    calls: Mapping[int, Calls]
    """The collectives in each trace or dump, by its index."""
    file: NDArray[np.int32]
    line: Ints
    worker: NDArray[np.int32]
    rank: NDArray[np.int32]
    counter: Ints
    received_ns: Ints
    wall_time: Floats
    work: Floats | None = None
    waited: Floats | None = None

    def table(self, rows: Ints) -> pa.Table:
        names = [source.file.name for source in self.sources]
        columns = {
            "worker_id": pa.array(self.workers, pa.string()).take(self.worker[rows]),
            "dp_rank": self.rank[rows],
            "counter_id": self.counter[rows],
            "received_at_ns": self.received_ns[rows],
            "wall_time": self.wall_time[rows],
            "file": pa.DictionaryArray.from_arrays(self.file[rows], pa.array(names)),
            "line": self.line[rows],
        }
        if self.work is not None:
            columns["work"] = self.work[rows]
        if self.waited is not None:
            columns["collective_time"] = pa.array(self.waited[rows], from_pandas=True)
        return pa.table(columns)


def read_records(
    sources: Sequence[Source],
    settings: Settings,
    faults: FindingTable,
    progress: Callable[[int, int, str], None],
    executor: Executor | None,
) -> Records:
    """The valid records of `sources`, in file order. The others go to `faults`."""
    ranks = pa.array(settings.expected_ranks, pa.int64())
    workers: dict[str, int] = {}
    parts: dict[str, list[Any]] = {name: [np.empty(0, kind)] for name, kind in _TYPES.items()}
    world_size, has_ids, calls = 0, True, {}
    files = zip(sources, _rows_of_each(sources, settings, executor), strict=True)
    for number, (source, batches) in enumerate(files):
        progress(number, len(sources), "files")
        for rows in batches:
            _check(rows, ranks)
            for fault in rows.faults:
                report(faults, source, *fault)
            for name, values in _columns(rows, number, workers).items():
                parts.setdefault(name, []).append(values.astype(_TYPES.get(name, np.float64)))
            world_size = max(world_size, rows.world_size)
            has_ids &= rows.has_ids
            if rows.calls is not None:
                calls[number] = rows.calls
    whole = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    count = len(whole["line"])
    in_every_file = {name: values for name, values in whole.items() if len(values) == count}
    by_step = settings.backend == "steps" if settings.backend else has_ids
    records = Records(sources, list(workers), world_size, by_step, calls, **in_every_file)
    _number_by_time(records)
    return records


def _rows_of_each(
    sources: Sequence[Source], settings: Settings, executor: Executor | None
) -> Iterable[Iterable[Rows]]:
    size = sum(source.file.size for source in sources if source.format.has_calls)
    if executor and size > PARALLEL_BYTES and min(len(sources), workers_of(executor)) > 1:
        return executor.map(partial(_all_rows, settings), sources)
    return (source.format.read(source, settings) for source in sources)


def _all_rows(settings: Settings, source: Source) -> list[Rows]:
    return list(source.format.read(source, settings))


def report(faults: FindingTable, source: Source, code: str, lines: Ints, detail: str) -> None:
    """Add a finding for each of the lines. `detail` describes the first."""
    place = partial(source.format.place, source.file)
    before_number = as_utf8(place(0).removesuffix("0"))
    places = pc.binary_join_element_wise(before_number, pc.cast(lines, pa.string()), "")
    texts = f"{detail}. {_REMEDIES[code]}", f"has the same fault as {place(int(lines[0]))}."
    is_later = np.minimum(np.arange(len(lines), dtype=np.int32), 1)
    messages = pa.DictionaryArray.from_arrays(is_later, list(map(as_utf8, texts)))
    faults.add(code, places, messages, group=source.file.name)


def _check(rows: Rows, ranks: pa.Array) -> None:
    def between(column: str, high: float) -> pa.Array:
        values = rows.data[column]
        return pc.and_(pc.greater_equal(values, 0), pc.less_equal(values, high))

    latest = (2**63 - 1) // rows.nanoseconds.get("time", 1)
    rows.require("bad_record", "time", between("time", latest))
    if "step" in rows.data:
        rows.require("bad_record", "step", pc.greater_equal(rows.data["step"], 0))
    rows.require("unknown_rank", "rank", pc.is_in(rows.data["rank"], ranks))
    for column in filter(rows.data.__contains__, ("duration", "work")):
        rows.require("bad_duration", column, between(column, _LONGEST))


def _columns(rows: Rows, file: int, workers: dict[str, int]) -> dict[str, Any]:
    """The valid rows, as the fields of `Records`."""
    data = pa.record_batch(rows.data)
    data = data if rows.valid.all() else data.filter(rows.valid)
    lengths = filter(rows.data.__contains__, ("duration", "work", "waited"))
    seconds = {f: data[f].to_numpy() / (10**9 // rows.nanoseconds.get(f, 1)) for f in lengths}
    ids = data["worker"] if "worker" in rows.data else pa.nulls(len(data), pa.string())
    encoded = ids.fill_null("").dictionary_encode()
    numbers = [workers.setdefault(name, len(workers)) for name in encoded.dictionary.to_pylist()]
    counter = data["step"].to_numpy() if "step" in rows.data else np.full(len(data), _UNNUMBERED)
    return {
        "file": np.full(len(data), file),
        "line": rows.lines[rows.valid],
        "worker": np.array(numbers, np.int32)[encoded.indices.to_numpy()],
        "rank": data["rank"].to_numpy(),
        "counter": counter,
        "received_ns": data["time"].to_numpy() * rows.nanoseconds.get("time", 1),
        "wall_time": seconds.pop("duration"),
        **seconds,
    }


def _number_by_time(records: Records) -> None:
    """Give records that have no counter one that runs from 0 for each rank."""
    rows = np.flatnonzero(records.counter == _UNNUMBERED)
    keys = records.received_ns[rows], records.rank[rows], records.worker[rows]
    rows = rows[np.lexsort(keys)]
    changes = (np.diff(records.rank[rows]) != 0) | (np.diff(records.worker[rows]) != 0)
    for own in np.split(rows, np.flatnonzero(changes) + 1):
        records.counter[own] = np.arange(len(own))
