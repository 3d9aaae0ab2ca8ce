"""Apply the lab's JSON Schema so that no rule of it is passed over.

JSON Schema ignores a keyword that it does not know, a `format`, and a rule for another type of
value: `{"required": ["loss"]}` accepts `null`. Each of those would be green with nothing proven.
"""

from __future__ import annotations

import difflib
import json
import math
import re
from collections.abc import Callable, Iterator
from datetime import datetime, time
from fractions import Fraction
from typing import Any

from jsonschema import (
    Draft4Validator,
    Draft7Validator,
    Draft202012Validator,
    FormatChecker,
    ValidationError,
    validators,
)
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

_ASSERTED_OF = {
    object: "type enum const not",
    dict: "required minProperties maxProperties additionalProperties unevaluatedProperties "
    "dependencies dependentRequired",
    list: "minItems maxItems uniqueItems contains unevaluatedItems additionalItems",
    str: "minLength maxLength pattern format",
    (int, float): "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
}
_ASSERTIONS = {word: kind for kind, words in _ASSERTED_OF.items() for word in words.split()}
"""The keywords that judge a value themselves, each with the type of value that it judges."""

_TYPES: dict[str, Any] = {"object": dict, "array": list, "string": str}
_TYPES |= dict.fromkeys(["number", "integer"], (int, float))
_BOUNDS = re.compile(r"(min|max|exclusive).*|pattern|multipleOf|required")
_OTHER_NAMES = {"min": "minimum", "ge": "minimum", "gt": "exclusiveMinimum"}
_OTHER_NAMES |= {"max": "maximum", "le": "maximum", "lt": "exclusiveMaximum"}
_OTHER_NAMES |= {"choices": "enum", "allowed": "enum", "regex": "pattern"}

_RULES = sorted({*Draft7Validator.VALIDATORS, *Draft202012Validator.VALIDATORS})
_NO_RULES = re.compile(
    r"\$defs|definitions|then|else|(min|max)Contains|exclusive(Min|Max)imum"
    r"|default|examples?|contentSchema|x-.*"
)
"""Keywords that only serve another, in some draft, and notes."""

_FORMATS = FormatChecker(["date", "email", "ipv4", "ipv6", "regex", "uuid"])
"""Those that need no further package, so that a verdict does not depend on what is installed."""


def _add_format(name: str, form: str, parse: Callable[[str], object] = str) -> None:
    """Text in this format fits `form`, and `parse` raises no ValueError for it."""

    @_FORMATS.checks(name, ValueError)
    def conforms(value: object) -> bool:
        text = str(value).upper()
        return not isinstance(value, str) or bool(re.fullmatch(form, text) and parse(text))


# The zone may be left out, as `datetime.now().isoformat()` leaves it.
_add_format("date-time", r"\d{4}-\d\d-\d\d[T ].*", datetime.fromisoformat)
_add_format("time", r"\d\d:\d\d.*", time.fromisoformat)
_add_format("duration", r"-?P(?=.)([\d.]+[YMWD])*(T([\d.]+[HMS])+)?")
_add_format("uri", r"[A-Z][A-Z\d+.-]*:\S*")


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[ValidationError]:
    """In the decimals that were written: as floats, 0.07 is no multiple of 0.01."""
    is_finite = validator.is_type(value, "number") and abs(value) < math.inf
    if is_finite and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


class Checker:
    """A schema that is valid, has a rule, and has none that its draft would ignore."""

    def __init__(self, name: str, schema: Any) -> None:
        self._name = name
        self._has_judged = False
        dialect = self._dialect(schema)
        keywords = dialect.VALIDATORS | {"multipleOf": _multiple_of}
        noting = {
            keyword: self._noting(keywords[keyword], kind)
            for keyword, kind in _ASSERTIONS.items()
            if keyword in dialect.VALIDATORS
        }
        # With `$schema`, a `$ref` to the root would go to a stock validator.
        rules = {key: value for key, value in schema.items() if key != "$schema"}
        # Unlike `extend`, this also applies the rules beside a `$ref`, which older drafts ignore.
        extended = validators.create(
            dialect.META_SCHEMA,
            dialect.VALIDATORS | noting,
            type_checker=dialect.TYPE_CHECKER,
            id_of=dialect.ID_OF,
        )
        self._validator = extended(rules, registry=schemas.REGISTRY, format_checker=_FORMATS)

    def violations(self, document: Any) -> list[ValidationError] | None:
        """In the order of their paths. None if no rule applies to any value of the document."""
        self._has_judged = False
        try:
            errors = sorted(self._validator.iter_errors(document), key=lambda e: e.json_path)
        except Unresolvable as error:
            message = f"refers to {error.ref!r}, which is never fetched. Move that into its $defs."
            raise self._unusable(message) from None
        return errors if errors or self._has_judged else None

    def _noting(self, apply: Any, kind: Any) -> Any:
        def noted(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
            self._has_judged |= isinstance(value, kind)
            return apply(validator, rule, value, schema)

        return noted

    def _dialect(self, schema: Any) -> Any:
        """The draft that the schema names, or else the newest in which it is valid."""
        drafts: list[Any] = [Draft202012Validator, Draft7Validator, Draft4Validator]
        if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
            drafts = [validators.validator_for(schema, default=drafts[0])]
        dialect = next((each for each in drafts if not any(_invalid(schema, each))), drafts[0])
        if mistake := next(_mistakes(schema, dialect), None):
            raise self._unusable(mistake)
        if not isinstance(schema, dict) or not schema.keys() & dialect.VALIDATORS.keys():
            raise self._unusable("has no rule that a file could break. Is it the right file?")
        return dialect

    def _unusable(self, message: str) -> InputError:
        return InputError("bad_value", self._name, message)


def _invalid(schema: Any, dialect: Any) -> Iterator[str]:
    """Each reason for which the schema is none in this draft."""
    meta = dialect(dialect.META_SCHEMA, format_checker=dialect.FORMAT_CHECKER)
    for error in meta.iter_errors(schema):
        reason = f"{error.json_path}: {clipped(error.message, 200)}"
        yield f"is not a JSON Schema ({reason}). Correct it."


def _mistakes(schema: Any, dialect: Any) -> Iterator[str]:
    """Those of each part of the schema, and of each that only a `$ref` makes a part of it."""
    yield from _invalid(schema, dialect)
    draft = specification_with(dialect.ID_OF(dialect.META_SCHEMA))
    whole, seen = json.dumps(schema), set()
    parts = [(schema, schemas.REGISTRY.resolver_with_root(draft.create_resource(schema)))]
    while parts:
        part, resolver = parts.pop()
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        yield from _ignored_rules(part, dialect, whole)
        inner = [draft.create_resource(p) for p in draft.subresources_of(part) if type(p) is dict]
        parts += [(each.contents, resolver.in_subresource(each)) for each in inner]
        if str(part.get("$ref")).startswith("#"):
            try:
                target = resolver.lookup(part["$ref"])
            except Unresolvable:
                yield f"refers to {part['$ref']!r}, which it does not hold. Correct the `$ref`."
                continue
            if id(target.contents) not in seen:
                yield from _invalid(target.contents, dialect)
                parts.append((target.contents, target.resolver))


def _ignored_rules(schema: dict[str, Any], dialect: Any, whole: str) -> Iterator[str]:
    """What is wrong with each key that is meant as a rule and would be ignored."""
    yield from _idle_rules(schema)
    for key, value in schema.items():
        if key in dialect.VALIDATORS or _NO_RULES.fullmatch(key):
            continue
        if key in _RULES:
            yield f"has {key!r}, which its draft ignores. Name a draft that has it in '$schema'."
        elif _holds_rules(value) and f"/{key}" not in whole:  # Unless a `$ref` leads there.
            yield f"has rules under {key!r}, where they are ignored. Move it into 'properties'."
        elif meant := _misspelled(key):
            yield f"has {key!r}, which is no keyword and is ignored. Did you mean {meant!r}?"


def _idle_rules(schema: dict[str, Any]) -> Iterator[str]:
    """Keywords of the draft that can judge no value where they stand."""
    stated = schema.get("type", list(_TYPES))
    kinds = [_TYPES.get(str(name)) for name in ([stated] if isinstance(stated, str) else stated)]
    for key in filter(_BOUNDS.fullmatch, schema):
        if key in _ASSERTIONS and _ASSERTIONS[key] not in kinds:
            yield f"has {key!r} beside the type {stated!r}, to which it never applies. Replace it."
    for key in ("additionalProperties", "unevaluatedProperties"):
        if schema.get("properties", {}).get(key) is False:
            yield f"has {key!r} inside 'properties', where it is no rule. Move it one level up."
    if "if" not in schema and schema.keys() & {"then", "else"}:
        yield "has 'then' or 'else' with no 'if', so it is ignored. Add the 'if'."
    if re.fullmatch(r"(?i)date[_ ]?time", str(schema.get("format"))):
        yield f"has the format {schema['format']!r}, which is ignored. Did you mean 'date-time'?"


def _holds_rules(value: object) -> bool:
    return isinstance(value, dict) and not value.keys().isdisjoint(_RULES)


def _misspelled(key: str) -> str | None:
    """The keyword that `key` is a slip for."""
    close = difflib.get_close_matches(key, _RULES, n=1, cutoff=0.8)
    return close[0] if close else _OTHER_NAMES.get(key)
