"""A cell: the repeats of one configuration, and whatever makes them less than they seem."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import clipped, counted, listed
from pytest_labgates.repeats.formats import Fault, RepeatUnit
from pytest_labgates.repeats.formats.fields.guessing import is_count
from pytest_labgates.repeats.formats.values import cell_name, scale_of
from pytest_labgates.repeats.settings import Metric, Settings

MIN_VALUE, MAX_VALUE = 1e-100, 1e100
"""Far beyond any measurement, and near enough that no sum, square or change of unit is lost."""

_REMEDIES = {
    "aggregates_only": "A mean and a deviation are not repeats.",
    "duplicate_file": "A copy is no repeat: run the benchmark again.",
    "duplicate_row": "A copy is no repeat: delete it, and run the benchmark again.",
    "failed_run": "The time of a failed run proves nothing. Mend it and run it again.",
    "invalid_value": "A measurement is a bare, finite number above 0. Record one, on more work if "
    "it is too fast to time.",
    "missing_field": "Have it recorded, or leave this result out of `files`.",
    "unexpected_value": "Run it again, or correct `expect`.",
}


class RepeatKind(NamedTuple):
    """What a repeat is in a subject, and how to get more."""

    unit: RepeatUnit
    remedy: str
    is_listed: bool = False
    """Whether the repeats are the items of a list in one record."""


@dataclass(frozen=True)
class Identity:
    """What a cell is. Its name shows only as much of this as tells it from the others."""

    base: str
    """Its name without any work."""
    work: Mapping[str, str] = field(default_factory=dict)
    sizes: Mapping[str, float] = field(default_factory=dict)
    completed: float | None = None
    """The requests that a run completes, where no file says how many were asked for."""


@dataclass(kw_only=True)
class Reading:
    """What is kept of a record. The fields that `Record` has too mean the same."""

    source: str
    faults: list[Fault]
    samples: Mapping[str, list[float]] = field(default_factory=dict)
    """Each metric's finite numbers, valid or not, so that they can be shown."""
    blank: Sequence[str] = ()
    """The metrics that are absent or null."""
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


@dataclass
class Run:
    """The readings that stand together as one repeat, or as one list of repeats."""

    source: str
    readings: Sequence[Reading]
    number: int | None

    @property
    def components(self) -> Mapping[str, float]:
        """The mean of each component that all of its readings have."""
        if len(self.readings) == 1:
            return self.readings[0].components
        parts = [reading.components for reading in self.readings]
        shared = [name for name in parts[0] if all(name in part for part in parts)]
        return {name: fmean(part[name] for part in parts) for name in shared}


@dataclass
class Series:
    """One metric of one cell: the valid repeats, and the run behind each."""

    where: str
    values: Sequence[float]
    runs: Sequence[Run]
    seen: Sequence[float]
    """Every finite value, valid or not."""
    unit: str | None
    faults: Sequence[Finding]
    is_empty: bool = False
    """Whether the cell has none of this, and that is no fault: no values, or only zeros."""

    def source(self, index: int) -> str:
        run = self.runs[index]
        is_listed = len(self.runs) > 1 and self.runs[0] is self.runs[-1]
        return f"value {index + 1} of {run.source}" if is_listed else run.source


@dataclass(frozen=True)
class Cell:
    name: str
    fields: Mapping[str, str]
    identity: Identity
    runs: Sequence[Run]
    series: Mapping[str, Series]
    faults: list[Finding]
    """Those that touch every metric."""
    same: Mapping[str, str]
    """The machine, the build and the `same` fields, as the first repeat to tell has them."""

    def values(self, metric: str) -> list[float]:
        """Every finite value of a metric, in the order of the repeats."""
        return list(self.series[metric].seen)

    @property
    def components(self) -> dict[str, list[float]]:
        """Each component's values, over the repeats that have it."""
        components: dict[str, list[float]] = {}
        for run in self.runs:
            for name, value in run.components.items():
                components.setdefault(name, []).append(value)
        return components

    @cached_property
    def component_medians(self) -> dict[str, float]:
        return {name: median(values) for name, values in self.components.items()}

    @property
    def valid_repeats(self) -> int:
        """The count of the metric that has fewest."""
        return min(_counts(self.series).values(), default=len(self.runs))

    @property
    def all_faults(self) -> list[Finding]:
        of_metrics = [fault for series in self.series.values() for fault in series.faults]
        return [*of_metrics, *self.faults]

    def is_sound(self, metric: str) -> bool:
        return not self.faults and not self.series[metric].faults

    def also(self, metric: str) -> tuple[str, ...]:
        """For waivers: the place that it had before another variant lengthened its name."""
        return () if self.name == self.identity.base else (f"{self.identity.base} ({metric})",)


def build_cell(
    fields: Mapping[str, str],
    identity: Identity,
    runs: Sequence[Run],
    metrics: Sequence[Metric],
    kind: RepeatKind,
    settings: Settings,
    is_compared: bool,
) -> Cell:
    """Take each metric's values from the runs, and find the faults among them."""
    name = cell_name(fields)
    readings = [reading for run in runs for reading in run.readings]
    series = {m.name: _series(name, m, runs, readings, kind.is_listed) for m in metrics}
    # Beside a measured metric, the other side of a comparison shows whether one is missing.
    is_checked = is_compared and any(own.values for own in series.values())
    for metric in metrics:
        own = series[metric.name]
        if own.faults and _has_none(metric, readings, settings, is_checked):
            owners = [runs[0]] * len(own.seen) if kind.is_listed else runs[: len(own.seen)]
            series[metric.name] = replace(
                own, values=own.seen, runs=owners, faults=(), is_empty=True
            )
    faults = [
        *_of_records(name, readings, metric=None),
        *_disagreements(name, readings, settings.same),
        *_uneven_components(name, readings),
        *_shortage(name, runs, series, settings.min_repeats, kind.remedy),
    ]
    same = next((reading.same for reading in readings if reading.same), {})
    return Cell(name, fields, identity, runs, series, faults, same)


def missing_cell(fields: Mapping[str, str], metrics: Sequence[Metric], message: str) -> Cell:
    """A cell that should be there, and is in no file."""
    name = cell_name(fields)
    series = {metric.name: _series(name, metric, [], [], False) for metric in metrics}
    fault = Finding("missing_cell", name, message)
    return Cell(name, fields, Identity(name), [], series, [fault], {})


def _has_none(
    metric: Metric, readings: Sequence[Reading], settings: Settings, is_checked: bool
) -> bool:
    """Whether every repeat leaves the metric out, or has 0, as a sound benchmark may."""
    name, reader = metric.name, settings.reader
    if all(name in reading.blank for reading in readings):
        return is_checked or (reader.names_cells and name != reader.metric)
    is_zero = all(set(reading.samples.get(name, ())) == {0} for reading in readings)
    return is_zero and metric.better != "higher" and (is_checked or is_count(name))


def _counts(series: Mapping[str, Series]) -> dict[str, int]:
    """The valid repeats of each metric that the cell reports."""
    return {name: len(own.values) for name, own in series.items() if own.values or not own.is_empty}


def _series(
    cell: str, metric: Metric, runs: Sequence[Run], readings: Sequence[Reading], is_listed: bool
) -> Series:
    name = metric.name
    unit = next((reading.units[name] for reading in readings if name in reading.units), None)
    values: list[float] = []
    seen: list[float] = []
    owners: list[Run] = []
    for run in runs:
        samples = [_in_unit(reading, name, unit) for reading in run.readings]
        spoiled = {fault.metric for reading in run.readings for fault in reading.faults}
        if is_listed:
            own = samples[0]
            valid = [value for value in own if value >= MIN_VALUE and None not in spoiled]
        else:
            own = [_mean([_mean(part, metric) for part in samples], metric)] if all(samples) else []
            valid = own if spoiled.isdisjoint((None, name)) else []
        seen += own
        values += valid
        owners += [run] * len(valid)
    where = f"{cell} ({name})"
    return Series(where, values, owners, seen, unit, _of_records(where, readings, name))


def _mean(values: Sequence[float], metric: Metric) -> float:
    """Rates are averaged as the times that they stand for, so that a stall counts in full."""
    if len(values) == 1:
        return values[0]
    is_rate = metric.better == "higher" and min(values) > 0
    return 1 / fmean([1 / value for value in values]) if is_rate else fmean(values)


def _in_unit(reading: Reading, metric: str, unit: str | None) -> list[float]:
    samples = reading.samples.get(metric, [])
    own = reading.units.get(metric, unit)
    return samples if own == unit else [x * scale_of(own) / scale_of(unit) for x in samples]


def _of_records(group: str, readings: Sequence[Reading], metric: str | None) -> list[Finding]:
    """The faults that concern one metric, or with None those that concern them all."""
    return [
        Finding(
            fault.code,
            reading.source,
            f"{fault.detail}, in the cell {group}. {_REMEDIES.get(fault.code, '')}".strip(),
            group=group,
        )
        for reading in readings
        for fault in reading.faults
        if fault.metric == metric
    ]


def _disagreements(
    cell: str, readings: Sequence[Reading], same: Sequence[str]
) -> Iterator[Finding]:
    """A `same` field that varies breaks the user's claim. Another machine only leaves a doubt."""
    seen: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for reading in readings:
        for path, value in reading.same.items():
            seen[path].setdefault(value, reading.source)
    for path, sources in seen.items():
        if len(sources) > 1:
            cases = listed((f"{clipped(value)} in {at}" for value, at in sources.items()), 3)
            accept = "" if path in same else f", or list {path} in `may_differ`"
            message = (
                f"is {cases}. These are no repeats of one run. Run the odd ones again{accept}."
            )
            status = Status.FAIL if path in same else Status.INCONCLUSIVE
            yield Finding("not_same", f"{cell} ({path})", message, status, group=path)


def _uneven_components(cell: str, readings: Sequence[Reading]) -> Iterator[Finding]:
    """The repeats whose components are not those that most repeats have."""
    sound = [reading for reading in readings if reading.components and not reading.faults]
    kinds = collections.Counter(frozenset(reading.components) for reading in sound)
    if len(kinds) < 2:
        return
    usual = max(kinds, key=kinds.__getitem__)
    for reading in sound:
        if odd := sorted(reading.components.keys() ^ usual):
            message = (
                f"differs from the other repeats of {cell} by the component {listed(odd)}. "
                "Record the same components in every repeat."
            )
            yield Finding("missing_field", reading.source, message, group=cell)


def _shortage(
    name: str, runs: Sequence[Run], series: Mapping[str, Series], needed: int, remedy: str
) -> Iterator[Finding]:
    counts = _counts(series)
    if short := [series[m].where for m, count in counts.items() if count < needed]:
        metric = min(counts, key=counts.__getitem__)
        which = f" of {metric}" if len(set(counts.values())) > 1 else ""
        yield Finding(
            "too_few_repeats",
            name,
            f"has {counted(counts[metric], 'valid repeat')}{which} and needs {needed} "
            f"(read from {listed((run.source for run in runs), 2)}). {remedy}",
            also=tuple(short) if len(short) == 1 else (),
        )
