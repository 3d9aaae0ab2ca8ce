"""What to tell the owner of a red cell: which repeat is odd, what moved, and what would help."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence

from pytest_labgates.core.results import Status
from pytest_labgates.core.text import beside_limit
from pytest_labgates.repeats.cells.cell import Series
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.settings import Metric
from pytest_labgates.repeats.statistics import spread

Components = Mapping[str, Sequence[float]]

_VALUES_SHOWN = 6
_WARM_UP = "warm up before measuring."
_AFRESH = "remove the noise and measure the cell afresh"


def percent(value: float | None, limit: float) -> str:
    """With as many digits as it takes to tell a value from its limit."""
    return "infinity" if value is None else f"{beside_limit(value, limit)}%"


def advise(
    grid: RepeatGrid, series: Series, metric: Metric, components: Components, status: Status
) -> str:
    """For a cell that has a CV and did not pass."""
    values = series.values
    odd = _odd_repeat(values, metric.max_cv_pct)
    sentences = [_on_values(values)]
    if odd is not None:
        sentences.append(f"The odd one is {series.source(odd)}, at {values[odd]:.5g}.")
    if odd == 0 or len(values) == 2:
        sentences.append(_on_first_repeat(series, metric))
    sentences.append(_on_components(components))
    remedy = _remedy(grid, values, metric.max_cv_pct, status)
    sentences.append(grid.settings.reader.noisy_metrics.get(metric.name, remedy))
    return " ".join(filter(None, sentences))


def _remedy(grid: RepeatGrid, values: Sequence[float], limit: float, status: Status) -> str:
    count, cv = len(values), spread.population_cv(values) or 0.0
    if status is Status.INCONCLUSIVE and grid.running:
        return "The budget ended: raise `max_repeats` or `budget_s`, or lower the noise."
    if status is Status.INCONCLUSIVE:
        sample = spread.sample_cv(cv, count)
        needed = spread.repeats_to_decide(sample, count, limit, grid.level)
        return _on_repeats_needed(needed, would_pass=sample < limit)
    if grid.running or grid.settings.confidence:
        return f"More repeats are unlikely to help: {_AFRESH}."
    rescue = spread.rescue_range(values, cv, limit)
    return _on_rescue(rescue, spread.fewest_to_rescue(count, cv, limit))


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


def _on_components(components: Components) -> str:
    moves = {name: max(values) - min(values) for name, values in components.items()}
    if not any(moves.values()):
        return ""
    name = max(moves, key=moves.__getitem__)
    low, high = min(components[name]), max(components[name])
    return f"The component that moved most is `{name}`, between {low:.5g} and {high:.5g}."


def _on_rescue(rescue: tuple[float, float] | None, fewest: int) -> str:
    if rescue is None:
        return f"No single repeat can rescue it (it would take at least {fewest:,}): {_AFRESH}."
    low, high = rescue
    digits = 2 + math.ceil(-math.log10(max((high - low) / high, 1e-9)))
    return f"One more repeat between about {low:.{digits}g} and {high:.{digits}g} would rescue it."


def _on_repeats_needed(needed: int | None, would_pass: bool) -> str:
    if needed is None:
        return f"It is too near the limit for {spread.MOST_REPEATS:,} repeats: {_AFRESH}."
    outcome = "pass" if would_pass else "fail"
    return f"If this spread holds, about {needed:,} repeats in all would prove a {outcome}."
