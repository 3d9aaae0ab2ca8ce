"""Pictures: errors against the bound, the bound over a run, and where two runs part."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_labgates.core.charts import Chart, Plot, Series, Table


def charts(gate: str, evidence: Mapping[str, Any]) -> Iterator[Chart]:
    if evidence.get("differences"):
        yield _operations(evidence["differences"], evidence["operations"])
    if evidence.get("worst_targets"):
        yield _errors(evidence["worst_targets"], evidence["targets_outside_bound"])
    scan = evidence.get("scan")
    if scan and len(scan["profile"]["steps"]) > 1 and any(scan["profile"]["bounds"]):
        yield _steps(scan["profile"], evidence.get("max_error"))
    if evidence.get("raster"):
        yield _raster(evidence["raster"], evidence["first_differing_step"])


def _operations(differences: Sequence[Mapping[str, Any]], operations: int) -> Table:
    rows = [
        [
            f"{found['position'] + 1:,}",
            found["operation"] + (f", in {found['backward']}" if found["backward"] else ""),
            found["module"],
            found["forward_line"] or found["line"],
            found["cause"] + (", accepted" if found["accepted"] else ""),
            found["cure"] or "",
        ]
        for found in differences
    ]
    return Table(
        f"The operations that differ, the first on top (of {operations:,})",
        ["Number", "Operation", "Module", "Line", "Cause", "Repeats under"],
        rows,
        [number for number, found in enumerate(differences) if not found["accepted"]],
    )


def _errors(targets: Sequence[Mapping[str, Any]], outside: int) -> Plot:
    """The first `outside` targets break their bound. A logarithmic axis has no place for zero."""
    ranks = range(1, len(targets) + 1)
    errors = [target["error"] or None for target in targets]
    series = [
        Series("bound", ranks, [target["bound"] or None for target in targets], "limit"),
        Series("error within the bound", ranks[outside:], errors[outside:], "dots"),
        Series("error outside the bound", ranks[:outside], errors[:outside], "dots", red=True),
    ]
    return Plot(
        "Observed error against the bound",
        "targets, the worst first",
        "distance from the exact sum",
        [drawn for drawn in series if any(drawn.y)],
        log_y=True,
    )


def _steps(profile: Mapping[str, Any], limit: float | None) -> Plot:
    steps, bounds = profile["steps"], profile["bounds"]
    series = [Series("largest bound", steps, bounds)]
    if limit is not None:
        series.append(Series("max_error", [steps[0], steps[-1]], [limit, limit], "limit"))
        over = [bound if bound and bound > limit else None for bound in bounds]
        if any(over):
            series.append(Series("over budget", steps, over, "dots", red=True))
    return Plot("The bound over the run", "step of the spikes", "bound", series)


def _raster(raster: Mapping[str, Any], step: int) -> Plot:
    labels = {"both": "both runs", "events": "first run only", "other_events": "second run only"}
    series = [
        Series(label, raster[key]["steps"], raster[key]["neurons"], "dots", key == "other_events")
        for key, label in labels.items()
        if raster[key]["steps"]
    ]
    return Plot(f"Both runs' spikes around step {step}", "step", "neuron", series)
