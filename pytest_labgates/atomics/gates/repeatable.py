"""`atomics.repeatable`: every torch operation of a step gives the same bits in every run."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pytest_labgates.atomics import switches
from pytest_labgates.atomics.inputs.arrays import check_callable
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count, PositiveInt
from pytest_labgates.core.extras import require
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement

if TYPE_CHECKING:
    from pytest_labgates.atomics.operations.compare import Difference, Site
    from pytest_labgates.atomics.operations.search import Search

RUNS = 5

Code = Literal["summation_order", "race", "unseeded", "uninitialised", "outside_input", "no_bound"]
_CURABLE = ("summation_order", "race", "no_bound")


@dataclass(frozen=True, kw_only=True)
class DifferingOperation:
    position: Count
    """Its number in the step."""
    operation: str
    """Its name in torch's dispatcher."""
    module: str
    """The innermost module that it runs in, or ran forward in."""
    line: str
    """The user's line."""
    backward: str
    """For a backward operation, its node of the graph."""
    forward_line: str
    """For a backward operation, the line of its forward one."""
    cause: Code
    """Why it differs."""
    accepted: bool
    """Whether that is rounding, and `accept_rounding` is set."""
    cure: str | None
    """The call under which the step was run again, and this operation repeated."""


@dataclass(frozen=True, kw_only=True)
class RepeatableEvidence:
    runs: PositiveInt
    """The runs that were compared, besides those with poisoned memory."""
    operations: Count
    """Those of one run that compute something."""
    switches: switches.Switches
    """The card, and torch's switches. They are the step's own, and none is changed."""
    differences: list[DifferingOperation]
    """In the order of the step: the first of each operation at each line."""
    unwatched: list[str]
    """Where the work of code outside the dispatcher comes in. Only its output is compared."""


@dataclass(frozen=True)
class Function:
    """A subject that names a `function`."""

    lab: Lab
    settings: Settings


def check_function(subject: Function, device: str = "cpu") -> Measurement[RepeatableEvidence]:
    """Judge a subject's `function`, or the step that it returns."""
    lab, settings = subject.lab, subject.settings
    torch, name = require("torch", extra="torch"), settings.function or ""
    from pytest_labgates.atomics.operations.state import seeded

    with switches.threads(max(torch.get_num_threads(), switches.RACING_THREADS)):
        with seeded():
            step = lab.load(name)
            if callable(step) and "device" in inspect.signature(step).parameters:
                step = functools.partial(step, device=device)
            check_callable(step, name)
            if _is_step(returned := step()):
                step = returned
            del returned
        root, kind = lab.code_folder or lab.root, device.partition(":")[0]
        return _judge(step, name, settings.runs or RUNS, settings.accept_rounding, root, kind)


def check_repeatable(
    step: Callable[[], object], *, runs: int = RUNS, accept_rounding: bool = False
) -> Measurement[RepeatableEvidence]:
    """Run `step` from the same seeds and state, and name each operation that does not repeat.

    With `accept_rounding`, differences that are proven to come from the order of a sum pass.
    """
    require("torch", extra="torch")
    if not isinstance(runs, int) or runs < 2:
        raise InputError("bad_value", "runs", f"is {runs!r}. Give 2 or more, to compare them.")
    check_callable(step, "step")
    return _judge(step, "step", runs, accept_rounding, Path.cwd(), device=None)


def _is_step(returned: object) -> bool:
    """A function, or an object that is called with no arguments, which a model is not."""
    if inspect.isroutine(returned) or isinstance(returned, functools.partial):
        return True
    is_object = callable(returned) and inspect.isfunction(call := type(returned).__call__)
    return is_object and len(inspect.signature(call).parameters) == 1


def _judge(
    step: Callable[[], object],
    name: str,
    runs: int,
    accept_rounding: bool,
    root: Path,
    device: str | None,
) -> Measurement[RepeatableEvidence]:
    from pytest_labgates.atomics.operations.search import Search
    from pytest_labgates.atomics.operations.state import rewinding
    from pytest_labgates.atomics.operations.tensors import leaves

    def checked() -> object:
        if any(map(_is_step, leaves(returned := step()))):
            message = "returns a function, which would never run. Give that function alone."
            raise InputError("bad_code", name, message)
        return returned

    result, overflow = Search(rewinding(checked), runs, root), Overflow()
    first = result.first
    found = sorted(result.found.values(), key=lambda difference: difference.position)
    accepted = ("summation_order",) if accept_rounding else ()
    faults = [fault for fault in found if fault.cause not in accepted]
    curable = {fault.record.site for fault in faults if fault.cause in _CURABLE}
    cured = dict(result.cures(curable))
    described = [_described(one, cured, one.cause in accepted) for one in found]
    evidence = RepeatableEvidence(
        runs=runs,
        operations=len(first.records),
        switches=switches.read("cuda" if "cuda" in first.devices else "cpu"),
        differences=overflow.cap("differences", described),
        unwatched=overflow.cap("unwatched", list(first.unwatched)),
    )
    findings = [_finding(fault, cured.get(fault.record.site), accept_rounding) for fault in faults]
    findings += _doubts(name, device, result)
    return Measurement(_summary(evidence, described), evidence, findings, overflow.artifacts)


def _described(found: Difference, cures: Mapping[Site, str], accepted: bool) -> DifferingOperation:
    place = found.record.place
    return DifferingOperation(
        position=found.position,
        operation=found.record.operator,
        module=place.module,
        line=place.called_at or place.line,
        backward=place.backward,
        forward_line=place.line if place.backward else "",
        cause=_code(found),
        accepted=accepted,
        cure=cures.get(found.record.site),
    )


def _code(difference: Difference) -> Code:
    return "no_bound" if difference.cause == "unkept" else difference.cause


def _finding(difference: Difference, cure: str | None, accept_rounding: bool) -> Finding:
    record, cause, detail = difference.record, difference.cause, difference.detail
    place, differs = record.place, f"differs on equal inputs {detail}".strip()
    message = {
        "summation_order": f"{differs}.",
        "race": f"{differs}.",
        "unseeded": (
            "draws from a generator that has no fixed seed. Call `manual_seed` on it, with a "
            "constant below 2**32."
        ),
        "uninitialised": (
            f"brings memory into the result that was allocated at {detail} and never written. "
            "Allocate zeros, or write every element."
        ),
        "outside_input": f"{detail}. Seed that source inside the step, or make it constant.",
        "no_bound": f"{differs}, and has no bound that could show this to be rounding.",
        "unkept": "differed on equal inputs, but not again once its output was kept. Raise `runs`.",
    }[cause]
    if cure:
        message += f" It repeats under `{cure}`."
    elif cause in _CURABLE:
        message += " Neither deterministic algorithms nor one thread is shown to cure it."
    if cause == "summation_order":
        message += " To allow it, set `accept_rounding`."
    if place.backward:
        message = f"in the backward pass from {place.called_at}, {message}"
    is_open = accept_rounding and cause in ("no_bound", "unkept", "outside_input")
    return Finding(
        _code(difference),
        f"{place.line} {record.operator}".strip(),
        f"in {place.module}, {message}" if place.module else message,
        Status.INCONCLUSIVE if is_open else Status.FAIL,
        group=record.operator,
        also=tuple(filter(None, [place.line, place.module])),
    )


def _doubts(name: str, device: str | None, result: Search) -> Iterator[Finding]:
    used, operations = result.first.devices, len(result.first.records)
    if not used - {"meta"}:
        message = "runs no torch operation that can be watched. Give a function that runs a model."
        yield Finding.inconclusive("empty", name, message, whole=True)
    elif device and device not in used:
        message = f"runs nothing on {device}. Give it a parameter `device`, or correct `devices`."
        yield Finding.inconclusive("empty", name, message, whole=True)
    elif result.first.ends_not_finite:
        message = "ends in NaN or infinity, which hides any difference. Make its results finite."
        yield Finding.inconclusive("empty", name, message, whole=True)
    if (stopped_at := result.stopped_at) is not None and stopped_at < operations:
        message = (
            f"takes another course from operation {stopped_at:,} of {operations:,} on, so the rest "
            "is not judged. Correct the difference there first."
        )
        yield Finding.inconclusive("later_differences", name, message, whole=True)


def _summary(evidence: RepeatableEvidence, found: Sequence[DifferingOperation]) -> str:
    used = evidence.switches.get("card") or counted(int(evidence.switches["threads"]), "thread")
    extent = f"{counted(evidence.operations, 'operation')} in {evidence.runs} runs on {used}"
    if unwatched := evidence.unwatched:
        extent += f", and the output of unwatched code at {counted(len(unwatched), 'place')}"
    if faults := [operation for operation in found if not operation.accepted]:
        return f"first difference at {faults[0].operation} ({faults[0].cause}), of {extent}"
    if found:
        return f"rounding alone, at {counted(len(found), 'line')}, in {extent}"
    return f"the same bits from {extent}"
