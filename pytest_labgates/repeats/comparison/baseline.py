"""What is kept of a run so that it can serve as a baseline, and how a report gives it back.

`cells` is capped and artifacts get left behind, so the evidence of `repeats.cv` also holds a few
numbers for every cell. Every later release must read them: their layout never changes.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_labgates.core.reading.files import LabFile, read_json
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.repeats import statistics as stats
from pytest_labgates.repeats.cells.cell import Cell, Identity
from pytest_labgates.repeats.cells.grid import RepeatGrid, read_grid
from pytest_labgates.repeats.cells.result_files import find_files
from pytest_labgates.repeats.formats import Better, RepeatUnit
from pytest_labgates.repeats.formats.values import scale_of
from pytest_labgates.repeats.settings import Settings
from pytest_labgates.repeats.statistics import LogMoments

LONGEST_VALUE = 120
NARROW = 1.5
"""Where no value is over this many times another, the logs give the mean to about 0.1%."""
_SINCE_THE_FIRST_RELEASE: Mapping[str, Any] = {
    key: {} for key in ("trimmed_log_moments", "mean_moments", "same_values", "identities", "empty")
}
_READING = ["format", "metrics", "components", "cell_by", "split", "same", "may_differ", "expect"]
_READING += ["max_failed_requests_pct", "min_repeats"]

Moments = Mapping[str, Mapping[str, LogMoments | None]]
"""By metric and cell. None is a cell that was there, and not complete."""


@dataclass(frozen=True)
class Kept:
    """Where a file states a metric's unit, its moments are in the base unit, such as seconds."""

    repeat_unit: RepeatUnit
    """Separate processes (a file counts as one), samples inside one, or rows of a table."""
    log_moments: Moments
    """By metric and cell, never capped: the number of repeats, and the mean and sample deviation
    of their natural logs. Null for a cell that is not complete."""
    trimmed_log_moments: Moments
    """The same without the highest and lowest fifth, for cells of five repeats or more."""
    mean_moments: Mapping[str, Moments]
    """Under `lower`: the number of repeats, the log of their mean, and their sample CV as a share.
    Under `higher`: the same with the harmonic mean, and the CV of the reciprocals. A metric with
    no `better` has them only for cells that vary widely."""
    same_values: Mapping[str, Mapping[str, str]]
    """By `same` field, machine or build, and cell: its value, or a digest of a long one."""
    identities: Mapping[str, Identity]
    """The work of each cell whose format names any."""
    empty: Mapping[str, Mapping[str, int]]
    """By metric, for each complete cell that has none of it, and so no moments: the number of
    repeats that are 0, or 0 where the cell does not report it."""


def keep(grid: RepeatGrid, cells: Sequence[Cell]) -> Kept:
    logs: dict[str, dict[str, LogMoments | None]] = {m.name: {} for m in grid.metrics}
    trimmed: dict[str, dict[str, LogMoments]] = {}
    means: dict[str, dict[str, dict[str, LogMoments]]] = {"lower": {}, "higher": {}}
    same: dict[str, dict[str, str]] = {}
    empty: dict[str, dict[str, int]] = {}
    for cell in cells:
        for path, value in cell.same.items():
            same.setdefault(path, {})[cell.name] = kept_value(value)
        for metric in grid.metrics:
            name, series = metric.name, cell.series[metric.name]
            if series.is_empty and cell.is_sound(name):
                empty.setdefault(name, {})[cell.name] = len(series.values)
            if series.is_empty or not cell.is_sound(name):
                logs[name][cell.name] = None
                continue
            own, scale = series.values, scale_of(series.unit)
            logs[name][cell.name] = stats.log_moments(own, scale)
            if middle := stats.trimmed_log_moments(own, scale):
                trimmed.setdefault(name, {})[cell.name] = middle
            # With no direction yet, a later run may ask for either mean.
            open_ways = list(means) if max(own) > NARROW * min(own) else []
            for way in [metric.better] if metric.better else open_ways:
                mean = stats.mean_moments(own, scale, sign_of(way))
                means[way].setdefault(name, {})[cell.name] = mean
    identities = {c.name: c.identity for c in cells if c.identity != Identity(c.name)}
    return Kept(grid.repeat_unit, logs, trimmed, means, same, identities, empty)


@dataclass(frozen=True, kw_only=True)
class Baseline(Kept):
    """With what else is known of the run."""

    values: Mapping[tuple[str, str], Sequence[float]]
    """By cell and metric. A report has only the first values of its first cells."""
    units: Mapping[str, str]
    """By metric."""
    records_same: bool = True
    """A report of the first release kept no `same_values`."""
    faults: Mapping[str, Finding] = field(default_factory=dict)
    """For raw results: the first fault of each cell that is not complete."""
    gaps: Sequence[Finding] = ()
    """For raw results: the files that could not be read, and what gave no result at all."""

    @classmethod
    def of_raw_results(cls, grid: RepeatGrid) -> Baseline:
        cells = [cell for cell in grid.cells if cell.runs]
        absent = dataclasses.replace(grid, cells=[cell for cell in grid.cells if not cell.runs])
        sound = {(c.name, m): own for c in cells for m, own in c.series.items() if c.is_sound(m)}
        return cls(
            **vars(keep(grid, cells)),
            values={key: series.values for key, series in sound.items()},
            units={metric: series.unit for (_, metric), series in sound.items() if series.unit},
            faults={cell.name: cell.all_faults[0] for cell in cells if cell.all_faults},
            gaps=absent.doubts(),
        )

    @classmethod
    def from_evidence(cls, evidence: Mapping[str, Any]) -> Baseline:
        """Call it inside `as_report`. Only the keys that are needed are checked."""
        from pydantic import TypeAdapter

        shown = evidence.get("cells", ())
        known = {
            "values": {(one["cell"], one["metric"]): one["values"] for one in shown},
            "units": {one["metric"]: one["time_unit"] for one in shown if one["time_unit"]},
            "records_same": "same_values" in evidence,
        }
        kept = TypeAdapter(cls).validate_python({**_SINCE_THE_FIRST_RELEASE, **evidence, **known})
        tables = [kept.log_moments, kept.trimmed_log_moments, *kept.mean_moments.values()]
        moments = [own for table in tables for cells in table.values() for own in cells.values()]
        is_whole = sum(map(len, kept.log_moments.values())) == evidence["cells_total"]
        zeros = [count for cells in kept.empty.values() for count in cells.values() if count]
        moments += [LogMoments(count, 0, 0) for count in zeros]
        if not is_whole or not all(own is None or own.is_possible for own in moments):
            raise ValueError
        return kept

    @property
    def cells(self) -> list[str]:
        return list(dict.fromkeys(name for cells in self.log_moments.values() for name in cells))

    def identity(self, cell: str) -> Identity:
        return self.identities.get(cell) or Identity(cell)

    def same_value(self, cell: str, path: str) -> str | None:
        return self.same_values.get(path, {}).get(cell)

    def zeros(self, cell: str, metric: str) -> int | None:
        """None where the cell has some of the metric, and 0 where it does not report it."""
        return self.empty.get(metric, {}).get(cell)

    def mean(self, cell: str, metric: str, better: Better) -> LogMoments | None:
        """Where the mean was not kept, as before 0.3, it follows from the moments of the logs."""
        logs = self.log_moments.get(metric, {}).get(cell)
        kept = self.mean_moments.get(better, {}).get(metric, {}).get(cell)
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
