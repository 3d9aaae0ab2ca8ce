"""Find a subject's result files, and read each into its part of each cell."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_labgates.core.lab import Lab, no_match
from pytest_labgates.core.reading import patterns
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.repeats.cells.copies import content_digest, without_copied_rows
from pytest_labgates.repeats.cells.readings import Reading, take_reading
from pytest_labgates.repeats.formats import Benchmark, Format, Record
from pytest_labgates.repeats.formats.labels import BENCHMARK, REPEAT
from pytest_labgates.repeats.formats.paths import ABSENT, likely_meant, value_at
from pytest_labgates.repeats.settings import Settings


class UnknownFieldError(InputError):
    """The settings name a field that no result has."""

    def __init__(self, path: str, example: Record) -> None:
        message = (
            f"has no {path!r}, nor has any other result. The nearest field is "
            f"{likely_meant(path, example.data)!r}. Correct the name, or have it recorded."
        )
        super().__init__("missing_column", example.source, message)
        self.path = path


@dataclass(frozen=True)
class ResultFile:
    """A file, the cell fields in its path, and its `{repeat}` if that is a whole number."""

    file: LabFile
    fields: Mapping[str, str]
    number: int | None

    @cached_property
    def digest(self) -> bytes:
        return content_digest(self.file)


@dataclass(frozen=True)
class Part:
    """What one file gives to one cell."""

    origin: ResultFile
    fields: Mapping[str, str]
    readings: Sequence[Reading]


def find_files(lab: Lab, pattern: str, reader: Format) -> list[patterns.Match]:
    """At least one."""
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
    lab: Lab, matches: Sequence[patterns.Match], metrics: Sequence[str], settings: Settings
) -> tuple[list[Part], list[Finding]]:
    """One unreadable file is an error of its own, and leaves the other cells to be judged."""
    parts: list[Part] = []
    errors: list[InputError] = []
    unseen = [*metrics, *settings.same, *settings.expect]
    example: Record | None = None
    for done, match in enumerate(matches):
        lab.progress(done, len(matches), "files")
        try:
            origin = _result_file(lab, match)
            benchmarks = _benchmarks(origin.file, settings)
            parts += [_part(origin, one, len(benchmarks), metrics, settings) for one in benchmarks]
        except InputError as error:
            errors.append(error)
            continue
        sound = (record for one in benchmarks for record in one.records if not record.fault)
        for record in sound:
            if not unseen:
                break
            example = example or record
            unseen = [path for path in unseen if _lacks(record, path)]
    if errors and not parts:
        raise errors[0]
    if example and unseen:
        raise UnknownFieldError(unseen[0], example)
    return parts, [error.finding for error in errors]


def _result_file(lab: Lab, match: patterns.Match) -> ResultFile:
    repeat = match.fields.get(REPEAT, "")
    number = int(repeat) if repeat.isdecimal() else None
    return ResultFile(lab.file(match.path), path_fields(match), number)


def _benchmarks(file: LabFile, settings: Settings) -> list[Benchmark]:
    benchmarks = [one for one in settings.reader.read(file, settings) if one.records]
    if not benchmarks:
        raise InputError("bad_value", file.name, "holds no result. Run the benchmark again.")
    return benchmarks


def _part(
    origin: ResultFile, benchmark: Benchmark, cells: int, metrics: Sequence[str], settings: Settings
) -> Part:
    fields = benchmark.fields if benchmark.name is None else {BENCHMARK: benchmark.name}
    readings: Sequence[Reading] = [take_reading(r, metrics, settings) for r in benchmark.records]
    if len(readings) > 1:
        readings = without_copied_rows(benchmark.records, readings, cells)
    return Part(origin, fields, readings)


def _lacks(record: Record, path: str) -> bool:
    return path not in record.left_out and value_at(record.data, path) is ABSENT
