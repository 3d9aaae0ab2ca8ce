"""A cell: the repeats of one configuration, and whatever makes them less than they seem."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted, listed
from pytest_labgates.repeats.cells import faults
from pytest_labgates.repeats.cells.readings import Reading
from pytest_labgates.repeats.formats.interface import SECONDS, RepeatUnit
from pytest_labgates.repeats.formats.labels import cell_name


@dataclass(frozen=True, kw_only=True)
class RepeatRule:
    """What a repeat is in this subject, how many a cell needs, and how to get more."""

    metrics: Sequence[str]
    repeat_unit: RepeatUnit
    lists_repeats: bool
    min_repeats: int
    remedy: str


@dataclass(frozen=True)
class Run:
    """The readings that stand together as one repeat, or as one list of repeats."""

    source: str
    readings: Sequence[Reading]
    number: int | None = None

    @property
    def components(self) -> Mapping[str, float]:
        """The mean of each component that all of its readings have."""
        if len(self.readings) == 1:
            return self.readings[0].components
        parts = [reading.components for reading in self.readings]
        shared = [name for name in parts[0] if all(name in part for part in parts)]
        return {name: fmean(part[name] for part in parts) for name in shared}


@dataclass(frozen=True)
class Series:
    """One metric of one cell: every finite value, the run behind each, and how many are valid."""

    where: str
    values: Sequence[float]
    runs: Sequence[Run]
    valid: int
    time_unit: str | None
    faults: Sequence[Finding]

    def source(self, index: int) -> str:
        run = self.runs[index]
        is_listed = len(self.runs) > 1 and self.runs[0] is self.runs[-1]
        return f"value {index + 1} of {run.source}" if is_listed else run.source

    @property
    def unit_scale(self) -> float:
        """Times whose unit the file states are compared in seconds, since the unit may change."""
        return SECONDS[self.time_unit or "s"]


@dataclass(frozen=True)
class Cell:
    name: str
    fields: Mapping[str, str]
    runs: Sequence[Run]
    series: Mapping[str, Series]
    faults: Sequence[Finding]
    """Those that touch every metric."""
    notes: Sequence[Finding]
    """Warnings."""

    def values(self, metric: str) -> list[float]:
        """Every finite value of a metric, in the order of the repeats."""
        return list(self.series[metric].values)

    @cached_property
    def components(self) -> dict[str, list[float]]:
        """Each component's values, over the repeats that have it."""
        components: dict[str, list[float]] = {}
        for run in self.runs:
            for name, value in run.components.items():
                components.setdefault(name, []).append(value)
        return components

    @property
    def same(self) -> Mapping[str, str]:
        """The values of the `same` fields, as the first repeat has them."""
        return self.runs[0].readings[0].same if self.runs else {}

    @property
    def valid_repeats(self) -> int:
        """Of the metric that has fewest."""
        return min(series.valid for series in self.series.values())

    @property
    def all_faults(self) -> list[Finding]:
        of_metrics = [fault for series in self.series.values() for fault in series.faults]
        return [*of_metrics, *self.faults]

    def is_sound(self, metric: str) -> bool:
        return not self.faults and not self.series[metric].faults

    def doubts(self) -> list[Finding]:
        """Its faults, for a gate to which they mean that the evidence is too thin."""
        return [dataclasses.replace(f, status=Status.INCONCLUSIVE) for f in self.all_faults]


def build_cell(
    fields: Mapping[str, str], runs: Sequence[Run], rule: RepeatRule, notes: Sequence[Finding] = ()
) -> Cell:
    name = cell_name(fields)
    readings = [reading for run in runs for reading in run.readings]
    series = {metric: _series(name, metric, runs, readings, rule) for metric in rule.metrics}
    found = [
        *faults.of_records(name, readings, metric=None),
        *faults.disagreements(name, readings),
        *faults.uneven_components(name, readings),
        *_shortage(name, runs, series, rule),
    ]
    return Cell(name, fields, runs, series, found, notes)


def missing_cell(fields: Mapping[str, str], rule: RepeatRule, message: str) -> Cell:
    """A cell that should be there, and is in no file."""
    cell = build_cell(fields, [], rule)
    return dataclasses.replace(cell, faults=[Finding("missing_cell", cell.name, message)])


def _series(
    cell: str, metric: str, runs: Sequence[Run], readings: Sequence[Reading], rule: RepeatRule
) -> Series:
    unit = next((r.time_units[metric] for r in readings if metric in r.time_units), None)
    values: list[float] = []
    owners: list[Run] = []
    valid = 0
    for run in runs:
        samples = [_in_unit(reading, metric, unit) for reading in run.readings]
        failed = any(reading.failed for reading in run.readings)
        if rule.lists_repeats:
            values += samples[0]
            owners += [run] * len(samples[0])
            valid += 0 if failed else sum(value > 0 for value in samples[0])
        elif all(samples):
            values.append(fmean([fmean(part) for part in samples]))
            owners.append(run)
            spoiled = any(f.metric == metric for r in run.readings for f in r.faults)
            valid += not (failed or spoiled)
    where = f"{cell} ({metric})"
    return Series(where, values, owners, valid, unit, faults.of_records(where, readings, metric))


def _in_unit(reading: Reading, metric: str, unit: str | None) -> list[float]:
    samples = reading.samples.get(metric, [])
    own = reading.time_units.get(metric)
    if own is None or unit is None or own == unit:
        return samples
    return [value * SECONDS[own] / SECONDS[unit] for value in samples]


def _shortage(
    name: str, runs: Sequence[Run], series: Mapping[str, Series], rule: RepeatRule
) -> Iterator[Finding]:
    metric, fewest = min(series.items(), key=lambda item: item[1].valid)
    if fewest.valid < rule.min_repeats:
        which = f" of {metric}" if any(s.valid > fewest.valid for s in series.values()) else ""
        yield Finding(
            "too_few_repeats",
            name,
            f"has {counted(fewest.valid, 'valid repeat')}{which} and needs {rule.min_repeats} "
            f"(read from {listed((run.source for run in runs), 2)}). {rule.remedy}",
        )
