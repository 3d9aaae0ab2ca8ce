"""Benchmark results repeat, and have not regressed."""

import dataclasses

from pytest_labgates.core.declaration.family import Family, Gate
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats.cells.grid import RepeatGrid, check_limits, no_collection, read_grid
from pytest_labgates.repeats.cells.result_files import find_files
from pytest_labgates.repeats.charts import charts
from pytest_labgates.repeats.discover import HIDDEN_FOLDER, discover
from pytest_labgates.repeats.formats import Benchmark, Format, Recognised, Record
from pytest_labgates.repeats.gates.complete import CompleteEvidence, check_complete
from pytest_labgates.repeats.gates.cv import CvEvidence, measure_cv
from pytest_labgates.repeats.gates.regression import RegressionEvidence, measure_regression
from pytest_labgates.repeats.runner.rounds import run_grid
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


def open_grid(lab: Lab, settings: Settings) -> RepeatGrid:
    """The subject's results, sorted into cells: read, or run, once for all of its gates."""
    with no_collection():
        grid = lab.once("repeats", lambda: _grid_or_error(lab, settings))
    if isinstance(grid, InputError):
        raise grid
    return dataclasses.replace(grid, lab=lab)


def _grid_or_error(lab: Lab, settings: Settings) -> RepeatGrid | InputError:
    """The grid in a form that pickles, or the error, so that no command runs again for it."""
    try:
        if settings.command:
            grid = run_grid(lab, settings)
        else:
            grid = read_grid(lab, settings, find_files(lab, settings.files, settings.reader))
        check_limits(grid)
    except InputError as error:
        return error
    return dataclasses.replace(grid, lab=Lab(lab.root))


def _runs_a_command(settings: Settings) -> bool:
    return bool(settings.command)


FAMILY = Family(
    settings=Settings,
    fixture="repeat_grid",
    open=open_grid,
    gates=[
        Gate("repeats.complete", CompleteEvidence, alone=_runs_a_command),
        Gate("repeats.cv", CvEvidence, alone=_runs_a_command),
        Gate(
            "repeats.regression",
            RegressionEvidence,
            applies=lambda settings: settings.has_baseline,
            alone=_runs_a_command,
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
