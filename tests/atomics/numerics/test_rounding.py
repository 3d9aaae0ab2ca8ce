"""The bound against exact arithmetic: never a false alarm, and never wider than its formula."""

import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_labgates.atomics import check_scatter
from pytest_labgates.atomics.numerics.floats import rounded
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Scatter
from tests.atomics import oracle

every_dtype = pytest.mark.parametrize("dtype", oracle.FORMATS)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def sums_of(terms, dtype):
    return exact_sums(Scatter(np.zeros(len(terms), int), np.array(terms, float), 1, dtype))


@every_dtype
def test_every_order_and_bracketing_passes(dtype):
    source, judged, at_the_limit = random.Random(dtype), 0, 0
    for _ in range(200):
        terms = oracle.draw_terms(source, dtype, source.randint(1, 5))
        sums = sums_of(terms, dtype)
        if np.isinf(sums.bound[0]):
            continue
        results = oracle.every_result(terms, dtype)
        assert max(map(abs, results)) <= oracle.largest(dtype), terms
        worst = max(abs(result - sum(terms)) for result in results)
        assert worst <= min(oracle.formula(terms, dtype), Fraction(sums.bound[0])), terms
        assert (sums.error(np.array(list(results), float)) <= sums.bound).all(), terms
        judged += 1
        at_the_limit += 0 < worst == oracle.formula(terms, dtype)
    assert judged > 150
    assert at_the_limit > 0


@every_dtype
def test_the_bound_and_the_sum_are_those_of_exact_arithmetic(dtype):
    source = random.Random(dtype)
    for _ in range(200):
        terms = oracle.draw_terms(source, dtype, source.choice([1, 2, 3, 8, 40]))
        sums, formula = sums_of(terms, dtype), oracle.formula(terms, dtype)
        reach = oracle.reach(terms)
        if np.isinf(sums.bound[0]):
            assert (reach + formula) * (1 + Fraction(1, 10**13)) > oracle.largest(dtype), terms
            continue
        assert reach + formula <= oracle.largest(dtype), terms
        # Rounding M or |S| up can cross a power of two, but only where float64 cannot hold it.
        held = all(Fraction(float(x)) == x for x in (reach, sum(terms)))
        slack = Fraction(1 + 1e-9) if held and dtype != "float64" else Fraction(2 + 1e-9)
        tiniest = Fraction(5e-324)  # Every error is a multiple of it.
        assert formula - tiniest < Fraction(sums.bound[0]) <= (formula + tiniest) * slack, terms
        total = Fraction(sums.high[0]) + Fraction(sums.low[0])
        assert abs(total - sum(terms)) <= reach / 2**95, terms


@every_dtype
@pytest.mark.parametrize("count", [100, 260, 300, 513, 514, 2100])
def test_long_sums_follow_the_formula(dtype, count):
    terms = rounded(np.random.default_rng(count).normal(0.1, size=count), dtype)
    formula = oracle.formula(list(map(Fraction, terms)), dtype)
    assert sums_of(terms, dtype).bound[0] == pytest.approx(float(formula), rel=1e-9, abs=0)


@every_dtype
def test_a_chain_of_ties_reaches_the_bound_and_passes(dtype):
    """Each half unit added to 1 is rounded away, which is the worst that can happen."""
    unit = 2.0 ** -oracle.FORMATS[dtype][0]
    sums = sums_of([1.0, *[unit] * 30], dtype)
    assert sums.error(np.array([1.0])) == sums.bound == 30 * unit
    values, index = [1.0, *[unit] * 30], [0] * 31
    assert check_scatter(index, values, [1.0], dtype=dtype).evidence.targets_outside_bound == 0
    assert check_scatter(index, values, [1.0 - unit], dtype=dtype).status == "fail"


@every_dtype
def test_sums_of_whole_quanta_are_exact_below_two_to_the_p(dtype):
    half = 2.0 ** (oracle.FORMATS[dtype][0] - 1)
    assert sums_of([half / 4, (half - 1) / 4, -half / 4], dtype).bound == 0
    assert sums_of([half / 4, (half - 1) / 4, 1 / 4], dtype).bound > 0


@every_dtype
def test_an_output_a_hair_outside_the_bound_fails(dtype):
    unit = 2.0 ** -oracle.FORMATS[dtype][0]
    for small, status in ((unit, "pass"), (unit * (1 - 2 * unit), "fail")):
        assert check_scatter([0, 0], [1.5, small], [1.5 + 2 * unit], dtype=dtype).status == status


def test_an_error_is_rounded_only_once():
    small = 3 * 2.0**-55
    assert sums_of([1, small], "float64").error(np.array([-small])) == 1 + 2.0**-52


def test_the_bound_is_rounded_up():
    terms = [2.0**-56, 2.0**-56, 2.0**-55, 2.0**-54, 2.0**-53, 2 - 2.0**-51]
    formula = oracle.formula([*map(Fraction, terms)], "float64")
    assert float(formula) < formula < Fraction(sums_of(terms, "float64").bound[0])


def test_float64_terms_are_summed_beyond_float64():
    sums = sums_of([1e16, 1.0, -1e16, 2.0**-40], "float64")
    assert sums.high == 1 + 2.0**-40


def test_what_two_floats_cannot_hold_of_a_sum_widens_the_bound():
    terms = [1.0, 2.0**-53, 2.0**-53, 2.0**-53, 2.0**-110]
    assert sums_of(terms, "float64").bound > oracle.formula([*map(Fraction, terms)], "float64")


def test_only_float32_allows_for_flushed_subnormals():
    assert sums_of([2.0**-130] * 3, "float32").bound >= 5 * 2.0**-126
    assert sums_of([2.0**-126] * 3, "float32").bound == 0
    assert sums_of([2.0**-130] * 3, "bfloat16").bound == 0


@pytest.mark.parametrize("terms", [[65504, 16], [60000, 6000, -60000], [np.inf, -np.inf], [np.nan]])
def test_a_sum_that_can_overflow_has_no_bound(terms):
    assert sums_of(terms, "float16").bound == np.inf


@seeded
@given(st.sampled_from(list(oracle.FORMATS)), st.floats(width=32, allow_nan=False))
def test_rounding_to_a_dtype_is_to_nearest_even(dtype, value):
    expected = oracle.nearest(Fraction(value), dtype) if np.isfinite(value) else value
    if abs(expected) > oracle.largest(dtype):
        expected = np.copysign(np.inf, value)
    assert rounded(np.array([value]), dtype)[0] == expected


def test_bfloat16_ties_go_to_even():
    assert rounded(np.array([257, 259, -257]), "bfloat16").tolist() == [256, 260, -256]


@seeded
@given(st.lists(st.tuples(st.integers(0, 4), st.floats(), st.floats(-9, 9)), max_size=12))
def test_targets_and_features_do_not_disturb_one_another(edges):
    index = np.array([edge[0] for edge in edges], int)
    terms = np.array([edge[1:] for edge in edges]).reshape(-1, 2)
    together = exact_sums(Scatter(index, terms, 5, "float64"))
    for target, bound in enumerate(together.bound):
        own = terms[index == target // 2, target % 2]
        assert bound == sums_of(own, "float64").bound
        assert together.terms[target] == np.count_nonzero(own)
