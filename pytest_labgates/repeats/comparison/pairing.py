"""Match this run's cells with the baseline's, and say what keeps any from being compared."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import clipped, listed
from pytest_labgates.repeats import statistics as stats
from pytest_labgates.repeats.cells import copies
from pytest_labgates.repeats.cells.cell import Cell, Identity
from pytest_labgates.repeats.cells.grid import COMMAND_FAILED, RepeatGrid
from pytest_labgates.repeats.comparison.baseline import Baseline, kept_value, sign_of
from pytest_labgates.repeats.comparison.rules import Pair
from pytest_labgates.repeats.formats.fields.guessing import is_count
from pytest_labgates.repeats.formats.fields.serving import lost_requests
from pytest_labgates.repeats.formats.values import cell_name, scale_of
from pytest_labgates.repeats.settings import Metric
from pytest_labgates.repeats.statistics import LogMoments

SIZE_TOLERANCE = 0.05
"""How far the mean sizes of the same work may differ."""


def pair_cells(grid: RepeatGrid, baseline: Baseline) -> tuple[list[Pair], list[Finding], int]:
    """The pairs, what is wrong between the sides, and how many metrics of cells are new.

    Cells are compared in spite of their faults, so that no waiver hides a regression.
    """
    measured = [cell for cell in grid.cells if cell.runs]
    counterparts, ambiguous = _counterparts(measured, baseline)
    pairs: list[Pair] = []
    findings = [*baseline.gaps, *ambiguous, *_on_whole(grid, baseline)]
    new = 0
    for cell in measured:
        old = counterparts.get(cell.name)
        known = [metric for metric in grid.metrics if old and metric.name in baseline.log_moments]
        new += len(grid.metrics) - len(known)
        if old is None:
            continue
        differences = list(_differences(grid, cell, old, baseline))
        findings += [*differences, *_weaknesses(cell, old, known, baseline)]
        pairs += filter(None, (_pair(grid, cell, old, m, baseline, not differences) for m in known))
    if not grid.settings.command:
        findings += _copies(pairs)
    return pairs, [*findings, *_vanished(grid, baseline, counterparts)], new


def _counterparts(
    cells: Sequence[Cell], baseline: Baseline
) -> tuple[dict[str, str], list[Finding]]:
    """The baseline's name for each cell that did the same work there."""
    names = set(baseline.cells)
    namesakes = collections.defaultdict(list)
    for name, identity in baseline.identities.items():
        namesakes[identity.base].append(name)
    choices = {}
    for cell in cells:
        alike = [
            name
            for name in namesakes[cell.identity.base]
            if not _other_work(baseline.identities[name], cell.identity)
        ]
        # A cell with no work has no entry, nor has any cell in a report before 0.3.
        bare = [n for n in (cell.name, cell.identity.base) if n in names]
        bare = [name for name in bare[:1] if name not in baseline.identities]
        choices[cell.name] = bare + alike
    wanted = collections.Counter(name for own in choices.values() for name in own)
    counterparts, ambiguous = {}, []
    for cell in cells:
        own = choices[cell.name]
        if len(own) == 1 and wanted[own[0]] == 1:
            counterparts[cell.name] = own[0]
        elif cell.name in own:
            counterparts[cell.name] = cell.name
        if cell.name in counterparts and (len(own) > 1 or wanted[own[0]] > 1):
            message = "has a twin that only its position tells apart. Give each a name of its own."
            group = cell.identity.base
            ambiguous.append(
                Finding.inconclusive("ambiguous_cell", cell.name, message, group=group)
            )
    return counterparts, ambiguous


def _other_work(then: Identity, now: Identity) -> list[str]:
    """What differs, of all that both sides record."""
    exact = [
        f"{key} is {clipped(value)} now and {clipped(then.work[key])} there"
        for key, value in now.work.items()
        if then.work.get(key, value) != value
    ]
    sizes = [
        f"{key} is {size:.4g} now and {then.sizes[key]:.4g} there"
        for key, size in now.sizes.items()
        if not math.isclose(then.sizes.get(key, size), size, rel_tol=SIZE_TOLERANCE)
    ]
    return exact + sizes


def _vanished(
    grid: RepeatGrid, baseline: Baseline, counterparts: Mapping[str, str]
) -> Iterator[Finding]:
    # A command that failed says why its cells are gone. Their names start with its fields.
    failed = {fault.where for fault in grid.faults() if fault.code == COMMAND_FAILED}
    starts = tuple("" if where == cell_name({}) else f"{where} " for where in failed)
    found = set(counterparts.values())
    unpaired = {c.identity.base: c.identity for c in grid.cells if c.name not in counterparts}
    for name in baseline.cells:
        if name in found or f"{name} ".startswith(starts):
            continue
        then = baseline.identity(name)
        message = "is in the baseline and in no file now. Run it, or renew the baseline."
        if other := _other_work(then, unpaired.get(then.base, then)):
            message = (
                f"is in the baseline, and this run did other work: {listed(other, 3)}. Run the "
                "same work, or list the field in `may_differ` (--may-differ)."
            )
        yield Finding("vanished_cell", name, message)


def _pair(
    grid: RepeatGrid, cell: Cell, old: str, metric: Metric, baseline: Baseline, is_alike: bool
) -> Pair | None:
    assert metric.better is not None
    series, sign = cell.series[metric.name], sign_of(metric.better)
    zeros = baseline.zeros(old, metric.name)
    before = (
        LogMoments(zeros, -math.inf, 0) if zeros else baseline.mean(old, metric.name, metric.better)
    )
    if before is None or len(series.values) < grid.settings.min_repeats:
        return None
    # Where only one side states its unit, the other is taken to have the same.
    old_unit = baseline.units.get(metric.name)
    scale = scale_of(series.unit or old_unit) if old_unit else 1.0
    after = LogMoments(len(series.values), -math.inf, 0)
    if not series.is_empty:
        after = stats.mean_moments(series.values, scale, sign)
    old_values = baseline.values.get((old, metric.name), ())
    if zeros or series.is_empty:
        mean, middle = stats.beside_zero(before, after, sign), None
    elif grid.settings.is_paired and len(old_values) == len(series.values):
        mean, middle = stats.paired(old_values, series.values, after.mean - before.mean, sign)
    else:
        mean = stats.unpaired(before, after, sign)
        middles = baseline.trimmed_log_moments.get(metric.name, {}).get(old)
        own = stats.trimmed_log_moments(series.values, scale)
        middle = stats.unpaired(middles, own, sign) if middles and own else None
    return Pair(
        cell=cell.name,
        also=cell.also(metric.name),
        values=series.values,
        metric=grid.settings.in_cell(metric, cell.name),
        before=math.exp(before.mean) / scale,
        after=math.exp(after.mean) / scale,
        baseline_repeats=before.repeats,
        old_values=old_values,
        mean=mean,
        middle=middle,
        is_alike=is_alike,
        looks=grid.history.get(series.where, ()),
        is_run=bool(grid.settings.command),
    )


def _on_whole(grid: RepeatGrid, baseline: Baseline) -> Iterator[Finding]:
    where = "the baseline"
    unchecked = [path for path in grid.settings.same if path not in baseline.same_values]
    if unchecked and baseline.records_same and not baseline.gaps:
        message = f"does not record {listed(unchecked)}, which may differ. Renew it."
        yield Finding.inconclusive("same_unchecked", where, message, whole=True)
    if {baseline.repeat_unit, grid.repeat_unit} == {"process", "sample"}:
        message = (
            f"has a {baseline.repeat_unit} for each repeat, and this run a {grid.repeat_unit}. "
            "Measure both in the same way."
        )
        yield Finding.inconclusive("repeat_unit_differs", where, message, whole=True)


def _weaknesses(
    cell: Cell, old: str, metrics: Sequence[Metric], baseline: Baseline
) -> Iterator[Finding]:
    for metric in metrics:
        series, zeros = cell.series[metric.name], baseline.zeros(old, metric.name)
        had_some = baseline.log_moments[metric.name].get(old)
        if series.is_empty and not series.values and (had_some or zeros):
            message = "is in the baseline and in no repeat now. Record it, or renew the baseline."
            yield Finding("vanished_cell", series.where, message)
        elif series.is_empty and had_some and not is_count(metric.name):
            message = "has fallen to 0 in every repeat. Mend the timer, or renew the baseline."
            yield Finding.inconclusive("invalid_value", series.where, message)
        elif not had_some and zeros is None:
            message = "was not complete in the baseline. Renew the baseline."
            if fault := baseline.faults.get(old):
                message = f"is not complete in the baseline: {fault.where} {fault.message}"
            yield Finding.inconclusive("weak_baseline", series.where, message, group=cell.name)


def _differences(grid: RepeatGrid, cell: Cell, old: str, baseline: Baseline) -> Iterator[Finding]:
    for path, value in cell.same.items():
        then = baseline.same_value(old, path)
        if then is not None and then != kept_value(value):
            is_own = path in grid.settings.same
            accept = "take it out of `same`" if is_own else "list it in `may_differ` (--may-differ)"
            message = (
                f"is {clipped(kept_value(value))} now and {clipped(then)} in the baseline. "
                f"Measure both alike, or {accept} if it is meant to change."
            )
            where = f"{cell.name} ({path})"
            yield Finding.inconclusive("baseline_differs", where, message, group=path)
    before, now = baseline.identity(old).completed, cell.identity.completed
    allowed = grid.settings.max_failed_requests_pct
    if before and now and lost_requests(abs(before - now), min(before, now), allowed):
        message = (
            f"completed {now:,.0f} requests now and {before:,.0f} in the baseline. "
            "Figures cover only those that succeed: mend the run that lost some."
        )
        status = Status.FAIL if now < before else Status.INCONCLUSIVE
        yield Finding("failed_run", cell.name, message, status)


def _copies(pairs: Sequence[Pair]) -> Iterator[Finding]:
    """The cells that were not measured again, in all of their repeats or in some."""
    firsts: dict[str, tuple[Sequence[float], Sequence[float]]] = {}
    for pair in pairs:
        if pair.old_values:
            firsts.setdefault(pair.cell, (pair.old_values, pair.values))
    message = "has values that are the baseline's, digit for digit. Run the benchmark again."
    for name in itertools.compress(firsts, copies.across_sides(list(firsts.values()))):
        yield Finding.inconclusive("same_as_baseline", name, message, group="the baseline")
