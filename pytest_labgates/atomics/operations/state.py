"""Give every run of a step the same seeds and the same state."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from pytest_labgates.atomics.operations.tensors import bytes_of, storage_of


def cards_in_use() -> int:
    """None until the step has started CUDA, which is not ours to start."""
    return torch.cuda.device_count() if torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]


@contextmanager
def seeded() -> Iterator[None]:
    """The global generators of Python, NumPy and torch start at seed 0, and are put back."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(cards_in_use()), device_type="cuda"):
            random.seed(0)
            np.random.seed(0)
            torch.manual_seed(0)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


class State:
    """What one run changed of what was there before it: memory, gradients, generators, rates."""

    def __init__(self) -> None:
        self.made: WeakSet[UntypedStorage] = WeakSet()
        self._memory: dict[UntypedStorage, Tensor] = {}
        self._gradients: dict[Tensor, Tensor | None] = {}
        self._generators: list[tuple[torch.Generator, Tensor]] = []
        self._groups: list[tuple[dict[str, Any], dict[str, Any]]] = []

    def note(self, arguments: Iterable[object], written: Sequence[Tensor]) -> None:
        """Call this before an operation runs."""
        for value in arguments:
            if isinstance(value, Tensor) and value.requires_grad and value.is_leaf:
                self._gradients.setdefault(value, value.grad)
            elif isinstance(value, torch.Generator) and _has_chosen_seed(value):
                self._generators.append((value, value.get_state()))
        for tensor in written:
            storage = storage_of(tensor)
            if storage is not None and storage not in self.made and storage not in self._memory:
                self._memory[storage] = bytes_of(storage).clone()

    def note_optimizer(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        """A scheduler changes its learning rates, which are no tensors."""
        self._groups += [(group, dict(group)) for group in optimizer.param_groups]

    def changes(self) -> list[object]:
        """What the run leaves behind."""
        gradients = [leaf.grad for leaf in self._gradients if leaf.grad is not None]
        return [*gradients, *self._memory]

    def restore(self) -> None:
        for storage, before in self._memory.items():
            if storage.nbytes() == len(before):
                bytes_of(storage).copy_(before)
        for leaf, gradient in self._gradients.items():
            leaf.grad = gradient
        for generator, state in reversed(self._generators):
            generator.set_state(state)
        for group, settings in reversed(self._groups):
            group.update(settings)


def _has_chosen_seed(generator: torch.Generator) -> bool:
    """`seed()` draws 53 bits or more. Another process would not get those, so nor does a run."""
    seed = generator.initial_seed()
    return seed < 2**32 or seed == torch.Generator().initial_seed()
