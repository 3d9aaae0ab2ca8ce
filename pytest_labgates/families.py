"""The installed families: each entry point in `labgates.families` names a `Family`."""

from __future__ import annotations

from typing import Any

from pytest_labgates.core.declaration.family import Family, Gate
from pytest_labgates.core.declaration.registry import Registry

_FAMILIES: Registry[Family[Any]] = Registry("labgates.families", "family")


def names() -> list[str]:
    return _FAMILIES.names()


def family(name: str) -> Family[Any]:
    """The family called `name`, or that of a gate such as `audio.decode`."""
    return _FAMILIES[name.partition(".")[0]]


def declared_gate(name: str) -> Gate[Any] | None:
    """None for a lab's own gate, and for one of a family that is not installed here."""
    if name.partition(".")[0] not in _FAMILIES:
        return None
    return family(name).gate(name)


def is_built_in(gate: str) -> bool:
    """Whether its family declares the gate, as opposed to the lab."""
    return declared_gate(gate) is not None
