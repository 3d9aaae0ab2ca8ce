"""Check the step ids on which a session is joined, and name the steps that a rank lacks.

An id is believed if a rank's steps fit a reference rank's better than they do when shifted. The
evidence is the durations and the intervals between steps, which need no common clock, and under
a shared clock the time stamps.
"""

from __future__ import annotations

import dataclasses
import functools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment import shifts
from pytest_labgates.alignment.arrays import (
    Flags,
    Floats,
    Ints,
    is_regular,
    nearest,
    runs_listed,
    thinned,
)
from pytest_labgates.alignment.assumptions import clock_mismatch, other_pace, other_units
from pytest_labgates.alignment.capture.opened import Capture
from pytest_labgates.alignment.capture.sessions import Session, Stream
from pytest_labgates.alignment.meetings.of_logs import steps_that_meet
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted

MIN_STEPS = 10
MAX_SCALE = 100.0
"""Durations that leave out the wait may differ by a factor, but not by that of another unit."""
SHARP = 3.0
MIN_SHARP = 0.9
"""Time stamps confirm the ids if this share lie `SHARP` times nearer their step than any other."""


@dataclass(frozen=True)
class _Pair:
    """A rank and the reference rank, on the steps that both have."""

    where: str
    reference_rank: int
    steps: Ints
    times: tuple[Floats, Floats]
    durations: tuple[Floats, Floats]

    def fault(self, start: int, stop: int, message: str, code: str = "step_mismatch") -> Finding:
        """A fault of most of the steps is one of the whole rank."""
        if 2 * (stop - start) > len(self.steps):
            return Finding(code, self.where, message)
        place = f"{self.where} steps {self.steps[start]}-{self.steps[stop - 1]}"
        return Finding(code, place, message, group=self.where)


def check_ids(capture: Capture, session: Session) -> tuple[list[Finding], bool]:
    """The findings, and whether the ids of a rank that has none rest on the clock."""
    shared_clock = capture.settings.clock != "per_rank"
    found: list[Finding] = []
    reference = _most_typical(session.streams, shared_clock)
    needs_clock, met = False, functools.cache(lambda: _steps_with_meetings(capture, session))
    for stream in session.streams:
        if stream is not reference:
            pair = _pair(session, stream, reference, stream.position)
            findings, confirmed = _check(capture, pair, shared_clock)
            if findings and len(met()):
                pair = _pair(session, stream, reference, met())
                findings, confirmed = _check(capture, pair, shared_clock)
            needs_clock |= not findings and not confirmed
            found += findings
    usual = [float(np.median(thinned(stream.duration))) for stream in session.streams]
    typical = statistics.median_low(usual) if len(usual) > 2 else usual[0]
    for stream, own in zip(session.streams, usual, strict=True):
        found += other_units(session.where(stream), own / typical, MAX_SCALE)
    return found, needs_clock


def missing_steps(capture: Capture, session: Session, steps: Ints) -> Iterator[Finding]:
    """Those of all ranks' `steps` that one rank lacks, and the steps that every log lacks."""
    for stream in session.streams:
        if len(stream) == len(steps):
            continue
        places, rank = np.flatnonzero(~np.isin(steps, stream.position)), session.where(stream)
        message = (
            f"lacks {counted(len(places), 'step')} that other ranks have: "
            f"{runs_listed(steps[places], places)}. Add its missing file to `capture`, or find out "
            "why the rank left them out."
        )
        for step in steps[places]:
            yield Finding("missing_step", f"{rank} step {step}", message, group=rank)
    if len(steps) > 2 and not capture.records.calls:  # A profiler's schedule leaves steps out.
        yield from _gaps(capture, session, steps)


def _gaps(capture: Capture, session: Session, steps: Ints) -> Iterator[Finding]:
    """A log may have a row for every tenth step, or for every few seconds."""
    strides = np.diff(steps)
    usual = np.median(strides)
    idle = np.unique(capture.records.counter[capture.records.wall_time == 0])
    for at in np.flatnonzero(strides > (usual if is_regular(strides) else 4 * usual)):
        first, last = steps[at] + 1, steps[at + 1] - 1
        if not np.any((first <= idle) & (idle <= last)):
            message = "are in no rank's log, so the run is not all there. Add the missing files."
            where = f"{session.name} steps {first}-{last}"
            yield Finding("missing_step", where, message, group=session.name)


def _steps_with_meetings(capture: Capture, session: Session) -> Ints:
    """The ids of every n-th step, if the ranks wait only in those, as under gradient accumulation.

    A slow rank then falls behind in between, with no fault of its ids or its clock.
    """
    records = capture.records
    if records.work is None:
        return np.arange(0)
    rows = np.concatenate([stream.rows for stream in session.streams])
    steps, of_row = np.unique(records.counter[rows], return_inverse=True)
    longest = np.zeros(len(steps))
    np.maximum.at(longest, of_row, records.wall_time[rows] - records.work[rows])
    met: Ints = steps[steps_that_meet(longest)]
    return met if len(met) > 1 and is_regular(np.diff(met)) else met[:0]


def _most_typical(streams: Sequence[Stream], shared_clock: bool) -> Stream:
    """The rank nearest to the median of all, so that a wrong lowest rank is the one named."""
    if len(streams) < 3:
        return streams[0]
    sampled = thinned(np.unique(np.concatenate([thinned(s.position) for s in streams])))
    table = np.full((len(streams), len(sampled)), np.nan)
    for row, stream in zip(table, streams, strict=True):
        _, at, own = np.intersect1d(sampled, stream.position, True, return_indices=True)
        row[at] = (stream.arrival if shared_clock else stream.duration)[own]
    distances = np.abs(table - np.nanmedian(table, axis=0))
    # A step that a rank lacks counts heavily against it, since it cannot vouch for that step.
    distances[np.isnan(distances)] = np.nanmax(distances) + np.median(streams[0].duration)
    return streams[int(np.argmin(distances.mean(axis=1)))]


def _pair(session: Session, stream: Stream, reference: Stream, wanted: Ints) -> _Pair:
    steps = wanted[np.isin(wanted, stream.position) & np.isin(wanted, reference.position)]
    own, other = (np.searchsorted(rank.position, steps) for rank in (stream, reference))
    times = stream.arrival[own], reference.arrival[other]
    durations = stream.duration[own], reference.duration[other]
    return _Pair(session.where(stream), reference.rank, steps, times, durations)


def _check(capture: Capture, pair: _Pair, shared_clock: bool) -> tuple[list[Finding], bool]:
    """The findings, and whether the ids hold with no help from the clock."""
    if len(pair.steps) < MIN_STEPS:
        advice = "Record more steps, under ids that do not start again with each epoch."
        if capture.records.calls:
            advice = "Raise the profiler's `active`."
        message = (
            f"meets rank {pair.reference_rank} in {counted(len(pair.steps), 'step')}, and it takes "
            f"{MIN_STEPS} to check the ids. {advice}"
        )
        return [Finding.inconclusive("too_few_records", pair.where, message)], False
    pooled = _compare_lengths(pair)
    no_steps = np.zeros(len(pair.steps), bool)
    misplaced, sharp = _compare_stamps(pair) if shared_clock else (no_steps, no_steps)
    slips = _slips(pooled.gains, sharp) or pooled.slips
    findings = [_on_slip(pair, slip) for slip in slips]
    for start, stop in _stretches_of(pair, misplaced):
        if not any(shifts.mostly_inside(start, stop, slip) for slip in slips):
            findings.append(_on_times(pair, start, stop, pooled.gains))
    if not shared_clock:
        findings += other_pace(pair.where, *pair.times, pair.reference_rank)
    if not findings and not pooled.confirmed and sharp.mean() < MIN_SHARP:
        message = (
            f"fits rank {pair.reference_rank} about as well with its steps shifted, so its ids "
            "cannot be checked. Record more steps, or stamp all ranks finely with one clock."
        )
        findings.append(Finding.inconclusive("shifts_indistinct", pair.where, message))
    return findings, pooled.confirmed


def _compare_lengths(pair: _Pair) -> shifts.Comparison:
    """The gains of each shift, by the durations or the intervals, whichever agree more closely.

    Durations that leave out the wait differ from rank to rank. The intervals never do, but they
    are only as fine as the time stamps.
    """
    intervals = [np.diff(times, prepend=2 * times[0] - times[1]) for times in pair.times]
    by_duration, by_interval = (
        shifts.compare(own - np.median(thinned(own - other)), other, np.median(thinned(other)))
        for own, other in (pair.durations, intervals)
    )
    # Coarse stamps tick over in another step if a clock is off, which looks like a shift.
    unrefuted = [own for own in by_interval.slips if not shifts.is_refuted(own, by_duration.gains)]
    return dataclasses.replace(
        max(by_duration, by_interval, key=_contrast),
        slips=by_duration.slips or unrefuted,
        confirmed=by_duration.confirmed or by_interval.confirmed,
    )


def _contrast(comparison: shifts.Comparison) -> float:
    return max(abs(float(gain.mean())) for gain in comparison.gains.values())


def _compare_stamps(pair: _Pair) -> tuple[Flags, Flags]:
    """The steps that are stamped nearer to another step, and those far nearer to their own."""
    own, other = pair.times
    gaps = np.diff(other)
    # A log of every tenth step must be right to one step, not to ten.
    one_step = np.maximum(gaps / np.diff(pair.steps), pair.durations[1][1:])
    gaps = np.pad(np.minimum(gaps, one_step), 1, mode="edge")
    apart = own - other
    gap = np.where(apart < 0, gaps[:-1], gaps[1:])
    return 2 * np.abs(apart) > gap, (SHARP + 1) * np.abs(apart) < gap


def _slips(gains: dict[int, Floats], sharp: Flags) -> list[shifts.Slip]:
    """A shift of the whole rank, or else shifted stretches that no sharp time stamps refute."""
    best = max(gains, key=lambda shift: float(gains[shift].mean()))
    if gains[best].mean() > shifts.MIN_GAIN and shifts.clearly_positive(gains[best]):
        return [shifts.Slip(0, len(sharp), best)]
    return shifts.slips({shift: gain - sharp / 2 for shift, gain in gains.items()})


def _stretches_of(pair: _Pair, misplaced: Flags) -> list[tuple[int, int]]:
    """The whole rank if most stamps are misplaced, or else each run of ten or more.

    Two are enough if they fall right on the stamps of nearby steps. Stamps that a stalled
    logger wrote in a clump do not count.
    """
    if misplaced.mean() > 0.5:
        return [(0, len(misplaced))]
    for times, durations in zip(pair.times, pair.durations, strict=True):
        misplaced = misplaced & (np.diff(times, prepend=-np.inf) > durations / 4)
    own, other = pair.times
    to_another = np.abs(own - other[nearest(other, own)])
    is_sharp = (3 * SHARP * to_another < np.abs(own - other)) & (
        np.abs(own - other) < 3.5 * pair.durations[1]
    )
    return shifts.stretches(np.where(misplaced, np.where(is_sharp, 5.0, 1.0), -1.0))


def _on_slip(pair: _Pair, slip: shifts.Slip) -> Finding:
    reach = max(shifts.SHIFTS)
    at = int(np.clip((slip.start + slip.stop) // 2, reach, len(pair.steps) - 1 - reach))
    message = _renumber(pair, at, at + slip.shift, "lasts as long as")
    return pair.fault(slip.start, slip.stop, message)


def _on_times(pair: _Pair, start: int, stop: int, gains: dict[int, Floats]) -> Finding:
    """If the lengths vouch for the ids, or the stamps match no step at all, it is the clock."""
    own, other = pair.times
    at = (start + stop) // 2
    match = int(np.argmin(np.abs(other - own[at])))
    ids_hold = all(shifts.speaks_against(gain[start:stop]) for gain in gains.values())
    if not ids_hold and match != at and other[0] <= own[at] <= other[-1]:
        message = _renumber(pair, at, match, "is stamped with")
        return pair.fault(start, stop, f"{message} Or, if its clock is off, set `clock: per_rank`.")
    ahead = float(np.median((own - other)[start:stop]))
    if match == at and np.median(np.diff(pair.steps)) > 1:
        message = (
            f"is stamped {abs(ahead):.3g} s from rank {pair.reference_rank}, which is over half a "
            "step. Make all ranks count alike. Or, if its clock is off, set `clock: per_rank`."
        )
        return pair.fault(start, stop, message)
    finding = clock_mismatch(pair.where, ahead, pair.reference_rank)
    return pair.fault(start, stop, finding.message, finding.code)


def _renumber(pair: _Pair, at: int, match: int, verb: str) -> str:
    return (
        f"numbers its steps differently: its step {pair.steps[at]} {verb} rank "
        f"{pair.reference_rank}'s step {pair.steps[match]}. Make all ranks count alike."
    )
