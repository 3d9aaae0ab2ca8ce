"""The report as one page that needs no network and runs no script."""

from __future__ import annotations

import functools

from pytest_labgates.core.charts import Bars, Chart
from pytest_labgates.output import overview, plotting, rerun
from pytest_labgates.output.report import Report, Result
from pytest_labgates.output.templates import templates


def page(report: Report) -> str:
    subjects = overview.by_subject(report.results)
    template = templates().get_template("report.html.jinja")
    return template.render(
        report=report,
        subjects=subjects,
        grids=overview.grids(subjects),
        anchors={result.id: f"result-{n}" for n, result in enumerate(report.results, 1)},
        pictures=_pictures,
        rerun=functools.partial(rerun.command, report.environment),
    )


def _pictures(result: Result) -> list[plotting.Picture]:
    try:
        return [plotting.lay_out(chart) for chart in result.charts() if _shows_something(chart)]
    except Exception as error:  # Drawing never changes a verdict.
        return [plotting.Picture("failure", f"The picture could not be drawn: {error!r}", {})]


def _shows_something(chart: Chart) -> bool:
    """A single bar says no more than the result's sentence."""
    return not isinstance(chart, Bars) or len(chart.bars) > 1
