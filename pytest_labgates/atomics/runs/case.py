"""One scatter with its runs: which targets are wrong, and at which a fault could hide."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_labgates.atomics.numerics.floats import FORMATS, Integers, Mask
from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.atomics.numerics.sums import Sums
from pytest_labgates.atomics.runs.outputs import Farthest, Observations, farthest

WORST_TARGETS = 50


@dataclass(frozen=True, kw_only=True)
class Naming:
    """What findings call the parts of a case."""

    target: Callable[[int], str]
    source: str
    """The kernel or the recording."""
    input: str
    """What to blame if the evidence is thin."""
    step: int | None = None

    def at_step(self, where: str) -> str:
        return where if self.step is None else f"{where} step {self.step}"


@dataclass(frozen=True)
class Case:
    """Masks are by target, and leave out the targets that are `waived`."""

    scatter: Scatter
    sums: Sums
    seen: Observations
    naming: Naming
    require_deterministic: bool = False
    waived: Mask | None = None

    def without(self, waived: Mask) -> Case:
        return dataclasses.replace(self, waived=waived)

    @cached_property
    def kept(self) -> Mask:
        return np.ones(self.scatter.size, np.bool_) if self.waived is None else ~self.waived

    @cached_property
    def writes(self) -> Integers:
        return self.scatter.writes() * self.kept

    @property
    def written(self) -> Mask:
        return (self.sums.terms > 0) & self.kept

    @property
    def colliding(self) -> Mask:
        """Where two updates that are not zero meet. An initial value is no update."""
        start = self.scatter.start
        updates = self.sums.terms if start is None else self.sums.terms - (start.ravel() != 0)
        return (updates > 1) & self.kept

    @cached_property
    def farthest(self) -> Farthest:
        return farthest(self.sums.error, self.seen.given, self.seen.shuffled)

    @cached_property
    def outside(self) -> Mask:
        return (self.farthest.error > self.sums.bound) & self.kept

    @cached_property
    def ranked(self) -> Integers:
        """Targets outside the bound by their error, then a few more by the share that they use."""
        error, bound = self.farthest.error, self.sums.bound
        outside = np.flatnonzero(self.outside)
        inside = np.flatnonzero(self.kept & ~self.outside & (bound > 0) & ~self.overflows)
        by_error = np.argsort(-error[outside], kind="stable")
        by_share = np.argsort(-error[inside] / bound[inside], kind="stable")
        return np.concatenate([outside[by_error], inside[by_share[:WORST_TARGETS]]])

    @cached_property
    def countable(self) -> Mask:
        """Where runs on ones must be exact: up to 2**p, whole numbers add up in any order."""
        is_exact: Mask = self.writes <= 2 ** FORMATS[self.scatter.dtype].precision
        return is_exact & self.kept & (self.seen.ones is not None)

    @cached_property
    def counts(self) -> Farthest:
        """Of the runs on ones, if there are any."""
        writes = self.writes
        return farthest(lambda values: np.abs(values - writes), self.seen.ones)

    @property
    def miscounted(self) -> Mask:
        if self.seen.ones is None:
            return np.zeros_like(self.kept)
        return self.countable & (self.counts.error > 0)

    @property
    def varying(self) -> Mask:
        return self.seen.given.varies & self.kept

    @property
    def overflows(self) -> Mask:
        return np.isinf(self.sums.bound) & self.kept

    @property
    def unseen(self) -> Mask:
        """Where one lost update could hide."""
        return self.written & ~self.sums.lost_update_shows & ~self.countable

    @property
    def blind(self) -> Mask:
        """Where the loss of every update could hide, unless the sum is all but zero anyway."""
        format_, reach = FORMATS[self.scatter.dtype], self.sums.reach
        underflows = reach < format_.underflow / format_.unit
        return self.unseen & (self.sums.bound >= reach) & ~self.overflows & ~underflows

    @cached_property
    def wrong_output_that_passes(self) -> str | None:
        """`all-zero` or `initial`, if that output is wrong and would pass all the same."""
        if (self.countable & self.written).any():
            return None
        start, judged = self.scatter.start, self.kept & ~self.overflows
        outputs = {"all-zero": np.zeros(1)}
        if start is not None:
            outputs["initial"] = start.ravel()
        for name, output in outputs.items():
            error = self.sums.error(output)[judged]
            if error.any() and (error <= self.sums.bound[judged]).all():
                return name
        return None
