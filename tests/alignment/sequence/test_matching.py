"""The banded kernel against the full algorithm, and the aligner's abstentions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_labgates.alignment.capture.sessions import Stream
from pytest_labgates.alignment.sequence import aligner, banded_match
from pytest_labgates.alignment.sequence.matching import (
    COUNTER_BONUS,
    Noise,
    Timeline,
    Track,
    make_track,
    match,
    reach_of,
)

NOISE = Noise(arrival=0.001, duration=0.001, bias=0.0, neighbour=0.004)


def all_scores(track, timeline, window):
    table = np.empty((len(track), len(timeline)))
    for i, j in np.ndindex(table.shape):
        earliest, latest = window[0][i], window[1][i]
        apart = max(0.0, earliest - timeline.end[j], timeline.end[j] - latest)
        place = apart, latest - earliest, reach_of(track, NOISE)[i]
        differ = track.duration[i] - timeline.duration[j]
        table[i, j] = banded_match.score(
            *place, differ, NOISE.arrival, NOISE.duration, NOISE.neighbour
        )
    return table


def best_total(table, position):
    """Every cell of the table, with no band."""
    ending = np.full(table.shape, -np.inf)
    for i, j in np.ndindex(table.shape):
        before = ending[:i, :j].max(initial=0)
        if i and (expected := j - (position[i] - position[i - 1])) >= 0:
            before = max(before, ending[i - 1, expected] + COUNTER_BONUS)
        ending[i, j] = before + table[i, j]
    return ending.max(initial=0)


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(records=st.integers(1, 18), slots=st.integers(1, 18), seed=st.integers(0, 10**6))
def test_the_band_finds_the_best_of_all_matches(records, slots, seed):
    random = np.random.default_rng(seed)
    end, slot_end = (np.cumsum(random.exponential(0.02, n)) for n in (records, slots))
    position = np.cumsum(random.choice([1, 1, 1, 2, 30], records))
    durations = random.uniform(0.005, 0.03, records)
    track = Track(np.arange(records), end, end > 0, durations, position, end, 1.0)
    timeline = Timeline(slot_end, random.uniform(0.005, 0.03, slots))
    window = end - random.choice([0, 0, 0.1], records), end + random.choice([0, 0, 0.1], records)

    found = match(track, timeline, NOISE, window)
    matched, table = np.flatnonzero(found >= 0), all_scores(track, timeline, window)
    runs = (np.diff(matched) == 1) & (np.diff(found[matched]) == np.diff(position[matched]))
    assert np.all(np.diff(found[matched]) > 0)
    total = table[matched, found[matched]].sum() + COUNTER_BONUS * runs.sum()
    assert total == pytest.approx(best_total(table, position))


def stream(iterations, arrival=None, numbered=False):
    iterations = np.asarray(iterations)
    position = iterations if numbered else np.arange(len(iterations))
    arrival = 0.02 * iterations if arrival is None else arrival
    return Stream(0, np.arange(len(iterations)), arrival, np.full(len(iterations), 0.02), position)


@pytest.mark.parametrize(("numbered", "kept"), [(True, 99), (False, 90)])
def test_a_gap_in_the_counter_places_the_records_of_a_stall(numbered, kept):
    iterations = np.delete(np.arange(100), 45)
    arrival = 0.02 * np.where((iterations >= 40) & (iterations < 50), 50, iterations)
    track = make_track(stream(iterations, arrival, numbered))
    assert len(track) == kept
    assert track.end == pytest.approx(0.02 * iterations[track.index])


def test_a_lone_record_among_many_missing_steps_is_left_unresolved():
    sparse = [*range(100), 200, *range(300, 400)]
    alignment = aligner.align([stream(range(400)), stream(sparse)], own_clocks=False)
    assert alignment.groups[1].tolist() == [-1 if step == 200 else step for step in sparse]
