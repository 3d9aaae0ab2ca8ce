"""Turn a subject such as `trial-{t}` into one subject for each match in the lab."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import fields_in, fill
from pytest_labgates.core.text import natural_key


def expand(lab: Lab, name: str, settings: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """A match of any one path makes a subject, so one that lacks a file is red, not absent."""
    fields = fields_in(name)
    if not fields:
        return [(name, settings)]
    matches = {
        tuple(match.fields[field] for field in fields)
        for text in _texts({key: value for key, value in settings.items() if key != "params"})
        if set(fields) <= set(fields_in(text))
        for match in lab.find(text)
    }
    ordered = sorted(matches, key=lambda values: (natural_key("/".join(values)), values))
    bindings = [dict(zip(fields, values, strict=True)) for values in ordered]
    return [(fill(name, binding), _filled(settings, binding)) for binding in bindings]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _filled(value: Any, binding: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, binding) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, binding) for item in value]
    return fill(value, binding) if isinstance(value, str) else value
