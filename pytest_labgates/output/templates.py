"""The HTML templates of this package. They escape every value."""

from __future__ import annotations

import dataclasses
import json
import re
from typing import Any

import jinja2
from markupsafe import Markup

from pytest_labgates.core.text import printable
from pytest_labgates.output import plotting


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shown=printable, prose=_prose, json=_json, number=plotting.number)
    return environment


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
