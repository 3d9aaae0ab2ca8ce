"""Faults of an ordinal join that correlation misses: short slips, garbage, gaps and units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats, Ints, thinned
from pytest_labgates.alignment.capture.sessions import Stream
from pytest_labgates.alignment.compare import shifts, slopes
from pytest_labgates.alignment.compare.assumptions import clock_mismatch, other_pace
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted

HEARTBEAT_S = 1.0
"""Dynamo sends a heartbeat after this long a silence. Losing one does not disturb the ordinals."""
FAR_S = 1.0
MOST_FAR = 0.1
"""A relay may lag, or stall now and then, but not by `FAR_S` for over this share of records."""
REJOIN = "Remove `backend` to align around lost records, or record again."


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

    @property
    def arrivals(self) -> tuple[Floats, Floats]:
        return self.stream.arrival[: len(self)], self.reference.arrival[: len(self)]

    def fault(self, code: str, start: int, stop: int, message: str) -> Finding:
        """A finding at some of the rank's records. A waiver may also name the whole rank."""
        return Finding(code, f"{self.where} {self.span(start, stop)}", message, group=self.where)

    def span(self, start: int, stop: int) -> str:
        return f"counters {self.counters[start]}-{self.counters[stop - 1]}"


def local_faults(pair: Pair, shared_clock: bool, tail: int) -> tuple[list[Finding], bool]:
    """The faults, and whether the durations rule out a shift with no help from the clock.

    `tail` is the length of a last window too short for a correlation of its own.
    """
    own, other = pair.durations
    own = own - np.median(thinned(own - other))
    step = float(np.median(thinned(other)))
    pooled = slopes.compare(own, other, step)
    floor, gains = pooled.floor, pooled.gains
    findings = list(_on_clock(pair, step)) if shared_clock else []
    if shared_clock and not findings:
        # Arrivals weigh less, so that a relay that lags cannot outvote durations that agree.
        for shift, gain in shifts.gains(*pair.arrivals, step / 10, cap=1):
            gains[shift] += gain
    if not shared_clock and len(pair.stream) == len(pair.reference):
        findings += other_pace(pair.where, *pair.arrivals, pair.reference.rank)
    slips = shifts.slips(gains) or pooled.slips
    findings += [_slip(pair, slip) for slip in slips]
    unlike = shifts.mismatches(own, other, floor) or _bad_tail(own, other, floor, tail)
    for start, stop in unlike:
        if not any(shifts.mostly_inside(start, stop, slip) for slip in slips):
            findings.append(_mismatch(pair, start, stop))
    findings += list(_counter_gaps(pair))
    if not slips and not pooled.confirmed:
        findings += _on_ties(pair, gains)
    return findings, pooled.confirmed


def _on_clock(pair: Pair, step: float) -> Iterator[Finding]:
    own, other = pair.arrivals
    ahead = own - other
    far = ahead[np.abs(ahead) > max(FAR_S, max(shifts.SHIFTS) * step)]
    # Ranks that have slipped apart are stamped apart too, and the slip is the fault.
    if len(far) > MOST_FAR * len(pair) and len(pair.stream) == len(pair.reference):
        yield clock_mismatch(pair.where, float(np.median(far)), pair.reference.rank)


def _slip(pair: Pair, slip: shifts.Slip) -> Finding:
    name = f"rank {pair.reference.rank}"
    direction, loser = ("ahead of", "It") if slip.shift > 0 else ("behind", name.capitalize())
    steps = counted(abs(slip.shift), "step")
    if abs(slip.shift) == max(shifts.SHIFTS):
        steps += " or more"
    return pair.fault(
        "slip",
        slip.start,
        slip.stop,
        f"is {steps} {direction} {name} from about ordinal {slip.start:,} to "
        f"{slip.stop - 1:,}. {loser} lost records there, or the other has extra ones. {REJOIN}",
    )


def _mismatch(pair: Pair, start: int, stop: int) -> Finding:
    own, other = pair.durations
    return pair.fault(
        "duration_mismatch",
        start,
        stop,
        f"has durations unlike rank {pair.reference.rank}'s at the same ordinals, such as "
        f"{own[start]:.6g} s against {other[start]:.6g} s. Remove them if they are garbage. "
        f"{REJOIN}",
    )


def _on_ties(pair: Pair, gains: dict[int, Floats]) -> Iterator[Finding]:
    if tied := [shift for shift, gain in gains.items() if not shifts.speaks_against(gain)]:
        yield Finding.inconclusive(
            "shifts_indistinct",
            pair.where,
            f"fits rank {pair.reference.rank} about as well when shifted by "
            f"{min(tied, key=abs):+d}. Record longer, or with a less regular load.",
        )


def _bad_tail(own: Floats, other: Floats, floor: float, tail: int) -> list[tuple[int, int]]:
    """The last few records are too few for statistics, so each must be like all before them."""
    apart, body = np.abs(own - other), len(own) - tail
    if not tail or not body:
        return []
    limit = np.maximum(max(2 * apart[:body].max(), shifts.OUTLIER * floor), other[body:] / 10)
    bad = body + np.flatnonzero(apart[body:] > limit)
    return [(int(bad[0]), int(bad[-1]) + 1)] if len(bad) else []


def _counter_gaps(pair: Pair) -> Iterator[Finding]:
    """A gap that only one of the two has puts them out of step, however briefly."""
    own, other = (_lost(stream, len(pair)) for stream in (pair.stream, pair.reference))
    for at in np.flatnonzero(own != other).tolist():
        yield pair.fault(
            "counter_gap",
            at,
            at + 2,
            f"lost {counted(int(own[at]), 'record')} here by its counter, and rank "
            f"{pair.reference.rank} lost {other[at]:,}. {REJOIN}",
        )


def _lost(stream: Stream, count: int) -> Ints:
    silence = np.diff(stream.arrival[:count]) - stream.duration[1:count]
    return np.where(silence < HEARTBEAT_S, np.diff(stream.position[:count]) - 1, 0)
