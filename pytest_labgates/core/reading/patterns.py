"""Path patterns: `*`, `?` and `**` as in a glob, and `{field}` for a named part of a name."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_labgates.core.text import natural_key

_FIELD = re.compile(r"\{([A-Za-z_][A-Za-z0-9_]*)\}")
_WILD = re.compile(r"(\{[A-Za-z_][A-Za-z0-9_]*\}|(?<![^/])\*\*(?:/|\Z)|\*+|\?)")


@dataclass(frozen=True)
class Match:
    """A path that fits a pattern, and what each `{field}` stood for."""

    path: Path
    fields: Mapping[str, str]


def fields_in(pattern: str) -> list[str]:
    """The names of the fields in `pattern`, each once, in order."""
    return list(dict.fromkeys(_FIELD.findall(pattern)))


def is_pattern(text: str) -> bool:
    return bool(_WILD.search(text))


def fill(pattern: str, fields: Mapping[str, object]) -> str:
    """`pattern` with the given fields filled in, and any others left as they are."""
    return _FIELD.sub(lambda field: str(fields.get(field[1], field[0])), pattern)


def find(root: Path, pattern: str) -> list[Match]:
    """Every file or folder that fits, in natural order. No wildcard matches a hidden name."""
    if "\0" in pattern:
        return []
    wildcard, expression = _translate(os.path.normpath(pattern))
    names = set(glob.iglob(wildcard, root_dir=root, recursive=True))
    return [
        Match(root / name, found.groupdict())
        for name in sorted(names, key=lambda name: (natural_key(name), name))
        if (found := expression.fullmatch(name))
    ]


def _translate(pattern: str) -> tuple[str, re.Pattern[str]]:
    """A glob that lists the candidates, and an expression that reads their fields."""
    wildcard, expression = "", ""
    for index, part in enumerate(_WILD.split(pattern)):
        if index % 2 == 0:
            wildcard += glob.escape(part)
            expression += re.escape(part)
        elif field := _FIELD.fullmatch(part):
            wildcard += "?*"
            opening = f"(?P<{field[1]}>"
            expression += f"(?P={field[1]})" if opening in expression else opening + "[^/]+?)"
        else:
            wildcard += part
            expression += {"**/": "(?:.*/)?", "**": ".*", "?": "[^/]"}.get(part, "[^/]*")
    return wildcard, re.compile(expression, re.DOTALL)
