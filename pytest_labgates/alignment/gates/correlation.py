"""`alignment.correlation`: the n-th timed record of every rank belongs to the same iteration.

Correlation, in all and window by window, misses short slips, garbage, gaps and other units, so each
of those has a check of its own.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from pytest_labgates.alignment import shifts
from pytest_labgates.alignment.arrays import Floats, Ints, thinned
from pytest_labgates.alignment.assumptions import (
    clock_mismatch,
    guessed_ranks,
    other_pace,
    other_units,
    rests_on_clock,
    sound_ranks,
)
from pytest_labgates.alignment.capture.opened import Capture, RankCapture
from pytest_labgates.alignment.capture.sessions import Session, Stream
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count, Rules
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement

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


@dataclass(frozen=True)
class CorrelationEvidence:
    min_global_correlation: Correlation
    min_window_correlation: Correlation
    window: Count
    lowest_global_correlation: Correlation | None
    lowest_window_correlation: Correlation | None
    ranks_passed: Count
    ranks_total: Count
    """The ranks that were compared: all but the lowest of each session."""
    ranks: list[RankAudit]
    """Up to 100, those that did not pass first."""


def audit_ordinals(
    rank_capture: RankCapture, executor: Executor | None = None
) -> Measurement[CorrelationEvidence]:
    """Compare each rank with the lowest rank of its session."""
    capture = rank_capture.read(executor)
    capture.require_valid()
    settings = capture.settings
    ranks = []
    findings = list(guessed_ranks(capture))
    for session in capture.sessions:
        audits, found, needs_clock = audit_session(capture, session)
        ranks += audits
        findings += [*found, *(rests_on_clock(session, capture) if needs_clock else ())]
    overflow = Overflow()
    evidence = CorrelationEvidence(
        min_global_correlation=settings.min_global_correlation,
        min_window_correlation=settings.min_window_correlation,
        window=int(settings.window),
        lowest_global_correlation=_lowest([rank.global_correlation for rank in ranks]),
        lowest_window_correlation=_lowest([rank.minimum_zero_lag_correlation for rank in ranks]),
        ranks_passed=sum(rank.passed for rank in ranks),
        ranks_total=len(ranks),
        ranks=overflow.cap("ranks", sorted(ranks, key=lambda rank: rank.passed)),
    )
    sound = sound_ranks(capture, findings)
    return Measurement(_summary(evidence), evidence, findings, overflow.artifacts, sound=sound)


def _summary(audit: CorrelationEvidence) -> str:
    if not audit.ranks_total:
        return "one rank: nothing to compare"
    return (
        f"{counted(audit.ranks_total - audit.ranks_passed, 'rank')} in doubt; correlation "
        f"{_shown(audit.lowest_global_correlation)} (limit {audit.min_global_correlation:g}), "
        f"worst window {_shown(audit.lowest_window_correlation)} "
        f"(limit {audit.min_window_correlation:g})"
    )


class _Pair(NamedTuple):
    """A rank and the reference rank, joined by ordinal as far as the shorter one goes."""

    where: str
    reference: int
    counters: Ints
    durations: tuple[Floats, Floats]
    arrivals: tuple[Floats, Floats]
    are_equal: bool
    """Whether the two have equally many records."""

    def fault(self, code: str, start: int, stop: int, message: str) -> Finding:
        """A finding at some of the rank's records. A waiver may also name the whole rank."""
        place = f"{self.where} counters {self.counters[start]}-{self.counters[stop - 1]}"
        return Finding(code, place, f"{message} {REJOIN}", group=self.where)


class _Window(NamedTuple):
    start: int
    stop: int
    correlation: float | None
    passed: bool


def audit_session(
    capture: Capture, session: Session
) -> tuple[list[RankAudit], list[Finding], bool]:
    """The audit of each rank but the lowest, the findings, and whether a rank that has none rests
    on the clock."""
    reference, *others = session.streams
    settings, audits, findings, needs_clock = capture.settings, [], [], False
    for stream in others:
        count = min(len(stream), len(reference))
        pair = _Pair(
            where=session.where(stream),
            reference=reference.rank,
            counters=capture.records.counter[stream.rows],
            durations=(stream.duration[:count], reference.duration[:count]),
            arrivals=(stream.arrival[:count], reference.arrival[:count]),
            are_equal=len(stream) == len(reference),
        )
        overall, windows = _correlation(*pair.durations), _windows(*pair.durations, settings)
        found = list(_on_counts(pair, stream, reference))
        if count >= MIN_RECORDS:
            faults, confirmed = _local_faults(pair, settings)
            found += [*faults, *dict.fromkeys(_on_correlations(pair, overall, windows, settings))]
            needs_clock |= not found and not confirmed
        findings += found
        values = [window.correlation for window in windows]
        stride = math.ceil(len(values) / CHART_POINTS)
        minima = [_lowest(values[at : at + stride]) for at in range(0, len(values), stride)]
        audits.append(
            RankAudit(
                worker_id=session.worker_id,
                restart=session.restart,
                dp_rank=stream.rank,
                timed_records=len(stream),
                global_correlation=overall,
                minimum_zero_lag_correlation=_lowest(minima),
                passed=not found,
                window_minima=[None if value is None else round(value, 4) for value in minima],
            )
        )
    return audits, findings, needs_clock


def _lowest(correlations: Sequence[float | None]) -> float | None:
    return min((value for value in correlations if value is not None), default=None)


def _shown(correlation: float | None) -> str:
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


def _windows(own: Floats, other: Floats, settings: Settings) -> list[_Window]:
    """A short last window is judged as the final `window` records."""
    size = int(settings.window)
    starts = list(range(0, len(own), size))
    if _short_tail(len(own), size):
        starts[-1] = max(0, len(own) - size)
    windows = []
    for start in starts:
        one, two = own[start : start + size], other[start : start + size]
        level = _correlation(one, two)
        lagged = _correlation(one[1:], two[:-1]), _correlation(one[:-1], two[1:])
        passed = (
            level is not None
            and level >= settings.min_window_correlation
            and all(lag is None or level > lag for lag in lagged)
        )
        windows.append(_Window(start, start + len(one), level, passed))
    return windows


def _on_counts(pair: _Pair, stream: Stream, reference: Stream) -> Iterator[Finding]:
    """A gap in only one rank's counter puts the two out of step, however briefly."""
    if not pair.are_equal:
        message = (
            f"has {counted(len(stream), 'timed record')}, and rank {pair.reference} has "
            f"{len(reference):,}. {REJOIN}"
        )
        yield Finding("unequal_counts", pair.where, message)
    if (count := min(len(stream), len(reference))) < MIN_RECORDS:
        message = f"has {counted(count, 'record')} to compare, and needs {MIN_RECORDS}."
        yield Finding.inconclusive("too_few_records", pair.where, f"{message} Record longer.")
        return
    own, other = _lost(stream, count), _lost(reference, count)
    for at in np.flatnonzero(own != other).tolist():
        message = (
            f"lost {counted(int(own[at]), 'record')} here by its counter, and rank "
            f"{pair.reference} lost {other[at]:,}."
        )
        yield pair.fault("counter_gap", at, at + 2, message)


def _lost(stream: Stream, count: int) -> Ints:
    silence = np.diff(stream.arrival[:count]) - stream.duration[1:count]
    return np.where(silence < HEARTBEAT_S, np.diff(stream.position[:count]) - 1, 0)


def _on_correlations(
    pair: _Pair, overall: float | None, windows: Sequence[_Window], settings: Settings
) -> Iterator[Finding]:
    (own, other), least = pair.durations, settings.min_global_correlation
    whole = _Window(0, len(own), overall, overall is not None and overall >= least)
    for window in (window for window in [whole, *windows] if not window.passed):
        start, stop, level = window.start, window.stop, _shown(window.correlation)
        if np.std(own[start:stop] - other[start:stop]) <= CLOSE * np.median(other[start:stop]):
            message = (
                f"has durations that vary too little for correlation to decide ({level}). Record "
                "a more varied load, or remove `backend`, so that arrival times count too."
            )
            doubt = pair.fault("too_little_variation", start, stop, "")
            yield dataclasses.replace(doubt, message=message, status=Status.INCONCLUSIVE)
        elif window is whole:
            message = (
                f"has a correlation of {level} with rank {pair.reference}, and needs {least:g}."
            )
            yield Finding("low_correlation", pair.where, f"{message} {REJOIN}")
        else:
            message = (
                f"correlates with rank {pair.reference} under "
                f"{settings.min_window_correlation:g}, or no better than one step off."
            )
            yield pair.fault("window_failed", start, stop, message)


def _local_faults(pair: _Pair, settings: Settings) -> tuple[list[Finding], bool]:
    """The faults, and whether the durations rule out a shift with no help from the clock."""
    own, other = pair.durations
    scale, step = (float(np.median(thinned(values))) for values in (own / other, other))
    if findings := list(other_units(pair.where, scale)):
        own = own / scale
    own = own - np.median(thinned(own - other))
    pooled = shifts.compare(own, other, step)
    gains, ahead = pooled.gains, np.subtract(*pair.arrivals)
    far = ahead[np.abs(ahead) > max(FAR_S, max(shifts.SHIFTS) * step)]
    if settings.clock == "per_rank":
        findings += other_pace(pair.where, *pair.arrivals, pair.reference) if pair.are_equal else ()
    # Ranks that have slipped apart are stamped apart too, and the slip is the fault.
    elif pair.are_equal and len(far) > MOST_FAR * len(own):
        findings.append(clock_mismatch(pair.where, float(np.median(far)), pair.reference))
    else:  # Arrivals weigh less, so that a relay that lags cannot outvote durations that agree.
        for shift, gain in shifts.gains(*pair.arrivals, step / 10, cap=1).items():
            gains[shift] += gain
    slips = shifts.slips(gains) or pooled.slips
    findings += [_slip(pair, slip) for slip in slips]
    unlike = shifts.mismatches(own, other, pooled.floor)
    for start, stop in unlike or _bad_tail(own, other, pooled.floor, int(settings.window)):
        if not any(shifts.mostly_inside(start, stop, slip) for slip in slips):
            message = (
                f"has durations unlike rank {pair.reference}'s at the same ordinals, such as "
                f"{pair.durations[0][start]:.6g} s against {other[start]:.6g} s. Remove them if "
                "they are garbage."
            )
            findings.append(pair.fault("duration_mismatch", start, stop, message))
    if not slips and not pooled.confirmed and not all(map(shifts.speaks_against, gains.values())):
        message = (
            f"fits rank {pair.reference} about as well when shifted. Record longer, or with a less "
            "regular load."
        )
        findings.append(Finding.inconclusive("shifts_indistinct", pair.where, message))
    return findings, pooled.confirmed


def _slip(pair: _Pair, slip: shifts.Slip) -> Finding:
    name = f"rank {pair.reference}"
    direction, loser = ("ahead of", "It") if slip.shift > 0 else ("behind", name.capitalize())
    steps = counted(abs(slip.shift), "step")
    if abs(slip.shift) == max(shifts.SHIFTS):
        steps += " or more"
    message = (
        f"is {steps} {direction} {name} from about ordinal {slip.start:,} to "
        f"{slip.stop - 1:,}. {loser} lost records there, or the other has extra ones."
    )
    return pair.fault("slip", slip.start, slip.stop, message)


def _bad_tail(own: Floats, other: Floats, floor: float, window: int) -> list[tuple[int, int]]:
    """The last few records are too few for statistics, so each must be like all before them."""
    apart, body = np.abs(own - other), len(own) - _short_tail(len(own), window)
    if not 0 < body < len(own):
        return []
    limit = np.maximum(max(2 * apart[:body].max(), shifts.OUTLIER * floor), other[body:] / 10)
    bad = body + np.flatnonzero(apart[body:] > limit)
    return [(int(bad[0]), int(bad[-1]) + 1)] if len(bad) else []
