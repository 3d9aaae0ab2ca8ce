"""The meetings of one job as a table: each rank's own time on its way to each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.alignment.arrays import Floats, low_median

Seconds = NDArray[np.float32]


@dataclass(frozen=True)
class Role:
    """Ranks that do the same work, such as a pipeline stage. Arrays are by rank and call."""

    ranks: Sequence[int]
    meeting: NDArray[np.int32]
    parts: Mapping[str, Seconds]
    """The time from the end of the meeting before until the rank arrives, by what it went to."""

    @property
    def own(self) -> Seconds:
        return sum(self.parts.values(), np.zeros(self.meeting.shape, np.float32))


@dataclass(frozen=True)
class Meetings:
    name: str
    roles: Sequence[Role]
    transfer: Floats
    """For each meeting, how long it takes once its last rank has come."""
    seconds: float
    """How long the run took."""
    names: Mapping[tuple[int, ...], str] = field(default_factory=dict)
    """What some sets of ranks are called: hosts, and replicas."""
    is_pipeline: bool = False
    left_out: int = 0
    """The steps of a log that some rank has no record of."""

    def count(self) -> int:
        return len(np.unique(np.concatenate([np.unique(role.meeting) for role in self.roles])))


class NoArrivalsError(Exception):
    """The capture cannot show who was waited for. The message says what to record."""


def lags_of(leave: Floats, wait: Seconds, one_clock: bool) -> tuple[Seconds, Seconds]:
    """By rank and meeting: how much of its wait came after the others had left, in two parts.

    A passing lag counts as far as the length of the wait bears it out. A steady one looks like a
    clock's offset, and counts only on one clock.
    """
    behind = (leave - low_median(leave)).astype(np.float32)
    beside = np.pad(behind, ((0, 0), (1, 1)), mode="edge")
    passing: Seconds = behind - np.maximum(beside[:, :-2], beside[:, 2:])
    np.clip(passing, 0, wait - wait.min(axis=0), out=passing)
    offset = np.median(behind, axis=1, keepdims=True) * np.float32(one_clock)
    return passing, np.minimum(offset, wait - passing).clip(0)
