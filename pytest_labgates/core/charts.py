"""What a family can ask the HTML report to draw. Charts hold data; the report styles them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Bar:
    """A `value` of None draws no bar. `limit` is marked across this bar alone."""

    label: str
    value: float | None
    red: bool = False
    limit: float | None = None


@dataclass(frozen=True)
class Bars:
    """Labelled horizontal bars from zero. `unit` follows each value, as in `12.5%`."""

    title: str
    bars: Sequence[Bar]
    unit: str = ""


@dataclass(frozen=True)
class Series:
    """Points with a `y` of None are left out. A `limit` is a dashed line.

    A `band` is a filled outline, whose points go out along one edge and back along the other.
    """

    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    style: Literal["line", "dots", "limit", "band"] = "line"
    red: bool = False


@dataclass(frozen=True)
class Plot:
    """Series on shared axes. `x_names` labels the positions 0, 1, 2... in place of numbers."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    x_names: Sequence[str] = ()


@dataclass(frozen=True)
class Heatmap:
    """Rows of magnitudes; None is non-finite. Seams are fractions of the height and the width."""

    title: str
    values: Sequence[Sequence[float | None]]
    row_seams: Sequence[float] = ()
    column_seams: Sequence[float] = ()
    width_to_height: float = 1.0


@dataclass(frozen=True)
class Interval:
    """An estimate between its bounds. A bound of None is open."""

    label: str
    estimate: float
    low: float | None
    high: float | None
    red: bool = False


@dataclass(frozen=True)
class Intervals:
    """A row for each estimate, on one axis on which zero and the `limit` are marked."""

    title: str
    rows: Sequence[Interval]
    unit: str = ""
    limit: float | None = None


@dataclass(frozen=True)
class Strip:
    """Values for equal stretches of an axis. A `note` marks it in red."""

    label: str
    values: Sequence[float]
    note: str = ""


@dataclass(frozen=True)
class Strips:
    """A row for each strip, on one axis from 0 to `x_end`. A value of `scale` is fully shaded."""

    title: str
    strips: Sequence[Strip]
    x_label: str
    x_end: float
    scale: float
    unit: str = ""


@dataclass(frozen=True)
class Images:
    """Small pictures side by side: for each caption, a PNG file in base64."""

    title: str
    images: Mapping[str, str]


@dataclass(frozen=True)
class Table:
    """Rows of text under a header. `red_rows` holds the indices of those to mark."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    red_rows: Sequence[int] = ()


Chart = Bars | Plot | Heatmap | Intervals | Strips | Images | Table
