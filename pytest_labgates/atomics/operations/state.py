"""Give every run of a step the same seeds and the same state."""

from __future__ import annotations

import gc
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.nn.modules.module import register_module_buffer_registration_hook
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_map

from pytest_labgates.atomics.operations.tensors import bytes_of, storage_of


def cards_in_use() -> int:
    """Zero until the step has started CUDA, which is not ours to start."""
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


def rewinding(step: Callable[[], object]) -> Callable[[], object]:
    """The step, after each run of which schedulers and NumPy's seeded generators are put back."""
    gc.unfreeze()  # What an earlier gate imported is frozen, and would not be listed.
    kinds = (np.random.Generator, np.random.RandomState, LRScheduler)
    undos: list[Callable[[], object]] = []
    for one in [one for one in gc.get_objects() if issubclass(type(one), kinds)]:
        if isinstance(one, LRScheduler):
            undos.append(partial(_refill, vars(one), _copied(vars(one))))
        elif isinstance(one, np.random.RandomState):
            bits = one._bit_generator  # A seed that is given as a number leaves no sequence.
            if bits.seed_seq is None or _has_chosen_seed(bits):
                undos.append(partial(one.set_state, one.get_state(legacy=False)))
        elif _has_chosen_seed(bits := one.bit_generator):
            undos.append(partial(setattr, bits, "state", bits.state))

    def rewound() -> object:
        try:
            return step()
        finally:
            for undo in undos:
                undo()

    return rewound


class State:
    """What one run changed of what was there before it, so that it can be put back.

    A tensor that is replaced by one of another shape was being built, as a cache is, and stays.
    """

    def __init__(self, earlier: State | None = None) -> None:
        """What an `earlier` run has put back is not copied again."""
        self._copies = earlier._memory if earlier else {}
        self.made: WeakSet[UntypedStorage] = WeakSet()
        self._memory: dict[UntypedStorage, Tensor] = {}
        self._parameters: dict[Tensor, tuple[Tensor, Tensor | None]] = {}
        """The data and the gradient of each leaf, either of which a step may replace."""
        self._undo: list[Callable[[], object]] = []
        self.unstepped: list[tuple[torch.optim.Optimizer, Tensor]] = []
        """The parameters for which an optimizer had no state yet."""

    @contextmanager
    def hooks(self) -> Iterator[None]:
        """Note the changes that are assignments in Python, and so no operations."""
        with (
            register_optimizer_step_pre_hook(self._note_optimizer),
            register_module_buffer_registration_hook(self._note_buffer),
        ):
            yield

    def note(self, arguments: Iterable[object], written: Sequence[Tensor]) -> None:
        """Call this before an operation runs."""
        for value in arguments:
            if isinstance(value, Tensor):
                if value.requires_grad and value.is_leaf and value not in self._parameters:
                    self._parameters[value] = value.data, value.grad
            elif isinstance(value, torch.Generator) and _has_chosen_seed(value):
                self._undo.append(partial(value.set_state, value.get_state()))
        for tensor in written:
            storage = storage_of(tensor)
            if storage is not None and storage not in self.made and storage not in self._memory:
                self._memory[storage] = self._copy_of(storage)
            elif tensor.is_sparse and not (tensor.requires_grad or tensor.is_inference()):
                self._undo.append(partial(tensor.copy_, tensor.clone()))

    def _copy_of(self, storage: UntypedStorage) -> Tensor:
        copy = self._copies.get(storage)
        if copy is None or len(copy) != storage.nbytes():
            return bytes_of(storage).clone()
        return copy

    def _note_optimizer(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        """Learning rates, and counters, lists and tensors that an optimizer replaces."""
        for held in (*optimizer.param_groups, *optimizer.state.values()):
            if isinstance(held, dict):
                self._undo.append(partial(_refill, held, _copied(held)))
        parameters = (one for group in optimizer.param_groups for one in group["params"])
        self.unstepped += [(optimizer, one) for one in parameters if not optimizer.state.get(one)]

    def _note_buffer(self, module: torch.nn.Module, name: str, new: Tensor | None) -> None:
        old = module._buffers.get(name)
        if old is not None and new is not None and old.shape == new.shape:
            self._undo.append(partial(module._buffers.update, {name: old}))

    def changes(self) -> list[object]:
        """What the run leaves behind."""
        gradients = [leaf.grad for leaf in self._parameters if leaf.grad is not None]
        return [*gradients, *self._memory]

    def restore(self) -> None:
        for storage, before in self._memory.items():
            if storage.nbytes() == len(before):
                bytes_of(storage).copy_(before)
        for leaf, (data, gradient) in self._parameters.items():
            if storage_of(leaf) is not storage_of(data) and leaf.shape == data.shape:
                leaf.data = data
            leaf.grad = gradient
        for undo in reversed(self._undo):
            undo()


def _copied(held: dict[str, Any]) -> Any:
    """New containers with the same tensors in them."""
    return tree_map(lambda leaf: leaf, held)


def _refill(held: dict[str, Any], before: dict[str, Any]) -> None:
    held.update(_copied(before))


def _has_chosen_seed(generator: torch.Generator | np.random.BitGenerator) -> bool:
    """A drawn seed has 53 bits or more. Another process would not get those, so nor does a run."""
    if isinstance(generator, np.random.BitGenerator):
        return bool(np.all(np.less(getattr(generator.seed_seq, "entropy", np.inf), 2**32)))
    seed = generator.initial_seed()
    return seed < 2**32 or seed == torch.Generator().initial_seed()
