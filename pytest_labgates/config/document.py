"""The shape of `labgates.yaml`: its own keys, a section for each family, and profiles of those."""

from __future__ import annotations

import copy
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pytest_labgates import families
from pytest_labgates.core.declaration import schemas, validation
from pytest_labgates.core.declaration.rules import Rules, Text
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.yaml_file import read_yaml
from pytest_labgates.core.text import listed
from pytest_labgates.core.waivers import Waiver

FORMAT = "labgates.config.v1"

_OVERRIDES = {"type": ["object", "null"], "additionalProperties": {"type": ["object", "null"]}}


class ConfigError(Exception):
    """The run cannot start as it is configured."""


@dataclass(frozen=True)
class Document:
    """A configuration of pytest-labgates."""

    version: Annotated[int, Rules(const=1)]
    """The version of this format."""
    path_map: Mapping[str, str] = field(default_factory=dict)
    """Old prefix to new prefix, for paths stored inside manifests."""
    profiles: Mapping[str, Any] = field(default_factory=dict)
    """Overrides that `--lab-profile` merges into the sections."""
    waivers: Sequence[Waiver] = ()
    """Known faults that may stay red until a date."""
    gates: Sequence[Text] = ()
    """Files with the lab's own gates."""


def read_document(file: LabFile) -> Any:
    """A blank is empty, and not `null`, where that would drop a subject or widen a waiver."""
    depths = {"profiles": [3, 4], "waivers": [3]} | {name: [2] for name in families.names()}
    return read_yaml(file, lambda keys: bool(keys) and len(keys) in depths.get(keys[0], []))


def with_sections(schema: dict[str, Any], subjects: Mapping[str, Any]) -> dict[str, Any]:
    """`schema` with a section for each family in `subjects`, which gives a subject's schema."""
    sections = {
        family: {
            "description": f"The subjects of the {family} gates, by name.",
            "type": ["object", "null"],
            "additionalProperties": {"if": {"type": "null"}, "else": subject},
        }
        for family, subject in subjects.items()
    }
    profile = {
        "type": ["object", "null"],
        "additionalProperties": False,
        "properties": dict.fromkeys(subjects, _OVERRIDES),
    }
    profiles = schema["properties"]["profiles"] | {"additionalProperties": profile}
    return schema | {"properties": schema["properties"] | {"profiles": profiles} | sections}


def installed_schema(used: Container[str]) -> dict[str, Any]:
    """The configuration's schema in one piece. Only the families in `used` are described."""
    subjects: dict[str, Any] = dict.fromkeys(families.names(), True)
    for name in filter(used.__contains__, families.names()):
        subject = schemas.of_settings(families.family(name).settings)
        subjects[name] = {key: value for key, value in subject.items() if key != "$schema"}
    return with_sections(schemas.load(FORMAT), subjects)


def validate(document: Any, source: str) -> None:
    """Raise every mistake at once. Numbers written as `12.0` or as text are mended in place."""
    schema = installed_schema(document if isinstance(document, dict) else ())
    if mistakes := validation.mistakes_in(document, schema):
        raise ConfigError("\n".join(f"{source}: {mistake}" for mistake in mistakes))


def with_profile(document: dict[str, Any], profile: str, source: str) -> dict[str, Any]:
    """The sections as the profile has them, validated. Null leaves out any level of them."""
    profiles = document.get("profiles", {})
    if profile not in profiles:
        raise ConfigError(
            f"{source} has no profile {profile!r}. It has: {listed(profiles) or 'none'}"
        )
    merged = {key: copy.deepcopy(document[key]) for key in document if key in families.names()}
    for family, overrides in (profiles[profile] or {}).items():
        if overrides is None:
            merged[family] = {}
            continue
        section = dict(merged.get(family) or {})
        for name, settings in overrides.items():
            if settings is not None:
                section[name] = _overridden(family, section.get(name), settings)
            elif name in section:
                section[name] = None
            else:
                raise ConfigError(
                    f"{source}: profiles.{profile}.{family} leaves out {name!r}, which is not a "
                    f"subject. The subjects are: {listed(section) or 'none'}"
                )
        merged[family] = section
    validate({"version": 1, **merged}, f"{source}, profile {profile}")
    return merged


def _overridden(family: str, subject: Any, settings: dict[str, Any]) -> dict[str, Any]:
    merged = _merge(subject, settings)
    rules = schemas.of_settings(families.family(family).settings)["properties"]
    # Null is a value of some settings, such as `confidence`. Any other goes back to its default.
    return {
        key: value
        for key, value in merged.items()
        if value is not None or not validation.mistakes_in(None, rules.get(key, {}))
    }


def _merge(base: Any, override: Any) -> Any:
    """Mappings merge key by key. Anything else, lists too, is replaced."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge(base.get(key), value) for key, value in override.items()}
    return copy.deepcopy(override)
