"""Findings on what a join takes for granted: its clock, its units and its ranks."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from pytest_labgates.alignment.arrays import Floats
from pytest_labgates.alignment.capture.opened import Capture
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted

MAX_SCALE = 2.0
MAX_DRIFT = 0.01
"""Ten times what a poor clock gains or loses."""


def other_units(where: str, scale: float, most: float = MAX_SCALE) -> Iterator[Finding]:
    """Ranks in lock step wait for each other, so their durations cannot differ by a factor."""
    if not 1 / most <= scale <= most:
        message = f"has durations {scale:.4g} times the others'. Write them in the same unit."
        yield Finding("unit_mismatch", where, message)


def clock_mismatch(where: str, seconds: float, reference: int) -> Finding:
    message = (
        f"is stamped {abs(seconds):,.3f} s {'after' if seconds > 0 else 'before'} rank {reference} "
        "in the same iterations, which one clock cannot do. Check that its file is from the same "
        "run. If it has a clock of its own, set `clock: per_rank`."
    )
    return Finding("clock_mismatch", where, message)


def other_pace(where: str, own: Floats, other: Floats, reference: int) -> Iterator[Finding]:
    """Whatever their clocks read, ranks of one run take equally long over the same iterations.

    The difference must grow from each quarter of the run to the next, which a clock that was set
    once, or that is read in whole seconds, does not make it do.
    """
    times = np.array([np.median(quarter) for quarter in np.array_split(other, 4)])
    ahead = np.array([np.median(quarter) for quarter in np.array_split(own - other, 4)])
    gained, elapsed = ahead[-1] - ahead[0], times[-1] - times[0]
    steady = np.all(np.sign(gained) * np.diff(ahead) > MAX_DRIFT * np.diff(times))
    if steady and elapsed > 0 and abs(gained) > 2 * np.median(np.diff(other)):
        message = (
            f"takes {1 + gained / elapsed:.3g} times as long as rank {reference} over the same "
            "iterations, which ranks that wait for each other cannot. Check that its file is from "
            "the same run."
        )
        yield Finding("pace_mismatch", where, message)


def rests_on_clock(session: Session, capture: Capture) -> Iterator[Finding]:
    """For a session whose durations cannot tell its groups from shifted ones."""
    if not capture.has_one_clock:
        longer = " Or raise the profiler's `active`." if capture.records.calls else ""
        message = (
            "has groups that rest on time stamps alone, since its durations are too few or too "
            "alike to show a clock that is off by whole steps. If one clock stamped all ranks, "
            f"write `clock: shared`.{longer}"
        )
        whole = len(capture.sessions) == 1
        yield Finding.inconclusive("rests_on_clock", session.name, message, whole=whole)


def copies(capture: Capture, session: Session) -> Iterator[Finding]:
    """No two ranks measure the very same times."""
    records = capture.records
    columns = [records.received_ns, records.wall_time, records.work, records.waited]
    seen: dict[bytes, int] = {}
    for stream in session.streams:
        own = b"".join(column[stream.rows].tobytes() for column in columns if column is not None)
        original = seen.setdefault(hashlib.sha256(own).digest(), stream.rank)
        # One row of a log may well be the same on two ranks, but not a whole trace or dump.
        is_telling = len(stream) > 1 or (records.calls and records.received_ns[stream.rows[0]])
        if original != stream.rank and is_telling:
            message = f"has exactly the records of rank {original}. Give each rank's own."
            yield Finding("copied_rank", session.where(stream), message)


def guessed_ranks(capture: Capture) -> Iterator[Finding]:
    """Discovery counts the ranks that it finds. That is no proof where the data hints at more."""
    ranks = capture.settings.expected_ranks
    at_least = max(capture.records.world_size, ranks[-1] + 1)
    if "ranks" not in capture.guessed or len(ranks) >= max(at_least, 2):
        return
    found = counted(len(ranks), "rank")
    doubt = f"of at least {at_least:,}" if at_least > len(ranks) else "and nothing to align it with"
    message = (
        f"has {found} {doubt}, and `ranks` was guessed. Add the other ranks' files, or write "
        "`ranks` down to judge these alone."
    )
    yield Finding.inconclusive("guessed_ranks", capture.settings.patterns[0], message, whole=True)


def sound_ranks(capture: Capture, findings: Sequence[Finding]) -> int:
    """The ranks with no fault of the whole rank, where at least two are left to compare."""
    faulty = {finding.where for finding in findings}
    counts = [
        sum(session.where(stream) not in faulty for stream in session.streams)
        for session in capture.sessions
        if session.name not in faulty
    ]
    return sum(count for count in counts if count >= min(2, len(capture.settings.expected_ranks)))
