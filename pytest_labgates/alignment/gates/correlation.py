"""`alignment.correlation`: the n-th timed record of every rank belongs to the same iteration."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats, thinned
from pytest_labgates.alignment.gates.capture import RankCapture, valid_parts
from pytest_labgates.alignment.ordinal.slips import REJOIN, Pair, local_faults
from pytest_labgates.alignment.sequence.findings import other_units
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.results import LIST_CAP, Finding, Measurement
from pytest_labgates.core.text import counted, listed

SHORT_WINDOW = 100
MIN_RECORDS = 30
CLOSE = 0.02
"""Durations that agree this closely, and yet do not correlate, have too little to go on."""
CHART_POINTS = 50


@dataclass(frozen=True)
class Window:
    start: int
    stop: int
    correlation: float | None
    passed: bool


@dataclass(frozen=True)
class RankAudit:
    """`window_minima` are of runs of windows that begin at `window_starts`, for the chart."""

    worker_id: str
    restart: int
    dp_rank: int
    reference_rank: int
    timed_records: int
    reference_timed_records: int
    global_correlation: float | None
    checked_windows: int
    failed_windows: list[int]
    failed_windows_total: int
    minimum_zero_lag_correlation: float | None
    passed: bool
    window_starts: list[int]
    window_minima: list[float | None]


@dataclass(frozen=True)
class CorrelationEvidence:
    min_global_correlation: float
    min_window_correlation: float
    window: int
    lowest_global_correlation: float | None
    lowest_window_correlation: float | None
    ranks_passed: int
    ranks_total: int
    ranks: list[RankAudit]


def audit_ordinals(capture: RankCapture) -> Measurement[CorrelationEvidence]:
    """Compare each rank with the lowest rank of its session. A lone rank passes."""
    records, sessions = valid_parts(capture)
    settings = capture.settings
    audits, findings, failed_windows = [], [], []
    for session in sessions:
        reference, *others = session.streams
        for stream in others:
            pair = Pair(session.where(stream), stream, reference, records.counter[stream.rows])
            overall, windows = _correlation(*pair.durations), _windows(pair, settings)
            found = list(_findings(pair, overall, windows, settings))
            identity = session.worker_id, session.restart
            audits.append(_audit(identity, pair, overall, windows, passed=not found))
            findings += found
            failed_windows += [{"where": pair.where, **vars(w)} for w in windows if not w.passed]
    evidence = CorrelationEvidence(
        min_global_correlation=settings.min_global_correlation,
        min_window_correlation=settings.min_window_correlation,
        window=int(settings.window),
        lowest_global_correlation=_lowest([audit.global_correlation for audit in audits]),
        lowest_window_correlation=_lowest([a.minimum_zero_lag_correlation for a in audits]),
        ranks_passed=sum(audit.passed for audit in audits),
        ranks_total=len(audits),
        ranks=sorted(audits, key=lambda audit: audit.passed)[:LIST_CAP],
    )
    lists: dict[str, Sequence[object]] = {"ranks": audits, "failed_windows": failed_windows}
    artifacts = {name: items for name, items in lists.items() if len(items) > LIST_CAP}
    return Measurement(_summary(evidence), evidence, findings, artifacts)


def _summary(audit: CorrelationEvidence) -> str:
    if not audit.ranks_total:
        return "one rank: nothing to compare"
    return (
        f"{counted(audit.ranks_total - audit.ranks_passed, 'rank')} in doubt; correlation "
        f"{_shown(audit.lowest_global_correlation)} (limit {audit.min_global_correlation:g}), "
        f"worst window {_shown(audit.lowest_window_correlation)} "
        f"(limit {audit.min_window_correlation:g})"
    )


def _shown(correlation: float | None) -> str:
    """Rounded down, so that a value under its limit never prints as the limit."""
    return "undefined" if correlation is None else f"{math.floor(correlation * 1e4) / 1e4:.4f}"


def _lowest(values: Sequence[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)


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


def _findings(
    pair: Pair, overall: float | None, windows: Sequence[Window], settings: Settings
) -> Iterator[Finding]:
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
        return
    own, other = pair.durations
    if scaled := list(other_units(pair.where, float(np.median(thinned(own / other))))):
        yield from scaled
        return
    tail = _short_tail(len(pair), int(settings.window))
    yield from local_faults(pair, settings.clock == "shared", tail)
    yield from _on_correlations(pair, overall, windows, settings)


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
                f"has a correlation of {_shown(overall)} with {reference}, and needs "
                f"{settings.min_global_correlation:g}. {REJOIN}",
            )
    if wrong := sorted(set(failed).difference(flat), key=lambda window: window.start):
        yield Finding(
            "window_failed",
            pair.where,
            f"correlates with {reference} under {settings.min_window_correlation:g}, or no better "
            f"than one step off, in {len(wrong):,} of {counted(len(windows), 'window')}: "
            f"{listed((pair.span(w.start, w.stop) for w in wrong), 3)}. {REJOIN}",
        )
    if flat:
        yield Finding.inconclusive(
            "too_little_variation",
            pair.where,
            f"has durations that vary too little for correlation to decide "
            f"({_shown(flat[0].correlation)} over {pair.span(flat[0].start, flat[0].stop)}). "
            "Record a more varied load, or use `backend: vllm`, which also uses arrival times.",
        )


def _too_flat(pair: Pair, start: int, stop: int) -> bool:
    own, other = (durations[start:stop] for durations in pair.durations)
    return bool(np.std(own - other) <= CLOSE * np.median(other))


def _audit(
    identity: tuple[str, int],
    pair: Pair,
    overall: float | None,
    windows: Sequence[Window],
    passed: bool,
) -> RankAudit:
    failed = [window.start for window in windows if not window.passed]
    stride = math.ceil(len(windows) / CHART_POINTS)
    runs = [windows[at : at + stride] for at in range(0, len(windows), stride)]
    minima = [_lowest([window.correlation for window in run]) for run in runs]
    return RankAudit(
        *identity,
        dp_rank=pair.stream.rank,
        reference_rank=pair.reference.rank,
        timed_records=len(pair.stream),
        reference_timed_records=len(pair.reference),
        global_correlation=overall,
        checked_windows=len(windows),
        failed_windows=failed[:LIST_CAP],
        failed_windows_total=len(failed),
        minimum_zero_lag_correlation=_lowest(minima),
        passed=passed,
        window_starts=[run[0].start for run in runs],
        window_minima=[None if value is None else round(value, 4) for value in minima],
    )
