"""The units of a log's times and durations."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.core.reading.columns import converted

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_SPELLINGS = {"sec": "s", "secs": "s", "seconds": "s", "msec": "ms", "μs": "us", "usec": "us"}
_LAST_WORD = re.compile(r"[\W_]([^\W_]+)[)\]\s]*$")
_EPOCH_LIMIT_NS = 10**20
"""The year 5138. Today's date is under this in its own unit, and over it in any coarser one."""


def unit_in(name: str) -> int | None:
    """The nanoseconds in the unit that ends a name, such as `step_ms` or `Step (ms)`."""
    found = _LAST_WORD.search(name.casefold())
    return NANOSECONDS.get(_SPELLINGS.get(found[1], found[1])) if found else None


def as_nanoseconds(values: pa.Array, name: str) -> pa.Array:
    """Timestamps, timedeltas, ISO 8601 text or numbers as nanoseconds. Anything else is null."""
    if pa.types.is_timestamp(values.type):
        return converted(values, "time")
    if pa.types.is_duration(values.type):
        return values.cast(pa.duration("ns")).cast(pa.int64())
    numbers = converted(values, "float")
    from_numbers = _scaled(values, numbers, unit_in(name))
    if values.type != pa.string() or numbers.null_count == values.null_count:
        return from_numbers
    # ISO 8601 allows a decimal comma, and Python's logging writes one.
    dates = pc.replace_substring(values, ",", ".")
    return pc.if_else(numbers.is_valid(), from_numbers, converted(dates, "time"))


def _scaled(values: pa.Array, numbers: pa.Array, unit: int | None) -> pa.Array:
    floats = numbers.to_numpy(zero_copy_only=False)
    unit = unit or _epoch_unit(floats[np.isfinite(floats)])
    usable = np.abs(floats) < 2.0**63 / unit
    rounded = np.rint(np.where(usable, floats, 0) * unit).astype(np.int64)
    exact = pc.multiply(converted(values, "int"), unit)
    return pc.if_else(usable, pc.coalesce(exact, pa.array(rounded)), None)


def _epoch_unit(times: np.ndarray) -> int:
    """The coarsest unit in which the times are not thousands of years ahead."""
    usual = float(np.median(times)) if len(times) else 0.0
    return next((unit for unit in NANOSECONDS.values() if usual * unit < _EPOCH_LIMIT_NS), 1)
