"""Find a subject's result files, and sort what they hold into cells."""

from __future__ import annotations

import collections
import contextlib
import gc
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_labgates.core.lab import Lab, no_match
from pytest_labgates.core.reading import patterns
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import counted
from pytest_labgates.repeats.cells import Cell, Layout, Run, build_cell
from pytest_labgates.repeats.formats import TOOLS, RepeatUnit
from pytest_labgates.repeats.labels import BENCHMARK, cell_name, comparable, label
from pytest_labgates.repeats.readings import ABSENT, likely_meant, take_reading, value_at
from pytest_labgates.repeats.records import Record
from pytest_labgates.repeats.result_files import (
    Part,
    ResultFile,
    absences,
    copies,
    read_benchmarks,
)
from pytest_labgates.repeats.settings import REPEAT, Metric, Settings


@dataclass(frozen=True)
class RepeatGrid:
    """At least one cell. `errors` has a finding for each file that could not be read."""

    settings: Settings
    cells: Sequence[Cell]
    metrics: Sequence[Metric]
    repeat_unit: RepeatUnit
    files_read: int
    errors: Sequence[Finding]
    lab: Lab

    @property
    def unread(self) -> str:
        """A clause for a summary, which would otherwise look green beside `error`."""
        return f", {counted(len(self.errors), 'file')} unreadable" if self.errors else ""


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Reading makes many lasting objects and no cycles, so collecting garbage only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_no_collection()
def open_grid(lab: Lab, settings: Settings) -> RepeatGrid:
    matches = _matches(lab, settings.files)
    by_file = _files_are_repeats(settings, matches)
    metrics = settings.named_metrics or [_default_metric(settings, by_file)]
    layout = _layout(settings, [metric.name for metric in metrics], by_file)
    parts, errors = _read(lab, matches, layout.metrics, settings)
    cells = list(_cells(parts, layout, by_file))
    cells += [build_cell(fields, [], layout) for fields in _absent(settings, cells)]
    files_read = len(matches) - len(errors)
    return RepeatGrid(settings, cells, metrics, layout.repeat_unit, files_read, errors, lab)


def _matches(lab: Lab, pattern: str) -> list[patterns.Match]:
    if not patterns.is_pattern(pattern):
        return [patterns.Match(lab.root / pattern, {})]
    if not (matches := lab.find(pattern)):
        raise no_match(pattern)
    return matches


def _path_fields(match: patterns.Match) -> dict[str, str]:
    return {name: value for name, value in match.fields.items() if name != REPEAT}


def _files_are_repeats(settings: Settings, matches: Sequence[patterns.Match]) -> bool:
    """Decided for the whole subject, or a cell left with one file would pass on its samples."""
    if REPEAT in patterns.fields_in(settings.files):
        return True
    return len({tuple(match.fields.values()) for match in matches}) < len(matches)


def _default_metric(settings: Settings, by_file: bool) -> Metric:
    tool = TOOLS[settings.format]
    name = tool.file_metric if by_file and tool.file_metric else tool.metric
    return Metric(name, settings.max_cv_pct, tool.better)


def _layout(settings: Settings, metrics: Sequence[str], by_file: bool) -> Layout:
    unit: RepeatUnit
    if by_file:
        unit, in_list, remedy = "process", False, "Each file is one repeat: run it again."
    elif tool := TOOLS.get(settings.format):
        unit, in_list = tool.repeat_unit, tool.lists_repeats
        remedy = f"Run it again; {tool.more_repeats} sets how many there are."
    elif settings.cell_by is not None:
        unit, in_list, remedy = "row", False, "Each row is one repeat: run it again."
    else:
        unit, in_list = "sample", True
        remedy = "Run it again, and mark the number of the run as {repeat} in `files`."
    return Layout(metrics, unit, in_list, settings.min_repeats, remedy)


def _read(
    lab: Lab, matches: Sequence[patterns.Match], metrics: Sequence[str], settings: Settings
) -> tuple[list[Part], list[Finding]]:
    """One unreadable file is an error of its own, and leaves the other cells to be judged."""
    parts: list[Part] = []
    errors: list[InputError] = []
    unseen = [*metrics, *settings.same, *settings.expect]
    example: Record | None = None
    for done, match in enumerate(matches):
        lab.progress(done, len(matches), "files")
        repeat = match.fields.get(REPEAT, "")
        number = int(repeat) if repeat.isdecimal() else None
        try:
            origin = ResultFile(lab.file(match.path), _path_fields(match), number)
            benchmarks = read_benchmarks(origin.file, metrics, settings)
            parts += [
                Part(
                    origin,
                    benchmark.fields,
                    benchmark.options,
                    [take_reading(record, metrics, settings) for record in benchmark.records],
                )
                for benchmark in benchmarks
            ]
        except InputError as error:
            errors.append(error)
            continue
        for record in (r for b in benchmarks for r in b.records if unseen and not r.fault):
            example = example or record
            unseen = [path for path in unseen if _lacks(record, path)]
    if not parts:
        raise errors[0]
    if example and unseen:
        raise _unknown_field(unseen[0], example)
    return parts, [error.finding for error in errors]


def _lacks(record: Record, path: str) -> bool:
    return path not in record.left_out and value_at(record.data, path) is ABSENT


def _unknown_field(path: str, example: Record) -> InputError:
    return InputError(
        "unknown_field",
        example.source,
        f"has no {path!r}, nor has any other result. The nearest field is "
        f"{likely_meant(path, example.data)!r}. Correct the configuration.",
    )


def _cells(parts: Sequence[Part], layout: Layout, by_file: bool) -> Iterator[Cell]:
    groups: dict[str, tuple[dict[str, str], list[Part]]] = {}
    peers: dict[str, dict[str, ResultFile]] = collections.defaultdict(dict)
    for part, fields in _identified(parts):
        groups.setdefault(cell_name(fields), (fields, []))[1].append(part)
        peers[cell_name(part.origin.fields)][part.origin.file.name] = part.origin
    files = {key: list(group.values()) for key, group in peers.items()}
    for name, (fields, own) in groups.items():
        if by_file:
            runs = [Run(part.origin.file.name, part.readings, part.origin.number) for part in own]
            siblings = files[cell_name(own[0].origin.fields)]
            on_files = [*copies(name, own), *absences(name, own, siblings)]
            yield build_cell(fields, runs, layout, on_files)
        else:
            runs = [Run(reading.source, [reading]) for part in own for reading in part.readings]
            yield build_cell(fields, runs, layout)


def _identified(parts: Sequence[Part]) -> Iterator[tuple[Part, dict[str, str]]]:
    """Each part with the fields of its cell.

    Benchmarks of one name are told apart by the options in which they differ. Those that a file
    still holds twice are numbered: it may not record what differed, so they are never pooled.
    """
    choices: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for part in parts:
        for option, value in part.options.items():
            choices[part.fields[BENCHMARK], option].add(value)
    seen: collections.Counter[tuple[str, str]] = collections.Counter()
    for part in parts:
        fields = {**part.origin.fields, **part.fields}
        if (name := part.fields.get(BENCHMARK)) is not None:
            telling = [f"{k}={v}" for k, v in part.options.items() if len(choices[name, k]) > 1]
            name = " ".join([name, *telling])
            seen[part.origin.file.name, name] += 1
            count = seen[part.origin.file.name, name]
            fields[BENCHMARK] = name if count == 1 else f"{name} #{count}"
        yield part, fields


def _absent(settings: Settings, cells: Sequence[Cell]) -> Iterator[Mapping[str, str]]:
    """The combinations of `grid` that no cell has."""
    names = [name for name in settings.cell_fields if name in settings.grid]
    present = {tuple(comparable(cell.fields[name]) for name in names) for cell in cells}
    for values in itertools.product(*(settings.grid[name] for name in names)):
        if (key := tuple(map(comparable, values))) not in present:
            present.add(key)
            yield dict(zip(names, map(label, values), strict=True))
