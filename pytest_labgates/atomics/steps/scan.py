"""The bound at every step of a run, with no kernel: where can order matter, and by how much?"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs.csr_graph import CsrGraph
from pytest_labgates.atomics.numerics.floats import FORMATS, Floats, Integers, finite, rounded
from pytest_labgates.atomics.steps.deliveries import Chunk, chunks, deliveries
from pytest_labgates.core.declaration.rules import Count

WORST_STEPS = 10
PROFILE_POINTS = 200
CURE = "Sum the signed integer counts, which is exact in every order, and scale afterwards"


@dataclass(frozen=True)
class StepBound:
    step: int
    """That of the spikes, or where edges have their own delays, of the arrival."""
    target: str
    """The target with the step's largest bound."""
    bound: float | None
    """Null if the sum can overflow."""


@dataclass(frozen=True)
class Profile:
    steps: list[int]
    """In each stretch of the run, the step with the largest bound."""
    bounds: list[float | None]
    """The bound at each of those steps."""


@dataclass(frozen=True)
class ScanEvidence:
    steps_scanned: Count
    """The steps at which a neuron fires."""
    order_sensitive_steps: Count
    """The steps at which the order of summation can change a sum."""
    first_order_sensitive_step: int | None
    """The earliest of them."""
    first_order_sensitive_target: str | None
    """A target whose sum is order-sensitive at that step."""
    worst_steps: list[StepBound]
    """The ten steps with the largest bounds."""
    profile: Profile
    """The bound over the run, for a picture."""


@dataclass(frozen=True)
class Scan:
    """For each step at which a neuron fires, a row of `rounding.STEP`."""

    graph: CsrGraph
    steps: Integers
    rows: NDArray[Any]

    @property
    def bounds(self) -> Floats:
        return np.asarray(self.rows["bound"])

    def worst_first(self) -> Integers:
        """Among equal bounds, as when every sum is exact, the most contended step is the worst."""
        return np.lexsort((-self.rows["collisions"], -self.bounds))

    def hardest(self) -> list[int]:
        """The step with the largest bound, the busiest, and the one with most collisions."""
        rows = [
            self.worst_first()[0],
            self.rows["terms"].argmax(),
            self.rows["collisions"].argmax(),
        ]
        return list(dict.fromkeys(self.steps[rows].tolist()))

    def at(self, row: int) -> StepBound:
        target = self.graph.edges.target_name(int(self.rows["target"][row]))
        return StepBound(int(self.steps[row]), target, finite(self.bounds[row]))

    def evidence(self) -> ScanEvidence:
        sensitive = np.flatnonzero(self.rows["sensitive_target"] >= 0)
        first_step = first_target = None
        if len(sensitive):
            first_step = int(self.steps[sensitive[0]])
            target = int(self.rows["sensitive_target"][sensitive[0]])
            first_target = self.graph.edges.target_name(target)
        stretches = np.array_split(np.arange(len(self.steps)), PROFILE_POINTS)
        peaks = [rows[self.bounds[rows].argmax()] for rows in stretches if len(rows)]
        return ScanEvidence(
            steps_scanned=len(self.steps),
            order_sensitive_steps=len(sensitive),
            first_order_sensitive_step=first_step,
            first_order_sensitive_target=first_target,
            worst_steps=[self.at(r) for r in self.worst_first()[:WORST_STEPS] if self.bounds[r]],
            profile=Profile(self.steps[peaks].tolist(), list(map(finite, self.bounds[peaks]))),
        )

    def table(self) -> pa.Table:
        targets = self.rows["target"]
        names = self.graph.edges.target_names(targets.clip(0)) if self.graph.indices.size else None
        return pa.table(
            {
                "step": self.steps,
                "bound": self.bounds,
                "target": pc.if_else(targets < 0, pa.scalar(None, pa.string()), names),
                "terms": self.rows["terms"],
                "collisions": self.rows["collisions"],
                "order_sensitive": self.rows["sensitive_target"] >= 0,
            }
        )


def scan_run(graph: CsrGraph) -> Scan:
    from pytest_labgates.atomics.numerics.rounding import STEP

    steps = np.unique(graph.schedule.steps)
    parts = [np.empty(0, STEP)]
    for chunk in chunks(graph, graph.schedule, steps):
        if graph.adds_plainly:
            terms = rounded(chunk.counts, graph.dtype, graph.scale)
            parts.append(_worst_of_additions(graph, chunk, terms))
        else:
            parts.append(_worst_of_reductions(graph, chunk))
    return Scan(graph, steps, np.concatenate(parts))


def counts_sum_exactly(graph: CsrGraph, steps: Integers) -> bool:
    """Whether, at these steps, the unscaled weights are integers whose sums never round."""
    return graph.adds_plainly and all(
        (chunk.counts == np.rint(chunk.counts)).all()
        and not _worst_of_additions(graph, chunk, chunk.counts)["bound"].any()
        for chunk in chunks(graph, graph.schedule, steps)
    )


def _worst_of_additions(graph: CsrGraph, chunk: Chunk, terms: Floats) -> NDArray[Any]:
    """A row for each step, from compiled code that keeps no sum longer than its step."""
    from pytest_labgates.atomics.numerics import rounding

    count, format_ = graph.edges.targets.count, FORMATS[graph.dtype]
    slots = np.full(count, rounding.NOBODY)
    table = np.empty(min(count, np.diff(chunk.offsets).max()), rounding.TALLY)
    columns = terms.reshape(len(terms), graph.edges.features).T
    found = np.empty((len(columns), len(chunk.steps)), rounding.STEP)
    for feature, (column, rows) in enumerate(zip(columns, found, strict=True)):
        column = np.ascontiguousarray(column)
        rounding.scan_steps(chunk.offsets, chunk.targets, column, format_, slots, table, rows)
        for key in ("target", "sensitive_target"):
            rows[key] = np.where(rows[key] < 0, rows[key], rows[key] * len(columns) + feature)
    worst: NDArray[Any] = np.take_along_axis(found, found["bound"].argmax(axis=0)[None], axis=0)[0]
    for key in ("sensitive_target", "terms", "collisions"):
        worst[key] = found[key].max(axis=0)
    return worst


def _worst_of_reductions(graph: CsrGraph, chunk: Chunk) -> NDArray[Any]:
    """The same rows with weights, a mean or a wider accumulator."""
    from pytest_labgates.atomics.numerics.rounding import NOBODY, STEP

    delivered = deliveries(graph, chunk)
    sums, row_of_sum = delivered.sums, chunk.steps.searchsorted(delivered.steps)
    rows = np.zeros(len(chunk.steps), STEP)
    rows["target"] = NOBODY
    rows["sensitive_target"] = NOBODY
    np.maximum.at(rows["bound"], row_of_sum, sums.bound)
    np.add.at(rows["terms"], row_of_sum, sums.terms)
    np.add.at(rows["collisions"], row_of_sum, np.maximum(sums.terms - 1, 0))
    is_worst = (sums.bound == rows["bound"][row_of_sum]) & (sums.bound > 0)
    for key, chosen in (("target", is_worst), ("sensitive_target", sums.order_sensitive)):
        np.maximum.at(rows[key], row_of_sum[chosen], delivered.targets[chosen])
    return rows
