"""Test the innocent causes of outputs that are outside the bound, before blaming the kernel."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_labgates.atomics.numerics.floats import FORMATS, Dtype, Floats, fits, holds, rounded
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Product, Sums
from pytest_labgates.atomics.runs.case import Case

WIDESPREAD = 0.05
"""Arithmetic that is coarser than declared puts at least this share of the targets outside."""

Cause = tuple[str, str]
"""Its name, and what to say."""
_SORT = "Sort `index`, with `values` in the same order, and set `shuffle: false`."


def innocent_causes(case: Case) -> Iterator[Cause]:
    """Other readings of the scatter that every output fits, the likeliest first."""
    yield from _starts(case)
    yield from _orders(case)
    if not isinstance(case.scatter, Product):
        yield from _reductions(case)
        yield from _narrow_count(case)
        yield from _skipped_row(case)
    if not case.miscounted.any():  # No precision makes an exact probe wrong.
        yield from _types(case)
        yield from _coarse_arithmetic(case)


def _fits(case: Case, **changes: Any) -> bool:
    return _fits_sums(case, exact_sums(dataclasses.replace(case.scatter, **changes)))


def _fits_sums(case: Case, sums: Sums) -> bool:
    """Whether every output fits these sums. Those that zeros would fit do not count."""
    has_power = np.isfinite(sums.bound).all() and (sums.error(0.0) > sums.bound).any()
    return bool(has_power) and not case.given.outside(sums).any()


def _starts(case: Case) -> Iterator[Cause]:
    if (case.given.ends == case.start).all():
        if case.kernel:
            yield "nothing_added", "`out` is still zero. The kernel must add in place, not return."
        if not case.start.any():
            yield "nothing_added", "Every output is zero. Was it taken before the kernel ran?"
        yield "initial_is_output", "Every output equals `initial`. Give a clone from before."
    untouched = case.scatter.writes == 0
    is_all_off = case.outside[untouched].all() and case.outside.mean() > 1 - WIDESPREAD
    if not case.kernel and untouched.any() and is_all_off:
        advice = "Even targets that nothing writes are off. Start at zero, or give the `initial`."
        yield "other_initial", advice


def _orders(case: Case) -> Iterator[Cause]:
    index, kernel = case.scatter.index, case.kernel
    if kernel is None:
        if (np.diff(index) < 0).any() and _fits(case, index=np.sort(index)):
            yield "sorted_index", f"Every output fits the sorted index. {_SORT}"
    elif not case.given.outside(case.sums).any() and not case.miscounted.any():
        advice = "Only shuffled orders fail. If it needs a sorted index, set `shuffle: false`."
        yield "given_order", advice
    elif kernel.in_sorted_order and not kernel.in_sorted_order.outside(case.sums).any():
        yield "sorted_index", f"The kernel is right on a sorted index. {_SORT}"


def _reductions(case: Case) -> Iterator[Cause]:
    scatter = case.scatter
    others = ("sum", "mean") if scatter.weights is not None else ("sum", "mean", "max", "min")
    for reduce in others:
        if reduce != scatter.reduce and _fits(case, reduce=reduce):
            yield reduce, f"Every output fits the {reduce}. If so, set `reduce: {reduce}`."
    reduce = "mean" if scatter.adds else scatter.reduce
    if scatter.initial is None and _fits(case, reduce=reduce, initial=np.zeros(scatter.shape)):
        advice = (
            f"Every output fits a {reduce} that counts the initial zero too, as torch's "
            "`include_self=True` does. Turn that off, or from Python pass `initial=0`."
        )
        yield f"{reduce}_with_initial", advice


def _narrow_count(case: Case) -> Iterator[Cause]:
    """A count that is kept in floats stops at 2**p, or is rounded at the end."""
    if case.scatter.reduce != "mean":
        return
    sums, counts = case.sums, case.scatter.divisors
    for narrow in ("bfloat16", "float16"):
        for kept in (np.minimum(counts, 2 ** FORMATS[narrow].precision), rounded(counts, narrow)):
            scaled = {key: getattr(sums, key) * counts / kept for key in ("high", "low", "bound")}
            if _fits_sums(case, dataclasses.replace(sums, **scaled)):
                yield "narrow_count", f"Every output fits a count in {narrow}. Count in integers."


def _skipped_row(case: Case) -> Iterator[Cause]:
    """An embedding's `padding_idx` gets no gradient."""
    scatter = case.scatter
    rows = np.unique(np.flatnonzero(case.outside) // scatter.features)
    if len(rows) != 1 or scatter.features == 1:
        return
    if _fits(case, dropped=~scatter.kept | (scatter.index == rows[0])):
        advice = (
            "Every update of that one row was lost, and every other row fits. If it is skipped on "
            f"purpose, as an embedding's `padding_idx` is, set `ignore_index: {rows[0]}`."
        )
        yield "skipped_row", advice


def _types(case: Case) -> Iterator[Cause]:
    scatter, dtype = case.scatter, case.scatter.dtype
    for wide in ("float32", "float64"):
        if not holds(scatter.sum_dtype, wide) and _fits(case, accumulate=wide):
            advice = f"Every output fits sums that ran in {wide}. If so, set `accumulate: {wide}`."
            yield "wider_accumulator", advice
    # NumPy has no bfloat16, and so it is often saved as float32.
    for narrow in ("bfloat16", "float16", "float32"):
        if narrow != dtype and holds(dtype, narrow) and fits(case.given.ends, narrow):
            for sums_in in (scatter.sum_dtype, narrow):
                if _fits(case, dtype=narrow, accumulate=sums_in):
                    needs_both = sums_in != narrow or scatter.accumulate
                    keys = f"`accumulate: {sums_in}` and " if needs_both else ""
                    fitting = f"The outputs are all {narrow} numbers, and fit sums in {sums_in}."
                    yield "narrower_dtype", f"{fitting} If so, set {keys}`dtype: {narrow}`."
    # Autocast narrows a kernel's values and leaves its sums wide.
    for narrow in FORMATS:
        values = rounded(scatter.values, narrow)
        if holds(narrow, scatter.sum_dtype) or not np.isfinite(values).all():
            continue
        weights = None if scatter.weights is None else rounded(scatter.weights, narrow)
        if _fits(case, values=values) or _fits(case, values=values, weights=weights):
            advice = f"Every output fits values that were rounded to {narrow}. If so, give those."
            yield "rounded_values", advice


def _coarse_arithmetic(case: Case) -> Iterator[Cause]:
    scatter, dtype, sums = case.scatter, case.scatter.dtype, case.sums
    if _is_truncated(case):
        advice = f"Every output fits a sum that was cut off to {dtype}. Round to nearest to store."
        yield "truncating_store", advice
    is_wide, is_product = scatter.sum_dtype != dtype, isinstance(scatter, Product)
    if is_wide and scatter.factors is not None and not is_product:
        with np.errstate(over="ignore"):
            products = rounded(scatter.factors * scatter.terms, dtype)
        if _fits(case, values=products, weights=None):
            advice = (
                f"Every output fits products that were rounded to {dtype} before they were added. "
                "If that is meant, give those products as `values`, with no `weights`."
            )
            yield "rounded_products", advice
    if case.outside.sum() < WIDESPREAD * np.count_nonzero(sums.terms):
        return
    if is_wide and _fits(case, accumulate=None):
        advice = (
            f"Every output fits sums that ran in {dtype}, not in {scatter.sum_dtype}. "
            f"Widen the kernel's accumulator, or set `accumulate: {dtype}`."
        )
        yield "narrower_accumulator", advice
    if is_product and dtype == "float32" and scatter.weights is not None:
        for half in (0, 2**12):
            values, weights = (_as_tf32(side, half) for side in (scatter.values, scatter.weights))
            if _fits(case, values=values, weights=weights):
                yield "tf32", "Every output fits factors in TF32. Turn that off in the kernel."


def _as_tf32(values: Floats, half: int) -> Floats:
    """With 13 bits fewer than float32. They are cut off, after `half` is added to them."""
    bits = (values.astype(np.float32).view(np.int32) + half) & -(2**13)
    return bits.view(np.float32).astype(np.float64)


def _is_truncated(case: Case) -> bool:
    """Whether every output is a wider sum, cut off towards zero."""
    scatter, format_ = case.scatter, FORMATS[case.scatter.dtype]
    wide: Dtype = "float32" if format_.precision < FORMATS["float32"].precision else "float64"
    sums = exact_sums(dataclasses.replace(scatter, dtype=wide, accumulate=None))
    last_place = np.ldexp(format_.unit, np.frexp(np.abs(sums.high) + sums.bound)[1])
    half = np.maximum(last_place, format_.smallest) / 2 * (sums.terms > 0)
    high = sums.high - np.sign(sums.high) * half
    cut = dataclasses.replace(sums, high=high, bound=sums.bound + half * (1 + 2.0**-20))
    return scatter.dtype != wide and _fits_sums(case, cut)
