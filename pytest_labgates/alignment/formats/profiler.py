"""torch.profiler's Chrome traces: one rank's steps, and the collectives that it issued."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from pytest_labgates.alignment.formats.base import Format, Group, Rows, Sample, Source, ranks_in
from pytest_labgates.alignment.formats.json_stream import JsonStream
from pytest_labgates.alignment.formats.profiler_events import Events
from pytest_labgates.alignment.settings import MOST_RANKS, Settings
from pytest_labgates.core.reading.files import ENCODING, LabFile
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

_TENSORBOARD_SUFFIX = re.compile(r"\.pt\.trace\.json(\.gz)?$")
_NUMBER = re.compile(r"[0-9]+")
_OWN_KEYS = re.compile(rb'"(?:traceEvents|distributedInfo|deviceProperties)"\s*:')
_UNITS = {"duration": 1000, "waited": 1000}
_NOT_TORCHS = (AttributeError, KeyError, TypeError, ValueError, OverflowError)


def recognises(file: LabFile) -> bool:
    if _TENSORBOARD_SUFFIX.search(file.name):
        return True
    if file.suffix != ".json":
        return False
    with file.open() as stream:
        return _OWN_KEYS.search(stream.read(4096)) is not None


@contextmanager
def _opened(file: LabFile) -> Iterator[JsonStream]:
    """With `with_stack`, Kineto writes stray bytes into names."""
    with file.open() as stream, io.TextIOWrapper(stream, ENCODING, "replace", newline="") as text:
        yield JsonStream(text, file.name)


def read(source: Source, settings: Settings) -> Iterator[Rows]:
    """A record for each step, or one for the whole of a trace that has no steps."""
    events, fields = _parsed(source.file, settings)
    if not events.steps and not events.has_activity:
        message = "has no step, kernel or collective. Profile the job while it runs."
        raise InputError("bad_value", source.file.name, message)
    try:
        base = int(fields.get("baseTimeNanoseconds", 0))
        calls, waited = events.calls(_groups(fields), str(fields.get("host_name", "")), base / 1e9)
        spans = [step[1:] for step in events.steps] or [events.span()]
        times = [base + _nanoseconds(start) + _nanoseconds(length) for start, length in spans]
        columns = {
            "time": np.array(times, np.int64),
            "rank": np.full(len(spans), _rank(source, fields)),
            "duration": np.array(spans)[:, 1],
            "waited": waited,
        }
    except _NOT_TORCHS:
        message = "has a number, a time or a process group that is out of range. Export it again."
        raise InputError("bad_format", source.file.name, message) from None
    ids = np.array(calls.steps or [0], np.int64)
    columns |= {"step": ids} if events.steps else {}
    data = {name: pa.array(values) for name, values in columns.items()}
    world_size = _distributed(fields, "world_size") or 0
    yield Rows(data, ids, nanoseconds=_UNITS, world_size=world_size, calls=calls)


def _parsed(file: LabFile, settings: Settings) -> tuple[Events, dict[str, Any]]:
    """The fields beside `traceEvents` may come before it or after it."""
    events, fields = Events(settings.wait_kernels), {}
    with _opened(file) as stream:
        for key in stream.members():
            if key != "traceEvents":
                fields[key] = stream.value()
                continue
            for event in stream.items():
                try:
                    events.add(event)
                except _NOT_TORCHS:
                    message = (
                        f"has an event that torch.profiler does not write: "
                        f"{clipped(repr(event), 160)}. Give the trace as it was exported."
                    )
                    raise InputError("bad_format", file.name, message) from None
    return events, fields


def _nanoseconds(microseconds: float) -> int:
    """Older traces count from 1970, where a product of floats would lose the last digits."""
    whole, fraction = divmod(microseconds, 1)
    return int(whole) * 1000 + round(fraction * 1000)


def _distributed(fields: dict[str, Any], key: str) -> int | None:
    info = fields.get("distributedInfo")
    value = info.get(key) if isinstance(info, dict) else None
    return value if isinstance(value, int) and 0 <= value <= MOST_RANKS else None


def _groups(fields: dict[str, Any]) -> list[Group]:
    """Some releases list no ranks for a group that has them all."""
    everyone = tuple(range(_distributed(fields, "world_size") or 0))
    return [
        Group(
            str(group.get("pg_name", "")),
            str(group.get("pg_desc", "")),
            ranks_in(group.get("ranks")) or everyone,
        )
        for group in fields.get("distributedInfo", {}).get("pg_config", ())
    ]


def _rank(source: Source, fields: dict[str, Any]) -> int:
    for rank in (_distributed(fields, "rank"), source.rank):
        if rank is not None:
            return rank
    message = "has no `distributedInfo` to give its rank. Put `{rank}` in `capture`."
    raise InputError("missing_column", source.file.name, message)


def place(file: LabFile, step: int) -> str:
    return f"{file.name} step {step}"


def series(name: str) -> str | None:
    """TensorBoard's handler names each trace after its host, process and time."""
    if not name.lower().endswith((".json", ".json.gz")):
        return None
    if found := _TENSORBOARD_SUFFIX.search(name):
        return "*" + found[0]
    return _NUMBER.sub("*", name)


def sample(file: LabFile) -> Sample | None:
    if not recognises(file):
        return None
    with _opened(file) as stream:
        keys = itertools.takewhile(lambda key: key != "traceEvents", stream.members())
        head = {key: stream.value() for key in keys}
    rank, world_size = _distributed(head, "rank"), _distributed(head, "world_size") or 0
    if rank is None:
        lacks = (
            f"{file.name} has no `distributedInfo`. Put `{{rank}}` in `capture`, and set `ranks`."
        )
        return Sample(lacks=lacks)
    return Sample(frozenset([rank]), world_size, job=f"traces of {world_size}")


FORMAT = Format(
    name="torch.profiler traces (.json)",
    recognises=recognises,
    read=read,
    place=place,
    series=series,
    sample=sample,
    usual_name=_TENSORBOARD_SUFFIX,
    has_calls=True,
)
