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

from pytest_labgates.alignment.arrays import Flags, Floats, Ints, by_group, thinned
from pytest_labgates.alignment.compare import shifts, slopes
from pytest_labgates.alignment.sequence.matching import Noise, Timeline, Tuning, fit_noise, match
from pytest_labgates.alignment.sequence.tracks import Track
from pytest_labgates.core.statistics import share_at_least, share_at_most

RISK = 0.05
SHARP = 3.0
"""An arrival tells shifts apart if the nearest shifted group is this many times further off."""
OUTLYING = 5.0
"""An arrival this many times the fitted noise from its group is an outlier."""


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
    runs = [match(track, timeline, noise, Tuning(), track.blinded(part)) for part in (odd, ~odd)]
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
    pooled = slopes.compare(own, other, track.step)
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
