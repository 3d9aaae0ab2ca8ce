"""The report as one page that needs no network and runs no script."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from typing import Any

import jinja2
from markupsafe import Markup

from pytest_labgates.core.charts import Bars, Chart
from pytest_labgates.core.text import printable
from pytest_labgates.output import overview, plotting, rerun
from pytest_labgates.output.report import Report, Result


def templates() -> jinja2.Environment:
    """The templates of this package. They escape every value."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shown=printable, prose=_prose, json=_json, number=plotting.number)
    return environment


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


def _prose(text: str) -> Markup:
    """A message, with what stands between backticks set as code."""
    parts = re.split(r"`([^`]+)`", printable(text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )


def _json(value: Any) -> str:
    text = json.dumps(value, indent=1, ensure_ascii=False, default=dataclasses.asdict)
    return re.sub(r'"iVBORw0KGgo[A-Za-z0-9+/=]+"', '"(a PNG picture)"', text)


def _pictures(result: Result) -> list[plotting.Picture]:
    try:
        return [plotting.lay_out(chart) for chart in result.charts() if _shows_something(chart)]
    except Exception as error:  # Drawing never changes a verdict.
        return [plotting.Picture("failure", f"The picture could not be drawn: {error!r}", {})]


def _shows_something(chart: Chart) -> bool:
    """A single bar says no more than the result's sentence."""
    return not isinstance(chart, Bars) or len(chart.bars) > 1
