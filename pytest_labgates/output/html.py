"""The report as one page that needs no network and runs no script."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import jinja2

from pytest_labgates import families
from pytest_labgates.core.text import printable
from pytest_labgates.output import layout
from pytest_labgates.output.report import Report, Result


def page(report: Report) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(shown=printable, json=_json, number=layout.number)
    return templates.get_template("report.html.jinja").render(report=report, pictures=_pictures)


def _json(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False, default=dataclasses.asdict)


def _pictures(result: Result) -> list[layout.Picture]:
    if not result.evidence or not families.is_built_in(result.gate):
        return []
    try:
        charts = families.family(result.gate).charts(result.gate, result.evidence)
        return [layout.lay_out(chart) for chart in charts]
    except Exception as error:  # Drawing never changes a verdict.
        return [layout.Picture("failure", f"The picture could not be drawn: {error!r}", {})]
