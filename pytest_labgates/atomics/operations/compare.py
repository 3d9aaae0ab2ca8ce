"""Record a first run, and compare each later run with it, operation by operation."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from pytest_labgates.atomics import switches
from pytest_labgates.atomics.operations import bounds
from pytest_labgates.atomics.operations.state import State
from pytest_labgates.atomics.operations.tensors import (
    Digest,
    digest,
    leaves,
    mostly_not_finite,
    storage_of,
)
from pytest_labgates.atomics.operations.watch import Operation, Place, Record, Watcher, holds_poison

Cause = Literal[
    "race", "unseeded", "uninitialised", "outside_input", "no_bound", "summation_order", "unkept"
]
"""The most telling first. An `unkept` output can be judged once the first run's is kept."""
Entry = TypeVar("Entry")
Site = tuple[str, str, str]

RETRIES, RETRY_THREADS = 8, 8
"""Threads that happen not to overlap hide atomics. So an indexed write is also run by itself, so
many times and on so many threads."""
MOST_RETRIES, RETRIED_ELEMENTS = 512, 2**26
"""Writes that are known to meet at an element get more, as far as their size allows."""
RESULT = Record("the result", Place(""), (), (), None)


@dataclass(frozen=True)
class Difference:
    record: Record
    position: int
    """That of the operation in the run."""
    cause: Cause
    detail: str = ""


class FirstRun(Watcher):  # type: ignore[no-untyped-call]
    """Keeps digests, and the outputs only of scatters and of the sites that are asked for."""

    def __init__(self, root: Path, sites: Set[Site], known: Set[UntypedStorage]) -> None:
        super().__init__(root)
        self._sites, self._known = sites, known
        self._last: WeakKeyDictionary[UntypedStorage, tuple[object, Digest]] = WeakKeyDictionary()
        self.records: list[Record] = []
        self.kept: dict[int, list[Any]] = {}
        self.ends_not_finite = False

    def observe(self, operation: Operation) -> None:
        record = operation.record
        if record.site in self._sites or bounds.scatters(operation):
            outputs = [x.clone() if isinstance(x, Tensor) else x for x in operation.outputs]
            self.kept[len(self.records)] = outputs
        self.records.append(record)
        if record.generator is not None and 0 <= time.time() - torch.initial_seed() < 1:
            time.sleep(1)  # A seed from the clock would last through all the runs of a short step.
        written = {id(output) for output in operation.outputs}
        inputs = zip(operation.inputs, record.inputs, strict=True)
        if any(id(x) not in written and self._is_foreign(x, bits) for x, bits in inputs):
            self.unwatched[f"an input of {record.operator} at {record.place.line}"] = None
        for output, bits in zip(operation.outputs, record.outputs, strict=True):
            if (storage := storage_of(output)) is not None:
                self._last[storage] = (_layout(output), bits)

    def finish(self, results: Sequence[object]) -> None:
        self.ends_not_finite = mostly_not_finite(results)
        if any(map(self._is_foreign, results, self.results)):
            self.unwatched["a result of the step"] = None

    def _is_foreign(self, value: Any, bits: Digest) -> bool:
        """Whether code that the dispatcher does not see has written it in this run."""
        if (storage := storage_of(value)) is None or not storage.nbytes():
            return False
        if last := self._last.get(storage):
            return last[0] == _layout(value) and last[1] != bits
        if storage in self.allocated:
            return bool(value.numel())
        return storage not in self._known and storage not in self.entered


class LaterRun(Watcher):  # type: ignore[no-untyped-call]
    """A differing output is replaced by the first run's, so that what follows is judged too.

    Poisoned memory and a kernel's second outputs may differ and do no harm. They make what they
    reach a suspect, and count only if that is a result.
    """

    def __init__(self, first: FirstRun, poison: float = 0, retries: bool = False) -> None:
        super().__init__(first.root, poison)
        self.state = State(first.state)
        self._first, self._retries, self._position = first, retries, -1
        self._suspects: WeakKeyDictionary[UntypedStorage, Difference] = WeakKeyDictionary()
        self._blamed: WeakKeyDictionary[UntypedStorage, Difference] = WeakKeyDictionary()
        self.last_suspect: Difference | None = None
        self.differences: list[Difference] = []
        self.stopped_at: int | None = None
        """The operation from which the runs could not be compared."""
        self.wanted: Site | None = None
        """The site whose outputs the first run must keep for the comparison to go on."""

    def observe(self, operation: Operation) -> None:
        self._position += 1
        if self.stopped_at is not None:
            return
        record, records = operation.record, self._first.records
        first = records[self._position] if self._position < len(records) else RESULT
        if (record.operator, len(record.inputs)) != (first.operator, len(first.inputs)):
            self._branch(record, f"runs where the first run has {first.operator}")
            return
        changed = [operation.inputs[at] for at in _differing(record.inputs, first.inputs)]
        differing = _differing(record.outputs, first.outputs)
        if not differing and not changed:
            differing = self._retried(operation)
        if not differing:
            return
        if suspect := self._suspect(operation, changed, differing):
            self._pass_on(suspect, operation, differing)
            return
        if record.place.backward:  # A workspace that the forward kernel left partly unwritten.
            changed = [x for x in changed if _lookup(self._suspects, x) is None]
        self.differences.append(self._explained(operation, first, changed, differing))
        self._replace(operation, differing)

    def finish(self, results: Sequence[object]) -> None:
        if self.stopped_at is not None:
            return
        if self._position + 1 < len(self._first.records):
            self._position += 1
            self._branch(self._first.records[self._position], "runs only in the first run")
        elif not results and self.last_suspect:
            self.differences.append(self.last_suspect)
        for at in _differing(self.results, self._first.results):
            result = results[at] if at < len(results) else None
            found = self._source(result, result) or _lookup(self._blamed, result)
            if found is None and self.stopped_at is None:
                found = Difference(RESULT, self._position + 1, "outside_input", self._entry(result))
            self.differences += [found] if found else []

    def _branch(self, record: Record, how: str) -> None:
        detail = f"{how}, so the step branches on something that changes"
        branch = Difference(record, self._position, "outside_input", detail)
        self.differences.append(self.last_suspect if self.poison and self.last_suspect else branch)
        self.stopped_at = self._position

    def _retried(self, operation: Operation) -> list[int]:
        """If repeats of an indexed write differ from each other, one becomes its output."""
        recorded, count = operation.record.outputs[:1], torch.get_num_threads()
        if self._retries and bounds.scatters(operation):
            retries, seen = RETRIES, set[Digest]()  # Sums may depend on the threads' number.
        elif self._retries and bounds.collides(operation):
            elements = sum(x.numel() for x in operation.inputs if isinstance(x, Tensor))
            retries = min(max(RETRIED_ELEMENTS // elements, RETRIES), MOST_RETRIES)
            seen = set(recorded)
        else:
            return []
        with switches.threads(max(count, RETRY_THREADS) if count > 1 else 1):
            for _ in range(retries):
                output = operation.again()[0]
                seen.add(bits := digest(output))
                if len(seen) > 1 and bits not in recorded:
                    operation.outputs[0].copy_(output)
                    return [0]
        return []

    def _suspect(
        self, operation: Operation, changed: Sequence[object], differing: Sequence[int]
    ) -> Difference | None:
        """The cause of its difference, if that may yet be harmless."""
        record = operation.record
        held = leaves([operation.args, operation.kwargs])
        before = dict(zip(map(id, operation.inputs), held, strict=True))
        for suspect in filter(None, (self._source(x, before[id(x)]) for x in changed)):
            if suspect.cause == "uninitialised" and suspect.record.operator == "torch.empty":
                is_read = not bounds.overwrites(operation)
                reader = dataclasses.replace(suspect, record=record, position=self._position)
                return reader if is_read else suspect
            if suspect.cause == "uninitialised" or not record.place.backward:
                return suspect
        if changed:
            return None
        if not bounds.name_of(operation):  # A custom operator, which was watched from within.
            output = operation.outputs[differing[0]]
            return self._source(output, output)
        if not record.place.backward and isinstance(operation.result, tuple) and differing[0] > 0:
            return Difference(record, self._position, "no_bound")
        return None

    def _source(self, value: object, held: Any) -> Difference | None:
        """The suspect difference in a value, which `held` this before the operation."""
        place = _lookup(self.allocated, value)
        if (suspect := _lookup(self._suspects, value)) or not (self.poison and place):
            return suspect
        if not holds_poison(held):
            return None
        allocation = Record("torch.empty", place, (), (), None)
        return Difference(allocation, self._position, "uninitialised", place.line)

    def _pass_on(self, suspect: Difference, operation: Operation, differing: Sequence[int]) -> None:
        if suspect.cause == "uninitialised" and suspect.record.operator != "torch.empty":
            self.last_suspect = suspect
        for at in differing:
            if (storage := storage_of(operation.outputs[at])) is not None:
                self._suspects[storage] = suspect
            else:  # It leaves torch, as through `item`.
                self.differences.append(suspect)
                self.stopped_at = self._position

    def _explained(
        self, operation: Operation, first: Record, changed: Sequence[object], differing: list[int]
    ) -> Difference:
        record, kept = operation.record, self._first.kept.get(self._position)
        if changed:
            found = Difference(record, self._position, "outside_input", self._entry(changed[0]))
            storage = storage_of(changed[0])
            return found if storage is None else self._blamed.setdefault(storage, found)
        if record.generator != first.generator:
            return Difference(record, self._position, "unseeded")
        if bounds.overwrites(operation):
            detail = "because its writes to one element race. Add them up, or make the index unique"
            return Difference(record, self._position, "race", detail)
        if kept is None:
            return Difference(record, self._position, "unkept")
        return Difference(record, self._position, *bounds.judge(operation, kept, differing))

    def _entry(self, value: object) -> str:
        """How a value that differs, though no operation did, came into the step."""
        if place := _lookup(self.entered, value):
            return f"gets other numbers from NumPy or Python at {place.line}"
        if place := _lookup(self.allocated, value):
            return (
                f"gets a tensor that was allocated at {place.line}, and that a kernel outside "
                "torch's dispatcher fills differently"
            )
        if isinstance(value, Tensor | UntypedStorage):
            return (
                "gets a tensor that unwatched code wrote differently: a compiled graph, a Triton "
                "kernel, another thread, or an earlier run"
            )
        return "gets a differing value from Python"

    def _replace(self, operation: Operation, differing: Sequence[int]) -> None:
        kept = self._first.kept.get(self._position)
        if kept is None:
            self.wanted, self.stopped_at = operation.record.site, self._position
            return
        for at in differing:
            output = operation.outputs[at]
            if isinstance(output, Tensor) and output.shape == kept[at].shape:
                output.copy_(kept[at])
            elif output is operation.result:
                operation.result = kept[at].clone() if isinstance(output, Tensor) else kept[at]
            else:
                self.stopped_at = self._position


def _layout(tensor: Tensor) -> object:
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.is_conj()


def _differing(these: Sequence[object], those: Sequence[object]) -> list[int]:
    if len(these) != len(those):
        return [0]
    return [at for at, (this, that) in enumerate(zip(these, those, strict=True)) if this != that]


def _lookup(table: WeakKeyDictionary[UntypedStorage, Entry], value: object) -> Entry | None:
    storage = value if isinstance(value, UntypedStorage) else storage_of(value)
    return None if storage is None else table.get(storage)
