"""The settings of a `repeats` subject."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from typing_extensions import TypedDict  # pydantic refuses that of `typing` before Python 3.12.

from pytest_labgates.core.declaration.rules import NOT_EMPTY, NonNegative, Positive, Rules, Text
from pytest_labgates.core.declaration.settings import SubjectSettings
from pytest_labgates.core.reading.patterns import fields_in
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.formats import FORMATS, tool_names
from pytest_labgates.repeats.formats.interface import Better, Format
from pytest_labgates.repeats.formats.labels import BENCHMARK, REPEAT

MAX_DECLARED_CELLS = 100_000

CvLimit = Annotated[float, Rules(minimum=1e-6)]
Paths = Annotated[Sequence[Text], Rules(uniqueItems=True)]
Scalar = str | float | bool | None


@dataclass(frozen=True)
class Metric:
    """A dotted path, its limit, and which way is good, where that is known."""

    name: str
    max_cv_pct: float
    better: Better | None = None


class MetricSettings(TypedDict, total=False):
    """What one metric sets for itself."""

    max_cv_pct: CvLimit
    """This metric's own limit, in percent."""
    better: Better
    """Which way is good."""


MetricList = Annotated[Sequence[Text], Rules(uniqueItems=True, minItems=1)]
MetricMap = Annotated[Mapping[str, MetricSettings | None], Rules(minProperties=1)]


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    """A subject of the repeats family."""

    files: Text
    """A path or pattern. `{repeat}` numbers the repeats, and other fields name the cell."""
    format: Annotated[str, FORMATS] = "fields"
    """The tool that wrote the files. `fields` is any JSON or table."""
    metrics: MetricList | MetricMap = ()
    """The dotted paths of the values to judge: a list, or a map from each to its `max_cv_pct` and
    `better` (`lower` or `higher`). A tool's format has its own default."""
    components: Text | None = None
    """The path of a mapping of the first metric's parts; in a CSV, their columns' prefix. They
    are any finite numbers, and need not sum to the metric."""
    cell_by: Paths | None = None
    """For `fields`: the fields that name a row's cell. `[]` makes all rows one cell."""
    split: Mapping[str, Text] = field(default_factory=dict)
    """For `fields`: takes new fields from inside a field, as in
    `{run_name: "{name}_run{repeat}"}`."""
    grid: Mapping[str, Annotated[Sequence[Scalar], NOT_EMPTY]] = field(default_factory=dict)
    """A list of values for fields of `files` or `cell_by`, or for a tool's `benchmark`. Every
    combination must exist. Other cells are judged too."""
    same: Paths = ()
    """Fields on which a cell's repeats must agree, with each other and with the baseline."""
    expect: Mapping[str, Scalar] = field(default_factory=dict)
    """Fields, and the value that each must have in every repeat, such as `{completed: 100}`."""
    max_failed_requests_pct: Annotated[float, Rules(minimum=0, maximum=100)] = 0
    """The share of its requests that a vLLM or SGLang run may lose, in percent."""
    max_cv_pct: CvLimit = 10
    """The limit on the coefficient of variation, in percent."""
    min_repeats: Annotated[int, Rules(minimum=2)] = 2
    """The valid repeats that a cell needs: at least 2."""
    confidence: Annotated[float, Rules(exclusiveMinimum=0.5, maximum=0.999999)] | None = None
    """A level such as 0.95. The bounds then decide the CV, and all bounds take this level."""
    baseline: Text | None = None
    """An earlier `report.json` to compare with. Each entry of `metrics` then needs `better`."""
    baseline_files: Text | None = None
    """In place of `baseline`: a path or pattern of raw results, read as `files` is."""
    regression: Literal["proof", "detect"] = "proof"
    """`proof` passes only cells that are proven within the limit. `detect` fails only those that
    are shown to be worse, and suits pull requests."""
    max_regression_pct: NonNegative = 5
    """How much worse than the baseline a cell may be, in percent."""
    max_unseen_pct: Positive = 20
    """Under `detect`: how large a regression, in percent, the noise may hide in a cell."""

    def check(self) -> None:
        FORMATS.check(self.format)
        self._check_format()
        self._check_cells()
        self._check_baseline()

    def _check_format(self) -> None:
        if self.reader.names_cells:
            if self.cell_by is not None or self.split:
                setting = "split" if self.split else "cell_by"
                raise ValueError(f"{self.format} names its own cells. Remove `{setting}`.")
        elif not self.metrics:
            raise ValueError(
                "needs `metrics`, the dotted paths of the values to judge, "
                f"or the `format` of a tool: {tool_names()}"
            )

    def _check_cells(self) -> None:
        if twice := [name for name in self.cell_fields if self.cell_fields.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} names the cells twice. Rename it in `files`.")
        if unknown := [name for name in self.grid if name not in self.cell_fields]:
            raise ValueError(
                f"`grid` has {unknown[0]!r}, which names no cell. Use a field of `files` or "
                f"`cell_by`: {listed(self.cell_fields) or 'there is none yet'}."
            )
        if math.prod(map(len, self.grid.values())) > MAX_DECLARED_CELLS:
            raise ValueError(f"`grid` has over {MAX_DECLARED_CELLS:,} cells. Split the subject.")
        if bare := [path for path, template in self.split.items() if not fields_in(template)]:
            raise ValueError(f"`split` of {bare[0]!r} names no field. Write one as {{name}}.")
        if self.rows_are_numbered and REPEAT in fields_in(self.files):
            raise ValueError("`files` and `split` both number the repeats. Keep one {repeat}.")

    def _check_baseline(self) -> None:
        if self.baseline and self.baseline_files:
            raise ValueError("has both `baseline` and `baseline_files`. Keep one.")
        if self.baseline_files and _cell_fields_in(self.baseline_files) != self.path_fields:
            raise ValueError(
                "`baseline_files` must name its cells as `files` does, by the same fields in the "
                f"same order: {listed(self.path_fields) or 'none but {repeat}'}."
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
    def has_baseline(self) -> bool:
        return bool(self.baseline or self.baseline_files)

    @property
    def rows_are_numbered(self) -> bool:
        """Whether `split` finds the number of the repeat inside each row."""
        return any(REPEAT in fields_in(template) for template in self.split.values())

    @property
    def path_fields(self) -> list[str]:
        return _cell_fields_in(self.files)

    @property
    def cell_fields(self) -> list[str]:
        """What names a cell: the fields of the path, then those inside the file."""
        inside = [BENCHMARK] if self.reader.names_cells else self.cell_by or ()
        return [*self.path_fields, *inside]

    @property
    def named_metrics(self) -> list[Metric]:
        """Empty where the format's own metric is meant."""
        given = self.metrics if isinstance(self.metrics, Mapping) else {}
        metrics = []
        for name in self.metrics:
            own: MetricSettings = given.get(name) or {}
            metrics.append(Metric(name, own.get("max_cv_pct", self.max_cv_pct), own.get("better")))
        return metrics

    @property
    def bound_level(self) -> float:
        """The level of every one-sided bound, whether or not the bounds decide the CV."""
        return self.confidence or 0.95


def _cell_fields_in(pattern: str) -> list[str]:
    return [name for name in fields_in(pattern) if name != REPEAT]
