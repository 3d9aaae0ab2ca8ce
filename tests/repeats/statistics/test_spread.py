import statistics

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from pytest_labgates.repeats.statistics import moments, spread

SEEDED = settings(derandomize=True, database=None, deadline=None)
VALUES = st.lists(st.floats(1, 3), min_size=2, max_size=8)
TRIALS = 20_000


@pytest.mark.parametrize("true_cv", [2, 20])
@pytest.mark.parametrize("count", [2, 5, 30])
def test_each_bound_covers_the_true_cv_95_times_in_100(count, true_cv):
    draws = np.random.default_rng([count, true_cv]).normal(100, true_cv, (TRIALS, count))
    samples = 100 * draws.std(axis=1, ddof=1) / draws.mean(axis=1)
    bounds = [spread.cv_bounds(sample, count, 0.95) for sample in samples.tolist()]
    below = sum(lower <= true_cv for lower, _ in bounds) / TRIALS
    above = sum(upper is None or upper >= true_cv for _, upper in bounds) / TRIALS
    print(f"lower {below:.4f} upper {above:.4f}")
    assert (below, above) == pytest.approx((0.95, 0.95), abs=0.005)


@SEEDED
@given(VALUES)
def test_the_cv_is_that_of_the_statistics_module(values):
    cv = spread.population_cv(values)
    scale = 100 / statistics.fmean(values)
    assert cv == pytest.approx(statistics.pstdev(values) * scale, abs=1e-12)
    sample = spread.sample_cv(cv, len(values))
    assert sample == pytest.approx(statistics.stdev(values) * scale, abs=1e-12)


@SEEDED
@given(VALUES, st.floats(0.6, 0.99))
def test_a_rescue_range_ends_exactly_at_the_limit(values, share):
    cv = spread.population_cv(values)
    assume(cv > 0.1)
    limit = cv * share
    rescue = spread.rescue_range(values, cv, limit)
    ideal = sum(value**2 for value in values) / sum(values)
    fewest = spread.fewest_to_rescue(len(values), cv, limit)
    assert spread.population_cv(values + [ideal] * fewest) <= limit * (1 + 1e-9)
    assert spread.population_cv(values + [ideal] * (fewest - 1)) > limit * (1 - 1e-9)
    assert (rescue is None) == (fewest > 1)
    for end in rescue or ():
        assert spread.population_cv([*values, end]) == pytest.approx(limit)


@pytest.mark.parametrize("sample", [3, 7, 9.5, 11, 18])
def test_the_repeats_to_decide_are_the_fewest_that_do(sample):
    needed = spread.repeats_to_decide(sample, 2, 10, 0.95)
    straddles = [
        lower <= 10 < upper
        for lower, upper in (spread.cv_bounds(sample, n, 0.95) for n in (needed - 1, needed))
    ]
    assert straddles == [True, False]


@pytest.mark.parametrize("counts", [(2, 2), (2, 9), (30, 4)])
def test_the_welch_margin_is_scipys(counts):
    noise = np.random.default_rng(counts)
    old, new = noise.lognormal(0, 0.02, counts[0]), noise.lognormal(0.1, 0.2, counts[1])
    test = stats.ttest_ind(np.log(new), np.log(old), equal_var=False, alternative="less")
    before, after = moments.log_moments(old), moments.log_moments(new)
    upper = after.mean - before.mean + moments.unpaired(before, after, 1).alone.margin(0.95)
    assert upper == pytest.approx(test.confidence_interval(0.95).high)
