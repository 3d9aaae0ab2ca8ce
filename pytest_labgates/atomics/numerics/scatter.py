"""One scatter: what is added where, and in which types."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_labgates.atomics.numerics.floats import Dtype, Floats, Integers, Reduce, rounded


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

    @property
    def sum_dtype(self) -> Dtype:
        return self.accumulate or self.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, *self.values.shape[1:])

    @property
    def features(self) -> int:
        return math.prod(self.values.shape[1:])

    @property
    def size(self) -> int:
        return self.rows * self.features

    @cached_property
    def terms(self) -> Floats:
        """The values in the type of the sums, before any weight."""
        return rounded(self.values, self.sum_dtype)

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

    def writes(self) -> Integers:
        """How many edges write to each target, those of weight zero included."""
        return np.bincount(self.index, minlength=self.rows).repeat(self.features)
