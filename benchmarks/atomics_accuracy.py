"""How often the atomics checks are right. `python -m benchmarks.atomics_accuracy steps|sums`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from benchmarks.atomics_models import MODELS, Plant
from pytest_labgates.atomics import check_repeatable, check_scatter
from pytest_labgates.atomics.numerics.floats import FORMATS
from pytest_labgates.atomics.numerics.scatter import Outputs, Scatter
from pytest_labgates.atomics.runs.kernels import probe

TRIALS = 20


def _gathers(x: Tensor) -> Tensor:
    """The backward pass of `x[i]` adds atomically on two threads."""
    return x + x[torch.randint(8, (len(x),))]


def _overwrites(x: Tensor) -> Tensor:
    """Two threads write each row, and the later one wins."""
    slots = torch.arange(len(x)) % (len(x) // 2)
    return x + torch.zeros_like(x).index_put_((slots,), x.detach())


def _unseeded(x: Tensor) -> Tensor:
    generator = torch.Generator()
    generator.seed()
    return x + torch.randn(x.shape, generator=generator)


def _uninitialised(x: Tensor) -> Tensor:
    bias = torch.empty(x.shape[1])
    bias[:-1] = 0
    return x.sub(bias)


def _from_numpy(x: Tensor) -> Tensor:
    return x.maximum(torch.from_numpy(np.random.default_rng().random(x.shape[1], np.float32)))


PLANTS: dict[str, tuple[Plant, str, str]] = {
    "none": (lambda x: x, "", ""),
    "backward of x[i]": (_gathers, "index_put", "summation_order"),
    "writes that race": (_overwrites, "index_put", "race"),
    "unseeded generator": (_unseeded, "randn", "unseeded"),
    "uninitialised memory": (_uninitialised, "sub", "uninitialised"),
    "NumPy's input": (_from_numpy, "maximum", "outside_input"),
}


def steps(trials: int = TRIALS) -> Iterator[str]:
    """Right means that the planted operation and cause are the first and only difference."""
    torch.set_num_threads(2)
    for fault, (plant, operation, cause) in PLANTS.items():
        cells = []
        for build in MODELS.values():
            right = 0
            for seed in range(trials):
                torch.manual_seed(seed)
                found = check_repeatable(build(plant), accept_rounding=True).evidence.differences
                named = [(operation in one.operation, one.cause) for one in found]
                right += named == ([(True, cause)] if cause else [])
            cells.append(f"{right}/{trials}")
        yield f"| {fault} | {' | '.join(cells)} |"


def _added(index: Tensor, values: Tensor, rows: int, wide: bool) -> Tensor:
    """One edge of each row at a time, so that the sums really run in the values' type."""
    out = torch.zeros(rows, dtype=values.dtype)
    if wide:
        return out.double().index_add_(0, index, values.double()).to(values.dtype)
    for targets, terms in zip(index.view(-1, rows), values.view(-1, rows), strict=True):
        out[targets] += terms
    return out


FAULTS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "lost": lambda values, edge: values.index_fill(0, torch.tensor(edge), 0),
    "repeated": lambda values, edge: values.index_add(0, torch.tensor([edge]), values[edge, None]),
    "stale": lambda values, edge: values.index_copy(
        0, torch.tensor([edge]), values[edge - 1, None]
    ),
}


def sums(trials: int = 192, rows: int = 64) -> Iterator[str]:
    """One wrong update among 4 to 256 normal terms a target, summed in the type or exactly."""
    for name in FORMATS:
        dtype, tally = getattr(torch, name), np.zeros(7)
        for seed in range(trials):
            torch.manual_seed(seed)
            terms, wide, fault = 4 ** (1 + seed % 4), seed % 8 > 3, [*FAULTS.values()][seed % 3]
            index, values = torch.arange(rows).repeat(terms), torch.randn(rows * terms).to(dtype)
            edge = int(torch.randint(len(index), ()))
            exact, sound = _added(index, values, rows, True), _added(index, values, rows, wide)
            faulty = _added(index, fault(values, edge), rows, wide)
            close = [_is_close(out, exact) for out in (sound, faulty)]
            ours = [check_scatter(index, values, out).status for out in (sound, faulty)]

            def run(scatter: Scatter, times: int) -> Outputs:
                given = fault(torch.tensor(scatter.values).to(dtype), edge)  # noqa: B023
                return Outputs(scatter, [_added(index, given, rows, True).double().numpy()])  # noqa: B023

            scatter = Scatter(index.numpy(), values.double().numpy(), rows, name)  # type: ignore[arg-type]
            outcomes = [
                probe(run, scatter, 100).wrong.any(),
                ours[1] != "pass",
                not close[1],
                close == [True, False] and ours[1] == "pass",
                ours[0] == "fail",
                ours[0] == "inconclusive",
                not close[0],
            ]
            tally += np.array(outcomes)
        yield f"| {name} | {' | '.join(f'{count / trials:.1%}' for count in tally)} |"


def _is_close(out: Tensor, exact: Tensor) -> bool:
    try:
        torch.testing.assert_close(out, exact)
    except AssertionError:
        return False
    return True


if __name__ == "__main__":
    for line in {"steps": steps, "sums": sums}[sys.argv[1]](*map(int, sys.argv[2:])):
        print(line, flush=True)
