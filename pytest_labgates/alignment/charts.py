"""Pictures of the evidence: window correlations, unresolved records, and who waits for whom."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from pytest_labgates.core.charts import Bar, Bars, Chart, Plot, Series, Span, Timeline

MOST_RANKS = 8
MOST_BARS = 16


def charts(gate: str, evidence: Mapping[str, Any]) -> Iterator[Chart]:
    if gate == "alignment.correlation" and evidence["ranks"]:
        yield _correlations(evidence)
    if gate == "alignment.groups" and evidence["method"] == "sequence" and evidence["over_time"]:
        yield _unresolved(evidence)
    if gate == "alignment.straggler" and evidence["timeline"]:
        yield _timeline(evidence)
        yield _lateness(evidence)


def _correlations(evidence: Mapping[str, Any]) -> Plot:
    """The ranks that did not pass come first in the evidence, so they are always drawn."""
    ranks = evidence["ranks"][:MOST_RANKS]
    one_session = len({(rank["worker_id"], rank["restart"]) for rank in ranks}) == 1
    series = [
        Series(
            ("" if one_session else f"{rank['worker_id']} restart {rank['restart']} ")
            + f"rank {rank['dp_rank']}",
            rank["window_starts"],
            rank["window_minima"],
            style="line" if len(rank["window_starts"]) > 1 else "dots",
            red=not rank["passed"],
        )
        for rank in ranks
    ]
    last = max(rank["timed_records"] for rank in ranks)
    limit = Series("limit", [0, last], [evidence["min_window_correlation"]] * 2, style="limit")
    title = "Correlation with the reference rank, by window"
    return Plot(title, "first ordinal of the window", "correlation", [*series, limit])


def _unresolved(evidence: Mapping[str, Any]) -> Plot:
    periods = evidence["over_time"]
    shares = [100 * p["unresolved"] / p["records"] if p["records"] else None for p in periods]
    starts = [period["start_s"] for period in periods]
    series = Series("unresolved", starts, shares, red=not evidence["proven"])
    return Plot("Unresolved records over time", "seconds", "% of records", [series])


def _timeline(evidence: Mapping[str, Any]) -> Timeline:
    lanes: dict[str, list[Span]] = {}
    for span in evidence["timeline"]:
        start, work, wait = (1000 * span[key] for key in ("start_s", "work_s", "wait_s"))
        red = span["last"] and span["dp_rank"] == evidence["straggler_rank"]
        step, done = f"step {span['step']}", start + work
        lanes.setdefault(f"rank {span['dp_rank']}", []).extend(
            [
                Span(start, done, f"{step}: works {work:.4g} ms", red=red),
                Span(done, done + wait, f"{step}: waits {wait:.4g} ms", faint=True),
            ]
        )
    title = f"Work and waiting around step {evidence['worst_step']}, the worst"
    return Timeline(title, "milliseconds", lanes)


def _lateness(evidence: Mapping[str, Any]) -> Bars:
    latest = sorted(evidence["ranks"], key=lambda rank: -rank["mean_lateness_s"])[:MOST_BARS]
    one_engine = len({rank["worker_id"] for rank in latest}) == 1
    bars = [
        Bar(
            ("" if one_engine else f"{rank['worker_id']} ") + f"rank {rank['dp_rank']}",
            max(0.0, 1000 * rank["mean_lateness_s"]),
            red=rank["share_lower_bound"] > evidence["max_straggler_share"],
        )
        for rank in latest
    ]
    return Bars("Mean lateness behind the median rank", bars, unit=" ms")
