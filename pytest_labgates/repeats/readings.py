"""Take from a record the few values that the gates need, and note what is wrong with them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import getitem
from typing import Any

from pytest_labgates.core.reading.fields import as_number, canonical, locate
from pytest_labgates.core.text import clipped, nearest
from pytest_labgates.repeats.labels import comparable, label
from pytest_labgates.repeats.records import Fault, Record
from pytest_labgates.repeats.settings import Settings

MIN_VALUE, MAX_VALUE = 1e-100, 1e100
"""Far beyond any measurement, and near enough that no sum, square or change of unit is lost."""

ABSENT: Any = object()


@dataclass(frozen=True)
class Reading:
    """`samples` holds each metric's finite numbers, valid or not, so that they can be shown."""

    source: str
    samples: Mapping[str, list[float]]
    time_units: Mapping[str, str]
    components: Mapping[str, float]
    same: Mapping[str, str]
    faults: Sequence[Fault]
    failed: bool


def take_reading(record: Record, metrics: Sequence[str], settings: Settings) -> Reading:
    faults = [record.fault] if record.fault else []
    if record.fault and not record.data:
        return Reading(record.source, {}, {}, {}, {}, faults, failed=True)
    samples = {metric: _samples(record, metric, faults) for metric in metrics}
    components = _components(record, settings.components, faults) if settings.components else {}
    same = {
        path: label(value)
        for path in settings.same
        if (value := _required(record, path, faults)) is not ABSENT
    }
    for path, expected in settings.expect.items():
        value = _required(record, path, faults)
        if value is not ABSENT and comparable(value) != comparable(expected):
            detail = f"has {path} = {clipped(label(value))}, not {label(expected)}"
            faults.append(Fault("unexpected_value", detail))
    failed = record.fault is not None
    return Reading(record.source, samples, record.time_units, components, same, faults, failed)


def value_at(data: Any, path: str) -> Any:
    """The value at a dotted path, or `ABSENT`, which is not the same as null."""
    try:  # Nearly every path is spelled exactly, and needs no search.
        return data[path] if path in data else functools.reduce(getitem, path.split("."), data)
    except (KeyError, TypeError):
        keys = locate(data, path)
    for key in keys or ():
        data = data[key]
    return data if keys else ABSENT


def likely_meant(path: str, data: Mapping[str, Any]) -> str:
    """The dotted path in `data` that `path` most resembles."""
    return nearest(path, _paths(data, depth=path.count(".") + 2))


def _paths(data: Mapping[str, Any], depth: int) -> Iterator[str]:
    for key, value in data.items():
        yield key
        if isinstance(value, dict) and depth > 1:
            yield from (f"{key}.{rest}" for rest in _paths(value, depth - 1))


def _required(record: Record, path: str, faults: list[Fault], metric: str | None = None) -> Any:
    value = value_at(record.data, path)
    if value is ABSENT:
        faults.append(Fault("missing_field", f"has no {path}", metric))
    return value


def _finite(value: object, source: str) -> float | None:
    number = as_number(value, source)
    return number if number is not None and abs(number) <= MAX_VALUE else None


def _samples(record: Record, metric: str, faults: list[Fault]) -> list[float]:
    if metric in record.left_out:
        faults.append(Fault("aggregates_only", record.left_out[metric], metric))
        return []
    value = _required(record, metric, faults, metric)
    if value is ABSENT:
        return []
    items = value if isinstance(value, list) and value else [value]
    numbers = [_finite(item, record.source) for item in items]
    bad = [item for item, n in zip(items, numbers, strict=True) if n is None or n < MIN_VALUE]
    if bad:
        share = f" in {len(bad):,} of {len(items):,} samples" if len(items) > 1 else ""
        faults.append(Fault("invalid_value", f"has {clipped(label(bad[0]), 40)}{share}", metric))
    return [number for number in numbers if number is not None]


def _components(record: Record, path: str, faults: list[Fault]) -> dict[str, float]:
    """A component may be zero, or negative where it is what the others leave over."""
    parts = value_at(record.data, path)
    if not isinstance(parts, dict):
        # A table spells the mapping out as columns.
        prefix = canonical(path) + "."
        parts = {
            key.split(".", prefix.count("."))[-1]: value
            for key, value in record.data.items()
            if canonical(key).startswith(prefix)
        }
    if not parts:
        faults.append(Fault("missing_field", f"has no mapping of components at {path}"))
    components = {}
    for name, value in parts.items():
        if (number := _finite(value, record.source)) is None:
            detail = f"has {clipped(label(value), 40)} for the component {name}"
            faults.append(Fault("invalid_value", detail))
        else:
            components[name] = number
    return components
