"""Compare two runs of a simulation, and decide which differing neurons rounding explains."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.spikes import Spikes
from pytest_labgates.atomics.steps.parting import History, Parting, first_difference, histories
from pytest_labgates.atomics.steps.recorded_inputs import Audit, RecordedInputs
from pytest_labgates.core.results import InputError

Verdict = Literal["explained", "may_be_rounding", "not_rounding"]

ASSUMPTIONS = (
    "This assumes that both runs had the same neuron update, inputs and noise, and that each "
    "step's spikes were summed from zero before they reached a neuron."
)


@dataclass(frozen=True)
class Comparison:
    graph: CsrGraph
    other: Spikes
    parting: Parting | None
    histories: Sequence[History]
    inputs: RecordedInputs | None
    audit: Audit | None

    @property
    def delay(self) -> int:
        return self.graph.settings.delay or 0

    @property
    def other_name(self) -> str:
        return self.graph.lab.name(self.graph.settings.other_events or "")

    @property
    def shared_spikes(self) -> int:
        steps = self.graph.spikes.steps
        return int(steps.searchsorted(self.parting.step)) if self.parting else len(steps)

    @property
    def steps_needed(self) -> int:
        """The rows of `other_inputs` that can have led to the difference."""
        return _steps_needed(self.parting, self.delay) if self.parting else 0

    @property
    def explains_a_neuron(self) -> bool:
        return any(self.verdict(history) == "explained" for history in self.histories)

    @cached_property
    def later_differences(self) -> int:
        """The spikes after the first differing step that only one run has."""
        if self.parting is None:
            return 0
        runs = (self.graph.spikes, self.other)
        spikes = np.concatenate([np.column_stack([run.steps, run.neurons]) for run in runs])
        later = spikes[spikes[:, 0] > self.parting.step]
        _, runs_with_spike = np.unique(later, axis=0, return_counts=True)
        return int(np.count_nonzero(runs_with_spike == 1))

    def fires_in_first(self, neuron: int) -> bool:
        return neuron in self._firing_in_first

    @cached_property
    def _firing_in_first(self) -> set[int]:
        return set(self.graph.spikes.at(self.parting.step).tolist()) if self.parting else set()

    def verdict(self, history: History) -> Verdict:
        """Both runs delivered the same terms, so only an order-sensitive sum can have differed."""
        if history.sensitive_sums == 0:
            return "not_rounding"
        if self.audit is not None and history.neuron in self.audit.first_rounded:
            return "explained"
        return "may_be_rounding"


def compare(graph: CsrGraph) -> Comparison:
    settings, other = graph.settings, graph.other_spikes
    if other is None:
        raise ValueError("A divergence needs the setting `other_events`.")
    graph.require_valid()
    if not graph.is_recurrent:
        message = (
            f"has {graph.edges.sources.count:,} sources and {graph.edges.targets.count:,} targets. "
            "To compare two runs, give the square matrix of the whole network."
        )
        raise InputError("bad_format", graph.name, message)
    parting, delay = first_difference(graph), settings.delay or 0
    inputs = audit = None
    if settings.other_inputs:
        inputs = RecordedInputs(graph, graph.lab.file(settings.other_inputs))
        if parting is None:
            audit = inputs.audit(inputs.steps, delay, np.zeros(0, np.int64))
        else:
            steps = min(_steps_needed(parting, delay), inputs.steps)
            audit = inputs.audit(steps, delay, parting.neurons)
    found = histories(graph, parting) if parting else []
    return Comparison(graph, other, parting, found, inputs, audit)


def _steps_needed(parting: Parting, delay: int) -> int:
    return max(parting.last_cause + delay + 1, 0)
