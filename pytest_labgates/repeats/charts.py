"""Pictures of the evidence: each cell against its limit, and the repeats behind it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from pytest_labgates.core.capping import capped
from pytest_labgates.core.charts import Bar, Bars, Chart, Interval, Intervals, Plot, Series, Table

CELLS_DRAWN = 16
RUNS_DRAWN = 4
_FIELD = re.compile(r"([^\s=]+)=")
"""In the name of a cell. Along an axis there is room only for the values."""

Entry = Mapping[str, Any]


def charts(gate: str, evidence: Mapping[str, Any]) -> Iterator[Chart]:
    if gate == "repeats.cv":
        yield from _of_spread(evidence)
    elif gate == "repeats.regression" and evidence["cells"]:
        for metric, cells in _by_metric(evidence["cells"]):
            yield _intervals(metric, cells, evidence)
        looked_at = [cell for cell in evidence["cells"] if cell.get("looks")]
        yield from map(_looks, _worst_first(looked_at, RUNS_DRAWN))
        yield change_table(evidence["cells"], evidence, CELLS_DRAWN)


def change_table(cells: Sequence[Entry], evidence: Entry, most: int | None = None) -> Table:
    """Before, after, change and bounds, worst first, and then the suite's geometric means."""
    shown = _worst_first(cells, most or len(cells))
    means = [mean for mean in evidence.get("suite", ()) if mean["cells"] > 1]
    entries = [*shown, *means]
    rows = [*map(_row_of_cell, shown), *map(_row_of_mean, means)]
    title = f"Against {evidence['baseline']}, worst first"
    if len(shown) < evidence["cells_compared"]:
        title += f" ({len(shown):,} of {evidence['cells_compared']:,})"
    header = ["cell", "metric", "before", "after", "worse by", "bounds", "status"]
    return Table(title, header, rows, [at for at, entry in enumerate(entries) if _is_red(entry)])


def _row_of_cell(cell: Entry) -> list[str]:
    kind = "mean" if "mean" in cell else "geometric_mean"  # As reports before 0.3 have it.
    before, after = cell[f"baseline_{kind}"], cell[kind]
    return [cell["cell"], cell["metric"], f"{before:.5g}", f"{after:.5g}", *_change(cell)]


def _row_of_mean(mean: Entry) -> list[str]:
    return [f"geometric mean of {mean['cells']:,}", mean["metric"], "", "", *_change(mean)]


def _change(entry: Entry) -> list[str]:
    bounds = f"{_signed(entry['lower_pct'])} to {_signed(entry['upper_pct'])}"
    middle = "middle " if entry.get("trimmed") else ""  # Before and after are of all repeats.
    return [middle + _signed(entry["regression_pct"]), bounds, entry["status"]]


def _signed(percent: float | None) -> str:
    if percent is None:
        return "any"
    return f"{percent:+.1f}%" if abs(percent) < 1e4 else f"{percent:+.2g}%"


def _is_red(cell: Entry) -> bool:
    return bool(cell["status"] != "pass")


def _by_metric(cells: Sequence[Entry]) -> Iterator[tuple[str, list[Entry]]]:
    for metric in dict.fromkeys(cell["metric"] for cell in cells):
        yield metric, [cell for cell in cells if cell["metric"] == metric]


def _worst_first(cells: Sequence[Entry], most: int) -> list[Entry]:
    """Red cells are kept before any other."""
    kept = capped(cells, lambda cell: (_is_red(cell), cell["regression_pct"]), most)
    return sorted(kept, key=lambda cell: -cell["regression_pct"])


def _intervals(metric: str, cells: Sequence[Entry], evidence: Entry) -> Intervals:
    rows = [
        Interval(c["cell"], c["regression_pct"], c["lower_pct"], c["upper_pct"], _is_red(c))
        for c in _worst_first(cells, CELLS_DRAWN)
    ]
    title = f"How much worse {metric} is than in the baseline"
    limits = {{**evidence, **cell}["max_regression_pct"] for cell in cells}
    return Intervals(title, rows, "%", limits.pop() if len(limits) == 1 else None)


def _looks(cell: Entry) -> Plot:
    """The bounds close in with each look, until the cell is decided or the budget ends."""
    repeats, estimates, lowers, uppers = zip(*cell["looks"], strict=True)
    limit, unseen = cell["max_regression_pct"], cell["max_unseen_pct"]
    # The first bounds can be so wide that they would flatten the rest.
    top, bottom = max(*estimates, unseen) + unseen, min(*estimates, 0) - unseen
    highs = [top if upper is None else min(upper, top) for upper in uppers]
    lows = [max(lower, bottom) for lower in lowers]
    ends = [0, repeats[-1] + 1]
    across = [repeats[0] - 0.5, *repeats]  # A single look must have a width too.
    outline = [highs[0], *highs, *reversed(lows), lows[0]]
    series = [
        Series("bounds", across + across[::-1], outline, style="band"),
        Series("estimate", repeats, estimates),
        Series(cell["status"], repeats[-1:], estimates[-1:], style="dots", red=_is_red(cell)),
        Series(f"limit {limit:g}%", ends, [limit, limit], style="limit"),
    ]
    title = f"{cell['cell']} ({cell['metric']}): {cell['status']} after {repeats[-1]:,} repeats"
    return Plot(title, "repeats", "% worse than the baseline", series)


def _of_spread(evidence: Entry) -> Iterator[Chart]:
    for metric, cells in _by_metric(evidence["cells"]):
        drawn = capped(cells, lambda cell: (_is_red(cell), cell["cv_pct"] or 0), CELLS_DRAWN)
        if len(drawn) > 1:
            yield _limits(metric, drawn, by_bounds=evidence["decided_by"] == "bounds")
        if measured := [c for c in drawn if c["cv_pct"] is not None and any(c["values"])]:
            yield _repeats(metric, measured)


def _limits(metric: str, cells: Sequence[Entry], by_bounds: bool) -> Bars:
    key, title = ("cv_upper_pct", "Upper bound on the CV") if by_bounds else ("cv_pct", "CV")
    bars = [Bar(cell["cell"], cell[key], _is_red(cell), cell["max_cv_pct"]) for cell in cells]
    return Bars(f"{title} of {metric}, against the limit", bars, "%")


def _repeats(metric: str, cells: Sequence[Entry]) -> Plot:
    """A cell whose repeats all lie between the dashed lines has a CV within the limit."""
    series = []
    for name, red in (("passed", False), ("did not pass", True)):
        dots = [(x, y) for x, c in enumerate(cells) if _is_red(c) == red for y in _deviations(c)]
        if dots:
            across, up = zip(*dots, strict=True)
            series.append(Series(name, across, up, style="dots", red=red))
    limit, ends = cells[0]["max_cv_pct"], [-0.5, len(cells) - 0.5]
    series += [Series(f"{y:+g}%", ends, [y, y], style="limit") for y in (limit, -limit)]
    fields = ", ".join(_FIELD.findall(cells[0]["cell"])) or "cell"
    names = [_FIELD.sub("", cell["cell"]) for cell in cells]
    return Plot(f"Repeats of {metric}", fields, "% from the cell's mean", series, x_names=names)


def _deviations(cell: Entry) -> list[float]:
    mean = fmean(cell["values"])
    return [100 * (value / mean - 1) for value in cell["values"]]
