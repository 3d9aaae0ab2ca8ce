"""The settings of a `repeats` subject."""

from __future__ import annotations

import dataclasses
import fnmatch
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from typing_extensions import TypedDict  # pydantic refuses that of `typing` before Python 3.12.

from pytest_labgates.core.declaration.rules import (
    NOT_EMPTY,
    Count,
    NonNegative,
    Positive,
    Rules,
    Text,
)
from pytest_labgates.core.declaration.settings import SubjectSettings
from pytest_labgates.core.reading.patterns import fields_in
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.formats import FORMATS, Better, Format, tool_names
from pytest_labgates.repeats.formats.values import BENCHMARK, REPEAT

MAX_DECLARED_CELLS = 100_000
OUTPUT = "output"
"""The field of a command that stands for the file to write."""

CvLimit = Annotated[float, Rules(minimum=1e-6)]
Repeats = Annotated[int, Rules(minimum=2)]
Paths = Annotated[Sequence[Text], Rules(uniqueItems=True)]
Scalar = str | float | bool | None
Command = Text | Annotated[Sequence[str], NOT_EMPTY]


@dataclass(frozen=True)
class Metric:
    """A dotted path, its limits, and which way is good, where that is known."""

    name: str
    max_cv_pct: float
    max_regression_pct: float
    max_unseen_pct: float
    better: Better | None = None


class Limits(TypedDict, total=False):
    """The limits that a metric or a cell sets for itself."""

    max_cv_pct: CvLimit
    """Its own limit on the CV, in percent."""
    max_regression_pct: NonNegative
    """Its own limit on a regression, in percent."""
    max_unseen_pct: Positive
    """Its own limit on what the noise may hide, in percent."""


class MetricSettings(Limits, total=False):
    """What one metric sets for itself."""

    better: Better
    """Which way is good."""


MetricList = Annotated[Sequence[Text], Rules(uniqueItems=True, minItems=1)]
MetricMap = Annotated[Mapping[str, MetricSettings | None], Rules(minProperties=1)]


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    """A subject of the repeats family."""

    files: Text = ""
    """A path or pattern. `{repeat}` numbers the repeats, and other fields name the cell."""
    command: Command | None = None
    """In place of `files`: shell text or a list of arguments, run once for each repeat. It writes
    its results to `{output}`, or else is timed. It may take `{repeat}` and the fields of `grid`."""
    format: Annotated[str, FORMATS] = "fields"
    """The tool that wrote the files. `fields` is any JSON or table."""
    metrics: MetricList | MetricMap = ()
    """The dotted paths of the values to judge: a list, or a map from each to its `better` (`lower`
    or `higher`) and its own limits. A tool's format has a default."""
    components: Text | None = None
    """The path of a mapping of the first metric's parts; in a CSV, their columns' prefix. They
    are any finite numbers, and need not sum to the metric."""
    cell_by: Paths | None = None
    """For `fields`: the fields that name a row's cell. `[]` makes all rows one cell."""
    split: Mapping[str, Text] = field(default_factory=dict)
    """For `fields`: takes new fields from inside a field, as in
    `{run_name: "{name}_run{repeat}"}`."""
    grid: Mapping[str, Annotated[Sequence[Scalar], NOT_EMPTY]] = field(default_factory=dict)
    """A list of values for fields of `files`, `command` or `cell_by`, or for a tool's `benchmark`.
    Every combination must exist. Other cells are judged too."""
    same: Paths = ()
    """Fields on which a cell's repeats must agree, with each other and with the baseline."""
    may_differ: Paths = ()
    """What the format knows as work, machine or build, and is meant to differ, such as `cpu`."""
    expect: Mapping[str, Scalar] = field(default_factory=dict)
    """Fields, and the value that each must have in every repeat, such as `{completed: 100}`."""
    max_failed_requests_pct: Annotated[float, Rules(minimum=0, maximum=100)] = 0
    """The share of its requests that a vLLM or SGLang run may lose, in percent."""
    max_cv_pct: CvLimit = 10
    """The limit on the coefficient of variation, in percent."""
    min_repeats: Repeats = 2
    """The valid repeats that a cell needs: at least 2."""
    confidence: Annotated[float, Rules(exclusiveMinimum=0.5, maximum=0.999999)] | None = None
    """A level such as 0.95. The bounds then decide the CV, and all bounds take this level."""
    baseline: Text | None = None
    """An earlier `report.json` to compare with. Each entry of `metrics` then needs `better`."""
    baseline_files: Text | None = None
    """In place of `baseline`: a path or pattern of raw results, read as `files` is."""
    baseline_command: Command | None = None
    """In place of `baseline`: a command that takes turns with `command`."""
    base: Text | None = None
    """In place of `baseline`: a git commit, in whose worktree `command` runs too."""
    build: Command | None = None
    """Runs once before `command`: in the lab, and in the worktree of `base`."""
    warmup: Count = 1
    """The runs of each command that come first and are not counted."""
    max_repeats: Repeats = 100
    """The most repeats of one command."""
    budget_s: Positive = 300
    """After this many seconds, only the first `min_repeats` still start. One run that takes longer
    is stopped."""
    max_regression_pct: NonNegative = 5
    """How much worse than the baseline a cell may be, in percent."""
    max_unseen_pct: Positive = 20
    """How large a regression the noise may hide in a cell, in percent. At `max_regression_pct`,
    only cells that are proven within that limit pass."""
    limits: Mapping[str, Limits] = field(default_factory=dict)
    """For a glob of cells, their own `max_cv_pct`, `max_regression_pct` or `max_unseen_pct`. The
    last glob that fits counts."""
    regression: Literal["proof", "detect"] = "detect"
    """`proof` makes every `max_unseen_pct` equal to its `max_regression_pct`."""

    def check(self) -> None:
        FORMATS.check(self.format)
        self._check_source()
        self._check_format()
        self._check_cells()
        self._check_baseline()

    def _check_source(self) -> None:
        if bool(self.files) == bool(self.command):
            raise ValueError("needs either `files`, the results, or the `command` that makes them.")
        running = ("baseline_command", "base", "build", "warmup", "max_repeats", "budget_s")
        if not self.command and (idle := [name for name in running if name in self.given()]):
            raise ValueError(f"`{idle[0]}` needs `command`, in place of `files`.")
        if self.command and self.max_repeats < self.min_repeats:
            raise ValueError("`max_repeats` is below `min_repeats`. Raise it.")
        if self.baseline_command and (OUTPUT in _fields_of(self.baseline_command)) == self.is_timed:
            raise ValueError("both commands must write to {output}, or neither.")
        if self.is_timed and (self.reader.names_cells or set(self.metrics) - {"seconds"}):
            raise ValueError("`command` has no {output}, so its only metric is `seconds`. Add it.")

    def _check_format(self) -> None:
        if self.reader.names_cells:
            if self.cell_by is not None or self.split:
                setting = "split" if self.split else "cell_by"
                raise ValueError(f"{self.format} names its own cells. Remove `{setting}`.")
        elif not self.metrics and not self.command:
            raise ValueError(
                "needs `metrics`, the dotted paths of the values to judge, "
                f"or the `format` of a tool: {tool_names()}"
            )

    def _check_cells(self) -> None:
        if twice := [name for name in self.cell_fields if self.cell_fields.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} names the cells twice. Take it out of `cell_by`.")
        if unknown := [name for name in self.grid if name not in self.cell_fields]:
            raise ValueError(
                f"`grid` has {unknown[0]!r}, which names no cell. Use a field of `files`, "
                f"`command` or `cell_by`: {listed(self.cell_fields) or 'there is none yet'}."
            )
        if math.prod(map(len, self.grid.values())) > MAX_DECLARED_CELLS:
            raise ValueError(f"`grid` has over {MAX_DECLARED_CELLS:,} cells. Split the subject.")
        if bare := [path for path, template in self.split.items() if not fields_in(template)]:
            raise ValueError(f"`split` of {bare[0]!r} names no field. Write one as {{name}}.")
        if self.rows_are_numbered and REPEAT in fields_in(self.files):
            raise ValueError("`files` and `split` both number the repeats. Keep one {repeat}.")

    def _check_baseline(self) -> None:
        kinds = ("baseline", "baseline_files", "baseline_command", "base")
        if len(given := [kind for kind in kinds if getattr(self, kind)]) > 1:
            raise ValueError(f"has both `{given[0]}` and `{given[1]}`. Keep one.")
        if self.baseline_files and _cell_fields_in(self.baseline_files) != self.path_fields:
            raise ValueError(
                "`baseline_files` must name its cells as the subject does, by the same fields in "
                f"the same order: {listed(self.path_fields) or 'none but {repeat}'}."
            )
        if self.has_baseline and (aimless := [m.name for m in self.named_metrics if not m.better]):
            raise ValueError(
                "a baseline needs to know which way is worse. Write "
                f"`metrics: {{{aimless[0]}: {{better: lower}}}}`, or `higher`."
            )

    @property
    def reader(self) -> Format:
        return FORMATS[self.format]

    @property
    def is_paired(self) -> bool:
        """Whether the baseline is run too, in turn with the command."""
        return bool(self.baseline_command or self.base)

    @property
    def has_baseline(self) -> bool:
        return bool(self.baseline or self.baseline_files or self.is_paired)

    @property
    def is_timed(self) -> bool:
        return bool(self.command) and OUTPUT not in _fields_of(self.command)

    @property
    def rows_are_numbered(self) -> bool:
        """Whether `split` finds the number of the repeat inside each row."""
        return any(REPEAT in fields_in(template) for template in self.split.values())

    @property
    def path_fields(self) -> list[str]:
        """The fields that tell files apart: those of `files`, or those that the command takes."""
        if self.command:
            return [name for name in _fields_of(self.command) if name in self.grid]
        return _cell_fields_in(self.files)

    @property
    def cell_fields(self) -> list[str]:
        """What names a cell: the fields of the path, then those inside the file."""
        inside = [BENCHMARK] if self.reader.names_cells else self.cell_by or ()
        return [*self.path_fields, *inside]

    @property
    def named_metrics(self) -> list[Metric]:
        """Those of `metrics`: none where the format's own metric is meant."""
        return [self.metric(name, "lower" if self.is_timed else None) for name in self.metrics]

    def metric(self, name: str, better: Better | None) -> Metric:
        own = self.metrics.get(name) if isinstance(self.metrics, Mapping) else None
        limits = self.max_cv_pct, self.max_regression_pct, self.max_unseen_pct
        return dataclasses.replace(Metric(name, *limits, better), **own or {})

    def in_cell(self, metric: Metric, cell: str) -> Metric:
        """The metric with one cell's limits. `max_unseen_pct` is never below the other limit."""
        own: dict[str, Any] = {}
        for glob, limits in self.limits.items():
            if fits(glob, cell, metric.name):
                own |= limits
        limit = own.get("max_regression_pct", metric.max_regression_pct)
        if self.regression == "proof" or own.get("max_unseen_pct", metric.max_unseen_pct) < limit:
            own["max_unseen_pct"] = limit
        return dataclasses.replace(metric, **own) if own else metric

    @property
    def bound_level(self) -> float:
        """The level of every one-sided bound, whether or not the bounds decide the CV."""
        return self.confidence or 0.95


def fits(glob: str, cell: str, metric: str) -> bool:
    """Whether a glob of `limits` fits. As in a waiver, `*` and `?` are wild, and `[` is not."""
    names = cell, f"{cell} ({metric})"
    return any(fnmatch.fnmatchcase(name, glob.replace("[", "[[]")) for name in names)


def _cell_fields_in(pattern: str) -> list[str]:
    return [name for name in fields_in(pattern) if name != REPEAT]


def _fields_of(command: str | Sequence[str] | None) -> list[str]:
    """The fields that a command takes. `${name}` is the shell's, and no field."""
    text = command.replace("${", "") if isinstance(command, str) else " ".join(command or ())
    return fields_in(text)
