"""Match one rank to a timeline, with tolerances that are fitted to the two of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.arrays import Floats, Ints, nearest, thinned
from pytest_labgates.alignment.sequence.tracks import Track

WIDEST_BAND = 128
"""A record that could lie in more slots than this is not matched. It bounds time and memory."""
MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class Timeline:
    """One slot per iteration: when it ended, never decreasing, and how long it took."""

    end: Floats
    duration: Floats

    def __len__(self) -> int:
        return len(self.end)


@dataclass(frozen=True)
class Tuning:
    """What is not fitted: a factor on the noise, and the worth of agreeing with the counters."""

    noise_factor: float = 1.0
    counter_bonus: float = 2.0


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
    usual = min(float(np.median(apart[near])), step / 2)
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
    track: Track,
    timeline: Timeline,
    noise: Noise,
    tuning: Tuning,
    window: tuple[Floats, Floats] | None = None,
) -> Ints:
    """Each record's slot, or -1. A `window`, earliest and latest, stands in for its end."""
    from pytest_labgates.alignment.sequence.banded_match import best_match

    earliest, latest = window or (track.end, track.end)
    reach = reach_of(track, noise)
    first = np.searchsorted(timeline.end, earliest - 2 * reach)
    stop = np.searchsorted(timeline.end, latest + 2 * reach)
    stop = np.where(stop - first > WIDEST_BAND, first, stop)
    factor = tuning.noise_factor
    model = (factor * noise.arrival, factor * noise.duration, noise.neighbour, tuning.counter_bonus)
    records = (earliest, latest, reach, track.duration - noise.bias, track.position)
    return best_match(*records, timeline.end, timeline.duration, first, stop, model)


def reach_of(track: Track, noise: Noise) -> Floats:
    """How far from its slot a record may well arrive: half its length, or the noise if wider."""
    half = np.minimum(track.pace * track.duration / 2, track.step)
    return np.maximum(half, 3 * noise.arrival)
