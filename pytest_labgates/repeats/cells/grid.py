"""A subject's cells: what the `repeat_grid` fixture gives."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import patterns
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted
from pytest_labgates.repeats.cells import grouping, result_files
from pytest_labgates.repeats.cells.cell import Cell, RepeatRule, build_cell, missing_cell
from pytest_labgates.repeats.cells.grouping import Group
from pytest_labgates.repeats.formats.interface import RepeatUnit
from pytest_labgates.repeats.formats.labels import REPEAT, comparable, label
from pytest_labgates.repeats.settings import Metric, Settings

_NUMBER_THE_FILES = "Run it again, and mark the number of the run as {repeat} in `files`."


@dataclass(frozen=True, kw_only=True)
class RepeatGrid:
    settings: Settings
    cells: Sequence[Cell]
    """At least one."""
    metrics: Sequence[Metric]
    rule: RepeatRule
    files_read: int
    errors: Sequence[Finding]
    """One for each file that could not be read."""
    notes: Sequence[Finding]
    """Warnings that concern no one cell."""
    lab: Lab

    @property
    def repeat_unit(self) -> RepeatUnit:
        return self.rule.repeat_unit

    @property
    def unread(self) -> str:
        """A clause for a summary, which would otherwise look green beside `error`."""
        return f", {counted(len(self.errors), 'file')} unreadable" if self.errors else ""

    def metrics_of(self, cell: Cell) -> list[Metric]:
        """All of them, unless a waiver has taken one out of this cell."""
        return [metric for metric in self.metrics if metric.name in cell.series]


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
    """The subject's result files, sorted into cells."""
    matches = result_files.find_files(lab, settings.files)
    by_file = _files_are_repeats(settings, matches)
    metrics = settings.named_metrics or [_default_metric(settings, by_file)]
    names = [metric.name for metric in metrics]
    parts, errors = result_files.read_parts(lab, matches, names, settings)
    groups = grouping.group_by_cell(parts, settings.max_failed_requests_pct)
    rule = _repeat_rule(settings, names, by_file, groups)
    cells = _cells_of_files(groups, rule) if by_file else _cells_of_records(groups, rule)
    for fields in _absent_from_grid(settings, cells):
        message = "is in `grid` and in no file. Run it, or take it out of `grid`."
        cells.append(missing_cell(fields, rule, message))
    folders = result_files.folders_without_results(lab, settings.files, matches)
    never_run, notes = _of_idle_folders(lab, folders, cells, rule)
    return RepeatGrid(
        settings=settings,
        cells=[*cells, *never_run],
        metrics=metrics,
        rule=rule,
        files_read=len(matches) - len(errors),
        errors=errors,
        notes=notes,
        lab=lab,
    )


def _files_are_repeats(settings: Settings, matches: Sequence[patterns.Match]) -> bool:
    """Decided for the whole subject, or a cell left with one file would pass on its samples."""
    if REPEAT in patterns.fields_in(settings.files):
        return True
    if settings.rows_are_numbered:
        return False
    return len({tuple(match.fields.values()) for match in matches}) < len(matches)


def _default_metric(settings: Settings, by_file: bool) -> Metric:
    reader = settings.reader
    name = reader.file_metric if by_file and reader.file_metric else reader.metric
    assert name is not None
    return Metric(name, settings.max_cv_pct, reader.better)


def _repeat_rule(
    settings: Settings, metrics: Sequence[str], by_file: bool, groups: Sequence[Group]
) -> RepeatRule:
    reader = settings.reader
    rule = functools.partial(RepeatRule, metrics=metrics, min_repeats=settings.min_repeats)
    if by_file:
        remedy = "Each file is one repeat: run it again."
        return rule(repeat_unit="process", lists_repeats=False, remedy=remedy)
    if reader.names_cells:
        remedy = f"Run it again; {reader.more_repeats} sets how many there are."
        return rule(
            repeat_unit=reader.repeat_unit, lists_repeats=reader.lists_repeats, remedy=remedy
        )
    if settings.cell_by is None or (_rows_list_repeats(groups) and not settings.rows_are_numbered):
        return rule(repeat_unit="sample", lists_repeats=True, remedy=_NUMBER_THE_FILES)
    remedy = "Each row is one repeat: run it again."
    return rule(repeat_unit="row", lists_repeats=False, remedy=remedy)


def _rows_list_repeats(groups: Sequence[Group]) -> bool:
    """Whether every cell is one row, and some row has a list. Rows and samples are never pooled."""
    rows = [[r for part in group.parts for r in part.readings if r.samples] for group in groups]
    if any(len(own) > 1 for own in rows):
        return False
    return any(len(samples) > 1 for own in rows for row in own for samples in row.samples.values())


def _cells_of_files(groups: Sequence[Group], rule: RepeatRule) -> list[Cell]:
    absences = grouping.Absences(groups)
    return [
        build_cell(group.fields, grouping.file_runs(group), rule, absences.among_files(group))
        for group in groups
    ]


def _cells_of_records(groups: Sequence[Group], rule: RepeatRule) -> list[Cell]:
    cells = []
    for group in groups:
        runs = grouping.record_runs(group)
        holes = grouping.numbering_holes(group.name, [run.number for run in runs])
        cells.append(build_cell(group.fields, runs, rule, holes))
    return cells


def _absent_from_grid(settings: Settings, cells: Sequence[Cell]) -> list[Mapping[str, str]]:
    """The combinations of `grid` that no cell has."""
    names = [name for name in settings.cell_fields if name in settings.grid]
    present = {tuple(comparable(cell.fields[name]) for name in names) for cell in cells}
    absent: list[Mapping[str, str]] = []
    for values in itertools.product(*(settings.grid[name] for name in names)):
        if (key := tuple(map(comparable, values))) not in present:
            present.add(key)
            absent.append(dict(zip(names, map(label, values), strict=True)))
    return absent


def _of_idle_folders(
    lab: Lab, folders: Iterable[patterns.Match], cells: Sequence[Cell], rule: RepeatRule
) -> tuple[list[Cell], list[Finding]]:
    """An empty folder is a cell that was never run. One with other files may hold logs or plots."""
    reported = [cell.fields.items() for cell in cells if not cell.runs]
    never_run, notes = [], []
    for folder in folders:
        name, fields = lab.name(folder.path), result_files.path_fields(folder)
        if any(fields.items() <= known for known in reported):
            continue
        if REPEAT in folder.fields or lab.find(f"{name}/*", strict=False):
            message = "fits `files` and holds no result. If a run crashed there, run it again."
            notes.append(Finding.inconclusive("missing_repeat", name, message))
        else:
            message = f"has the empty folder {name}. Run it, or remove the folder."
            never_run.append(missing_cell(fields, rule, message))
    return never_run, notes
