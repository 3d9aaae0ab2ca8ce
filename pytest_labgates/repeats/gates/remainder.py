"""Judge again what is left of a grid once its waived faults are taken out.

| A waived fault of | Takes out |
| --- | --- |
| A record | The repeat that holds it |
| One metric of a cell | That metric of the cell |
| A cell | The cell |
| A `same` field | Only the demand that it agrees |
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Set
from typing import TypeVar

from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.repeats.cells.cell import Cell, RepeatRule, Run, build_cell
from pytest_labgates.repeats.cells.grid import RepeatGrid

Evidence = TypeVar("Evidence")

Excused = Set[tuple[str, str]]
"""The code and the place of each waived fault."""
Measure = Callable[[RepeatGrid, Excused], Measurement[Evidence]]

_OF_SAME_FIELDS = ("not_same", "baseline_differs")


def with_remainder(grid: RepeatGrid, measure: Measure[Evidence]) -> Measurement[Evidence]:
    """Measure the grid, and be ready to measure what waivers leave of it."""
    whole = measure(grid, frozenset())
    return dataclasses.replace(whole, remainder=functools.partial(_remainder, grid, measure, whole))


def _remainder(
    grid: RepeatGrid, measure: Measure[Evidence], whole: Measurement[Evidence], waived: Waived
) -> Remainder[Evidence]:
    faults = [
        finding for finding in whole.findings if finding.status.red and not finding.conclusion
    ]
    excused = _each_fault(filter(waived.covers, faults))
    places = {place for code, place in excused if code not in _OF_SAME_FIELDS}
    cells = [rest for cell in grid.cells if (rest := _rest_of(cell, grid.rule, excused, places))]
    if not cells:
        return Remainder(whole.evidence, judged=0)
    again = measure(dataclasses.replace(grid, cells=cells), excused)
    standing = _each_fault(faults) - excused
    conclusions = [
        _as_conclusion(finding)
        for finding in again.findings
        if finding.status.red and not _each_fault([finding]) <= standing
    ]
    return Remainder(again.evidence, len(cells), conclusions)


def _each_fault(findings: Iterable[Finding]) -> set[tuple[str, str]]:
    return {(f.code, str(place)) for f in findings for place in f.places or [f.where]}


def _as_conclusion(finding: Finding) -> Finding:
    status = Status.INCONCLUSIVE if finding.code == "too_few_repeats" else finding.status
    return dataclasses.replace(finding, status=status, whole=True)


def _rest_of(cell: Cell, rule: RepeatRule, excused: Excused, places: Set[str]) -> Cell | None:
    metrics = [metric for metric, series in cell.series.items() if series.where not in places]
    if cell.name in places or not metrics:
        return None
    sources = {fault.where for fault in cell.all_faults if (fault.code, fault.where) in excused}
    if not sources and len(metrics) == len(cell.series):
        return cell
    runs = [
        _without_fields(run, cell.name, sources)
        for run in cell.runs
        if sources.isdisjoint(reading.source for reading in run.readings)
    ]
    if not runs:
        return None
    return build_cell(cell.fields, runs, dataclasses.replace(rule, metrics=metrics))


def _without_fields(run: Run, cell: str, places: Set[str]) -> Run:
    """The run, without the `same` fields that are excused from agreeing."""
    readings = []
    for reading in run.readings:
        same = {path: v for path, v in reading.same.items() if f"{cell} ({path})" not in places}
        readings.append(dataclasses.replace(reading, same=same))
    return dataclasses.replace(run, readings=readings)
