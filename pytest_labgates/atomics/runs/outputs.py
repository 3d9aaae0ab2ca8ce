"""What runs of a scatter gave: each target's extremes, which is all that a bound needs of them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.numerics.floats import Floats, Integers, Mask
from pytest_labgates.atomics.numerics.scatter import Sums


@dataclass(frozen=True)
class Extreme:
    """A value for each target, and the first run that gave it."""

    values: Floats
    runs: NDArray[np.int32]


@dataclass(frozen=True)
class Outputs:
    """Runs, in memory that does not grow with their number. Any non-finite value counts as +inf."""

    runs: int
    lowest: Extreme
    highest: Extreme

    @property
    def varies(self) -> Mask:
        return self.highest.values > self.lowest.values

    @property
    def widest_range(self) -> float:
        with np.errstate(over="ignore"):
            ranges = self.highest.values[self.varies] - self.lowest.values[self.varies]
        return float(ranges.max(initial=0))


def collect(runs: Iterable[NDArray[Any]], size: int) -> Outputs:
    lowest = Extreme(np.full(size, np.inf), np.zeros(size, np.int32))
    highest = Extreme(np.full(size, -np.inf), np.zeros(size, np.int32))
    run = -1
    for run, output in enumerate(runs):
        flat = output.reshape(size)
        moved = np.flatnonzero(~((flat >= lowest.values) & (flat <= highest.values)))
        values = np.where(np.isfinite(flat[moved]), flat[moved], np.inf)
        for extreme, beyond in ((lowest, np.less), (highest, np.greater)):
            new = beyond(values, extreme.values[moved])
            extreme.values[moved[new]], extreme.runs[moved[new]] = values[new], run
    return Outputs(run + 1, lowest, highest)


@dataclass(frozen=True)
class Farthest:
    """For each target, the output that lies farthest from its exact result."""

    error: Floats
    value: Floats
    run: Integers


def farthest(sums: Sums, *series: Outputs | None) -> Farthest:
    """Runs are numbered on from one series to the next."""
    found, first_run = None, 0
    for outputs in filter(None, series):
        for extreme in (outputs.lowest, outputs.highest):
            error, run = sums.error(extreme.values), extreme.runs.astype(np.int64) + first_run
            found = found or Farthest(error, extreme.values.copy(), run)
            farther = error > found.error
            found.error[farther] = error[farther]
            found.value[farther] = extreme.values[farther]
            found.run[farther] = run[farther]
        first_run += outputs.runs
    assert found is not None
    return found


def outside(sums: Sums, outputs: Outputs) -> Mask:
    """The targets that some run puts outside their bound."""
    return farthest(sums, outputs).error > sums.bound
