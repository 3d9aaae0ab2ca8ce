"""Hold the summed input that a run recorded, steps × neurons, to the bound at every step."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.recordings import check_dtype
from pytest_labgates.atomics.numerics.floats import Floats, Integers
from pytest_labgates.atomics.steps.deliveries import Deliveries, chunks, deliveries
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.tensors import StoredTensor, read_tensor
from pytest_labgates.core.results import InputError

BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class WrongInput:
    """Steps are those of the arrival."""

    step: int
    neuron: int
    observed: float
    exact_sum: float
    bound: float
    terms: int


@dataclass
class Audit:
    """What the first `steps` rows of a recording hold."""

    steps: int
    sums: int = 0
    """How many inputs have a term."""
    outside: int = 0
    first_outside: WrongInput | None = None
    overflowing: int = 0
    zeros_would_fail: bool = False
    first_rounded: dict[int, int] = field(default_factory=dict)
    """For each watched neuron, the first step at which an order-sensitive input is not exact."""


@dataclass(frozen=True)
class _Block:
    """Some rows of a recording, with the sums that arrive in them."""

    first_step: int
    rows: NDArray[Any]
    delivered: Deliveries
    arrival_steps: Integers

    @functools.cached_property
    def cells(self) -> Integers:
        """The position of each sum in the flattened rows."""
        width: int = self.rows.shape[1]
        return (self.arrival_steps - self.first_step) * width + self.delivered.targets

    @functools.cached_property
    def error(self) -> Floats:
        return self.delivered.sums.error(self.rows.ravel()[self.cells])

    def wrong_cells(self) -> Integers:
        """Those outside their bound. Where nothing arrives, the bound is zero."""
        is_wrong = self.rows.ravel() != 0
        is_wrong[self.cells] = self.error > self.delivered.sums.bound
        return np.flatnonzero(is_wrong)

    def step_and_neuron(self, cell: int) -> tuple[int, int]:
        row, neuron = divmod(cell, self.rows.shape[1])
        return self.first_step + row, neuron

    def describe(self, cell: int) -> WrongInput:
        sums, own = self.delivered.sums, self.cells == cell
        return WrongInput(
            *self.step_and_neuron(cell),
            observed=float(self.rows.ravel()[cell]),
            exact_sum=float(sums.high[own].sum()),
            bound=float(sums.bound[own].sum()),
            terms=int(sums.terms[own].sum()),
        )


class RecordedInputs:
    """Row `t` holds what the spikes of step `t − delay` add up to, at each neuron."""

    def __init__(self, graph: CsrGraph, file: LabFile) -> None:
        self._graph, self.file = graph, file
        self._tensor = read_tensor(file, "other_inputs")
        values, neurons = self._tensor.values, graph.edges.targets.count
        if values.dtype.kind != "f" or values.shape[1:] != (neurons,):
            message = (
                f"holds {self._tensor.dtype} of shape {values.shape}. "
                f"Save floats, as steps × the graph's {neurons:,} neurons."
            )
            raise InputError("bad_recording", file.name, message)
        self.steps = len(values)

    def audit(self, steps: int, delay: int, watch: Integers) -> Audit:
        audit = Audit(steps)
        for block in self._blocks(steps, delay):
            sums, targets = block.delivered.sums, block.delivered.targets
            wrong = block.wrong_cells()
            if len(wrong) and audit.first_outside is None:
                audit.first_outside = block.describe(int(wrong[0]))
            audit.outside += len(wrong)
            audit.sums += int(np.count_nonzero(sums.terms))
            audit.overflowing += int(np.isinf(sums.bound).sum())
            audit.zeros_would_fail |= bool((np.abs(sums.high) > sums.bound).any())
            is_rounded = (block.error > 0) & (block.error <= sums.bound)
            rounded = np.flatnonzero(sums.order_sensitive & is_rounded)
            rounded = rounded[np.isin(targets[rounded], watch)]
            _, firsts = np.unique(targets[rounded], return_index=True)
            for at in rounded[firsts]:
                audit.first_rounded.setdefault(int(targets[at]), int(block.arrival_steps[at]))
        return audit

    def wrong_inputs(self, steps: int, delay: int) -> Iterator[tuple[int, int]]:
        """The step and the neuron of each input outside its bound, earliest first."""
        for block in self._blocks(steps, delay):
            yield from map(block.step_and_neuron, block.wrong_cells().tolist())

    def _blocks(self, steps: int, delay: int) -> Iterator[_Block]:
        """Blocks of rows that cover every step, with or without a spike."""
        graph = self._graph
        block_steps = max(BLOCK_VALUES // max(graph.edges.targets.count, 1), 1)
        for chunk in chunks(graph, np.arange(steps) - delay, block_steps):
            first, last = int(chunk.steps[0]) + delay, int(chunk.steps[-1]) + delay
            rows = np.ascontiguousarray(self._mapped_again().values[first : last + 1])
            part = f"in steps {first} to {last}"
            check_dtype(rows, self._tensor.dtype, graph.settings.dtype, self.file.name, part)
            delivered = deliveries(graph, chunk)
            yield _Block(first, rows, delivered, delivered.steps + delay)

    def _mapped_again(self) -> StoredTensor:
        """A map of its own for each block, since pages stay in memory as long as their map does."""
        is_mapped = self._tensor.dtype != "bfloat16"
        return read_tensor(self.file, "other_inputs") if is_mapped else self._tensor
