"""What a gate raised, as a finding and, where it helps, a traceback."""

from __future__ import annotations

import pytest

from pytest_labgates.core.processes import stacks
from pytest_labgates.core.processes.apart import CrashError
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import clipped
from pytest_labgates.plugin.resources.clock import TimedOut
from pytest_labgates.plugin.trial import Trial
from pytest_labgates.plugin.verdict import frames

_CALLS_SHOWN = 8
_MEMORY_REMEDY = (
    "Use a smaller input or a narrower dtype, stop what else holds the memory, "
    "or run this subject on a larger machine or card."
)


def is_assertion(error: BaseException) -> bool:
    """An `assert` inside a decoder or kernel that a family called is a crash, not a verdict."""
    if isinstance(error, pytest.xfail.Exception | TimedOut):
        return False
    if not isinstance(error, AssertionError | pytest.fail.Exception):
        return False
    stack = frames.without_pytest(stacks.of_error(error))
    if stack and _is_testing_helper(stack[-1]):
        stack = stack[:-1]
    return not any(map(frames.is_ours, stack))


def _is_testing_helper(frame: stacks.Frame) -> bool:
    """Whether the call is one of `pytest_labgates.testing`, which assert on the gate's behalf."""
    return frames.is_ours(frame) and frame.function.startswith("assert_")


def explain(trial: Trial, error: BaseException) -> tuple[Finding, str]:
    """The finding, and the traceback for the terminal: empty unless code went wrong."""
    if isinstance(error, InputError):
        return error.finding, ""
    if isinstance(error, TimedOut):
        return _timeout(trial, error)
    if is_assertion(error):
        message = _one_line(error) or "the gate's assertion does not hold"
        # It cuts the gate short, so no waiver for a place or a number of faults may cover it.
        return Finding("assertion", trial.subject.name, message, whole=True), ""
    if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        message = (
            f"A gate cannot skip or xfail ({_one_line(error)}). "
            "Add a waiver, or leave the subject out."
        )
        return Finding("skip_refused", trial.id, message, Status.ERROR), ""
    return _crash(trial, CrashError.of(error))


def _crash(trial: Trial, crash: CrashError) -> tuple[Finding, str]:
    message = _one_line(crash)
    if crash.code == "out_of_memory":
        message = f"{message.rstrip(':. ')}. {_MEMORY_REMEDY}"
    stack = frames.of_the_lab(frames.without_pytest(crash.stack))
    return _at_end_of(stack, trial, crash.code, message, crash.message)


def _timeout(trial: Trial, error: TimedOut) -> tuple[Finding, str]:
    whole = frames.since_pytest(error.stack)
    stack = frames.of_the_lab(whole)
    is_the_labs = any(map(frames.is_written_by_the_lab, stack)) and not frames.is_ours(stack[-1])
    if not is_the_labs:
        stack = [frame for frame in whole if not frames.is_import(frame)]
    stuck = f" It was in {frames.chain(trial.lab, stack, _CALLS_SHOWN)}." if stack else ""
    message = (
        f"No result after {error.limit_s:g} s.{stuck} "
        "If it is slow and not stuck, raise `timeout_s`."
    )
    if not is_the_labs:
        return Finding("timeout", trial.id, message, Status.ERROR), ""
    return _at_end_of(stack, trial, "timeout", message, f"Stopped after {error.limit_s:g} s")


def _at_end_of(
    stack: stacks.Stack, trial: Trial, code: str, message: str, last_line: str
) -> tuple[Finding, str]:
    if not stack:
        return Finding(code, trial.id, message, Status.ERROR), ""
    finding = Finding(code, frames.place(trial.lab, frames.to_blame(stack)), message, Status.ERROR)
    return finding, frames.as_traceback(stack, last_line)


def _one_line(error: BaseException) -> str:
    return clipped(" ".join(str(error).split()), 500)
