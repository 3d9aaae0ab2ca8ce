"""torch.profiler's Chrome traces: one rank's steps, and its time in each step's collectives."""

from __future__ import annotations

import array
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from pytest_labgates.alignment.capture.arrays import Floats, Ints
from pytest_labgates.alignment.formats.base import OWN_CLOCKS, Format, Rows, Sample, Source
from pytest_labgates.alignment.formats.json_stream import JsonStream
from pytest_labgates.alignment.settings import MOST_RANKS, Settings
from pytest_labgates.core.reading.files import ENCODING, LabFile
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

_TENSORBOARD_SUFFIX = re.compile(r"\.pt\.trace\.json(\.gz)?$")
_NUMBER = re.compile(r"[0-9]+")
_OWN_KEYS = re.compile(rb'"(?:traceEvents|distributedInfo|deviceProperties)"\s*:')
_STEP = "ProfilerStep#"
_WANTED = (_STEP, "gloo:", "nccl")
_LAUNCHES = ("cuda_runtime", "cuda_driver", "Runtime")
_KERNELS = ("kernel", "Kernel")
_ON_DEVICE = "gpu_user_annotation"
_UNITS = {"time": 1, "duration": 1000, "waited": 1000}


class _Events:
    """The few events of a trace that matter. Times are the trace's own, in microseconds."""

    def __init__(self) -> None:
        self.steps: list[tuple[int, float, float]] = []
        self.collectives = array.array("d")
        """A start, a duration and a correlation id, or -1, for each."""
        self.launches = array.array("d")
        """A correlation id and a time for each call of the CUDA runtime."""

    def add(self, event: dict[str, Any]) -> None:
        name, category = event.get("name", ""), event.get("cat")
        if category in _LAUNCHES:
            self.launches.extend((_correlation(event), float(event["ts"])))
        elif not name.startswith(_WANTED) or category == _ON_DEVICE or event.get("ph") != "X":
            return  # The device's copy of a step or an operation would count it twice.
        elif name.startswith(_STEP):
            step = int(name.removeprefix(_STEP))
            self.steps.append((step, float(event["ts"]), float(event["dur"])))
        elif name.startswith("gloo:") or category in _KERNELS:
            # On the host, `nccl:all_reduce` only queues the kernel, and does not wait.
            self.collectives.extend((float(event["ts"]), float(event["dur"]), _correlation(event)))


def _correlation(event: dict[str, Any]) -> float:
    return float(event.get("args", {}).get("correlation", -1))


def recognises(file: LabFile) -> bool:
    if file.suffix != ".json":
        return False
    with file.open() as stream:
        return _OWN_KEYS.search(stream.read(4096)) is not None


@contextmanager
def _opened(file: LabFile) -> Iterator[JsonStream]:
    with file.open() as stream, io.TextIOWrapper(stream, ENCODING, newline="") as text:
        yield JsonStream(text, file.name)


def read(source: Source, settings: Settings) -> Iterator[Rows]:
    """The fields beside `traceEvents` may come before it or after it."""
    events, fields = _Events(), {}
    with _opened(source.file) as stream:
        for key in stream.members():
            if key == "traceEvents":
                _collect(events, stream.items(), source.file)
            else:
                fields[key] = stream.value()
    if not events.steps:
        raise InputError(
            "bad_value",
            source.file.name,
            "has no ProfilerStep event on the host. Profile with a `schedule` and with "
            "ProfilerActivity.CPU, and call `step()` after each iteration.",
        )
    steps = sorted(events.steps, key=lambda step: step[1])
    try:
        ids = np.array([step[0] for step in steps], np.int64)
        base = int(fields.get("baseTimeNanoseconds", 0))
        ends = [base + _nanoseconds(start) + _nanoseconds(length) for _, start, length in steps]
        times = np.array(ends, np.int64)
    except (TypeError, ValueError, OverflowError):
        message = "has a step whose number or time is out of range. Export the trace again."
        raise InputError("bad_format", source.file.name, message) from None
    starts, durations = np.array([step[1:] for step in steps]).T
    columns = {
        "time": times,
        "rank": np.full(len(ids), _rank(source, fields)),
        "step": ids,
        "duration": durations,
        "waited": _time_in_collectives(events, starts, durations),
    }
    world_size = _distributed(fields, "world_size") or 0
    yield Rows(pa.record_batch(columns), ids, nanoseconds=_UNITS, world_size=world_size)


def _collect(events: _Events, stream: Iterable[Any], file: LabFile) -> None:
    for event in stream:
        try:
            events.add(event)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise InputError(
                "bad_format",
                file.name,
                f"has an event that torch.profiler does not write: {clipped(repr(event), 160)}. "
                "Give the trace as it was exported.",
            ) from None


def _nanoseconds(microseconds: float) -> int:
    """Older traces count from 1970, where a product of floats would lose the last digits."""
    whole, fraction = divmod(microseconds, 1)
    return int(whole) * 1000 + round(fraction * 1000)


def _distributed(fields: dict[str, Any], key: str) -> int | None:
    info = fields.get("distributedInfo")
    value = info.get(key) if isinstance(info, dict) else None
    return value if isinstance(value, int) and 0 <= value <= MOST_RANKS else None


def _rank(source: Source, fields: dict[str, Any]) -> int:
    for rank in (_distributed(fields, "rank"), source.rank):
        if rank is not None:
            return rank
    message = "has no `distributedInfo` to give its rank. Put `{rank}` in `capture`."
    raise InputError("missing_column", source.file.name, message)


def _time_in_collectives(events: _Events, starts: Floats, durations: Floats) -> Floats:
    """For each step, the time during which any of its collectives ran. NaN if it has none."""
    begins, lengths, correlations = np.array(events.collectives).reshape(-1, 3).T
    issued = _launch_times(events, correlations, begins)
    step_of: Ints = np.searchsorted(starts, issued, side="right") - 1
    inside = (step_of >= 0) & (issued < (starts + durations)[step_of])
    waited = np.where(np.isin(np.arange(len(starts)), step_of[inside]), 0.0, np.nan)
    covered_until = np.full(len(starts), -np.inf)
    for at in np.flatnonzero(inside)[np.argsort(begins[inside])]:
        step, end = step_of[at], begins[at] + lengths[at]
        waited[step] += max(0.0, end - max(begins[at], covered_until[step]))
        covered_until[step] = max(covered_until[step], end)
    return waited


def _launch_times(events: _Events, correlations: Floats, begins: Floats) -> Floats:
    """A kernel belongs to the step that launched it, which the host may have left long before."""
    launches = np.frombuffer(events.launches).reshape(-1, 2)
    wanted = launches[np.isin(launches[:, 0], correlations[correlations >= 0])]
    launched = dict(wanted.tolist())
    return np.array(
        [launched.get(key, begin) for key, begin in zip(correlations, begins, strict=True)]
    )


def place(file: LabFile, step: int) -> str:
    return f"{file.name} step {step}"


def series(name: str) -> str | None:
    """TensorBoard's handler names each trace after its host, process and time."""
    if not name.lower().endswith((".json", ".json.gz")):
        return None
    if found := _TENSORBOARD_SUFFIX.search(name):
        return "*" + found[0]
    return _NUMBER.sub("*", name)


def sample(files: Iterator[LabFile]) -> Sample | None:
    first = next(files)
    if not recognises(first):
        return None
    heads = [_fields_before_events(file) for file in itertools.chain([first], files)]
    ranks = {_distributed(head, "rank") for head in heads}
    if None in ranks:
        return Sample("steps", lacks="`distributedInfo`. Put {rank} in `capture`, and set `ranks`")
    guesses = {}
    if len(ranks) == 1 or any(_distributed(head, "world_size") != len(ranks) for head in heads):
        guesses["ranks"] = "These are the ranks that have a trace. The job may have had others."
    hosts = {str(head.get("host_name", "")) for head in heads}
    if len(hosts) > 1 or "" in hosts:
        guesses["clock"] = OWN_CLOCKS
    return Sample("steps", frozenset(rank for rank in ranks if rank is not None), guesses)


def _fields_before_events(file: LabFile) -> dict[str, Any]:
    with _opened(file) as stream:
        keys = itertools.takewhile(lambda key: key != "traceEvents", stream.members())
        return {key: stream.value() for key in keys}


FORMAT = Format(
    name="torch.profiler traces (.json)",
    recognises=recognises,
    read=read,
    place=place,
    series=series,
    sample=sample,
)
