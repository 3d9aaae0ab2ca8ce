r"""Path patterns: `*`, `?` and `**` as in a glob, and `{field}` for a named part of a name.

One of those characters stands for itself when written by its code, such as `\x2a` for `*`. Unlike
`\*`, that also passes through brace expansion, and through any search for fields, unchanged.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pytest_labgates.core.reading.folders import Blocked, Bucket, Disk
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import natural_key

_FIELD = re.compile(r"\{([A-Za-z_][A-Za-z0-9_]*)\}")
_WILD = re.compile(r"(\{[A-Za-z_][A-Za-z0-9_]*\}|(?<![^/])\*\*(?:/|\Z)|\*+|\?)")
_ESCAPE = re.compile(r"\\x(2a|3f|7b|7d|5c)")
_SPECIAL = re.compile(r"[*?{}]|(?=" + _ESCAPE.pattern + r")\\")


@dataclass(frozen=True)
class Match:
    """A path that fits a pattern, and what each `{field}` stood for."""

    path: Path
    fields: Mapping[str, str]


@dataclass(frozen=True)
class Obstacle:
    """A folder that cannot be listed or a link to nothing, and the fields that its path fills."""

    error: InputError
    fields: Mapping[str, str]


def fields_in(pattern: str) -> list[str]:
    """The names of the fields in `pattern`, each once, in order."""
    return list(dict.fromkeys(_FIELD.findall(pattern)))


def is_pattern(text: str) -> bool:
    """Whether `text` needs `search`, since it is not the path as it stands."""
    return bool(_WILD.search(text) or _ESCAPE.search(text))


def escape(path: str) -> str:
    """The pattern that fits `path` alone."""
    return _SPECIAL.sub(lambda special: rf"\x{ord(special[0]):x}", path)


def unescape(pattern: str) -> str:
    """The path that a pattern with no wildcard names."""
    return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), pattern)


def fill(pattern: str, fields: Mapping[str, object]) -> str:
    """`pattern` with the given fields filled in, and any others left as they are."""
    return _FIELD.sub(lambda field: str(fields.get(field[1], field[0])), pattern)


def search(
    folders: Disk | Bucket, pattern: str, *, with_files: bool = True
) -> tuple[list[Match], list[Obstacle]]:
    """What fits, in natural order, and the places that could not be searched.

    No wildcard matches a hidden name.
    """
    if "\0" in pattern:
        return [], []
    pattern = os.path.normpath(pattern)
    parts = pattern.split("/")
    obstacles: dict[str, Obstacle] = {}
    names = ["/"] if pattern.startswith("/") else [""]
    for depth, part in enumerate(parts):
        if not part:
            continue

        def blocked(name: str, error: InputError, depth: int = depth) -> None:
            obstacles.setdefault(name, Obstacle(error, _fields_so_far(parts[: depth + 1], name)))

        is_last = depth == len(parts) - 1
        found = (_step(folders, name, part, is_last and with_files, blocked) for name in names)
        names = list(dict.fromkeys(name for group in found for name in group))
    expression = _expression(pattern)
    matches = [
        Match(folders.root / name, fitting.groupdict())
        for name in sorted(names, key=lambda name: (natural_key(name), name))
        if (fitting := expression.fullmatch(name))
    ]
    return matches, [obstacles[name] for name in sorted(obstacles)]


def _step(
    folders: Disk | Bucket, folder: str, part: str, with_files: bool, blocked: Blocked
) -> list[str]:
    """What one part of a pattern stands for inside `folder`."""
    if part == "**":
        below = folders.below(folder, blocked, with_files=with_files)
        return below if with_files else [folder, *below]
    if not _WILD.search(part):
        return folders.named(os.path.join(folder, unescape(part)), blocked, with_files=with_files)
    expression = _expression(part)

    def fits(name: str) -> bool:
        is_hidden = name.startswith(".") and not part.startswith(".")
        return not is_hidden and bool(expression.fullmatch(name))

    return folders.inside(folder, fits, blocked, with_files=with_files)


def _fields_so_far(parts: list[str], name: str) -> dict[str, str]:
    """The fields of the longest start of a pattern that `name` fits."""
    for depth in range(len(parts), 0, -1):
        if fitting := _expression("/".join(parts[:depth])).fullmatch(name):
            return fitting.groupdict()
    return {}


@functools.lru_cache(maxsize=256)
def _expression(pattern: str) -> re.Pattern[str]:
    """An expression that fits the same names, and reads their fields."""
    expression = ""
    for index, part in enumerate(_WILD.split(pattern)):
        if index % 2 == 0:
            expression += re.escape(unescape(part))
        elif field := _FIELD.fullmatch(part):
            opening = f"(?P<{field[1]}>"
            expression += f"(?P={field[1]})" if opening in expression else opening + "[^/]+?)"
        else:
            expression += {"**/": "(?:.*/)?", "**": ".*", "?": "[^/]"}.get(part, "[^/]*")
    return re.compile(expression, re.DOTALL)
