"""Plant two faults and waive one: the result is red. Waive both, and the rest must hold."""

import numpy as np
import pytest

from pytest_labgates.alignment import audit_ordinals, check_capture, find_straggler, group_records
from pytest_labgates.demo.alignment_simulator import Scenario, simulate
from pytest_labgates.demo.alignment_training import simulate_job
from tests.alignment.helpers import changed, of_rank, ruled

CAPTURE = simulate(Scenario(iterations=1000, stalls=0), seed=0)


def bad_records(random, opened, logged):
    rows = random.choice(len(CAPTURE), 2, replace=False)
    durations = np.where(np.isin(np.arange(len(CAPTURE)), rows), -1, CAPTURE["wall_time"])
    result = check_capture(opened(changed(CAPTURE, "wall_time", durations)))
    return result, [f"capture.parquet row {row}" for row in rows]


def missing_ranks(random, opened, logged):
    ranks = random.choice(4, 2, replace=False)
    table = CAPTURE.filter(~np.isin(CAPTURE["dp_rank"], ranks))
    return check_capture(opened(table, ranks=4)), [f"* rank {rank}" for rank in ranks]


def counter_gaps(random, opened, logged):
    gaps = random.choice(np.arange(10, 990, 10), 2, replace=False)
    counters = CAPTURE["counter_id"].to_numpy()
    skipped = of_rank(CAPTURE, 1) * (counters[:, None] > gaps).sum(axis=1)
    result = audit_ordinals(opened(changed(CAPTURE, "counter_id", counters + skipped), "sglang"))
    return result, [finding.where for finding in result.findings]


def other_units(random, opened, logged):
    ranks = 1 + random.choice(3, 2, replace=False)
    durations = CAPTURE["wall_time"].to_numpy() * np.where(
        np.isin(CAPTURE["dp_rank"], ranks), 1e3, 1
    )
    result = group_records(opened(changed(CAPTURE, "wall_time", durations), "sglang"))
    return result, [f"* rank {rank}" for rank in ranks]


def barely_present_ranks(random, opened, logged):
    ranks = random.choice(4, 2, replace=False)
    kept = ~np.isin(CAPTURE["dp_rank"], ranks) | (CAPTURE["counter_id"].to_numpy() < 20)
    return group_records(opened(CAPTURE.filter(kept))), [f"* rank {rank}" for rank in ranks]


def missing_steps(random, opened, logged):
    steps = random.choice(40, 2, replace=False)
    capture = logged(simulate_job(), lambda rows: [r for r in rows if int(r[1]) not in steps])
    return group_records(capture), [f"* rank 1 step {step}" for step in steps]


def stragglers(random, opened, logged):
    ranks = random.choice(8, 2, replace=False).tolist()
    job = simulate_job(8, late=dict(zip(ranks, (0.016, 0.008), strict=True)))
    return find_straggler(logged(job)), [f"* rank {r}" for r in ranks]


PLANTS = [
    bad_records,
    missing_ranks,
    counter_gaps,
    other_units,
    barely_present_ranks,
    missing_steps,
    stragglers,
]


@pytest.mark.parametrize("plant", PLANTS)
def test_a_waiver_covers_its_own_fault_alone(opened, logged, plant):
    result, (one, other) = plant(np.random.default_rng(0), opened, logged)
    assert ruled(result, one).status.red
    assert ruled(result, other).status.red
    assert ruled(result, one, other).status == "waived"


def test_a_waived_slip_does_not_hide_the_same_ranks_other_faults(opened):
    counters, durations = CAPTURE["counter_id"].to_numpy(), CAPTURE["wall_time"].to_numpy().copy()
    durations[of_rank(CAPTURE, 1) & (counters // 20 == 40)] += 0.01
    lost = np.where(of_rank(CAPTURE, 1), 100, 130)
    table = changed(
        changed(CAPTURE, "wall_time", durations), "counter_id", counters - (counters > lost)
    )
    result = audit_ordinals(opened(table.filter(counters != lost), "sglang"))
    assert {"slip", "duration_mismatch"} <= {finding.code for finding in result.findings}


def test_a_waiver_for_everything_that_was_checked_leaves_nothing(opened):
    broken = check_capture(opened(changed(CAPTURE, "wall_time", [-1.0] * len(CAPTURE))))
    assert ruled(broken, "capture.parquet").status == "inconclusive"
    pair = CAPTURE.filter(CAPTURE["dp_rank"].to_numpy() < 2)
    pair = changed(pair, "wall_time", pair["wall_time"].to_numpy() * (1 + 9 * of_rank(pair, 1)))
    assert ruled(audit_ordinals(opened(pair, "sglang")), "* rank 1").status == "inconclusive"


def test_what_a_waived_rank_leaves_must_be_long_enough(opened):
    table = simulate(Scenario(ranks=3, iterations=298, stalls=0), seed=0)
    kept = ~of_rank(table, 2) | (table["counter_id"].to_numpy() < 20)
    result = group_records(opened(table.filter(kept)))
    assert ruled(result, "* rank 2").status == "inconclusive"
