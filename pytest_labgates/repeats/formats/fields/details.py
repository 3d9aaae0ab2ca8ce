"""What a row says besides its metrics: its unit, work, machine, number and outcome."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

from pytest_labgates.core.reading.fields import NUMBER, as_number, canonical, spelling
from pytest_labgates.core.reading.patterns import fields_in
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped
from pytest_labgates.repeats.formats import Fault, Record
from pytest_labgates.repeats.formats.fields import column_names
from pytest_labgates.repeats.formats.fields.column_names import SETTINGS_COLUMNS, WORK_COLUMNS
from pytest_labgates.repeats.formats.labels import REPEAT, label
from pytest_labgates.repeats.formats.paths import labels_at, required_value
from pytest_labgates.repeats.formats.units import SECONDS, unit_of

_NUMBERS_RUNS = ("run", "run_number", "rep", "repeat", "repetition", "trial")
_FAILURES = {
    ("error", "exception"): r"(?!(none|null|nan|n/?a|false|no|ok|-|\[]|\{})$)[^-+.0-9].*|true",
    ("status", "state", "outcome"): r"fail(ed|ure)?|error|crash(ed)?|oom|time(d.?)?out|killed",
    ("success", "succeeded", "ok"): r"false|no|0",
    ("exit_code", "exit_status", "return_code", "returncode"): r"-?[1-9][0-9]*",
}
"""For some names of columns, the values that say that the run failed."""


class _Columns(NamedTuple):
    unit: str | None
    number: str | None
    setup: list[str]
    work: list[str]
    """Those that name it, and those that hold settings."""
    failures: dict[str, str]
    converted: dict[str, tuple[str, float]]
    """For `latency_ms`, where the row has `latency_us`: that column and its factor."""


def annotated(row: Record, metrics: tuple[str, ...], expected: Container[str]) -> Record:
    """Where the subject says what to expect of a column, that alone decides the outcome."""
    columns = _columns(tuple(row.data), metrics)
    if not any(columns):
        return row
    data = dict(row.data)
    for metric, (column, factor) in columns.converted.items():
        value = as_number(data[column], row.source)
        data[metric] = data[column] if value is None else value * factor
    unit = label(data[columns.unit]) if columns.unit and data[columns.unit] else None
    number = label(data[columns.number]) if columns.number else ""
    # A number under `cpu` or `gpu` is a load or an index, and not a model.
    names = {canonical(key): label(data[key]) for key in columns.setup}
    setup = {key: name for key, name in names.items() if not re.match(NUMBER, name)}
    failures = (
        Fault("failed_run", f"has {key} = {clipped(text)}")
        for key, failed in columns.failures.items()
        if key not in expected and re.fullmatch(f"(?is){failed}", text := label(data[key]))
    )
    work = {canonical(path): path for path in _work_paths(data, columns.work)}
    return dataclasses.replace(
        row,
        data=data,
        fault=next(failures, None),
        number=int(number) if re.fullmatch("[0-9]{1,18}", number) else None,
        units={metric: unit for metric in metrics if unit and _measures(unit, metric)},
        setup=setup | labels_at(data, work),
    )


def _work_paths(data: Mapping[str, Any], keys: list[str]) -> Iterator[str]:
    for key in keys:
        if isinstance(data[key], dict):
            yield from (f"{key}.{n}" for n in data[key] if canonical(n) in WORK_COLUMNS)
        elif canonical(key) in WORK_COLUMNS:
            yield key


@functools.lru_cache(maxsize=64)
def _columns(keys: tuple[str, ...], metrics: tuple[str, ...]) -> _Columns:
    converted = {}
    for metric in metrics:
        stem, unit = column_names.split_unit(metric)
        if unit and spelling(metric, keys) is None:
            for key, (own_stem, own) in zip(keys, map(column_names.split_unit, keys), strict=True):
                if own and own_stem == stem:
                    converted[metric] = key, SECONDS[own] / SECONDS[unit]
    return _Columns(
        unit=next((key for key in keys if canonical(key) in column_names.UNIT_COLUMNS), None),
        number=next((key for key in keys if canonical(key) in _NUMBERS_RUNS), None),
        setup=[key for key in keys if canonical(key) in column_names.SETUP_COLUMNS],
        work=[key for key in keys if canonical(key) in WORK_COLUMNS | SETTINGS_COLUMNS],
        failures={
            key: failed
            for names, failed in _FAILURES.items()
            for key in keys
            if canonical(key) in names
        },
        converted=converted,
    )


@functools.lru_cache(maxsize=256)
def _measures(unit: str, metric: str) -> bool:
    """Whether a row's one unit can be this metric's: `ms` is no rate's, nor `MB/s` a time's."""
    other_way = "lower" if unit_of(unit).base.endswith("/s") else "higher"
    return not column_names.has_unit(metric) and column_names.direction_of(metric) != other_way


def with_split_fields(row: Record, templates: Mapping[str, str]) -> Record:
    parts: dict[str, str] = {}
    for path, template in templates.items():
        text = label(required_value(row, path, "split"))
        found = _expression(template).fullmatch(text)
        if found is None:
            message = (
                f"has {path} = {clipped(text)!r}, which does not fit {template!r}, so it belongs "
                "to no cell. Correct `split`, or move the row to another file."
            )
            raise InputError("bad_setting", row.source, message)
        parts |= found.groupdict()
    number = int(parts[REPEAT]) if REPEAT in parts else row.number
    return dataclasses.replace(row, data=row.data | parts, number=number)


@functools.cache
def _expression(template: str) -> re.Pattern[str]:
    """`{repeat}` is a whole number, and any other field or `*` is the shortest text that fits."""
    expression = re.escape(template).replace(r"\*", ".*?")
    for name in fields_in(template):
        mark = re.escape(f"{{{name}}}")
        text = "[0-9]{1,18}" if name == REPEAT else ".+?"
        expression = expression.replace(mark, f"(?P<{name}>{text})", 1)
        expression = expression.replace(mark, f"(?P={name})")
    return re.compile(expression, re.DOTALL)
