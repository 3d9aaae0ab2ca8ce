"""Audit a join by ordinal: each rank's durations against the lowest rank's, window by window."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats, thinned
from pytest_labgates.alignment.capture.opened import Capture
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.compare.assumptions import other_units, rests_on_clock
from pytest_labgates.alignment.groups.ordinal_slips import REJOIN, Pair, local_faults
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted

SHORT_WINDOW = 100
MIN_RECORDS = 30
CLOSE = 0.02
"""Durations that agree this closely, and yet do not correlate, have too little to go on."""


@dataclass(frozen=True)
class Window:
    start: int
    stop: int
    correlation: float | None
    passed: bool


@dataclass(frozen=True)
class PairAudit:
    pair: Pair
    correlation: float | None
    windows: Sequence[Window]
    findings: Sequence[Finding]
    rests_on_clock: bool


def audit_session(capture: Capture, session: Session) -> tuple[list[PairAudit], list[Finding]]:
    """The audit of each rank but the lowest, and all the session's findings."""
    reference, *others = session.streams
    audits = []
    for stream in others:
        counters = capture.records.counter[stream.rows]
        pair = Pair(session.where(stream), stream, reference, counters)
        audits.append(_audit(pair, capture.settings))
    findings = [finding for audit in audits for finding in audit.findings]
    if any(audit.rests_on_clock and not audit.findings for audit in audits):
        findings += rests_on_clock(session, capture)
    return audits, findings


def _audit(pair: Pair, settings: Settings) -> PairAudit:
    overall, windows = _correlation(*pair.durations), _windows(pair, settings)
    findings = list(_on_counts(pair))
    if len(pair) < MIN_RECORDS:
        return PairAudit(pair, overall, windows, findings, rests_on_clock=False)
    own, other = pair.durations
    scale = float(np.median(thinned(own / other)))
    if in_other_units := list(other_units(pair.where, scale)):
        findings += in_other_units
        rescaled = dataclasses.replace(pair.stream, duration=pair.stream.duration / scale)
        pair = dataclasses.replace(pair, stream=rescaled)
    tail = _short_tail(len(pair), int(settings.window))
    local, confirmed = local_faults(pair, settings.clock != "per_rank", tail)
    findings += [*local, *_on_correlations(pair, overall, windows, settings)]
    return PairAudit(pair, overall, windows, findings, rests_on_clock=not confirmed)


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
        yield Finding(
            "unequal_counts",
            pair.where,
            f"has {counted(len(pair.stream), 'timed record')}, and rank {pair.reference.rank} has "
            f"{len(pair.reference):,}. {REJOIN}",
        )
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
            yield Finding(
                "low_correlation",
                pair.where,
                f"has a correlation of {shown(overall)} with {reference}, and needs "
                f"{settings.min_global_correlation:g}. {REJOIN}",
            )
    for window in failed:
        if window not in flat:
            yield pair.fault(
                "window_failed",
                window.start,
                window.stop,
                f"correlates with {reference} under {settings.min_window_correlation:g}, or no "
                f"better than one step off. {REJOIN}",
            )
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
