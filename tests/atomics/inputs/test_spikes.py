"""Spikes as steps or as times, in one trial or several."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pytest_labgates.atomics import check_graph
from tests.atomics.reading import places, refused

TRIALS = "trial,step,neuron\n0,1,0\n1,1,0\n1,4,2\n0,7,1"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("column", ["t", "time"])
def test_times_are_rounded_to_their_steps(opened, csr, lab, dtype, column):
    steps = np.array([0, 3, 29, 58, 999_999, 1_234_567])
    times = (steps * 1e-4).round(4).astype(dtype)
    pq.write_table(pa.table({column: times, "neuron": [0] * 6}), lab / "s.parquet")
    assert opened(graph=csr(), events="s.parquet", dt_s=1e-4).spikes.steps.tolist() == [*steps]


def test_times_that_were_printed_short_are_on_the_grid(opened, csr):
    events = "when,neuron\n0.000033,0\n0.000067,0"
    graph = opened(graph=csr(), events=events, dt_s=1 / 30_000, columns={"time": "when"})
    assert graph.spikes.steps.tolist() == [1, 2]


@pytest.mark.parametrize("time", ["0.00035", "0.000303", "1e300"])
def test_a_time_off_the_grid_is_refused_by_its_line(opened, csr, time):
    with refused("bad_setting", r"events\.csv:4"):
        opened(
            graph=csr(), events=f"t,neuron,trial\n9,0,a\n0,0,b\n{time},1,b", dt_s=1e-4, trial="b"
        )


@pytest.mark.parametrize(("trial", "steps"), [(0, [1, 7]), (1, [1, 4]), ("1", [1, 4])])
@pytest.mark.parametrize("events", [TRIALS, TRIALS.replace("\n1,", "\n1.0,")])
def test_one_trial_is_picked(opened, csr, events, trial, steps):
    graph = opened(graph=csr(), events=events, trial=trial)
    assert (graph.faults, graph.spikes.steps.tolist()) == ([], steps)


def test_a_table_of_one_trial_needs_no_setting(opened, csr):
    assert len(opened(graph=csr(), events="trial,step,neuron\n5,0,0\n5,1,0").spikes.steps) == 2


def test_a_fault_in_a_trial_keeps_its_line(opened, csr):
    judged = check_graph(opened(graph=csr(), events=f"{TRIALS}\n1,4,2", trial=1))
    assert places(judged) == [("duplicate_spike", "events.csv:6")]


@pytest.mark.parametrize(
    ("subject", "code", "match"),
    [
        ({"events": TRIALS}, "bad_setting", "2 trials: 0, 1. Set `trial`"),
        ({"events": TRIALS, "trial": 2}, "bad_setting", "one of 0, 1"),
        ({"events": f"{TRIALS}\n,1,1", "trial": 0}, "bad_value", "has no trial"),
        ({"events": "step,neuron\n0,0", "trial": 0}, "missing_column", "`trial`"),
        ({"events": "step,neuron,trial\n0,0,", "trial": 0}, "bad_value", "has no trial"),
        ({"events": "t,neuron\ninf,0", "dt_s": 1}, "bad_value", "the time inf"),
        ({"events": "t,neuron\n0.1,0"}, "missing_column", "`dt_s`"),
    ],
)
def test_what_is_left_open_is_refused(opened, csr, subject, code, match):
    with refused(code, match):
        opened(graph=csr(), **subject)


@pytest.mark.parametrize(("unit", "ticks"), [("ms", 1), ("us", 10**3), ("ns", 10**6)])
def test_a_timedelta_is_read_in_its_own_unit(opened, csr, lab, unit, ticks):
    times = pa.array([3 * ticks, 29 * ticks], pa.duration(unit))
    pq.write_table(pa.table({"t": times, "neuron": [0, 0]}), lab / "s.parquet")
    assert opened(graph=csr(), events="s.parquet", dt_s=1e-4).spikes.steps.tolist() == [30, 290]


def test_a_title_above_the_header_is_not_taken_for_a_missing_trial(opened, csr):
    with refused("missing_column", "line 2"):
        opened(graph=csr(), events="My run\nstep,neuron_idx,trial\n1,0,0\n", trial=0)
