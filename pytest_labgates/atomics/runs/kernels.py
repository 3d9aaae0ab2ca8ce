"""Run a kernel, torch's own or the user's: in the given order, in other orders, and on probes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics import switches
from pytest_labgates.atomics.inputs.in_memory import check_callable
from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.atomics.numerics.scatter import Scatter, Sums
from pytest_labgates.atomics.runs import probes
from pytest_labgates.atomics.runs.outputs import Outputs, collect, outside
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.extras import require
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

if TYPE_CHECKING:
    from torch import Tensor

Kernel = Callable[..., object]
"""`kernel(out, index, values)`, with `weights` as a fourth argument if the subject has any."""

RUNS = 100
MOST_SHUFFLES = 20
ATOMIC_ELEMENTS = 32_768
"""On the CPU, `index_put_` adds float32 atomically from this many elements on."""


def scatter_add(out: Tensor, index: Tensor, values: Tensor) -> None:
    out.scatter_add_(0, _spread(index, values).expand_as(values), values)


def index_add(out: Tensor, index: Tensor, values: Tensor) -> None:
    out.index_add_(0, index, values)


def index_put(out: Tensor, index: Tensor, values: Tensor) -> None:
    out.index_put_((index,), values, accumulate=True)


def padded_index_put(out: Tensor, index: Tensor, values: Tensor) -> None:
    """Zeros follow each term rather than the last, so that every thread gets real terms."""
    stride = math.ceil(ATOMIC_ELEMENTS / max(values.numel(), 1))
    padded = values.new_zeros((len(values) * stride, *values.shape[1:]))
    padded[::stride] = values
    index_put(out, index.repeat_interleave(stride), padded)


ADDERS: dict[str, Kernel] = {add.__name__: add for add in (scatter_add, index_add, index_put)}


def kernel_for(settings: Settings, scatter: Scatter, device: str) -> Kernel:
    """The named adder, with the subject's marks, weights, accumulator and reduction around it."""
    import torch

    is_atomic = is_atomic_on_cpu(settings, scatter, device)
    add = padded_index_put if is_atomic else ADDERS[settings.kernel]
    wide = getattr(torch, scatter.sum_dtype)

    def kernel(out: Tensor, index: Tensor, values: Tensor, weights: Tensor | None = None) -> None:
        sums, terms = out.to(wide), values.to(wide)
        if weights is not None:
            terms = terms * _spread(weights, terms)
        if settings.ignore_index is not None:
            kept = index != settings.ignore_index
            index, terms = index[kept], terms[kept]
        if scatter.adds:
            add(sums, index, terms)
        else:
            spread = _spread(index, terms).expand_as(terms)
            sums.scatter_reduce_(0, spread, terms, f"a{scatter.reduce}", include_self=False)
        if scatter.reduce == "mean":
            sums = sums / _spread(index.bincount(minlength=len(out)).clamp(min=1), sums)
        out.copy_(sums)

    return kernel


def is_atomic_on_cpu(settings: Settings, scatter: Scatter, device: str) -> bool:
    return (settings.kernel, scatter.sum_dtype, device) == ("index_put", "float32", "cpu")


def _spread(leading: Tensor, over: Tensor) -> Tensor:
    return leading.reshape(*leading.shape, *[1] * (over.ndim - leading.ndim))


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
        if settings.kernel in ADDERS:
            self._kernel = kernel_for(settings, scatter, device)
            self.needs_threads = is_atomic_on_cpu(settings, scatter, device)
        else:
            self._kernel, self.needs_threads = lab.load(settings.kernel), True
            arguments = ["out", "index", "values"] + ["weights"] * bool(settings.weights)
            check_callable(self._kernel, settings.kernel, "kernel", *arguments)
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
    racing = switches.threads(switches.RACING_THREADS) if launcher.needs_threads else nullcontext()
    with switches.full_reductions(), racing:
        given = launcher.run(scatter, runs)
        if settings.shuffle:
            shuffled = _shuffled(launcher, scatter, min(runs, MOST_SHUFFLES), settings.kernel)
        if (np.diff(scatter.index) < 0).any() and outside(sums, given).any():
            in_sorted_order = launcher.run_in(scatter, [np.argsort(scatter.index, kind="stable")])
        if settings.require_deterministic and not given.varies.any():
            trials = (launcher.run(trial, runs) for trial in probes.reorderable(scatter))
            reordered = next((outputs for outputs in trials if outputs.varies.any()), None)
        probed = probes.probe(launcher.run, scatter, runs)
        used = switches.read(device.partition(":")[0])
    return given, KernelRuns(used, shuffled, probed, reordered, in_sorted_order)


def _shuffled(launcher: Launcher, scatter: Scatter, runs: int, kernel: str) -> Outputs:
    """The kernel has run in the given order, so an exception now is its check of the order."""
    import torch

    random, edges = np.random.default_rng(0), len(scatter.index)
    try:
        return launcher.run_in(scatter, (random.permutation(edges) for _ in range(runs)))
    except torch.cuda.OutOfMemoryError:
        raise
    except (AssertionError, ValueError, IndexError, RuntimeError) as error:
        message = (
            f"runs in the given order, and raises {clipped(repr(error), 200)} in a shuffled one. "
            "If it needs a sorted index, set `shuffle: false`."
        )
        raise InputError("bad_code", kernel, message) from error
