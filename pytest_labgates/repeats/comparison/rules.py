"""The two rules that decide whether a cell has regressed. They work on logarithms."""

from __future__ import annotations

import bisect
import collections
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_labgates.core.results import Status
from pytest_labgates.repeats.settings import Settings
from pytest_labgates.repeats.statistics.moderation import moderated_differences
from pytest_labgates.repeats.statistics.moments import Difference, LogMoments, as_percent, welch
from pytest_labgates.repeats.statistics.spread import MOST_REPEATS, within

MAX_UNSEEN_SHARE = 0.1
TRIMMED_RISK = 0.25
"""The risk that the test of a cell's middle repeats may take, against that of all its repeats."""


@dataclass(frozen=True, kw_only=True)
class Pair:
    """One metric of one cell, in the baseline and now."""

    cell: str
    metric: str
    sign: int
    """1 where higher is worse, and -1 where lower is."""
    before: LogMoments
    after: LogMoments
    trimmed: tuple[LogMoments, LogMoments] | None
    values: Sequence[float]
    """The repeats behind `after`."""
    unit_scale: float = 1.0


@dataclass(frozen=True)
class Verdict:
    pair: Pair
    worse: Difference
    """Positive where the cell got worse."""
    status: Status
    is_unseen: bool = False
    """Whether the noise could hide a regression of over `max_unseen_pct`."""
    is_trimmed: bool = False
    """Whether `worse` is that of the middle repeats, which showed what all of them did not."""


def judge(pairs: Sequence[Pair], settings: Settings) -> list[Verdict]:
    if settings.regression == "proof":
        return [_prove(pair, settings) for pair in pairs]
    return _detect(pairs, settings)


def bounds_pct(worse: Difference, level: float) -> tuple[float, float]:
    margin = worse.margin(level)
    return as_percent(worse.estimate - margin), as_percent(worse.estimate + margin)


def unseen_limit(settings: Settings) -> float:
    """A regression that is allowed need not be seen."""
    return max(settings.max_unseen_pct, settings.max_regression_pct)


def _towards_worse(rise: Difference, pair: Pair) -> Difference:
    return rise._replace(estimate=pair.sign * rise.estimate + 0.0)  # Adding 0 turns -0.0 into 0.0.


def _prove(pair: Pair, settings: Settings) -> Verdict:
    worse = _towards_worse(welch(pair.before, pair.after), pair)
    lower, upper = bounds_pct(worse, settings.bound_level)
    if within(upper, settings.max_regression_pct):
        return Verdict(pair, worse, Status.PASS)
    is_open = within(lower, settings.max_regression_pct)
    return Verdict(pair, worse, Status.INCONCLUSIVE if is_open else Status.FAIL)


def _detect(pairs: Sequence[Pair], settings: Settings) -> list[Verdict]:
    whole = _moderated({at: (pair.before, pair.after) for at, pair in enumerate(pairs)}, pairs)
    middle = _moderated({at: pair.trimmed for at, pair in enumerate(pairs) if pair.trimmed}, pairs)
    # At a level of 95%, the chance that any test of an unchanged suite is significant is 2.5%.
    risk = (1 - settings.bound_level) / 2 / max(len(whole) + TRIMMED_RISK * len(middle), 1)

    def has_regressed(worse: Difference, risk: float) -> bool:
        is_large = not within(as_percent(worse.estimate), settings.max_regression_pct)
        return is_large and worse.estimate > worse.margin(1 - risk)

    verdicts = []
    for at, pair in enumerate(pairs):
        if has_regressed(whole[at], risk):
            verdicts.append(Verdict(pair, whole[at], Status.FAIL))
        elif at in middle and has_regressed(middle[at], TRIMMED_RISK * risk):
            verdicts.append(Verdict(pair, middle[at], Status.FAIL, is_trimmed=True))
        else:
            _, upper = bounds_pct(whole[at], settings.bound_level)
            is_unseen = not within(upper, unseen_limit(settings))
            verdicts.append(Verdict(pair, whole[at], Status.PASS, is_unseen))
    if sum(verdict.is_unseen for verdict in verdicts) > MAX_UNSEEN_SHARE * len(verdicts):
        return [
            Verdict(v.pair, v.worse, Status.INCONCLUSIVE, is_unseen=True) if v.is_unseen else v
            for v in verdicts
        ]
    return verdicts


def _moderated(
    sides: dict[int, tuple[LogMoments, LogMoments]], pairs: Sequence[Pair]
) -> dict[int, Difference]:
    """By index into `pairs`. Metrics differ in noise, so each borrows from its own cells alone."""
    indices_of = collections.defaultdict(list)
    for at in sides:
        indices_of[pairs[at].metric].append(at)
    worse = {}
    for indices in indices_of.values():
        rises = moderated_differences([sides[at] for at in indices])
        for at, rise in zip(indices, rises, strict=True):
            worse[at] = _towards_worse(rise, pairs[at])
    return worse


def of_suite(pairs: Sequence[Pair], level: float) -> tuple[float, float]:
    """How much worse the geometric mean of one metric's cells is, and each bound's margin.

    Cells that ran in one process share its luck, and that does not average out. So the margin is
    also taken from the suite's mean in each round of repeats, and the wider of the two is used.
    """
    rises = [welch(pair.before, pair.after) for pair in pairs]
    estimate = pairs[0].sign * statistics.fmean(rise.estimate for rise in rises) + 0.0
    margins = [error.margin(level) for error in (_independent(rises), _by_round(pairs))]
    return estimate, max(margins)


def _independent(rises: Sequence[Difference]) -> Difference:
    variance = math.fsum(rise.error**2 for rise in rises)
    if not variance:
        return Difference(0.0, 0.0, math.inf)
    freedom = 1 / math.fsum((rise.error**2 / variance) ** 2 / rise.freedom for rise in rises)
    return Difference(0.0, math.sqrt(variance) / len(rises), freedom)


def _by_round(pairs: Sequence[Pair]) -> Difference:
    """A stored baseline has no rounds, so its noise is taken to be that of this run."""
    rounds = zip(*(pair.values for pair in pairs), strict=False)
    means = [statistics.fmean(map(math.log, values)) for values in rounds]
    baseline_rounds = min(pair.before.repeats for pair in pairs)
    error = statistics.stdev(means) * math.sqrt(1 / len(means) + 1 / baseline_rounds)
    return Difference(0.0, error, len(means) - 1)


def repeats_to_decide(verdict: Verdict, settings: Settings) -> int | None:
    """About how many repeats in all would settle a cell, if its estimate and its noise held.

    Raw baseline results are taken to get as many. A stored baseline stays as it is.
    """
    pair = verdict.pair
    limit = (
        settings.max_regression_pct if settings.regression == "proof" else unseen_limit(settings)
    )

    def decided(total: int) -> bool:
        before = pair.before
        if settings.baseline_files:
            before = before._replace(repeats=max(total, before.repeats))
        worse = _towards_worse(welch(before, pair.after._replace(repeats=total)), pair)
        lower, upper = bounds_pct(worse, settings.bound_level)
        return within(upper, limit) or not within(lower, settings.max_regression_pct)

    totals = range(pair.after.repeats + 1, MOST_REPEATS + 1)
    index = bisect.bisect_left(totals, True, key=decided)
    return totals[index] if index < len(totals) else None


def by_metric(verdicts: Sequence[Verdict]) -> Iterator[tuple[str, list[Verdict]]]:
    for metric in dict.fromkeys(verdict.pair.metric for verdict in verdicts):
        yield metric, [verdict for verdict in verdicts if verdict.pair.metric == metric]
