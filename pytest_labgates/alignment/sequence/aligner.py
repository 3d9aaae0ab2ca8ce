"""Merge the ranks of a session into one timeline, and fit their clocks to it if need be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_labgates.alignment.arrays import Flags, Floats, Ints, nearest, thinned
from pytest_labgates.alignment.capture.sessions import Stream
from pytest_labgates.alignment.sequence.matching import (
    Timeline,
    Track,
    fit_noise,
    make_track,
    match,
)
from pytest_labgates.alignment.shifts import SHIFTS, clearly_positive

SPARSE = 32
"""A record this many groups from both of its rank's neighbours has nothing to support it."""
PROBES = 32
PROBE_RECORDS = 48
NEARBY_SLOTS = 64
ALIKE_SLOTS = 8
MAX_DRIFT = 1e-3


@dataclass(frozen=True)
class Alignment:
    """For each rank: its track on the common clock, and the group of each record of it, or -1."""

    tracks: Sequence[Track]
    groups: Sequence[Ints]
    clocks: Sequence[Clock]

    @property
    def decisive(self) -> bool:
        return all(clock.decisive for clock in self.clocks)


def align(streams: Sequence[Stream], own_clocks: bool) -> Alignment:
    """Match each rank in turn, the longest first. A record that fits no slot opens one."""
    tracks = [make_track(stream) for stream in streams]
    first, *others = sorted(range(len(tracks)), key=lambda rank: -len(tracks[rank]))
    timeline = Timeline(tracks[first].end, tracks[first].duration)
    names = np.arange(len(timeline))  # A slot keeps its name while others are put before it.
    named, clocks = {first: names}, [Clock()] * len(tracks)
    for rank in others:
        if own_clocks:
            clocks[rank] = _fit_clock(tracks[rank], timeline)
            tracks[rank] = clocks[rank].corrected(tracks[rank])
        track = tracks[rank]
        slots = match(track, timeline, fit_noise(track, timeline))
        new = np.flatnonzero(slots < 0)
        places = _places(track, timeline, slots, new)
        named[rank] = names[slots]
        named[rank][new] = len(names) + np.arange(len(new))
        names = np.insert(names, places, named[rank][new])
        timeline = Timeline(
            np.maximum.accumulate(np.insert(timeline.end, places, track.end[new])),
            np.insert(timeline.duration, places, track.duration[new]),
        )
    slot_of = np.argsort(names, kind="stable")
    groups = [_supported(slot_of[named[rank]]) for rank in range(len(tracks))]
    return Alignment(tracks, groups, clocks)


def _places(track: Track, timeline: Timeline, slots: Ints, new: Ints) -> Ints:
    """Where new slots go: by time, but always between those of the rank's matched records."""
    matched = np.concatenate([[-1], slots[slots >= 0], [len(timeline)]])
    before = new - np.arange(len(new))
    by_time = np.searchsorted(timeline.end, track.end[new])
    return np.clip(by_time, matched[before] + 1, matched[before + 1])


def _supported(groups: Ints) -> Ints:
    far = np.concatenate([[True], np.diff(groups) > SPARSE, [True]])
    return np.where(far[1:] & far[:-1], -1, groups)


@dataclass(frozen=True)
class Clock:
    """At its own time `t`, a clock is `offset + drift * t` seconds ahead of the timeline's."""

    offset: float = 0.0
    drift: float = 0.0
    decisive: bool = True
    """False if some other offset explains the records that the fit never saw about as well."""

    def ahead(self, time: Floats) -> Floats:
        return self.offset + self.drift * time

    def corrected(self, track: Track) -> Track:
        return replace(track, end=track.end - self.ahead(track.end))


def _fit_clock(track: Track, timeline: Timeline) -> Clock:
    """Short runs of records each vote for an offset, and the line with most votes wins."""
    count = min(PROBES, len(track) // (2 * PROBE_RECORDS))
    if count < 2:
        return Clock(decisive=False)
    starts = np.linspace(0, len(track) - PROBE_RECORDS, count).astype(np.int64)
    probes = starts[:, None] + np.arange(PROBE_RECORDS)
    by_duration = np.argsort(timeline.duration, kind="stable")
    times = np.median(track.end[probes], axis=1)
    votes = np.array([_vote(track, probe, timeline, by_duration) for probe in probes])
    clock = _line(times, votes, track.step / 4)

    unseen = thinned(np.delete(np.arange(len(track)), probes.ravel()))
    rivals = np.append(votes - clock.ahead(times), track.step * np.array(SHIFTS))
    rivals = rivals[np.abs(rivals) > track.step / 2]
    return replace(clock, decisive=_beats(clock.corrected(track), unseen, timeline, rivals))


def _vote(track: Track, probe: Ints, timeline: Timeline, by_duration: Ints) -> float:
    """Try the probe's longest record in slots of its length, and in slots near its time.

    Near is taken twice: as the clocks stand, and as if both recordings covered the same period.
    """
    pivot = probe[np.argmax(track.duration[probe])]
    end = track.end[pivot]
    alike = np.searchsorted(timeline.duration, track.duration[pivot], sorter=by_duration)
    stretched = np.interp(end, track.end[[0, -1]], timeline.end[[0, -1]])
    near = np.searchsorted(timeline.end, [end, stretched])[:, None]
    slots = np.append(
        by_duration.take(alike + np.arange(-ALIKE_SLOTS, ALIKE_SLOTS), mode="clip"),
        np.clip(near + np.arange(-NEARBY_SLOTS, NEARBY_SLOTS), 0, len(timeline) - 1),
    )
    offsets = end - timeline.end[np.unique(slots)]
    misfit, apart, _ = _misfit(track, probe, timeline, offsets)
    best = np.argmin(misfit.mean(axis=1))
    return float(offsets[best] + np.median(apart[best]))


def _misfit(
    track: Track, records: Ints, timeline: Timeline, offsets: Floats
) -> tuple[Floats, Floats, Flags]:
    """By offset and record: the misfit to the nearest slot, the time from it, and if it is near."""
    end, duration, step = track.end[records] - offsets[:, None], track.duration[records], track.step
    slots = nearest(timeline.end, end)
    apart, differ = end - timeline.end[slots], duration - timeline.duration[slots]
    differ -= np.median(differ, axis=1, keepdims=True)
    misfit = np.log((np.abs(apart) + step / 20) * (np.abs(differ) + step / 500))
    longer = np.maximum(duration, timeline.duration[slots])
    return misfit, apart, np.abs(apart) <= track.pace * longer / 2


def _line(times: Floats, votes: Floats, tolerance: float) -> Clock:
    """Of the lines through two votes, the one that passes most, refitted to those it passes."""
    one, other = np.triu_indices(len(times))
    slopes = (votes[other] - votes[one]) / np.maximum(times[other] - times[one], tolerance)
    slopes[np.abs(slopes) > MAX_DRIFT] = 0
    lines = votes[one, None] + slopes[:, None] * (times - times[one, None])
    passes = np.abs(votes - lines) < tolerance
    chosen = passes[np.argmax(passes.sum(axis=1))]
    times, votes = times[chosen], votes[chosen]
    centred = times - times.mean()
    drift = np.clip(centred @ votes / (centred @ centred + tolerance**2), -MAX_DRIFT, MAX_DRIFT)
    return Clock(float(np.median(votes - drift * times)), float(drift))


def _beats(track: Track, records: Ints, timeline: Timeline, rivals: Floats) -> bool:
    """Whether the track fits better as it is than at each rival offset, where both place it."""
    offsets = np.append(0.0, rivals)
    offsets += np.median(_misfit(track, records, timeline, offsets)[1], axis=1)
    misfit, _, near = _misfit(track, records, timeline, offsets)
    for rival in range(1, len(offsets)):
        both = near[0] & near[rival]
        # A rival that leaves most records with no slot at all has lost already.
        if 4 * both.sum() >= near[0].sum() and not clearly_positive(
            (misfit[rival] - misfit[0])[both]
        ):
            return False
    return True
