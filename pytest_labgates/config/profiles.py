"""Merge a profile's overrides into the sections of a configuration."""

from __future__ import annotations

import copy
from typing import Any

from pytest_labgates.config.document import ConfigError, accepts_null
from pytest_labgates.core.text import listed


def with_profile(document: dict[str, Any], profile: str, source: str) -> dict[str, Any]:
    """A copy of `document` as the profile has it. Null leaves out a section, subject or setting."""
    profiles = document.get("profiles", {})
    if profile not in profiles:
        raise ConfigError(
            f"{source} has no profile {profile!r}. It has: {listed(profiles) or 'none'}"
        )
    merged = copy.deepcopy(document)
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
    return merged


def _overridden(family: str, subject: Any, settings: dict[str, Any]) -> dict[str, Any]:
    merged = _merge(subject, settings)
    return {k: v for k, v in merged.items() if v is not None or accepts_null(family, k)}


def _merge(base: Any, override: Any) -> Any:
    """Mappings merge key by key. Anything else, lists too, is replaced."""
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge(base.get(key), value) for key, value in override.items()}
    return copy.deepcopy(override)
