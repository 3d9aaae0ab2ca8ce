"""The project's own JSON Schemas, and the strict JSON that is checked against them."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import os
from collections.abc import Iterable, Mapping
from datetime import date
from importlib import resources
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT202012

from pytest_labgates.core.text import clipped

_PACKAGE = "pytest_labgates"
_FOLDER = resources.files(f"{_PACKAGE}.schemas")


def names() -> list[str]:
    """The schemas that describe whole files, such as `labgates.report.v1`."""
    return sorted(
        f.name.removesuffix(".json") for f in _FOLDER.iterdir() if f.name.endswith(".json")
    )


def path_of(name: str) -> Path:
    """Where `schemas/<name>.json` is installed."""
    return Path(str(_FOLDER), f"{name}.json")


@functools.cache
def load(name: str) -> dict[str, Any]:
    """The schema in `schemas/<name>.json`."""
    schema: dict[str, Any] = json.loads(path_of(name).read_bytes())
    return schema


def _retrieve(uri: str) -> Resource[Any]:
    # Without `$schema`, a part is checked by the validator that refers to it, not by a stock one.
    schema = {k: v for k, v in load(uri.removesuffix(".json")).items() if k != "$schema"}
    return DRAFT202012.create_resource(schema)


REGISTRY: Registry[Any] = Registry(retrieve=_retrieve)  # type: ignore[call-arg]
"""Resolves a `$ref` such as `settings/audio.json` inside `schemas/`, and never on the network."""


def of_settings(settings: type) -> dict[str, Any]:
    """The schema of a family's subjects: the committed one, or one made now for an extension."""
    package, _, rest = settings.__module__.partition(".")
    if package == _PACKAGE:
        return load(f"settings/{rest.partition('.')[0]}")
    from pytest_labgates.core.declaration.generation import settings_schema_of

    return settings_schema_of(settings)


def of_evidence(gate: str, evidence: type) -> dict[str, Any]:
    """The schema of a gate's evidence: the committed one, or one made now for an extension."""
    if path_of(f"evidence/{gate}").is_file():
        return load(f"evidence/{gate}")
    from pytest_labgates.core.declaration.generation import schema_of

    return schema_of(evidence)


def violation(schema: str | dict[str, Any], document: Any) -> str | None:
    """How `document` breaks a schema, which may be given by name, if it does."""
    rules = load(schema) if isinstance(schema, str) else schema
    error = best_match(Draft202012Validator(rules, registry=REGISTRY).iter_errors(document))
    return f"{error.json_path}: {clipped(error.message, 200)}" if error else None


def to_json(value: object, indent: int | None = None) -> str:
    """Strict JSON from dataclasses, mappings, paths and NumPy values. NaN raises ValueError."""
    return json.dumps(value, allow_nan=False, default=_plain, indent=indent)


def to_plain(value: object) -> Any:
    """A copy of `value` as the lists, mappings and scalars that a YAML file would give."""
    return json.loads(json.dumps(value, default=_plain))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def non_finite(value: Any, path: str = "$") -> Iterable[str]:
    """The paths of NaN and infinity in parsed data. jsonschema lets NaN through any limit."""
    if isinstance(value, float) and not math.isfinite(value):
        yield path
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from non_finite(item, f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from non_finite(item, f"{path}[{index}]")
