"""`python -m benchmarks.repeats_accuracy [TRIALS]`: the simulations of docs/repeats-method.md.

They are seeded, and call the same rule and the same plan of looks as the gates do.
"""

from __future__ import annotations

import math
import statistics
import sys
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.core.results import Status
from pytest_labgates.repeats import Settings
from pytest_labgates.repeats import statistics as stats
from pytest_labgates.repeats.comparison import rules
from pytest_labgates.repeats.runner.rounds import look_sizes
from pytest_labgates.repeats.trend import find_steps

Logs = NDArray[np.float64]
"""By cell, side and repeat."""
Noise = Callable[[np.random.Generator, tuple[int, int, int]], Logs]

SETTINGS = Settings(command="new", baseline_command="old")
METRIC = SETTINGS.metric("seconds", "lower")


def even(random: np.random.Generator, shape: tuple[int, int, int]) -> Logs:
    return random.normal(0, 0.03, shape)


def varying(random: np.random.Generator, shape: tuple[int, int, int]) -> Logs:
    """From about 1.7% to 5.4%."""
    return even(random, shape) * random.lognormal(0, 0.3, (shape[0], 1, 1))


def varying_widely(random: np.random.Generator, shape: tuple[int, int, int]) -> Logs:
    """From about 1% to 8%."""
    return even(random, shape) * random.lognormal(0, 0.5, (shape[0], 1, 1))


def slow_runs(random: np.random.Generator, shape: tuple[int, int, int]) -> Logs:
    is_slow = random.random(shape) < 0.03
    return even(random, shape) + is_slow * np.log(random.uniform(1.1, 1.5, shape))


def shared(random: np.random.Generator, shape: tuple[int, int, int]) -> Logs:
    """Each run moves all of its cells together."""
    return even(random, shape) + random.normal(0, 0.03, (1, *shape[1:]))


def high(random: np.random.Generator, shape: tuple[int, int, int]) -> Logs:
    return random.normal(0, 0.1, shape)


def busy(random: np.random.Generator, shape: tuple[int, int, int]) -> Logs:
    """So much that 100 pairs often leave a cell open."""
    return random.normal(0, 0.25, shape)


def drifting(random: np.random.Generator, shape: tuple[int, int, int]) -> Logs:
    """The machine's speed takes a step of 5% with each round."""
    drift: Logs = random.normal(0, 0.05, shape[2]).cumsum()
    return even(random, shape) + drift


def pair_of(before: Sequence[float], after: Sequence[float], is_paired: bool) -> rules.Pair:
    means = [stats.mean_moments(side, 1, 1) for side in (before, after)]
    if is_paired:
        mean, middle = stats.paired(before, after, means[1].mean - means[0].mean, 1)
    else:
        mean = stats.unpaired(means[0], means[1], 1)
        old, new = (stats.trimmed_log_moments(side) for side in (before, after))
        middle = stats.unpaired(old, new, 1) if old and new else None
    return rules.Pair(
        cell="all",
        metric=METRIC,
        before=1,
        after=1,
        baseline_repeats=len(before),
        values=after,
        old_values=before,
        mean=mean,
        middle=middle,
        is_run=is_paired,
    )


def of_files(noise: Noise, trials: int) -> tuple[float, float, float]:
    """With 100 cells of 5 repeats: how often unchanged is `fail`, is red, and +15% is named."""
    random = np.random.default_rng(0)
    failed = red = named = 0
    for _ in range(trials):
        times = np.exp(noise(random, (100, 2, 5))).tolist()
        pairs = [pair_of(old, new, is_paired=False) for old, new in times]
        statuses = {verdict.status for verdict in rules.judge(pairs, 0.95)}
        estimate, margin = rules.of_suite(pairs, 0.95)
        statuses.add(Status.FAIL if estimate - margin > math.log(1.05) else Status.PASS)
        failed += Status.FAIL in statuses
        red += statuses != {Status.PASS}
        pairs[0] = pair_of(times[0][0], [1.15 * time for time in times[0][1]], is_paired=False)
        named += rules.judge(pairs, 0.95)[0].status is Status.FAIL
    return failed / trials, red / trials, named / trials


def of_runs(noise: Noise, factor: float, trials: int) -> tuple[list[Status], float]:
    """One cell that runs until it is decided: each trial's status, and the median repeats."""
    random = np.random.default_rng(1)
    sizes = look_sizes(SETTINGS)
    statuses, repeats = [], []
    for _ in range(trials):
        old, new = (np.exp(noise(random, (1, 2, sizes[-1]))[0]) * [[1], [factor]]).tolist()
        for size in sizes:
            pair = pair_of(old[:size], new[:size], is_paired=True)
            (verdict,) = rules.judge([pair], 1 - 0.05 / (len(sizes) + 1))
            if verdict.is_settled:
                break
        statuses.append(verdict.status)
        repeats.append(size)
    return statuses, statistics.median(repeats)


def of_trend(cells: int, reports: int, drift: float, trials: int) -> tuple[float, float]:
    """How often a flat history has any step, and a 15% step is placed exactly."""
    random = np.random.default_rng(2)
    false = placed = 0
    for _ in range(trials):
        logs = even(random, (cells, reports, 5)) + random.normal(0, drift, (cells, reports, 1))
        flat = [[stats.log_moments(run) for run in own] for own in np.exp(logs).tolist()]
        false += any(find_steps(flat, math.log(1.03)))
        at = reports // 2
        flat[0][at:] = [run._replace(mean=run.mean + math.log(1.15)) for run in flat[0][at:]]
        placed += [step.first for step in find_steps(flat, math.log(1.03))[0]] == [at]
    return false / trials, placed / trials


def main(trials: int) -> None:
    for noise in (even, varying, varying_widely, slow_runs, shared):
        shares = "fail {:.1%}, red {:.1%}, named {:.1%}".format(*of_files(noise, trials))
        print(f"files, {noise.__name__}: {shares}")
    for noise in (even, high, busy, slow_runs, drifting):
        for factor in (1, 1.1, 1.15, 1.2):
            statuses, repeats = of_runs(noise, factor, 5 * trials)
            shares = ", ".join(
                f"{s} {statuses.count(s) / len(statuses):.1%}" for s in set(statuses)
            )
            print(f"runs, {noise.__name__}, x{factor}: {shares}; {repeats:g} repeats")
    for cells, drift in ((1, 0), (20, 0), (1, 0.02), (20, 0.02)):
        shares = "false {:.1%}, placed {:.1%}".format(*of_trend(cells, 10, drift, trials))
        print(f"trend, {cells} cells, drift {drift}: {shares}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 400)
