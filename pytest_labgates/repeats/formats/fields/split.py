"""Take fields from inside a field, by a template such as `{name}_run{repeat}`."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping

from pytest_labgates.core.reading.patterns import fields_in
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped
from pytest_labgates.repeats.formats.interface import Record
from pytest_labgates.repeats.formats.labels import REPEAT, label
from pytest_labgates.repeats.formats.paths import required_value


def with_split_fields(row: Record, templates: Mapping[str, str]) -> Record:
    parts: dict[str, str] = {}
    for path, template in templates.items():
        text = label(required_value(row, path, "split"))
        found = _expression(template).fullmatch(text)
        if found is None:
            message = (
                f"has {path} = {clipped(text)!r}, which does not fit {template!r}, so it belongs "
                "to no cell. Correct `split`, or move the row to another file."
            )
            raise InputError("bad_setting", row.source, message)
        parts |= found.groupdict()
    number = int(parts[REPEAT]) if REPEAT in parts else None
    return dataclasses.replace(row, data=row.data | parts, number=number)


@functools.cache
def _expression(template: str) -> re.Pattern[str]:
    """`{repeat}` is a whole number, and any other field or `*` is the shortest text that fits."""
    expression = re.escape(template).replace(r"\*", ".*?")
    for name in fields_in(template):
        mark = re.escape(f"{{{name}}}")
        text = "[0-9]{1,18}" if name == REPEAT else ".+?"
        expression = expression.replace(mark, f"(?P<{name}>{text})", 1)
        expression = expression.replace(mark, f"(?P={name})")
    return re.compile(expression, re.DOTALL)
