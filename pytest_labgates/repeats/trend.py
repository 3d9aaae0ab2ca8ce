"""Each cell's level over a sequence of reports, and where it steps to a new one."""

from __future__ import annotations

import collections
import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_labgates.core.charts import Plot, Series
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.comparison.baseline import Baseline
from pytest_labgates.repeats.statistics import (
    LogMoments,
    Variance,
    as_percent,
    moderated,
    t_quantile,
)

BAND_LEVEL = 0.975
"""One-sided, so that the band holds a run's true level 95 times in 100."""
RISK = 0.01
"""The chance of any false step in all series, if each place were tested once. The search tries
more than that, so the true risk is a few times as high."""
JUMP = 4
"""A move of over this many times the usual one is taken for a step, and not for noise."""
_MEDIAN_OF_SQUARE = 0.455
"""The median of a standard normal variable's square."""


def trends(
    reports: Sequence[Mapping[str, Baseline]], names: Sequence[str], min_step_pct: float
) -> Iterator[tuple[Plot, list[str]]]:
    """A plot for each metric of each cell, and a sentence for each of its steps.

    `reports` holds, oldest first, each report's subjects.
    """
    runs: dict[tuple[str, str, str], dict[int, LogMoments]] = collections.defaultdict(dict)
    for index, subjects in enumerate(reports):
        for subject, kept in subjects.items():
            for metric, cells in kept.log_moments.items():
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
    for path in after.same_values:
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


class Step(NamedTuple):
    """`first` indexes the first run at the new level. The levels are mean logs."""

    first: int
    before: float
    after: float


class _Stretch(NamedTuple):
    """Consecutive runs at one level. `weight` is the inverse of the level's variance."""

    first: int
    level: float
    weight: float


def find_steps(all_series: Sequence[Sequence[LogMoments]], smallest: float) -> list[list[Step]]:
    """The steps of each series that are significant, and larger than `smallest` in logs."""
    noises = moderated([_noise(series) for series in all_series])
    places = sum(len(series) - 1 for series in all_series)
    level = 1 - RISK / 2 / max(places, 1)
    return [
        _steps(series, noise.value, t_quantile(noise.freedom, level), smallest)
        for series, noise in zip(all_series, noises, strict=True)
    ]


def _own_variance(run: LogMoments) -> float:
    return run.deviation**2 / run.repeats


def _noise(series: Sequence[LogMoments]) -> Variance:
    """The variance of one run's mean: by its repeats, or by the moves between runs if more."""
    within = Variance(
        statistics.fmean(map(_own_variance, series)), sum(run.repeats - 1 for run in series)
    )
    moves = [(b.mean - a.mean) ** 2 / 2 for a, b in itertools.pairwise(series)]
    if len(moves) < 3:
        return within
    usual = max(statistics.median_low(moves) / _MEDIAN_OF_SQUARE, within.value)
    quiet = [move for move in moves if move <= JUMP**2 * usual]
    between = statistics.fmean(quiet)
    if between <= within.value:
        return within
    # Satterthwaite's freedom, for the part that the repeats explain and the part that they do not.
    share = within.value / between
    freedom = 1 / (share**2 / within.freedom + (1 - share) ** 2 / (2 / 3 * len(quiet)))
    return Variance(between, freedom)


def _steps(
    series: Sequence[LogMoments], noise: float, critical: float, smallest: float
) -> list[Step]:
    """Start with a level for each run, and join the most alike neighbours until all differ."""
    stretches = [
        _Stretch(index, run.mean, 1 / max(noise, _own_variance(run), 1e-24))
        for index, run in enumerate(series)
    ]

    def claim(at: int) -> tuple[bool, float]:
        """Whether there is a step after this stretch, and its t statistic."""
        left, right = stretches[at : at + 2]
        gap = abs(right.level - left.level)
        t = gap / math.sqrt(1 / left.weight + 1 / right.weight)
        return t > critical and gap > smallest, t

    claims = [claim(at) for at in range(len(stretches) - 1)]
    while claims and not (weakest := min(claims))[0]:
        at = claims.index(weakest)
        stretches[at : at + 2] = [_joined(*stretches[at : at + 2])]
        del claims[at]
        for beside in range(max(at - 1, 0), min(at + 1, len(claims))):
            claims[beside] = claim(beside)
    return [Step(b.first, a.level, b.level) for a, b in itertools.pairwise(stretches)]


def _joined(left: _Stretch, right: _Stretch) -> _Stretch:
    weight = left.weight + right.weight
    return _Stretch(
        left.first, (left.level * left.weight + right.level * right.weight) / weight, weight
    )
