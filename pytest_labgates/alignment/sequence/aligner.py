"""Merge the ranks of a session into one timeline, and keep only what other merges agree with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.arrays import Flags, Ints
from pytest_labgates.alignment.capture.sessions import Stream
from pytest_labgates.alignment.sequence.clocks import Clock, fit_clock
from pytest_labgates.alignment.sequence.matching import Timeline, Tuning, fit_noise, match
from pytest_labgates.alignment.sequence.tracks import Track, make_track

OTHER_TUNING = Tuning(noise_factor=2.0, counter_bonus=1.0)
SPARSE = 32
"""A record this many groups from both of its rank's neighbours has nothing to support it."""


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
    """Merge three times: from the longest rank, from the next longest, and with other tuning."""
    tracks = [make_track(stream) for stream in streams]
    order = sorted(range(len(tracks)), key=lambda rank: -len(tracks[rank]))
    groups, clocks = _merge(tracks, order, Tuning(), own_clocks)
    tracks = [t.moved(clock.ahead(t.end)) for t, clock in zip(tracks, clocks, strict=True)]
    other_order = [order[1], *order[:1:-1], order[0]]
    doubts = zip(
        _conflicts(groups, _merge(tracks, other_order, Tuning())[0]),
        _conflicts(groups, _merge(tracks, order, OTHER_TUNING)[0]),
        groups,
        strict=True,
    )
    kept = [np.where(one | other | _sparse(own), -1, own) for one, other, own in doubts]
    return Alignment(tracks, kept, clocks)


def _merge(
    tracks: Sequence[Track], order: Sequence[int], tuning: Tuning, own_clocks: bool = False
) -> tuple[list[Ints], list[Clock]]:
    """Match each rank in turn. A record that fits no slot opens one for the ranks after it."""
    reference = tracks[order[0]]
    timeline = Timeline(reference.end, reference.duration)
    names = np.arange(len(timeline))  # A slot keeps its name while others are put before it.
    named, clocks = {order[0]: names}, [Clock()] * len(tracks)
    for rank in order[1:]:
        track = tracks[rank]
        if own_clocks:
            clocks[rank] = fit_clock(track, timeline)
            track = track.moved(clocks[rank].ahead(track.end))
        slots = match(track, timeline, fit_noise(track, timeline), tuning)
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
    return [slot_of[named[rank]] for rank in range(len(tracks))], clocks


def _places(track: Track, timeline: Timeline, slots: Ints, new: Ints) -> Ints:
    """Where new slots go: by time, but always between those of the rank's matched records."""
    matched = np.concatenate([[-1], slots[slots >= 0], [len(timeline)]])
    before = new - np.arange(len(new))
    by_time = np.searchsorted(timeline.end, track.end[new])
    return np.clip(by_time, matched[before] + 1, matched[before + 1])


def _conflicts(groups: Sequence[Ints], others: Sequence[Ints]) -> list[Flags]:
    """The records that another merge parts from the majority of their group."""
    size = max(int(own[-1]) for own in groups) + 1
    leader, lead = np.zeros(size, np.int64), np.zeros(size, np.int64)
    for own, other in zip(groups, others, strict=True):  # Boyer and Moore's majority vote.
        ahead = lead[own]
        leading = np.where(ahead == 0, other, leader[own])
        leader[own] = leading
        lead[own] = ahead + np.where(leading == other, 1, -1)
    leader[lead == 0] = -1
    return [leader[own] != other for own, other in zip(groups, others, strict=True)]


def _sparse(groups: Ints) -> Flags:
    far: Flags = np.concatenate([[True], np.diff(groups) > SPARSE, [True]])
    return far[1:] & far[:-1]
