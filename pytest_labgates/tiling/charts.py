"""Pictures of the tiling gates' evidence. Keys that an earlier release lacks are optional."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from pytest_labgates.core.charts import Bar, Bars, Chart, Heatmap, Images, Plot, Series, Table

Evidence = Mapping[str, Any]


def charts(gate: str, evidence: Evidence) -> Iterator[Chart]:
    if gate.startswith("tiling.parity"):
        yield from _thumbnails(evidence)
        yield from _costs(evidence)
        yield from _frame_errors(evidence)
        yield from (_error_map(tiling) for tiling in _compared(evidence) if tiling["error_map"])
    elif gate.startswith("tiling.geometry"):
        yield from _blend_weights(evidence)
    elif gate.startswith("tiling.isolation") and evidence["results_changed"]:
        yield _changed_results(evidence)


def _thumbnails(evidence: Evidence) -> Iterator[Images]:
    if not (thumbnails := evidence.get("thumbnails")):
        return
    centre = thumbnails["centre"]
    frame = "" if centre["frame"] is None else f", frame {centre['frame']}"
    titles = {
        "whole": f"{thumbnails['tiling']}{frame}",
        "zoom": f"Zoom on the worst place: row {centre['row']}, column {centre['column']}{frame}",
    }
    for key, title in titles.items():
        view = thumbnails[key]
        difference = f"Difference (white is {view['white']:.3g})"
        pictures = {"One-shot": view["oneshot"], "Tiled": view["tiled"]}
        yield Images(title, pictures | {difference: view["difference"]})


def _compared(evidence: Evidence) -> list[Evidence]:
    return [*evidence["tilings"], *evidence.get("derived", ())]


def _costs(evidence: Evidence) -> Iterator[Table]:
    if not evidence.get("oneshot_cost"):
        return
    forms = {
        "Max error": ("max_abs_error", "{:.3g}"),
        "PSNR": ("psnr_db", "{:.2f} dB"),
        "Seam": ("seam_pct", "{:.2g}%"),
        "Tint": ("tint", "ΔE {:.2g}"),
        "Detail": ("detail_pct", "{:.2g}%"),
        "Speck": ("speck_pct", "{:.2g}%"),
    }
    rows = [["one-shot", *_cost_cells(evidence["oneshot_cost"]), *[""] * len(forms)]]
    for tiling in _compared(evidence):
        figures = ((tiling.get(key), form) for key, form in forms.values())
        errors = ["" if value is None else form.format(value) for value, form in figures]
        rows.append([tiling["name"], *_cost_cells(tiling["cost"]), *errors])
    header = ["Tiling", "Time", "Peak memory", *forms]
    yield Table("Cost and error of each way to decode", header, rows)


def _cost_cells(cost: Evidence | None) -> list[str]:
    if cost is None:
        return ["", ""]
    peak = cost["peak_bytes"]
    return [f"{cost['seconds']:.3g} s", "" if peak is None else f"{peak / 1e6:,.1f} MB"]


def _frame_errors(evidence: Evidence) -> Iterator[Plot]:
    series = []
    for tiling in _compared(evidence):
        if len(errors := tiling.get("frame_errors", ())) > 1:
            step = tiling["frames_per_error"]
            series.append(Series(tiling["name"], range(0, len(errors) * step, step), errors))
    if series:
        yield Plot("Error of each frame", "frame", "mean absolute error", series)


def _error_map(tiling: Evidence) -> Heatmap:
    """A blend is drawn at its middle."""
    height, width = tiling["shape"][-2:]
    rows = [sum(seam) / 2 / height for seam in tiling["row_seams"]]
    columns = [sum(seam) / 2 / width for seam in tiling["column_seams"]]
    title = f"Largest error over frames and channels, with seams: {tiling['name']}"
    return Heatmap(title, tiling["error_map"], rows, columns, width / height)


def _blend_weights(evidence: Evidence) -> Iterator[Plot]:
    series = []
    for tiling in evidence["tilings"]:
        for blend in tiling.get("blends", ()):
            if blend["kind"] == "hard_cut":
                continue
            weights = blend["weights"]
            step = (blend["width"] + 1) / (len(weights) - 1)
            positions = [index * step for index in range(len(weights))]
            name = f"{tiling['name']}, along {blend['axis']}s"
            series.append(Series(name, positions, weights, red=blend["kind"] == "backwards"))
    if series:
        labels = "pixels or frames into the seam", "weight of the later tile"
        yield Plot("Blend weights", *labels, series)


def _changed_results(evidence: Evidence) -> Bars:
    several = len({served["name"] for served in evidence["schedules"]}) > 1
    bars = []
    for served in evidence["schedules"]:
        label = f"{served['name']}: {served['schedule']}" if several else served["schedule"]
        bars.append(Bar(label, served["results_changed"], red=served["results_changed"] > 0))
    return Bars("Results changed by other requests, per schedule", bars)
