"""Find a subject's result files, and take from each record what the gates need."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from pytest_labgates.core.lab import Lab, no_match
from pytest_labgates.core.reading import patterns
from pytest_labgates.core.reading.fields import as_number, canonical
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import clipped
from pytest_labgates.repeats.cells.cell import MAX_VALUE, MIN_VALUE, Reading
from pytest_labgates.repeats.cells.copies import void_copied_rows
from pytest_labgates.repeats.formats import Benchmark, Fault, Format, Record
from pytest_labgates.repeats.formats.values import (
    ABSENT,
    BENCHMARK,
    REPEAT,
    cell_name,
    comparable,
    items_of,
    label,
    no_such_field,
    unit_of,
    value_at,
)
from pytest_labgates.repeats.settings import Settings

Value = TypeVar("Value")


class Part(NamedTuple):
    """What one file gives to one cell."""

    file: LabFile
    number: int | None
    """The file's `{repeat}`, if that is a whole number."""
    fields: Mapping[str, str]
    """Those of the path, and then those inside the file."""
    base: str
    """The cell's name, before any work joins it."""
    readings: list[Reading]


def find_files(lab: Lab, pattern: str, reader: Format) -> list[patterns.Match]:
    """The files of a path or pattern: at least one."""
    if reader.in_folder and not pattern.lower().endswith(tuple(reader.suffixes)):
        pattern = posixpath.join(pattern, reader.in_folder)
    if not patterns.is_pattern(pattern):
        return [patterns.Match(lab.root / pattern, {})]
    if not (matches := lab.find(pattern)):
        raise no_match(pattern)
    return matches


def path_fields(match: patterns.Match) -> dict[str, str]:
    return {name: value for name, value in match.fields.items() if name != REPEAT}


def folders_without_results(
    lab: Lab, pattern: str, matches: Sequence[patterns.Match]
) -> Iterator[patterns.Match]:
    """The folders that fill a `{field}` of the pattern, and hold none of its matches."""
    parts = pattern.split("/")
    for depth, part in enumerate(parts[:-1], 1):
        if patterns.fields_in(part):
            above = "/".join(parts[:depth])
            names = patterns.fields_in(above)
            filled = {tuple(match.fields[name] for name in names) for match in matches}
            for folder in lab.find(above, strict=False):
                is_filled = tuple(folder.fields[name] for name in names) in filled
                if not is_filled and lab.is_folder(lab.name(folder.path)):
                    yield folder


def read_parts(
    lab: Lab,
    matches: Sequence[patterns.Match],
    metrics: Sequence[str],
    settings: Settings,
    is_baseline: bool,
) -> tuple[list[Part], list[Finding], list[str]]:
    """The parts, an error for each unreadable file, and the metrics that a baseline lacks."""
    parts: list[Part] = []
    errors: list[InputError] = []
    unseen = [*metrics, *settings.same, *settings.expect]
    example: Record | None = None
    for done, match in enumerate(matches):
        if done % (len(matches) // 100 + 1) == 0:
            lab.progress(done, len(matches), "files")
        try:
            file = lab.file(match.path)
            found = [one for one in settings.reader.read(file, settings) if one.records]
            if not found:
                message = "holds no result. Run the benchmark again."
                raise InputError("bad_value", file.name, message)
            parts += [_part(file, match, one, len(found), metrics, settings) for one in found]
        except InputError as error:
            errors.append(error)
            continue
        for record in (record for one in found for record in one.records if not record.fault):
            example = example or record
            unseen = [path for path in unseen if value_at(record.data, path) is ABSENT]
    if errors and not parts:
        raise errors[0]
    if example and unseen and not (is_baseline and set(unseen) < set(metrics)):
        raise no_such_field(example, unseen[0], "nor has any other result")
    return parts, [error.finding for error in errors], unseen if example else []


def _part(
    file: LabFile,
    match: patterns.Match,
    benchmark: Benchmark,
    cells: int,
    metrics: Sequence[str],
    settings: Settings,
) -> Part:
    readings = [take_reading(record, metrics, settings) for record in benchmark.records]
    if len(readings) > 1:
        void_copied_rows(benchmark.records, readings, cells)
    inside = benchmark.fields if benchmark.name is None else {BENCHMARK: benchmark.name}
    fields = {**path_fields(match), **inside}
    repeat = match.fields.get(REPEAT, "")
    number = int(repeat) if repeat.isdecimal() else None
    return Part(file, number, fields, cell_name(fields), readings)


def take_reading(record: Record, metrics: Sequence[str], settings: Settings) -> Reading:
    work = _without(record.work, [*settings.same, *settings.may_differ])
    if record.fault and not record.data:
        return Reading(source=record.source, faults=[record.fault], work=work)
    faults = [record.fault] if record.fault else []
    samples = {metric: _samples(record, metric, faults) for metric in metrics}
    components = _components(record, settings.components, faults) if settings.components else {}
    bases = {f"unit of {m}": unit_of(record.units[m]).base for m in metrics if m in record.units}
    same = _without({**record.setup, **bases}, settings.may_differ) | {
        path: label(value)
        for path in settings.same
        if (value := _required(record, path, faults)) is not ABSENT
    }
    for path, expected in settings.expect.items():
        value = _required(record, path, faults)
        if value is not ABSENT and comparable(value) != comparable(expected):
            detail = f"has {path} = {clipped(label(value))}, not {label(expected)}"
            faults.append(Fault("unexpected_value", detail))
    return Reading(
        source=record.source,
        faults=faults,
        samples=samples,
        blank=[m for m in metrics if not samples[m] and value_at(record.data, m) in (ABSENT, None)],
        units=record.units,
        work=work,
        sizes=_without(record.sizes, settings.may_differ),
        components=components,
        same=same,
        number=record.number,
        slow_start=record.slow_start,
        completed=None if "completed" in settings.may_differ else record.completed,
    )


def _without(fields: Mapping[str, Value], names: Sequence[str]) -> dict[str, Value]:
    return {name: value for name, value in fields.items() if name not in names}


def _required(record: Record, path: str, faults: list[Fault], metric: str | None = None) -> Any:
    value = value_at(record.data, path)
    if value is ABSENT:
        faults.append(Fault("missing_field", f"has no {path}", metric))
    return value


def _finite(value: object, source: str) -> float | None:
    number = as_number(value, source)
    return number if number is not None and abs(number) <= MAX_VALUE else None


def _samples(record: Record, metric: str, faults: list[Fault]) -> list[float]:
    value = _required(record, metric, faults, metric)
    if isinstance(value, Fault):
        faults.append(value)
    if value is ABSENT or isinstance(value, Fault):
        return []
    items = items_of(value) or [value]
    numbers = [_finite(item, record.source) for item in items]
    pairs = zip(items, numbers, strict=True)
    if bad := [item for item, number in pairs if number is None or number < MIN_VALUE]:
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
