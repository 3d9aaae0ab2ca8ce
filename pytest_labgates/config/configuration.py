"""A validated configuration, with its profile applied and its subjects spelled out."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_labgates import families
from pytest_labgates.config.document import ConfigError, validate, with_profile
from pytest_labgates.config.expansion import expand
from pytest_labgates.core.declaration.family import device_of
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.waivers import Waiver


@dataclass(frozen=True)
class Subject:
    """One named entry in a section. `params` is free-form, for a lab's own gates."""

    family: str
    name: str
    keys: Mapping[str, Any]
    params: Mapping[str, Any]
    matched: bool = True
    """False if the name holds a `{field}` that nothing in the lab matches."""
    guessed: frozenset[str] = frozenset()
    """The settings that discovery guessed."""
    lacks: str = ""
    """Why discovery could not complete it. Its one gate is then `<family>.discovered`."""
    without_input: frozenset[str] = frozenset()
    """The gates that its settings allow, and its files do not."""

    @functools.cached_property
    def settings(self) -> Any:
        """The family's `Settings`, defaults included."""
        return families.family(self.family).settings(**self.keys)

    @property
    def timeout_s(self) -> float | None:
        return self.keys.get("timeout_s") and self.settings.timeout_s

    @property
    def _discovered(self) -> str:
        return f"{self.family}.discovered"

    def gates(self, own_gates: Sequence[str] = ()) -> list[str]:
        known = [*families.family(self.family).gate_names, *own_gates, self._discovered]
        return list(filter(self.has, known))

    def has(self, gate: str) -> bool:
        """A built-in gate follows from the settings. A lab's own applies to its whole family."""
        if gate.partition(".")[0] != self.family:
            return False
        if self.lacks or gate == self._discovered:
            return bool(self.lacks) and gate == self._discovered
        declared = families.declared_gate(gate)
        if declared is None:
            return True
        judges = declared.judges(self.settings, device_of(gate))
        return judges and declared.name not in self.without_input

    def in_lab(self, lab: Lab) -> Subject:
        """The subject, without the gates for which its files hold nothing."""
        gates = [gate for gate in families.family(self.family).gates if self.has(gate.name)]
        absent = [gate.name for gate in gates if not gate.has_input(lab, self.settings)]
        return dataclasses.replace(self, without_input=frozenset(absent))

    def device_for(self, gate: str) -> str:
        """Where the gate runs on this subject: `cpu` or `cuda`."""
        declared = families.declared_gate(gate)
        if declared is not None and declared.needs_card(self.settings):
            return "cuda"
        return device_of(gate)

    def result_id(self, gate: str) -> str:
        return f"{gate}[{self.name}]"


@dataclass(frozen=True)
class Configuration:
    subjects: Sequence[Subject]
    path_map: Mapping[str, str]
    waivers: Sequence[Waiver]
    gate_files: Sequence[str]
    profile: str | None
    sha256: str

    @property
    def families(self) -> list[str]:
        """Those that have a subject. A run imports no other, since that is most of its start."""
        return list(dict.fromkeys(subject.family for subject in self.subjects))

    def result_ids(self, own_gates: Sequence[str] = ()) -> list[str]:
        """Every result of this configuration, in the order of the report."""
        return [s.result_id(gate) for s in self.subjects for gate in s.gates(own_gates)]


def configure(lab: Lab, document: Any, source: str, profile: str | None = None) -> Configuration:
    """Validate a parsed configuration, every profile of it too, and list its subjects."""
    if document is None:
        raise ConfigError(
            f"{source} is empty. `labgates init` writes a configuration to start from."
        )
    # A round trip undoes the sharing between aliases, so that a change to one leaves the others.
    document = json.loads(json.dumps(document))
    validate(document, source)
    digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
    for name in document.get("profiles", {}):
        with_profile(document, name, source)
    chosen = with_profile(document, profile, source) if profile else document
    sections = [key for key in chosen if key in families.names()]
    subjects = [s for family in sections for s in _subjects(lab, family, chosen, source)]
    if not subjects:
        raise ConfigError(
            f"{source} has no subject, so there is nothing to prove. "
            f"Add one under any of: {', '.join(families.names())}."
        )
    return Configuration(
        subjects=subjects,
        path_map=document.get("path_map", {}),
        waivers=[Waiver(**waiver) for waiver in document.get("waivers", [])],
        gate_files=document.get("gates", []),
        profile=profile,
        sha256=digest,
    )


def _subjects(lab: Lab, family: str, document: dict[str, Any], source: str) -> Iterator[Subject]:
    seen = set()
    for template, entry in (document.get(family) or {}).items():
        if entry is None:
            continue
        matches = expand(lab, template, entry)
        for name, settings in matches or [(template, entry)]:
            if name in seen:
                raise ConfigError(
                    f"{source}: two {family} subjects are named {name!r}. Rename one."
                )
            seen.add(name)
            keys = {key: value for key, value in settings.items() if key != "params"}
            try:
                families.family(family).settings(**keys)
            except ValueError as error:
                raise ConfigError(f"{source}: {family}.{name}: {error}") from None
            yield Subject(family, name, keys, settings.get("params", {}), matched=bool(matches))
