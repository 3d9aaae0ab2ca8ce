"""Run a kernel with torch: in the given order, in other orders, and on probes."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics import switches
from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.atomics.numerics.sums import Sums
from pytest_labgates.atomics.runs import built_in, probes
from pytest_labgates.atomics.runs.outputs import Outputs, collect, outside
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.extras import require
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

RUNS = 100
MOST_SHUFFLES = 20


@dataclass(frozen=True)
class KernelRuns:
    """What a kernel gave, besides its runs on the given values in the given order."""

    switches: switches.Switches
    shuffled: Outputs | None
    probed: probes.Probed
    reordered: Outputs | None
    """With `require_deterministic`, runs that differ on values whose order matters."""
    in_sorted_order: Outputs | None
    """A run with the edges sorted by target. It explains a failure, and is not judged."""


class Launcher:
    """A subject's kernel, on one device."""

    def __init__(self, lab: Lab, settings: Settings, scatter: Scatter, device: str) -> None:
        self._torch = require("torch", extra="torch")
        if settings.kernel in built_in.ADDERS:
            self._kernel = built_in.kernel_for(settings, scatter, device)
            self.needs_threads = built_in.is_atomic_on_cpu(settings, scatter, device)
        else:
            self._kernel, self.needs_threads = lab.load(settings.kernel), True
            _check_signature(self._kernel, settings)
        marked = np.where(scatter.kept, scatter.index, settings.ignore_index or 0)
        self._index = self._torch.tensor(marked, device=device)

    def run(self, scatter: Scatter, times: int) -> Outputs:
        return self.run_in(scatter, [None] * times)

    def run_in(self, scatter: Scatter, orders: Iterable[Integers | None]) -> Outputs:
        """Each run gets copies, so that a kernel which changes its arguments spoils no other."""
        torch, index = self._torch, self._index
        arrays = [scatter.values] if scatter.weights is None else [scatter.values, scatter.weights]
        dtype = getattr(torch, scatter.dtype)
        arguments = [index, *(torch.tensor(array).to(index.device, dtype) for array in arrays)]

        def launch(order: Integers | None) -> NDArray[Any]:
            out = arguments[1].new_zeros(scatter.shape)
            if order is None:
                self._kernel(out, *(argument.clone() for argument in arguments))
            else:
                self._kernel(out, *(argument[index.new_tensor(order)] for argument in arguments))
            return scatter.without_identity(np.asarray(out.detach().cpu().double()))

        return collect(map(launch, orders), scatter.size)


def run_kernel(
    lab: Lab, settings: Settings, scatter: Scatter, sums: Sums, device: str
) -> tuple[Outputs, KernelRuns]:
    launcher, runs = Launcher(lab, settings, scatter, device), settings.runs or RUNS
    shuffled = reordered = in_sorted_order = None
    with ExitStack() as stack:
        stack.enter_context(switches.full_reductions())
        if launcher.needs_threads:
            stack.enter_context(switches.threads(switches.RACING_THREADS))
        given = launcher.run(scatter, runs)
        if settings.shuffle:
            random = np.random.default_rng(0)
            shuffles = range(min(runs, MOST_SHUFFLES))
            with _blamed_on_shuffling(settings.kernel):
                orders = (random.permutation(len(scatter.index)) for _ in shuffles)
                shuffled = launcher.run_in(scatter, orders)
        if (np.diff(scatter.index) < 0).any() and outside(sums, given).any():
            in_sorted_order = launcher.run_in(scatter, [np.argsort(scatter.index, kind="stable")])
        if settings.require_deterministic and not given.varies.any():
            trials = (launcher.run(trial, runs) for trial in probes.reorderable(scatter))
            reordered = next((outputs for outputs in trials if outputs.varies.any()), None)
        probed = probes.probe(launcher.run, scatter, runs)
        used = switches.read(device.partition(":")[0])
    return given, KernelRuns(used, shuffled, probed, reordered, in_sorted_order)


def _check_signature(kernel: Any, settings: Settings) -> None:
    arguments = ["out", "index", "values"]
    if settings.weights is not None:
        arguments.append("weights")
    try:
        inspect.signature(kernel, follow_wrapped=False).bind(*arguments)
    except ValueError:  # Compiled functions have no signature.
        return
    except TypeError as error:
        message = (
            f"cannot be called as kernel({', '.join(arguments)}): {error}. "
            "Wrap it in a function of that form. It gets `weights` only if the subject has them."
        )
        raise InputError("bad_code", settings.kernel, message) from None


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
        raise InputError("bad_code", kernel, message) from error
