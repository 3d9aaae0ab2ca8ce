import numpy as np
import pytest
from scipy import stats

from pytest_labgates.repeats.statistics import (
    Variance,
    log_moments,
    moderated,
    moderated_differences,
    paired,
    trimmed_log_moments,
    unpaired,
)


def test_the_prior_that_made_the_variances_is_found_again():
    random = np.random.default_rng(0)
    true = 0.002 * 10 / random.chisquare(10, 5000)
    seen = true * random.chisquare(8, 5000) / 8
    first, *_ = moderated([Variance(value, 8) for value in seen.tolist()])
    assert first.freedom == pytest.approx(18, abs=1)
    assert first.value == pytest.approx((8 * seen[0] + 10 * 0.002) / 18, rel=0.03)


def test_a_cell_far_noisier_than_the_rest_borrows_none_of_their_calm():
    *calm, wild = moderated([Variance(1.0, 8)] * 99 + [Variance(100.0, 8)])
    assert wild == (100, 8)
    assert calm[0].freedom == pytest.approx(38)


def test_pairs_have_scipys_t_statistic_whatever_the_drift():
    random = np.random.default_rng(2)
    old, new = random.normal(1, 0.01, (2, 12)) * np.linspace(1, 2, 12)
    whole, _ = paired(old, new, np.log(new.mean() / old.mean()), 1)
    test = stats.ttest_rel(new, old)
    assert whole.alone.estimate / whole.alone.error == pytest.approx(test.statistic, rel=0.02)
    assert whole.alone.freedom == test.df


@pytest.mark.parametrize(("moments", "trim"), [(log_moments, 0), (trimmed_log_moments, 0.2)])
def test_a_lone_cell_has_scipys_t_statistic(moments, trim):
    old, new = np.random.default_rng(1).lognormal(0, 0.1, (2, 10))
    (rise,) = moderated_differences([unpaired(moments(old), moments(new), 1)])
    test = stats.ttest_ind(np.log(new), np.log(old), trim=trim, equal_var=False)
    assert (rise.estimate / rise.error, rise.freedom) == pytest.approx((test.statistic, test.df))
