"""`repeats.regression`: no cell is worse than in the baseline by more than the limit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count, NonNegative, Rules
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted, listed
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.comparison import cautions, pairing, rules
from pytest_labgates.repeats.comparison.baseline import Baseline
from pytest_labgates.repeats.comparison.rules import Verdict
from pytest_labgates.repeats.comparison.sources import load_baseline
from pytest_labgates.repeats.formats.interface import RepeatUnit
from pytest_labgates.repeats.gates.advice import percent
from pytest_labgates.repeats.settings import Settings
from pytest_labgates.repeats.statistics.moments import as_percent
from pytest_labgates.repeats.statistics.spread import within

Repeats = Annotated[int, Rules(minimum=2)]

_SHOWN_IN_SUMMARY = ("regressed", "regression_undecided")
_FIND_OR_ACCEPT = "Find the cause, or accept it with a waiver or a new baseline."


@dataclass(frozen=True, kw_only=True)
class Change:
    """One metric of one cell, then and now."""

    cell: str
    metric: str
    status: Status
    baseline_repeats: Repeats
    repeats: Repeats
    baseline_geometric_mean: float
    geometric_mean: float
    regression_pct: float
    """Positive where the cell got worse."""
    lower_pct: float
    upper_pct: float
    trimmed: bool = False
    """Whether these figures leave out the highest and lowest fifth of the repeats."""
    repeats_to_decide: Repeats | None = None
    """For a cell that the noise leaves open: about how many repeats in all would settle it."""


@dataclass(frozen=True, kw_only=True)
class SuiteChange:
    """The geometric mean of one metric over all cells, against that of the baseline."""

    metric: str
    status: Status
    cells: Count
    regression_pct: float
    """Positive where it got worse."""
    lower_pct: float
    upper_pct: float


@dataclass(frozen=True, kw_only=True)
class RegressionEvidence:
    """The evidence of `repeats.regression`."""

    baseline: str
    """The report, or the pattern of raw results."""
    rule: Literal["proof", "detect"] = "proof"
    repeat_unit: RepeatUnit
    """Separate processes (a file counts as one), samples inside one, or rows of a table."""
    bound_level: Annotated[float, Rules(exclusiveMinimum=0.5, exclusiveMaximum=1)]
    max_regression_pct: NonNegative
    max_unseen_pct: NonNegative | None = None
    """Null under `proof`."""
    cells_compared: Count
    """Here a cell counts once for each metric."""
    cells_within_limit: Count
    """Those that passed: under `proof` proven within the limit, under `detect` not shown over."""
    cells_unseen: Count = 0
    """Those not shown to be worse whose upper bound is over `max_unseen_pct`."""
    cells_new: Count
    cells_vanished: Count
    suite: Sequence[SuiteChange] = ()
    """Under `detect`, one for each metric."""
    cells: Sequence[Change]
    """At most 100, red ones before others. The artifact `cells` then has them all."""


def measure_regression(grid: RepeatGrid, subject: str) -> Measurement[RegressionEvidence]:
    """Compare each cell with the same cell in the baseline, where a report names it `subject`."""
    name, baseline = load_baseline(grid, subject)
    vanished = [] if baseline is None else pairing.vanished(grid, baseline)
    settings = grid.settings
    verdicts: list[Verdict] = []
    if baseline is None:
        obstacles = [cautions.on_absent_baseline(name, subject, settings)]
    else:
        verdicts, obstacles = _compare(name, grid, baseline)
    changes = [_change(verdict, settings) for verdict in verdicts]
    suite = list(_suite(verdicts, settings))
    gone = "is in the baseline and in no file now. Run it, or renew the baseline."
    findings = [
        *grid.errors,
        *_of_cells(changes, settings),
        *_of_suite(suite, changes, settings),
        *(Finding("vanished_cell", cell, gone) for cell in vanished),
        *obstacles,
    ]
    overflow = Overflow()
    evidence = RegressionEvidence(
        baseline=name,
        rule=settings.regression,
        repeat_unit=grid.repeat_unit,
        bound_level=settings.bound_level,
        max_regression_pct=settings.max_regression_pct,
        max_unseen_pct=rules.unseen_limit(settings) if settings.regression == "detect" else None,
        cells_compared=len(changes),
        cells_within_limit=sum(change.status is Status.PASS for change in changes),
        cells_unseen=sum(verdict.is_unseen for verdict in verdicts),
        cells_new=len({c.name for c in grid.cells} - set(baseline.cells)) if baseline else 0,
        cells_vanished=len(vanished),
        suite=suite,
        cells=overflow.cap("cells", changes, lambda c: (c.status.weight, c.regression_pct)),
    )
    return Measurement(
        _summary(evidence, changes, findings),
        evidence,
        findings,
        overflow.artifacts,
        sound=evidence.cells_within_limit or None,
    )


def _compare(
    name: str, grid: RepeatGrid, baseline: Baseline
) -> tuple[list[Verdict], list[Finding]]:
    """The verdicts, and the findings on all that limits them."""
    pairs, findings = pairing.pair_cells(grid, baseline)
    findings += [*baseline.errors, *cautions.on_baseline(name, grid, baseline)]
    verdicts = rules.judge(pairs, grid.settings)
    if verdicts:
        findings += cautions.on_verdicts(name, grid, verdicts)
    elif not any(f.code in ("baseline_differs", "repeat_unit_differs") for f in findings):
        findings.append(cautions.on_nothing_compared(name, grid, baseline))
    return verdicts, findings


def _change(verdict: Verdict, settings: Settings) -> Change:
    pair = verdict.pair
    before, after = pair.before, pair.after
    if verdict.is_trimmed and pair.trimmed:
        before, after = pair.trimmed
    lower, upper = rules.bounds_pct(verdict.worse, settings.bound_level)
    is_open = verdict.is_unseen or verdict.status is Status.INCONCLUSIVE
    return Change(
        cell=pair.cell,
        metric=pair.metric,
        status=verdict.status,
        baseline_repeats=pair.before.repeats,
        repeats=pair.after.repeats,
        baseline_geometric_mean=math.exp(before.mean) / pair.unit_scale,
        geometric_mean=math.exp(after.mean) / pair.unit_scale,
        regression_pct=as_percent(verdict.worse.estimate),
        lower_pct=lower,
        upper_pct=upper,
        trimmed=verdict.is_trimmed,
        repeats_to_decide=rules.repeats_to_decide(verdict, settings) if is_open else None,
    )


def _suite(verdicts: Sequence[Verdict], settings: Settings) -> Iterator[SuiteChange]:
    if settings.regression != "detect":
        return
    for metric, own in rules.by_metric(verdicts):
        estimate, margin = rules.of_suite([v.pair for v in own], settings.bound_level)
        lower = as_percent(estimate - margin)
        yield SuiteChange(
            metric=metric,
            status=Status.PASS if within(lower, settings.max_regression_pct) else Status.FAIL,
            cells=len(own),
            regression_pct=as_percent(estimate),
            lower_pct=lower,
            upper_pct=as_percent(estimate + margin),
        )


def _how_much(change: Change | SuiteChange, settings: Settings) -> str:
    limit = settings.max_regression_pct
    return (
        f"worse by {percent(change.regression_pct, limit)}, from {percent(change.lower_pct, limit)}"
        f" to {percent(change.upper_pct, limit)} (each bound at {100 * settings.bound_level:g}% "
        f"confidence), and the limit is {limit:g}%."
    )


def _of_cells(changes: Sequence[Change], settings: Settings) -> Iterator[Finding]:
    """Worst first. Under `detect`, the cells that are left open share one finding elsewhere."""
    red = [change for change in changes if change.status.red]
    for change in sorted(red, key=lambda change: -change.regression_pct):
        where = f"{change.cell} ({change.metric})"
        claim = (
            f"went from {change.baseline_geometric_mean:.5g} to {change.geometric_mean:.5g}"
            f"{' in its middle repeats' if change.trimmed else ''}: {_how_much(change, settings)}"
        )
        if change.status is Status.FAIL:
            yield Finding("regressed", where, f"{claim} {_FIND_OR_ACCEPT}")
        elif settings.regression == "proof":
            remedy = (
                f"Add repeats or lower the noise: it has {change.repeats:,} repeats now, and "
                f"{change.baseline_repeats:,} in the baseline. For a pull request, consider "
                "`regression: detect`."
            )
            yield Finding.inconclusive("regression_undecided", where, f"{claim} {remedy}")


def _of_suite(
    suite: Sequence[SuiteChange], changes: Sequence[Change], settings: Settings
) -> Iterator[Finding]:
    for mean in suite:
        own = [change for change in changes if change.metric == mean.metric]
        every_cell_failed = all(change.status is Status.FAIL for change in own)
        if mean.status.red and not every_cell_failed:
            message = (
                f"The geometric mean of {counted(mean.cells, 'cell')} is "
                f"{_how_much(mean, settings)} {_FIND_OR_ACCEPT}"
            )
            yield Finding("suite_regressed", mean.metric, message, whole=True)


def _summary(
    evidence: RegressionEvidence, changes: Sequence[Change], findings: Sequence[Finding]
) -> str:
    """Names any other red finding, since the figures alone might look green."""
    others = [f.code for f in findings if f.status.red and f.code not in _SHOWN_IN_SUMMARY]
    also = f"; {listed(dict.fromkeys(others), 2)}" if others else ""
    if not changes:
        return f"nothing was compared{also}"
    limit, total = evidence.max_regression_pct, len(changes)
    if evidence.max_unseen_pct is None:
        tally = f"{evidence.cells_within_limit:,} of {total:,} within {limit:g}% of the baseline"
    else:
        failed = sum(change.status is Status.FAIL for change in changes)
        proven = sum(within(change.upper_pct, evidence.max_unseen_pct) for change in changes)
        tally = (
            f"{failed:,} of {total:,} regressed by over {limit:g}%, and {proven:,} proven within "
            f"{evidence.max_unseen_pct:g}%"
        )
    top = max(changes, key=lambda change: change.regression_pct)
    return (
        f"{tally}; worst regression {top.regression_pct:+.3g}% ({top.lower_pct:+.3g}% to "
        f"{top.upper_pct:+.3g}%) in {top.cell} ({top.metric}){also}"
    )
