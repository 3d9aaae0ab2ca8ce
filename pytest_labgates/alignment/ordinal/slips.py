"""Faults of an ordinal join that correlation misses: short slips, garbage, gaps and units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats, Ints, thinned
from pytest_labgates.alignment.capture.sessions import Stream
from pytest_labgates.alignment.compare import shifts
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted

HEARTBEAT_S = 1.0
"""Dynamo sends a heartbeat after this long a silence. Losing one does not disturb the ordinals."""
REJOIN = "Use `backend: vllm`, which aligns around lost records, or record again."


@dataclass(frozen=True)
class Pair:
    """A rank and the reference rank, joined by ordinal as far as the shorter one goes."""

    where: str
    stream: Stream
    reference: Stream
    counters: Ints

    def __len__(self) -> int:
        return min(len(self.stream), len(self.reference))

    @property
    def durations(self) -> tuple[Floats, Floats]:
        return self.stream.duration[: len(self)], self.reference.duration[: len(self)]

    def span(self, start: int, stop: int) -> str:
        return f"counters {self.counters[start]}-{self.counters[stop - 1]}"


def local_faults(pair: Pair, shared_clock: bool, tail: int) -> Iterator[Finding]:
    """`tail` is the length of a last window too short for a correlation of its own."""
    own, other = pair.durations
    own = own - np.median(thinned(own - other))
    floor = max(shifts.noise_floor(own, other), float(np.median(thinned(other))) / 10_000)
    gains = dict(shifts.gains(own, other, floor, cap=2))
    if shared_clock:
        arrivals = pair.stream.arrival[: len(pair)], pair.reference.arrival[: len(pair)]
        # Arrivals weigh less, so that a relay that lags cannot outvote durations that agree.
        for shift, gain in shifts.gains(*arrivals, float(np.median(thinned(other))) / 10, cap=1):
            gains[shift] += gain
    slips = _slips(gains)
    for start, stop, shift in slips:
        yield _slip(pair, start, stop, shift)
    if slips:
        return
    for start, stop in shifts.mismatches(own, other, floor) or _bad_tail(own, other, floor, tail):
        yield Finding(
            "duration_mismatch",
            f"{pair.where} {pair.span(start, stop)}",
            f"has durations unlike rank {pair.reference.rank}'s at the same ordinals, such as "
            f"{pair.stream.duration[start]:.6g} s against {other[start]:.6g} s. Remove them if "
            f"they are garbage. {REJOIN}",
        )
    yield from _counter_gap(pair)
    if tied := [shift for shift, gain in gains.items() if not shifts.clearly_positive(-gain)]:
        yield Finding.inconclusive(
            "shifts_indistinct",
            pair.where,
            f"fits rank {pair.reference.rank} about as well when shifted by "
            f"{min(tied, key=abs):+d}. Record longer, or with a less regular load.",
        )


def _slips(gains: dict[int, Floats]) -> list[tuple[int, int, int]]:
    """Where stretches of several shifts overlap, the shift that gains most explains them."""
    found = [
        (float(gain[start:stop].sum()), start, stop, shift)
        for shift, gain in gains.items()
        for start, stop in shifts.stretches(gain - shifts.TOLL)
    ]
    kept: list[tuple[int, int, int]] = []
    for _, start, stop, shift in sorted(found, reverse=True):
        if all(2 * (min(stop, high) - max(start, low)) < stop - start for low, high, _ in kept):
            kept.append((start, stop, shift))
    return sorted(kept)


def _slip(pair: Pair, start: int, stop: int, shift: int) -> Finding:
    name = f"rank {pair.reference.rank}"
    direction, loser = ("ahead of", "It") if shift > 0 else ("behind", name.capitalize())
    steps = counted(abs(shift), "step") + (" or more" if abs(shift) == max(shifts.SHIFTS) else "")
    return Finding(
        "slip",
        f"{pair.where} {pair.span(start, stop)}",
        f"is {steps} {direction} {name} from about ordinal {start:,} to "
        f"{stop - 1:,}. {loser} lost records there, or the other has extra ones. {REJOIN}",
    )


def _bad_tail(own: Floats, other: Floats, floor: float, tail: int) -> list[tuple[int, int]]:
    """The last few records are too few for statistics, so each must be like all before them."""
    apart, body = np.abs(own - other), len(own) - tail
    if not tail or not body:
        return []
    limit = np.maximum(max(2 * apart[:body].max(), shifts.OUTLIER * floor), other[body:] / 10)
    bad = body + np.flatnonzero(apart[body:] > limit)
    return [(int(bad[0]), int(bad[-1]) + 1)] if len(bad) else []


def _counter_gap(pair: Pair) -> Iterator[Finding]:
    """A gap that only one of the two has puts them out of step, however briefly."""
    own, other = (_lost(stream, len(pair)) for stream in (pair.stream, pair.reference))
    if len(uneven := np.flatnonzero(own != other)):
        at = int(uneven[0])
        yield Finding(
            "counter_gap",
            f"{pair.where} {pair.span(at, at + 2)}",
            f"lost {counted(int(own[at]), 'record')} here by its counter, and rank "
            f"{pair.reference.rank} lost {other[at]:,}. {REJOIN}",
        )


def _lost(stream: Stream, count: int) -> Ints:
    silence = np.diff(stream.arrival[:count]) - stream.duration[1:count]
    return np.where(silence < HEARTBEAT_S, np.diff(stream.position[:count]) - 1, 0)
