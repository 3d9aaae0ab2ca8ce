"""Audit a join by ordinal: each rank's durations against the lowest rank's.

Correlation, in all and window by window, misses short slips, garbage, gaps and other units, so each
of those has a check of its own.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pytest_labgates.alignment import shifts
from pytest_labgates.alignment.arrays import Floats, Ints, thinned
from pytest_labgates.alignment.assumptions import (
    clock_mismatch,
    other_pace,
    other_units,
)
from pytest_labgates.alignment.capture.opened import Capture
from pytest_labgates.alignment.capture.sessions import Session, Stream
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.declaration.rules import Count, Rules
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted

SHORT_WINDOW = 100
MIN_RECORDS = 30
CHART_POINTS = 50
CLOSE = 0.02
"""Durations that agree this closely, and yet do not correlate, have too little to go on."""
HEARTBEAT_S = 1.0
"""Dynamo sends a heartbeat after this long a silence. Losing one does not disturb the ordinals."""
FAR_S = 1.0
MOST_FAR = 0.1
"""A relay may lag, or stall now and then, but not by `FAR_S` for over this share of records."""
REJOIN = "Remove `backend` to align around lost records, or record again."

Correlation = Annotated[float, Rules(minimum=-1, maximum=1)]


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
        place = f"{self.where} counters {self.counters[start]}-{self.counters[stop - 1]}"
        return Finding(code, place, message, group=self.where)


@dataclass(frozen=True)
class Window:
    start: int
    stop: int
    correlation: float | None
    passed: bool


@dataclass(frozen=True)
class RankAudit:
    worker_id: str
    restart: Count
    dp_rank: Count
    timed_records: Count
    global_correlation: Correlation | None
    """Null where it has no meaning, as with constant durations."""
    minimum_zero_lag_correlation: Correlation | None
    """The lowest correlation in any window."""
    passed: bool
    window_minima: list[Correlation | None]
    """For the chart: the lowest correlation in each of up to 50 runs of windows."""


def audit_session(
    capture: Capture, session: Session
) -> tuple[list[RankAudit], list[Finding], bool]:
    """The audit of each rank but the lowest, the findings, and whether a rank that has none rests
    on the clock."""
    reference, *others = session.streams
    audits, findings, needs_clock = [], [], False
    for stream in others:
        pair = Pair(session.where(stream), stream, reference, capture.records.counter[stream.rows])
        overall, windows = _correlation(*pair.durations), _windows(pair, capture.settings)
        found = list(_on_counts(pair))
        if len(pair) >= MIN_RECORDS:
            faults, confirmed = _check(pair, overall, windows, capture.settings)
            found += faults
            needs_clock |= not found and not confirmed
        findings += found
        minima = _minima(windows)
        audits.append(
            RankAudit(
                worker_id=session.worker_id,
                restart=session.restart,
                dp_rank=stream.rank,
                timed_records=len(stream),
                global_correlation=overall,
                minimum_zero_lag_correlation=lowest(minima),
                passed=not found,
                window_minima=[None if value is None else round(value, 4) for value in minima],
            )
        )
    return audits, findings, needs_clock


def _check(
    pair: Pair, overall: float | None, windows: Sequence[Window], settings: Settings
) -> tuple[list[Finding], bool]:
    """The faults, and whether the durations rule out a shift with no help from the clock."""
    own, other = pair.durations
    scale = float(np.median(thinned(own / other)))
    if findings := list(other_units(pair.where, scale)):
        rescaled = dataclasses.replace(pair.stream, duration=pair.stream.duration / scale)
        pair = dataclasses.replace(pair, stream=rescaled)
    tail = _short_tail(len(pair), int(settings.window))
    local, confirmed = _local_faults(pair, settings.clock != "per_rank", tail)
    return [*findings, *local, *_on_correlations(pair, overall, windows, settings)], confirmed


def lowest(correlations: Sequence[float | None]) -> float | None:
    return min((value for value in correlations if value is not None), default=None)


def _minima(windows: Sequence[Window]) -> list[float | None]:
    values = [window.correlation for window in windows]
    stride = math.ceil(len(values) / CHART_POINTS)
    return [lowest(values[at : at + stride]) for at in range(0, len(values), stride)]


def shown(correlation: float | None) -> str:
    """Rounded down, so that a value under its limit never prints as the limit."""
    return "undefined" if correlation is None else f"{math.floor(correlation * 1e4) / 1e4:.4f}"


def _correlation(one: Floats, other: Floats) -> float | None:
    """Pearson's, or None where it has no meaning."""
    if len(one) < 3 or not np.ptp(one) or not np.ptp(other):
        return None
    one, other = one - one.mean(), other - other.mean()
    spread = math.sqrt(one @ one) * math.sqrt(other @ other)
    return max(-1.0, min(1.0, float(one @ other) / spread)) if spread else None


def _short_tail(count: int, window: int) -> int:
    return count % window if count % window < SHORT_WINDOW else 0


def _windows(pair: Pair, settings: Settings) -> list[Window]:
    """A short last window is judged as the final `window` records."""
    count, size = len(pair), int(settings.window)
    starts = list(range(0, count, size))
    if _short_tail(count, size):
        starts[-1] = max(0, count - size)
    windows = []
    for start in starts:
        own, other = (durations[start : start + size] for durations in pair.durations)
        level = _correlation(own, other)
        lagged = _correlation(own[1:], other[:-1]), _correlation(own[:-1], other[1:])
        passed = (
            level is not None
            and level >= settings.min_window_correlation
            and all(lag is None or level > lag for lag in lagged)
        )
        windows.append(Window(start, start + len(own), level, passed))
    return windows


def _on_counts(pair: Pair) -> Iterator[Finding]:
    if len(pair.stream) != len(pair.reference):
        message = (
            f"has {counted(len(pair.stream), 'timed record')}, and rank {pair.reference.rank} has "
            f"{len(pair.reference):,}. {REJOIN}"
        )
        yield Finding("unequal_counts", pair.where, message)
    if len(pair) < MIN_RECORDS:
        message = f"has {counted(len(pair), 'record')} to compare, and needs {MIN_RECORDS}."
        yield Finding.inconclusive("too_few_records", pair.where, f"{message} Record longer.")


def _on_correlations(
    pair: Pair, overall: float | None, windows: Sequence[Window], settings: Settings
) -> Iterator[Finding]:
    reference = f"rank {pair.reference.rank}"
    failed = [window for window in windows if not window.passed]
    flat = [window for window in failed if _too_flat(pair, window.start, window.stop)]
    if overall is None or overall < settings.min_global_correlation:
        if _too_flat(pair, 0, len(pair)):
            flat = [Window(0, len(pair), overall, False), *flat]
        else:
            message = (
                f"has a correlation of {shown(overall)} with {reference}, and needs "
                f"{settings.min_global_correlation:g}. {REJOIN}"
            )
            yield Finding("low_correlation", pair.where, message)
    message = (
        f"correlates with {reference} under {settings.min_window_correlation:g}, or no better than "
        f"one step off. {REJOIN}"
    )
    for window in failed:
        if window not in flat:
            yield pair.fault("window_failed", window.start, window.stop, message)
    for window in dict.fromkeys(flat):
        message = (
            f"has durations that vary too little for correlation to decide "
            f"({shown(window.correlation)}). Record a more varied load, or remove `backend`, so "
            "that arrival times count too."
        )
        doubt = pair.fault("too_little_variation", window.start, window.stop, message)
        yield dataclasses.replace(doubt, status=Status.INCONCLUSIVE)


def _too_flat(pair: Pair, start: int, stop: int) -> bool:
    own, other = (durations[start:stop] for durations in pair.durations)
    return bool(np.std(own - other) <= CLOSE * np.median(other))


def _local_faults(pair: Pair, shared_clock: bool, tail: int) -> tuple[list[Finding], bool]:
    """`tail` is the length of a last window too short for a correlation of its own."""
    own, other = pair.durations
    own = own - np.median(thinned(own - other))
    step = float(np.median(thinned(other)))
    pooled = shifts.compare(own, other, step)
    floor, gains = pooled.floor, pooled.gains
    findings = list(_on_clock(pair, step)) if shared_clock else []
    if shared_clock and not findings:
        # Arrivals weigh less, so that a relay that lags cannot outvote durations that agree.
        for shift, gain in shifts.gains(*pair.arrivals, step / 10, cap=1).items():
            gains[shift] += gain
    if not shared_clock and len(pair.stream) == len(pair.reference):
        findings += other_pace(pair.where, *pair.arrivals, pair.reference.rank)
    slips = shifts.slips(gains) or pooled.slips
    findings += [_slip(pair, slip) for slip in slips]
    unlike = shifts.mismatches(own, other, floor) or _bad_tail(own, other, floor, tail)
    for start, stop in unlike:
        if not any(shifts.mostly_inside(start, stop, slip) for slip in slips):
            findings.append(_mismatch(pair, start, stop))
    findings += _counter_gaps(pair)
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
    message = (
        f"is {steps} {direction} {name} from about ordinal {slip.start:,} to "
        f"{slip.stop - 1:,}. {loser} lost records there, or the other has extra ones. {REJOIN}"
    )
    return pair.fault("slip", slip.start, slip.stop, message)


def _mismatch(pair: Pair, start: int, stop: int) -> Finding:
    own, other = pair.durations
    message = (
        f"has durations unlike rank {pair.reference.rank}'s at the same ordinals, such as "
        f"{own[start]:.6g} s against {other[start]:.6g} s. Remove them if they are garbage. "
        f"{REJOIN}"
    )
    return pair.fault("duration_mismatch", start, stop, message)


def _on_ties(pair: Pair, gains: dict[int, Floats]) -> Iterator[Finding]:
    if tied := [shift for shift, gain in gains.items() if not shifts.speaks_against(gain)]:
        message = (
            f"fits rank {pair.reference.rank} about as well when shifted by "
            f"{min(tied, key=abs):+d}. Record longer, or with a less regular load."
        )
        yield Finding.inconclusive("shifts_indistinct", pair.where, message)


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
        message = (
            f"lost {counted(int(own[at]), 'record')} here by its counter, and rank "
            f"{pair.reference.rank} lost {other[at]:,}. {REJOIN}"
        )
        yield pair.fault("counter_gap", at, at + 2, message)


def _lost(stream: Stream, count: int) -> Ints:
    silence = np.diff(stream.arrival[:count]) - stream.duration[1:count]
    return np.where(silence < HEARTBEAT_S, np.diff(stream.position[:count]) - 1, 0)
