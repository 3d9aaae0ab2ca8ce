import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pytest_labgates.repeats import statistics as ours

SEEDED = settings(derandomize=True, database=None, deadline=None)
VALUES = st.lists(st.floats(1, 3), min_size=2, max_size=8)
TRIALS = 20_000


@pytest.mark.parametrize("true_cv", [2, 20])
@pytest.mark.parametrize("count", [2, 5, 30])
def test_each_bound_covers_the_true_cv_95_times_in_100(count, true_cv):
    draws = np.random.default_rng([count, true_cv]).normal(100, true_cv, (TRIALS, count))
    samples = 100 * draws.std(axis=1) / draws.mean(axis=1)
    bounds = [ours.cv_bounds(sample, count, 0.95) for sample in samples.tolist()]
    below = sum(lower <= true_cv for lower, _ in bounds) / TRIALS
    above = sum(upper is None or upper >= true_cv for _, upper in bounds) / TRIALS
    print(f"lower {below:.4f} upper {above:.4f}")
    assert (below, above) == pytest.approx((0.95, 0.95), abs=0.005)


@SEEDED
@given(VALUES)
def test_the_cv_is_that_of_the_statistics_module(values):
    cv = ours.population_cv(values)
    scale = 100 / statistics.fmean(values)
    assert cv == pytest.approx(statistics.pstdev(values) * scale, abs=1e-12)


@pytest.mark.parametrize("counts", [(2, 2), (2, 9), (30, 4)])
def test_the_welch_margin_is_scipys(counts):
    noise = np.random.default_rng(counts)
    old, new = noise.lognormal(0, 0.02, counts[0]), noise.lognormal(0.1, 0.2, counts[1])
    test = stats.ttest_ind(np.log(new), np.log(old), equal_var=False, alternative="less")
    before, after = ours.log_moments(old), ours.log_moments(new)
    upper = after.mean - before.mean + ours.unpaired(before, after, 1).alone.margin(0.95)
    assert upper == pytest.approx(test.confidence_interval(0.95).high)
