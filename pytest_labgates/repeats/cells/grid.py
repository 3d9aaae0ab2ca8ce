"""A subject's cells: what the `repeat_grid` fixture gives."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import patterns
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import counted
from pytest_labgates.repeats.cells import grouping, result_files
from pytest_labgates.repeats.cells.cell import Cell, Reading, RepeatKind, build_cell, missing_cell
from pytest_labgates.repeats.cells.grouping import Group
from pytest_labgates.repeats.formats import RepeatUnit
from pytest_labgates.repeats.formats.fields.guessing import is_count
from pytest_labgates.repeats.formats.values import REPEAT, comparable, label
from pytest_labgates.repeats.settings import Metric, Settings, fits

TIMED = "seconds"
"""The metric of a command that writes no results."""
COMMAND_FAILED = "command_failed"

_NUMBER_THE_FILES = "Run it again, and mark the number of the run as {repeat} in `files`."
_UNITS = {"process": "processes", "sample": "samples inside one process", "row": "rows"}


class Look(NamedTuple):
    """How much worse a cell seemed after so many repeats, in percent."""

    repeats: int
    regression_pct: float
    lower_pct: float
    upper_pct: float | None


@dataclass(frozen=True, kw_only=True)
class RepeatGrid:
    """A subject's cells. The fields that have defaults are set where a command was run."""

    settings: Settings
    lab: Lab
    cells: Sequence[Cell]
    """At least one."""
    metrics: Sequence[Metric]
    repeat_unit: RepeatUnit
    files_read: int
    errors: Sequence[Finding]
    """One for each file that could not be read."""
    idle_folders: Sequence[Finding]
    looks: int = 1
    """How often the results may be looked at. The looks share the risk of each bound."""
    history: Mapping[str, Sequence[Look]] = field(default_factory=dict)
    """What each look showed, by `Series.where`."""
    baseline: RepeatGrid | None = None
    """The runs that took turns with these."""
    baseline_name: str = ""
    artifacts: Mapping[str, Path] = field(default_factory=dict)

    @property
    def repeat_noun(self) -> str:
        return _UNITS[self.repeat_unit]

    @property
    def level(self) -> float:
        """The level of a bound at one look, so that it holds at all looks with `bound_level`."""
        return 1 - (1 - self.settings.bound_level) / self.looks

    @property
    def unread(self) -> str:
        """A clause for a summary, which would otherwise look green beside `error`."""
        return f", {counted(len(self.errors), 'file')} unreadable" if self.errors else ""

    def faults(self) -> list[Finding]:
        """Every fault once, although a command that fails does so for all of its cells."""
        of_cells = (fault for cell in self.cells for fault in cell.all_faults)
        return list(dict.fromkeys([*self.errors, *of_cells, *self.idle_folders]))

    def doubts(self) -> list[Finding]:
        """The faults, for a gate to which they mean that the evidence is too thin."""
        return [
            dataclasses.replace(fault, status=Status.INCONCLUSIVE)
            if fault.status is Status.FAIL and fault.code != COMMAND_FAILED
            else fault
            for fault in self.faults()
        ]


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """Cells are many lasting objects and no cycles, so collecting garbage only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@no_collection()
def read_grid(
    lab: Lab, settings: Settings, matches: Sequence[patterns.Match], is_baseline: bool = False
) -> RepeatGrid:
    """Result files, sorted into cells. A baseline may lack some of the metrics."""
    by_file = _files_are_repeats(settings, matches)
    metrics = settings.named_metrics or [_default_metric(settings, by_file)]
    names = [metric.name for metric in metrics]
    parts, errors, lacked = result_files.read_parts(lab, matches, names, settings, is_baseline)
    metrics = [metric for metric in metrics if metric.name not in lacked]
    groups = grouping.group_by_cell(parts, settings, by_file)
    kind = _repeat_kind(settings, by_file, groups)
    readings = [reading for part in parts for reading in part.readings]
    has_all = all(_is_measured(metric.name, readings) for metric in metrics)
    is_compared = has_all and (is_baseline or settings.has_baseline)
    cells = [build_cell(*group, metrics, kind, settings, is_compared) for group in groups]
    for cell, absences in zip(cells, grouping.absences(groups, settings.path_fields), strict=True):
        cell.faults.extend(absences)
    for fields in _absent_from_grid(settings, cells):
        message = "is in `grid` and in no file. Run it, or take it out of `grid`."
        cells.append(missing_cell(fields, metrics, message))
    folders = result_files.folders_without_results(lab, settings.files, matches)
    never_run, idle = _of_idle_folders(lab, folders, cells, metrics)
    return RepeatGrid(
        settings=settings,
        lab=lab,
        cells=[*cells, *never_run],
        metrics=metrics,
        repeat_unit=kind.unit,
        files_read=len(matches) - len(errors),
        errors=errors,
        idle_folders=idle,
    )


def check_limits(grid: RepeatGrid) -> None:
    """A glob that fits nothing may be a mistyped one, whose cells would get the looser limit."""
    for glob in grid.settings.limits if all(cell.runs for cell in grid.cells) else ():
        if not any(fits(glob, cell.name, m.name) for cell in grid.cells for m in grid.metrics):
            message = f"in `limits` fits no cell. The cells have names like {grid.cells[0].name!r}."
            raise InputError("bad_setting", glob, message)


def _is_measured(metric: str, readings: Sequence[Reading]) -> bool:
    """Whether any cell has the metric. A time that is 0 in all of them comes from no timer."""
    values = (value for reading in readings for value in reading.samples.get(metric, ()))
    return any(value or is_count(metric) for value in values)


def _files_are_repeats(settings: Settings, matches: Sequence[patterns.Match]) -> bool:
    """Decided for the whole subject, or a cell left with one file would pass on its samples."""
    if settings.command or REPEAT in patterns.fields_in(settings.files):
        return True
    if settings.rows_are_numbered or settings.reader.in_folder:
        return False
    return len({tuple(match.fields.values()) for match in matches}) < len(matches)


def _default_metric(settings: Settings, by_file: bool) -> Metric:
    reader = settings.reader
    name = reader.file_metric if by_file and reader.file_metric else reader.metric
    return settings.metric(name or TIMED, reader.better)


def _repeat_kind(settings: Settings, by_file: bool, groups: Sequence[Group]) -> RepeatKind:
    reader = settings.reader
    if by_file:
        return RepeatKind("process", "Each file is one repeat: run it again.")
    if reader.names_cells:
        remedy = f"Run it again; {reader.more_repeats} sets how many there are."
        return RepeatKind(reader.repeat_unit, remedy, reader.lists_repeats)
    if settings.cell_by is None or (_rows_list_repeats(groups) and not settings.rows_are_numbered):
        return RepeatKind("sample", _NUMBER_THE_FILES, is_listed=True)
    return RepeatKind("row", "Each row is one repeat: run it again.")


def _rows_list_repeats(groups: Sequence[Group]) -> bool:
    """Whether every cell is one row, and some row has a list. Rows and samples are never pooled."""
    rows = [[run.readings[0] for run in group.runs if run.readings[0].samples] for group in groups]
    if any(len(own) > 1 for own in rows):
        return False
    return any(len(samples) > 1 for own in rows for row in own for samples in row.samples.values())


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
    lab: Lab, folders: Iterable[patterns.Match], cells: Sequence[Cell], metrics: Sequence[Metric]
) -> tuple[list[Cell], list[Finding]]:
    """An empty folder is a cell that was never run. One with other files may hold logs or plots."""
    reported = [cell.fields.items() for cell in cells if not cell.runs]
    never_run, doubts = [], []
    for folder in folders:
        name, fields = lab.name(folder.path), result_files.path_fields(folder)
        if any(fields.items() <= known for known in reported):
            continue
        if REPEAT in folder.fields or lab.find(f"{patterns.escape(name)}/*", strict=False):
            message = "fits `files` and holds no result. Run it again, or move it if it is no run."
            doubts.append(Finding.inconclusive("missing_repeat", name, message))
        else:
            message = f"has the empty folder {name}. Run it, or remove the folder."
            never_run.append(missing_cell(fields, metrics, message))
    return never_run, doubts
