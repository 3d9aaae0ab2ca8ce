"""`repeats.regression`: no cell is worse than in the baseline by more than the limit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count, NonNegative, Rules
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted, listed
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.repeats.cells.grid import Look, RepeatGrid
from pytest_labgates.repeats.comparison import rules
from pytest_labgates.repeats.comparison.baseline import Baseline, load_baseline
from pytest_labgates.repeats.comparison.pairing import pair_cells
from pytest_labgates.repeats.comparison.rules import Verdict
from pytest_labgates.repeats.formats import RepeatUnit
from pytest_labgates.repeats.gates.advice import more_repeats, percent
from pytest_labgates.repeats.settings import Repeats
from pytest_labgates.repeats.statistics.moments import as_percent
from pytest_labgates.repeats.statistics.spread import within

_FIND_OR_ACCEPT = "Find the cause, or accept it with a waiver or a new baseline."


@dataclass(frozen=True, kw_only=True)
class Change:
    """One metric of one cell, then and now."""

    cell: str
    metric: str
    status: Status
    baseline_repeats: Repeats
    repeats: Repeats
    baseline_mean: float
    mean: float
    """Arithmetic where lower is better, and harmonic where higher is."""
    regression_pct: float
    """Positive where the cell got worse."""
    lower_pct: float
    upper_pct: float | None
    """Null where the repeats set no upper bound."""
    max_regression_pct: NonNegative
    max_unseen_pct: NonNegative
    trimmed: bool
    """Whether the percentages leave out the highest and lowest fifth of the repeats."""
    looks: Sequence[Look]
    """For a `command`: the repeats and the three percentages at each look, until it stopped."""


@dataclass(frozen=True, kw_only=True)
class SuiteChange:
    """The geometric mean of one metric, over the cells that did not fail by themselves."""

    metric: str
    status: Status
    cells: Count
    regression_pct: float
    """Positive where it got worse."""
    lower_pct: float
    upper_pct: float
    max_regression_pct: NonNegative


@dataclass(frozen=True, kw_only=True)
class RegressionEvidence:
    """The evidence of `repeats.regression`."""

    baseline: str
    """The report, the pattern of raw results, the command or the commit."""
    repeat_unit: RepeatUnit
    """Separate processes (a file counts as one), samples inside one, or rows of a table."""
    bound_level: Annotated[float, Rules(exclusiveMinimum=0.5, exclusiveMaximum=1)]
    cells_compared: Count
    """Here a cell counts once for each metric."""
    cells_within_limit: Count
    """Those that passed."""
    cells_new: Count
    cells_vanished: Count
    suite: Sequence[SuiteChange]
    cells: Sequence[Change]
    """At most 100, red ones before others. The artifact `cells` then has them all."""


def measure_regression(grid: RepeatGrid, subject: str) -> Measurement[RegressionEvidence]:
    """Compare each cell with the same cell in the baseline, where a report names it `subject`."""
    name, baseline = load_baseline(grid, subject)
    pairs, obstacles, new = pair_cells(grid, baseline) if baseline else ([], [], 0)
    verdicts = rules.judge(pairs, grid.level)
    changes = [_change(grid, verdict) for verdict in verdicts]
    suite = list(_suite(grid, verdicts))
    gone = {finding.where for finding in obstacles if finding.code == "vanished_cell"}
    obstacles += [f for f in grid.doubts() if f.code != "missing_cell" or f.where not in gone]
    if baseline is None or not (verdicts or obstacles):
        obstacles.append(_on_nothing_compared(grid, subject, name, baseline))
    red = sorted((v for v in verdicts if v.status.red), key=lambda verdict: -verdict.worse)
    findings = [*(_of_cell(grid, verdict) for verdict in red), *_of_suite(suite), *obstacles]
    overflow = Overflow()
    evidence = RegressionEvidence(
        baseline=name,
        repeat_unit=grid.repeat_unit,
        bound_level=grid.settings.bound_level,
        cells_compared=len(changes),
        cells_within_limit=len(changes) - len(red),
        cells_new=new,
        cells_vanished=len(gone),
        suite=suite,
        cells=overflow.cap("cells", changes, lambda c: (c.status.weight, c.regression_pct)),
    )
    return Measurement(
        _summary(grid, verdicts, baseline, new, obstacles),
        evidence,
        findings,
        {**overflow.artifacts, **grid.artifacts},
        sound=None if any(f.whole for f in obstacles) and not red else evidence.cells_within_limit,
    )


def _on_nothing_compared(
    grid: RepeatGrid, subject: str, name: str, baseline: Baseline | None
) -> Finding:
    if baseline is not None:
        message = f"has none of the metrics {listed(m.name for m in grid.metrics)}. Renew it."
        return Finding.inconclusive("nothing_compared", name, message, whole=True)
    if grid.settings.baseline_files:
        lack = "matches no file. Run the benchmark on the base commit, or correct the pattern."
    else:
        lack = f"has no repeats.cv[{subject}]. Run that gate, and keep its report as baseline."
    message = f"{lack} If the subject is new, waive `not_in_baseline` until it has a baseline."
    return Finding.inconclusive("not_in_baseline", name, message, whole=True)


def _change(grid: RepeatGrid, verdict: Verdict) -> Change:
    pair = verdict.pair
    return Change(
        cell=pair.cell,
        metric=pair.metric.name,
        status=verdict.status,
        baseline_repeats=pair.baseline_repeats,
        repeats=len(pair.values),
        baseline_mean=pair.before,
        mean=pair.after,
        regression_pct=verdict.worse,
        lower_pct=verdict.lower,
        upper_pct=verdict.upper,
        max_regression_pct=pair.metric.max_regression_pct,
        max_unseen_pct=pair.metric.max_unseen_pct,
        trimmed=verdict.is_trimmed,
        looks=grid.history.get(pair.where, ()),
    )


def _suite(grid: RepeatGrid, verdicts: Sequence[Verdict]) -> Iterator[SuiteChange]:
    """A cell that was given a looser limit is meant to be able to use it, and is left out."""
    standing = [verdict.pair for verdict in verdicts if not verdict.has_regressed]
    for metric in grid.metrics:
        limit = metric.max_regression_pct
        own = [pair for pair in standing if pair.metric.name == metric.name]
        pairs = [pair for pair in own if pair.metric.max_regression_pct <= limit]
        if len(pairs) < 2:
            continue
        estimate, margin = rules.of_suite(pairs, grid.level)
        lower = as_percent(estimate - margin)
        red = Status.FAIL if all(pair.is_alike for pair in pairs) else Status.INCONCLUSIVE
        yield SuiteChange(
            metric=metric.name,
            status=Status.PASS if within(lower, limit) else red,
            cells=len(pairs),
            regression_pct=as_percent(estimate),
            lower_pct=lower,
            upper_pct=as_percent(estimate + margin),
            max_regression_pct=limit,
        )


def _how_much(worse: float, lower: float, upper: float | None, limit: float) -> str:
    bounds = f"{percent(lower, limit)} to {percent(upper, limit)}"
    return f"worse by {percent(worse, limit)} ({bounds}), and the limit is {limit:g}%"


def _of_cell(grid: RepeatGrid, verdict: Verdict) -> Finding:
    pair, metric = verdict.pair, verdict.pair.metric
    figures = _how_much(verdict.worse, verdict.lower, verdict.upper, metric.max_regression_pct)
    middle = "its middle repeats are " if verdict.is_trimmed else ""
    claim = f"went from {pair.before:.5g} to {pair.after:.5g}: {middle}{figures}."
    if verdict.has_regressed:
        remedy = _FIND_OR_ACCEPT if pair.is_alike else "The sides differ in more than the code."
        return Finding("regressed", pair.where, f"{claim} {remedy}", verdict.status, also=pair.also)
    is_bounded = within(verdict.upper, metric.max_unseen_pct)
    message = (
        f"{claim} Its {len(pair.values):,} repeats neither show a regression nor rule out one of "
        f"{metric.max_regression_pct if is_bounded else metric.max_unseen_pct:g}%. "
        f"{more_repeats(grid, metric)}"
    )
    return Finding("regression_undecided", pair.where, message, verdict.status, also=pair.also)


def _of_suite(suite: Sequence[SuiteChange]) -> Iterator[Finding]:
    for mean in suite:
        if mean.status.red:
            figures = mean.regression_pct, mean.lower_pct, mean.upper_pct, mean.max_regression_pct
            message = (
                f"The geometric mean of {counted(mean.cells, 'cell')} is {_how_much(*figures)}. "
                f"{_FIND_OR_ACCEPT}"
            )
            yield Finding("suite_regressed", mean.metric, message, mean.status, whole=True)


def _summary(
    grid: RepeatGrid,
    verdicts: Sequence[Verdict],
    baseline: Baseline | None,
    new: int,
    obstacles: Sequence[Finding],
) -> str:
    """It also names the other red findings, since the figures alone might look green."""
    clauses = ["nothing was compared"]
    if verdicts:
        failed = sum(verdict.status is Status.FAIL for verdict in verdicts)
        undecided = sum(verdict.status is Status.INCONCLUSIVE for verdict in verdicts)
        top = max(verdicts, key=lambda verdict: (verdict.status.weight, verdict.worse))
        upper = "unbounded" if top.upper is None else f"{top.upper:+.3g}%"
        clauses = [
            f"{failed:,} of {len(verdicts):,} regressed"
            + (f", {undecided:,} undecided" if undecided else ""),
            f"worst {top.worse:+.3g}% ({top.lower:+.3g}% to {upper}) in {top.pair.where}, limit "
            f"{top.pair.metric.max_regression_pct:g}%, over {len(top.pair.values):,} "
            f"{grid.repeat_noun}",
        ]
    if new:
        clauses.append(f"{new:,} new")
    if baseline and baseline.same is None and grid.settings.same:
        clauses.append("a 0.1 report holds no `same` values")
    if obstacles:
        clauses.append(listed(dict.fromkeys(finding.code for finding in obstacles), 2))
    return "; ".join(clauses)
