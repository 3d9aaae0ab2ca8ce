"""One run of a step, with every operation seen through torch's dispatcher, and its place found."""

from __future__ import annotations

import functools
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from pytest_labgates.atomics.operations.state import State, cards_in_use, seeded
from pytest_labgates.atomics.operations.tensors import (
    Digest,
    bytes_of,
    contents,
    digest,
    leaves,
    storage_of,
)

Step = Callable[[], object]
POISONS = (torch.inf, -torch.inf)
"""Both spread through arithmetic, and one of them passes any comparison, which NaN does not."""

_ALLOCATING = ("aten.empty", "aten.new_empty")
_COPYING = ("aten._to_copy", "aten.copy_")
_IDLE = ("profiler", "prim")
_ASYNCHRONOUS = ("c10d", "_c10d_functional")
_ELEMENTWISE = ("aten._foreach_", "aten._fused_", "aten.copy_", "aten.fill_", "aten.zero_")
_UNDECLARED = ("running_mean", "running_var")
"""Batch normalisation writes these, though its schema does not say so."""
_OURS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/", "<frozen", "<eval")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class Place(NamedTuple):
    line: str
    """The innermost line of the user's code. A backward operation has that of its forward one."""
    module: str = ""
    backward: str = ""
    """For a backward operation, the node of the graph, such as `IndexBackward0`."""
    called_at: str = ""
    """For a backward operation, the user's line that runs it."""


class Locator:
    """Knows the places of one run. Frames from `top` outwards are not the step's."""

    def __init__(self, top: FrameType, root: Path) -> None:
        self._top, self._root = top, f"{root}/"
        self._forward: dict[int, Place] = {}
        self._names: dict[torch.nn.Module, dict[int, str]] = {}

    def here(self) -> Place:
        line, modules = self._stack()
        node = torch._C._current_autograd_node()
        # A checkpoint runs forward operations again, with gradients, inside a backward node.
        if node is not None and not torch.is_grad_enabled():
            forward = self._forward.get(node._sequence_nr(), Place(line))
            return Place(forward.line, forward.module, node.name().rpartition("::")[2], line)
        place = Place(line, self._module(modules[0], modules[-1]) if modules else "")
        # Autograd has just numbered this operation's node, if it has one.
        self._forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    def _stack(self) -> tuple[str, list[FrameType]]:
        """The innermost of the least remote lines, and the calls of modules from the inside out."""
        frame: FrameType | None = sys._getframe(2)
        nearest, least, modules = sys._getframe(2), 2, []
        while frame is not None and frame is not self._top:
            if frame.f_code is _MODULE_CALL:
                modules.append(frame)
            elif least and (remoteness := _remoteness(frame.f_code.co_filename)) < least:
                nearest, least = frame, remoteness
            frame = frame.f_back
        return f"{nearest.f_code.co_filename.removeprefix(self._root)}:{nearest.f_lineno}", modules

    def _module(self, innermost: FrameType, outermost: FrameType) -> str:
        """`Net.blocks.0.conv (GCNConv)`: the innermost module, as the outermost names it."""
        inner, outer = innermost.f_locals["self"], outermost.f_locals["self"]
        if outer not in self._names:
            self._names[outer] = {id(module): name for name, module in outer.named_modules()}
        name, kind = self._names[outer].get(id(inner)), type(inner).__name__
        return f"{type(outer).__name__}.{name} ({kind})" if name else kind


@functools.cache
def _remoteness(filename: str) -> int:
    """0 for the user's file, 1 for an installed library's, and 2 for torch's or ours."""
    if filename.startswith(_OURS) or "torchinductor" in filename:
        return 2
    return int(filename.startswith(_INSTALLED) or "/site-packages/" in filename)


class Traits(NamedTuple):
    """What an operator's schema and tags say. They are too slow to read at every call."""

    name: str
    writes: list[tuple[int, str]]
    """The position and the name of each argument that it writes."""
    is_view: bool
    is_elementwise: bool
    is_random: bool


@functools.cache
def _traits(func: Any) -> Traits:
    name, tags = str(func.overloadpacket), func.tags
    writes = [
        (position, argument.name)
        for position, argument in enumerate(func._schema.arguments)
        if argument.name in _UNDECLARED or (argument.alias_info and argument.alias_info.is_write)
    ]
    return Traits(
        name,
        writes,
        is_view=func.is_view or torch.Tag.inplace_view in tags or name == "aten._unsafe_view",
        is_elementwise=torch.Tag.pointwise in tags or name.startswith(_ELEMENTWISE),
        is_random=torch.Tag.nondeterministic_seeded in tags,
    )


class Record(NamedTuple):
    """All that is remembered of an operation."""

    operator: str
    place: Place
    inputs: Sequence[Digest]
    outputs: Sequence[Digest]
    generator: Digest | None
    """The state of the generator that it drew from."""

    @property
    def site(self) -> tuple[str, str, str]:
        return self.operator, self.place.line, self.place.backward


@dataclass
class Operation:
    """An operation that has just run. `args` and `kwargs` are as they were before it,
    unless it is elementwise."""

    function: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    inputs: Sequence[Any]
    result: Any
    outputs: Sequence[Any]
    """The leaves of the result, then anything else that it wrote."""
    record: Record

    def again(
        self, convert: Callable[[Tensor], Tensor] = torch.clone, /, **changes: Any
    ) -> list[Any]:
        """Its results on converted copies of its tensors, with some named arguments changed."""
        given = tree_map_only(Tensor, convert, self.named)
        given |= {name: change(given[name]) for name, change in changes.items() if name in given}
        args = [given.pop(name) for name in list(given)[: len(self.args)]]
        return leaves(self.function(*args, **given))

    @property
    def named(self) -> dict[str, Any]:
        names = [argument.name for argument in self.function._schema.arguments]
        return dict(zip(names, self.args, strict=False)) | dict(self.kwargs)


class Watcher(TorchDispatchMode):
    """Subclasses `observe` each operation. Fresh memory holds the `poison`, or zeros."""

    supports_higher_order_operators = True

    def __init__(self, root: Path, poison: float = 0) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.root, self.poison, self.state = root, poison, State()
        self.seen: WeakSet[UntypedStorage] = WeakSet()
        self.allocated: WeakKeyDictionary[UntypedStorage, Place] = WeakKeyDictionary()
        """Memory from `torch.empty`."""
        self.entered: WeakKeyDictionary[UntypedStorage, Place] = WeakKeyDictionary()
        """Tensors that were made from Python's or NumPy's numbers."""
        self.unwatched: dict[str, None] = {}
        self.devices: set[str] = set()
        self.results: list[Digest] = []
        self._losses: list[Tensor] = []
        self._within: list[str] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise a compiled function would run eagerly, and another program be judged."""
        return True

    def run(self, step: Step) -> None:
        self._locator = Locator(sys._getframe(), self.root)
        try:
            # A thread for each device would interleave the backward operations at random.
            with (
                seeded(),
                torch.autograd.set_multithreading_enabled(False),
                self.state.hooks(),
                self,
            ):
                returned = step()
            results = [*results_of(returned, self.state), *self._losses]
            self.results = [digest(result) for result in results]
            self.finish(results)
        finally:
            self.state.restore()

    def observe(self, operation: Operation) -> None:
        """May change the operation's outputs, or its result."""

    def finish(self, results: Sequence[object]) -> None:
        """Called before the state is put back."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload) or func.namespace in _ASYNCHRONOUS:
            self.unwatched[f"{func.name()} at {self._locator.here().line}"] = None
            return func(*args, **kwargs)
        if any(kind.__torch_dispatch__ is not Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented  # A subclass turns it into plain operations, which come here.
        if func.namespace in _IDLE:
            return func(*args, **kwargs)
        traits, place = _traits(func), self._locator.here()
        name, inputs = traits.name, leaves([*args, *kwargs.values()])
        if name == "aten.resize_" and (storage := storage_of(args[0])) is not None:
            before, resized = bytes_of(storage).clone(), func(*args, **kwargs)
            if storage.nbytes() > len(before):
                self._filled(resized, place)
                bytes_of(storage)[: len(before)] = before
            return resized
        if traits.is_view:
            self.state.note(inputs, [])
            if name == "aten.lift_fresh" and (storage := storage_of(args[0])) is not None:
                self.entered[storage] = place
            return func(*args, **kwargs)
        if name.startswith(_ALLOCATING):
            return self._filled(func(*args, **kwargs), place)
        return self._watched(func, args, kwargs, inputs, place)

    def _filled(self, tensor: Tensor, place: Place) -> Tensor:
        if (storage := storage_of(tensor)) is not None and not tensor.is_quantized:
            bytes_of(storage).zero_()
            if self.poison:
                tensor.fill_(self.poison if _is_float(tensor) else 1)
            self.state.made.add(storage)
            self.allocated[storage] = place
        return tensor

    def _watched(
        self, func: Any, args: Sequence[Any], kwargs: Any, inputs: list[Any], place: Place
    ) -> Any:
        traits = _traits(func)
        given = [args[at] if at < len(args) else kwargs.get(name) for at, name in traits.writes]
        written = [leaf for leaf in leaves(given) if isinstance(leaf, Tensor)]
        self.state.note(inputs, written)
        if traits.name == "aten.ones_like" and args[0].grad_fn and args[0].numel() == 1:
            self._losses.append(args[0].detach())  # This is how a backward pass starts.
        digests = [digest(value) for value in inputs]
        generator = _generator(inputs) if traits.is_random else None
        before = args, kwargs
        if written and (self.poison or not traits.is_elementwise):
            copies = {id(tensor): tensor.clone() for tensor in written}
            before = tree_map_only(Tensor, lambda tensor: copies.get(id(tensor), tensor), before)

        result = self._call(func, args, kwargs, inputs)
        if traits.name in _COPYING and cards_in_use():
            torch.cuda.synchronize()  # With `non_blocking`, the host's copy is not yet whole.

        outputs = leaves(result)
        outputs += [tensor for tensor in written if not any(tensor is out for out in outputs)]
        operator = " in ".join([traits.name, *self._within[-1:]])
        record = Record(operator, place, digests, [digest(out) for out in outputs], generator)
        operation = Operation(func, *before, inputs, result, outputs, record)
        self.observe(operation)
        read, wrote = _storages(inputs), _storages(outputs)
        self.seen.update(read)
        self.state.made.update(wrote - read)
        self.devices.update(out.device.type for out in outputs if isinstance(out, Tensor))
        return operation.result

    def _call(self, func: Any, args: Sequence[Any], kwargs: Any, inputs: list[Any]) -> Any:
        """A custom operator is watched from within too, where it may call torch's own."""
        if func.namespace == "aten":
            return func(*args, **kwargs)
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        kinds = {tensor.device.type if storage_of(tensor) is not None else "" for tensor in tensors}
        if kinds not in ({"cpu"}, {"cuda"}):
            return func(*args, **kwargs)
        key = getattr(torch._C.DispatchKey, kinds.pop().upper())
        self._within.append(str(func.overloadpacket))
        try:
            with self:
                return func.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)
        finally:
            self._within.pop()


def results_of(returned: object, state: State) -> list[object]:
    return [*contents(returned), *state.changes()]


def holds_poison(tensor: Tensor) -> bool:
    """An integer may be an index, so its poison is 1."""
    return bool((~tensor.isfinite() if _is_float(tensor) else tensor == 1).any())


def _is_float(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _storages(values: Sequence[object]) -> set[UntypedStorage]:
    return {storage for value in values if (storage := storage_of(value)) is not None}


def _generator(inputs: Sequence[object]) -> Digest:
    """The state of the generator among the inputs, or else of the global ones."""
    if given := [value for value in inputs if isinstance(value, torch.Generator)]:
        return digest(given[0].get_state())
    cards = torch.cuda.default_generators[: cards_in_use()]
    return hash(tuple(digest(one.get_state()) for one in (torch.default_generator, *cards)))
