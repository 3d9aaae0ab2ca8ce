"""A gate that raised, crashed or ran out of time, as a finding and a traceback."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Sequence
from typing import Any

import pytest

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes import stacks
from pytest_labgates.core.processes.sandbox import ProcessLostError
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import clipped
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.plugin import frames

Failure = tuple[Finding, list[str]]
"""The finding, and lines of a traceback for the terminal: none unless code went wrong."""

_CALLS_SHOWN = 8
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "_ALLOC_FAILED", "RESOURCE_EXHAUSTED")
"""What torch, its CUDA libraries and XLA say, in errors that are no MemoryError."""
_MEMORY_REMEDY = (
    "Use a smaller input or a narrower dtype, stop what else holds the memory, "
    "or run this subject on a larger machine or card."
)


def unmeasured(finding: Finding) -> Measurement[Any]:
    """What stands for the measurement of a gate that was cut short."""
    is_error = finding.status is Status.ERROR
    return Measurement("not judged" if is_error else "an assertion fails", {}, [finding])


def with_findings(measurement: Measurement[Any], more: Sequence[Finding]) -> Measurement[Any]:
    """The measurement, and what went wrong beside it."""
    summary = f"{measurement.summary}, but {more[0].code} at {more[0].where}"
    return dataclasses.replace(
        measurement, summary=summary, findings=[*more, *measurement.findings]
    )


def unreportable(gate: str, error: Exception) -> InputError:
    message = f"What it measured cannot be reported ({error}). Correct the gate."
    return InputError("bad_code", gate, message)


def explain(error: BaseException, gate: str, subject: str, lab: Lab) -> Failure:
    if isinstance(error, BaseExceptionGroup):
        each = [explain(inner, gate, subject, lab) for inner in error.exceptions]
        return max(each, key=lambda failure: failure[0].status.weight)
    if isinstance(error, InputError):
        finding = error.finding  # A class of the lab's could not be unpickled.
        return Finding(finding.code, finding.where, finding.message, Status.ERROR), []
    if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception | pytest.exit.Exception):
        message = (
            f"A gate cannot skip, xfail or end the run ({_one_line(str(error))}). "
            "Raise InputError, add a waiver, or leave the subject out."
        )
        return Finding("bad_code", gate, message, Status.ERROR), []
    stack = frames.without_plumbing(stacks.of_error(error))
    if isinstance(error, AssertionError | pytest.fail.Exception) and _is_the_gates_own(stack):
        message = _one_line(str(error)) or "The gate's assertion does not hold."
        return Finding("assertion", subject, message, whole=True), []
    text = f"{type(error).__name__}: {error}"
    code, message = "crash", _one_line(text)
    starved = isinstance(error, RuntimeError) and any(say in text for say in _OUT_OF_MEMORY)
    if starved or isinstance(error, MemoryError):
        code, message = "out_of_memory", f"{message.rstrip(':. ')}. {_MEMORY_REMEDY}"
    return _at_end_of(frames.of_the_lab(stack), lab, Finding(code, gate, message, Status.ERROR))


def lost(error: ProcessLostError, gate: str, lab: Lab) -> Failure:
    """The gate's process gave no answer."""
    remedy = "Look for a call that ends the process, and raise an error there instead."
    if error.crashed:
        remedy = "Look for a fault in the compiled code that it calls."
    elif error.status == -signal.SIGKILL:
        remedy = (
            "That is how the system ends a process when memory runs out. "
            "Check the kernel's log, and use a smaller input or fewer workers (-n)."
        )
    finding = Finding("crash", gate, f"The gate's process {error.how}. {remedy}", Status.ERROR)
    return _at_end_of(frames.of_the_lab(frames.without_plumbing(error.stack)), lab, finding)


def timed_out(limit_s: float, stack: stacks.Stack, gate: str, lab: Lab) -> Finding:
    calls = frames.chain(lab, stack, _CALLS_SHOWN)
    stuck = f" It was in {calls}." if calls else ""
    message = f"No result after {limit_s:g} s.{stuck} If it is only slow, raise `timeout_s`."
    return Finding("timeout", gate, message, Status.ERROR)


def _is_the_gates_own(stack: stacks.Stack) -> bool:
    """An `assert` inside a decoder or kernel that a family called is a crash, not a verdict.

    The functions of `pytest_labgates.testing` assert on the gate's behalf.
    """
    if stack and frames.is_ours(stack[-1]) and stack[-1].function.startswith("assert_"):
        stack = stack[:-1]
    return not any(map(frames.is_ours, stack))


def _at_end_of(stack: stacks.Stack, lab: Lab, finding: Finding) -> Failure:
    if not stack:
        return finding, []
    where = frames.place(lab, frames.to_blame(stack))
    return Finding(finding.code, where, finding.message, finding.status), frames.lines(stack)


def _one_line(text: str) -> str:
    return clipped(" ".join(text.split()), 500)
