"""What plain additions must give: each target's exact sum, and how far rounding can move it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_labgates.atomics.numerics.floats import FORMATS, Floats, Integers, Mask, two_sum
from pytest_labgates.atomics.numerics.scatter import Scatter

_TALLIED = ("terms", "high", "low", "bound", "positive", "negative")


@dataclass(frozen=True, kw_only=True)
class Sums:
    """By target. The exact result is `high + low`."""

    terms: Integers
    """How many terms are not zero."""
    high: Floats
    low: Floats
    bound: Floats
    """Infinite where the sum can overflow."""
    positive: Floats
    """The sum of the positive terms. `negative` is the size of the sum of the others."""
    negative: Floats
    order_sensitive: Mask

    @property
    def reach(self) -> Floats:
        """M: no partial sum is larger."""
        return np.maximum(self.positive, self.negative)

    @property
    def magnitude(self) -> Floats:
        """A: the sum of the terms' sizes."""
        with np.errstate(over="ignore"):
            return self.positive + self.negative

    def error(self, outputs: Floats | float) -> Floats:
        """The distance of each output from its exact sum. That of a non-finite one is infinite."""
        with np.errstate(invalid="ignore", over="ignore"):
            difference, residue = two_sum(np.asarray(outputs, np.float64), -self.high)
            error = np.abs(difference + (residue - self.low))
        return np.where(np.isnan(error), np.inf, error)


def add_up(scatter: Scatter, terms: Floats, start: Floats | None = None) -> Sums:
    """Add `terms`, which have the shape of the scatter's values, onto `start`.

    The caller has checked that every index lies within the rows.
    """
    from pytest_labgates.atomics.numerics import rounding

    index, features, format_ = scatter.index, scatter.features, FORMATS[scatter.sum_dtype]
    if start is not None:
        index = np.concatenate([np.arange(scatter.rows), index])
        terms = np.concatenate([start, terms])
    fields = {name: np.zeros(scatter.size, rounding.TALLY[name]) for name in _TALLIED}
    slots = np.full(scatter.rows, rounding.NOBODY)
    table = np.empty(min(scatter.rows, len(index)), rounding.TALLY)
    for feature, column in enumerate(terms.reshape(len(index), features).T):
        used = rounding.tally_targets(index, np.ascontiguousarray(column), format_, slots, table)
        targets = table["target"][:used] * features + feature
        for name, field in fields.items():
            field[targets] = table[name][:used]
    # Two terms may round, but they commute: order can matter only from three on.
    return Sums(**fields, order_sensitive=(fields["terms"] > 2) & (fields["bound"] > 0))
