"""Test the innocent causes of outputs that are outside the bound, before blaming the kernel."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_labgates.atomics.numerics.floats import FORMATS, fits, holds, rounded
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.atomics.runs.case import Case
from pytest_labgates.atomics.runs.outputs import outside

WIDESPREAD = 0.05
"""Sums in a narrower type than declared put at least this share of the targets outside."""


@dataclass(frozen=True)
class Cause:
    name: str
    advice: str


Reading = tuple[Cause, dict[str, Any]]
"""A cause, and the fields of the scatter that it changes."""

_SORT = Cause(
    "sorted_index",
    "The kernel seems to need a sorted index. Sort `index`, with `values` in the same order, "
    "and set `shuffle: false`.",
)


def innocent_cause(case: Case) -> Cause | None:
    """The first other reading of the scatter under which every output is within its bound."""
    seen = case.seen
    if seen.shuffled is not None and not outside(case.sums, seen.given).any():
        advice = (
            "Only shuffled orders fail. If the kernel needs a sorted index, set `shuffle: false`."
        )
        return Cause("given_order", advice)
    if seen.in_sorted_order is not None and not outside(case.sums, seen.in_sorted_order).any():
        return _SORT
    readings = itertools.chain(_other_reductions(case), _other_types(case), _skipped_row(case))
    for cause, changes in readings:
        if _explains(case, dataclasses.replace(case.scatter, **changes)):
            return cause
    return None


def _explains(case: Case, scatter: Scatter) -> bool:
    """Whether every output fits this reading. One under which zeros would fit does not count."""
    sums = exact_sums(scatter)
    has_power = np.isfinite(sums.bound).all() and (sums.error(0.0) > sums.bound).any()
    return bool(has_power) and not outside(sums, case.seen.given).any()


def _other_reductions(case: Case) -> Iterator[Reading]:
    scatter = case.scatter
    if scatter.reduce == "sum":
        advice = "Every output fits the mean of its terms. If that is meant, set `reduce: mean`."
        yield Cause("mean", advice), {"reduce": "mean"}
    else:
        advice = "Every output fits the sum of its terms. Divide it, or set `reduce: sum`."
        yield Cause("sum", advice), {"reduce": "sum"}
    if scatter.initial is None:
        advice = (
            "Every output fits a mean that counts the initial zero too, as torch's "
            "`include_self=True` does. Turn that off, or from Python pass `initial=0` for a mean."
        )
        changes = {"reduce": "mean", "initial": np.zeros(scatter.shape)}
        yield Cause("mean_with_initial", advice), changes
    if case.seen.is_recording and (np.diff(scatter.index) < 0).any():
        yield _SORT, {"index": np.sort(scatter.index)}


def _other_types(case: Case) -> Iterator[Reading]:
    scatter, dtype = case.scatter, case.scatter.dtype
    for wide in ("float32", "float64"):
        if not holds(scatter.sum_dtype, wide):
            advice = (
                f"Every output fits sums that ran in {wide} and were rounded once to {dtype}. "
                f"If they did, set `accumulate: {wide}`."
            )
            yield Cause("wider_accumulator", advice), {"accumulate": wide}
    yield from _narrower_types(case)
    yield from _rounded_values(scatter)
    if scatter.sum_dtype == dtype:
        return
    if scatter.factors is not None:
        advice = (
            f"Every output fits products that were rounded to {dtype} before they were added. "
            "If that is meant, give those products as `values`, with no `weights`."
        )
        with np.errstate(over="ignore"):
            products = rounded(scatter.factors * scatter.terms, dtype)
        yield Cause("rounded_products", advice), {"values": products, "weights": None}
    if case.outside.sum() >= WIDESPREAD * case.written.sum():
        advice = (
            f"Every output fits sums that ran in {dtype}, not in {scatter.sum_dtype}. "
            "Widen the kernel's accumulator, or remove `accumulate`."
        )
        yield Cause("narrower_accumulator", advice), {"accumulate": None}


def _rounded_values(scatter: Scatter) -> Iterator[Reading]:
    """Autocast narrows a kernel's values and leaves its sums wide."""
    for narrow in FORMATS:
        values = rounded(scatter.values, narrow)
        if not holds(narrow, scatter.sum_dtype) and np.isfinite(values).all():
            advice = (
                f"Every output fits values that were rounded to {narrow} before they were added. "
                "If that is meant, give the rounded ones as `values`."
            )
            yield Cause("rounded_values", advice), {"values": values}


def _skipped_row(case: Case) -> Iterator[Reading]:
    """An embedding's `padding_idx` gets no gradient."""
    scatter = case.scatter
    rows = np.unique(np.flatnonzero(case.outside) // scatter.features)
    if len(rows) != 1 or scatter.features == 1:
        return
    values = scatter.values.copy()
    values[scatter.index == rows[0]] = 0
    advice = (
        "Every update of that one row was lost, and every other row fits. If it is skipped on "
        "purpose, as an embedding's `padding_idx` is, set its values to zero."
    )
    yield Cause("skipped_row", advice), {"values": values}


def _narrower_types(case: Case) -> Iterator[Reading]:
    """NumPy has no bfloat16, and so it is often saved as float32."""
    scatter, given = case.scatter, case.seen.given
    for narrow in FORMATS:
        if narrow == scatter.dtype or not holds(scatter.dtype, narrow):
            continue
        if not (fits(given.lowest.values, narrow) and fits(given.highest.values, narrow)):
            continue
        if fits(scatter.terms, narrow):
            fitting = "The values and the outputs are"
        else:
            fitting = "The outputs are"
            advice = (
                f"Every output fits a sum that was rounded once to {narrow}. If it was, set "
                f"`dtype: {narrow}` and `accumulate: {scatter.sum_dtype}`."
            )
            changes = {"dtype": narrow, "accumulate": scatter.sum_dtype}
            yield Cause("narrower_dtype", advice), changes
        advice = (
            f"{fitting} all {narrow} numbers, and every output is within the bound of {narrow}. "
            f"If the sums ran in that, set `dtype: {narrow}`."
        )
        yield Cause("narrower_dtype", advice), {"dtype": narrow, "accumulate": None}
