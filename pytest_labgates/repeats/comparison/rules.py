"""The rule that decides whether a cell has regressed. It works on logarithms."""

from __future__ import annotations

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_labgates.core.results import Status
from pytest_labgates.repeats.cells.copies import rounding
from pytest_labgates.repeats.settings import Metric
from pytest_labgates.repeats.statistics.moderation import moderated_differences
from pytest_labgates.repeats.statistics.moments import Contrast, Difference, as_percent
from pytest_labgates.repeats.statistics.spread import within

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
    also: tuple[str, ...] = ()
    """Its other places, for waivers."""

    @property
    def where(self) -> str:
        return f"{self.cell} ({self.metric.name})"


@dataclass(frozen=True)
class Verdict:
    """How much worse a pair got, in percent. An upper bound of None is open."""

    pair: Pair
    worse: float
    lower: float
    upper: float | None
    has_regressed: bool
    is_trimmed: bool = False
    """Whether the figures are those of the middle repeats, which showed what the mean did not."""

    @property
    def status(self) -> Status:
        metric = self.pair.metric
        if self.has_regressed:
            return Status.FAIL if self.pair.is_alike else Status.INCONCLUSIVE
        # What kept a command running must not pass because its budget has ended.
        holds = within(self.worse if self.pair.is_run else self.lower, metric.max_regression_pct)
        holds &= within(self.upper, metric.max_unseen_pct)
        return Status.PASS if holds else Status.INCONCLUSIVE

    @property
    def is_settled(self) -> bool:
        """Whether the status is clear enough to stop running, with budget left."""
        limit, unseen = self.pair.metric.max_regression_pct, self.pair.metric.max_unseen_pct
        if self.has_regressed:
            return not within(self.lower, limit)
        return within(self.worse, limit) and within(self.upper, (limit + unseen) / 2)


def judge(pairs: Sequence[Pair], level: float) -> list[Verdict]:
    means = _moderated({at: pair.mean for at, pair in enumerate(pairs)}, pairs)
    middles = _moderated({at: pair.middle for at, pair in enumerate(pairs) if pair.middle}, pairs)
    # At a level of 95%, the chance that any test of an unchanged suite is significant is 2.5%.
    risk = (1 - level) / 2 / max(len(means) + TRIMMED_RISK * len(middles), 1)

    def verdict(pair: Pair, worse: Difference, risk: float, is_trimmed: bool = False) -> Verdict:
        margin = worse.margin(level) if worse.error else rounding(pair.values)
        is_large = not within(as_percent(worse.estimate), pair.metric.max_regression_pct)
        is_sure = worse.estimate > max(worse.margin(1 - risk), margin)
        # The baseline's true mean may be lower by the margin, and a margin of 1 reaches zero.
        upper = as_percent(worse.estimate - math.log1p(-margin)) if margin < 1 else None
        figures = as_percent(worse.estimate), as_percent(worse.estimate - margin), upper
        return Verdict(pair, *figures, is_large and is_sure, is_trimmed)

    verdicts = []
    for at, pair in enumerate(pairs):
        views = [verdict(pair, means[at], risk)]
        if at in middles:
            views.append(verdict(pair, middles[at], TRIMMED_RISK * risk, is_trimmed=True))
        regressed = [view for view in views if view.has_regressed]
        proven = [view for view in regressed if view.is_settled]
        verdicts.append((proven or regressed or views)[0])
    return verdicts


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
