"""The settings of an `atomics` subject."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_labgates.core.declaration.settings import SubjectSettings

_GRAPH_ONLY = ("columns", "neurons", "model", "sign_policy", "weight_scale", "events", "focus")


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    graph: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    neurons: str | None = None
    model: str | None = None
    sign_policy: Mapping[str, Any] | None = None
    weight_scale: float | None = None
    events: str | None = None
    step: int | None = None
    delay: int | None = None
    focus: Sequence[int | str] = ()
    index: str | None = None
    values: str | None = None
    runs: int = 100
    devices: Sequence[str] = ("cpu", "cuda")
    dtype: str = "float32"
    kernel: str = "scatter_add"
    recorded: str | None = None
    max_error: float | None = None

    def runs_on(self, device: str) -> bool:
        return device == "cpu" if self.recorded else device in self.devices

    def check(self) -> None:
        given = {key for key, value in vars(self).items() if value not in (None, (), {})}
        stray = [key for key in _GRAPH_ONLY if key in given and "graph" not in given]
        mistakes = {
            "needs either `graph`, or both `index` and `values`": (
                given & {"graph", "index", "values"} not in ({"graph"}, {"index", "values"})
            ),
            f"has no `graph`, so it cannot use {', '.join(stray)}. Remove that": stray,
            "needs both `step` and `delay`, or neither. For no delay, write `delay: 0`": (
                len(given & {"step", "delay"}) == 1
            ),
            "has `step`, so it needs `events`": "step" in given and "events" not in given,
            "has `model`, which holds the signs and the scale. Remove the inline ones": (
                "model" in given and given & {"sign_policy", "weight_scale"}
            ),
            "has `sign_policy`, so it needs `neurons`, the table of their transmitters": (
                "sign_policy" in given and "neurons" not in given
            ),
            "has `recorded` and `events`. Say which step was recorded, with `step` and `delay`": (
                {"recorded", "events"} <= given and "step" not in given
            ),
            "has `recorded`, so no `kernel` runs. Remove one of the two": (
                "recorded" in given and self.kernel != Settings.kernel
            ),
        }
        if mistake := next((text for text, made in mistakes.items() if made), None):
            raise ValueError(f"{mistake}.")
