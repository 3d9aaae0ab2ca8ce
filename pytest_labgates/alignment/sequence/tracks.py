"""When each of a rank's iterations ended, as far as that rank's own records can tell.

A record arrives a little after its iteration ends, unless a relay stalls and then delivers many at
once. Iterations of one rank do not overlap, so those that arrived on time bound the others.
"""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.arrays import Flags, Floats, Ints, thinned
from pytest_labgates.alignment.capture.sessions import Stream

LATE = 0.25
"""A record is late if the next one follows sooner than it could, by this share of a step."""
VAGUE = 0.5
"""A late record whose end is open by more than this share of a step is left unresolved."""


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

    def moved(self, offset: Floats) -> Track:
        return dataclasses.replace(self, end=self.end - offset)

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
