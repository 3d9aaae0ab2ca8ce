"""Turn a subject such as `trial-{t}` into one subject for each match in the lab."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import Match, escape, fields_in, fill
from pytest_labgates.core.text import natural_key

Binding = frozenset[tuple[str, str]]
"""What some or all of the fields in a subject's name stand for."""


def expand(lab: Lab, name: str, settings: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """A match of any one path makes a subject, so one that lacks a file is red, not absent.

    So does a folder that fits a field and holds no match, or that cannot be searched. Fields that
    lie deeper than that folder stay unfilled, and the subject's gates then say what is wrong.
    """
    lab.storage.allow(settings)
    fields = fields_in(name)
    if not fields:
        return [(name, settings)]
    reached: set[Binding] = set()
    blocked: set[Binding] = set()
    for text in _texts({key: value for key, value in settings.items() if key != "params"}):
        if set(fields) <= set(fields_in(text)):
            matches, obstacles = lab.search(text)
            matches += _folders(lab, text, fields, matches)
            reached |= {_binding(match.fields, fields) for match in matches}
            blocked |= {_binding(obstacle.fields, fields) for obstacle in obstacles}
    bindings = [dict(binding) for binding in _deepest(reached) | blocked]
    bindings.sort(key=lambda binding: _order([binding.get(field, "") for field in fields]))
    return [(fill(name, binding), _bound(settings, binding)) for binding in bindings]


def _bound(settings: dict[str, Any], binding: Mapping[str, str]) -> dict[str, Any]:
    """A folder named `a*` must not stand for `ab` too. `params` holds no patterns."""
    escaped = {field: escape(value) for field, value in binding.items()}
    return {
        key: _filled(value, binding if key == "params" else escaped)
        for key, value in settings.items()
    }


def _binding(values: Mapping[str, str], fields: Sequence[str]) -> Binding:
    return frozenset((field, values[field]) for field in fields if field in values)


def _folders(lab: Lab, text: str, fields: Sequence[str], matches: Sequence[Match]) -> list[Match]:
    """The folders that fit a start of the pattern which ends in one of the fields."""
    parts = text.split("/")
    folders = []
    for depth in range(1, len(parts)):
        if set(fields).isdisjoint(fields_in(parts[depth - 1])):
            continue
        fitting, _ = lab.search("/".join(parts[:depth]), with_files=False)
        if "**" in parts[:depth]:
            fitting = _beside_matches(fitting, matches, levels=len(parts) - depth)
        folders += fitting
    return folders


def _beside_matches(folders: Sequence[Match], matches: Sequence[Match], levels: int) -> list[Match]:
    """`**/{t}` fits every folder. Keep those with no match that lie beside one that has a match.

    A match lies `levels` below the folder that fits the field.
    """
    with_match = {parent for match in matches for parent in match.path.parents}
    outer = {match.path.parents[levels] for match in matches if levels < len(match.path.parents)}
    return [
        folder
        for folder in folders
        if folder.path.parent in outer and folder.path not in with_match
    ]


def _deepest(bindings: set[Binding]) -> set[Binding]:
    """Those that no other one extends: `{model}` alone is a subject only if it has no `{seed}`."""
    extended = {
        frozenset(part)
        for binding in bindings
        for size in range(len(binding))
        for part in itertools.combinations(binding, size)
    }
    return bindings - extended


def _order(values: list[str]) -> tuple[object, ...]:
    return natural_key("/".join(values)), values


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
