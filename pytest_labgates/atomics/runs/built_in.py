"""torch's own scatter kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.atomics.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

Kernel = Callable[..., object]
"""`kernel(out, index, values)`, with `weights` as a fourth argument if the subject has any."""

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
