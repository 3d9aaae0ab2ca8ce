"""What is kept of a run so that it can serve as a baseline, and how a report gives it back.

`cells` is capped and artifacts get left behind, so the evidence of `repeats.cv` also holds a few
numbers for every cell. Every later release must read them: their layout never changes.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.repeats.cells.cell import Identity
from pytest_labgates.repeats.cells.grid import RepeatGrid, read_grid
from pytest_labgates.repeats.cells.result_files import find_files
from pytest_labgates.repeats.formats import Better
from pytest_labgates.repeats.formats.units import scale_of
from pytest_labgates.repeats.settings import Settings
from pytest_labgates.repeats.statistics import moments as stats
from pytest_labgates.repeats.statistics.moments import LogMoments

LONGEST_VALUE = 120
NARROW = 1.5
"""Where no value is over this many times another, the logs give the mean to about 0.1%."""
_READING = ["format", "metrics", "components", "cell_by", "split", "same", "may_differ", "expect"]
_READING += ["max_failed_requests_pct", "min_repeats"]

Moments = Mapping[str, Mapping[str, LogMoments | None]]
"""By metric and cell. None is a cell that was there, and not complete."""
SameValues = Mapping[str, Mapping[str, str]]
"""By field and cell."""


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """Where a file states a metric's unit, its moments are in the base unit, such as seconds."""

    repeat_unit: str
    moments: Moments
    trimmed: Moments
    means: Mapping[str, Moments]
    """By the way that is better."""
    same: SameValues | None
    """None in a report of the first release, which kept no such values."""
    identities: Mapping[str, Identity]
    values: Mapping[tuple[str, str], Sequence[float]]
    """By cell and metric. A report has only the first values of its first cells."""
    units: Mapping[str, str]
    """By metric."""
    faults: Mapping[str, Finding] = field(default_factory=dict)
    """For raw results: the first fault of each cell that is not complete."""
    gaps: Sequence[Finding] = ()
    """For raw results: the files that could not be read, and what gave no result at all."""

    @classmethod
    def of(cls, grid: RepeatGrid) -> Baseline:
        moments: dict[str, dict[str, LogMoments | None]] = {m.name: {} for m in grid.metrics}
        trimmed: dict[str, dict[str, LogMoments | None]] = collections.defaultdict(dict)
        means: dict[str, dict[str, dict[str, LogMoments | None]]] = {"lower": {}, "higher": {}}
        same: dict[str, dict[str, str]] = collections.defaultdict(dict)
        values: dict[tuple[str, str], Sequence[float]] = {}
        units: dict[str, str] = {}
        for cell in grid.cells:
            for path, value in cell.same.items():
                same[path][cell.name] = kept_value(value)
            for metric in grid.metrics:
                name, series = metric.name, cell.series[metric.name]
                moments[name][cell.name] = None
                if not cell.is_sound(name):
                    continue
                own, scale = series.values, scale_of(series.unit)
                values[cell.name, name] = own
                units |= {name: series.unit} if series.unit else {}
                moments[name][cell.name] = stats.log_moments(own, scale)
                if middle := stats.trimmed_log_moments(own, scale):
                    trimmed[name][cell.name] = middle
                # With no direction yet, a later run may ask for either mean.
                open_ways = list(means) if max(own) > NARROW * min(own) else []
                for way in [metric.better] if metric.better else open_ways:
                    mean = stats.mean_moments(own, scale, sign_of(way))
                    means[way].setdefault(name, {})[cell.name] = mean
        return cls(
            repeat_unit=grid.repeat_unit,
            moments=moments,
            trimmed=dict(trimmed),
            means=means,
            same=dict(same),
            identities={c.name: c.identity for c in grid.cells if c.identity != Identity(c.name)},
            values=values,
            units=units,
        )

    @classmethod
    def of_raw_results(cls, grid: RepeatGrid) -> Baseline:
        measured = [cell for cell in grid.cells if cell.runs]
        absent = dataclasses.replace(grid, cells=[cell for cell in grid.cells if not cell.runs])
        return dataclasses.replace(
            cls.of(dataclasses.replace(grid, cells=measured)),
            faults={cell.name: cell.all_faults[0] for cell in measured if cell.all_faults},
            gaps=absent.doubts(),
        )

    @classmethod
    def from_evidence(cls, evidence: Mapping[str, Any]) -> Baseline:
        """Call it inside `as_report`. Only the keys that are needed are checked."""
        moments, shown = _stored_moments(evidence["log_moments"]), evidence.get("cells", ())
        if sum(map(len, moments.values())) != evidence["cells_total"]:
            raise ValueError
        same = {
            path: {cell: str(value) for cell, value in cells.items()}
            for path, cells in evidence.get("same_values", {}).items()
        }
        return cls(
            repeat_unit=str(evidence["repeat_unit"]),
            moments=moments,
            trimmed=_stored_moments(evidence.get("trimmed_log_moments", {})),
            means={w: _stored_moments(m) for w, m in evidence.get("mean_moments", {}).items()},
            same=same if "same_values" in evidence else None,
            identities={
                cell: _stored_identity(own) for cell, own in evidence.get("identities", {}).items()
            },
            values={(one["cell"], one["metric"]): list(map(float, one["values"])) for one in shown},
            units={one["metric"]: str(one["time_unit"]) for one in shown if one["time_unit"]},
        )

    @property
    def cells(self) -> list[str]:
        return list(dict.fromkeys(name for cells in self.moments.values() for name in cells))

    def identity(self, cell: str) -> Identity:
        return self.identities.get(cell) or Identity(cell)

    def same_value(self, cell: str, path: str) -> str | None:
        return (self.same or {}).get(path, {}).get(cell)

    def mean(self, cell: str, metric: str, better: Better) -> LogMoments | None:
        """Where the mean was not kept, as before 0.3, it follows from the moments of the logs."""
        logs = self.moments.get(metric, {}).get(cell)
        kept = self.means.get(better, {}).get(metric, {}).get(cell)
        return kept or (logs and stats.mean_of_log_normal(logs, sign_of(better)))


def sign_of(better: str) -> int:
    """1 where higher is worse, and -1 where lower is."""
    return 1 if better == "lower" else -1


def kept_value(value: str) -> str:
    """A `same` field may be a whole mapping, such as `machine_info`. That becomes a digest."""
    if len(value) <= LONGEST_VALUE:
        return value
    digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:16]
    return f"{value[:40]}… (sha256 {digest})"


def load_baseline(grid: RepeatGrid, subject: str) -> tuple[str, Baseline | None]:
    """Its name, and the baseline unless it lacks this subject."""
    settings = grid.settings
    if grid.baseline:
        return grid.baseline_name, Baseline.of_raw_results(grid.baseline)
    if settings.baseline_files:
        return settings.baseline_files, _of_files(grid, settings.baseline_files)
    if settings.baseline is None:
        message = "has no baseline. Set `baseline`, `baseline_files`, `baseline_command` or `base`."
        raise InputError("bad_setting", subject, message)
    file = grid.lab.file(settings.baseline)
    return file.name, _of_report(file, subject)


@contextlib.contextmanager
def as_report(name: str) -> Iterator[None]:
    """Whatever goes wrong in reading stored evidence means that the file is no report."""
    try:
        yield
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        message = (
            "is not a report.json as labgates wrote it. Name an unedited report. A benchmark's "
            "own result files go in `baseline_files`."
        )
        raise InputError("bad_format", name, message) from None


def _of_report(file: LabFile, subject: str) -> Baseline | None:
    report, wanted = read_json(file), f"repeats.cv[{subject}]"
    with as_report(file.name):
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


def _of_files(now: RepeatGrid, pattern: str) -> Baseline | None:
    lab, settings = now.lab, now.settings
    if not lab.find(pattern):
        return None
    matches = find_files(lab, pattern, settings.reader)
    ours = find_files(lab, settings.files, settings.reader) if settings.files else []
    if shared := {m.path.resolve() for m in ours} & {m.path.resolve() for m in matches}:
        message = "is on both sides, so it would be compared with itself. Correct the patterns."
        raise InputError("bad_setting", lab.name(min(shared)), message)
    # A cell of `grid` that the baseline lacks is a new one, and no fault of the baseline.
    given = {name: value for name, value in settings.given().items() if name in _READING}
    if not settings.reader.names_cells:
        given.setdefault("metrics", [now.metrics[0].name])
    then = Settings(files=pattern, **given)
    return Baseline.of_raw_results(read_grid(lab, then, matches, is_baseline=True))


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


def _stored_identity(stored: Mapping[str, Any]) -> Identity:
    sizes = {name: float(size) for name, size in stored["sizes"].items()}
    completed = stored["completed"] and float(stored["completed"])
    return Identity(str(stored["base"]), dict(stored["work"]), sizes, completed)
