"""Benchmark results over many reports: the sentences on their steps, and the page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytest_labgates.core.charts import Plot, Series
from pytest_labgates.core.text import listed
from pytest_labgates.output import html, plotting
from pytest_labgates.repeats.comparison.history import Line

MAX_CHARTS = 2000


def step_sentences(line: Line, reports: Sequence[str]) -> Iterator[str]:
    for step in line.steps:
        also = f", where {listed(step.also_changed)} changed too" if step.also_changed else ""
        yield (
            f"{line.subject}: {line.cell} ({line.metric}) went from {step.before:.5g} to "
            f"{step.after:.5g} ({step.change_pct:+.1f}%), first in {reports[step.index]}{also}"
        )


def page(lines: Sequence[Line], reports: Sequence[str], summary: str, notes: Sequence[str]) -> str:
    """One page that needs no network. The cells that have a step come first."""
    shown = sorted(lines, key=lambda line: not line.steps)[:MAX_CHARTS]
    labels = _short_names(reports)
    figures = [
        (line, plotting.lay_out(_plot(line, labels)), list(step_sentences(line, reports)))
        for line in shown
    ]
    template = html.templates().get_template("trend.html.jinja")
    return template.render(
        figures=figures,
        reports=reports,
        summary=summary,
        notes=notes,
        hidden=len(lines) - len(shown),
    )


def _short_names(reports: Sequence[str]) -> list[str]:
    """Without the folders in which all the paths agree."""
    paths = [report.split("/") for report in reports]
    shared = set.intersection(*map(set, paths))
    return ["/".join(part for part in path if part not in shared) or path[-1] for path in paths]


def _plot(line: Line, labels: Sequence[str]) -> Plot:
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
