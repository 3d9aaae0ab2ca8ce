"""The settings of a `repeats` subject."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pytest_labgates.core.declaration.settings import SubjectSettings
from pytest_labgates.core.reading.patterns import fields_in
from pytest_labgates.core.text import listed
from pytest_labgates.repeats.formats import TOOLS
from pytest_labgates.repeats.labels import BENCHMARK

REPEAT = "repeat"
MAX_DECLARED_CELLS = 100_000


@dataclass(frozen=True)
class Metric:
    """A dotted path, its limit, and which way is good, where that is known."""

    name: str
    max_cv_pct: float
    better: Literal["lower", "higher"] | None = None


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    files: str
    format: str = "fields"
    metrics: Sequence[str] | Mapping[str, Mapping[str, Any] | None] = ()
    components: str | None = None
    cell_by: Sequence[str] | None = None
    grid: Mapping[str, Sequence[object]] = field(default_factory=dict)
    same: Sequence[str] = ()
    expect: Mapping[str, object] = field(default_factory=dict)
    max_cv_pct: float = 10
    min_repeats: int = 2
    confidence: float | None = None
    baseline: str | None = None
    max_regression_pct: float = 5

    def check(self) -> None:
        if self.format not in TOOLS and not self.metrics:
            raise ValueError(
                "needs `metrics`, the dotted paths of the values to judge, "
                f"or the `format` of a tool: {listed(TOOLS)}"
            )
        if self.format in TOOLS and self.cell_by is not None:
            raise ValueError(f"{self.format} names its own cells. Remove `cell_by`.")
        if twice := [name for name in self.cell_fields if self.cell_fields.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} names the cells twice. Rename it in `files`.")
        if unknown := [name for name in self.grid if name not in self.cell_fields]:
            raise ValueError(
                f"`grid` has {unknown[0]!r}, which names no cell. Use a field of `files` or "
                f"`cell_by`: {listed(self.cell_fields) or 'there is none yet'}."
            )
        if math.prod(map(len, self.grid.values())) > MAX_DECLARED_CELLS:
            raise ValueError(f"`grid` has over {MAX_DECLARED_CELLS:,} cells. Split the subject.")
        if self.baseline and (aimless := [m.name for m in self.named_metrics if not m.better]):
            raise ValueError(
                "`baseline` needs to know which way is worse. Write "
                f"`metrics: {{{aimless[0]}: {{better: lower}}}}`, or `higher`."
            )

    @property
    def cell_fields(self) -> list[str]:
        """What names a cell: the fields of the path, then those inside the file."""
        inside = [BENCHMARK] if self.format in TOOLS else self.cell_by or ()
        return [*(name for name in fields_in(self.files) if name != REPEAT), *inside]

    @property
    def named_metrics(self) -> list[Metric]:
        """Empty where the format's own metric is meant."""
        given = self.metrics if isinstance(self.metrics, Mapping) else dict.fromkeys(self.metrics)
        return [
            Metric(name, **{"max_cv_pct": self.max_cv_pct, **(own or {})})
            for name, own in given.items()
        ]

    @property
    def bound_level(self) -> float:
        """The level of every one-sided bound, whether or not the bounds decide the CV."""
        return self.confidence or 0.95
