"""Check that recorded outputs have the shape and the type that they are judged in."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from pytest_labgates.atomics.numerics.floats import FORMATS, fits, holds
from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.core.results import InputError

_REMEDY = "Set `dtype` to the type of the output, and `accumulate` if the sums ran in a wider one."


def as_runs(recorded: NDArray[Any], dimensions: int, name: str) -> NDArray[Any]:
    """Runs × rows × any trailing axes. One run may leave out the first axis, one row both."""
    runs = recorded
    if recorded.ndim in (dimensions - 1, dimensions):
        runs = recorded.reshape((1,) * (dimensions + 1 - recorded.ndim) + recorded.shape)
    if runs.dtype.kind != "f" or runs.ndim != dimensions + 1 or len(runs) == 0:
        axes = "runs × targets" + " × features" * (dimensions - 1)
        message = f"holds {recorded.dtype} of shape {recorded.shape}. Save floats, as {axes}."
        raise InputError("bad_value", name, message)
    return runs


def checked_runs(
    runs: NDArray[Any], stored_as: str, scatter: Scatter, name: str
) -> Iterator[NDArray[Any]]:
    shape = scatter.shape
    if runs.shape[1:] != shape:
        message = (
            f"has runs of shape {runs.shape[1:]}, not {shape}. "
            "Save the whole output of this scatter, with any runs along a first axis."
        )
        raise InputError("bad_value", name, message)
    for number, run in enumerate(runs):
        check_dtype(run, stored_as, scatter.dtype, name, f"in run {number}")
        yield scatter.without_identity(run)


def check_dtype(values: NDArray[Any], stored_as: str, dtype: str, name: str, part: str) -> None:
    """The bound of another dtype would raise false alarms, or be too wide to mean anything."""
    if stored_as in FORMATS and not holds(stored_as, dtype):
        message = f"holds {stored_as}, which cannot keep a {dtype} result. {_REMEDY}"
        raise InputError("bad_setting", name, message)
    if stored_as != dtype and not fits(values, dtype):
        message = f"has values {part} that are not {dtype} numbers. {_REMEDY}"
        raise InputError("bad_setting", name, message)
