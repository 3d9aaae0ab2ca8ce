"""A recording cannot be probed. Ask whether a lost update would show in it, or may be hiding.

The bound holds for the worst order, and real orders stay far inside it. So a few targets are added
up again in random orders. That never fails a recording: it only decides whether a pass is proof.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from pytest_labgates.atomics.numerics.floats import FORMATS, Dtype, rounded
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.runs.case import Case
from pytest_labgates.core.results import Finding

ORDERS = 32
UNUSUAL = 3
"""An error this many times what those orders give, or could be expected to give, is unusual."""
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
    if message := _passes_trivially(case) or _hides_updates(case):
        where = case.naming.at_step(case.naming.input)
        yield Finding.inconclusive("bound_too_wide", where, message, whole=True)
    elif odd := _fits_wider_sums(case) or _unusual(case):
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
    if not case.sound.all():
        return ""
    scatter, error, colliding = case.scatter, case.sums.error(case.start), case.colliding
    untouched = "an output that nothing was added to would pass"
    if error.any() and (error <= case.sums.bound).all():
        return f"has bounds so wide that {untouched}. {more_power(case)}"
    if not colliding.any():
        return ""
    if not error.any():
        return f"has values that change no target, so {untouched}. Record other values."
    if scatter.reduce != "sum" and scatter.weights is None and scatter.initial is None:
        low, high = (exact_sums(dataclasses.replace(scatter, reduce=end)) for end in ("min", "max"))
        if (low.high == high.high).all():
            return "has equal values at each target, so lost updates would pass. Record others."
    return ""


def _hides_updates(case: Case) -> str:
    judged = case.sound & case.colliding
    weak = np.flatnonzero(judged & (case.typical <= case.sums.bound) & (case.sums.bound > 0))
    if 2 * len(weak) <= judged.sum():
        return ""
    sample = np.random.default_rng(0).permutation(weak)[:SAMPLED]
    unnoticed = np.array([_usual_error(case, target) for target in sample])
    share = (case.typical[sample] <= 1.5 * unnoticed).mean() * len(weak) / judged.sum()
    message = "has bounds so wide that a typical lost update would pass at most targets."
    return f"{message} {more_power(case)}" if share > 0.5 else ""


def _fits_wider_sums(case: Case) -> str:
    """Sums that ran in a wider type than is declared leave an update more room than they need."""
    scatter, judged = case.scatter, case.sound & case.sums.order_sensitive
    relative, absolute = _TOLERANCES[scatter.dtype]
    suspects = case.sound & (case.error > absolute + relative * np.abs(case.sums.high))
    if scatter.sum_dtype == "float64" or judged.sum() < ENOUGH or not suspects.any():
        return ""
    wide: Dtype = "float64" if scatter.sum_dtype == "float32" else "float32"
    sums = exact_sums(dataclasses.replace(scatter, values=scatter.terms, accumulate=wide))
    misfits = case.given.outside(sums)
    if misfits[judged].mean() > 1 - NEARLY_ALL or not (misfits & suspects).any():
        return ""
    return (
        f"fits sums that ran in {wide} nearly everywhere, but not at target "
        f"{case.naming.target(int((misfits & suspects).argmax()))}. If they did, set "
        f"`accumulate: {wide}`, which judges that target."
    )


def _unusual(case: Case) -> str:
    sums, errors, scatter = case.sums, case.error, case.scatter
    # About the least that `_usual_error` can be, for all targets at once.
    size = np.abs(sums.high)
    least = FORMATS[scatter.sum_dtype].unit * np.maximum(size * np.sqrt(sums.terms), sums.magnitude)
    least += FORMATS[scatter.dtype].unit * size + FORMATS[scatter.dtype].underflow
    targets = np.flatnonzero(case.sound & (errors > least))
    for target in targets[np.argsort(-errors[targets] / least[targets])[:SUSPECTS]].tolist():
        if errors[target] > (usual := _usual_error(case, target)):
            return (
                f"is off by {errors[target]:.3g} at target {case.naming.target(target)}: within "
                f"the bound, but other orders stay well within {usual:.2g}, so a small update may "
                f"be lost. {more_power(case)}"
            )
    return ""


def _usual_error(case: Case, target: int) -> float:
    """From the given order, its reverse and random ones. Equal terms all round the same way."""
    scatter, dtype, exact = case.scatter, case.scatter.sum_dtype, case.sums.high[target]
    terms, format_, stored = scatter.terms_of(target), FORMATS[dtype], FORMATS[scatter.dtype]
    count = len(terms) if scatter.reduce == "mean" else 1
    terms = rounded(terms[terms != 0], dtype)
    orders = np.random.default_rng(0).permuted(np.tile(terms, (ORDERS, 1)), axis=1)
    orders[:2] = terms, terms[::-1]
    if dtype == "bfloat16":
        totals = np.zeros(ORDERS)
        for column in orders.T:
            totals = rounded(totals + column, dtype)
    else:
        totals = orders.astype(dtype).cumsum(axis=1, dtype=dtype)[:, -1:].sum(1, np.float64)
    seen = np.abs(totals / count - exact).max()
    # Each partial sum is rounded by up to half its last place, and so may each term be.
    fractions, exponents = np.frexp(orders.cumsum(axis=1))
    places = np.ldexp(np.sign(fractions) / 2, exponents)
    expected = format_.unit * (np.linalg.norm(places, axis=1).max() + np.linalg.norm(terms)) / count
    last = stored.unit * abs(exact) + stored.underflow + len(terms) * format_.underflow
    return float(UNUSUAL * max(seen, expected) + last)
