"""torch's global switches that decide how it adds: its threads, and the precision of its sums."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

RACING_THREADS = 2
"""A gate has one thread, on which no race could show."""
_REDUCTIONS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")

Switches = dict[str, bool | int | str]


@contextmanager
def threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def deterministic(warn_only: bool = False) -> Iterator[None]:
    import torch

    before = torch.are_deterministic_algorithms_enabled()
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.use_deterministic_algorithms(before, warn_only=warns)


@contextmanager
def full_reductions() -> Iterator[None]:
    """Keep cuBLAS from adding the partial sums of a product in half precision."""
    import torch

    matmul = torch.backends.cuda.matmul
    with ExitStack() as stack:
        for name in _REDUCTIONS:
            if getattr(matmul, name):
                stack.callback(setattr, matmul, name, True)
                setattr(matmul, name, False)
        yield


def product_precision(device: str, operation: str = "matmul") -> str:
    """`ieee`, or the narrower type to which torch may round float32 factors: `tf32` or `bf16`."""
    import torch

    backends = torch.backends
    if not hasattr(backends, "fp32_precision"):  # It came with torch 2.9.
        old = backends.cuda.matmul if operation == "matmul" else backends.cudnn
        return "tf32" if device == "cuda" and old.allow_tf32 else "ieee"
    on_card = backends.cuda if operation == "matmul" else backends.cudnn
    switch = getattr(on_card if device == "cuda" else backends.mkldnn, operation)
    return str(switch.fp32_precision).replace("none", "ieee")


def read(device: str) -> Switches:
    """For the evidence."""
    import torch

    switches: Switches = {
        "threads": torch.get_num_threads(),
        "deterministic_algorithms": torch.are_deterministic_algorithms_enabled(),
        "matmul_precision": product_precision(device),
    }
    if device == "cuda":
        switches["card"] = torch.cuda.get_device_name()
        switches |= {name: getattr(torch.backends.cuda.matmul, name) for name in _REDUCTIONS}
    return switches
