"""`repeats.cv`: the repeats of every cell agree within the limit."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pytest_labgates.core.capping import LIST_CAP, capped
from pytest_labgates.core.declaration.rules import NOT_EMPTY, Count, NonNegative, PositiveInt, Rules
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.repeats.cells.cell import Cell, Identity
from pytest_labgates.repeats.cells.grid import RepeatGrid, no_collection
from pytest_labgates.repeats.comparison.baseline import Baseline, Moments, SameValues
from pytest_labgates.repeats.formats import RepeatUnit
from pytest_labgates.repeats.gates.advice import advise, percent
from pytest_labgates.repeats.gates.decode_grid import decode_grid
from pytest_labgates.repeats.settings import CvLimit, Metric, Settings
from pytest_labgates.repeats.statistics.spread import cv_bounds, population_cv, within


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
class CvEvidence:
    """The evidence of `repeats.cv`, and what a later run needs of it as its baseline."""

    repeat_unit: RepeatUnit
    """Separate processes (a file counts as one), samples inside one, or rows of a table."""
    decided_by: Literal["population_cv", "bounds"]
    bound_level: Annotated[float, Rules(exclusiveMinimum=0.5, exclusiveMaximum=1)]
    all_cells_stable: bool
    cells_total: PositiveInt
    """Here a cell counts once for each metric."""
    cells_stable: Count
    cells: Annotated[Sequence[CellSpread], NOT_EMPTY]
    """At most 100, red ones before others. The artifact `cells` then has them all."""
    log_moments: Moments
    """By metric and cell, never capped: the number of repeats, and the mean and sample deviation
    of their natural logs. Null for a cell that is not complete."""
    trimmed_log_moments: Moments
    """The same without the highest and lowest fifth, for cells of five repeats or more."""
    mean_moments: Mapping[str, Moments]
    """Under `lower`: the number of repeats, the log of their mean, and their sample CV as a share.
    Under `higher`: the same with the harmonic mean, and the CV of the reciprocals. A metric with
    no `better` has them only for cells that vary widely."""
    same_values: SameValues
    """By `same` field, machine or build, and cell: its value, or a digest of a long one."""
    identities: Mapping[str, Identity]
    """The work of each cell whose format names any."""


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
    kept = Baseline.of(grid)
    evidence = CvEvidence(
        repeat_unit=grid.repeat_unit,
        decided_by="bounds" if settings.confidence else "population_cv",
        bound_level=settings.bound_level,
        all_cells_stable=not red_cells and not grid.errors,
        cells_total=len(spreads),
        cells_stable=sum(spread.status is Status.PASS for spread in spreads),
        cells=[dataclasses.replace(spread, values=spread.values[:LIST_CAP]) for spread in shown],
        log_moments=kept.moments,
        trimmed_log_moments=kept.trimmed,
        mean_moments=kept.means,
        same_values=kept.same or {},
        identities=kept.identities,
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
