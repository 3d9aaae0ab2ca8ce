"""Find a field in a record and read its value, however the file spells either."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

NUMBER = r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|nan|inf|infinity)$"
COMMA_NUMBER = r"^[+-]?[0-9][0-9.]*(,[0-9]+)+(\.[0-9]*)?([eE][+-]?[0-9]+)?$"


def canonical(name: str) -> str:
    """`Tar Path`, ` tar-path`, `TAR_PATH` and NumPy's `# tar_path` are all `tar_path`."""
    return re.sub(r"[\s_-]+", "_", name.strip().removeprefix("# ")).casefold()


def spelling(name: str, present: Iterable[str]) -> str | None:
    """The one among `present` that means `name`: its exact spelling, else its only near one."""
    present = list(present)
    if name in present:
        return name
    near = [key for key in present if canonical(key) == canonical(name)]
    return near[0] if len(near) == 1 else None


def locate(record: Any, dotted: str) -> tuple[str, ...] | None:
    """The keys that lead to a dotted path. A key may itself hold dots, as in a flattened CSV."""
    if not isinstance(record, dict):
        return None
    if dotted in record:
        return (dotted,)
    for dot in re.finditer(r"\.", dotted):
        key = spelling(dotted[: dot.start()], record)
        if key is not None and (rest := locate(record[key], dotted[dot.end() :])):
            return (key, *rest)
    key = spelling(dotted, record)
    return None if key is None else (key,)


def lookup(record: Any, dotted: str) -> Any:
    """The value at a dotted path, or None."""
    keys = locate(record, dotted)
    for key in keys or ():
        record = record[key]
    return record if keys else None


def as_number(value: object, where: str) -> float | None:
    """`12`, `12.0` or `"12"` as a float, which may be NaN. Anything else, booleans too, is None."""
    if isinstance(value, float):
        return value
    text = str(value).strip()
    if re.match(COMMA_NUMBER, text):
        raise comma_error(text, where)
    return float(text) if re.match(NUMBER, text) else None


def comma_error(text: str, where: str) -> InputError:
    """`1,250` may be about one or over a thousand, so it is never guessed at."""
    return InputError(
        "bad_value",
        where,
        f"{clipped(text)!r} has a decimal comma or a thousands separator. "
        "Save numbers with a decimal point and no grouping.",
    )
