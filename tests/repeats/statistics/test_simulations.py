"""The seeded simulations that docs/repeats-method.md reports. `-s` prints their figures."""

import math

import numpy as np
import pytest

from pytest_labgates.repeats import Settings
from pytest_labgates.repeats.comparison import rules
from pytest_labgates.repeats.statistics.moments import log_moments, trimmed_log_moments
from pytest_labgates.repeats.statistics.steps import find_steps

DETECT = Settings(files="x", metrics=["ms"], regression="detect")
CELLS = 100
SIZES = [40, pytest.param(400, marks=pytest.mark.slow)]


def even(random, shape):
    return random.normal(0, 0.03, shape)


def varying(random, shape):
    """From about 1.7% to 5.4%."""
    return even(random, shape) * random.lognormal(0, 0.3, (shape[0], 1, 1))


def varying_widely(random, shape):
    """From about 1% to 8%."""
    return even(random, shape) * random.lognormal(0, 0.5, (shape[0], 1, 1))


def slow_runs(random, shape):
    is_slow = random.random(shape) < 0.03
    return even(random, shape) + is_slow * np.log(random.uniform(1.1, 1.5, shape))


def shared(random, shape):
    """Each run moves all of its cells together."""
    return even(random, shape) + random.normal(0, 0.03, (1, *shape[1:]))


def one_noisy(random, shape):
    logs = even(random, shape)
    logs[-1] *= 10
    return logs


def pair_of(before, after):
    middles = trimmed_log_moments(before), trimmed_log_moments(after)
    return rules.Pair(
        cell="c",
        metric="ms",
        sign=1,
        before=log_moments(before),
        after=log_moments(after),
        trimmed=middles if all(middles) else None,
        values=after,
    )


def is_red(pairs):
    estimate, margin = rules.of_suite(pairs, 0.95)
    red_cells = any(verdict.status.red for verdict in rules.judge(pairs, DETECT))
    return red_cells or estimate - margin > math.log(1.05)


@pytest.mark.parametrize("trials", SIZES)
@pytest.mark.parametrize(
    ("noise", "power"),
    [
        (even, 0.95),
        (varying, 0.9),
        (varying_widely, 0.7),
        (slow_runs, 0.8),
        (shared, 0.8),
        (one_noisy, 0.95),
    ],
)
def test_detect_is_rarely_red_for_nothing_and_names_a_slow_cell(noise, power, trials):
    random = np.random.default_rng(0)
    red = named = 0
    for _ in range(trials):
        times = np.exp(noise(random, (CELLS, 2, 5))).tolist()
        pairs = [pair_of(*sides) for sides in times]
        red += is_red(pairs)
        before, after = times[0]
        pairs[0] = pair_of(before, [1.15 * time for time in after])
        named += rules.judge(pairs, DETECT)[0].status == "fail"
    print(f"{noise.__name__}: red {red / trials:.1%}, named {named / trials:.1%}")
    allowance = 0 if trials > 100 else 0.08
    assert red / trials <= 0.05 + allowance
    assert named / trials >= power - allowance


@pytest.mark.parametrize(("cells", "before", "after"), [(1, 5, 5), (4, 3, 3), (8, 2, 10)])
def test_a_small_suite_is_rarely_failed_for_nothing(cells, before, after):
    random = np.random.default_rng(1)
    failed = 0
    for _ in range(400):
        times = np.exp(2 * varying_widely(random, (cells, 1, before + after)))[:, 0].tolist()
        pairs = [pair_of(own[:before], own[before:]) for own in times]
        failed += any(verdict.status == "fail" for verdict in rules.judge(pairs, DETECT))
    print(f"failed {failed / 400:.1%}")
    assert failed / 400 <= 0.05


def history(random, cells, reports, drift):
    logs = random.normal(0, 0.03, (cells, reports, 5)) + random.normal(
        0, drift, (cells, reports, 1)
    )
    return [[log_moments(run) for run in series] for series in np.exp(logs).tolist()]


@pytest.mark.parametrize("trials", [10, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("cells", "reports"), [(1, 10), (1, 30), (20, 10), (20, 30)])
@pytest.mark.parametrize(("drift", "power"), [(0, 0.9), (0.02, 0.7)])
def test_a_flat_history_rarely_has_a_step_and_a_true_one_is_placed(
    cells, reports, drift, power, trials
):
    random = np.random.default_rng(2)
    false = placed = 0
    for _ in range(trials):
        flat = history(random, cells, reports, drift)
        false += any(find_steps(flat, math.log(1.03)))
        at = reports // 2
        flat[0][at:] = [run._replace(mean=run.mean + math.log(1.15)) for run in flat[0][at:]]
        placed += [step.first for step in find_steps(flat, math.log(1.03))[0]] == [at]
    print(f"{cells} {reports} {drift}: false {false / trials:.1%}, placed {placed / trials:.1%}")
    allowance = 0 if trials > 100 else 0.25
    assert false / trials <= 0.05 + allowance
    assert placed / trials >= power - allowance
