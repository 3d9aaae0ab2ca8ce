"""What a format provides, and what its reader gives back: records, and a rank's collectives."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pytest_labgates.alignment.arrays import Ints
from pytest_labgates.alignment.settings import MOST_RANKS, Settings
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.text import clipped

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


def on_one_host(traces: Iterable[Calls]) -> bool:
    hosts = {calls.host for calls in traces}
    return len(hosts) == 1 and "" not in hosts


def ranks_in(listed: object) -> tuple[int, ...]:
    """The ranks in a list or its text. torch shortens the text of a long one, which gives none."""
    if isinstance(listed, str):
        with contextlib.suppress(ValueError):
            listed = json.loads(listed)
    if not isinstance(listed, list):
        return ()
    return tuple(sorted({rank for rank in listed if type(rank) is int and 0 <= rank < MOST_RANKS}))


@dataclass
class Rows:
    """Consecutive records of one file, valid or not.

    | Column of `data` | Holds |
    | --- | --- |
    | `time` | When the iteration ended, as a whole number |
    | `rank`, `duration` | Always there |
    | `step` | The iteration id or counter. Without it, records are numbered by time |
    | `worker` | The process that published the record, if the format says |
    | `work` | The time before the rank began to wait, if the format says |
    | `waited` | The time in collectives, NaN in a step with none, if the format says |
    """

    data: dict[str, pa.Array]
    lines: Ints
    names: Mapping[str, str] = field(default_factory=dict)
    """What the file calls a column, for messages."""
    nanoseconds: dict[str, int] = field(default_factory=dict)
    """The unit of each column that holds a time or a duration, unless it is 1."""
    world_size: int = 0
    """How many ranks the file says that the job had."""
    has_ids: bool = True
    """Whether `step` is an id that the ranks share, and not each rank's own counter."""
    calls: Calls | None = None

    def __post_init__(self) -> None:
        self.valid = np.ones(len(self.lines), bool)
        self.faults: list[tuple[str, Ints, str]] = []
        """A code, its lines, and what is wrong with the first of them."""

    def reject(self, code: str, rows: Ints, detail: str) -> None:
        """A row is rejected once, by the first check that it fails."""
        if len(rows := rows[self.valid[rows]]):
            self.valid[rows] = False
            self.faults.append((code, self.lines[rows], detail))

    def require(self, code: str, column: str, sound: pa.Array, note: str = "") -> None:
        rows = np.flatnonzero(self.valid & ~sound.fill_null(False).to_numpy(zero_copy_only=False))
        if len(rows):
            value = self.data[column][int(rows[0])].as_py()
            shown = "null or absent" if value is None else clipped(repr(value)) + note
            self.reject(code, rows, f"{self.names.get(column, column)} is {shown}")


@dataclass(frozen=True)
class Source:
    """A file of a capture, and the rank that its name gives, if any."""

    file: LabFile
    format: Format
    rank: int | None = None


@dataclass(frozen=True)
class Sample:
    """What discovery learnt from the start of a file. With `lacks`, it cannot be judged."""

    ranks: frozenset[int] = frozenset()
    world_size: int = 0
    lacks: str = ""
    job: str = ""
    """What the samples of one job's files have in common, if they may lie in several places."""
    job_name: str = ""
    needs_all: bool = False
    """Whether every rank below the highest must have a file."""
    backend: str = ""


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[LabFile], bool]
    read: Callable[[Source, Settings], Iterator[Rows]]
    place: Callable[[LabFile, int], str]
    """The place of a record, from its entry in `Rows.lines`."""
    series: Callable[[str], str | None]
    """For discovery: a pattern for a file's name and its siblings', or None for another format."""
    sample: Callable[[LabFile], Sample | None]
    """For discovery: None if the file is no capture."""
    usual_name: re.Pattern[str]
    """Fits the names that mark a file as of this format, even if it cannot be read."""
    has_calls: bool = False
    """Whether a file holds one rank's collectives."""
    has_times: bool = True
