"""Word what is wrong with a case. A fault is one target, so that a waiver can name it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_labgates.atomics.numerics.floats import Mask
from pytest_labgates.atomics.runs.case import Case
from pytest_labgates.atomics.runs.causes import Cause
from pytest_labgates.atomics.runs.outputs import outside
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted

Faults = tuple[Finding, Mask]
"""A finding, and the targets that it stands for."""


def faults(case: Case, cause: Cause | None) -> Iterator[Faults]:
    dtype = case.scatter.sum_dtype
    if case.outside.any():
        yield _failure(case, "outside_bound", case.outside, _outside_bound(case, cause))
    if case.miscounted.any():
        yield _failure(case, "count_mismatch", case.miscounted, _miscounted(case, cause))
    if case.require_deterministic and case.varying.any():
        yield _failure(case, "nondeterministic", case.varying, _varying(case))
    if case.overflows.any():
        message = (
            f"has {_some(case, case.overflows)} whose sum can overflow {case.scatter.dtype}. "
            "Use a wider dtype."
        )
        yield _doubt(case, "can_overflow", case.overflows, message)
    if case.blind.any():
        message = (
            f"has {_some(case, case.blind)} where {dtype} rounding could swallow the whole sum, "
            f"so a kernel that loses every update would pass. {_more_power(case)}"
        )
        yield _doubt(case, "bound_too_wide", case.blind, message)


def conclusions(case: Case) -> Iterator[Finding]:
    """Why runs that break no bound may still prove nothing."""
    where = case.naming.at_step(case.naming.input)
    if not case.colliding.any():
        message = (
            f"has {counted(len(case.scatter.index), 'edge')}, and no target gets two non-zero "
            "terms, so no order or race is put to the test. Choose a busier step or input."
        )
        yield Finding("no_collision", where, message, Status.INCONCLUSIVE, whole=True)
    if case.wrong_output_that_passes and not case.blind.any():
        message = (
            f"has bounds so wide that the {case.wrong_output_that_passes} output, which is wrong, "
            f"would pass too. {_more_power(case)}"
        )
        yield Finding("bound_too_wide", where, message, Status.INCONCLUSIVE, whole=True)
    if case.require_deterministic and case.seen.given.runs < 2:
        remedy = "Give a stack of outputs" if case.seen.is_recording else "Raise `runs`"
        message = f"has 1 run, and `require_deterministic` needs 2 or more to compare. {remedy}."
        source = case.naming.source
        yield Finding("too_few_runs", source, message, Status.INCONCLUSIVE, whole=True)


def warnings(case: Case) -> Iterator[Finding]:
    where = case.naming.at_step(case.naming.input)
    unseen = case.unseen & ~case.overflows
    if unseen.any() and not case.blind.any() and not case.wrong_output_that_passes:
        yield Finding.warning(
            "low_power",
            where,
            f"has {_some(case, unseen)} where one lost update could hide within the bound. "
            "To see it, judge a run with weights of 1, or in a wider dtype.",
        )
    if case.require_deterministic and not case.sums.order_sensitive.any():
        yield Finding.warning(
            "order_insensitive",
            where,
            "has no sum that the order can change, so atomic adds would give identical runs too. "
            "To test the kernel itself, give it values whose sums round.",
        )


def _failure(case: Case, code: str, targets: Mask, message: str) -> Faults:
    source = case.naming.source
    places = _places(case, case.naming.at_step(source), targets)
    return Finding(code, source, message, places=places), targets


def _doubt(case: Case, code: str, targets: Mask, message: str) -> Faults:
    where = case.naming.at_step(case.naming.input)
    places = _places(case, where, targets)
    return Finding(code, where, message, Status.INCONCLUSIVE, places=places), targets


def _places(case: Case, where: str, targets: Mask) -> Places:
    def spell() -> Iterator[str]:
        for target in np.flatnonzero(targets):
            yield f"{where} target {case.naming.target(int(target))}"

    return Places(int(targets.sum()), spell)


def _some(case: Case, targets: Mask) -> str:
    example = case.naming.target(int(targets.argmax()))
    return f"{counted(int(targets.sum()), 'target')}, such as {example},"


def _more_power(case: Case) -> str:
    if case.scatter.sum_dtype in ("float16", "bfloat16"):
        return "Accumulate in a wider dtype, and say so with `accumulate`, or add fewer terms."
    return "Accumulate in a wider dtype, or judge fewer terms a target, or terms of one sign."


def _outside_bound(case: Case, cause: Cause | None) -> str:
    worst, given, sums = int(case.ranked[0]), case.seen.given, case.sums
    value, run = case.farthest.value[worst], int(case.farthest.run[worst])
    when, extent = f"run {run}", ""
    if run >= given.runs:
        when = f"shuffled run {run - given.runs}"
        extent = f" ({outside(sums, given).sum():,} in the given order)"
    observed = f"{value:.9g}" if np.isfinite(value) else "not finite"
    return (
        f"puts {counted(int(case.outside.sum()), 'target')} outside the rounding bound{extent}. "
        f"In {when}, target {case.naming.target(worst)} is {observed}, where the exact "
        f"{case.scatter.reduce} of {counted(int(sums.terms[worst]), 'term')} is "
        f"{sums.high[worst]:.9g} ± {sums.bound[worst]:.2g}. "
        f"{cause.advice if cause else _blame(case)}"
    )


def _blame(case: Case) -> str:
    given, is_recording = case.seen.given, case.seen.is_recording
    if not (given.lowest.values.any() or given.highest.values.any()):
        if is_recording:
            return "Every output is zero. Check that the kernel ran before the output was taken."
        return "The kernel left `out` at zero. It must add in place: its result is ignored."
    blame = "No order of summation explains that: look for a race, or a lost or doubled update."
    if is_recording:
        blame += f" Check too that the run had these very terms, in {case.scatter.sum_dtype}."
    if is_recording and case.scatter.initial is None and case.outside[case.writes == 0].any():
        blame += " Targets that nothing writes are not zero either: did `out` start at zero?"
    return blame


def _miscounted(case: Case, cause: Cause | None) -> str:
    wrong = np.flatnonzero(case.miscounted)
    worst = int(wrong[case.counts.error[wrong].argmax()])
    remedy = "Such sums never round: make each update one atomic add."
    if cause is not None:
        remedy = "Correct what `outside_bound` reports first."
    return (
        f"miscounts {counted(len(wrong), 'target')} when every weight is 1. Target "
        f"{case.naming.target(worst)} has {counted(int(case.writes[worst]), 'write')} and ends at "
        f"{case.counts.value[worst]:.9g}. {remedy}"
    )


def _varying(case: Case) -> str:
    given, target = case.seen.given, int(case.varying.argmax())
    low, high = given.lowest, given.highest
    return (
        f"differs at {counted(int(case.varying.sum()), 'target')} over "
        f"{counted(given.runs, 'run')} in one order. Target {case.naming.target(target)} is "
        f"{float(low.values[target])!r} in run {low.runs[target]} and "
        f"{float(high.values[target])!r} in run {high.runs[target]}. Add in a fixed order, as "
        "`torch.use_deterministic_algorithms(True)` does, or remove `require_deterministic`."
    )
