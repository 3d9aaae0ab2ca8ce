"""Run a kernel, torch's own or the user's: in the given order, in other orders, and on probes."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator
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
from pytest_labgates.atomics.runs.outputs import Outputs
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


def _around(add: Kernel, scatter: Scatter, mark: int | None) -> Kernel:
    """An adder, with the subject's marks, weights, accumulator and reduction around it."""
    import torch

    wide = getattr(torch, scatter.sum_dtype)

    def kernel(out: Tensor, index: Tensor, values: Tensor, weights: Tensor | None = None) -> None:
        sums, terms = out.to(wide), values.to(wide)
        if weights is not None:
            terms = terms * _spread(weights, terms)
        if mark is not None:
            kept = index != mark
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


def _spread(leading: Tensor, over: Tensor) -> Tensor:
    return leading.reshape(*leading.shape, *[1] * (over.ndim - leading.ndim))


@dataclass(frozen=True)
class KernelRuns:
    """What a kernel gave, besides its runs on the given values in the given order."""

    switches: switches.Switches
    all_runs: Outputs
    """Those runs, and then the shuffled ones."""
    probed: probes.Probed
    reordered: Outputs | None
    """With `require_deterministic`, runs that differ on values whose order matters."""
    in_sorted_order: Outputs | None
    """A run with the edges sorted by target. It explains a failure, and is not judged."""


def run_kernel(
    lab: Lab, settings: Settings, scatter: Scatter, sums: Sums, device: str
) -> tuple[Outputs, KernelRuns]:
    """The runs on the given values in the given order, and all the others."""
    torch, runs = require("torch", extra="torch"), settings.runs or RUNS
    kernel, can_race = _kernel(lab, settings, scatter, device)
    marked = np.where(scatter.kept, scatter.index, settings.ignore_index or 0)
    index, dtype = torch.tensor(marked, device=device), getattr(torch, scatter.dtype)

    def launch(trial: Scatter, orders: Iterable[Integers | None]) -> Iterator[NDArray[Any]]:
        """Each run gets copies, so that a kernel which changes its arguments spoils no other."""
        arrays = [trial.values] if trial.weights is None else [trial.values, trial.weights]
        arguments = [index, *(torch.tensor(array).to(device, dtype) for array in arrays)]
        for order in orders:
            out = arguments[1].new_zeros(trial.shape)
            if order is None:
                kernel(out, *(argument.clone() for argument in arguments))
            else:
                kernel(out, *(argument[index.new_tensor(order)] for argument in arguments))
            yield np.asarray(out.detach().cpu().double())

    def run(trial: Scatter, times: int) -> Outputs:
        return Outputs(trial, launch(trial, [None] * times))

    racing = switches.threads(switches.RACING_THREADS) if can_race else nullcontext()
    with switches.full_reductions(), racing:
        given, reordered, in_sorted_order = run(scatter, runs), None, None
        all_runs, random = copy.deepcopy(given), np.random.default_rng(0)
        if settings.shuffle:
            orders = (random.permutation(len(index)) for _ in range(min(runs, MOST_SHUFFLES)))
            all_runs.add(scatter, _unless_refused(launch(scatter, orders), settings.kernel))
        if (np.diff(scatter.index) < 0).any() and given.outside(sums).any():
            order = np.argsort(scatter.index, kind="stable")
            in_sorted_order = Outputs(scatter, launch(scatter, [order]))
        if settings.require_deterministic and not given.varies.any():
            trials = (run(trial, runs) for trial in probes.reorderable(scatter))
            reordered = next((outputs for outputs in trials if outputs.varies.any()), None)
        probed = probes.probe(run, scatter, runs)
        used = switches.read(device.partition(":")[0])
    return given, KernelRuns(used, all_runs, probed, reordered, in_sorted_order)


def _kernel(lab: Lab, settings: Settings, scatter: Scatter, device: str) -> tuple[Kernel, bool]:
    """The subject's kernel, and whether the CPU's threads may race in it."""
    if settings.kernel not in ADDERS:
        kernel, weights = lab.load(settings.kernel), ["weights"] if settings.weights else []
        check_callable(kernel, settings.kernel, "kernel", "out", "index", "values", *weights)
        return kernel, True
    is_atomic = (settings.kernel, scatter.sum_dtype, device) == ("index_put", "float32", "cpu")
    add = padded_index_put if is_atomic else ADDERS[settings.kernel]
    return _around(add, scatter, settings.ignore_index), is_atomic


def _unless_refused(shuffled: Iterator[NDArray[Any]], kernel: str) -> Iterator[NDArray[Any]]:
    """The kernel has run in the given order, so an exception now is its check of the order."""
    import torch

    try:
        yield from shuffled
    except torch.cuda.OutOfMemoryError:
        raise
    except (AssertionError, ValueError, IndexError, RuntimeError) as error:
        message = (
            f"runs in the given order, and raises {clipped(repr(error), 200)} in a shuffled one. "
            "If it needs a sorted index, set `shuffle: false`."
        )
        raise InputError("bad_code", kernel, message) from error
