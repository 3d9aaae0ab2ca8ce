"""Find the value that a dotted path of the settings names in a record."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from operator import getitem
from typing import Any

from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import nearest
from pytest_labgates.repeats.formats import Record
from pytest_labgates.repeats.formats.labels import label

ABSENT: Any = object()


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
