"""Small pieces of wording that messages share."""

from __future__ import annotations

import dataclasses
import difflib
import re
from collections.abc import Container, Iterable, Iterator, Mapping


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 8) -> str:
    """`a, b and 3 more`."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def clipped(text: str, most: int = 80) -> str:
    """`text`, cut to a length that suits a message."""
    return text if len(text) <= most else text[: most - 1] + "…"


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice that `word` most resembles, or nothing if there are no choices."""
    closest = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)
    return closest[0] if closest else ""


def texts_in(value: object, without: Container[str] = ()) -> Iterator[str]:
    """Each text at any depth in settings, except under the keys in `without`."""
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, Mapping):
        value = [item for key, item in value.items() if key not in without]
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item, without)


def natural_key(text: str) -> list[tuple[str, int]]:
    """A sort key under which `run2` comes before `run10`."""
    return [
        (word, int(digits or -1)) for word, digits in re.findall(r"([^0-9]*)([0-9]{0,30})", text)
    ]


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal or a CI runner would obey."""
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return escaped.replace("##[", "##\\[")


def beside_limit(value: float, limit: float, digits: int = 4) -> str:
    """`value` to `digits` digits, or to as many more as it takes to tell it from its limit."""
    for shown in range(digits, 17):
        text = f"{value:.{shown}g}"
        same_side = (float(text) > limit, float(text) < limit) == (value > limit, value < limit)
        if same_side:
            break
    return text
