"""One scatter: what is added where and in which types, what that must give, and what it gave."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.numerics.floats import (
    FORMATS,
    IDENTITY,
    Dtype,
    Floats,
    Integers,
    Mask,
    Reduce,
    rounded,
    two_sum,
)

_TALLIED = ("terms", "high", "low", "bound", "positive", "negative")


@dataclass(frozen=True)
class Scatter:
    """`out[index[i]] += weights[i] * values[i]` on `rows` rows. Values may have trailing axes.

    Each element of `out` is a target, and targets are numbered as in `out.ravel()`.
    """

    index: Integers
    values: Floats
    rows: int
    dtype: Dtype
    """The type of `out`."""
    initial: Floats | None = None
    weights: Floats | None = None
    """Its axes are the leading ones of `values`."""
    accumulate: Dtype | None = None
    reduce: Reduce = "sum"
    dropped: Mask | None = None
    """The edges that are marked to write nothing. Their index is valid all the same."""

    @property
    def adds(self) -> bool:
        return self.reduce in ("sum", "mean")

    @property
    def kept(self) -> Mask:
        return np.ones(len(self.index), np.bool_) if self.dropped is None else ~self.dropped

    @property
    def sum_dtype(self) -> Dtype:
        return self.accumulate or self.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, *self.values.shape[1:])

    @property
    def features(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def size(self) -> int:
        return self.rows * self.features

    @cached_property
    def terms(self) -> Floats:
        """The values in the type of the sums, before any weight."""
        terms = rounded(self.values, self.sum_dtype)
        terms[~self.kept] = 0
        return terms if self.adds else self._unmasked(terms)

    @property
    def start(self) -> Floats | None:
        """What `out` held before, in its own type."""
        return None if self.initial is None else rounded(self.initial, self.dtype)

    @property
    def factors(self) -> Floats | None:
        """The weights, with an axis for each of those of the values."""
        if self.weights is None:
            return None
        missing = self.values.ndim - self.weights.ndim
        return self.weights.reshape(self.weights.shape + (1,) * missing)

    @cached_property
    def writes(self) -> Integers:
        """How many edges write to each target, those of weight zero included."""
        return np.bincount(self.index[self.kept], minlength=self.rows).repeat(self.features)

    @property
    def divisors(self) -> Integers:
        """Those of a mean. An initial value counts as a write, as with torch's `include_self`."""
        return np.maximum(self.writes + (self.initial is not None), 1)

    def without_identity(self, out: Floats) -> Floats:
        """`out` is flat. The maximum of nothing is zero in torch, and minus infinity in JAX."""
        if self.adds or self.initial is not None:
            return out
        return np.where((self.writes == 0) & (out == IDENTITY[self.reduce]), 0, self._unmasked(out))

    def _unmasked(self, values: Floats) -> Floats:
        """The infinity that masks a value stands as the last finite number on its side."""
        identity = IDENTITY[self.reduce]
        return np.where(values == identity, np.sign(identity) * FORMATS[self.dtype].largest, values)

    def terms_of(self, target: int) -> Floats:
        """What is added at one target, before any division: the initial value, then each edge."""
        row, *feature = np.unravel_index(target, self.shape)
        at: Any = (np.flatnonzero((self.index == row) & self.kept), *feature)
        shape = (len(self.index), *self.shape[1:])
        terms: Floats = np.broadcast_to(self.terms, shape)[at]
        if self.factors is not None:
            terms = terms * np.broadcast_to(self.factors, shape)[at]
        if self.initial is None:
            return terms
        return np.append(rounded(self.initial.flat[[target]], self.dtype), terms)


class Product(Scatter):
    """`a @ b`, as a scatter onto one row whose K terms are outer products that are never formed."""

    @classmethod
    def of(cls, a: Floats, b: Floats, dtype: Dtype, accumulate: Dtype | None) -> Product:
        """`a` and `b` have the same batch axes."""
        weights, values = np.moveaxis(a, -1, 0)[..., None], np.moveaxis(b, -2, 0)[..., None, :]
        index = np.zeros(len(values), np.int64)
        return cls(index, values, 1, dtype, weights=weights, accumulate=accumulate)

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, *self.matrices[0].shape[:-1], self.values.shape[-1])

    @cached_property
    def matrices(self) -> tuple[Floats, Floats]:
        assert self.weights is not None
        a = rounded(np.moveaxis(self.weights[..., 0], 0, -1), self.sum_dtype)
        return a, np.moveaxis(self.terms[..., 0, :], 0, -2)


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


class Outputs:
    """Each target's lowest and highest output, which is all that a bound needs of any runs."""

    def __init__(self, scatter: Scatter, runs: Iterable[NDArray[Any]]) -> None:
        self.runs = 0
        self.ends = np.full((2, scatter.size), [[np.inf], [-np.inf]])
        """The lowest outputs, then the highest. Any that is not finite counts as +inf."""
        self.first_runs = np.zeros(self.ends.shape, np.int32)
        """The first run that gave each of those."""
        self.add(scatter, runs)

    def add(self, scatter: Scatter, runs: Iterable[NDArray[Any]]) -> None:
        for run in runs:
            flat = scatter.without_identity(run.ravel())
            moved = np.flatnonzero(~((flat >= self.ends[0]) & (flat <= self.ends[1])))
            values = np.where(np.isfinite(flat[moved]), flat[moved], np.inf)
            for end, beyond in enumerate((np.less, np.greater)):
                new = beyond(values, self.ends[end, moved])
                self.ends[end, moved[new]] = values[new]
                self.first_runs[end, moved[new]] = self.runs
            self.runs += 1

    @property
    def varies(self) -> Mask:
        return np.asarray(self.ends[1] > self.ends[0])

    @property
    def widest_range(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.ptp(self.ends[:, self.varies], axis=0).max(initial=0))

    def outside(self, sums: Sums) -> Mask:
        """The targets that some run puts outside their bound."""
        return np.maximum(sums.error(self.ends[0]), sums.error(self.ends[1])) > sums.bound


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
