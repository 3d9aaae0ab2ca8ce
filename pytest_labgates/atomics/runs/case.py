"""One scatter with its runs: which of its targets are wrong, and where a lost update could hide.

A recording cannot be probed. The bound holds for the worst order, and real orders stay far inside
it, so a few targets are added up again in random orders. That never fails a recording: it only
decides whether a pass is proof.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from pytest_labgates.atomics.numerics.floats import FORMATS, Dtype, Floats, Integers, Mask, rounded
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Outputs, Scatter, Sums
from pytest_labgates.atomics.runs.kernels import KernelRuns
from pytest_labgates.core.results import Finding

WORST_TARGETS = 50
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
