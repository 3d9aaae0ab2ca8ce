"""`alignment.correlation`, and the ordinal join that rests on it."""

import numpy as np
import pytest

from pytest_labgates.alignment import audit_ordinals, group_records
from tests.alignment.helpers import as_json, changed, codes, flat_rows, of_rank


def load(count=3000, seed=0):
    """Decode steps that wander, with a prefill in every hundred that dominates any correlation."""
    random = np.random.default_rng(seed)
    steps = 0.02 + 0.005 * np.sin(np.arange(count) / 80) + random.normal(0, 3e-4, count)
    steps[20::100] = random.uniform(0.3, 0.8, len(steps[20::100]))
    return steps


def noisy(steps, seed, noise=25e-6):
    return steps + np.random.default_rng(seed).normal(0, noise, len(steps))


@pytest.fixture
def audit(opened):
    """Two ranks that report the iterations `picked` of `steps`, or rank 1 reports `other`."""

    def audit(steps, picked=(slice(None),) * 2, other=None, **keys):
        durations = [noisy(steps, 1), noisy(steps, 2) if other is None else other]
        table = flat_rows(
            [own[kept] for own, kept in zip(durations, picked, strict=True)],
            [np.cumsum(steps)[kept] for kept in picked],
        )
        capture = opened(table, "sglang", **{"clock": "shared"} | keys)
        measurement = audit_ordinals(capture)
        as_json(measurement, "correlation")
        assert group_records(capture).findings == measurement.findings
        return measurement

    return audit


def without(count, *lost):
    return np.delete(np.arange(count), lost)


@pytest.mark.parametrize("count", [30, 1000, 2001, 2003, 2099, 2100])
def test_ranks_in_step_pass_whatever_the_last_window(audit, count):
    steps = load(count)
    steps[-3:] = 0.02
    result = audit(steps)
    assert result.status == "pass"
    assert len(result.evidence.ranks[0].window_minima) == -(-count // 1000)


def test_the_figures_are_pearson_correlations(audit):
    one, other = noisy(load(2050), 1), noisy(load(2050), 2, 1e-3)
    (rank,) = audit(load(2050), other=other).evidence.ranks
    windows = [np.corrcoef(one[a : a + 1000], other[a : a + 1000])[0, 1] for a in (0, 1000, 1050)]
    assert rank.global_correlation == pytest.approx(np.corrcoef(one, other)[0, 1], abs=1e-12)
    assert rank.minimum_zero_lag_correlation == pytest.approx(min(windows), abs=1e-12)
    assert rank.window_minima == pytest.approx(windows, abs=1e-4)


def test_each_limit_is_applied_exactly(audit):
    (rank,) = audit(load()).evidence.ranks
    for key, value in [
        ("min_global_correlation", rank.global_correlation),
        ("min_window_correlation", rank.minimum_zero_lag_correlation),
    ]:
        assert audit(load(), **{key: value}).status == "pass"
        assert audit(load(), **{key: np.nextafter(value, 1)}).status.red


@pytest.mark.parametrize("clock", ["shared", "per_rank"])
@pytest.mark.parametrize("apart", [50, 200])
def test_a_slip_that_correlation_misses_is_named_by_its_counters(audit, apart, clock):
    steps = load()
    steps[1100:1400] = load()[1121] + np.random.default_rng(5).normal(0, 3e-4, 300)
    result = audit(steps, (without(3000, 1150 + apart), without(3000, 1150)), clock=clock)
    assert result.evidence.lowest_global_correlation > 0.9999
    (finding,) = result.findings
    first, last = map(int, finding.where.rpartition(" ")[2].split("-"))
    assert (finding.code, finding.status) == ("slip", "fail")
    assert abs(first - 1150) + abs(last - (1149 + apart)) <= 4
    assert "1 step ahead of rank 0" in finding.message


def test_two_slips_are_two_findings(audit):
    result = audit(load(), (without(3000, 190, 2130), without(3000, 130, 2190)))
    assert ["ahead" in finding.message for finding in result.findings] == [True, False]


@pytest.mark.parametrize(
    ("jitter", "clock", "status", "code"),
    [
        (3e-4, "per_rank", "fail", "slip"),
        (0, "shared", "fail", "slip"),
        (0, "per_rank", "inconclusive", "shifts_indistinct"),
    ],
)
def test_a_shift_of_two_on_alternating_durations_never_passes(audit, jitter, clock, status, code):
    steps = noisy(np.tile([0.01, 0.03], 1001), 7, jitter)
    result = audit(steps, (slice(0, -2), slice(2, None)), clock=clock)
    assert result.evidence.lowest_global_correlation > 0.995
    assert (result.status, codes(result)) == (status, {code})


@pytest.mark.parametrize("scale", [1000, 0.001, 2.1])
def test_a_rank_in_other_units_fails(audit, scale):
    result = audit(load(), other=load() * scale)
    assert (result.status, codes(result)) == ("fail", {"unit_mismatch"})


@pytest.mark.parametrize(("count", "start", "stop"), [(2002, 2000, 2002), (3000, 1430, 1460)])
def test_garbage_that_correlation_misses_fails(audit, count, start, stop):
    other = noisy(load(count), 2)
    other[start:stop] = np.random.default_rng(0).uniform(0.03, 0.05, stop - start)
    result = audit(load(count), other=other)
    assert result.evidence.lowest_global_correlation > 0.995
    (finding,) = result.findings
    assert (finding.code, finding.status) == ("duration_mismatch", "fail")
    assert finding.where.endswith(f"rank 1 counters {start}-{stop - 1}")


@pytest.mark.parametrize(("last", "status"), [(0.007, "pass"), (0.009, "fail")])
def test_an_outlier_in_a_short_last_window_may_be_twice_the_earlier_ones(audit, last, status):
    other = noisy(load(2002), 2)
    other[[300, 900, 2001]] += 0.004, 0.004, last
    assert audit(load(2002), other=other).status == status


@pytest.mark.parametrize(("count", "start"), [(2099, 1099), (2100, 2000)])
def test_a_last_window_of_100_stands_alone(audit, count, start):
    one, other = noisy(load(count), 1), noisy(load(count), 2, 0.02).clip(1e-3)
    last = audit(load(count), other=other).evidence.ranks[0].window_minima[-1]
    assert last == pytest.approx(np.corrcoef(one[start:], other[start:])[0, 1], abs=1e-4)


def test_unrelated_durations_fail_globally_and_by_window(audit):
    result = audit(load(), other=np.roll(load(seed=9), 37))
    assert result.status == "fail"
    assert {"low_correlation", "window_failed"} <= codes(result)
    assert [finding.code for finding in result.findings].count("window_failed") == 3


def test_a_window_must_beat_its_adjacent_lags(audit):
    smooth = 0.02 + 0.01 * np.sin(np.arange(1001) / 5)
    for picked in [(slice(0, -1), slice(1, None)), (slice(1, None), slice(0, -1))]:
        result = audit(smooth, picked)
        assert result.evidence.lowest_window_correlation > 0.9
        assert "window_failed" in codes(result)


@pytest.mark.parametrize("other", [None, np.full(2000, 0.02)])
def test_flat_durations_are_inconclusive(audit, other):
    result = audit(np.full(2000, 0.02), other=other)
    assert (result.status, codes(result)) == ("inconclusive", {"too_little_variation"})


def test_one_flat_window_is_inconclusive(audit):
    steps = load()
    steps[1000:2000] = 0.02
    (finding,) = audit(steps).findings
    assert finding.code == "too_little_variation"
    assert finding.where.endswith("counters 1000-1999")


def test_too_few_records_are_inconclusive(audit):
    result = audit(load(29))
    assert (result.status, codes(result)) == ("inconclusive", {"too_few_records"})


def test_unequal_counts_fail_and_join_nothing(opened):
    capture = opened(flat_rows([load(), load()[:-1]]), "sglang")
    assert codes(audit_ordinals(capture)) == {"unequal_counts"}
    joined = group_records(capture)
    assert (joined.status, joined.evidence.unresolved_observations) == ("fail", 5999)


def test_counters_reveal_a_slip_too_short_for_statistics(opened):
    table = flat_rows([noisy(load(), 1), noisy(load(), 2)])
    kept = table["counter_id"].to_numpy() != np.where(of_rank(table, 1), 1150, 1152)
    result = audit_ordinals(opened(table.filter(kept), "sglang"))
    assert (result.status, codes(result)) == ("fail", {"counter_gap"})
    places = [finding.where.partition(" rank 1 ")[2] for finding in result.findings]
    assert places == ["counters 1149-1151", "counters 1152-1153"]


def test_a_heartbeat_lost_in_a_pause_is_harmless(opened):
    arrivals = np.cumsum(load()) + 5 * (np.arange(3000) >= 1500)
    table = flat_rows([noisy(load(), 1), noisy(load(), 2)], [arrivals] * 2)
    counters = table["counter_id"].to_numpy()
    table = changed(table, "counter_id", counters + (of_rank(table, 1) & (counters >= 1500)))
    assert audit_ordinals(opened(table, "sglang")).status == "pass"


def test_a_relay_that_lags_by_a_step_is_no_slip(opened):
    ends = np.cumsum(load())
    table = flat_rows([noisy(load(), 1), noisy(load(), 2)], [ends, ends + 0.02])
    assert audit_ordinals(opened(table, "sglang")).status == "pass"


@pytest.mark.parametrize("backend", ["sglang", "vllm"])
def test_one_rank_is_trivially_aligned(opened, backend):
    capture = opened(flat_rows([load(5)]), backend)
    joined = group_records(capture)
    assert (audit_ordinals(capture).status, joined.status) == ("pass", "pass")
    assert joined.artifacts["groups"]["group"].to_pylist() == [0, 1, 2, 3, 4]
