"""A validated configuration, with its profile applied and its subjects spelled out."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_labgates import families
from pytest_labgates.config.document import ConfigError, validate, with_profile
from pytest_labgates.core.declaration.family import device_of
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import Match, escape, fields_in, fill
from pytest_labgates.core.text import natural_key, texts_in
from pytest_labgates.core.waivers import Waiver

Binding = frozenset[tuple[str, str]]
"""What some or all of the fields in a subject's name stand for."""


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


def expand(lab: Lab, name: str, settings: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """A match of any one path makes a subject, so one that lacks a file is red, not absent.

    So does a folder that fits a field and holds no match, or that cannot be searched. Fields that
    lie deeper than that folder stay unfilled, and the subject's gates then say what is wrong.
    """
    lab.storage.allow(settings)
    fields = fields_in(name)
    if not fields:
        return [(name, settings)]
    reached: set[Binding] = set()
    blocked: set[Binding] = set()
    for text in texts_in(settings, without=["params"]):
        if set(fields) <= set(fields_in(text)):
            matches, obstacles = lab.search(text)
            matches += _folders(lab, text, fields, matches)
            reached |= {_binding(match.fields, fields) for match in matches}
            blocked |= {_binding(obstacle.fields, fields) for obstacle in obstacles}
    bindings = [dict(binding) for binding in _deepest(reached) | blocked]
    bindings.sort(key=lambda binding: _order([binding.get(field, "") for field in fields]))
    return [(fill(name, binding), _bound(settings, binding)) for binding in bindings]


def _bound(settings: dict[str, Any], binding: Mapping[str, str]) -> dict[str, Any]:
    """A folder named `a*` must not stand for `ab` too. `params` holds no patterns."""
    escaped = {field: escape(value) for field, value in binding.items()}
    return {
        key: _filled(value, binding if key == "params" else escaped)
        for key, value in settings.items()
    }


def _binding(values: Mapping[str, str], fields: Sequence[str]) -> Binding:
    return frozenset((field, values[field]) for field in fields if field in values)


def _folders(lab: Lab, text: str, fields: Sequence[str], matches: Sequence[Match]) -> list[Match]:
    """The folders that fit a start of the pattern which ends in one of the fields."""
    parts = text.split("/")
    folders = []
    for depth in range(1, len(parts)):
        if set(fields).isdisjoint(fields_in(parts[depth - 1])):
            continue
        fitting, _ = lab.search("/".join(parts[:depth]), with_files=False)
        if "**" in parts[:depth]:
            fitting = _beside_matches(fitting, matches, levels=len(parts) - depth)
        folders += fitting
    return folders


def _beside_matches(folders: Sequence[Match], matches: Sequence[Match], levels: int) -> list[Match]:
    """`**/{t}` fits every folder. Keep those with no match that lie beside one that has a match.

    A match lies `levels` below the folder that fits the field.
    """
    with_match = {parent for match in matches for parent in match.path.parents}
    outer = {match.path.parents[levels] for match in matches if levels < len(match.path.parents)}
    return [
        folder
        for folder in folders
        if folder.path.parent in outer and folder.path not in with_match
    ]


def _deepest(bindings: set[Binding]) -> set[Binding]:
    """Those that no other one extends: `{model}` alone is a subject only if it has no `{seed}`."""
    extended = {
        frozenset(part)
        for binding in bindings
        for size in range(len(binding))
        for part in itertools.combinations(binding, size)
    }
    return bindings - extended


def _order(values: list[str]) -> tuple[object, ...]:
    return natural_key("/".join(values)), values


def _filled(value: Any, binding: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, binding) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, binding) for item in value]
    return fill(value, binding) if isinstance(value, str) else value
