"""What a comparison as a whole does not prove."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import counted, listed
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.comparison import rules
from pytest_labgates.repeats.comparison.baseline import Baseline
from pytest_labgates.repeats.comparison.rules import Verdict
from pytest_labgates.repeats.settings import Settings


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
    if unchecked := [path for path in grid.settings.same if path not in baseline.same]:
        message = f"does not record {listed(unchecked)}, which may differ. Renew the baseline."
        yield undecided("same_unchecked", name, message)
    if baseline.repeat_unit != grid.repeat_unit:
        message = (
            f"has a {baseline.repeat_unit} for each repeat, and this run a {grid.repeat_unit}. "
            "Measure both in the same way."
        )
        yield undecided("repeat_unit_differs", name, message)


def on_verdicts(name: str, grid: RepeatGrid, verdicts: Sequence[Verdict]) -> Iterator[Finding]:
    if not any(verdict.worse.estimate for verdict in verdicts):
        message = "holds exactly these values. Were the benchmarks run again?"
        yield undecided("same_as_baseline", name, message)
    yield from _on_unseen(grid.settings, verdicts)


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
