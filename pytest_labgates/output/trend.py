"""The page of `labgates trend`."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_labgates.core.charts import Plot
from pytest_labgates.output import plotting
from pytest_labgates.output.templates import templates

MAX_CHARTS = 2000
MARK = "<title>labgates: trend</title>"
"""By which an earlier page is known, and may be replaced."""


def page(
    plots: Sequence[tuple[Plot, Sequence[str]]],
    reports: Sequence[str],
    summary: str,
    notes: Sequence[str],
) -> str:
    """Each plot comes with a sentence for each of its steps. Those that have any come first."""
    shown = sorted(plots, key=lambda plot: not plot[1])[:MAX_CHARTS]
    template = templates().get_template("trend.html.jinja")
    return template.render(
        figures=[(plotting.lay_out(plot), steps) for plot, steps in shown],
        reports=reports,
        summary=summary,
        notes=notes,
        hidden=len(plots) - len(shown),
    )
