"""Captures whose records are all valid, and whose groups would be wrong or unproven."""

import numpy as np
import pyarrow as pa
import pytest

from pytest_labgates.alignment import audit_ordinals, check_capture, find_straggler, group_records
from pytest_labgates.demo.alignment_simulator import Scenario, simulate
from tests.alignment.helpers import as_json, changed, codes, flat_rows, of_rank, places

DAY_NS = 86_400 * 10**9


def sawtooth(phase):
    """As decode steps do: they lengthen steadily, and drop when the batch ends."""
    return 2 * (phase % 1) - 1


def drifting(count=3000, period=400, ranks=4, late=slice(0), seed=0, factor=1.0, wave=np.sin):
    """Durations that drift from 16 to 24 ms. Rank 1 delivers the records `late` a step late."""
    random = np.random.default_rng(seed)
    steps = 0.02 * (1 + 0.2 * wave(np.arange(count + 1) / period))
    ends = np.cumsum(steps)
    durations = steps[:-1] + random.normal(0, 25e-6, (ranks, count))
    arrivals = ends[:-1] + random.exponential(3e-4, (ranks, count))
    arrivals[1, late] += steps[1:][late]
    durations[1] *= factor
    return flat_rows(durations, arrivals)


@pytest.mark.parametrize(
    "keys",
    [
        {"late": slice(None)},
        {"late": slice(None), "ranks": 2},
        {"late": slice(1800, None)},
        {"late": slice(None), "count": 30_000, "period": 1500},
        {"late": slice(None), "wave": sawtooth, "period": 100},
        {"late": slice(None), "wave": sawtooth, "period": 300},
    ],
)
def test_a_rank_that_delivers_a_step_late_fails(opened, keys):
    joined = group_records(opened(drifting(**keys)))
    assert (joined.status, codes(joined)) == ("fail", {"misaligned"})


@pytest.mark.parametrize("factor", [1, 1.01])
@pytest.mark.parametrize("seed", range(2))
def test_the_slope_confirms_ranks_that_are_on_time(opened, seed, factor):
    joined = group_records(opened(drifting(seed=seed, factor=factor)))
    assert "misaligned" not in codes(joined)
    assert factor > 1 or (joined.status, codes(joined)) == ("pass", set())


def test_many_jumps_confirm_ranks_that_are_on_time(opened):
    joined = group_records(opened(drifting(wave=sawtooth, period=300)))
    assert (joined.status, codes(joined)) == ("pass", set())


@pytest.mark.parametrize(("count", "period"), [(3000, 700), (400, 401)])
def test_a_steady_slope_with_few_jumps_confirms_nothing(opened, count, period):
    table = drifting(count, period, late=slice(None), wave=sawtooth)
    assert codes(group_records(opened(table))) == {"rests_on_clock"}


def test_whole_seconds_on_a_clock_that_is_a_step_off_are_no_shift(opened):
    steps = np.random.default_rng(0).uniform(0.029, 0.031, 600)
    stamps = [np.floor(np.cumsum(steps) + offset) for offset in (0, 0.03)]
    joined = group_records(opened(flat_rows([steps, steps], stamps), "steps", clock="per_rank"))
    assert not joined.findings


@pytest.mark.parametrize("backend", ["sglang", "steps"])
def test_the_slope_exposes_a_join_that_the_clock_bears_out(opened, backend):
    table = drifting(late=slice(None))
    counters = table["counter_id"].to_numpy() + of_rank(table, 1)
    table = changed(table, "counter_id", counters).filter((counters > 0) & (counters < 3000))
    joined = group_records(opened(table, backend))
    assert codes(joined) & {"slip", "step_mismatch"}


@pytest.mark.parametrize(("clock", "says"), [("shared", "at most"), (None, "wrong pairs unknown")])
def test_where_nothing_can_tell_the_bound_needs_a_clock_that_is_vouched_for(opened, clock, says):
    table = simulate(Scenario(flat=True, iterations=5000, ranks=2), seed=0)
    joined = group_records(opened(table, clock=clock))
    assert (joined.status == "pass", says in joined.summary) == (bool(clock), True)


def test_a_guessed_clock_that_the_durations_confirm_passes(opened):
    table = simulate(Scenario(iterations=1000), seed=0)
    for backend in ("sglang", "vllm", "steps"):
        assert not group_records(opened(table, backend, guessed=["clock", "ranks"])).findings


def test_an_unset_clock_that_an_ordinal_join_rests_on_is_inconclusive(opened):
    steps = np.tile([0.01, 0.03], 500)
    table = flat_rows([steps, steps])
    assert codes(audit_ordinals(opened(table, "sglang"))) == {"rests_on_clock"}
    assert audit_ordinals(opened(table, "sglang", clock="shared")).status == "pass"


@pytest.mark.parametrize("ranks", [[0], [3], [1, 3]])
def test_guessed_ranks_that_are_plainly_not_all_prove_nothing(opened, ranks):
    table = simulate(Scenario(iterations=1000), seed=0)
    table = table.filter(np.isin(table["dp_rank"], ranks))
    assert group_records(opened(table, "sglang", ranks)).status == "pass"
    guessed = opened(table, "sglang", ranks, guessed=["ranks"])
    assert codes(group_records(guessed)) == codes(audit_ordinals(guessed)) == {"guessed_ranks"}


@pytest.mark.parametrize("backend", ["sglang", "vllm", "steps"])
def test_a_rank_from_another_day_is_red_on_a_shared_clock(opened, backend):
    table = simulate(Scenario(iterations=1000), seed=0)
    times = table["received_at_ns"].to_numpy() + DAY_NS * of_rank(table, 3)
    table = changed(table, "received_at_ns", times)
    (finding,) = group_records(opened(table, backend)).findings
    assert (finding.status.red, finding.where) == (True, "capture.parquet rank 3")
    assert group_records(opened(table, backend, clock="per_rank")).status == "pass"


@pytest.mark.parametrize(
    ("spans", "named"),
    [
        ([[0], [0], [2], [2]], [2, 3]),
        ([[0, 2], [0, 2], [1, 3], [1, 3]], [2, 3]),
        ([[0], [0, 1, 2], [0, 1, 2], [2]], [3]),
    ],
    ids=["one after the other", "by turns", "bridged by others"],
)
def test_ranks_that_never_ran_together_are_not_aligned(opened, spans, named):
    table = simulate(Scenario(iterations=2000, stalls=0), seed=0)
    rows = zip(table["dp_rank"].to_pylist(), table["true_iteration"].to_pylist(), strict=True)
    table = table.filter([iteration // 500 in spans[rank] for rank, iteration in rows])
    expected = [("never_together", f"capture.parquet rank {rank}") for rank in named]
    assert places(group_records(opened(table))) == expected


@pytest.mark.slow
def test_1024_ranks_give_valid_evidence(opened):
    table = simulate(Scenario(ranks=1024, iterations=100, stalls=0), seed=0)
    table = changed(table, "worker_id", table["dp_rank"].cast(pa.string()))
    shares = np.random.default_rng(0).normal(0.5, 0.005, len(table))
    table = table.append_column("work_s", [table["wall_time"].to_numpy() * shares])
    capture = opened(table, "sglang", columns={"work": "work_s"}, clock="shared")
    gates = {"capture": check_capture, "groups": group_records, "straggler": find_straggler}
    gates["correlation"] = audit_ordinals
    for gate, measure in gates.items():
        result = measure(capture)
        evidence = as_json(result, gate)
        assert result.status == "pass"
        if gate == "correlation":
            assert (len(evidence["ranks"]), len(result.artifacts["ranks"]) >= 1023) == (100, True)


def test_over_100_failed_windows_give_valid_evidence(opened):
    durations = np.random.default_rng(0).uniform(0.01, 0.03, (2, 2000))
    result = audit_ordinals(opened(flat_rows(durations), "sglang", window=10))
    (rank,) = as_json(result, "correlation")["ranks"]
    assert len(rank["window_minima"]) == 50
    windows = [finding for finding in result.findings if finding.code == "window_failed"]
    assert len(windows) > 100
