"""Places in a picture: the seams between its tiles, and single values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.tiling.runtime.axes import BATCH, CHANNELS, COLUMNS, FRAMES, ROWS, Shape

Span = tuple[Count, Count]
"""The first and last boundary of a seam, where boundary `n` precedes pixel `n`. Blends are wide."""


@dataclass(frozen=True)
class Seams:
    """For each axis that was cut. Both are empty where nothing is known, as for saved arrays."""

    spans: Mapping[int, Sequence[Span]] = field(default_factory=dict)
    cuts: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """The boundaries at which the tiles' weights change abruptly."""

    def along(self, axis: int) -> Sequence[Span]:
        return self.spans.get(axis, ())

    def near_cuts(self, axis: int) -> list[int]:
        """A tile's outermost pixel is often its worst, so a cut's neighbours count too."""
        offsets = (0,) if axis == FRAMES else (-1, 0, 1)
        return [cut + offset for cut in self.cuts.get(axis, ()) for offset in offsets]


@dataclass(frozen=True)
class Place:
    """One value of a picture. An axis of length 1 is null."""

    row: Count
    column: Count
    frame: Count | None
    channel: Count | None
    item: Count | None
    """Of the batch."""

    @classmethod
    def at(cls, index: Shape, shape: Shape) -> Place:
        others = (index[axis] if shape[axis] > 1 else None for axis in (FRAMES, CHANNELS, BATCH))
        return cls(index[ROWS], index[COLUMNS], *others)

    def __str__(self) -> str:
        return ", ".join(f"{axis} {at}" for axis, at in vars(self).items() if at is not None)
