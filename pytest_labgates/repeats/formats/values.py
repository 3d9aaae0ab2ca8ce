"""A record's values: finding one by its path, its text however it was saved, and its unit."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from decimal import Decimal
from operator import getitem
from typing import Any, NamedTuple

from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import nearest
from pytest_labgates.repeats.formats import Record

BENCHMARK = "benchmark"
"""The field that holds a tool's own name for a cell."""
REPEAT = "repeat"
"""The field of a pattern that numbers the repeats."""
DECODE_AXES = ("tp", "batch")
"""The fields of a decode grid."""

RUN_WORDS = frozenset(
    {"run", "run_id", "run_number", "rep", "repeat", "repetition", "trial"}
    | {"iter", "iteration", "round", "pid"}
)
"""The names of fields that tell one run from the next."""
RESULT_WORDS = re.compile(r"(?i)bench|perf|result|timing|latency|throughput")
"""In a path, these suggest benchmark results."""
NUMBERED_FILE = re.compile(r"(?i)(?<![a-z])(?:r|run|rep|repeat)[-_=]?[0-9]+\.[a-z]+(?:\.gz)?$")

_ENCODER = json.JSONEncoder(sort_keys=True, default=str)
_CLOCK_TIME = re.compile(r"[0-9]{2}:[0-9]{2}:[0-9]{2}|[0-9]{8}[-_T][0-9]{6}")
_WHOLE = re.compile(r"(-?[0-9]+)\.0*")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
ABSENT: Any = object()
SECONDS = {
    **dict.fromkeys(["ns", "nsec", "nanosecond", "nanoseconds"], 1e-9),
    **dict.fromkeys(["us", "\u03bcs", "usec", "microsecond", "microseconds"], 1e-6),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e-3),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
}
_OTHERS = {
    "min": ("s", 60.0),
    "byte": ("B", 1.0),
    "kB": ("B", 1e3),
    **{f"{prefix}B": ("B", 1000.0**power) for power, prefix in enumerate("KMGT", 1)},
    **{f"{prefix}iB": ("B", 1024.0**power) for power, prefix in enumerate("KMGT", 1)},
}


def label(value: object) -> str:
    """`12`, `12.0` and `"12"` are all `12`. The versions `"3.1"` and `"3.10"` stay apart."""
    text = value.strip() if isinstance(value, str) else _ENCODER.encode(value)
    if text.lower() in ("true", "false"):
        return text.lower()
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else unicodedata.normalize("NFC", text)


def comparable(value: object) -> Decimal | str:
    """For matching the configuration, where `2` stands for a file's `02` and `0.5` for `0.50`."""
    text = label(value)
    return Decimal(text) if _DECIMAL.fullmatch(text) else text


def is_clock_time(value: object) -> bool:
    """Whether it is text with a time of day, such as a run's start."""
    return isinstance(value, str) and _CLOCK_TIME.search(value) is not None


def cell_name(fields: Mapping[str, str]) -> str:
    """`tp=2 batch=4`. Baselines and waivers hold these names, so their form never changes."""
    parts = [value if key == BENCHMARK else f"{key}={value}" for key, value in fields.items()]
    return " ".join(parts) or "all"


def with_parameters(name: str, parameters: Mapping[str, object]) -> str:
    """`sort size=4`, whatever order the parameters came in."""
    return " ".join([name, *(f"{key}={label(parameters[key])}" for key in sorted(parameters))])


def value_at(data: Any, path: str) -> Any:
    """The value at a dotted path, or `ABSENT`, which is not the same as null."""
    try:  # Nearly every path is spelled exactly, and needs no search.
        return data[path] if path in data else functools.reduce(getitem, path.split("."), data)
    except (KeyError, TypeError):
        keys = locate(data, path)
    return functools.reduce(getitem, keys, data) if keys else ABSENT


def labels_at(data: Any, paths: Mapping[str, str]) -> dict[str, str]:
    """Under each name, the value at its path, if the record has one."""
    values = {name: value_at(data, path) for name, path in paths.items()}
    return {name: label(value) for name, value in values.items() if value not in (ABSENT, None)}


def items_of(value: Any) -> list[Any] | None:
    """The items of a list, which pandas writes to a CSV as text such as `[1.5, 1.6]`."""
    if isinstance(value, str) and value.startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, list) else None


def required_value(row: Record, path: str, setting: str) -> Any:
    """The value of a field without which the row belongs to no cell."""
    value = value_at(row.data, path)
    if value is ABSENT:
        raise no_such_field(row, path, f"which `{setting}` needs to tell its cell")
    return value


def no_such_field(record: Record, path: str, consequence: str) -> InputError:
    meant = nearest(path, _paths(record.data, depth=path.count(".") + 2))
    message = (
        f"has no {path!r}, {consequence}. The nearest field is {meant!r}. "
        "Correct the name, or have it recorded."
    )
    return InputError("missing_column", record.source, message)


def _paths(data: Mapping[str, Any], depth: int) -> Iterator[str]:
    for key, value in data.items():
        yield key
        if isinstance(value, dict) and depth > 1:
            yield from (f"{key}.{rest}" for rest in _paths(value, depth - 1))


class Unit(NamedTuple):
    """`MB/ms` is 1e9 of the base `B/s`. A unit that is not known is its own base."""

    base: str
    scale: float


@functools.lru_cache(maxsize=256)
def unit_of(text: str) -> Unit:
    above, slash, below = (part.strip() for part in text.rpartition("/"))
    if above.count("/") or not slash:
        seconds = SECONDS.get(text.casefold())
        return Unit("s", seconds) if seconds else Unit(*_OTHERS.get(text, (text, 1)))
    top, bottom = unit_of(above), unit_of(below)
    return Unit(f"{top.base}/{bottom.base}", top.scale / bottom.scale)


def scale_of(unit: str | None) -> float:
    """1 for a value whose file states no unit."""
    return unit_of(unit).scale if unit else 1.0
