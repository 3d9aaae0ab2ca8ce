"""Extend the bound of plain additions to products, means, extremes and a wider accumulator.

The letters and the proofs are in docs/atomics-method.md.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from pytest_labgates.atomics.numerics.floats import FORMATS, Floats, rounded, two_product
from pytest_labgates.atomics.numerics.scatter import Product, Scatter, Sums, add_up

_ROUND_UP = 1 + 2.0**-20
"""Covers the rounding of these formulas, and what two float64 numbers drop of an exact sum."""
_EXACT_PRODUCTS_FROM = 2.0**-960
"""Below this, the error of a float64 product may itself underflow."""


def exact_sums(scatter: Scatter) -> Sums:
    """Each target's exact result, and how far from it a correct kernel can land."""
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        if not scatter.adds:
            return _extremes(scatter)
        if isinstance(scatter, Product):
            sums = _matrix_product(scatter)
        elif scatter.factors is None:
            sums = add_up(scatter, scatter.terms, scatter.start)
        else:
            sums = _sums_of_products(scatter, scatter.factors)
        if scatter.reduce == "mean":
            sums = _means(scatter, sums)
        if scatter.sum_dtype == "float64" and scatter.dtype in ("float16", "bfloat16"):
            sums = _stored(sums, "float32")  # torch reaches half precision through float32.
        if scatter.sum_dtype != scatter.dtype:
            sums = _stored(sums, scatter.dtype)
    return sums


def _extremes(scatter: Scatter) -> Sums:
    """A maximum or a minimum never rounds. A target that nothing writes stays at zero."""
    sign, start = (1 if scatter.reduce == "max" else -1), scatter.start
    best = np.full(scatter.size, -np.inf) if start is None else sign * start.ravel()
    targets = scatter.index[scatter.kept, None] * scatter.features + np.arange(scatter.features)
    np.maximum.at(best, targets.ravel(), sign * scatter.terms[scatter.kept].ravel())
    high = np.where(np.isneginf(best), 0, sign * best)
    zeros = np.zeros(scatter.size)
    return Sums(
        terms=scatter.writes,
        high=np.nan_to_num(high, posinf=0, neginf=0),
        low=zeros,
        bound=np.where(np.isfinite(high), 0, np.inf),
        positive=np.abs(high),
        negative=zeros,
        order_sensitive=zeros > 0,
    )


def _matrix_product(product: Product) -> Sums:
    """Tensor cores may cut a sum off where others round it, which doubles u."""
    format_, (a, b) = FORMATS[product.sum_dtype], product.matrices
    high, magnitude = (a @ b).ravel(), (np.abs(a) @ np.abs(b)).ravel()
    terms = ((a != 0).astype(np.float64) @ (b != 0).astype(np.float64)).ravel()
    unit = 2 * format_.unit + FORMATS["float64"].unit  # `high` was rounded too.
    bound = np.expm1(terms * unit) * magnitude + 2 * terms * format_.underflow
    return Sums(
        terms=terms.astype(np.int64),
        high=high,
        low=np.zeros_like(high),
        bound=_checked(bound, magnitude, product.sum_dtype),
        positive=(magnitude + high) / 2,
        negative=(magnitude - high) / 2,
        order_sensitive=terms > 1,
    )


def _sums_of_products(scatter: Scatter, given: Floats) -> Sums:
    """A target whose products are all numbers of the dtype keeps the plain bound."""
    dtype, values, start = scatter.sum_dtype, scatter.terms, scatter.start
    format_, weights = FORMATS[dtype], rounded(given, dtype)
    products = weights * values
    sums = add_up(scatter, products, start)
    terms, low = sums.terms, sums.low

    is_term = (given != 0) & (values != 0)
    is_exact = (rounded(products, dtype) == products) & (weights == given)
    is_exact &= np.abs(products) >= _EXACT_PRODUCTS_FROM
    if dtype == "float64":  # Float64 holds any narrower product exactly, but not its own.
        errors = two_product(weights, values)[1]
        is_exact &= errors == 0
        low = low + add_up(scatter, errors).high
    if np.count_nonzero(products) < np.count_nonzero(is_term):  # Some have underflowed.
        terms = add_up(scatter, is_term.astype(np.float64), start).terms
    rounds = _total(scatter, (is_term & ~is_exact).astype(np.float64)) > 0

    moved = 2 * terms * format_.underflow + _moved_by_weights(scatter, given)
    bound = terms * format_.unit * (sums.magnitude + moved) + moved
    return dataclasses.replace(
        sums,
        terms=terms,
        low=low,
        bound=np.where(rounds, _checked(bound, sums.reach, dtype), sums.bound),
        # Of two products, a kernel may fuse either one.
        order_sensitive=np.where(rounds, terms > 1, sums.order_sensitive),
    )


def _moved_by_weights(scatter: Scatter, given: Floats) -> Floats:
    """D: a kernel may or may not round weights that are wider than its sums."""
    changes = given - rounded(given, scatter.sum_dtype)
    if not changes.any():
        return np.zeros(scatter.size)
    return _total(scatter, np.abs(changes * scatter.terms))


def _means(scatter: Scatter, sums: Sums) -> Sums:
    """A kernel may divide first or last, so a mean gets the larger of those two bounds."""
    counts, format_ = scatter.divisors.astype(np.float64), FORMATS[scatter.sum_dtype]
    unit, size = format_.unit, np.abs(sums.high + sums.low)
    skew = 2 * unit + unit**2 + counts * format_.smallest  # θ

    scaling = skew + unit + skew * unit
    last = (sums.bound + scaling * (size + sums.bound)) / counts + 3 * format_.underflow
    first = _divided_first(scatter, sums, counts, skew) + skew * size / counts
    bound = _checked(np.maximum(first, last), sums.reach / counts, scatter.sum_dtype)

    high = sums.high / counts
    product, error = two_product(high, counts)
    bound[(counts > format_.largest) | ~np.isfinite(product)] = np.inf
    divides = (counts > 1) & (sums.terms > 0)
    return Sums(
        terms=sums.terms,
        high=high,
        low=(sums.high - product - error + sums.low) / counts,
        bound=np.where(divides, bound, sums.bound),
        positive=sums.positive / counts,
        negative=sums.negative / counts,
        order_sensitive=sums.terms > 1,
    )


def _divided_first(scatter: Scatter, sums: Sums, counts: Floats, skew: Floats) -> Floats:
    """The error of a sum of terms that were each multiplied by the reciprocal of the count."""
    format_ = FORMATS[scatter.sum_dtype]
    magnitude, growth = sums.magnitude, sums.terms * format_.unit
    moved = np.zeros(scatter.size)
    underflows = 4.0 * sums.terms
    if scatter.factors is not None:
        # Each term now has three factors, and so one more rounding.
        moved = _moved_by_weights(scatter, scatter.factors)
        moved += format_.unit * (magnitude + moved)
        underflows += 2 * _total(scatter, np.abs(scatter.factors) + np.abs(scatter.terms))
    relative = (growth * (magnitude + moved) + moved) * (1 + skew) / counts
    bound: Floats = relative + (1 + growth) * underflows * format_.underflow
    return bound


def _stored(sums: Sums, dtype: str) -> Sums:
    """The result is rounded once more, to a narrower type."""
    format_ = FORMATS[dtype]
    size = (np.abs(sums.high) + np.abs(sums.low) + sums.bound) * (1 + 2.0**-50)
    first_place = np.ldexp(0.5, np.frexp(size)[1])
    bound = (sums.bound + np.maximum(format_.unit * first_place, format_.underflow)) * _ROUND_UP
    is_exact = (sums.bound == 0) & (sums.low == 0) & (rounded(sums.high, dtype) == sums.high)
    is_exact &= (sums.high == 0) | (np.abs(sums.high) >= format_.flushed_below)
    bound = np.where(size <= format_.largest, bound, np.inf)
    return dataclasses.replace(sums, bound=np.where(is_exact, 0.0, bound))


def _total(scatter: Scatter, sizes: Floats) -> Floats:
    """Each target's sum of numbers that are not negative, rounded up."""
    return add_up(scatter, sizes).positive


def _checked(bound: Floats, reach: Floats, dtype: str) -> Floats:
    """The bound rounded up, or infinity where a partial sum can overflow."""
    bound = bound * _ROUND_UP
    return np.where(reach + bound <= FORMATS[dtype].largest, bound, np.inf)
