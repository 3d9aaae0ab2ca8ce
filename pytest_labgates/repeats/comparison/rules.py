"""The rule that decides whether a cell has regressed. It works on logarithms."""

from __future__ import annotations

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_labgates.core.declaration.rules import NonNegative
from pytest_labgates.core.results import Status
from pytest_labgates.repeats.cells.copies import rounding
from pytest_labgates.repeats.cells.grid import Look
from pytest_labgates.repeats.settings import Metric, Repeats
from pytest_labgates.repeats.statistics import (
    Contrast,
    Difference,
    as_percent,
    moderated_differences,
    within,
)

TRIMMED_RISK = 0.25
"""The risk that the test of a cell's middle repeats may take, against that of all its repeats."""


@dataclass(frozen=True, kw_only=True)
class Pair:
    """One metric of one cell, in the baseline and now."""

    cell: str
    metric: Metric
    """With this cell's limits."""
    before: float
    after: float
    baseline_repeats: int
    values: Sequence[float]
    old_values: Sequence[float]
    """As far as they are known."""
    mean: Contrast
    middle: Contrast | None
    """Without the highest and lowest fifth of the repeats."""
    is_alike: bool = True
    """Whether both sides had the same machine and build, so that a change is the code's."""
    is_run: bool = False
    """Whether a command gave it, which runs on while the estimate is over the limit."""
    looks: Sequence[Look] = ()
    also: tuple[str, ...] = ()
    """Its other places, for waivers."""

    @property
    def where(self) -> str:
        return f"{self.cell} ({self.metric.name})"


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """How much worse a metric got, in percent."""

    metric: str
    status: Status
    regression_pct: float
    """Positive where it got worse."""
    lower_pct: float
    upper_pct: float | None
    """Null where the repeats set no upper bound."""
    max_regression_pct: NonNegative


@dataclass(frozen=True, kw_only=True)
class Change(Estimate):
    """One metric of one cell, then and now."""

    cell: str
    baseline_repeats: Repeats
    repeats: Repeats
    baseline_mean: float
    mean: float
    """Arithmetic where lower is better, and harmonic where higher is."""
    max_unseen_pct: NonNegative
    trimmed: bool
    """Whether the percentages leave out the highest and lowest fifth of the repeats."""
    looks: Sequence[Look]
    """For a `command`: the repeats and the three percentages at each look, until it stopped."""

    @property
    def is_settled(self) -> bool:
        """Whether the status is clear enough to stop running, with budget left."""
        limit, unseen = self.max_regression_pct, self.max_unseen_pct
        if self.status is Status.FAIL:
            return not within(self.lower_pct, limit)
        return within(self.regression_pct, limit) and within(self.upper_pct, (limit + unseen) / 2)


def judge(pairs: Sequence[Pair], level: float) -> list[Change]:
    """The change of each pair, as if both sides had the same machine."""
    means = _moderated({at: pair.mean for at, pair in enumerate(pairs)}, pairs)
    middles = _moderated({at: pair.middle for at, pair in enumerate(pairs) if pair.middle}, pairs)
    # At a level of 95%, the chance that any test of an unchanged suite is significant is 2.5%.
    risk = (1 - level) / 2 / max(len(means) + TRIMMED_RISK * len(middles), 1)
    changes = []
    for at, pair in enumerate(pairs):
        views = [_change(pair, means[at], level, risk, trimmed=False)]
        if at in middles and as_percent(middles[at].estimate) > pair.metric.max_regression_pct:
            views.append(_change(pair, middles[at], level, TRIMMED_RISK * risk, trimmed=True))
        failed = [view for view in views if view.status is Status.FAIL]
        proven = [view for view in failed if view.is_settled]
        changes.append((proven or failed or views)[0])
    return changes


def _change(pair: Pair, worse: Difference, level: float, risk: float, trimmed: bool) -> Change:
    limit, unseen = pair.metric.max_regression_pct, pair.metric.max_unseen_pct
    margin = worse.margin(level) if worse.error else rounding(pair.values)
    estimate, lower = as_percent(worse.estimate), as_percent(worse.estimate - margin)
    # The baseline's true mean may be lower by the margin, and a margin of 1 reaches zero.
    upper = as_percent(worse.estimate - math.log1p(-margin)) if margin < 1 else None
    # What kept a command running must not pass because its budget has ended.
    holds = within(estimate if pair.is_run else lower, limit) and within(upper, unseen)
    status = Status.PASS if holds else Status.INCONCLUSIVE
    if not within(estimate, limit) and worse.estimate > max(worse.margin(1 - risk), margin):
        status = Status.FAIL
    return Change(
        cell=pair.cell,
        metric=pair.metric.name,
        status=status,
        baseline_repeats=pair.baseline_repeats,
        repeats=len(pair.values),
        baseline_mean=pair.before,
        mean=pair.after,
        regression_pct=estimate,
        lower_pct=lower,
        upper_pct=upper,
        max_regression_pct=limit,
        max_unseen_pct=unseen,
        trimmed=trimmed,
        looks=pair.looks,
    )


def _moderated(contrasts: Mapping[int, Contrast], pairs: Sequence[Pair]) -> dict[int, Difference]:
    """By index into `pairs`. Metrics differ in noise, so each borrows from its own cells alone."""
    indices_of = collections.defaultdict(list)
    for at in contrasts:
        indices_of[pairs[at].metric.name].append(at)
    worse: dict[int, Difference] = {}
    for indices in indices_of.values():
        worse |= zip(indices, moderated_differences([contrasts[at] for at in indices]), strict=True)
    return worse


def of_suite(pairs: Sequence[Pair], level: float) -> tuple[float, float]:
    """How much worse the geometric mean of one metric's cells is, and each bound's margin.

    Cells that ran in one process share its luck, and that does not average out. So the margin is
    also taken from the suite's mean in each round of repeats, and the wider of the two is used.
    """
    rises = [pair.mean.alone for pair in pairs]
    margins = [error.margin(level) for error in (_independent(rises), _by_round(pairs))]
    return statistics.fmean(rise.estimate for rise in rises), max(margins)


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
    baseline_rounds = min(pair.baseline_repeats for pair in pairs)
    error = statistics.stdev(means) * math.sqrt(1 / len(means) + 1 / baseline_rounds)
    return Difference(0.0, error, len(means) - 1)
