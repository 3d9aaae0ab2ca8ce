"""The times in a table, whose unit only the clips can tell."""

from __future__ import annotations

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.containers.header import Header
from pytest_labgates.audio.layouts import rows
from pytest_labgates.audio.pipeline.examine import headers_of
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.settings import LOSSY_TOLERANCE_S
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.fields import COMMA_NUMBER, comma_error, lookup
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.text import clipped

_CLOCK = r"^(?:(?P<h>[0-9]{1,4}):)?(?P<m>[0-9]{1,4}):(?P<s>[0-5][0-9](?:\.[0-9]+)?)$"
_CLIPS_READ = 16
_SURELY_SECONDS = 100
"""Few clips last under 100 ms, so a typical duration below this needs no look at a clip."""
_SHORTEST_S = 0.02


def readable(column: Column, file: LabFile) -> Column:
    """A column of times, left as it is stored if it may have text such as `00:01:30.5`."""
    first = tables.header(file) if file.suffix in tables.JSONL else None
    if first is None or any(isinstance(lookup(first, name), str) for name in column.candidates):
        return dataclasses.replace(column, kind="any")
    return column


def parsed(batch: tables.Batch, name: str) -> tuple[pa.Array, rows.Faults]:
    """A column's numbers, with hh:mm:ss in seconds, and the rows that have something else."""
    stored = batch.data[name]
    values = rows.floats(stored)
    if values.null_count == stored.null_count:
        return values, {}
    if stored.type == pa.string():
        if (comma := pc.index(pc.match_substring_regex(stored, COMMA_NUMBER), True).as_py()) >= 0:
            raise comma_error(stored[comma].as_py(), batch.where(comma))
        hours, minutes, seconds = map(rows.floats, pc.extract_regex(stored, _CLOCK).flatten())
        minutes = pc.add(pc.multiply(hours.fill_null(0), 60), minutes)
        values = pc.coalesce(values, pc.add(pc.multiply(minutes, 60), seconds))
    faults = {}
    for at in clips.positions(pc.and_(stored.is_valid(), values.is_null())):
        found = clipped(repr(stored[at].as_py()))
        faults[at] = ("bad_field", f"{name} is {found}, which is not a number")
    return values, faults


class Units:
    """Seconds, milliseconds or samples: the first under which most of a few rows fit their clips.

    The first table decides for the corpus. If nothing fits, the times are seconds, and are wrong.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._per_second: tuple[float | None, float] | None = None

    def in_seconds(self, table: pa.Table, spans: bool = False) -> pa.Table:
        """`start` and `duration` are as written. With `spans`, both are in one unit."""
        self._per_second = self._per_second or self._units(table, spans)
        per_start, per_duration = self._per_second
        duration = table["duration"]
        duration = duration if per_duration == 1 else pc.divide(duration, per_duration)
        if per_start is None:
            unplaced = pa.nulls(len(table), pa.float64())
            return clips.replaced(table, start=unplaced, duration=duration, length=duration)
        if table["start"].null_count == len(table):
            return clips.replaced(table, duration=duration, length=duration)
        length = pc.if_else(table["start"].is_null(), duration, None)
        start = pc.divide(table["start"], per_start)
        return clips.replaced(table, start=start, duration=duration, length=length)

    def _units(self, table: pa.Table, spans: bool) -> tuple[float | None, float]:
        """The units of a second in starts and in durations.

        Starts have none if the clips were cut already, so that a start is a place in some source.
        """
        first = table.slice(0, rows.BATCH_ENTRIES)
        sound = np.flatnonzero(np.asarray(first["code"].is_null()))
        chosen = clips.from_columns(clips.used_columns(first, rows.spread(sound, _CLIPS_READ)))
        starts, durations = (clips.numbers(chosen[key], 0) for key in ("start", "duration"))
        are_segments = chosen["start"].null_count < len(chosen)
        if not len(chosen) or (not are_segments and np.median(durations) < _SURELY_SECONDS):
            return 1, 1
        found = enumerate(headers_of(self._job, chosen))
        headers = {at: each for at, each in found if isinstance(each, Header) and each.rate}
        if not headers:
            return 1, 1
        starts, durations = starts[list(headers)], durations[list(headers)]
        lengths = np.array([(header.frames or 0) / header.rate for header in headers.values()])
        rate = max(header.rate for header in headers.values())
        for unit in (1, 1000, rate):
            for own in (unit,) if spans else dict.fromkeys((unit, 1)):
                is_likely = not durations.any() or np.median(durations) / own >= _SHORTEST_S
                fits = starts / unit + durations / own <= lengths + LOSSY_TOLERANCE_S
                if are_segments and is_likely and fits.mean() > 0.5:
                    return unit, own
            if (abs(durations / unit - lengths) <= LOSSY_TOLERANCE_S).mean() > 0.5:
                return None, unit
        return 1, 1
