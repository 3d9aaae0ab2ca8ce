"""A `tp` × `batch` grid with components, in the format `frontier-decode-batch-grid.v1`."""

from __future__ import annotations

import re
import statistics
from collections.abc import Set
from typing import Any

from pytest_labgates.repeats.cells.cell import Cell
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.formats.labels import DECODE_AXES
from pytest_labgates.repeats.statistics.spread import population_cv

FORMAT = "frontier-decode-batch-grid.v1"


def decode_grid(grid: RepeatGrid, all_stable: bool, red_cells: Set[str]) -> dict[str, Any] | None:
    """None for any other subject. No file says what the workload was, so this does not either."""
    if not grid.settings.components or not all(map(_is_on_axes, grid.cells)):
        return None
    metric, confidence = grid.metrics[0], grid.settings.confidence
    figure = f"{100 * confidence:g}% upper bound on the CV" if confidence else "population CV"
    cells = [_cell(cell, metric.name, cell.name not in red_cells) for cell in grid.cells]
    return {
        "schema": FORMAT,
        "contract": {
            "timing": metric.name,
            "repeat_aggregation": "median of all repeats",
            "stability_gate": f"{figure} <= {metric.max_cv_pct:g}%",
        },
        "all_cells_stable": all_stable,
        "cells": sorted(cells, key=lambda cell: (cell["tp"], cell["batch"])),
    }


def _is_on_axes(cell: Cell) -> bool:
    whole = all(re.fullmatch(r"[0-9]{1,9}", value) for value in cell.fields.values())
    return whole and cell.fields.keys() == set(DECODE_AXES)


def _cell(cell: Cell, metric: str, stable: bool) -> dict[str, Any]:
    series = cell.series[metric]
    repeats = [
        {
            "repeat": place if run.number is None else run.number,
            "source": run.source,
            "execute_mean_ms": value,
            "component_rank_mean_ms": run.components,
        }
        for place, (run, value) in enumerate(zip(series.runs, series.values, strict=True), 1)
    ]
    return {axis: int(cell.fields[axis]) for axis in DECODE_AXES} | {
        "repeats": repeats,
        "median_execute_ms": statistics.median(series.values) if repeats else None,
        "repeat_cv_pct": population_cv(series.values),
        "stable": stable,
        "median_component_ms": cell.component_medians,
    }
