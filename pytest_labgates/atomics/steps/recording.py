"""What a run recorded of each neuron at each step, and whether its inputs lie within the bound."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs.arrays import check_dtype
from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.positions import spelled
from pytest_labgates.atomics.inputs.spikes import Parting, Spikes
from pytest_labgates.atomics.numerics.floats import Floats, Integers
from pytest_labgates.atomics.numerics.scatter import Sums
from pytest_labgates.atomics.steps.scan import chunks, deliveries
from pytest_labgates.core.findings import FindingTable
from pytest_labgates.core.reading.tensors import read_tensor
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import counted, listed

BLOCK_VALUES = 2**22


class Recording:
    """The file that a setting names, of steps × neurons. It is read a few steps at a time."""

    def __init__(self, graph: CsrGraph, role: str) -> None:
        self._graph, self._role = graph, role
        self._file = graph.lab.file(getattr(graph.settings, role))
        self._tensor, neurons = read_tensor(self._file, role), graph.edges.targets.count
        self.name, self.dtype, values = self._file.name, self._tensor.dtype, self._tensor.values
        if values.dtype.kind != "f" or values.shape[1:] != (neurons,):
            message = (
                f"holds {self.dtype} of shape {values.shape}. "
                f"Save floats, as steps × the graph's {neurons:,} neurons."
            )
            raise InputError("bad_value", self.name, message)
        self.steps, self.block_steps = len(values), max(BLOCK_VALUES // max(neurons, 1), 1)

    def rows(self, first: int, last: int) -> NDArray[Any]:
        """A map of its own each time, since pages stay in memory as long as their map does."""
        is_mapped = self.dtype != "bfloat16"
        tensor = read_tensor(self._file, self._role) if is_mapped else self._tensor
        return tensor.values[first : last + 1]

    def columns(self, neurons: Integers, last: int) -> Floats:
        """These neurons from step 0 to `last`."""
        firsts = range(0, last + 1, self.block_steps)
        blocks = [self.rows(at, min(at + self.block_steps - 1, last))[:, neurons] for at in firsts]
        return np.concatenate(blocks, dtype=np.float64)


class Inputs(Recording):
    """A run's recorded inputs, each held to the bound of what that run's own spikes deliver."""

    def __init__(self, graph: CsrGraph, role: str, spikes: Spikes, parting: Parting | None) -> None:
        super().__init__(graph, role)
        self.faults = FindingTable()
        self.shows_unrecorded_spike = False
        """Whether they show spikes at the first difference which the run's table lacks."""
        self.colliding = self.weak = self.overflowing = 0
        """The sums where terms meet, where a lost update would pass, and with no bound."""
        for sums, steps, neurons, first in self._blocks(spikes, graph.lag, self.steps):
            collides = sums.terms > 1
            self.colliding += int(collides.sum())
            self.weak += int((collides & (sums.magnitude <= sums.terms * sums.bound)).sum())
            self.overflowing += int(np.isinf(sums.bound).sum())
            if not first:
                continue
            names = graph.edges.target_names(neurons)
            where = spelled(f"{self.name} step ", steps, " neuron ", names)
            if not self.faults:
                message = f"{first} {self._cause(spikes, parting, steps[0])}"
                self.faults.add("outside_bound", where[:1], message, group=self.name)
                where = where[1:]
            self.faults.add("outside_bound", where, "is outside its bound.", group=self.name)

    def _blocks(
        self, spikes: Spikes, lag: int, steps: int
    ) -> Iterator[tuple[Sums, Integers, Integers, str]]:
        """For each block of the first `steps` rows: the sums that arrive, the steps and neurons
        of the inputs that are outside their bound, and what to say of the first of those."""
        graph, schedule = self._graph, self._graph.scheduled(spikes)
        for chunk in chunks(graph, schedule, np.arange(steps) - lag, self.block_steps):
            start, delivered = int(chunk.steps[0]) + lag, deliveries(graph, chunk)
            rows, sums = self.rows(start, int(chunk.steps[-1]) + lag), delivered.sums
            check_dtype([rows], self.dtype, graph.dtype, self.name)
            cells = (delivered.steps + lag - start) * rows.shape[1] + delivered.targets
            values, first = rows.ravel(), ""
            is_wrong = values != 0  # Where nothing arrives, the bound is zero.
            is_wrong[cells] = sums.error(values[cells]) > sums.bound
            if len(wrong := np.flatnonzero(is_wrong)):
                own = cells == wrong[0]
                first = (
                    f"is {values[wrong[0]]:.9g}, where the exact sum of "
                    f"{counted(int(sums.terms[own].sum()), 'term')} is "
                    f"{sums.high[own].sum():.9g} ± {sums.bound[own].sum():.2g}."
                )
            yield sums, start + wrong // rows.shape[1], wrong % rows.shape[1], first

    def _fit(self, spikes: Spikes, lag: int, steps: int) -> bool:
        return not any(first for *_, first in self._blocks(spikes, lag, steps))

    def _cause(self, spikes: Spikes, parting: Parting | None, step: int) -> str:
        """Try the usual slips on the first wrong input, which is at `step`."""
        graph = self._graph
        for lag in sorted({0, graph.lag - 1, graph.lag + 1} - {graph.lag}):
            if self._fit(spikes, lag, self.steps):
                shift = f"shift the rows by {counted(abs(lag - graph.lag), 'step')}"
                if graph.edges.delays is not None or lag < 0:
                    return f"Every input fits another step: {shift}."
                return f"Every input fits `delay: {lag}`. Set that, or {shift}."
        if parting is not None:
            lacking = np.setdiff1d(parting.neurons, spikes.at(parting.step))
            steps = np.append(spikes.steps, np.full(len(lacking), parting.step))
            if self._fit(Spikes.of(steps, np.append(spikes.neurons, lacking)), graph.lag, step + 1):
                self.shows_unrecorded_spike = True
                names = listed(graph.edges.target_names(lacking).to_pylist(), 3)
                return (
                    f"It fits a spike of {names} at step {parting.step}, which the run's table "
                    "lacks: mend the recorder."
                )
        return (
            "No order of summation or nearby delay explains that: look for a race, or a lost or "
            "doubled update, if the file holds the synaptic input alone."
        )
