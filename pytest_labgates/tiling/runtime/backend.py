"""Where a decoder runs: NumPy, or torch on a device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pytest_labgates.core.declaration.rules import PositiveInt
from pytest_labgates.tiling.runtime import switches
from pytest_labgates.tiling.runtime.pictures import Array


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
        return Platform("torch", self.dtype, device, self.threads, switches.pinned_values())
