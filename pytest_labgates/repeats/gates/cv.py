"""`repeats.cv`: the repeats of every cell agree within the limit, and what to do if not."""

from __future__ import annotations

import dataclasses
import math
import re
import statistics
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pytest_labgates.core.capping import LIST_CAP, capped
from pytest_labgates.core.declaration.rules import NOT_EMPTY, Count, NonNegative, PositiveInt, Rules
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import beside_limit, counted
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.repeats.cells.cell import Cell, Series
from pytest_labgates.repeats.cells.grid import RepeatGrid, no_collection
from pytest_labgates.repeats.comparison.baseline import Kept, keep
from pytest_labgates.repeats.formats.values import DECODE_AXES
from pytest_labgates.repeats.settings import CvLimit, Metric, Settings
from pytest_labgates.repeats.statistics import cv_bounds, population_cv, within

_VALUES_SHOWN = 6
_WARM_UP = "warm up before measuring."
_AFRESH = "Remove the noise, and measure the cell afresh."
DECODE_FORMAT = "frontier-decode-batch-grid.v1"


@dataclass(frozen=True, kw_only=True)
class CellSpread:
    """One metric of one cell."""

    cell: str
    metric: str
    status: Status
    repeats: Count
    values: Sequence[float]
    """Those of the first 100 valid repeats."""
    time_unit: str | None
    """Their unit, such as `ms`, where the file states it."""
    median: float | None
    max_cv_pct: CvLimit
    cv_pct: NonNegative | None
    """The population CV."""
    cv_lower_pct: NonNegative | None
    cv_upper_pct: NonNegative | None
    """Null where the repeats set no upper bound."""
    median_component_ms: Mapping[str, float]
    """In the files' own unit."""


@dataclass(frozen=True, kw_only=True)
class CvEvidence(Kept):
    """The evidence of `repeats.cv`, and what a later run needs of it as its baseline."""

    decided_by: Literal["population_cv", "bounds"]
    bound_level: Annotated[float, Rules(exclusiveMinimum=0.5, exclusiveMaximum=1)]
    all_cells_stable: bool
    cells_total: PositiveInt
    """Here a cell counts once for each metric."""
    cells_stable: Count
    cells: Annotated[Sequence[CellSpread], NOT_EMPTY]
    """At most 100, red ones before others. The artifact `cells` then has them all."""


@no_collection()
def measure_cv(grid: RepeatGrid) -> Measurement[CvEvidence]:
    """The CV of each metric in each cell, over its valid repeats, against the metric's limit."""
    settings = grid.settings
    judged = [
        _judge(grid, cell, settings.in_cell(metric, cell.name))
        for cell in grid.cells
        for metric in grid.metrics
    ]
    spreads = [spread for spread, _ in judged]
    worst_first = sorted(judged, key=lambda one: -_share(one[0], settings))
    findings = [*grid.doubts(), *(finding for _, finding in worst_first if finding)]
    red_cells = {spread.cell for spread in spreads if spread.status.red}
    shown = capped(spreads, lambda spread: (spread.status.weight, _share(spread, settings)))
    evidence = CvEvidence(
        **vars(keep(grid, grid.cells)),
        decided_by="bounds" if settings.confidence else "population_cv",
        bound_level=settings.bound_level,
        all_cells_stable=not red_cells and not grid.errors,
        cells_total=len(spreads),
        cells_stable=sum(spread.status is Status.PASS for spread in spreads),
        cells=[dataclasses.replace(spread, values=spread.values[:LIST_CAP]) for spread in shown],
    )
    artifacts: dict[str, object] = dict(grid.artifacts)
    if evidence.cells != spreads:
        artifacts["cells"] = spreads
    if document := decode_grid(grid, evidence.all_cells_stable, red_cells):
        artifacts["decode_grid"] = document
    summary = _summary(grid, len(red_cells), top=worst_first[0][0])
    sound = sum(s.repeats >= settings.min_repeats and not finding for s, finding in judged)
    return Measurement(summary, evidence, findings, artifacts, sound=sound)


def _judge(grid: RepeatGrid, cell: Cell, metric: Metric) -> tuple[CellSpread, Finding | None]:
    """A cell with enough repeats is judged despite its faults, so no waiver hides a high CV."""
    settings, series = grid.settings, cell.series[metric.name]
    values, cv = series.values, population_cv(series.values)
    lower, upper = (None, None) if cv is None else cv_bounds(cv, len(values), grid.level)
    spread = CellSpread(
        cell=cell.name,
        metric=metric.name,
        status=Status.PASS if cell.is_sound(metric.name) else Status.INCONCLUSIVE,
        repeats=len(values),
        values=values,
        time_unit=series.unit,
        median=statistics.median(values) if values else None,
        max_cv_pct=metric.max_cv_pct,
        cv_pct=cv,
        cv_lower_pct=lower,
        cv_upper_pct=upper,
        median_component_ms=cell.component_medians if metric.name == grid.metrics[0].name else {},
    )
    if len(values) < settings.min_repeats:
        return spread, None
    if cv == 0 and (message := _on_equal(grid, values[0])):
        code, status = "equal_values", Status.INCONCLUSIVE
    elif within(_deciding(spread, settings), metric.max_cv_pct):
        return spread, None
    else:
        code, status = "cv_exceeded", Status.FAIL
        if settings.confidence and within(lower, metric.max_cv_pct):
            code, status = "cv_undecided", Status.INCONCLUSIVE
        message = f"{_claim(spread, settings)} {advise(grid, cell, metric, status)}"
    finding = Finding(code, series.where, message, status, also=cell.also(metric.name))
    return dataclasses.replace(spread, status=status), finding


def _on_equal(grid: RepeatGrid, value: float) -> str:
    """Equal values have a CV of 0, but show nothing of the noise below the timer's step."""
    claim = f"All repeats are {value:.6g}"
    if grid.settings.confidence:
        return (
            f"{claim}, which sets no bound on the CV: the timer may be coarse, or a result cached. "
            "Time more work, or judge an exact count in a subject without `confidence`."
        )
    if "metrics" in grid.lab.guessed:
        return f"{claim}, so this may be no measurement. Write `metrics` down in labgates.yaml."
    return ""


def _claim(spread: CellSpread, settings: Settings) -> str:
    limit = spread.max_cv_pct
    if not settings.confidence:
        return f"CV {percent(spread.cv_pct, limit)} is over {limit:g}%."
    return (
        f"CV is from {percent(spread.cv_lower_pct, limit)} to "
        f"{percent(spread.cv_upper_pct, limit)} (each bound at {100 * settings.confidence:g}% "
        f"confidence, for normal noise), and the limit is {limit:g}%."
    )


def _deciding(spread: CellSpread, settings: Settings) -> float | None:
    """The figure that must be within the limit for the cell to pass."""
    return spread.cv_upper_pct if settings.confidence else spread.cv_pct


def _share(spread: CellSpread, settings: Settings) -> float:
    """How much of its limit a cell takes up."""
    if spread.cv_pct is None:
        return -1
    figure = _deciding(spread, settings)
    return math.inf if figure is None else figure / spread.max_cv_pct


def _summary(grid: RepeatGrid, red: int, top: CellSpread) -> str:
    tally = f"{len(grid.cells) - red:,} of {counted(len(grid.cells), 'cell')} stable{grid.unread}"
    if top.cv_pct is None:
        return f"{tally}; none has a CV"
    kind = "upper bound on CV" if grid.settings.confidence else "CV"
    return (
        f"{tally}; worst {kind} {percent(_deciding(top, grid.settings), top.max_cv_pct)}, "
        f"limit {top.max_cv_pct:g}%, over {top.repeats:,} {grid.repeat_noun}"
    )


def percent(value: float | None, limit: float) -> str:
    """A percentage, with as many digits as it takes to tell a value from its limit."""
    return "infinity" if value is None else f"{beside_limit(value, limit)}%"


def advise(grid: RepeatGrid, cell: Cell, metric: Metric, status: Status) -> str:
    """What to do about a cell that has a CV and did not pass."""
    series = cell.series[metric.name]
    values = series.values
    odd = _odd_repeat(values, metric.max_cv_pct)
    sentences = [_on_values(values)]
    if odd is not None:
        sentences.append(f"The odd one is {series.source(odd)}, at {values[odd]:.5g}.")
    if odd == 0 or len(values) == 2:
        sentences.append(_on_first_repeat(series, metric))
    if metric.name == grid.metrics[0].name:
        sentences.append(_on_components(cell.components))
    afresh = grid.settings.reader.noisy_metrics.get(metric.name, _AFRESH)
    sentences.append(afresh if status is Status.FAIL else more_repeats(grid, metric))
    return " ".join(filter(None, sentences))


def more_repeats(grid: RepeatGrid, metric: Metric) -> str:
    """What to do about a cell that the noise leaves undecided."""
    remedy = "Add repeats, as `command` does by itself, or lower the noise."
    if grid.settings.command:
        remedy = "The budget ended: raise `max_repeats` or `budget_s`, or lower the noise."
    return grid.settings.reader.noisy_metrics.get(metric.name, remedy)


def _odd_repeat(values: Sequence[float], limit: float) -> int | None:
    """A value that is further from the others than they are wide, if they agree without it."""
    median = statistics.median(values)
    index = max(range(len(values)), key=lambda at: abs(values[at] - median))
    others = [*values[:index], *values[index + 1 :]]
    low, high = min(others), max(others)
    stands_apart = max(low - values[index], values[index] - high) > high - low
    agree = within(population_cv(others), limit)
    return index if stands_apart and agree else None


def _on_values(values: Sequence[float]) -> str:
    if len(values) > _VALUES_SHOWN:
        return f"The {len(values):,} repeats range from {min(values):.5g} to {max(values):.5g}."
    return f"The repeats are {', '.join(f'{value:.5g}' for value in values)}."


def _on_first_repeat(series: Series, metric: Metric) -> str:
    """A first repeat that stands apart on the slow side suggests a cold start."""
    first, second, *others = series.values
    side = "higher" if first > second else "lower"
    cure = series.runs[0].readings[0].slow_start or _WARM_UP
    if metric.better is None and (side == "higher" or others):
        return f"The first is {side}. If that means slower: {cure}"
    is_slow = side != (metric.better or "lower")
    return f"The first is the slow one: {cure}" if is_slow else ""


def _on_components(components: Mapping[str, Sequence[float]]) -> str:
    moves = {name: max(values) - min(values) for name, values in components.items()}
    if not any(moves.values()):
        return ""
    name = max(moves, key=moves.__getitem__)
    low, high = min(components[name]), max(components[name])
    return f"The component that moved most is `{name}`, between {low:.5g} and {high:.5g}."


def decode_grid(grid: RepeatGrid, all_stable: bool, red_cells: Set[str]) -> dict[str, Any] | None:
    """A `tp` × `batch` grid with components. No file says what the workload was, nor does this."""
    if not grid.settings.components or not all(map(_is_on_axes, grid.cells)):
        return None
    metric, confidence = grid.metrics[0], grid.settings.confidence
    figure = f"{100 * confidence:g}% upper bound on the CV" if confidence else "population CV"
    cells = [_decode_cell(cell, metric.name, cell.name not in red_cells) for cell in grid.cells]
    return {
        "schema": DECODE_FORMAT,
        "contract": {
            "timing": metric.name,
            "repeat_aggregation": "median of all repeats",
            "stability_gate": f"{figure} <= {metric.max_cv_pct:g}%",
        },
        "all_cells_stable": all_stable,
        "cells": sorted(cells, key=lambda cell: (cell["tp"], cell["batch"])),
    }


def _is_on_axes(cell: Cell) -> bool:
    whole = all(re.fullmatch(r"[0-9]{1,9}", value) for value in cell.fields.values())
    return whole and cell.fields.keys() == set(DECODE_AXES)


def _decode_cell(cell: Cell, metric: str, stable: bool) -> dict[str, Any]:
    series = cell.series[metric]
    repeats = [
        {
            "repeat": place if run.number is None else run.number,
            "source": run.source,
            "execute_mean_ms": value,
            "component_rank_mean_ms": run.components,
        }
        for place, (run, value) in enumerate(zip(series.runs, series.values, strict=True), 1)
    ]
    return {axis: int(cell.fields[axis]) for axis in DECODE_AXES} | {
        "repeats": repeats,
        "median_execute_ms": statistics.median(series.values) if repeats else None,
        "repeat_cv_pct": population_cv(series.values),
        "stable": stable,
        "median_component_ms": cell.component_medians,
    }
