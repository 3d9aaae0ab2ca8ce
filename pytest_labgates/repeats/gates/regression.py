"""`repeats.regression`: no cell is worse than in the baseline by more than the limit."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count, Rules
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted, listed
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.comparison import rules
from pytest_labgates.repeats.comparison.baseline import Baseline, load_baseline
from pytest_labgates.repeats.comparison.pairing import pair_cells
from pytest_labgates.repeats.comparison.rules import Change, Estimate, Pair
from pytest_labgates.repeats.formats import RepeatUnit
from pytest_labgates.repeats.gates.cv import more_repeats, percent
from pytest_labgates.repeats.statistics import as_percent, within

_FIND_OR_ACCEPT = "Find the cause, or accept it with a waiver or a new baseline."


@dataclass(frozen=True, kw_only=True)
class SuiteChange(Estimate):
    """The geometric mean of one metric, over the cells that did not fail by themselves."""

    cells: Count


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
    judged = list(zip(pairs, rules.judge(pairs, grid.level), strict=True))
    suite = list(_suite(grid, [pair for pair, own in judged if own.status is not Status.FAIL]))
    changes = [_beside_machine(pair, change) for pair, change in judged]
    gone = {finding.where for finding in obstacles if finding.code == "vanished_cell"}
    obstacles += [f for f in grid.doubts() if f.code != "missing_cell" or f.where not in gone]
    if baseline is None or not (changes or obstacles):
        obstacles.append(_on_nothing_compared(grid, subject, name, baseline))
    red = [(pair, change) for pair, change in judged if change.status.red]
    red.sort(key=lambda one: -one[1].regression_pct)
    findings = [*(_of_cell(grid, *one) for one in red), *_of_suite(suite), *obstacles]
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
        _summary(grid, changes, baseline, new, obstacles),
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


def _beside_machine(pair: Pair, change: Change) -> Change:
    """Another machine or build may be what made it slower."""
    is_open = change.status is Status.FAIL and not pair.is_alike
    return dataclasses.replace(change, status=Status.INCONCLUSIVE) if is_open else change


def _suite(grid: RepeatGrid, standing: Sequence[Pair]) -> Iterator[SuiteChange]:
    """Left out are a cell that is meant to use a looser limit, and one that is 0 on a side."""
    for metric in grid.metrics:
        limit = metric.max_regression_pct
        own = [p for p in standing if p.metric.name == metric.name and p.before and p.after]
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


def _how_much(worse: Estimate) -> str:
    limit = worse.max_regression_pct
    bounds = f"{percent(worse.lower_pct, limit)} to {percent(worse.upper_pct, limit)}"
    return (
        f"worse by {percent(worse.regression_pct, limit)} ({bounds}), and the limit is {limit:g}%"
    )


def _of_cell(grid: RepeatGrid, pair: Pair, change: Change) -> Finding:
    if change.status is Status.FAIL:
        code = "regressed"
        remedy = _FIND_OR_ACCEPT if pair.is_alike else "The sides differ in more than the code."
    else:
        code, unseen = "regression_undecided", change.max_unseen_pct
        hidden = change.max_regression_pct if within(change.upper_pct, unseen) else unseen
        remedy = (
            f"Its {change.repeats:,} repeats neither show a regression nor rule out one of "
            f"{hidden:g}%. {more_repeats(grid, pair.metric)}"
        )
    middle = "its middle repeats are " if change.trimmed else ""
    message = f"went from {pair.before:.5g} to {pair.after:.5g}: {middle}{_how_much(change)}."
    status = _beside_machine(pair, change).status
    return Finding(code, pair.where, f"{message} {remedy}", status, also=pair.also)


def _of_suite(suite: Sequence[SuiteChange]) -> Iterator[Finding]:
    for mean in suite:
        if mean.status.red:
            claim = f"The geometric mean of {counted(mean.cells, 'cell')} is {_how_much(mean)}."
            message = f"{claim} {_FIND_OR_ACCEPT}"
            yield Finding("suite_regressed", mean.metric, message, mean.status, whole=True)


def _summary(
    grid: RepeatGrid,
    changes: Sequence[Change],
    baseline: Baseline | None,
    new: int,
    obstacles: Sequence[Finding],
) -> str:
    """It also names the other red findings, since the figures alone might look green."""
    clauses = ["nothing was compared"]
    if changes:
        failed = sum(change.status is Status.FAIL for change in changes)
        undecided = sum(change.status is Status.INCONCLUSIVE for change in changes)
        top = max(changes, key=lambda change: (change.status.weight, change.regression_pct))
        upper = "unbounded" if top.upper_pct is None else f"{top.upper_pct:+.3g}%"
        clauses = [
            f"{failed:,} of {len(changes):,} regressed"
            + (f", {undecided:,} undecided" if undecided else ""),
            f"worst {top.regression_pct:+.3g}% ({top.lower_pct:+.3g}% to {upper}) in {top.cell} "
            f"({top.metric}), limit {top.max_regression_pct:g}%, over {top.repeats:,} "
            f"{grid.repeat_noun}",
        ]
    if new:
        clauses.append(f"{new:,} new")
    if baseline and not baseline.records_same and grid.settings.same:
        clauses.append("a 0.1 report holds no `same` values")
    if obstacles:
        clauses.append(listed(dict.fromkeys(finding.code for finding in obstacles), 2))
    return "; ".join(clauses)
