"""The spikes of two runs around their first difference, few enough to draw."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.spikes import Spikes
from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.atomics.steps.parting import Parting
from pytest_labgates.core.capping import LIST_CAP

STEPS_AROUND = 20


@dataclass(frozen=True)
class Dots:
    steps: list[int]
    """The step of each spike."""
    neurons: list[int]
    """The position of its neuron."""


@dataclass(frozen=True)
class Raster:
    """Up to 100 spikes of each kind, the nearest in time to the first difference."""

    both: Dots
    """The spikes that both runs have."""
    events: Dots
    """Those of the first run alone."""
    other_events: Dots
    """Those of the second run alone."""


def raster(graph: CsrGraph, other: Spikes, parting: Parting) -> Raster:
    count = graph.edges.sources.count

    def keys(spikes: Spikes) -> Integers:
        """Each nearby spike as one number, from its distance in steps and its neuron."""
        near = np.abs(spikes.steps - parting.step) <= STEPS_AROUND
        return (spikes.steps[near] - parting.step) * count + spikes.neurons[near]

    def dots(chosen: Integers) -> Dots:
        offsets, neurons = np.divmod(chosen, count)
        nearest = np.sort(np.argsort(np.abs(offsets), kind="stable")[:LIST_CAP])
        return Dots((offsets[nearest] + parting.step).tolist(), neurons[nearest].tolist())

    first, second = keys(graph.spikes), keys(other)
    return Raster(
        both=dots(np.intersect1d(first, second)),
        events=dots(np.setdiff1d(first, second)),
        other_events=dots(np.setdiff1d(second, first)),
    )
