"""Run the lab's own code in a child process: the runner behind `Lab.apart`."""

from __future__ import annotations

import gc
import io
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes import stacks
from pytest_labgates.core.processes.sandbox import ProcessLostError, Sandbox, tell
from pytest_labgates.core.results import InputError

_RELEASE_S = 30.0
"""How long a killed child may take to give back its memory, a card's included."""

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "_ALLOC_FAILED", "RESOURCE_EXHAUSTED")
"""What torch, its CUDA libraries and XLA say, in errors that are no MemoryError."""


class CrashError(Exception):
    """How code failed and where, as plain data: the error itself may need the lab's modules."""

    def __init__(self, code: str, message: str, stack: stacks.Stack) -> None:
        super().__init__(code, message, stack)
        self.code, self.message, self.stack = code, message, stack

    def __str__(self) -> str:
        return self.message

    @classmethod
    def of(cls, error: BaseException) -> CrashError:
        if isinstance(error, CrashError):
            return error
        message = f"{type(error).__name__}: {error}"
        starved = isinstance(error, RuntimeError) and any(say in message for say in _OUT_OF_MEMORY)
        code = "out_of_memory" if starved or isinstance(error, MemoryError) else "crash"
        return cls(code, message, stacks.of_error(error))

    @classmethod
    def of_loss(cls, lost: ProcessLostError) -> CrashError:
        message = f"The process that ran the lab's code {lost.how}."
        if lost.status == -signal.SIGKILL:
            message += (
                " That is how the system ends a process when memory runs out. "
                "Check the kernel's log, and use a smaller input or fewer workers (-n)."
            )
        elif lost.crashed:
            message += " Look for a fault in the compiled code that it calls."
        else:
            message += " Look for a call that ends the process, and raise an error there instead."
        return cls("process_ended", message, lost.stack)


class ChildRunner:
    """A `Lab.runner`. Its child serves one call after another, until one of them goes wrong."""

    def __init__(self) -> None:
        self._sandbox = Sandbox()
        self._started_in = _surroundings()

    def __call__(self, lab: Lab, function: Callable[..., Any], arguments: Sequence[object]) -> Any:
        if self._sandbox.died_idle or self._started_in != _surroundings():
            self.close()
        self._sandbox.listener = lab.progress
        request = io.BytesIO()
        _LabPickler(request, lab).dump((function, (lab, *arguments)))
        try:
            outcome = self._sandbox.call(
                _call, request.getvalue(), sys.path, sys.dont_write_bytecode
            )
        except ProcessLostError as lost:
            raise CrashError.of_loss(lost) from None
        lab.inputs.update(outcome.inputs)
        if isinstance(outcome.error, CrashError):
            self.close()
        if outcome.error is not None:
            raise outcome.error
        return outcome.value

    def close(self) -> None:
        """End the child, which frees all that it holds. The next call starts another."""
        self._sandbox.close(_RELEASE_S)
        self._sandbox = Sandbox()
        self._started_in = _surroundings()


def _surroundings() -> tuple[str, dict[str, str]]:
    """What a child takes from its parent as it starts, and libraries read only once."""
    variables = {key: value for key, value in os.environ.items() if key != "PYTEST_CURRENT_TEST"}
    return os.getcwd(), variables


class _LabPickler(pickle.Pickler):
    """Leaves out the parts of a lab that belong to this process, wherever the arguments hold it."""

    def __init__(self, file: io.BytesIO, lab: Lab) -> None:
        super().__init__(file)
        self._lab = lab

    def persistent_id(self, obj: object) -> str | None:
        if obj is self._lab.inputs:
            return "inputs"
        if obj is self._lab.progress:
            return "progress"
        return "runner" if obj is not None and obj is self._lab.runner else None


class _LabUnpickler(pickle.Unpickler):
    """Puts in the child's own version of each part that `_LabPickler` left out."""

    def __init__(self, request: bytes, inputs: dict[str, int]) -> None:
        super().__init__(io.BytesIO(request))
        self._parts = {"inputs": inputs, "progress": tell, "runner": None}

    def persistent_load(self, pid: str) -> object:
        return self._parts[pid]


@dataclass
class _Outcome:
    value: object = None
    error: InputError | CrashError | None = None
    inputs: dict[str, int] = field(default_factory=dict)


def _call(request: bytes, path: list[str], dont_write_bytecode: bool) -> _Outcome:
    """The child's side of a call."""
    sys.path[:] = path
    sys.dont_write_bytecode = dont_write_bytecode
    outcome = _Outcome()
    try:
        function, arguments = _LabUnpickler(request, outcome.inputs).load()
        outcome.value = function(*arguments)
    except InputError as error:
        outcome.error = InputError(error.finding.code, error.finding.where, error.finding.message)
    except BaseException as error:
        outcome.error = CrashError.of(error)
    gc.collect()  # A model holds cycles, and would stay in memory through the next gate.
    return outcome
