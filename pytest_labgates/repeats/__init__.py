"""Benchmark results repeat, and have not regressed."""

from pytest_labgates.core.declaration.family import Family, Gate
from pytest_labgates.repeats.charts import charts
from pytest_labgates.repeats.complete import CompleteEvidence, check_complete
from pytest_labgates.repeats.cv import CvEvidence, measure_cv
from pytest_labgates.repeats.discover import discover
from pytest_labgates.repeats.grid import RepeatGrid, open_grid
from pytest_labgates.repeats.regression import RegressionEvidence, measure_regression
from pytest_labgates.repeats.settings import Settings

__all__ = [
    "RepeatGrid",
    "Settings",
    "check_complete",
    "measure_cv",
    "measure_regression",
    "open_grid",
]

FAMILY = Family(
    settings=Settings,
    fixture="repeat_grid",
    open=open_grid,
    gates=[
        Gate("repeats.complete", CompleteEvidence),
        Gate("repeats.cv", CvEvidence),
        Gate(
            "repeats.regression",
            RegressionEvidence,
            applies=lambda settings: settings.baseline is not None,
        ),
    ],
    opens_once=True,
    charts=charts,
    discover=discover,
)
