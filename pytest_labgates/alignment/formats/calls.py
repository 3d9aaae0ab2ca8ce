"""The collectives that one rank issued, as a trace or a flight recorder's dump holds them."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.alignment.settings import MOST_RANKS

PARTS = ("input", "compute", "host")

_SAME_SIZE = re.compile(
    r"all_?reduce|broadcast|:reduce$|(all_?gather|reduce_scatter)_(base|into_tensor|tensor)"
    r"|gloo:all_?gather|:(send|recv)$"
)
_POINT_TO_POINT = re.compile(r"send|recv|coalesced", re.IGNORECASE)


class Group(NamedTuple):
    """A process group. It has no `ranks` where the file does not list them."""

    name: str
    description: str
    ranks: tuple[int, ...]

    def __str__(self) -> str:
        unnamed = self.description in ("", "undefined")
        return f"process group {self.name}" if unnamed else self.description


class Kind(NamedTuple):
    """What every rank of a group must issue alike. Whatever the file does not say is empty."""

    library: str
    operation: str
    elements: int | None = None
    dtype: str = ""
    group: Group | None = None
    peer: int | None = None

    def __str__(self) -> str:
        return f"{self.operation} of {self.tensor}" if self.tensor else self.operation

    @property
    def tensor(self) -> str:
        size = "" if self.elements is None else f"{self.elements:,}"
        return f"{size} {self.dtype or 'elements'}".strip() if size or self.dtype else ""

    @property
    def is_point_to_point(self) -> bool:
        return _POINT_TO_POINT.match(self.operation) is not None

    def comparable(self) -> Kind:
        """Without the size, if ranks may differ in it, as in an all-to-all."""
        has_one_size = _SAME_SIZE.search(f"{self.library}:{self.operation}")
        return self if has_one_size else self._replace(elements=None)


@dataclass(frozen=True)
class Timing:
    """Seconds on the rank's own clock, with an entry for each call."""

    leave: NDArray[np.float64]
    length: NDArray[np.float32]
    wait: NDArray[np.float32]
    """The part of its length in which the rank did nothing else."""
    own: NDArray[np.float32]
    """The time since the call before in which the rank did not wait, for each of `PARTS`."""


@dataclass(frozen=True)
class Calls:
    """In the order in which they were issued."""

    kinds: Sequence[Kind]
    kind: NDArray[np.int32]
    number: NDArray[np.int32]
    """Its sequence number in its process group, or -1."""
    step: NDArray[np.int32]
    """The profiler's step that issued it, or -1."""
    groups: Sequence[Group] = ()
    """The process groups that the file lists."""
    host: str = ""
    timing: Timing | None = None
    """A dump has none, and nor has a trace that lacks the kernels."""
    steps: Sequence[int] = ()
    on_device: bool = False
    unrecorded: int = 0
    """How many NCCL calls have no kernel in the trace."""
    tail: float = 0.0
    """The seconds of compute after the last call."""
    pending: Sequence[int] = ()
    """In a dump, the calls that had not ended."""
    completed: int = 0
    """In a dump, how many calls from the first are known to have succeeded."""
    from_start: bool = False
    """Whether it is a dump that still holds the rank's first call."""
    stack: str = ""
    """In a dump, where the last call was made."""

    def __len__(self) -> int:
        return len(self.kind)

    def then(self, later: Calls) -> Calls:
        """With the same rank's calls from the profiler's next cycle."""
        timing = None
        if self.timing and later.timing:
            columns = zip(vars(self.timing).values(), vars(later.timing).values(), strict=True)
            timing = Timing(*map(np.concatenate, columns))
        return dataclasses.replace(
            later,
            kinds=[*self.kinds, *later.kinds],
            kind=np.append(self.kind, later.kind + len(self.kinds)),
            number=np.append(self.number, later.number),
            step=np.append(self.step, later.step),
            timing=timing,
            steps=[*self.steps, *later.steps],
            unrecorded=self.unrecorded + later.unrecorded,
        )


def ranks_in(listed: object) -> tuple[int, ...]:
    """The ranks in a list or its text. torch shortens the text of a long one, which gives none."""
    if isinstance(listed, str):
        with contextlib.suppress(ValueError):
            listed = json.loads(listed)
    if not isinstance(listed, list):
        return ()
    return tuple(sorted({rank for rank in listed if type(rank) is int and 0 <= rank < MOST_RANKS}))
