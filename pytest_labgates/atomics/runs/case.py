"""One scatter with its runs, and which of its targets are wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from pytest_labgates.atomics.numerics.floats import FORMATS, Floats, Integers, Mask
from pytest_labgates.atomics.numerics.scatter import Scatter, Sums
from pytest_labgates.atomics.runs.kernels import KernelRuns
from pytest_labgates.atomics.runs.outputs import Outputs

WORST_TARGETS = 50


@dataclass(frozen=True, kw_only=True)
class Naming:
    """What findings call the parts of a case."""

    targets: Callable[[Integers], pa.Array]
    source: str
    """The kernel or the recording."""
    input: str
    """What to blame if the evidence is thin."""
    step: int | None = None
    edges: Integers | None = None
    """Each edge's position in its file."""

    def target(self, target: int) -> str:
        return str(self.targets(np.array([target]))[0])

    def at_step(self, where: str) -> str:
        return where if self.step is None else f"{where} step {self.step}"


@dataclass(frozen=True)
class Case:
    """Masks are by target. A recording has no `kernel`, and only runs in the `given` order."""

    scatter: Scatter
    sums: Sums
    given: Outputs
    naming: Naming
    require_deterministic: bool = False
    kernel: KernelRuns | None = None

    @cached_property
    def start(self) -> Floats:
        start = self.scatter.start
        return np.zeros(self.scatter.size) if start is None else start.ravel()

    @cached_property
    def updates(self) -> Integers:
        """The terms that are not zero. An initial value is no update."""
        return self.sums.terms - (self.start != 0) if self.scatter.adds else self.scatter.writes

    @property
    def colliding(self) -> Mask:
        """Where updates meet. A probe gives a value even to those that are zero."""
        return (self.scatter.writes if self.kernel else self.updates) > 1

    @cached_property
    def typical(self) -> Floats:
        """The mean size of a target's updates."""
        shares = self.scatter.writes + 1 if self.scatter.reduce == "mean" else 1
        return (self.sums.magnitude - np.abs(self.start) / shares) / np.maximum(self.updates, 1)

    @property
    def all_runs(self) -> Outputs:
        return self.kernel.all_runs if self.kernel else self.given

    @cached_property
    def _errors(self) -> Floats:
        return np.stack([self.sums.error(end) for end in self.all_runs.ends])

    @cached_property
    def error(self) -> Floats:
        """The distance of a target's farthest output from its exact result."""
        return np.asarray(self._errors.max(axis=0))

    def farthest(self, targets: Integers) -> tuple[Floats, Integers]:
        """That output of each of these targets, and the first run that gave it."""
        at = self._errors[:, targets].argmax(axis=0), targets
        return self.all_runs.ends[at], self.all_runs.first_runs[at].astype(np.int64)

    @cached_property
    def outside(self) -> Mask:
        return self.error > self.sums.bound

    @cached_property
    def ranked(self) -> Integers:
        """The worst targets: all outside the bound by error, then a few by the share they use."""
        error, bound = self.error, self.sums.bound
        outside = np.flatnonzero(self.outside)
        inside = np.flatnonzero(~self.outside & (bound > 0) & ~self.overflows)
        by_error = np.argsort(-error[outside], kind="stable")
        by_share = np.argsort(-error[inside] / bound[inside], kind="stable")
        return np.concatenate([outside[by_error], inside[by_share[:WORST_TARGETS]]])

    @property
    def miscounted(self) -> Mask:
        return self.kernel.probed.wrong if self.kernel else np.zeros_like(self.outside)

    @property
    def compared(self) -> Outputs:
        """The runs that `require_deterministic` holds against each other."""
        return self.kernel.reordered if self.kernel and self.kernel.reordered else self.given

    @property
    def nondeterministic(self) -> Mask:
        return self.compared.varies & self.require_deterministic

    @property
    def overflows(self) -> Mask:
        return np.isinf(self.sums.bound)

    @cached_property
    def blind(self) -> Mask:
        """Where a kernel's updates are not all probed, or a recording could have lost them all."""
        bound = self.sums.bound
        if self.kernel:
            hides = ~self.kernel.probed.covered & (bound >= self.typical)
        else:
            format_, reach = FORMATS[self.scatter.dtype], self.sums.reach
            hides = (bound >= reach) & (reach >= format_.underflow / format_.unit)
        return hides & (self.updates > 0) & (bound > 0) & ~self.overflows & ~self.outside

    @cached_property
    def sound(self) -> Mask:
        wrong = self.outside | self.miscounted | self.nondeterministic
        return ~(wrong | self.overflows | self.blind)
