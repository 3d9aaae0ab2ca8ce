"""Check settings against their schema, and word each mistake for the person who made it."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.reading.fields import NUMBER
from pytest_labgates.core.text import clipped, listed, nearest

_TYPE_NAMES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "number": "a number",
    "object": "a mapping",
    "string": "text",
}

# JSON Schema counts 12.0 as an integer, but `range(12.0)` does not.
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, v: type(v) is int),
)


def mistakes_in(document: Any, schema: dict[str, Any]) -> list[str]:
    """Every mistake, in words. Numbers written as `12.0` or as text are mended in place."""
    validator = _Validator(
        schema, registry=schemas.REGISTRY, format_checker=FormatChecker(["date"])
    )
    errors = list(validator.iter_errors(document))
    if errors:
        _mend_numbers(document, errors)
        errors = list(validator.iter_errors(document))
    mistakes = [f"{path[2:]} must be a finite number" for path in schemas.non_finite(document)]
    mistakes += [line for error in errors for line in _explain(error)]
    return list(dict.fromkeys(mistakes))


def _types(error: ValidationError) -> list[str]:
    wanted: Any = error.validator_value
    return [wanted] if isinstance(wanted, str) else wanted


def _mend_numbers(document: Any, errors: Iterable[ValidationError]) -> None:
    for error in list(errors):
        _mend_numbers(document, error.context or ())
        text = str(error.instance).strip()
        if error.validator != "type" or not error.absolute_path or not re.match(NUMBER, text):
            continue
        *parents, key = error.absolute_path
        holder = functools.reduce(operator.getitem, parents, document)
        whole = re.fullmatch(r"([+-]?[0-9]{1,30})(\.0*)?", text)
        if {"integer", "number"} & set(_types(error)):
            holder[key] = int(whole[1]) if whole else float(text)


def _explain(error: ValidationError, description: str = "") -> Iterator[str]:
    place = ".".join(map(str, error.absolute_path)) or "the top level"
    schema: Any = error.schema
    instance: Any = error.instance
    description = schema.get("description", description)
    alternatives = _alternatives(error)
    # A value that has one of the allowed forms is at fault only inside it, or in its range.
    of_right_kind = [form for form in alternatives if form.relative_path or not _wanted(form)]
    if error.validator == "additionalProperties":
        known = schema.get("properties", {})
        for key in sorted(instance.keys() - known.keys()):
            yield _unknown_key(place, key, known)
    elif error.validator == "enum" and "propertyNames" in error.schema_path:
        yield _unknown_key(place, instance, schema["enum"])
    elif error.validator == "required":
        yield f"{place} needs {listed(repr(k) for k in schema['required'] if k not in instance)}"
    elif of_right_kind:
        yield from _explain(of_right_kind[0], description)
    elif wanted := " or ".join(dict.fromkeys(map(_wanted, alternatives or [error]))):
        given = "empty" if instance == {} else clipped(repr(instance))
        yield f"{place} must be {wanted}, not {given}"
    else:
        yield f"{place}: {clipped(error.message, 160)}. {description}".strip()


def _unknown_key(place: str, key: str, known: Iterable[str]) -> str:
    return f"{place} has the unknown key {key!r}. Did you mean {nearest(key, known)!r}?"


def _alternatives(error: ValidationError) -> list[ValidationError]:
    """How a value missed each of its forms. Leaving a setting out is not offered as one."""
    schema: Any = error.schema
    null_is_default = schema.get("default", "") is None
    missed = error.context or []
    return [e for e in missed if not (null_is_default and e.validator_value == "null")]


def _wanted(error: ValidationError) -> str:
    """What a value should have been, where the mistake is one of kind."""
    schema: Any = error.schema
    if error.validator in ("type", "enum", "const"):
        if "enum" in schema:
            return " or ".join(map(repr, schema["enum"]))
        if "const" in schema:
            return repr(schema["const"])
        return " or ".join(_TYPE_NAMES[name] for name in _types(error))
    return "a date such as 2030-01-31" if error.validator == "format" else ""
