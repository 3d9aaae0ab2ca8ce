"""Run a kernel, torch's own or the user's: in the given order, in other orders, and on probes.

A probe is small integers whose sums are exact. A lost, repeated, stale or swapped update shows in
it, whatever the precision.
"""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics import switches
from pytest_labgates.atomics.inputs.arrays import check_callable
from pytest_labgates.atomics.numerics.floats import FORMATS, Floats, Integers, Mask
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Outputs, Scatter, Sums
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.extras import require
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

if TYPE_CHECKING:
    from torch import Tensor

Kernel = Callable[..., object]
"""`kernel(out, index, values)`, with `weights` as a fourth argument if the subject has any."""
Run = Callable[[Scatter, int], Outputs]
"""Runs the kernel so many times on a scatter."""

RUNS = 100
MOST_SHUFFLES = 20
ATOMIC_ELEMENTS = 32_768
"""On the CPU, `index_put_` adds float32 atomically from this many elements on."""
MOST_ROUNDS = 4096
MANY_ROUNDS = 100
"""From here on, one pass over the edges does: two edges are rarely in the same round."""
FEWEST_PASSES, MOST_PASSES = 3, 8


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
class WrongUpdate:
    """What one edge, alone, does to a target. With no `edge`, the kernel's start is wrong."""

    edge: int | None
    target: int
    observed: float
    expected: float


@dataclass(frozen=True)
class Probed:
    rounds: int
    wrong: Mask
    """The targets that a probe put off their exact result."""
    covered: Mask
    """The targets at which every update was put to the test."""
    update: WrongUpdate | None
    """A fault of the first wrong probe, unless it came and went."""


@dataclass(frozen=True)
class KernelRuns:
    """What a kernel gave, besides its runs on the given values in the given order."""

    switches: switches.Switches
    all_runs: Outputs
    """Those runs, and then the shuffled ones."""
    probed: Probed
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
            trials = (run(trial, runs) for trial in _reorderable(scatter))
            reordered = next((outputs for outputs in trials if outputs.varies.any()), None)
        probed = probe(run, scatter, runs)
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


def probe(run: Run, scatter: Scatter, runs: int) -> Probed:
    """In each round a few edges of every target have a value, and the others are zero."""
    largest, at_once = _sizes(scatter)
    writes = scatter.writes
    rounds = int(np.clip(math.ceil(writes.max(initial=0) / at_once), 1, MOST_ROUNDS))
    passes = int(np.clip(runs // rounds, FEWEST_PASSES, MOST_PASSES)) if rounds < MANY_ROUNDS else 1
    smallest_change = 1 / np.maximum(writes, 1) if scatter.reduce == "mean" else 1
    wrong, covered = np.zeros(scatter.size, np.bool_), writes <= rounds * at_once
    random, update = np.random.default_rng(0), None
    for _ in range(passes):
        whole, turns = _integers(scatter, largest, random), _ranks(scatter, random) // at_once
        for turn in range(rounds):
            edges = np.flatnonzero((turns == turn) | ~scatter.kept)
            part = _only(whole, edges)
            sums = exact_sums(part)
            off = run(part, math.ceil(runs / (passes * rounds))).outside(sums)
            if off.any() and not wrong.any():
                update = _wrong_update(run, whole, edges, int(off.argmax()))
            wrong |= off
            covered &= 2 * sums.bound < smallest_change
    if not scatter.adds and not wrong.any() and (scatter.terms * whole.values < 0).any():
        # Some of the user's values would lose to the zero in `out`, and no probe's did so far.
        negated = dataclasses.replace(whole, values=-whole.values)
        sums, outputs = exact_sums(negated), run(negated, 1)
        if (wrong := outputs.outside(sums)).any():
            target = int(wrong.argmax())
            update = WrongUpdate(None, target, outputs.ends[1, target], sums.high[target])
    return Probed(passes * rounds, wrong, covered, update)


def _reorderable(scatter: Scatter) -> Iterator[Scatter]:
    """Values whose sums depend on their order, even if a wide sum is stored in a narrow type."""
    random = np.random.default_rng(0)
    values = random.normal(size=scatter.values.shape) / 16
    weights = None if scatter.weights is None else np.ones_like(scatter.weights)
    yield dataclasses.replace(scatter, values=values, weights=weights)
    ranks, cancelling = _ranks(scatter, random), values.copy()
    cancelling[ranks == 0], cancelling[ranks == 1] = 2.0**14, -(2.0**14)
    yield dataclasses.replace(scatter, values=cancelling, weights=weights)


def _sizes(scatter: Scatter) -> tuple[int, int]:
    """The largest term, and how many of them a target can take with no doubt about its result."""
    room = 2 ** FORMATS[scatter.dtype].precision
    if scatter.reduce == "sum":
        return 8, room // 8
    if scatter.reduce == "mean":
        # A kernel may divide each term first, and so round each.
        few = math.isqrt(2 ** (FORMATS[scatter.sum_dtype].precision - 4) + 4) - 2
        return 4, min(few, room // 32)
    return 64, 1  # Each edge has to win once.


def _integers(scatter: Scatter, largest: int, random: np.random.Generator) -> Scatter:
    shape, weights = scatter.values.shape, None
    if scatter.weights is not None:
        weights = random.choice([1.0, 2.0], scatter.weights.shape)
        largest //= 2
    signs = {"max": [1.0], "min": [-1.0]}.get(scatter.reduce, [1.0, -1.0])
    values = random.integers(1, largest + 1, shape) * random.choice(signs, shape)
    return dataclasses.replace(scatter, values=values, weights=weights)


def _ranks(scatter: Scatter, random: np.random.Generator) -> Integers:
    """The edges of each row, numbered from 0 in a random order."""
    rows = np.where(scatter.kept, scatter.index, -1)
    order = np.lexsort((random.random(len(rows)), rows))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(rows)) - rows[order].searchsorted(rows[order])
    return ranks


def _only(scatter: Scatter, edges: Integers) -> Scatter:
    values: Floats = np.zeros_like(scatter.values)
    values[edges] = scatter.values[edges]
    return dataclasses.replace(scatter, values=values)


def _wrong_update(run: Run, whole: Scatter, edges: Integers, target: int) -> WrongUpdate | None:
    """Halve the edges until one is left that puts the target off by itself."""

    def fault(few: Integers) -> WrongUpdate | None:
        part = _only(whole, few)
        sums, outputs = exact_sums(part), run(part, 1)
        if not outputs.outside(sums)[target]:
            return None
        edge = int(few[0]) if len(few) else None
        return WrongUpdate(edge, target, outputs.ends[1, target], sums.high[target])

    if on_zeros := fault(edges[:0]):
        return on_zeros
    is_own = (whole.index[edges] == target // whole.features) & whole.kept[edges]
    halves = [edges[is_own], edges[~is_own]]
    while found := next(((half, wrong) for half in halves if (wrong := fault(half))), None):
        edges, update = found
        if len(edges) <= 1:
            return update
        halves = np.array_split(edges, 2)
    return None
