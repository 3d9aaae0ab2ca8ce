"""Benchmark results repeat, and have not regressed."""

from pytest_labgates.core.declaration.family import Family, Gate
from pytest_labgates.repeats.cells.grid import RepeatGrid, open_grid
from pytest_labgates.repeats.charts import charts
from pytest_labgates.repeats.discover import HIDDEN_FOLDER, discover
from pytest_labgates.repeats.formats.interface import Benchmark, Format, Recognised, Record
from pytest_labgates.repeats.gates.complete import CompleteEvidence, check_complete
from pytest_labgates.repeats.gates.cv import CvEvidence, measure_cv
from pytest_labgates.repeats.gates.regression import RegressionEvidence, measure_regression
from pytest_labgates.repeats.settings import Settings

__all__ = [
    "Benchmark",
    "Format",
    "Recognised",
    "Record",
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
            applies=lambda settings: settings.has_baseline,
        ),
    ],
    charts=charts,
    discover=discover,
    looks_for=(
        "the results of benchmark tools, vLLM and SGLang, CSV tables of times, and numbered runs "
        "such as run1.json"
    ),
    hidden_folders=[HIDDEN_FOLDER],
)
