"""Which neurons fire at which step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.faults import filled, read_rows
from pytest_labgates.atomics.floats import Integers
from pytest_labgates.atomics.names import UNKNOWN, Names, as_ids
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import Finding

NEURON_COLUMNS = ("neuron_idx", "neuron", "neuron_id")


@dataclass(frozen=True)
class Spikes:
    """Sorted by step. The spikes of one step keep the order of their file."""

    steps: Integers
    neurons: Integers

    @classmethod
    def all_at_once(cls, neuron_count: int) -> Spikes:
        return cls(np.zeros(neuron_count, np.int64), np.arange(neuron_count))

    def at(self, step: int) -> Integers:
        """The neurons that fire at `step`."""
        return self.neurons[self.steps.searchsorted(step) : self.steps.searchsorted(step, "right")]


def read_spikes(
    file: LabFile, renamed: Mapping[str, str], names: Names
) -> tuple[Spikes, list[Finding]]:
    sources = (renamed["neuron_idx"],) if "neuron_idx" in renamed else NEURON_COLUMNS
    columns = [
        Column("step", "int", (renamed.get("step", "step"),)),
        Column("neuron", "any", sources),
    ]
    table, places = read_rows(file, columns)
    steps, ids = filled(table, "step", places).to_numpy(), filled(table, "neuron", places)
    textual = names.ids is not None and names.ids.type == "string"
    neurons = names.positions(ids if textual else as_ids(ids, file.name))
    faults = places.faults(
        "unknown_neuron",
        np.flatnonzero(neurons == UNKNOWN),
        lambda row: (
            f"fires {ids[row].as_py()!r}, which is none of the graph's {names.count:,} neurons. "
            "Use the events that were recorded on this graph, and name neurons as it does."
        ),
    )
    order = np.lexsort((neurons, steps))
    repeats = order[1:][(np.diff(steps[order]) == 0) & (np.diff(neurons[order]) == 0)]
    faults += places.faults(
        "duplicate_spike",
        np.sort(repeats[neurons[repeats] != UNKNOWN]),
        lambda row: f"fires neuron {ids[row]} a second time at step {steps[row]}. Remove one.",
    )
    order = np.argsort(steps, kind="stable")
    return Spikes(steps[order], neurons[order]), faults
