"""Run a kernel with torch: in the given order, in shuffled orders, and on weights of 1.

The lab's own code runs here, so the two public functions are called through `lab.apart`.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.atomics.runs import built_in
from pytest_labgates.atomics.runs.outputs import Observations, Outputs, collect
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.extras import require
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

if TYPE_CHECKING:
    from torch import Tensor

MOST_SHUFFLES = 20


@dataclass(frozen=True)
class Platform:
    """What torch says of the process in which a kernel ran."""

    device_name: str | None
    deterministic_algorithms: bool


class Launcher:
    """A subject's kernel, with its arguments on one device."""

    def __init__(self, lab: Lab, settings: Settings, scatter: Scatter, device: str) -> None:
        torch = require("torch", extra="torch")
        if settings.kernel in built_in.ADDERS:
            self._kernel = built_in.kernel_for(settings, device)
            self._needs_threads = built_in.adds_atomically_on_cpu(settings, device)
        else:
            self._kernel, self._needs_threads = lab.load(settings.kernel), True
            _check_signature(self._kernel, settings)
        self._shape = scatter.shape
        self._index = torch.tensor(scatter.index, device=device)
        arrays = [scatter.values] if scatter.weights is None else [scatter.values, scatter.weights]
        dtype = getattr(torch, scatter.dtype)
        self._operands = [torch.tensor(array).to(device, dtype) for array in arrays]

    def launch(self, order: Integers | None = None, on_ones: bool = False) -> Tensor:
        """One run, on copies, so that a kernel which changes its arguments spoils no other."""
        arguments = [self._index, *self._operands]
        if order is None:
            arguments = [argument.clone() for argument in arguments]
        else:
            positions = self._index.new_tensor(order)
            arguments = [argument[positions] for argument in arguments]
        if on_ones:
            for operand in arguments[1:]:
                operand.fill_(1)
        out: Tensor = arguments[1].new_zeros(self._shape)
        with _threads(self._needs_threads):
            self._kernel(out, *arguments)
        return out


def run_kernel(
    lab: Lab, settings: Settings, scatter: Scatter, device: str, watch: Sequence[int]
) -> tuple[Observations, Platform]:
    launcher = Launcher(lab, settings, scatter, device)
    shuffles = min(settings.runs, MOST_SHUFFLES) if settings.shuffle else 0
    # The mean of ones need not be exact, as their sum is.
    counted_runs = settings.runs if settings.reduce == "sum" else 0
    done = itertools.count(1)

    def runs(orders: Iterable[Integers | None], on_ones: bool = False) -> Iterator[NDArray[Any]]:
        for order in orders:
            yield _as_numpy(launcher.launch(order, on_ones))
            lab.progress(next(done), settings.runs + shuffles + counted_runs, "runs")

    given = collect(runs([None] * settings.runs), scatter.size, watch)
    shuffled = ones = None
    if shuffles:
        random = np.random.default_rng(0)
        orders = (random.permutation(len(scatter.index)) for _ in range(shuffles))
        with _blamed_on_shuffling(settings.kernel):
            shuffled = collect(runs(orders), scatter.size)
    if counted_runs:
        ones = collect(runs([None] * counted_runs, on_ones=True), scatter.size)
    return Observations(given, shuffled, ones, is_recording=False), _platform(device)


def run_sorted(lab: Lab, settings: Settings, scatter: Scatter, device: str) -> Outputs:
    """One run with the edges sorted by target."""
    order = np.argsort(scatter.index, kind="stable")
    out = Launcher(lab, settings, scatter, device).launch(order)
    return collect([_as_numpy(out)], scatter.size)


def _check_signature(kernel: Callable[..., Any], settings: Settings) -> None:
    arguments = ["out", "index", "values"]
    if settings.weights is not None:
        arguments.append("weights")
    try:
        signature = inspect.signature(kernel, follow_wrapped=False)
    except (TypeError, ValueError):  # Compiled functions have none.
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        message = (
            f"cannot be called as kernel({', '.join(arguments)}): {error}. "
            "Wrap it in a function of that form. It gets `weights` only if the subject has them."
        )
        raise InputError("bad_kernel", settings.kernel, message) from None


def _as_numpy(out: Tensor) -> NDArray[Any]:
    return out.detach().cpu().double().numpy()


@contextmanager
def _threads(needed: bool) -> Iterator[None]:
    """Give torch two threads for a while. A gate has one, on which no race could show."""
    import torch

    if not needed:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(built_in.ATOMIC_THREADS)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _blamed_on_shuffling(kernel: str) -> Iterator[None]:
    """The kernel has run in the given order, so an exception now is its check of the order."""
    import torch

    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise
    except (AssertionError, ValueError, IndexError, RuntimeError) as error:
        message = (
            f"runs in the given order, and raises {clipped(repr(error), 200)} in a shuffled one. "
            "If it needs a sorted index, set `shuffle: false`."
        )
        raise InputError("needs_order", kernel, message) from error


def _platform(device: str) -> Platform:
    import torch

    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else None
    return Platform(name, torch.are_deterministic_algorithms_enabled())
