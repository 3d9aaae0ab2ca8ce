"""What a run recorded of each neuron at each step, and whether its inputs lie within the bound."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.inputs.in_memory import check_dtype
from pytest_labgates.atomics.inputs.positions import spelled
from pytest_labgates.atomics.inputs.spikes import Spikes
from pytest_labgates.atomics.numerics.floats import Floats, Integers
from pytest_labgates.atomics.steps.parting import Parting
from pytest_labgates.atomics.steps.scan import Deliveries, chunks, deliveries
from pytest_labgates.core.findings import FindingTable
from pytest_labgates.core.reading.tensors import read_tensor
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import counted, listed

BLOCK_VALUES = 2**22


class Recording:
    """The file that a setting names, of steps × neurons. It is read a few steps at a time."""

    def __init__(self, graph: CsrGraph, role: str) -> None:
        self._role, self._file = role, graph.lab.file(getattr(graph.settings, role))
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

    def columns(self, neurons: Integers, last: int) -> Iterator[Floats]:
        """These neurons from step 0 to `last`, in blocks."""
        for first in range(0, last + 1, self.block_steps):
            rows = self.rows(first, min(first + self.block_steps - 1, last))
            yield rows[:, neurons].astype(np.float64)


@dataclass
class Audit:
    """What a run's recorded inputs hold, against that run's own spikes."""

    recording: Recording
    faults: FindingTable = field(default_factory=FindingTable)
    unrecorded: bool = False
    """Whether they show spikes at the first difference which the run's table lacks."""
    colliding: int = 0
    weak: int = 0
    """Those of the colliding sums at which a typical lost update would pass."""
    overflowing: int = 0


@dataclass(frozen=True)
class _Block:
    """Some rows of a recording, with the sums that arrive in them."""

    first_step: int
    rows: NDArray[Any]
    delivered: Deliveries
    cells: Integers
    """The position of each sum in the flattened rows."""

    @cached_property
    def wrong(self) -> Integers:
        """The cells outside their bound. Where nothing arrives, the bound is zero."""
        values, sums = self.rows.ravel(), self.delivered.sums
        is_wrong = values != 0
        is_wrong[self.cells] = sums.error(values[self.cells]) > sums.bound
        return np.flatnonzero(is_wrong)


def audit_inputs(
    graph: CsrGraph, recording: Recording, spikes: Spikes, parting: Parting | None
) -> Audit:
    audit = Audit(recording)
    for block in _blocks(graph, recording, spikes, graph.lag, recording.steps):
        sums = block.delivered.sums
        audit.colliding += int((sums.terms > 1).sum())
        audit.weak += int(((sums.terms > 1) & (sums.magnitude <= sums.terms * sums.bound)).sum())
        audit.overflowing += int(np.isinf(sums.bound).sum())
        if not len(block.wrong):
            continue
        rows, neurons = np.divmod(block.wrong, block.rows.shape[1])
        steps, names = block.first_step + rows, graph.edges.target_names(neurons)
        where = spelled(f"{recording.name} step ", steps, " neuron ", names)
        if not audit.faults:
            own = block.cells == block.wrong[0]
            message = (
                f"is {block.rows.ravel()[block.wrong[0]]:.9g}, where the exact sum of "
                f"{counted(int(sums.terms[own].sum()), 'term')} is {sums.high[own].sum():.9g} ± "
                f"{sums.bound[own].sum():.2g}. {_cause(graph, audit, spikes, parting, steps[0])}"
            )
            first = Finding("outside_bound", str(where[0]), message, group=recording.name)
            audit.faults.extend([first])
            where = where[1:]
        message = "is outside its rounding bound."
        audit.faults.add("outside_bound", where, message, group=recording.name)
    return audit


def _cause(
    graph: CsrGraph, audit: Audit, spikes: Spikes, parting: Parting | None, step: int
) -> str:
    """Try the usual slips on the first wrong input, which is at `step`."""
    recording = audit.recording

    def fit(spikes: Spikes, lag: int, steps: int) -> bool:
        return not any(len(block.wrong) for block in _blocks(graph, recording, spikes, lag, steps))

    for lag in sorted({0, graph.lag - 1, graph.lag + 1} - {graph.lag}):
        if fit(spikes, lag, recording.steps):
            shift = f"shift the rows by {counted(abs(lag - graph.lag), 'step')}"
            if graph.edges.delays is not None or lag < 0:
                return f"Every input fits another step: {shift}."
            return f"Every input fits `delay: {lag}`. Set that, or {shift}."
    if parting is not None:
        lacking = np.setdiff1d(parting.neurons, spikes.at(parting.step))
        steps = np.append(spikes.steps, np.full(len(lacking), parting.step))
        if fit(Spikes.of(steps, np.append(spikes.neurons, lacking)), graph.lag, step + 1):
            audit.unrecorded = True
            names = listed(graph.edges.target_names(lacking).to_pylist(), 3)
            return (
                f"It fits a spike of {names} at step {parting.step}, which the run's table lacks: "
                "mend the recorder."
            )
    return (
        "No order of summation or nearby delay explains that: look for a race, or a lost or "
        "doubled update, if the file holds the synaptic input alone."
    )


def _blocks(
    graph: CsrGraph, recording: Recording, spikes: Spikes, lag: int, steps: int
) -> Iterator[_Block]:
    """Blocks that cover the first `steps` rows, with or without a spike."""
    schedule = graph.scheduled(spikes)
    for chunk in chunks(graph, schedule, np.arange(steps) - lag, recording.block_steps):
        first, last = int(chunk.steps[0]) + lag, int(chunk.steps[-1]) + lag
        rows = np.ascontiguousarray(recording.rows(first, last))
        part = f"in steps {first} to {last}"
        check_dtype(rows, recording.dtype, graph.dtype, recording.name, part)
        delivered = deliveries(graph, chunk)
        cells = (delivered.steps + lag - first) * rows.shape[1] + delivered.targets
        yield _Block(first, rows, delivered, cells)
