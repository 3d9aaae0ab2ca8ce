"""Match this run's cells with the baseline's, and say what keeps any from being compared."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import clipped
from pytest_labgates.repeats.cells.cell import Cell
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.comparison.baseline import Baseline, kept_value
from pytest_labgates.repeats.comparison.rules import Pair
from pytest_labgates.repeats.settings import Metric
from pytest_labgates.repeats.statistics.moments import log_moments, trimmed_log_moments


def pair_cells(grid: RepeatGrid, baseline: Baseline) -> tuple[list[Pair], list[Finding]]:
    """The pairs that can be compared, and a finding for each thing that either side lacks."""
    pairs: list[Pair] = []
    findings: list[Finding] = []
    differences: list[Finding] = []
    known = set(baseline.cells)
    for cell in grid.cells:
        if not cell.runs and cell.name in known:
            continue  # It has vanished, which says more than that it is missing.
        findings += list(cell.doubts())
        if cell.name not in known:
            continue
        findings += _weaknesses(cell, baseline)
        differences += _differences(cell, baseline)
        candidates = (_pair(grid, cell, metric, baseline) for metric in grid.metrics)
        pairs += filter(None, candidates)
    return pairs, [*list(differences), *findings]


def vanished(grid: RepeatGrid, baseline: Baseline) -> list[str]:
    """The cells of the baseline that are in no file now."""
    measured = {cell.name for cell in grid.cells if cell.runs}
    return [name for name in baseline.cells if name not in measured]


def _pair(grid: RepeatGrid, cell: Cell, metric: Metric, baseline: Baseline) -> Pair | None:
    """Valid repeats are compared despite a cell's faults, so no waiver hides a regression."""
    series = cell.series[metric.name]
    before = baseline.moments.get(metric.name, {}).get(cell.name)
    all_valid = series.valid == len(series.values)
    if before is None or not all_valid or series.valid < grid.settings.min_repeats:
        return None
    middle_before = baseline.trimmed.get(metric.name, {}).get(cell.name)
    middle_after = trimmed_log_moments(series.values, series.unit_scale)
    return Pair(
        cell=cell.name,
        metric=metric.name,
        sign=1 if metric.better == "lower" else -1,
        before=before,
        after=log_moments(series.values, series.unit_scale),
        trimmed=(middle_before, middle_after) if middle_before and middle_after else None,
        values=series.values,
        unit_scale=series.unit_scale,
    )


def _weaknesses(cell: Cell, baseline: Baseline) -> Iterator[Finding]:
    for metric, series in cell.series.items():
        if metric in baseline.moments and not baseline.moments[metric].get(cell.name):
            message = "was not complete in the baseline. Renew the baseline."
            if fault := baseline.faults.get(cell.name):
                message = f"is not complete in the baseline: {fault.where} {fault.message}"
            yield Finding.inconclusive("weak_baseline", series.where, message)


def _differences(cell: Cell, baseline: Baseline) -> Iterator[Finding]:
    for path, value in cell.same.items():
        then = baseline.same.get(path, {}).get(cell.name)
        if then is not None and then != kept_value(value):
            message = (
                f"is {clipped(kept_value(value))} now and {clipped(then)} in the baseline, so the "
                "two were not compared. Measure both alike, or take the field out of `same` if it "
                "is meant to change."
            )
            where = f"{cell.name} ({path})"
            yield Finding("baseline_differs", where, message, Status.INCONCLUSIVE, group=path)
