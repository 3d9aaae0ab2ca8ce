"""A gate that raised, crashed or ran out of time, as a finding and a traceback."""

from __future__ import annotations

import dataclasses
import re
import signal
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes import stacks
from pytest_labgates.core.processes.sandbox import ProcessLostError
from pytest_labgates.core.processes.stacks import Frame, Stack
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import clipped
from pytest_labgates.core.verdict import Measurement

Failure = tuple[Finding, list[str]]
"""The finding, and lines of a traceback for the terminal: none unless code went wrong."""

_CALLS_SHOWN = 8
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "_ALLOC_FAILED", "RESOURCE_EXHAUSTED")
"""What torch, its CUDA libraries and XLA say, in errors that are no MemoryError."""
_MEMORY_REMEDY = (
    "Use a smaller input or a narrower dtype, stop what else holds the memory, "
    "or run this subject on a larger machine or card."
)
_PACKAGE = Path(__file__).parents[1]
_STDLIB = re.escape(sysconfig.get_path("stdlib"))
_INSTALLED = re.compile(rf".*/(?:site|dist)-packages/|{_STDLIB}/")
_PLUMBING = re.compile(
    rf"<frozen importlib|<string>$|.*/(_pytest|pluggy)/"
    rf"|{_STDLIB}/(concurrent/|asyncio/|threading\.py|contextlib\.py)"
    rf"|{re.escape(str(_PACKAGE))}/(plugin|core/processes)/"
)
"""The files whose calls only pass control on to the gate, or to what it hands to a pool."""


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
    stack = _without_plumbing(stacks.of_error(error))
    if isinstance(error, AssertionError | pytest.fail.Exception) and _is_the_gates_own(stack):
        message = _one_line(str(error)) or "The gate's assertion does not hold."
        return Finding("assertion", subject, message, whole=True), []
    text = f"{type(error).__name__}: {error}"
    code, message = "crash", _one_line(text)
    starved = isinstance(error, RuntimeError) and any(say in text for say in _OUT_OF_MEMORY)
    if starved or isinstance(error, MemoryError):
        code, message = "out_of_memory", f"{message.rstrip(':. ')}. {_MEMORY_REMEDY}"
    return _at_end_of(_of_the_lab(stack), lab, Finding(code, gate, message, Status.ERROR))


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
    return _at_end_of(_of_the_lab(_without_plumbing(error.stack)), lab, finding)


def timed_out(limit_s: float, stack: Stack, gate: str, lab: Lab) -> InputError:
    calls = chain(lab, stack, _CALLS_SHOWN)
    stuck = f" It was in {calls}." if calls else ""
    message = f"No result after {limit_s:g} s.{stuck} If it is only slow, raise `timeout_s`."
    return InputError("timeout", gate, message)


def _is_the_gates_own(stack: Stack) -> bool:
    """An `assert` inside a decoder or kernel that a family called is a crash, not a verdict.

    The functions of `pytest_labgates.testing` assert on the gate's behalf.
    """
    if stack and _is_ours(stack[-1]) and stack[-1].function.startswith("assert_"):
        stack = stack[:-1]
    return not any(map(_is_ours, stack))


def _at_end_of(stack: Stack, lab: Lab, finding: Finding) -> Failure:
    if not stack:
        return finding, []
    where = _place(lab, _to_blame(stack))
    calls = traceback.format_list([traceback.FrameSummary(*frame) for frame in stack])
    return dataclasses.replace(finding, where=where), "".join(calls).splitlines()


def _one_line(text: str) -> str:
    return clipped(" ".join(text.split()), 500)


def _is_ours(frame: Frame) -> bool:
    """Whether the call is in this package. The gates' own files count as the lab's."""
    path = Path(frame.file)
    return path.is_relative_to(_PACKAGE) and path.parent != _PACKAGE / "gates"


def _without_plumbing(stack: Stack) -> Stack:
    return [frame for frame in stack if not _PLUMBING.match(frame.file)]


def _of_the_lab(stack: Stack) -> Stack:
    """The lab's calls, from where a family called them. Where the fault is ours, every call."""
    start = next((index for index, frame in enumerate(stack) if _is_ours(frame)), 0)
    theirs = [frame for frame in stack[start:] if not _is_ours(frame)]
    return theirs if any(map(_is_written_by_the_lab, theirs)) else stack


def _is_written_by_the_lab(frame: Frame) -> bool:
    """Whether the call is in a file that is neither Python's, an installed package's nor ours."""
    return not (frame.file.startswith("<") or _INSTALLED.match(frame.file) or _is_ours(frame))


def _to_blame(stack: Stack) -> Frame:
    """The last call that the lab wrote since a family's last, or else the very last."""
    since_ours = max((index for index, frame in enumerate(stack) if _is_ours(frame)), default=0)
    return (list(filter(_is_written_by_the_lab, stack[since_ours:])) or stack)[-1]


def _place(lab: Lab, frame: Frame) -> str:
    """A file is named from the lab, or from the folder in which its package is installed."""
    if _is_ours(frame):
        name = str(Path(frame.file).relative_to(_PACKAGE.parent))
    elif installed := _INSTALLED.match(frame.file):
        name = frame.file[installed.end() :]
    else:
        name = lab.name(frame.file)
    return f"{name}:{frame.line}"


def chain(lab: Lab, stack: Stack, most: int) -> str:
    """The innermost calls of a live stack on one line, the last one first."""
    inner = _of_the_lab(_without_plumbing(stack))[-most:]
    return ", called from ".join(f"{call.function} ({_place(lab, call)})" for call in inner[::-1])
