"""Turn a chart's data into positions. `charts.html.jinja` turns those into HTML and SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.charts import (
    Bars,
    Chart,
    Heatmap,
    Images,
    Intervals,
    Plot,
    Series,
    Strips,
    Table,
)

MAX_BARS = 40


@dataclass(frozen=True)
class Picture:
    """`kind` names the macro that draws it, and `parts` are that macro's arguments."""

    kind: str
    title: str
    parts: dict[str, Any]


@dataclass(frozen=True)
class Axis:
    """A range of values, or of their logarithms, spread over 0 to 100 per cent."""

    low: float
    high: float
    log: bool

    @classmethod
    def around(cls, values: Sequence[float], log: bool) -> Axis:
        """With a margin. A logarithmic axis has no place for zero, so zero sits on its edge."""
        log = log and any(value > 0 for value in values)
        points = [math.log10(v) for v in values if v > 0] if log else values
        low, high = min(points, default=0.0), max(points, default=1.0)
        if log:
            low, high = math.floor(low) - (min(values) <= 0) / 2, math.ceil(high)
        margin = (high - low) * 0.04 or abs(high) * 0.1 or 1.0
        return cls(low - margin, high + margin, log)

    def percent(self, value: float) -> float:
        if self.log:
            value = math.log10(value) if value > 0 else self.low
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Up to five round values, by position."""
        rough = (self.high - self.low) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        step = max(step, 1) if self.log else step
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        values = [10.0 ** (index * step) if self.log else index * step for index in steps]
        return [(self.percent(value), number(value, digits=6)) for value in values]


def number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.{digits}g}"


def lay_out(chart: Chart) -> Picture:
    match chart:
        case Bars():
            return Picture("bars", chart.title, _bars(chart))
        case Plot():
            return Picture("plot", chart.title, _plot(chart))
        case Heatmap():
            return Picture("heatmap", chart.title, _heatmap(chart))
        case Intervals():
            return Picture("intervals", chart.title, _intervals(chart))
        case Strips():
            ticks = Axis(0, chart.x_end or 1, log=False).ticks()
            return Picture("strips", chart.title, {"chart": chart, "ticks": ticks})
        case Images():
            return Picture("images", chart.title, {"images": chart.images})
        case Table():
            return Picture("table", chart.title, {"chart": chart})


def _intervals(chart: Intervals) -> dict[str, Any]:
    """A bound far beyond the estimates would squeeze them all, so it runs off the axis."""
    rows = list(chart.rows)
    if len(rows) > MAX_BARS:
        rows = sorted(rows, key=lambda row: not row.red)[:MAX_BARS]
    central = [0.0, chart.limit or 0.0, *(row.estimate for row in rows)]
    reach = 2 * (max(central) - min(central)) or math.inf
    bounds = [bound for row in rows for bound in (row.low, row.high) if bound is not None]
    near = [bound for bound in bounds if min(central) - reach <= bound <= max(central) + reach]
    axis = Axis.around([*central, *near], log=False)

    def on_axis(bound: float | None, edge: float) -> float:
        return edge if bound is None else min(max(axis.percent(bound), 0), 100)

    return {
        "chart": chart,
        "rows": [
            (row, on_axis(row.low, 0), axis.percent(row.estimate), on_axis(row.high, 100))
            for row in rows
        ],
        "zero": axis.percent(0),
        "limit": None if chart.limit is None else axis.percent(chart.limit),
        "ticks": axis.ticks(),
        "hidden": len(chart.rows) - len(rows),
    }


def _bars(chart: Bars) -> dict[str, Any]:
    bars = list(chart.bars)
    if len(bars) > MAX_BARS:
        bars = sorted(bars, key=lambda bar: not bar.red)[:MAX_BARS]
    longest = 1.05 * max((max(abs(bar.value or 0), bar.limit or 0) for bar in bars), default=0)
    hidden = len(chart.bars) - len(bars)
    return {"bars": bars, "scale": 100 / (longest or 1), "unit": chart.unit, "hidden": hidden}


def _points(series: Series) -> list[tuple[float, float]]:
    return [(x, y) for x, y in zip(series.x, series.y, strict=True) if y is not None]


def _plot(chart: Plot) -> dict[str, Any]:
    drawn = [(series, points) for series in chart.series if (points := _points(series))]
    xs = [x for _, points in drawn for x, _ in points]
    across = Axis.around([-0.5, len(chart.x_names) - 0.5] if chart.x_names else xs, chart.log_x)
    up = Axis.around([y for _, points in drawn for _, y in points], chart.log_y)
    every = math.ceil(len(chart.x_names) / 16) or 1
    named = [(across.percent(x), name) for x, name in enumerate(chart.x_names)][::every]
    return {
        "chart": chart,
        "x_ticks": named or across.ticks(),
        "y_ticks": up.ticks(),
        "lines": [(series, _positions(series, across, up)) for series, _ in drawn],
    }


def _positions(series: Series, across: Axis, up: Axis) -> list[tuple[float, float]]:
    """From the top left corner. A limit with one value runs across the whole plot."""
    positions = [(across.percent(x), round(100 - up.percent(y), 2)) for x, y in _points(series)]
    if series.style == "limit" and len({y for _, y in positions}) == 1:
        return [(0, positions[0][1]), (100, positions[0][1])]
    return positions


def _heatmap(chart: Heatmap) -> dict[str, Any]:
    """Shades follow the square root, so that faint error shows beside the worst."""
    peak = max((value for row in chart.values for value in row if value), default=0.0)
    cells = [
        (x, y, None if value is None else round(math.sqrt(value / peak), 2))
        for y, row in enumerate(chart.values)
        for x, value in enumerate(row)
        if value != 0
    ]
    size = {"height": len(chart.values), "width": len(chart.values[0])}
    return {"chart": chart, "cells": cells, "peak": peak, **size}
