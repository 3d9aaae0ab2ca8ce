"""Load a subject's baseline: from a stored report, or from raw results."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.cells.grid import RepeatGrid, open_grid
from pytest_labgates.repeats.cells.result_files import UnknownFieldError, find_files
from pytest_labgates.repeats.comparison.baseline import Baseline, read_baseline
from pytest_labgates.repeats.gates.cv import measure_cv
from pytest_labgates.repeats.settings import Settings


def load_baseline(grid: RepeatGrid, subject: str) -> tuple[str, Baseline | None]:
    """Its name, and the baseline unless it lacks this subject."""
    settings = grid.settings
    if settings.baseline_files:
        return settings.baseline_files, _of_raw_results(grid, settings.baseline_files)
    if settings.baseline is None:
        message = "has no baseline. Set `baseline` or `baseline_files`."
        raise InputError("bad_setting", subject, message)
    file = grid.lab.file(settings.baseline)
    return file.name, read_baseline(file, subject)


def _of_raw_results(now: RepeatGrid, pattern: str) -> Baseline | None:
    if not now.lab.find(pattern):
        return None
    _refuse_shared_files(now, pattern)
    # A cell of `grid` that the baseline lacks is a new one, and no fault of the baseline.
    settings = dataclasses.replace(now.settings, files=pattern, baseline_files=None, grid={})
    grid = _open_with_its_metrics(now, settings)
    evidence = measure_cv(grid).evidence
    return Baseline(
        repeat_unit=grid.repeat_unit,
        moments=evidence.log_moments,
        trimmed=evidence.trimmed_log_moments,
        same=evidence.same_values,
        unstable=evidence.cells_total - evidence.cells_stable,
        errors=grid.errors,
        faults={cell.name: cell.all_faults[0] for cell in grid.cells if cell.all_faults},
    )


def _open_with_its_metrics(now: RepeatGrid, settings: Settings) -> RepeatGrid:
    """A metric that only the newer results have is left out, as it is from an older report."""
    try:
        return open_grid(now.lab, settings)
    except UnknownFieldError as error:
        metrics = settings.metrics
        if not isinstance(metrics, Mapping) or error.path not in metrics or len(metrics) == 1:
            raise
        others = {name: own for name, own in metrics.items() if name != error.path}
        return _open_with_its_metrics(now, dataclasses.replace(settings, metrics=others))


def _refuse_shared_files(now: RepeatGrid, pattern: str) -> None:
    ours = {match.path.resolve() for match in find_files(now.lab, now.settings.files)}
    for match in find_files(now.lab, pattern):
        if match.path.resolve() in ours:
            message = "is on both sides, so it would be compared with itself. Correct the patterns."
            raise InputError("bad_setting", now.lab.name(match.path), message)
