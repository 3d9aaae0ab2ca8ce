"""Benchmark results repeat, and have not regressed."""

import pytest

from pytest_labgates.config import Subject
from pytest_labgates.plugin.fixtures import Record
from pytest_labgates.repeats import RepeatGrid, check_complete, measure_cv, measure_regression


@pytest.mark.gate("repeats.complete")
def test_every_cell_has_its_repeats(repeat_grid: RepeatGrid, record: Record) -> None:
    """Every cell has `min_repeats` valid repeats of the same run, and none is a copy."""
    counted = record(check_complete(repeat_grid))
    assert counted.cells_complete == counted.cells_total


@pytest.mark.gate("repeats.cv")
def test_repeats_agree(repeat_grid: RepeatGrid, record: Record) -> None:
    """In every cell the CV of each metric, or its upper bound, is within `max_cv_pct`."""
    spread = record(measure_cv(repeat_grid))
    assert spread.cells_stable == spread.cells_total


@pytest.mark.gate("repeats.regression")
def test_no_cell_regressed(repeat_grid: RepeatGrid, subject: Subject, record: Record) -> None:
    """Every cell of the baseline is still there, and passes the subject's `regression` rule."""
    change = record(measure_regression(repeat_grid, subject.name))
    assert change.cells_vanished == 0
    assert change.cells_within_limit == change.cells_compared > 0
