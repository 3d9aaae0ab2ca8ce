"""Each cell's level over a sequence of reports, and the steps in it."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.charts import Plot, Series
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.comparison.baseline import MALFORMED, Baseline
from pytest_labgates.repeats.statistics.moments import LogMoments, as_percent, t_quantile
from pytest_labgates.repeats.statistics.steps import Step, find_steps

BAND_LEVEL = 0.975
"""Of each side, so that the band holds a run's true level 95 times in 100."""


@dataclass(frozen=True)
class Point:
    """A cell's geometric mean in the report at `index`, with its band."""

    index: int
    low: float
    mean: float
    high: float


@dataclass(frozen=True)
class StepChange:
    index: int
    """Of the first report that shows it."""
    before: float
    after: float
    change_pct: float
    also_changed: Sequence[str]
    """The work, machine, `same` fields or kind of repeat that changed in the same report."""


@dataclass(frozen=True)
class Line:
    """One metric of one cell, in the reports in which it was complete."""

    subject: str
    cell: str
    metric: str
    points: Sequence[Point]
    steps: Sequence[StepChange]


def measured(report: str, evidence: Mapping[str, Any]) -> Baseline:
    """What the evidence of a `repeats.cv` result says of every cell."""
    try:
        return Baseline.from_evidence(evidence)
    except MALFORMED:
        message = "is not a report.json as labgates wrote it. Name an unedited report."
        raise InputError("bad_format", report, message) from None


def lines_of(reports: Sequence[Mapping[str, Baseline]], min_step_pct: float) -> list[Line]:
    """`reports` holds, oldest first, each report's subjects."""
    runs: dict[tuple[str, str, str], dict[int, LogMoments]] = collections.defaultdict(dict)
    for index, subjects in enumerate(reports):
        for subject, kept in subjects.items():
            for metric, cells in kept.moments.items():
                for cell, moments in cells.items():
                    if moments is not None:
                        runs[subject, cell, metric][index] = moments
    all_series = [list(own.values()) for own in runs.values()]
    all_steps = find_steps(all_series, math.log1p(min_step_pct / 100))
    lines = []
    for ((subject, cell, metric), own), steps in zip(runs.items(), all_steps, strict=True):
        kept_by_index = {index: reports[index][subject] for index in own}
        points = [_point(index, moments) for index, moments in own.items()]
        changes = [_change(step, cell, kept_by_index) for step in steps]
        lines.append(Line(subject, cell, metric, points, changes))
    return lines


def _point(index: int, run: LogMoments) -> Point:
    margin = t_quantile(run.repeats - 1, BAND_LEVEL) * run.deviation / math.sqrt(run.repeats)
    margin = min(margin, 100)  # Keeps the wildest band finite.
    return Point(index, *(math.exp(run.mean + side) for side in (-margin, 0, margin)))


def _change(step: Step, cell: str, kept_by_index: Mapping[int, Baseline]) -> StepChange:
    previous, first = list(kept_by_index)[step.first - 1 : step.first + 1]
    return StepChange(
        index=first,
        before=math.exp(step.before),
        after=math.exp(step.after),
        change_pct=as_percent(step.after - step.before),
        also_changed=list(_differences(cell, kept_by_index[previous], kept_by_index[first])),
    )


def _differences(cell: str, before: Baseline, after: Baseline) -> Iterator[str]:
    if before.repeat_unit != after.repeat_unit:
        yield "the kind of repeat"
    for path in after.same or ():
        if before.same_value(cell, path) not in (None, after.same_value(cell, path)):
            yield path
    then, now = before.identity(cell).work, after.identity(cell).work
    yield from (key for key, value in now.items() if then.get(key, value) != value)


def step_sentences(line: Line, reports: Sequence[str]) -> Iterator[str]:
    for step in line.steps:
        also = f", where {listed(step.also_changed)} changed too" if step.also_changed else ""
        yield (
            f"{line.subject}: {line.cell} ({line.metric}) went from {step.before:.5g} to "
            f"{step.after:.5g} ({step.change_pct:+.1f}%), first in {reports[step.index]}{also}"
        )


def short_names(reports: Sequence[str]) -> list[str]:
    """Without the folders in which all the paths agree."""
    paths = [report.split("/") for report in reports]
    shared = set.intersection(*map(set, paths))
    return ["/".join(part for part in path if part not in shared) or path[-1] for path in paths]


def plot(line: Line, labels: Sequence[str]) -> Plot:
    across = [point.index for point in line.points]
    means = [point.mean for point in line.points]
    # Two repeats can give a band so wide that it would flatten the line.
    lowest, highest = min(means) / 2, max(means) * 2
    upper = [min(point.high, highest) for point in line.points]
    lower = [max(point.low, lowest) for point in line.points]
    series = [
        Series("95% band", across + across[::-1], upper + lower[::-1], style="band"),
        Series("geometric mean", across, means),
    ]
    if line.steps:
        levels = {point.index: point.mean for point in line.points}
        firsts = [step.index for step in line.steps]
        series.append(Series("step", firsts, [levels[at] for at in firsts], style="dots", red=True))
    return Plot(f"{line.subject}: {line.cell}", "", line.metric, series, x_names=labels)
