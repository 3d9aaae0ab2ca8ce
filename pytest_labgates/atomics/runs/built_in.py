"""torch's own scatter kernels, and what is known of how they add."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from pytest_labgates.atomics.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

Kernel = Callable[..., object]
"""`kernel(out, index, values)`, with `weights` as a fourth argument if the subject has any."""

# On the CPU, `index_put_` adds float32 atomically from this many elements and threads on.
ATOMIC_ELEMENTS = 32_768
ATOMIC_THREADS = 2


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


def kernel_for(settings: Settings, device: str) -> Kernel:
    """The named adder, with the subject's weights, accumulator and mean around it."""
    import torch

    add = padded_index_put if adds_atomically_on_cpu(settings, device) else ADDERS[settings.kernel]
    wide = getattr(torch, settings.accumulate or settings.dtype)

    def kernel(out: Tensor, index: Tensor, values: Tensor, weights: Tensor | None = None) -> None:
        sums, terms = out.to(wide), values.to(wide)
        add(sums, index, terms if weights is None else terms * _spread(weights, terms))
        if settings.reduce == "mean":
            counts = index.new_zeros(len(out)).index_add_(0, index, torch.ones_like(index))
            sums = sums / _spread(counts.clamp(min=1), sums)
        out.copy_(sums)

    return kernel


def _spread(leading: Tensor, over: Tensor) -> Tensor:
    return leading.reshape(*leading.shape, *[1] * (over.ndim - leading.ndim))


def adds_atomically_on_cpu(settings: Settings, device: str) -> bool:
    dtype = settings.accumulate or settings.dtype
    return (settings.kernel, dtype, device) == ("index_put", "float32", "cpu")


def uses_atomics(settings: Settings, device: str, deterministic: bool) -> bool | None:
    """None for a lab's own kernel, of which that cannot be known."""
    if settings.kernel not in ADDERS:
        return None
    if deterministic:
        return False
    if device == "cpu":
        return adds_atomically_on_cpu(settings, device)
    return settings.kernel != "index_put"


def caveats(settings: Settings, device: str, deterministic: bool) -> Iterator[str]:
    """What a reader must know before taking these runs for a test of a GPU's atomic adds."""
    if device == "cpu":
        yield "This is CPU evidence. The bound holds on any device, but a GPU kernel was not run."
    if deterministic:
        yield "torch.use_deterministic_algorithms was on, so torch's kernels used no atomic adds."
    elif adds_atomically_on_cpu(settings, device):
        yield f"index_put_ was given {ATOMIC_THREADS} threads and enough terms to add atomically."
    if device != "cpu" and settings.kernel == "index_put":
        yield "On CUDA, index_put_ sorts the index and uses no atomic adds."
    dtype = settings.accumulate or settings.dtype
    if device == "cpu" and dtype in ("float16", "bfloat16"):
        yield (
            f"On the CPU, scatter_add_ can accumulate {dtype} in a wider type than CUDA "
            "does, so a GPU's errors may be far larger than those observed here."
        )
