"""Find a subject's result files, and read each into its part of each cell."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_labgates.core.lab import Lab, no_match
from pytest_labgates.core.reading import patterns
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.repeats.cells.copies import void_copied_rows
from pytest_labgates.repeats.cells.readings import Reading, take_reading
from pytest_labgates.repeats.formats import Benchmark, Format, Record
from pytest_labgates.repeats.formats.labels import BENCHMARK, REPEAT, cell_name
from pytest_labgates.repeats.formats.paths import ABSENT, no_such_field, value_at
from pytest_labgates.repeats.settings import Settings


class Part(NamedTuple):
    """What one file gives to one cell."""

    file: LabFile
    number: int | None
    """The file's `{repeat}`, if that is a whole number."""
    fields: Mapping[str, str]
    """Those of the path, and then those inside the file."""
    base: str
    """The cell's name, before any work joins it."""
    is_named: bool
    """Whether a tool named the benchmark."""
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
            unseen = [path for path in unseen if _lacks(record, path)]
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
    return Part(file, number, fields, cell_name(fields), benchmark.name is not None, readings)


def _lacks(record: Record, path: str) -> bool:
    return path not in record.left_out and value_at(record.data, path) is ABSENT
