"""What is kept of a run so that it can serve as a baseline, and how a report gives it back.

`cells` is capped and artifacts get left behind, so the evidence of `repeats.cv` also holds a few
numbers for every cell. Every later release must read them: their layout never changes.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.statistics.moments import LogMoments, log_moments, trimmed_log_moments

LONGEST_VALUE = 120

Moments = Mapping[str, Mapping[str, LogMoments | None]]
"""By metric and cell. None is a cell that was there, and not complete."""
SameValues = Mapping[str, Mapping[str, str]]
"""By `same` field and cell."""


@dataclass(frozen=True, kw_only=True)
class Baseline:
    repeat_unit: str
    moments: Moments
    trimmed: Moments
    same: SameValues
    unstable: int = 0
    """How many of its cells did not pass the CV gate, the incomplete ones included."""
    errors: Sequence[Finding] = ()
    """For raw results: the files that could not be read."""
    faults: Mapping[str, Finding] = field(default_factory=dict)
    """For raw results: the first fault of each cell that is not complete."""

    @classmethod
    def of(cls, grid: RepeatGrid) -> Baseline:
        moments: dict[str, dict[str, LogMoments | None]] = {m.name: {} for m in grid.metrics}
        trimmed: dict[str, dict[str, LogMoments | None]] = {}
        same: dict[str, dict[str, str]] = {}
        for cell in grid.cells:
            for path, value in cell.same.items():
                same.setdefault(path, {})[cell.name] = kept_value(value)
            for metric, series in cell.series.items():
                moments[metric][cell.name] = None
                if cell.is_sound(metric):
                    moments[metric][cell.name] = log_moments(series.values, series.unit_scale)
                    if middle := trimmed_log_moments(series.values, series.unit_scale):
                        trimmed.setdefault(metric, {})[cell.name] = middle
        return cls(repeat_unit=grid.repeat_unit, moments=moments, trimmed=trimmed, same=same)

    @classmethod
    def from_evidence(cls, evidence: Mapping[str, Any]) -> Baseline:
        """Raises one of `MALFORMED`. Only the keys that are needed are checked."""
        moments, total = _stored_moments(evidence["log_moments"]), evidence["cells_total"]
        if sum(map(len, moments.values())) != total:
            raise ValueError
        same = {
            path: {cell: str(value) for cell, value in cells.items()}
            for path, cells in evidence.get("same_values", {}).items()
        }
        return cls(
            repeat_unit=str(evidence["repeat_unit"]),
            moments=moments,
            trimmed=_stored_moments(evidence.get("trimmed_log_moments", {})),
            same=same,
            unstable=total - int(evidence.get("cells_stable", total)),
        )

    @property
    def noisy(self) -> int:
        """How many of its complete cells did not pass the CV gate."""
        entries = [entry for cells in self.moments.values() for entry in cells.values()]
        return max(self.unstable - entries.count(None), 0)

    @property
    def cells(self) -> list[str]:
        return list(dict.fromkeys(name for cells in self.moments.values() for name in cells))


MALFORMED = (AttributeError, KeyError, OverflowError, TypeError, ValueError)


def kept_value(value: str) -> str:
    """A `same` field may be a whole mapping, such as `machine_info`. That becomes a digest."""
    if len(value) <= LONGEST_VALUE:
        return value
    digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:16]
    return f"{value[:40]}… (sha256 {digest})"


def read_baseline(file: LabFile, subject: str) -> Baseline | None:
    """None if the report has no `repeats.cv` result for this subject."""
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
            raise InputError("bad_value", file.name, message)
        return Baseline.from_evidence(result["evidence"])
    except MALFORMED:
        message = (
            "is not a report.json as labgates wrote it. Name an unedited report, or give a "
            "benchmark's own result files as `baseline_files`."
        )
        raise InputError("bad_value", file.name, message) from None


def _stored_moments(stored: Mapping[str, Any]) -> Moments:
    return {
        metric: {cell: _checked(entry) for cell, entry in cells.items()}
        for metric, cells in stored.items()
    }


def _checked(entry: Any) -> LogMoments | None:
    if entry is None:
        return None
    stored = LogMoments(*entry)
    # No log of a float is further than 800 from zero, and NaN is within no range.
    is_possible = -800 < stored.mean < 300 and 0 <= stored.deviation < 800
    if not (is_possible and 2 <= stored.repeats < 2**53):
        raise ValueError
    return stored
