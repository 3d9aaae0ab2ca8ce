"""Keep a long list short in the report, and whole in an artifact."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")

LIST_CAP = 100
"""The most entries of an open-ended list that go into the report."""


def capped(
    items: Sequence[Item], rank: Callable[[Item], Any] | None = None, most: int = LIST_CAP
) -> list[Item]:
    """The first `most` items, or those that `rank` highest, in their own order."""
    if rank is None:
        return list(items[:most])
    chosen = heapq.nlargest(most, range(len(items)), key=lambda index: rank(items[index]))
    return [items[index] for index in sorted(chosen)]


class Overflow:
    """Caps a measurement's lists. `artifacts` has the whole of each list that was cut."""

    def __init__(self) -> None:
        self.artifacts: dict[str, object] = {}
        self.omitted: dict[str, int] = {}

    def cap(
        self, name: str, items: Sequence[Item], rank: Callable[[Item], Any] | None = None
    ) -> list[Item]:
        if len(items) > LIST_CAP:
            self.artifacts[name] = list(items)
            self.omitted[name] = len(items) - LIST_CAP
        return capped(items, rank)
