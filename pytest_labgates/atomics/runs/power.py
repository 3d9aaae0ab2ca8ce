"""A recording cannot be probed. Ask whether a lost update would show in it, or may be hiding.

The bound holds for the worst order, and real orders stay far inside it. So a few targets are added
up again in random orders. That never fails a recording: it only decides whether a pass is proof.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from pytest_labgates.atomics.numerics.floats import FORMATS, Dtype, Floats, Mask, rounded
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.runs.case import Case
from pytest_labgates.atomics.runs.outputs import outside
from pytest_labgates.core.results import Finding

ORDERS = 32
UNUSUAL = 2.5
"""An error this many times the largest of those orders is unusual."""
SUSPECTS, SAMPLED = 30, 9
NEARLY_ALL, ENOUGH = 0.95, 20
_TOLERANCES = {
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}
"""The relative and absolute defaults of `torch.testing.assert_close`."""


def doubts(case: Case) -> Iterator[Finding]:
    """Drawn from the targets that have no fault."""
    relative, absolute = _TOLERANCES[case.scatter.dtype]
    tolerance = absolute + relative * np.abs(case.sums.high)
    suspects = case.sound & (case.farthest.error > tolerance)
    if wrong := _passes_trivially(case) or _hides_updates(case, tolerance):
        message = f"has bounds so wide that {wrong}. {more_power(case)}"
        where = case.naming.at_step(case.naming.input)
        yield Finding.inconclusive("bound_too_wide", where, message, whole=True)
    elif suspects.any() and (odd := _fits_wider_sums(case, suspects) or _unusual(case, suspects)):
        where = case.naming.at_step(case.naming.source)
        yield Finding.inconclusive("unusual_error", where, odd, whole=True)


def more_power(case: Case) -> str:
    scatter = case.scatter
    if case.kernel:
        return "Accumulate in a wider type and set `accumulate`, or add fewer terms."
    remedy = "Record a wider output, or fewer terms a target"
    if scatter.sum_dtype in ("float16", "bfloat16"):
        remedy = "If the sums ran in float32, set `accumulate: float32`"
    return f"{remedy}. Or name the code as a subject's `kernel`, which is probed exactly."


def _passes_trivially(case: Case) -> str:
    error, bound = case.sums.error(case.start)[case.sound], case.sums.bound[case.sound]
    if case.sound.all() and error.any() and (error <= bound).all():
        return "an output that nothing was added to would pass"
    return ""


def _hides_updates(case: Case, tolerance: Floats) -> str:
    judged = case.sound & case.colliding
    weak = np.flatnonzero(judged & (case.typical <= case.sums.bound) & (case.sums.bound > 0))
    if 2 * len(weak) <= judged.sum():
        return ""
    sample = np.random.default_rng(0).permutation(weak)[:SAMPLED]
    unnoticed = np.maximum(tolerance[sample], [_usual_error(case, target) for target in sample])
    share = (case.typical[sample] <= 2 * unnoticed).mean() * len(weak) / judged.sum()
    return "a typical lost update would pass at most targets" if share > 0.5 else ""


def _fits_wider_sums(case: Case, suspects: Mask) -> str:
    """Sums that ran in a wider type than is declared leave an update more room than they need."""
    scatter, judged = case.scatter, case.sound & case.sums.order_sensitive
    if scatter.sum_dtype == "float64" or judged.sum() < ENOUGH:
        return ""
    wide: Dtype = "float64" if scatter.sum_dtype == "float32" else "float32"
    sums = exact_sums(dataclasses.replace(scatter, values=scatter.terms, accumulate=wide))
    misfits = outside(sums, case.given)
    if misfits[judged].mean() > 1 - NEARLY_ALL or not (misfits & suspects).any():
        return ""
    return (
        f"fits sums that ran in {wide} nearly everywhere, but not at target "
        f"{case.naming.target(int((misfits & suspects).argmax()))}. If they did, set "
        f"`accumulate: {wide}`, which judges that target."
    )


def _unusual(case: Case, suspects: Mask) -> str:
    targets, sums = np.flatnonzero(suspects), case.sums
    expected = np.maximum(np.abs(sums.high) * np.sqrt(sums.terms), sums.magnitude)[targets]
    errors = case.farthest.error
    for target in targets[np.argsort(-errors[targets] / expected)[:SUSPECTS]].tolist():
        if errors[target] > (usual := _usual_error(case, target)):
            return (
                f"is off by {errors[target]:.3g} at target {case.naming.target(target)}: within "
                f"the bound, but {ORDERS} other orders stay within {usual / UNUSUAL:.2g}, so a "
                f"small update may be lost. {more_power(case)}"
            )
    return ""


def _usual_error(case: Case, target: int) -> float:
    scatter, dtype = case.scatter, case.scatter.sum_dtype
    terms, random = scatter.terms_of(target), np.random.default_rng(0)
    count = len(terms) if scatter.reduce == "mean" else 1
    terms = terms[terms != 0]
    orders = random.permuted(np.tile(rounded(terms, dtype), (ORDERS, 1)), axis=1)
    orders[0] = rounded(terms, dtype)
    if dtype == "bfloat16":
        totals = np.zeros(ORDERS)
        for column in orders.T:
            totals = rounded(totals + column, dtype)
    else:
        totals = orders.astype(dtype).cumsum(axis=1, dtype=dtype)[:, -1].astype(np.float64)
    error = np.abs(totals / count - case.sums.high[target]).max()
    if scatter.weights is not None or count > 1:  # Each term may be rounded in another way.
        error += FORMATS[dtype].unit * np.linalg.norm(terms) / count
    return float(UNUSUAL * error)
