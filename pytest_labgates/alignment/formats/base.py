"""What a capture format provides, and what its reader gives back."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pytest_labgates.alignment.arrays import Ints
from pytest_labgates.alignment.formats.calls import Calls
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.text import clipped


@dataclass(frozen=True)
class Rejection:
    """Rows that are invalid in one way. `detail` describes the first of them."""

    code: str
    rows: Ints
    detail: str


def rejected(
    code: str, name: str, values: pa.Array, sound: pa.Array, note: str = ""
) -> list[Rejection]:
    """The rows in which the column `name` is not `sound`, if there are any."""
    rows = np.flatnonzero(~sound.fill_null(False).to_numpy(zero_copy_only=False))
    if not len(rows):
        return []
    value = values[int(rows[0])].as_py()
    shown = "null or absent" if value is None else clipped(repr(value)) + note
    return [Rejection(code, rows, f"{name} is {shown}")]


@dataclass(frozen=True)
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

    data: pa.RecordBatch
    lines: Ints
    rejections: Sequence[Rejection] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    """What the file calls a column, for messages."""
    nanoseconds: Mapping[str, int] = field(default_factory=dict)
    """The unit of each column that holds a time or a duration, unless it is 1."""
    world_size: int = 0
    """How many ranks the file says that the job had."""
    has_ids: bool = False
    """Whether `step` is an id that the ranks share, and not each rank's own counter."""
    calls: Calls | None = None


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
