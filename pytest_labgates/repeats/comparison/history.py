"""Each cell's level over a sequence of reports, and the steps in it."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Mapping, Sequence

from pytest_labgates.core.charts import Plot, Series
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.comparison.baseline import Baseline
from pytest_labgates.repeats.statistics.moments import LogMoments, as_percent, t_quantile
from pytest_labgates.repeats.statistics.steps import find_steps

BAND_LEVEL = 0.975
"""One-sided, so that the band holds a run's true level 95 times in 100."""


def trends(
    reports: Sequence[Mapping[str, Baseline]], names: Sequence[str], min_step_pct: float
) -> Iterator[tuple[Plot, list[str]]]:
    """A plot for each metric of each cell, and a sentence for each of its steps.

    `reports` holds, oldest first, each report's subjects.
    """
    runs: dict[tuple[str, str, str], dict[int, LogMoments]] = collections.defaultdict(dict)
    for index, subjects in enumerate(reports):
        for subject, kept in subjects.items():
            for metric, cells in kept.moments.items():
                for cell, moments in cells.items():
                    if moments is not None:
                        runs[subject, cell, metric][index] = moments
    all_series = [list(own.values()) for own in runs.values()]
    all_steps = find_steps(all_series, math.log1p(min_step_pct / 100))
    labels = _short_names(names)
    for ((subject, cell, metric), own), steps in zip(runs.items(), all_steps, strict=True):
        indices, sentences = list(own), []
        for step in steps:
            previous, first = indices[step.first - 1 : step.first + 1]
            others = listed(_differences(cell, reports[previous][subject], reports[first][subject]))
            also = f", where {others} changed too" if others else ""
            sentences.append(
                f"{subject}: {cell} ({metric}) went from {math.exp(step.before):.5g} to "
                f"{math.exp(step.after):.5g} ({as_percent(step.after - step.before):+.1f}%), "
                f"first in {names[first]}{also}"
            )
        series = _series(own, [indices[step.first] for step in steps])
        yield Plot(f"{subject}: {cell}", "", metric, series, x_names=labels), sentences


def _differences(cell: str, before: Baseline, after: Baseline) -> Iterator[str]:
    if before.repeat_unit != after.repeat_unit:
        yield "the kind of repeat"
    for path in after.same or ():
        if before.same_value(cell, path) not in (None, after.same_value(cell, path)):
            yield path
    then, now = before.identity(cell).work, after.identity(cell).work
    yield from (key for key, value in now.items() if then.get(key, value) != value)


def _series(runs: Mapping[int, LogMoments], steps: Sequence[int]) -> list[Series]:
    across = list(runs)
    upper = [math.exp(run.mean + _margin(run)) for run in runs.values()]
    lower = [math.exp(run.mean - _margin(run)) for run in runs.values()]
    series = [
        Series("95% band", across + across[::-1], upper + lower[::-1], style="band"),
        Series("geometric mean", across, [math.exp(run.mean) for run in runs.values()]),
    ]
    if steps:
        levels = [math.exp(runs[index].mean) for index in steps]
        series.append(Series("step", steps, levels, style="dots", red=True))
    return series


def _margin(run: LogMoments) -> float:
    """Two repeats can give a band so wide that it would flatten the line."""
    margin = t_quantile(run.repeats - 1, BAND_LEVEL) * run.deviation / math.sqrt(run.repeats)
    return min(margin, math.log(2))


def _short_names(reports: Sequence[str]) -> list[str]:
    """Without the folders in which all the paths agree."""
    paths = [report.split("/") for report in reports]
    shared = set.intersection(*map(set, paths))
    return ["/".join(part for part in path if part not in shared) or path[-1] for path in paths]
