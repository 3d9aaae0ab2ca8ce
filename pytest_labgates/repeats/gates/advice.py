"""What to tell the owner of a red cell: which repeat is odd, what moved, and what would help."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence

from pytest_labgates.core.results import Status
from pytest_labgates.core.text import beside_limit
from pytest_labgates.repeats.cells.cell import Cell, Series
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.settings import Metric
from pytest_labgates.repeats.statistics import spread

_VALUES_SHOWN = 6
_WARM_UP = "warm up before measuring."
_AFRESH = "Remove the noise, and measure the cell afresh."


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
    agree = spread.within(spread.population_cv(others), limit)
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
