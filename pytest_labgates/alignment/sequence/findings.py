"""Findings on a session's inferred groups: on their error rate, and on each rank."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pytest_labgates.alignment.arrays import by_group, connected_sets
from pytest_labgates.alignment.capture.sessions import Session, Stream
from pytest_labgates.alignment.compare.assumptions import other_units
from pytest_labgates.alignment.sequence.aligner import Alignment
from pytest_labgates.alignment.sequence.error_rate import (
    ErrorRate,
    RankTrial,
    estimate_errors,
    upper_bound,
)
from pytest_labgates.alignment.sequence.tracks import Track
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import counted

MAX_ERROR_RATE = 0.01
MIN_PAIRED = 30
MIN_TESTED = 0.75
MAX_AMBIGUOUS = 0.1
MAX_UNRESOLVED = 0.1

_CLOCK_ADVICE = (
    "If each rank's records were stamped by its own clock, set `clock: per_rank`. Otherwise look "
    "for a clock that jumped or a relay that lagged, and check that the ranks run in lock step."
)


def findings_on(session: Session, alignment: Alignment, errors: ErrorRate) -> Iterator[Finding]:
    """Whatever stands between these groups and a pass."""
    if not alignment.decisive:  # All else was measured on clocks that may be whole steps out.
        message = (
            "fits the other ranks about equally well at several clock offsets, so nothing is "
            "grouped. Record longer, with a more varied load, or stamp all ranks with one clock."
        )
        for stream, clock in zip(session.streams, alignment.clocks, strict=True):
            if not clock.decisive:
                yield Finding.inconclusive("shifts_indistinct", session.where(stream), message)
        return
    faults = list(_never_together(session, alignment, errors))
    for stream, groups, trial in zip(session.streams, alignment.groups, errors.trials, strict=True):
        left_out = len(stream) - int(np.count_nonzero(groups >= 0)) + trial.missed
        faults += _on_rank(session.where(stream), trial, left_out / len(stream))
    on_rate = list(_on_rate(session.name, session.streams, alignment.tracks, errors))
    faulty = {fault.where for fault in faults}
    sound = [at for at, own in enumerate(session.streams) if session.where(own) not in faulty]
    if faults and not on_rate and len(sound) > 1:
        # Pairs with a rank that may be waived must not vouch for the others.
        tracks = [alignment.tracks[at] for at in sound]
        among_sound = estimate_errors(tracks, [alignment.groups[at] for at in sound])
        streams = [session.streams[at] for at in sound]
        on_rate += _on_rate(session.name, streams, tracks, among_sound)
    yield from on_rate + faults


def _never_together(session: Session, alignment: Alignment, errors: ErrorRate) -> Iterator[Finding]:
    """Each rank must have run while every other did, and be tied to them by shared groups."""
    ranks = [at for at, trial in enumerate(errors.trials) if trial.paired.sum() >= MIN_PAIRED]
    if not ranks:
        return
    members = by_group([alignment.groups[at] for at in ranks], [1] * len(ranks), np.float32(0))
    together = np.zeros((len(ranks), len(ranks)), bool)
    for component in connected_sets(members @ members.T >= MIN_PAIRED):
        together[np.ix_(component, component)] = True
    first, last = np.array([alignment.tracks[at].end[[0, -1]] for at in ranks]).T
    together &= (first[:, None] <= last) & (first <= last[:, None])
    # Of two ranks that are apart, the one with fewer companions is named, or else the higher.
    order = np.argsort(-together.sum(axis=1), kind="stable")
    for position, row in enumerate(order):
        ahead = order[:position]
        if len(strangers := ahead[~together[row, ahead]]):
            yield Finding.inconclusive(
                "never_together",
                session.where(session.streams[ranks[row]]),
                f"did not run together with rank {session.streams[ranks[strangers[0]]].rank}. "
                "Check that their files are from the same run. If each rank has a clock of its "
                "own, set `clock: per_rank`.",
            )


def _on_rate(
    where: str, streams: Sequence[Stream], tracks: Sequence[Track], errors: ErrorRate
) -> Iterator[Finding]:
    if errors.upper_bound < MAX_ERROR_RATE:
        return
    if errors.lower_bound <= MAX_ERROR_RATE <= upper_bound(0.0, errors.tested_groups):
        yield Finding.inconclusive(
            "too_few_pairs",
            where,
            f"has {counted(errors.tested_groups, 'group')} that could be tested, and it takes 299 "
            f"to prove under {MAX_ERROR_RATE:.0%} of pairs wrong. Record longer. If the capture is "
            "long and the ranks have clocks of their own, set `clock: per_rank`.",
        )
        return
    ranks = zip(streams, tracks, errors.trials, strict=True)
    stream, track, trial = max(ranks, key=lambda rank: rank[2].suspect.sum())
    seconds = stream.arrival[track.index[trial.suspect]]
    is_proven = errors.lower_bound > MAX_ERROR_RATE
    bound = f"at least {errors.lower_bound:.2%}" if is_proven else f"up to {errors.upper_bound:.2%}"
    message = (
        f"has an estimated {errors.estimate:.2%} of its pairs wrong ({bound}, limit "
        f"{MAX_ERROR_RATE:.0%}). Rank {stream.rank} has the most suspect records: "
        f"{len(seconds):,}, from {seconds[0]:,.1f} s to {seconds[-1]:,.1f} s into the capture. "
        f"{_CLOCK_ADVICE}"
    )
    if is_proven:
        yield Finding("misaligned", where, message)
    else:
        yield Finding.inconclusive("error_rate_unproven", where, message)


def _on_rank(where: str, trial: RankTrial, left_out: float) -> Iterator[Finding]:
    paired = int(trial.paired.sum())
    if paired < MIN_PAIRED:
        message = (
            f"shares {counted(paired, 'iteration')} with other ranks, and needs {MIN_PAIRED}. "
            "Record while it is busy. If it has a clock of its own, set `clock: per_rank`."
        )
        yield Finding.inconclusive("too_few_pairs", where, message)
        return
    yield from other_units(where, trial.scale)
    if (ambiguous := trial.ambiguous.sum() / paired) > MAX_AMBIGUOUS:
        message = (
            f"has {ambiguous:.0%} of its arrivals (limit {MAX_AMBIGUOUS:.0%}) about as near to a "
            f"neighbouring group as to their own. {_CLOCK_ADVICE}"
        )
        yield Finding.inconclusive("shifts_indistinct", where, message)
    elif (tested := (trial.confirmed | trial.suspect).sum() / paired) < MIN_TESTED:
        message = (
            f"has {tested:.0%} of its matches tested by a hidden arrival, and needs "
            f"{MIN_TESTED:.0%}. The rest arrived in clumps or beside gaps. Record on a less "
            "loaded host."
        )
        yield Finding.inconclusive("too_few_tested", where, message)
    if left_out > MAX_UNRESOLVED:
        message = (
            f"has {left_out:.0%} of its records (limit {MAX_UNRESOLVED:.0%}) left out of their "
            "groups, so the groups may not be typical. Look for a relay that stalls or drops."
        )
        yield Finding.inconclusive("too_many_unresolved", where, message)
