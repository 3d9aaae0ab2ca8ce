"""Estimate the share of wrong pairs in an alignment, from evidence that did not produce it.

Each rank is taken out and matched to the others again, blind to the arrival of every second
record, and then to the rest. A record is confirmed if the blind run puts it back in its group and
its hidden arrival then fits that group better than the three before and the three after. Durations
can speak against a match here, never for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment import shifts
from pytest_labgates.alignment.arrays import (
    Flags,
    Floats,
    Ints,
    by_group,
    connected_sets,
    overlapping,
    thinned,
)
from pytest_labgates.alignment.assumptions import other_units
from pytest_labgates.alignment.capture.sessions import Session, Stream
from pytest_labgates.alignment.sequence.aligner import Alignment
from pytest_labgates.alignment.sequence.matching import Noise, Timeline, Track, fit_noise, match
from pytest_labgates.core.results import Finding
from pytest_labgates.core.statistics import share_at_least, share_at_most
from pytest_labgates.core.text import counted

RISK = 0.05
SHARP = 3.0
"""An arrival tells shifts apart if the nearest shifted group is this many times further off."""
OUTLYING = 5.0
"""An arrival this many times the fitted noise from its group is an outlier."""
MAX_ERROR_RATE = 0.01
MIN_PAIRED = 30
MIN_TESTED = 0.75
MAX_AMBIGUOUS = 0.1
MAX_UNRESOLVED = 0.1

_CLOCK_ADVICE = (
    "If each rank's records were stamped by its own clock, set `clock: per_rank`. Otherwise look "
    "for a clock that jumped or a relay that lagged, and check that the ranks run in lock step."
)


@dataclass(frozen=True)
class RankTrial:
    """What became of one rank's records. The flags run over its track."""

    paired: Flags
    confirmed: Flags
    suspect: Flags
    """Contradicted by the hidden arrival, by the blind run, or by a stretch of durations."""
    refuted: Flags
    """Suspect, and two witnesses agree on where it belongs instead."""
    ambiguous: Flags
    """Arrived on time, but about as near to a shifted group as to its own."""
    missed: int
    """Records alone in their group that the blind run and the hidden arrival put in another."""
    scale: float
    """The median ratio of its durations to those of the other ranks."""
    rests_on_clock: bool = False
    """Its durations fit a shifted alignment as well, so they could not expose a wrong clock."""


@dataclass(frozen=True)
class ErrorRate:
    """Rates are shares of the tested pairs. With no tested pair, the bounds are 0 and 1."""

    trials: Sequence[RankTrial]
    tested_groups: int
    estimate: float | None
    upper_bound: float
    lower_bound: float


def estimate_errors(tracks: Sequence[Track], groups: Sequence[Ints]) -> ErrorRate:
    """Works on any alignment: `groups` gives each track's records a group, or -1."""
    size = max(int(own.max()) for own in groups) + 1
    ends = _medians_of_others([track.end for track in tracks], groups)
    durations = _medians_of_others([track.duration for track in tracks], groups)
    trials = [_rematch(*rank) for rank in zip(tracks, groups, ends, durations, strict=True)]

    def members(flags: Iterator[Flags]) -> Ints:
        chosen = [own[flag] for own, flag in zip(groups, flags, strict=True)]
        return np.bincount(np.concatenate(chosen), minlength=size)

    paired = members(trial.paired for trial in trials)
    wrong = _pairs(paired) - _pairs(paired - members(trial.suspect for trial in trials))
    refuted = _pairs(paired) - _pairs(paired - members(trial.refuted for trial in trials))
    tested = wrong + _pairs(members(trial.confirmed for trial in trials))
    pairs, units = int(tested.sum()), int(np.count_nonzero(tested))
    if not pairs:
        return ErrorRate(trials, tested_groups=0, estimate=None, upper_bound=1.0, lower_bound=0.0)
    rate = float(wrong.sum() / pairs)
    lower = share_at_least(refuted.sum() / pairs * units, units, RISK)
    return ErrorRate(trials, units, rate, upper_bound(rate, units), lower)


def upper_bound(rate: float, groups: int) -> float:
    """The pairs of a group are right or wrong together, so the groups are the trials."""
    return share_at_most(rate * groups, groups, RISK)


def _pairs(members: Ints) -> Ints:
    return members * (members - 1) // 2


def _medians_of_others(values: Sequence[Floats], groups: Sequence[Ints]) -> Iterator[Floats]:
    """For each rank, by group: the lower median over the other ranks, or infinity without any."""
    table = by_group(groups, values, np.inf).T
    table.sort(axis=1)
    rows, count = np.arange(len(table)), np.isfinite(table).sum(axis=1)
    middle = np.maximum(count - 2, 0) // 2
    whole, low, high = table[rows, (count - 1) // 2], table[rows, middle], table[rows, middle + 1]
    del table
    for own, value in zip(groups, values, strict=True):
        medians, at = whole.copy(), own[own >= 0]
        below = low[at]
        medians[at] = np.where(value[own >= 0] > below, below, high[at])
        yield medians


def _rematch(track: Track, groups: Ints, ends: Floats, durations: Floats) -> RankTrial:
    present = np.isfinite(ends)
    slots = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)[groups]
    paired = slots >= 0
    if not paired.any():
        none = np.zeros(len(track), bool)
        return RankTrial(none, none, none, none, none, missed=0, scale=1.0)
    ends = ends[present]
    timeline = Timeline(np.maximum.accumulate(ends), durations[present])
    noise = fit_noise(track, timeline)
    blind = _blind_slots(track, timeline, noise)
    shift, sharp = _best_shift(track.end, ends, np.where(paired, slots, blind))

    has_arrival = paired & track.on_time
    arrival_agrees = has_arrival & (shift == 0)
    blind_disagrees = paired & (blind != slots)
    apart = np.abs(track.end - ends[slots])
    outlying = has_arrival & (~sharp | (apart > OUTLYING * noise.arrival))
    shifted, unfit, durations_confirm = _bad_stretches(track, timeline, slots, noise, outlying)
    suspect = ((has_arrival | blind_disagrees) & ~arrival_agrees) | shifted | unfit
    arrival_fits_blind = (blind >= 0) & (np.abs(track.end - ends[blind]) * SHARP < apart)
    alone = (groups >= 0) & ~paired
    ratios = thinned(track.duration[paired]) / timeline.duration[thinned(slots[paired])]
    return RankTrial(
        paired=paired,
        confirmed=arrival_agrees & ~blind_disagrees & ~suspect,
        suspect=suspect,
        refuted=(has_arrival & blind_disagrees & arrival_fits_blind) | shifted,
        ambiguous=has_arrival & ~sharp,
        missed=int(np.count_nonzero(alone & (blind >= 0) & sharp & (shift == 0))),
        scale=float(np.median(ratios)),
        rests_on_clock=not durations_confirm,
    )


def _blind_slots(track: Track, timeline: Timeline, noise: Noise) -> Ints:
    """Each record's slot according to a run that did not see when it arrived."""
    odd = np.arange(len(track)) % 2 == 1
    runs = [match(track, timeline, noise, track.blinded(part)) for part in (odd, ~odd)]
    return np.where(odd, *runs)


def _best_shift(arrival: Floats, ends: Floats, slots: Ints) -> tuple[Ints, Flags]:
    """The shift that each arrival fits best, 0 only if it beats all, and whether by far."""
    padded = np.pad(ends, 4, constant_values=np.inf)
    own = np.abs(arrival - padded[slots + 4])
    rival, best = np.full(len(own), np.inf), np.zeros(len(own), np.int64)
    for shift in shifts.SHIFTS:
        apart = np.abs(arrival - padded[slots + (4 + shift)])
        best[apart < rival] = shift
        rival = np.minimum(rival, apart)
    best[own < rival] = 0
    return best, (SHARP * own < rival) | (SHARP * rival < own)


def _bad_stretches(
    track: Track, timeline: Timeline, slots: Ints, noise: Noise, outlying: Flags
) -> tuple[Flags, Flags, bool]:
    """Records that fit a shift better, records that fit nothing, and if durations rule out shifts.

    After a clock jumps, each arrival is still nearest to some group, and would bear out a wrong
    match. Runs of durations that disagree give that away, as do runs of `outlying` arrivals.
    """
    records = np.flatnonzero(slots >= 0)
    own, other = track.duration[records] - noise.bias, timeline.duration[slots[records]]
    pooled = shifts.compare(own, other, track.step)
    shifted = np.zeros(len(track), bool)
    unfit = np.zeros(len(track), bool)
    for gain in pooled.gains.values():
        for start, stop in shifts.stretches(gain - shifts.MIN_GAIN):
            shifted[records[start:stop]] = True
    for slip in pooled.slips:
        shifted[records[slip.start : slip.stop]] = True
    mostly_outlying = shifts.stretches(np.where(outlying[records], 0.75, -0.25))
    for start, stop in shifts.mismatches(own, other, pooled.floor) + mostly_outlying:
        # Wrong matches often look right for a while, so as many again on each side are suspect.
        unfit[records[max(0, 2 * start - stop) : 2 * stop - start]] = True
    return shifted, unfit, pooled.confirmed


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
    together &= overlapping(np.array([alignment.tracks[at].end[[0, -1]] for at in ranks]))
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
