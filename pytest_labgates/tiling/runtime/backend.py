"""Where a decoder runs: NumPy, or torch on a device with its global switches pinned.

TF32, reductions in half precision and autotuning would give a tile other arithmetic than the
whole picture.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from pytest_labgates.core.declaration.rules import PositiveInt
from pytest_labgates.tiling.runtime.pictures import Array

_PLAIN = {
    "cudnn.benchmark": False,
    "cudnn.deterministic": True,
    "cuda.matmul.allow_fp16_reduced_precision_reduction": False,
    "cuda.matmul.allow_bf16_reduced_precision_reduction": False,
}
_OLD_TF32 = ("cuda.matmul.allow_tf32", "cudnn.allow_tf32")
_PARENTS = ("fp32_precision", "cudnn.fp32_precision")
_KERNELS = ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn")
_PRECISIONS = tuple(f"{kernel}.fp32_precision" for kernel in _KERNELS)


@dataclass(frozen=True)
class Platform:
    """Where the evidence was measured."""

    framework: Literal["numpy", "torch"]
    dtype: str
    device: str
    """`cpu`, or the card's name."""
    threads: PositiveInt
    """The threads of torch's own pool."""
    torch_backends: Mapping[str, bool | str]
    """The switches of `torch.backends` that were pinned."""


@dataclass(frozen=True)
class Backend:
    uses_torch: bool
    dtype: str
    device: str
    threads: int = 1

    @property
    def on_card(self) -> bool:
        return self.device.startswith("cuda")

    def array(self, values: Array) -> Any:
        """A copy, since a tiler may write into its latent."""
        if not self.uses_torch:
            return np.array(values, self.dtype, order="C")
        import torch

        native = np.array(values, values.dtype.newbyteorder("="), order="C")
        return torch.from_numpy(native).to(self.device, getattr(torch, self.dtype))

    def copy(self, array: Any) -> Any:
        return array.clone() if self.uses_torch else array.copy()

    def join(self, parts: list[Any], axis: int) -> Any:
        if not self.uses_torch:
            return np.concatenate(parts, axis)
        import torch

        return torch.cat(parts, axis)

    @contextmanager
    def pinned_in_thread(self) -> Iterator[None]:
        """Set what torch keeps for each thread: no gradients, and the size of its pool."""
        with ExitStack() as stack:
            if self.uses_torch:
                import torch

                stack.enter_context(torch.no_grad())
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(self.threads)
            yield

    def platform(self) -> Platform:
        if not self.uses_torch:
            return Platform("numpy", self.dtype, self.device, self.threads, {})
        import torch

        device = torch.cuda.get_device_name(self.device) if self.on_card else self.device
        return Platform("torch", self.dtype, device, self.threads, pinned_values())


@contextmanager
def pinned() -> Iterator[None]:
    """Full float32 precision and deterministic cuDNN. Every switch is restored afterwards.

    torch has an old and a new set of TF32 switches, and raises on reading an old one that
    disagrees with the new. So both sets are pinned. Writing an old one rewrites the new ones,
    which are therefore set last on the way in and on the way out.
    """
    import torch

    with ExitStack() as stack:
        for path, value in _PLAIN.items():
            if _read(path) != value:  # Writing a reduction's switch would also reset its split-K.
                _pin(stack, path, value)
        # With the parents cleared, a switch shows its own value instead of an inherited one.
        for path in _existing(_PARENTS):
            _pin(stack, path, "none")
        precisions = _existing(_PRECISIONS)
        for path in precisions:
            _pin(stack, path, "ieee")

        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        stack.callback(_write, "cudnn.allow_tf32", _old_cudnn_tf32())
        torch.set_float32_matmul_precision("highest")
        _write("cudnn.allow_tf32", False)
        for path in precisions:
            _write(path, "ieee")
        yield


def pinned_values() -> dict[str, bool | str]:
    """Each switch as a decoder finds it."""
    with pinned():
        return {path: _read(path) for path in (*_PLAIN, *_OLD_TF32, *_existing(_PRECISIONS))}


def _old_cudnn_tf32() -> bool:
    """Read while the new switches are off, so that an error means that the old one is on."""
    try:
        return bool(_read("cudnn.allow_tf32"))
    except RuntimeError:
        return True


def _existing(paths: tuple[str, ...]) -> tuple[str, ...]:
    """The new switches all came with torch 2.9."""
    return paths if hasattr(_read(""), "fp32_precision") else ()


def _pin(stack: ExitStack, path: str, value: object) -> None:
    stack.callback(_write, path, _read(path))
    _write(path, value)


def _read(path: str) -> Any:
    """A switch or a module under `torch.backends`, or with no path that itself."""
    import torch

    return attrgetter(f"backends.{path}".rstrip("."))(torch)


def _write(path: str, value: object) -> None:
    holder, _, name = path.rpartition(".")
    setattr(_read(holder), name, value)
