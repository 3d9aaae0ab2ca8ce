"""Which neurons fire at which step, from a table of steps or times, and where two runs differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.atomics.inputs.positions import (
    UNKNOWN,
    Names,
    Positions,
    as_ids,
    filled,
    joined,
    read_rows,
)
from pytest_labgates.atomics.numerics.floats import Floats, Integers, fits
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.findings import FindingTable
from pytest_labgates.core.reading.columns import Column, converted
from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.tables import header
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import listed

NEURON_COLUMNS = ("neuron_idx", "neuron", "neuron_id")
TIME_COLUMNS = ("t", "time")
GRID_TOLERANCE = 0.02
"""In steps. It allows for times that were printed with few digits."""
_WIDEST_TOLERANCE = 0.25


@dataclass(frozen=True)
class Spikes:
    """Sorted by step. The spikes of one step keep the order of their file."""

    steps: Integers
    neurons: Integers

    @classmethod
    def of(cls, steps: Integers, neurons: Integers) -> Spikes:
        order = np.argsort(steps, kind="stable")
        return cls(steps[order], neurons[order])

    def at(self, step: int) -> Integers:
        """The neurons that fire at `step`."""
        return self.neurons[self.steps.searchsorted(step) : self.steps.searchsorted(step, "right")]

    def before(self, step: int) -> Spikes:
        count = self.steps.searchsorted(step)
        return Spikes(self.steps[:count], self.neurons[:count])


@dataclass(frozen=True)
class Parting:
    """The first step with a difference, and the neurons that fire there in only one run."""

    step: int
    neurons: Integers
    later_differences: int
    """The spikes after that step which only one run has."""


def first_difference(one: Spikes, other: Spikes) -> Parting | None:
    """None if the runs have the same spikes, in whatever order."""
    steps, neurons = np.append(one.steps, other.steps), np.append(one.neurons, other.neurons)
    order = np.lexsort((neurons, steps))
    steps, neurons = steps[order], neurons[order]
    pairs = np.flatnonzero((np.diff(steps) == 0) & (np.diff(neurons) == 0))
    alone = np.ones(len(steps), np.bool_)
    alone[pairs] = alone[pairs + 1] = False
    if not alone.any():
        return None
    step = int(steps[alone][0])
    return Parting(step, neurons[alone & (steps == step)], int((alone & (steps > step)).sum()))


def read_spikes(
    file: LabFile, settings: Settings, names: Names
) -> tuple[Spikes, Sequence[Finding]]:
    columns = [
        _clock_column(file, settings),
        Column("neuron", "any", _sources(settings, "neuron_idx", NEURON_COLUMNS)),
        Column("trial", "any", _sources(settings, "trial", ("trial",)), required=False),
    ]
    table, places = read_rows(file, columns)
    names_trials = table["trial"].null_count < table.num_rows
    if names_trials or (settings.trial is not None and has_trials(file, settings)):
        table, places = _one_trial(table, places, settings.trial)
    steps = filled(table, columns[0].name, places).to_numpy()
    if columns[0].name == "time" and settings.dt_s:
        steps = _on_the_grid(steps, settings.dt_s, places)
    ids = filled(table, "neuron", places)
    textual = names.ids is not None and names.ids.type == "string"
    neurons = names.positions(ids if textual else as_ids(ids, file.name))
    return Spikes.of(steps, neurons), _faults(steps, neurons, ids, places)


def _faults(steps: Integers, neurons: Integers, ids: pa.Array, places: Positions) -> FindingTable:
    """The arrays are in the order of the file."""
    strays, order = np.flatnonzero(neurons == UNKNOWN), np.lexsort((neurons, steps))
    repeats = order[1:][(np.diff(steps[order]) == 0) & (np.diff(neurons[order]) == 0)]
    repeats = np.sort(repeats[neurons[repeats] != UNKNOWN])
    remedy = "Use the events that were recorded on this graph, and name neurons as it does."
    unknown = (f"fires {ids[row].as_py()!r}, which the graph lacks. {remedy}" for row in strays)
    twice = (f"fires {ids[row]} a second time at step {steps[row]}. Remove one." for row in repeats)
    return joined(
        places.faults("unknown_neuron", strays, unknown),
        places.faults("duplicate_spike", repeats, twice),
    )


def has_trials(file: LabFile, settings: Settings) -> bool:
    return bool(locate(header(file), settings.columns.get("trial", "trial")))


def _sources(settings: Settings, column: str, usual: tuple[str, ...]) -> tuple[str, ...]:
    return (settings.columns[column],) if column in settings.columns else usual


def _clock_column(file: LabFile, settings: Settings) -> Column:
    """The steps if the table has them, else its times."""
    steps = Column("step", "int", _sources(settings, "step", ("step",)))
    times = Column("time", "float", _sources(settings, "time", TIME_COLUMNS))
    names = header(file)
    if locate(names, steps.sources[0]):
        return steps
    if settings.dt_s is not None:
        return times
    if any(locate(names, name) for name in times.sources):
        message = "has times, and no `step` column. Set `dt_s` to the length of a step, in seconds."
        raise InputError("missing_column", file.name, message)
    return steps


def _one_trial(
    table: pa.Table, places: Positions, wanted: int | str | None
) -> tuple[pa.Table, Positions]:
    trials = converted(as_ids(filled(table, "trial", places), places.name), "text")
    known = trials.unique().to_pylist()
    if wanted is None:
        if len(known) == 1:
            return table, places
        message = f"has {len(known):,} trials: {listed(known)}. Set `trial` to one of them."
        raise InputError("bad_setting", places.name, message)
    name = str(wanted)
    if name not in known:
        name = str(as_ids(pa.array([name]), "trial")[0])  # `01` and `1.0` are read as 1.
    if name not in known:
        remedy = f"Set `trial` to one of {listed(known)}." if known else "It has no rows at all."
        raise InputError("bad_setting", places.name, f"has no spike in trial {wanted}. {remedy}")
    rows = pc.indices_nonzero(pc.equal(trials, name))
    return table.take(rows), places.among(rows.to_numpy())


def _on_the_grid(times: Floats, dt_s: float, places: Positions) -> Integers:
    """The nearest step to each time. A late time in float32 has few digits left for its step."""
    if not np.isfinite(times).all():
        row = int(np.isfinite(times).argmin())
        raise InputError("bad_value", places.at(row), f"has the time {times[row]}. Correct it.")
    with np.errstate(over="ignore", invalid="ignore"):
        exact = times / dt_s
        steps = np.rint(exact)
        precision = 2.0**-23 if fits(times, "float32") else 2.0**-51
        tolerance = np.minimum(GRID_TOLERANCE + np.abs(exact) * precision, _WIDEST_TOLERANCE)
        is_on = (np.abs(exact - steps) <= tolerance) & (np.abs(steps) <= 2**53)
    if not is_on.all():
        row = int(is_on.argmin())
        raise InputError(
            "bad_setting",
            places.at(row),
            f"has the time {times[row]:.12g}, which is {exact[row]:.12g} steps of {dt_s:g} s. "
            "Set `dt_s` to the simulation's step, and save the times in seconds, as float64.",
        )
    return steps.astype(np.int64)
