"""Place a rank's records in time, and match them to a timeline with fitted tolerances.

A record arrives a little after its iteration ends, unless a relay stalls and then delivers many at
once. Iterations of one rank do not overlap, so those that arrived on time bound the others.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.arrays import Flags, Floats, Ints, nearest, thinned
from pytest_labgates.alignment.capture.sessions import Stream

LATE = 0.25
"""A record is late if the next one follows sooner than it could, by this share of a step."""
VAGUE = 0.5
"""A late record whose end is open by more than this share of a step is left unresolved."""
WIDEST_BAND = 128
"""A record that could lie in more slots than this is not matched. It bounds time and memory."""
COUNTER_BONUS = 2.0
"""What a match gains by agreeing with the rank's counters."""
MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class Track:
    """The records of a stream that can be placed in time. `index` finds them in the stream."""

    index: Ints
    end: Floats
    """The arrival of a record that came on time, and the estimated end of one that did not."""
    on_time: Flags
    duration: Floats
    position: Ints
    busy: Floats
    """Running total of the time that the rank's iterations took, lost ones included."""
    pace: float
    """Clock time per unit of duration: under 1 where a scheduler overlaps iterations."""

    def __len__(self) -> int:
        return len(self.index)

    @functools.cached_property
    def step(self) -> float:
        """The length of a usual iteration, and at least one tick of the clock."""
        return max(self.pace * float(np.median(thinned(self.duration))), 1e-9)

    def blinded(self, hidden: Flags) -> tuple[Floats, Floats]:
        """The earliest and latest end of each record, without the arrivals that are `hidden`."""
        return _bounds(self.end, self.busy, self.on_time & ~hidden)


def make_track(stream: Stream) -> Track:
    arrival, duration = stream.arrival, stream.duration
    pace = _pace(stream)
    span = pace * duration
    usual = np.minimum(span, np.median(thinned(span)))
    # Each gap in the counter stands for an iteration like its shorter neighbour.
    lost = (np.diff(stream.position) - 1) * np.minimum(usual[1:], usual[:-1])
    took = span + np.append(0.0, lost)
    on_time = np.append(np.diff(arrival) >= (took - LATE * usual)[1:], True)
    busy = np.cumsum(took)
    earliest, latest = _bounds(arrival, busy, on_time)
    kept = np.flatnonzero(latest - earliest <= VAGUE * usual)
    end = np.maximum.accumulate(((earliest + latest) / 2)[kept])
    return Track(kept, end, on_time[kept], duration[kept], stream.position[kept], busy[kept], pace)


def _pace(stream: Stream) -> float:
    """Neither records that came in a clump nor pauses between iterations may set the pace."""
    ratios = thinned(np.diff(stream.arrival)) / thinned(stream.duration[1:])
    ratios = ratios[ratios > np.quantile(ratios, 0.9) / 10] if len(ratios) else ratios
    return min(float(np.median(ratios)), 1.1) if len(ratios) else 1.0


def _bounds(time: Floats, busy: Floats, known: Flags) -> tuple[Floats, Floats]:
    """Count forwards from the last known time, and backwards from the next."""
    anchors = np.flatnonzero(known)
    if not len(anchors):
        return np.full(len(time), -np.inf), np.full(len(time), np.inf)
    idle = (time - busy)[anchors]
    seen = np.cumsum(known)
    forwards = idle[np.maximum(seen - 1, 0)] + busy
    backwards = idle[np.minimum(seen - known, len(anchors) - 1)] + busy
    return np.minimum(forwards, backwards), np.maximum(forwards, backwards)


@dataclass(frozen=True)
class Timeline:
    """One slot per iteration: when it ended, never decreasing, and how long it took."""

    end: Floats
    duration: Floats

    def __len__(self) -> int:
        return len(self.end)


@dataclass(frozen=True)
class Noise:
    """How a rank differs from a timeline, in seconds. `neighbour` is the change per step."""

    arrival: float
    duration: float
    bias: float
    neighbour: float


def fit_noise(track: Track, timeline: Timeline) -> Noise:
    """From a sample of records and the slots nearest in time, where there is one at all."""
    end, duration, step = thinned(track.end), thinned(track.duration), track.step
    slots = nearest(timeline.end, end)
    apart = np.abs(end - timeline.end[slots])
    # Where no record is near a slot, the closest stands in, and must not widen the tolerance.
    near = apart <= max(step / 2, apart.min())
    usual = float(np.median(apart[near])) if apart.min() <= step / 2 else 0.0
    differ = (duration - timeline.duration[slots])[near]
    bias = float(np.median(differ))
    neighbour = np.abs(duration - bias - timeline.duration[slots - 1])[near]
    return Noise(
        arrival=max(MAD_TO_SIGMA * usual, step / 50),
        duration=max(MAD_TO_SIGMA * float(np.median(np.abs(differ - bias))), step / 10_000),
        bias=bias,
        neighbour=float(np.median(neighbour)),
    )


def match(
    track: Track, timeline: Timeline, noise: Noise, window: tuple[Floats, Floats] | None = None
) -> Ints:
    """Each record's slot, or -1. A `window`, earliest and latest, stands in for its end."""
    from pytest_labgates.alignment.sequence.banded_match import best_match

    earliest, latest = window or (track.end, track.end)
    reach = reach_of(track, noise)
    first = np.searchsorted(timeline.end, earliest - 2 * reach)
    stop = np.searchsorted(timeline.end, latest + 2 * reach)
    stop = np.where(stop - first > WIDEST_BAND, first, stop)
    model = (noise.arrival, noise.duration, noise.neighbour, COUNTER_BONUS)
    records = (earliest, latest, reach, track.duration - noise.bias, track.position)
    return best_match(*records, timeline.end, timeline.duration, first, stop, model)


def reach_of(track: Track, noise: Noise) -> Floats:
    """How far from its slot a record may well arrive: half its length, or the noise if wider."""
    half = np.minimum(track.pace * track.duration / 2, track.step)
    return np.maximum(half, 3 * noise.arrival)
