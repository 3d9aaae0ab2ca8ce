"""Make the JSON Schema of a dataclass.

pydantic would add 0.1 s to every start, so the built-in schemas are generated at development time
and committed. Only another package's family is generated during a run.
"""

from __future__ import annotations

import functools
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

DIALECT = "https://json-schema.org/draft/2020-12/schema"

_CONFIG = ConfigDict(extra="forbid", use_attribute_docstrings=True)
_PARAMS = {"description": "Free-form values for the lab's own gates.", "type": "object"}


class _Generator(GenerateJsonSchema):
    """Keeps keys in the order of their declaration, and gives fields no titles."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: dict[str, Any], parent_key: str | None = None) -> dict[str, Any]:
        return value


@functools.cache
def schema_of(declared: Any) -> dict[str, Any]:
    """A schema with no `$ref`. A field with a default is optional, and no other key is allowed."""
    # pydantic takes no configuration for a bare dataclass, but hands a list's down to its items.
    adapter = TypeAdapter(list[declared], config=_CONFIG)
    whole = adapter.json_schema(schema_generator=_Generator)
    return {"$schema": DIALECT, **_inlined(whole["items"], whole.get("$defs", {}))}


def settings_schema_of(settings: type) -> dict[str, Any]:
    """The schema of a subject: the settings, and `params` beside them."""
    schema = schema_of(settings)
    return schema | {"properties": schema["properties"] | {"params": _PARAMS}}


def _inlined(part: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(part, list):
        return [_inlined(item, definitions) for item in part]
    if not isinstance(part, dict):
        return part
    if "$ref" in part:
        definition = definitions[part["$ref"].rpartition("/")[2]]
        part = {key: value for key, value in (definition | part).items() if key != "$ref"}
    inlined = {key: _inlined(value, definitions) for key, value in part.items()}
    if isinstance(inlined.get("description"), str):
        inlined["description"] = " ".join(inlined["description"].split())
    if isinstance(inlined.get("title"), str):
        del inlined["title"]
    return inlined
