"""A job's meetings as a table, what waiting in them costs, and who causes it.

The meetings are replayed as they were, and then with late ranks as quick as their peers. The
difference is the time lost. A rank that is late only because it waited for another is not blamed,
since waits are no part of its own time.
"""

from __future__ import annotations

import bisect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.alignment.arrays import Flags, Floats, low_median
from pytest_labgates.core.results import Status, status_of_bounds

Seconds = NDArray[np.float32]
BLOCKS = 20
"""The run is cut into so many parts, whose losses give the bounds."""
STEADY = 2 / 3
"""A rank is slow, and not late by turns, if so much of its lateness is never made up."""
EXPLAINED = 0.8
"""The ranks that are named account for this share of what all slow ranks cost."""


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


@dataclass(frozen=True)
class Cost:
    """In per cent of the run, with bounds that each hold with 95% confidence."""

    pct: float
    low_pct: float
    high_pct: float

    def status(self, limit: float) -> Status:
        return status_of_bounds(self.low_pct, self.high_pct, limit)


class Loss:
    """`slow` lists the ranks that are steadily or repeatedly late, the worst first."""

    def __init__(self, meetings: Meetings) -> None:
        self.meetings = meetings
        roles = meetings.roles
        self.ranks = [rank for role in roles for rank in role.ranks]
        self._own = [role.own for role in roles]
        flags = [_slow_ranks(own) for own in self._own]
        self._peers = [~slow if slow.mean() <= 0.5 else np.ones_like(slow) for slow in flags]
        self._typical = [_typical(own[at]) for own, at in zip(self._own, self._peers, strict=True)]
        self._meeting = np.concatenate([role.meeting.ravel() for role in roles])
        lengths = [role.meeting.shape[1] for role in roles for _ in role.ranks]
        self._starts = np.cumsum([0, *lengths])
        blocks = min(BLOCKS, min(lengths) - 1)
        self._marks = np.vstack([_marks(role, blocks) for role in roles])
        self._ends = self._replayed(self._own)
        self._actual = self._ends[self._marks].max(axis=0)
        seconds = np.concatenate([self.lateness(at).sum(axis=1) for at in range(len(roles))])
        self.late_s = dict(zip(self.ranks, seconds.tolist(), strict=True))
        slow = np.array(self.ranks)[np.concatenate(flags)].tolist()
        self.slow: list[int] = sorted(slow, key=lambda rank: -self.late_s[rank])
        self._even = self._mended(self.ranks)
        self._balanced = self._rebalanced() if len(roles) > 1 else self._even

    @property
    def total(self) -> Cost:
        return self._cost(self._actual, self._balanced)

    @property
    def of_roles(self) -> Cost:
        """What uneven roles cost, once every rank is as quick as its peers."""
        return self._cost(self._even, self._balanced)

    def saved_by(self, ranks: Collection[int]) -> Cost:
        return self._cost(self._actual, self._mended(ranks))

    def left_by(self, ranks: Collection[int]) -> Cost:
        """What the other ranks' lateness costs once these are mended."""
        return self._cost(self._mended(ranks), self._even)

    def culprits(self, limit: float) -> list[int]:
        """The fewest slow ranks whose mending saves most of what mending all of them would."""
        if not self.slow:
            return []
        saved, left = self.saved_by(self.slow).pct, self.left_by(self.slow)

        def is_enough(count: int) -> bool:
            mended = self._mended(self.slow[:count])
            rest = self._cost(mended, self._even)
            hides_none = rest.high_pct <= limit or rest.pct <= left.pct + 0.1
            return hides_none and self._cost(self._actual, mended).pct >= EXPLAINED * saved

        if saved < min(self.total.pct, limit) / 4:
            return []
        return sorted(self.slow[: bisect.bisect(range(len(self.slow)), False, key=is_enough)])

    def heaviest_role(self) -> tuple[int, float]:
        """Its index, and its own time as a multiple of the mean."""
        scales = self._scales()
        return int(np.argmin(scales)), 1 / min(scales)

    def lateness(self, role: int) -> Seconds:
        """By rank and call: how much longer it took to get there than is typical of its peers."""
        late: Seconds = (self._own[role] - self._typical[role]).clip(0)
        return late

    def times(self, role: int) -> Floats:
        """By rank and call: when the meeting ended, as a share of the run."""
        times: Floats = self._ends[self.meetings.roles[role].meeting] / (self._actual[-1] or 1)
        return times

    def main_part(self, ranks: Collection[int], by_turns: bool = False) -> str:
        """What most of these ranks' extra time went to: in all, or when it was their turn."""
        extra: dict[str, float] = {}
        for at, role in enumerate(self.meetings.roles):
            rows = np.isin(role.ranks, list(ranks))
            counts = self.lateness(at)[rows] > 0 if by_turns else ...
            for name, seconds in role.parts.items():
                over = seconds[rows] - low_median(seconds[self._peers[at]])
                extra[name] = extra.get(name, 0) + float(over[counts].sum())
        return max(extra, key=extra.__getitem__)

    def _mended(self, ranks: Collection[int]) -> Floats:
        own = []
        for role, seconds, typical in zip(
            self.meetings.roles, self._own, self._typical, strict=True
        ):
            is_mended = np.isin(role.ranks, list(ranks))[:, None]
            own.append(np.minimum(seconds, typical, out=seconds.copy(), where=is_mended))
        return self._at_marks(own)

    def _scales(self) -> list[float]:
        """The factor that gives each role an equal share of the work."""
        totals = [max(float(typical.sum(dtype=float)), 1e-9) for typical in self._typical]
        mean = np.average(totals, weights=[len(own) for own in self._own])
        return [float(mean) / total for total in totals]

    def _rebalanced(self) -> Floats:
        roles = zip(self._own, self._typical, self._scales(), strict=True)
        times = self._at_marks(
            [np.minimum(own, usual) * np.float32(scale) for own, usual, scale in roles]
        )
        return times if times[-1] < self._even[-1] else self._even

    def _replayed(self, own: Sequence[Seconds]) -> Floats:
        from pytest_labgates.alignment.meetings.replay import replay

        flat = np.concatenate([seconds.ravel() for seconds in own])
        return replay(flat, self._meeting, self._starts, self.meetings.transfer)

    def _at_marks(self, own: Sequence[Seconds]) -> Floats:
        times: Floats = self._replayed(own)[self._marks].max(axis=0)
        return times

    def _cost(self, slower: Floats, quicker: Floats) -> Cost:
        """The bounds allow for chance in which steps were recorded. A long run is itself the
        proof, so there they lie within half of the estimate."""
        from scipy.special import stdtrit

        lost = np.diff(slower - quicker, prepend=0)
        took = np.diff(self._actual, prepend=0)
        seconds = max(self.meetings.seconds, took.sum(), 1e-9)
        pct, blocks = max(0.0, float(100 * lost.sum() / seconds)), len(lost)
        margin = 100.0
        if blocks > 1:
            spread = np.std(lost - lost.sum() * took / (took.sum() or 1), ddof=1)
            margin = float(100 * stdtrit(blocks - 1, 0.95) * spread * blocks**0.5 / seconds)
        if blocks == BLOCKS:
            margin = min(margin, pct / 2)
        return Cost(pct, max(0.0, pct - margin), min(100.0, pct + margin))


def _marks(role: Role, blocks: int) -> np.ndarray:
    """For each rank, the meeting that ends each block."""
    return role.meeting[:, np.linspace(0, role.meeting.shape[1] - 1, blocks + 1).astype(int)[1:]]


def _typical(own: Seconds) -> Seconds:
    """Where most ranks are late, the mean is what sharing their work out evenly would give."""
    typical: Seconds = np.minimum(low_median(own), own.mean(axis=0))
    return typical


def _slow_ranks(own: Seconds) -> Flags:
    behind = own - _typical(own)
    totals = behind.sum(axis=1, dtype=float)
    net = totals - min(low_median(totals), totals.mean())
    slow: Flags = (net > 0) & (net >= STEADY * behind.clip(0).sum(axis=1, dtype=float))
    return slow
