"""What runs of a scatter gave, and whether a recording of them has a usable shape and type."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.numerics.floats import FORMATS, Mask, fits, holds
from pytest_labgates.atomics.numerics.scatter import Scatter, Sums
from pytest_labgates.core.reading.tensors import StoredTensor
from pytest_labgates.core.results import InputError

_SET_DTYPE = (
    "Set `dtype` to the type of the output, and `accumulate` if the sums ran in a wider one."
)
_NOT_FLOATS = {
    **dict.fromkeys("biu", "Give floats: sums of integers can be compared exactly."),
    "c": "Judge the real and the imaginary parts, each by itself.",
}


class Outputs:
    """Each target's lowest and highest output, which is all that a bound needs of any runs."""

    def __init__(self, scatter: Scatter, runs: Iterable[NDArray[Any]]) -> None:
        self.runs = 0
        self.ends = np.full((2, scatter.size), [[np.inf], [-np.inf]])
        """The lowest outputs, then the highest. Any that is not finite counts as +inf."""
        self.first_runs = np.zeros(self.ends.shape, np.int32)
        """The first run that gave each of those."""
        self.add(scatter, runs)

    def add(self, scatter: Scatter, runs: Iterable[NDArray[Any]]) -> None:
        for run in runs:
            flat = scatter.without_identity(run.ravel())
            moved = np.flatnonzero(~((flat >= self.ends[0]) & (flat <= self.ends[1])))
            values = np.where(np.isfinite(flat[moved]), flat[moved], np.inf)
            for end, beyond in enumerate((np.less, np.greater)):
                new = beyond(values, self.ends[end, moved])
                self.ends[end, moved[new]] = values[new]
                self.first_runs[end, moved[new]] = self.runs
            self.runs += 1

    @property
    def varies(self) -> Mask:
        return np.asarray(self.ends[1] > self.ends[0])

    @property
    def widest_range(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.ptp(self.ends[:, self.varies], axis=0).max(initial=0))

    def outside(self, sums: Sums) -> Mask:
        """The targets that some run puts outside their bound."""
        return np.maximum(sums.error(self.ends[0]), sums.error(self.ends[1])) > sums.bound


def as_runs(
    recorded: StoredTensor, out: tuple[int, ...], name: str, hint: str = ""
) -> NDArray[Any]:
    """One output of the shape `out`, or a stack of them, as a stack."""
    values = recorded.values
    if values.dtype.kind != "f":
        remedy = _NOT_FLOATS.get(values.dtype.kind, "Give an array of floats, or a list of them.")
        raise InputError("bad_value", name, f"holds {recorded.dtype}. {remedy}")
    runs = values[None] if values.shape == out else values
    if runs.shape[1:] != out or not runs.shape or len(runs) == 0:
        message = f"has the shape {values.shape}. Give one output of {out}, or a stack of them."
        raise InputError("bad_value", name, f"{message} {hint}".strip())
    return runs


def check_dtype(runs: Iterable[NDArray[Any]], stored_as: str, dtype: str, name: str) -> None:
    """The bound of another dtype would raise false alarms, or be too wide to mean anything."""
    if stored_as in FORMATS and not holds(stored_as, dtype):
        message = f"holds {stored_as}, which cannot keep a {dtype} result. {_SET_DTYPE}"
        raise InputError("bad_setting", name, message)
    if stored_as != dtype and not all(fits(run, dtype) for run in runs):
        message = f"has values that are not {dtype} numbers. {_SET_DTYPE}"
        raise InputError("bad_setting", name, message)
