"""The bounds of products, means and wider accumulators, against exact fractions in every order."""

import random
from fractions import Fraction

import numpy as np
import pytest

from pytest_labgates.atomics.numerics.floats import two_product
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Scatter
from tests.atomics import oracle

every_dtype = pytest.mark.parametrize("dtype", oracle.FORMATS)


def sums_of(values, dtype, weights=None, zeros=0, **options):
    """One target. `zeros` more writes add nothing, but count in a mean."""
    values = np.array([*values, *[0] * zeros], float)
    weights = None if weights is None else np.array([*weights, *[1] * zeros], float)
    index = np.zeros(len(values), int)
    return exact_sums(Scatter(index, values, 1, dtype, weights=weights, **options))


def draw_weights(source, dtype, count):
    precision = oracle.FORMATS[dtype][0]
    ends = [0, 1, 2 ** (precision - 1) - 1]
    fractions = [source.choice([*ends, source.getrandbits(precision - 1)]) for _ in range(count)]
    scale = source.choice([1, 1, Fraction(1, 2), Fraction(1, 256), 4])
    return [(1 + Fraction(fraction, 2 ** (precision - 1))) * scale for fraction in fractions]


def share_used(sums, results, exact, dtype):
    """Hold every result to the bound, and say how much of it the worst one takes."""
    if np.isinf(sums.bound[0]):
        return None
    bound = Fraction(sums.bound[0])
    assert max(map(abs, results)) <= oracle.largest(dtype)
    worst = max(abs(result - exact) for result in results)
    assert worst <= bound
    assert (sums.error(np.array(list(results), float)) <= sums.bound).all()
    return worst / bound if bound else 0


def assert_tight(shares, at_least):
    judged = [share for share in shares if share is not None]
    assert len(judged) > len(shares) / 2
    assert max(judged) > at_least


@every_dtype
def test_products_pass_in_every_order_fused_or_not(dtype):
    source, shares = random.Random(dtype), []
    for _ in range(200):
        values = oracle.draw_terms(source, dtype, source.randint(1, 4))
        weights = draw_weights(source, dtype, len(values))
        products = [w * x for w, x in zip(weights, values, strict=True)]
        sums, results = sums_of(values, dtype, weights), oracle.every_result(products, dtype)
        shares.append(share_used(sums, results, sum(products), dtype))
    assert_tight(shares, 0.7)


@every_dtype
def test_the_bound_of_products_is_n_u_times_their_sizes(dtype):
    precision = oracle.FORMATS[dtype][0]
    factor = 1 + Fraction(1, 2 ** (precision - 1))
    formula = 30 * 30 * factor**2 / 2**precision
    bound = Fraction(sums_of([factor, -factor] * 15, dtype, [factor] * 30).bound[0])
    assert formula <= bound <= formula * Fraction(1001, 1000)


def test_products_that_need_no_rounding_keep_the_plain_bound():
    assert sums_of([3, 5, 7], "float32", [2, 0.5, -4]).bound == 0
    assert sums_of([0.1, 0.7, 0.3], "float32", [2, 2, 2]).bound == (
        sums_of([0.2, 1.4, 0.6], "float32").bound
    )


def test_a_product_that_underflows_is_still_a_term():
    sums = sums_of([2.0**-600] * 2, "float64", [2.0**-600] * 2)
    assert (sums.terms, sums.bound > 0) == (2, True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_wider_weights_may_be_rounded_first_or_not(dtype):
    source, shares = random.Random(dtype), []
    for _ in range(200):
        values = draw_weights(source, dtype, source.randint(1, 3))
        weights = draw_weights(source, "float32", len(values))
        given = [w * x for w, x in zip(weights, values, strict=True)]
        narrowed = [oracle.nearest(w, dtype) * x for w, x in zip(weights, values, strict=True)]
        results = oracle.every_result(given, dtype) | oracle.every_result(narrowed, dtype)
        shares.append(share_used(sums_of(values, dtype, weights), results, sum(narrowed), dtype))
    assert_tight(shares, 0.7)


@every_dtype
@pytest.mark.parametrize("weighted", [False, True])
def test_means_pass_whether_they_divide_first_or_last(dtype, weighted):
    source, shares = random.Random(dtype), []
    for _ in range(120):
        values = oracle.draw_terms(source, dtype, source.randint(1, 3))
        weights = draw_weights(source, dtype, len(values)) if weighted else [1] * len(values)
        count = len(values) + source.choice([0, 0, 2, 4, 254, 2048])
        options = {"zeros": count - len(values), "reduce": "mean"}
        sums = sums_of(values, dtype, weights if weighted else None, **options)
        exact = sum(w * x for w, x in zip(weights, values, strict=True)) / count
        shares.append(
            share_used(sums, oracle.every_mean(weights, values, count, dtype), exact, dtype)
        )
    assert_tight(shares, 0.35)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize(
    ("wide", "dtype"),
    [
        ("float32", "bfloat16"),
        ("float32", "float16"),
        ("float64", "float32"),
        ("float64", "float16"),
    ],
)
def test_a_wider_sum_that_is_rounded_once_passes(wide, dtype, reduce):
    source, shares = random.Random(dtype), []
    for _ in range(80):
        values = oracle.draw_terms(source, dtype, source.randint(1, 3))
        weights = draw_weights(source, source.choice([wide, dtype]), len(values))
        products = [w * x for w, x in zip(weights, values, strict=True)]
        exact, results = sum(products), oracle.every_result(products, wide)
        if reduce == "mean":
            exact, results = (
                exact / len(values),
                oracle.every_mean(weights, values, len(values), wide),
            )
        results |= {oracle.nearest(result, "float32") for result in results}
        stored = {oracle.nearest(result, dtype) for result in results}
        sums = sums_of(values, dtype, weights, accumulate=wide, reduce=reduce)
        shares.append(share_used(sums, stored, exact, dtype))
    assert_tight(shares, 0.9)


def test_a_sum_that_is_rounded_through_float32_passes():
    """Just over a tie of bfloat16, it is a tie in float32, and then goes down."""
    sums = sums_of([1, 2.0**-8, 2.0**-25], "bfloat16", accumulate="float64")
    assert 2.0**-8 < sums.error(np.ones(1)) <= sums.bound


def test_a_wide_sum_that_the_output_can_hold_is_exact():
    assert sums_of([1] * 300, "bfloat16", accumulate="float32").bound == 0
    assert sums_of([1] * 301, "bfloat16", accumulate="float32").bound == pytest.approx(1, 1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"values": [6e4, 6e4], "accumulate": "float32"},
        {"values": [300, 1], "weights": [300.5, 1]},
        {"values": [1, 1], "weights": [1e9, 1]},
        {"values": [6e4, 6e4], "reduce": "mean"},
        {"values": [1, 1], "zeros": 70_000, "reduce": "mean"},
    ],
)
def test_what_can_overflow_has_no_bound(options):
    assert sums_of(dtype="float16", **options).bound == np.inf


def test_a_float64_product_is_split_exactly():
    a, b = np.random.default_rng(0).normal(size=(2, 200)) * [[1e300], [1e-200]]
    for x, y, high, low in zip(a, b, *two_product(a, b), strict=True):
        assert Fraction(x) * Fraction(y) == Fraction(high) + Fraction(low)
