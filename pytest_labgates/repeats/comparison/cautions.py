"""What a comparison as a whole does not prove."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence

from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted, listed
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.comparison import rules
from pytest_labgates.repeats.comparison.baseline import Baseline
from pytest_labgates.repeats.comparison.rules import Verdict
from pytest_labgates.repeats.settings import Settings
from pytest_labgates.repeats.statistics.moments import as_percent

TOGETHER_FROM = 5
"""The fewest cells of which it is worth saying that they moved together."""
TOGETHER_SHARE = 0.9
TOGETHER_PCT = 2


def undecided(code: str, where: str, message: str) -> Finding:
    """A conclusion about the whole subject that leaves it inconclusive."""
    return Finding(code, where, message, Status.INCONCLUSIVE, whole=True)


def on_absent_baseline(name: str, subject: str, settings: Settings) -> Finding:
    if settings.baseline_files:
        lack = "matches no file. Run the benchmark on the base commit, or correct the pattern."
    else:
        lack = f"has no repeats.cv[{subject}]. Run that gate, and keep its report as baseline."
    message = f"{lack} If the subject is new, waive `not_in_baseline` until it has a baseline."
    return undecided("not_in_baseline", name, message)


def on_nothing_compared(name: str, grid: RepeatGrid, baseline: Baseline) -> Finding:
    remedy = "Mend what the other findings name, on whichever side it is."
    if baseline.cells and set(baseline.cells).isdisjoint(cell.name for cell in grid.cells):
        remedy = (
            f"Cells are matched by name: it has {baseline.cells[0]!r}, and this run "
            f"{grid.cells[0].name!r}. Name them alike on both sides, and leave out of `cell_by` "
            "any field that changes from run to run. If the cells are new, renew the baseline."
        )
    message = f"has no complete cell in common with this run. {remedy}"
    return undecided("nothing_compared", name, message)


def on_baseline(name: str, grid: RepeatGrid, baseline: Baseline) -> Iterator[Finding]:
    for metric in grid.metrics:
        if metric.name not in baseline.moments:
            message = f"has no {metric.name}, so no cell was compared on it. Renew the baseline."
            yield Finding.warning("new_metric", name, message)
    if unchecked := [path for path in grid.settings.same if path not in baseline.same]:
        message = f"does not record {listed(unchecked)}, which may differ. Renew the baseline."
        yield Finding.warning("same_unchecked", name, message)
    if baseline.noisy:
        message = (
            f"failed its own CV gate, in {counted(baseline.noisy, 'cell')}. Its noise widens "
            "the bounds, and may hide a regression. Measure it again."
        )
        yield Finding.warning("noisy_baseline", name, message)
    if baseline.repeat_unit != grid.repeat_unit:
        message = (
            f"has a {baseline.repeat_unit} for each repeat, and this run a {grid.repeat_unit}. "
            "Measure both in the same way."
        )
        yield undecided("repeat_unit_differs", name, message)


def on_verdicts(name: str, grid: RepeatGrid, verdicts: Sequence[Verdict]) -> Iterator[Finding]:
    if not any(verdict.worse.estimate for verdict in verdicts):
        message = "holds exactly these values. Were the benchmarks run again?"
        yield Finding.warning("same_as_baseline", name, message)
    elif grid.repeat_unit == "sample":
        yield Finding.warning(
            "in_process_samples",
            grid.settings.files,
            "Samples inside one process hide the noise between processes, so the bounds are too "
            "narrow. Run the benchmark several times, with {repeat} in `files`.",
        )
    yield from _on_unseen(grid.settings, verdicts)
    for metric, own in rules.by_metric(verdicts):
        yield from _on_moving_together(metric, own)


def _on_unseen(settings: Settings, verdicts: Sequence[Verdict]) -> Iterator[Finding]:
    unseen = [verdict for verdict in verdicts if verdict.is_unseen]
    if not unseen:
        return
    uppers = {
        f"{v.pair.cell} ({v.pair.metric})": rules.bounds_pct(v.worse, settings.bound_level)[1]
        for v in unseen
    }
    widest = sorted(uppers, key=uppers.__getitem__, reverse=True)
    names = listed((f"{name} up to {uppers[name]:.3g}%" for name in widest), 10)
    message = (
        f"The noise could hide a regression of over {rules.unseen_limit(settings):g}% in "
        f"{len(unseen):,} of {counted(len(verdicts), 'cell')}: {names}. "
        "Add repeats to those cells, or lower their noise."
    )
    if unseen[0].status.red:
        yield undecided("too_noisy", settings.files, message)
    else:
        yield Finding.warning("unseen_regression", settings.files, message)


def _on_moving_together(metric: str, verdicts: Sequence[Verdict]) -> Iterator[Finding]:
    moves = [verdict.worse.estimate for verdict in verdicts]
    median = statistics.median(moves)
    alike = sum(move * median > 0 for move in moves)
    is_large = abs(as_percent(median)) >= TOGETHER_PCT
    if len(moves) >= TOGETHER_FROM and alike >= TOGETHER_SHARE * len(moves) and is_large:
        message = (
            f"{alike:,} of {len(moves):,} cells got {'worse' if median > 0 else 'better'} "
            f"together, by a median of {abs(as_percent(median)):.3g}%. Unless they share the "
            "changed code, the machine may have changed: run both sides in turn on one machine."
        )
        yield Finding.warning("moved_together", metric, message)
