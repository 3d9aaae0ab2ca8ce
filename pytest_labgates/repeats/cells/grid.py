"""A subject's cells: what the `repeat_grid` fixture gives."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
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
from pytest_labgates.repeats.cells.cell import Cell, RepeatRule, build_cell, missing_cell
from pytest_labgates.repeats.cells.grouping import Group
from pytest_labgates.repeats.formats import RepeatUnit
from pytest_labgates.repeats.formats.labels import REPEAT, comparable, label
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
class Running:
    """What a grid has besides, where its results came from running a command."""

    looks: int
    """How often the results may be looked at. The looks share the risk of each bound."""
    baseline: RepeatGrid | None = None
    """The runs that took turns with these."""
    baseline_name: str = ""
    history: Mapping[str, Sequence[Look]] = field(default_factory=dict)
    """By `Series.where`."""
    archive: Path | None = None
    """A zip file of the raw results."""


@dataclass(frozen=True, kw_only=True)
class RepeatGrid:
    settings: Settings
    cells: Sequence[Cell]
    """At least one."""
    rule: RepeatRule
    files_read: int
    errors: Sequence[Finding]
    """One for each file that could not be read."""
    idle_folders: Sequence[Finding]
    lab: Lab
    running: Running | None = None

    @property
    def metrics(self) -> Sequence[Metric]:
        return self.rule.metrics

    @property
    def repeat_unit(self) -> RepeatUnit:
        return self.rule.repeat_unit

    @property
    def repeat_noun(self) -> str:
        return _UNITS[self.repeat_unit]

    @property
    def level(self) -> float:
        """Of a bound at one look, so that it holds at all of them with `bound_level`."""
        return 1 - (1 - self.settings.bound_level) / (self.running.looks if self.running else 1)

    @property
    def unread(self) -> str:
        """A clause for a summary, which would otherwise look green beside `error`."""
        return f", {counted(len(self.errors), 'file')} unreadable" if self.errors else ""

    @property
    def artifacts(self) -> dict[str, object]:
        return {"runs": self.running.archive} if self.running and self.running.archive else {}

    def faults(self) -> list[Finding]:
        """A command that fails does so for all of its cells, and is told once."""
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
def read_grid(lab: Lab, settings: Settings, matches: Sequence[patterns.Match]) -> RepeatGrid:
    """Result files, sorted into cells."""
    by_file = _files_are_repeats(settings, matches)
    metrics = settings.named_metrics or [_default_metric(settings, by_file)]
    parts, errors = result_files.read_parts(lab, matches, [m.name for m in metrics], settings)
    groups = grouping.group_by_cell(parts, settings)
    rule = _repeat_rule(settings, metrics, by_file, groups)
    runs = [
        grouping.file_runs(g) if by_file else grouping.record_runs(g, settings.rows_are_numbered)
        for g in groups
    ]
    cells = [
        build_cell(group.fields, group.identity, own, rule, absences)
        for group, own, absences in zip(groups, runs, grouping.absences(groups, runs), strict=True)
    ]
    for fields in _absent_from_grid(settings, cells):
        message = "is in `grid` and in no file. Run it, or take it out of `grid`."
        cells.append(missing_cell(fields, rule, message))
    folders = result_files.folders_without_results(lab, settings.files, matches)
    never_run, idle = _of_idle_folders(lab, folders, cells, rule)
    return RepeatGrid(
        settings=settings,
        cells=[*cells, *never_run],
        rule=rule,
        files_read=len(matches) - len(errors),
        errors=errors,
        idle_folders=idle,
        lab=lab,
    )


def check_limits(grid: RepeatGrid) -> None:
    """A glob that fits nothing may be a mistyped one, whose cells would get the looser limit."""
    for glob in grid.settings.limits if all(cell.runs for cell in grid.cells) else ():
        if not any(fits(glob, cell.name, m.name) for cell in grid.cells for m in grid.metrics):
            message = f"in `limits` fits no cell. The cells have names like {grid.cells[0].name!r}."
            raise InputError("bad_setting", glob, message)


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


def _repeat_rule(
    settings: Settings, metrics: Sequence[Metric], by_file: bool, groups: Sequence[Group]
) -> RepeatRule:
    reader = settings.reader
    rule = functools.partial(
        RepeatRule, metrics=metrics, same=settings.same, min_repeats=settings.min_repeats
    )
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
    rows = [[reading for reading in group.readings if reading.samples] for group in groups]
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
    lab: Lab, folders: Iterable[patterns.Match], cells: Sequence[Cell], rule: RepeatRule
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
            never_run.append(missing_cell(fields, rule, message))
    return never_run, doubts
