"""Pictures of the evidence: who is late when, and the correlations by window."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from pytest_labgates.core.charts import Bar, Bars, Chart, Strip, Strips

MOST_RANKS = 32


def charts(gate: str, evidence: Mapping[str, Any]) -> Iterator[Chart]:
    if gate == "alignment.correlation" and evidence["ranks"]:
        yield _correlations(evidence)
    if gate == "alignment.straggler" and evidence.get("lateness"):
        yield _lateness(evidence)
        bars = [Bar(own["name"], own["saving_pct"], red=True) for own in evidence["causes"]]
        yield Bars("What mending each would save", bars, unit="%")


def _correlations(evidence: Mapping[str, Any]) -> Strips:
    """The ranks that did not pass come first in the evidence, so they are always drawn."""
    ranks = evidence["ranks"][:MOST_RANKS]
    one_session = len({(rank["worker_id"], rank["restart"]) for rank in ranks}) == 1
    strips = [
        Strip(
            ("" if one_session else f"{rank['worker_id']} restart {rank['restart']} ")
            + f"rank {rank['dp_rank']}",
            [1 if value is None else 1 - value for value in rank["window_minima"]],
            note="" if rank["passed"] else "in doubt",
        )
        for rank in ranks
    ]
    return Strips(
        "How far each rank is from the reference rank, by window",
        strips,
        x_label="ordinal",
        x_end=max(rank["timed_records"] for rank in ranks),
        scale=1 - evidence["min_window_correlation"],
        unit=" under a correlation of 1",
    )


def _lateness(evidence: Mapping[str, Any]) -> Strips:
    blamed = {rank: cause["kind"] for cause in evidence["causes"] for rank in cause["ranks"]}
    strips = []
    for row in evidence["lateness"]:
        first, last, latest = row["first_rank"], row["last_rank"], row["latest_rank"]
        label = f"rank {first}" if first == last else f"ranks {first}-{last}"
        note = "late" if first == last else f"rank {latest}"
        notes = {"ranks": note, "role": "more work"}
        strips.append(Strip(label, row["late_pct"], notes.get(blamed.get(latest, ""), "")))
    scale = max(2 * evidence["max_wait_pct"], *(max(strip.values) for strip in strips))
    title = "How late each rank is, over time"
    return Strips(title, strips, "seconds", evidence["seconds"], scale, "% of the time")
