"""Hold two differing outputs of one operation to its rounding bound.

The operations that have a bound add up their inputs, or products of them. So the operation itself,
in float64, gives the sum S, on sizes the magnitude A, and on ones the number of terms n.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from pytest_labgates.atomics import switches
from pytest_labgates.atomics.numerics.floats import FORMATS
from pytest_labgates.atomics.operations.watch import Operation

PROBES = 8

_INDEXED = {"index_put", "_index_put_impl", "_unsafe_index_put", "put"}
"""These add or overwrite, by their argument `accumulate`."""
_OVERWRITING = {"scatter", "index_copy", "max_unpool2d", "max_unpool3d"}
_FILLING = {"masked_fill", "masked_scatter", "index_fill"}
_SCATTERS = {
    "index_add",
    "scatter_add",
    "scatter_reduce",
    "embedding_dense_backward",
    "max_pool2d_with_indices_backward",
    "max_pool3d_with_indices_backward",
    "adaptive_max_pool2d_backward",
    *(f"{kind}_pad{axes}d_backward" for kind in ("reflection", "replication") for axes in "123"),
}
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"}
_CONVOLUTIONS = {"convolution", "convolution_backward"}
_REDUCTIONS = {"sum", "cumsum"}
_FACTOR_UNITS = {"ieee": 0.0, "tf32": 2.0**-10, "bf16": 2.0**-7}

Judgement = tuple[Literal["summation_order", "race", "no_bound"], str]
"""The cause, and the figures that show it."""


def name_of(operation: Operation) -> str:
    function = operation.function
    return str(function._opname).removesuffix("_") if function.namespace == "aten" else ""


def overwrites(operation: Operation) -> bool:
    """Whether it writes values at an index, and leaves the other elements as they were."""
    name = name_of(operation)
    if name in _INDEXED:
        return not operation.named.get("accumulate")
    return name in _OVERWRITING | _FILLING and not operation.named.get("reduce")


def collides(operation: Operation) -> bool:
    """Whether it overwrites an element twice: if each value has a number, some number is lost."""
    name = next((name for name in ("values", "src", "source") if name in operation.named), None)
    if name is None or not overwrites(operation) or name_of(operation) in _FILLING:
        return False
    values = operation.named[name]
    if values.numel() < 2 or values.is_meta or "out" in operation.named:
        return False
    numbers = torch.arange(1, values.numel() + 1, device=values.device).view(values.shape)
    changes: dict[str, Any] = {
        "self": lambda out: torch.zeros_like(out, dtype=torch.int64),
        name: lambda _: numbers,
    }
    is_kept = torch.zeros(numbers.numel() + 1, dtype=torch.bool, device=values.device)
    is_kept[operation.again(**changes)[0]] = True
    return not is_kept[1:].all()


def scatters(operation: Operation) -> bool:
    """Whether it adds at an index, which torch often does with atomics."""
    name = name_of(operation)
    if name == "scatter":
        return bool(operation.named.get("reduce") == "add")
    return name in _SCATTERS or (name in _INDEXED and not overwrites(operation))


def judge(operation: Operation, first: Sequence[Any], positions: Sequence[int]) -> Judgement:
    """`first` holds the outputs of the first run, which differ from these at `positions`."""
    pairs = [(first[at], operation.outputs[at]) for at in positions]
    if not all(isinstance(one, Tensor) and one.shape == other.shape for one, other in pairs):
        return "no_bound", ""
    gap = max(float((_wide(one) - _wide(other)).abs().max()) for one, other in pairs)
    apart = f"by up to {gap:.2g}"
    name, reduce = name_of(operation), operation.named.get("reduce")
    is_sum = scatters(operation) or name in _PRODUCTS | _CONVOLUTIONS | _REDUCTIONS
    if not is_sum or reduce == "prod" or operation.named.get("scale_grad_by_freq"):
        return "no_bound", apart
    one = pairs[0][0]
    if reduce in ("amax", "amin") or not (one.is_floating_point() or one.is_complex()):
        return "race", f"{apart}, though it never rounds, so it has a race"
    operands = [value for value in operation.inputs if isinstance(value, Tensor)]
    if any(x.layout != torch.strided or x.is_complex() for x in operands) or _dtype(one) is None:
        return "no_bound", apart
    return _held_to_bound(operation, first, positions, apart)


def _held_to_bound(
    operation: Operation, first: Sequence[Any], positions: Sequence[int], apart: str
) -> Judgement:
    exact = _in_float64(operation, lambda values: values)
    sizes = _in_float64(operation, torch.abs, alpha=abs, beta=abs)
    counts = _in_float64(operation, torch.ones_like, reduce=_summed, alpha=bool, beta=bool)
    is_weak, widest = False, 0.0
    for at in positions:
        one, other = first[at], operation.outputs[at]
        bound = _bound(operation, one, counts[at], sizes[at])
        error = torch.maximum((one - exact[at]).abs(), (other - exact[at]).abs())
        differs = (one != other) & ~(one.isnan() & other.isnan())
        if not (sizes[at] + bound <= torch.finfo(one.dtype).max)[differs].all():
            return "no_bound", f"{apart}, in sums that can overflow"
        if (wrong := differs & ~(error <= bound)).any():
            if name_of(operation) in _CONVOLUTIONS:  # Winograd's and Fourier's are no plain sums.
                return "no_bound", apart
            worst = torch.where(wrong, error, -1).argmax()
            off, limit = float(error.flatten()[worst]), float(bound.flatten()[worst])
            return "race", f"{apart}. One is {off:.2g} off, over the bound of {limit:.2g}: a race"
        is_weak |= bool((sizes[at] <= 2 * bound * counts[at])[differs].any())
        widest = max(widest, float(torch.where(differs, bound, 0).max()))
    most_terms = max(float(counts[at].max()) for at in positions)
    if is_weak and _miscounts(operation, positions, most_terms):
        return "race", f"{apart}, and is wrong on small integers, which never round: a race"
    return "summation_order", f"{apart}, within the bound of {widest:.2g} for the order of its sums"


def _bound(operation: Operation, output: Tensor, terms: Tensor, magnitude: Tensor) -> Tensor:
    """(n + 3)·u·A allows for products, a scale or a mean, and a wider sum that is then stored."""
    name, format_ = name_of(operation), FORMATS[_dtype(output) or ""]
    unit, factors = format_.unit, 0.0
    if name in _PRODUCTS | _CONVOLUTIONS:
        unit *= 2  # Tensor cores may cut a sum off where others round it.
        if output.dtype == torch.float32:
            kind = "matmul" if name in _PRODUCTS else "conv"
            factors = 3 * _FACTOR_UNITS[switches.product_precision(output.device.type, kind)]
    growth = (terms + 3) * (unit + FORMATS["float64"].unit)
    return (growth + factors * (1 + growth)) * magnitude + 4 * terms * format_.underflow


def _miscounts(operation: Operation, positions: Sequence[int], most_terms: float) -> bool:
    """Where a lost update could hide in the bound, run the operation on sums that are exact."""
    room = 2 ** FORMATS[_dtype(operation.outputs[positions[0]]) or ""].precision
    whole: dict[str, Any] = {"reduce": _summed, "alpha": bool, "beta": bool}
    generator = torch.Generator().manual_seed(0)

    def integers(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        is_term = torch.rand(tensor.shape, generator=generator) < room / (4 * most_terms)
        return torch.randint(-2, 3, tensor.shape, generator=generator).mul(is_term).to(tensor)

    for _ in range(PROBES):
        args, kwargs = tree_map_only(Tensor, integers, (operation.args, operation.kwargs))
        probe = dataclasses.replace(operation, args=args, kwargs=kwargs)
        outputs = probe.again(**whole)
        exact, sizes = (_in_float64(probe, change, **whole) for change in (torch.clone, torch.abs))
        if any(((outputs[at] != exact[at]) & (sizes[at] <= room)).any() for at in positions):
            return True
    return False


def _in_float64(
    operation: Operation, change: Callable[[Tensor], Tensor], **changes: Any
) -> list[Any]:
    def convert(tensor: Tensor) -> Tensor:
        is_float = tensor.is_floating_point()
        return change(tensor.to(torch.float64, copy=True)) if is_float else tensor.clone()

    return operation.again(convert, dtype=lambda _: torch.float64, **changes)


def _summed(reduce: str) -> str:
    return reduce.replace("mean", "sum")


def _dtype(tensor: Tensor) -> str | None:
    name = str(tensor.dtype).removeprefix("torch.")
    return name if name in FORMATS else None


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to_dense().to(torch.complex128 if tensor.is_complex() else torch.float64)
