"""Benchmark results repeat, and have not regressed."""

from typing import Any

import pytest

from pytest_labgates import Measurement
from pytest_labgates.config import Subject
from pytest_labgates.repeats import RepeatGrid, check_complete, measure_cv, measure_regression


@pytest.mark.gate("repeats.complete")
def test_every_cell_has_its_repeats(repeat_grid: RepeatGrid) -> Measurement[Any]:
    """Every cell has `min_repeats` valid repeats of the same run, and none is a copy."""
    return check_complete(repeat_grid)


@pytest.mark.gate("repeats.cv")
def test_repeats_agree(repeat_grid: RepeatGrid) -> Measurement[Any]:
    """In every cell the CV of each metric, or its upper bound, is within `max_cv_pct`."""
    return measure_cv(repeat_grid)


@pytest.mark.gate("repeats.regression")
def test_no_cell_regressed(repeat_grid: RepeatGrid, subject: Subject) -> Measurement[Any]:
    """Every cell of the baseline is still there, is not shown to be worse than its limit, and
    is shown to be within `max_unseen_pct`."""
    return measure_regression(repeat_grid, subject.name)
