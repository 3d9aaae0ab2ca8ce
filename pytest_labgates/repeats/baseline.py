"""What a report keeps so that it can serve as a baseline, and how that is read back.

`cells` is capped and artifacts get left behind, so the evidence of `repeats.cv` also holds three
numbers for every cell. Every later release must read them: this layout never changes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.results import InputError, Status
from pytest_labgates.repeats.cells import Series
from pytest_labgates.repeats.estimates import LogMoments, log_moments
from pytest_labgates.repeats.formats import SECONDS
from pytest_labgates.repeats.grid import RepeatGrid

Moments = Mapping[str, Mapping[str, LogMoments | None]]
"""By metric and cell. None is a cell that was there, and not complete."""


@dataclass(frozen=True)
class Baseline:
    repeat_unit: str
    moments: Moments


def moments_of(grid: RepeatGrid) -> Moments:
    return {
        metric: {
            cell.name: series_moments(cell.series[metric]) if cell.is_sound(metric) else None
            for cell in grid.cells
        }
        for metric in (metric.name for metric in grid.metrics)
    }


def unit_scale(series: Series) -> float:
    """Times whose unit the file states are kept in seconds, since the unit may change."""
    return SECONDS[series.time_unit or "s"]


def series_moments(series: Series) -> LogMoments:
    return log_moments(series.values, unit_scale(series))


def read_baseline(file: LabFile, subject: str) -> Baseline | None:
    """None if the report has no `repeats.cv` result for this subject.

    Only the keys that are needed are checked, so a report with more or fewer others still serves.
    """
    report, wanted = read_json(file), f"repeats.cv[{subject}]"
    try:
        if not report["schema"].startswith("labgates.report."):
            raise ValueError
        result = next((result for result in report["results"] if result["id"] == wanted), None)
        if result is None:
            return None
        if result["status"] in (Status.ERROR, Status.NOT_RUN):
            # A cell whose file was unreadable then would be taken for a new one now.
            message = f"has {wanted} as {result['status']}. Use the report of a run that judged it."
            raise InputError("bad_baseline", file.name, message)
        return _baseline(result["evidence"])
    except (AttributeError, KeyError, TypeError, ValueError):
        message = "is not a report.json as labgates wrote it. Copy the whole file again, unedited."
        raise InputError("bad_baseline", file.name, message) from None


def _baseline(evidence: Mapping[str, Any]) -> Baseline:
    moments = {
        metric: {cell: _stored(entry) for cell, entry in cells.items()}
        for metric, cells in evidence["log_moments"].items()
    }
    if sum(map(len, moments.values())) != evidence["cells_total"]:
        raise ValueError
    return Baseline(str(evidence["repeat_unit"]), moments)


def _stored(entry: Any) -> LogMoments | None:
    if entry is None:
        return None
    stored = LogMoments(*entry)
    # No log of a float is further than 800 from zero, and NaN is within no range.
    if not (
        2 <= stored.repeats < 2**53 and -800 < stored.mean < 300 and 0 <= stored.deviation < 800
    ):
        raise ValueError
    return stored
