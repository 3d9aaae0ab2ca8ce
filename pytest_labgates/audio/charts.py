"""Pictures of the audio gates: bad rows by code, by shard and by language."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from pytest_labgates.core.charts import Bar, Bars, Chart

_MOST_BARS = 12


def charts(gate: str, evidence: Mapping[str, Any]) -> Iterator[Chart]:
    if gate in ("audio.labels", "audio.disjoint"):
        return
    languages = evidence["per_language"]
    if evidence["failed"]:
        red = evidence["lower_bound"] < evidence["min_success"]
        failed = {name: counts["fail"] for name, counts in languages.items() if counts["fail"]}
        yield from _bars("Bad rows by code", evidence["errors"], red)
        yield from _bars("Bad rows by shard", evidence["failed_by_shard"], red)
        yield from _bars("Bad rows by language", failed, red)
    elif gate == "audio.decode":
        sound = {name: counts["ok"] for name, counts in languages.items()}
        yield from _bars("Clips decoded by language", sound, red=False)


def _bars(title: str, counts: Mapping[str, int], red: bool) -> Iterator[Bars]:
    """Nothing for a single count, which the findings state already."""
    if len(counts) > 1:
        largest = sorted(counts.items(), key=lambda item: -item[1])[:_MOST_BARS]
        suffix = f" (the {_MOST_BARS} largest)" if len(counts) > _MOST_BARS else ""
        yield Bars(title + suffix, [Bar(name, count, red) for name, count in largest])
