"""Check that matched calls are the same meetings: their ranks must leave them together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np

from pytest_labgates.alignment import shifts
from pytest_labgates.alignment.arrays import Floats, low_median, thinned
from pytest_labgates.alignment.assumptions import clock_mismatch
from pytest_labgates.alignment.meetings.matching import Job, Series, leaves, match
from pytest_labgates.core.results import Finding

FAR_S = 1.0
"""The clocks of one cluster's hosts are closer than this."""
MOSTLY = 0.75


def check_together(name: str, job: Job, own_clocks: bool) -> tuple[list[Finding], bool] | None:
    """The findings, and whether a rank rests on the clock. None if a rank has no timed meetings.

    The intervals between meetings need no common clock. Where they are too few or too alike to
    tell, a rank must be inside each meeting when the typical rank leaves it.
    """
    faults: dict[int, Finding] = {}
    seen: set[int] = set()
    confirmed: set[int] = set()
    overlapping: set[int] = set()
    for series in match(job):
        for rank, reference, outcome in _compared(name, job, series, own_clocks):
            seen.update((rank, reference))
            if isinstance(outcome, Finding):
                faults.setdefault(rank, outcome)
                confirmed.update((rank, reference))  # Nothing more is to be said of these two.
            elif outcome:
                (confirmed if outcome == "intervals" else overlapping).update((rank, reference))
    if len(seen) < len(job):
        return None
    findings = list(faults.values())
    for rank in sorted(seen - confirmed - overlapping):
        message = (
            "does not clearly leave its collectives when the other ranks do. Check that its trace "
            "is from the same run, and raise the profiler's `active`."
        )
        findings.append(Finding.inconclusive("shifts_indistinct", f"{name} rank {rank}", message))
    return findings, bool(overlapping - confirmed)


def _compared(
    name: str, job: Job, series: Series, own_clocks: bool
) -> Iterator[tuple[int, int, Finding | Literal["intervals", "clock", ""]]]:
    """Each rank, the typical rank, and a fault or what shows that the two leave together."""
    times = leaves(job, series)
    ranks = list(series.calls)
    is_desync = job[ranks[0]].steps and len(series) < max(map(len, series.calls.values()))
    if times is None or len(series) < 2 or is_desync:
        return
    ahead = np.median(thinned((times - times[0]).T), axis=0)
    typical = int(np.argmax(ahead == low_median(ahead)))
    reference, other = ranks[typical], times[typical]
    for rank, own, offset in zip(ranks, times, ahead - ahead[typical], strict=True):
        if rank == reference:
            continue
        where, gains = f"{name} rank {rank}", _gains(own, other)
        # A send may end long before its receive, so a pair can only speak for its ranks.
        if not series.is_pair and (slips := shifts.slips(gains)):
            yield rank, reference, _slipped(where, series, slips[0], reference)
        elif not series.is_pair and not own_clocks and abs(offset) > FAR_S:
            yield rank, reference, clock_mismatch(where, offset, reference)
        elif all(map(shifts.speaks_against, gains.values())):
            yield rank, reference, "intervals"
        else:
            overlaps = not own_clocks and _overlap(job, series, (rank, reference), own - other)
            yield rank, reference, "clock" if overlaps else ""


def _gains(own: Floats, other: Floats) -> dict[int, Floats]:
    own, other = np.diff(own), np.diff(other)
    return shifts.gains(own, other, max(shifts.noise_floor(own, other), 1e-6), cap=2)


def _overlap(job: Job, series: Series, pair: tuple[int, int], apart: Floats) -> bool:
    """Whether each came before the other left, in most meetings."""
    timings = [(job[rank].timing, series.calls[rank][: len(series)]) for rank in pair]
    own, other = (timing.length[calls] for timing, calls in timings if timing)
    return bool(np.mean((apart <= own) & (-apart <= other)) >= MOSTLY)


def _slipped(where: str, series: Series, slip: shifts.Slip, reference: int) -> Finding:
    message = (
        f"leaves its collective {slip.start + 1:,} of {series.name}, and those after it, when rank "
        f"{reference} leaves the one {abs(slip.shift)} {'later' if slip.shift > 0 else 'earlier'}. "
        "Make all ranks call the profiler's `step()` alike, and check that no event was dropped."
    )
    return Finding("step_mismatch", where, message)
