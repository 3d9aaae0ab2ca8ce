"""Take from a record the few values that the gates need, and note what is wrong with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pytest_labgates.core.reading.fields import as_number, canonical
from pytest_labgates.core.text import clipped
from pytest_labgates.repeats.formats import Fault, Record
from pytest_labgates.repeats.formats.labels import comparable, label
from pytest_labgates.repeats.formats.paths import ABSENT, items_of, value_at
from pytest_labgates.repeats.formats.units import unit_of
from pytest_labgates.repeats.settings import Settings

Value = TypeVar("Value")

MIN_VALUE, MAX_VALUE = 1e-100, 1e100
"""Far beyond any measurement, and near enough that no sum, square or change of unit is lost."""


@dataclass(kw_only=True)
class Reading:
    """What is kept of a record. The fields that `Record` has too mean the same."""

    source: str
    faults: list[Fault]
    samples: Mapping[str, list[float]] = field(default_factory=dict)
    """Each metric's finite numbers, valid or not, so that they can be shown."""
    units: Mapping[str, str] = field(default_factory=dict)
    work: Mapping[str, str] = field(default_factory=dict)
    sizes: Mapping[str, float] = field(default_factory=dict)
    components: Mapping[str, float] = field(default_factory=dict)
    same: Mapping[str, str] = field(default_factory=dict)
    """The `same` fields, the setup, and the base of any unit."""
    number: int | None = None
    slow_start: str = ""
    completed: float | None = None
    variant: tuple[tuple[str, str], ...] = ()
    """The work that tells it from other readings of the same name."""

    @property
    def values(self) -> tuple[float, ...]:
        """Copies have the same values, so only readings that tie on these need a closer look."""
        return tuple(value for samples in self.samples.values() for value in samples)

    def void(self, fault: Fault) -> None:
        """Make it a record that holds no measurement."""
        self.faults, self.completed = [fault], None
        self.samples, self.components, self.same = {}, {}, {}


def take_reading(record: Record, metrics: Sequence[str], settings: Settings) -> Reading:
    work = _without(record.work, [*settings.same, *settings.may_differ])
    if record.fault and not record.data:
        return Reading(source=record.source, faults=[record.fault], work=work)
    faults = [record.fault] if record.fault else []
    samples = {metric: _samples(record, metric, faults) for metric in metrics}
    components = _components(record, settings.components, faults) if settings.components else {}
    bases = {f"unit of {m}": unit_of(record.units[m]).base for m in metrics if m in record.units}
    same = _without({**record.setup, **bases}, settings.may_differ) | {
        path: label(value)
        for path in settings.same
        if (value := _required(record, path, faults)) is not ABSENT
    }
    for path, expected in settings.expect.items():
        value = _required(record, path, faults)
        if value is not ABSENT and comparable(value) != comparable(expected):
            detail = f"has {path} = {clipped(label(value))}, not {label(expected)}"
            faults.append(Fault("unexpected_value", detail))
    return Reading(
        source=record.source,
        faults=faults,
        samples=samples,
        units=record.units,
        work=work,
        sizes=_without(record.sizes, settings.may_differ),
        components=components,
        same=same,
        number=record.number,
        slow_start=record.slow_start,
        completed=None if "completed" in settings.may_differ else record.completed,
    )


def _without(fields: Mapping[str, Value], names: Sequence[str]) -> dict[str, Value]:
    return {name: value for name, value in fields.items() if name not in names}


def _required(record: Record, path: str, faults: list[Fault], metric: str | None = None) -> Any:
    value = value_at(record.data, path)
    if value is ABSENT:
        faults.append(Fault("missing_field", f"has no {path}", metric))
    return value


def _finite(value: object, source: str) -> float | None:
    number = as_number(value, source)
    return number if number is not None and abs(number) <= MAX_VALUE else None


def _samples(record: Record, metric: str, faults: list[Fault]) -> list[float]:
    if metric in record.left_out:
        faults.append(Fault("aggregates_only", record.left_out[metric], metric))
        return []
    value = _required(record, metric, faults, metric)
    if value is ABSENT:
        return []
    items = items_of(value) or [value]
    numbers = [_finite(item, record.source) for item in items]
    pairs = zip(items, numbers, strict=True)
    if bad := [item for item, number in pairs if number is None or number < MIN_VALUE]:
        share = f" in {len(bad):,} of {len(items):,} samples" if len(items) > 1 else ""
        faults.append(Fault("invalid_value", f"has {clipped(label(bad[0]), 40)}{share}", metric))
    return [number for number in numbers if number is not None]


def _components(record: Record, path: str, faults: list[Fault]) -> dict[str, float]:
    """A component may be zero, or negative where it is what the others leave over."""
    parts = value_at(record.data, path)
    if not isinstance(parts, dict):
        # A table spells the mapping out as columns.
        prefix = canonical(path) + "."
        parts = {
            key.split(".", prefix.count("."))[-1]: value
            for key, value in record.data.items()
            if canonical(key).startswith(prefix)
        }
    if not parts:
        faults.append(Fault("missing_field", f"has no mapping of components at {path}"))
    components = {}
    for name, value in parts.items():
        if (number := _finite(value, record.source)) is None:
            detail = f"has {clipped(label(value), 40)} for the component {name}"
            faults.append(Fault("invalid_value", detail))
        else:
            components[name] = number
    return components
