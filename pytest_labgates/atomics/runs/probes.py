"""Run a kernel on values of our own: small integers whose sums are exact, and sums that round.

A lost, repeated, stale or swapped update shows in an exact sum, whatever the precision.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.numerics.floats import FORMATS, Floats, Integers, Mask
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.atomics.runs.outputs import Outputs

Run = Callable[[Scatter, int], Outputs]
"""Runs the kernel so many times on a scatter."""

MOST_ROUNDS = 4096
MANY_ROUNDS = 100
"""From here on, one pass over the edges does: two edges are rarely in the same round."""
FEWEST_PASSES, MOST_PASSES = 3, 8


@dataclass(frozen=True)
class WrongUpdate:
    """What one edge, alone, does to a target. With no `edge`, the kernel's start is wrong."""

    edge: int | None
    target: int
    observed: float
    expected: float


@dataclass(frozen=True)
class Probed:
    rounds: int
    wrong: Mask
    """The targets that a probe put off their exact result."""
    covered: Mask
    """The targets at which every update was put to the test."""
    update: WrongUpdate | None
    """A fault of the first wrong probe, unless it came and went."""


def probe(run: Run, scatter: Scatter, runs: int) -> Probed:
    """In each round a few edges of every target have a value, and the others are zero."""
    largest, at_once = _sizes(scatter)
    writes = scatter.writes
    rounds = int(np.clip(math.ceil(writes.max(initial=0) / at_once), 1, MOST_ROUNDS))
    passes = int(np.clip(runs // rounds, FEWEST_PASSES, MOST_PASSES)) if rounds < MANY_ROUNDS else 1
    smallest_change = 1 / np.maximum(writes, 1) if scatter.reduce == "mean" else 1
    wrong, covered = np.zeros(scatter.size, np.bool_), writes <= rounds * at_once
    random, update = np.random.default_rng(0), None
    for _ in range(passes):
        whole, turns = _integers(scatter, largest, random), _ranks(scatter, random) // at_once
        for turn in range(rounds):
            edges = np.flatnonzero((turns == turn) | ~scatter.kept)
            part = _only(whole, edges)
            sums = exact_sums(part)
            off = run(part, math.ceil(runs / (passes * rounds))).outside(sums)
            if off.any() and not wrong.any():
                update = _wrong_update(run, whole, edges, int(off.argmax()))
            wrong |= off
            covered &= 2 * sums.bound < smallest_change
    if not scatter.adds and not wrong.any() and (scatter.terms * whole.values < 0).any():
        # Some of the user's values would lose to the zero in `out`, and no probe's did so far.
        negated = dataclasses.replace(whole, values=-whole.values)
        sums, outputs = exact_sums(negated), run(negated, 1)
        if (wrong := outputs.outside(sums)).any():
            target = int(wrong.argmax())
            update = WrongUpdate(None, target, outputs.ends[1, target], sums.high[target])
    return Probed(passes * rounds, wrong, covered, update)


def reorderable(scatter: Scatter) -> Iterator[Scatter]:
    """Values whose sums depend on their order, even if a wide sum is stored in a narrow type."""
    random = np.random.default_rng(0)
    values = random.normal(size=scatter.values.shape) / 16
    weights = None if scatter.weights is None else np.ones_like(scatter.weights)
    yield dataclasses.replace(scatter, values=values, weights=weights)
    ranks, cancelling = _ranks(scatter, random), values.copy()
    cancelling[ranks == 0], cancelling[ranks == 1] = 2.0**14, -(2.0**14)
    yield dataclasses.replace(scatter, values=cancelling, weights=weights)


def _sizes(scatter: Scatter) -> tuple[int, int]:
    """The largest term, and how many of them a target can take with no doubt about its result."""
    room = 2 ** FORMATS[scatter.dtype].precision
    if scatter.reduce == "sum":
        return 8, room // 8
    if scatter.reduce == "mean":
        # A kernel may divide each term first, and so round each.
        few = math.isqrt(2 ** (FORMATS[scatter.sum_dtype].precision - 4) + 4) - 2
        return 4, min(few, room // 32)
    return 64, 1  # Each edge has to win once.


def _integers(scatter: Scatter, largest: int, random: np.random.Generator) -> Scatter:
    shape, weights = scatter.values.shape, None
    if scatter.weights is not None:
        weights = random.choice([1.0, 2.0], scatter.weights.shape)
        largest //= 2
    signs = {"max": [1.0], "min": [-1.0]}.get(scatter.reduce, [1.0, -1.0])
    values = random.integers(1, largest + 1, shape) * random.choice(signs, shape)
    return dataclasses.replace(scatter, values=values, weights=weights)


def _ranks(scatter: Scatter, random: np.random.Generator) -> Integers:
    """The edges of each row, numbered from 0 in a random order."""
    rows = np.where(scatter.kept, scatter.index, -1)
    order = np.lexsort((random.random(len(rows)), rows))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(rows)) - rows[order].searchsorted(rows[order])
    return ranks


def _only(scatter: Scatter, edges: Integers) -> Scatter:
    values: Floats = np.zeros_like(scatter.values)
    values[edges] = scatter.values[edges]
    return dataclasses.replace(scatter, values=values)


def _wrong_update(run: Run, whole: Scatter, edges: Integers, target: int) -> WrongUpdate | None:
    """Halve the edges until one is left that puts the target off by itself."""

    def fault(few: Integers) -> WrongUpdate | None:
        part = _only(whole, few)
        sums, outputs = exact_sums(part), run(part, 1)
        if not outputs.outside(sums)[target]:
            return None
        edge = int(few[0]) if len(few) else None
        return WrongUpdate(edge, target, outputs.ends[1, target], sums.high[target])

    if on_zeros := fault(edges[:0]):
        return on_zeros
    is_own = (whole.index[edges] == target // whole.features) & whole.kept[edges]
    halves = [edges[is_own], edges[~is_own]]
    while found := next(((half, wrong) for half in halves if (wrong := fault(half))), None):
        edges, update = found
        if len(edges) <= 1:
            return update
        halves = np.array_split(edges, 2)
    return None
