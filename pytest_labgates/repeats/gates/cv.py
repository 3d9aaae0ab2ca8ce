"""`repeats.cv`: the repeats of every cell agree within the limit."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pytest_labgates.core.capping import LIST_CAP, capped
from pytest_labgates.core.declaration.rules import NOT_EMPTY, Count, NonNegative, PositiveInt, Rules
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.repeats.cells.cell import Cell, Series
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.comparison.baseline import Baseline, Moments, SameValues
from pytest_labgates.repeats.formats.interface import RepeatUnit
from pytest_labgates.repeats.gates.advice import Components, advise, percent
from pytest_labgates.repeats.gates.decode_grid import decode_grid
from pytest_labgates.repeats.settings import CvLimit, Metric, Settings
from pytest_labgates.repeats.statistics.spread import cv_bounds, population_cv, sample_cv, within

CAVEAT = (
    "The bounds assume independent repeats from a normal distribution. "
    "Drift, or rare slow runs, make them too narrow."
)
_UNITS = {"process": "processes", "sample": "in-process samples", "row": "rows"}


@dataclass(frozen=True, kw_only=True)
class CellSpread:
    """One metric of one cell."""

    cell: str
    metric: str
    status: Status
    repeats: Count
    values: Sequence[float]
    """The first 100."""
    time_unit: str | None
    """`ns`, `us`, `ms` or `s`, where the file states it."""
    median: float | None
    max_cv_pct: CvLimit
    cv_pct: NonNegative | None
    """The population CV."""
    sample_cv_pct: NonNegative | None = None
    cv_lower_pct: NonNegative | None = None
    cv_upper_pct: NonNegative | None = None
    """Null where the repeats set no upper bound."""
    repeats_to_decide: Annotated[int, Rules(minimum=2)] | None = None
    """About how many in all would put both bounds on one side of the limit."""
    rescue_range: tuple[float, float] | None = None
    """Where one more repeat would bring the CV within the limit."""
    odd_repeat: str | None = None
    """The repeat without which the others agree."""
    median_component_ms: Mapping[str, float]
    """In the files' own unit."""


@dataclass(frozen=True, kw_only=True)
class CvEvidence:
    """The evidence of `repeats.cv`, and what a later run needs of it as its baseline."""

    repeat_unit: RepeatUnit
    """Separate processes (a file counts as one), samples inside one, or rows of a table."""
    decided_by: Literal["population_cv", "bounds"]
    bound_level: Annotated[float, Rules(exclusiveMinimum=0.5, exclusiveMaximum=1)]
    caveat: str = CAVEAT
    all_cells_stable: bool
    cells_total: PositiveInt
    """Here a cell counts once for each metric."""
    cells_stable: Count
    cells: Annotated[Sequence[CellSpread], NOT_EMPTY]
    """At most 100, red ones before others. The artifact `cells` then has them all."""
    log_moments: Moments
    """By metric and cell, never capped: the number of repeats, and the mean and sample deviation
    of their natural logs. Null for a cell that is not complete."""
    trimmed_log_moments: Moments = field(default_factory=dict)
    """The same without the highest and lowest fifth, for cells of five repeats or more."""
    same_values: SameValues = field(default_factory=dict)
    """By `same` field and cell, never capped: its value, or a digest of a long one."""


@dataclass(frozen=True)
class _Judged:
    spread: CellSpread
    finding: Finding | None = None
    repeats_needed: int | None = None


def measure_cv(grid: RepeatGrid) -> Measurement[CvEvidence]:
    """The CV of each metric in each cell, over every repeat present, against the metric's limit."""
    judged = [_judge(grid, cell, metric) for cell in grid.cells for metric in grid.metrics_of(cell)]
    worst_first = sorted(judged, key=lambda one: -_share(one.spread, grid.settings))
    findings = list(grid.errors)
    for cell in grid.cells:
        findings += list(cell.doubts())
    findings += [one.finding for one in worst_first if one.finding]
    spreads = [one.spread for one in judged]
    evidence = _evidence(grid, spreads)
    artifacts: dict[str, object] = {}
    if evidence.cells != spreads:
        artifacts["cells"] = spreads
    if document := decode_grid(grid, evidence.all_cells_stable, _red_cells(spreads)):
        artifacts["decode_grid"] = document
    return Measurement(
        _summary(grid, spreads), evidence, findings, artifacts, sound=evidence.cells_stable
    )


def _evidence(grid: RepeatGrid, spreads: Sequence[CellSpread]) -> CvEvidence:
    stable = sum(spread.status is Status.PASS for spread in spreads)
    shown = capped(spreads, lambda s: (s.status.weight, _share(s, grid.settings)))
    kept = Baseline.of(grid)
    return CvEvidence(
        repeat_unit=grid.repeat_unit,
        decided_by="bounds" if grid.settings.confidence else "population_cv",
        bound_level=grid.settings.bound_level,
        all_cells_stable=stable == len(spreads) and not grid.errors,
        cells_total=len(spreads),
        cells_stable=stable,
        cells=[dataclasses.replace(s, values=s.values[:LIST_CAP]) for s in shown],
        log_moments=kept.moments,
        trimmed_log_moments=kept.trimmed,
        same_values=kept.same,
    )


def _describe(cell: Cell, metric: Metric, components: Components, level: float) -> CellSpread:
    """The figures, with the status that the cell's faults alone give it."""
    series = cell.series[metric.name]
    count, cv = len(series.values), population_cv(series.values)
    sample, lower, upper = None, None, None
    if cv is not None:
        sample = sample_cv(cv, count)
        lower, upper = cv_bounds(sample, count, level)
        if min(series.values) == max(series.values):
            upper = None
    return CellSpread(
        cell=cell.name,
        metric=metric.name,
        status=Status.PASS if cell.is_sound(metric.name) else Status.INCONCLUSIVE,
        repeats=count,
        values=series.values,
        time_unit=series.time_unit,
        median=statistics.median(series.values) if count else None,
        max_cv_pct=metric.max_cv_pct,
        cv_pct=cv,
        sample_cv_pct=sample,
        cv_lower_pct=lower,
        cv_upper_pct=upper,
        median_component_ms={name: statistics.median(v) for name, v in components.items()},
    )


def _verdict(spread: CellSpread, settings: Settings) -> Status:
    if not settings.confidence:
        return Status.PASS if within(spread.cv_pct, spread.max_cv_pct) else Status.FAIL
    if within(spread.cv_upper_pct, spread.max_cv_pct):
        return Status.PASS
    return Status.INCONCLUSIVE if within(spread.cv_lower_pct, spread.max_cv_pct) else Status.FAIL


def _judge(grid: RepeatGrid, cell: Cell, metric: Metric) -> _Judged:
    """A cell with enough repeats is judged despite its faults, so no waiver hides a high CV."""
    settings, series = grid.settings, cell.series[metric.name]
    components = cell.components if metric is grid.metrics[0] else {}
    spread = _describe(cell, metric, components, settings.bound_level)
    if spread.cv_pct is None or series.valid < settings.min_repeats:
        return _Judged(spread)
    if min(series.values) == max(series.values):
        return _judge_equal(grid, series, spread)
    status = _verdict(spread, settings)
    if status is Status.PASS:
        return _Judged(spread)
    advice = advise(series, metric, components, settings, status)
    spread = dataclasses.replace(
        spread,
        status=status,
        odd_repeat=advice.odd_repeat,
        rescue_range=advice.rescue_range,
        repeats_to_decide=advice.repeats_to_decide,
    )
    code = "cv_exceeded" if status is Status.FAIL else "cv_undecided"
    finding = Finding(code, series.where, f"{_claim(spread, settings)} {advice.text}", status)
    return _Judged(spread, finding, advice.repeats_needed)


def _judge_equal(grid: RepeatGrid, series: Series, spread: CellSpread) -> _Judged:
    """Equal values have a CV of 0, but show nothing of the noise below the timer's step."""
    claim = f"All repeats are {spread.median:.6g}"
    if grid.settings.confidence:
        message = (
            f"{claim}, which sets no bound on the CV: the timer may be coarse, or a result cached. "
            "Time more work, or judge an exact count in a subject without `confidence`."
        )
    elif "metrics" in grid.lab.guessed:
        message = f"{claim}, so this may be no measurement. Write `metrics` down in labgates.yaml."
    else:
        return _Judged(spread)
    spread = dataclasses.replace(spread, status=Status.INCONCLUSIVE)
    return _Judged(spread, Finding.inconclusive("equal_values", series.where, message))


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


def _red_cells(spreads: Sequence[CellSpread]) -> set[str]:
    return {spread.cell for spread in spreads if spread.status.red}


def _summary(grid: RepeatGrid, spreads: Sequence[CellSpread]) -> str:
    stable = len(grid.cells) - len(_red_cells(spreads))
    tally = f"{stable:,} of {counted(len(grid.cells), 'cell')} stable{grid.unread}"
    top = max(spreads, key=lambda spread: _share(spread, grid.settings))
    if top.cv_pct is None:
        return f"{tally}; none has a CV"
    kind = "upper bound on CV" if grid.settings.confidence else "CV"
    return (
        f"{tally}; worst {kind} {percent(_deciding(top, grid.settings), top.max_cv_pct)}, "
        f"limit {top.max_cv_pct:g}%, over {_UNITS[grid.repeat_unit]}"
    )
