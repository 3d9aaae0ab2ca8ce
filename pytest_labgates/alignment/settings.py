"""The settings of an `alignment` subject."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_labgates.core.declaration.settings import SubjectSettings


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    capture: str | Sequence[str]
    backend: Literal["sglang", "vllm"]
    ranks: int | Sequence[int]
    clock: Literal["shared", "per_rank"] = "shared"
    select: Sequence[int] | None = None
    min_global_correlation: float = 0.995
    min_window_correlation: float = 0.7
    window: int = 1000

    def check(self) -> None:
        if self.select and self.select[0] > self.select[1]:
            raise ValueError("select ends before it starts. Write [first_ns, last_ns].")

    @property
    def patterns(self) -> list[str]:
        return [self.capture] if isinstance(self.capture, str) else list(self.capture)

    @property
    def expected_ranks(self) -> list[int]:
        if isinstance(self.ranks, Sequence):
            return sorted(map(int, self.ranks))
        return list(range(int(self.ranks)))
