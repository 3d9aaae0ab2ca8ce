"""Places in a picture: the seams between its tiles, and single values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.text import counted
from pytest_labgates.tiling.runtime.axes import COLUMNS, FRAMES, ROWS, Shape, channel_axis

Span = tuple[Count, Count]
"""The first and last boundary of a seam, where boundary `n` precedes pixel `n`. Blends are wide."""


@dataclass(frozen=True)
class Seams:
    rows: Sequence[Span] = ()
    columns: Sequence[Span] = ()
    frames: Sequence[Span] = ()
    cuts: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """For each axis, the boundaries at which the tiles' weights change abruptly."""

    def along(self, axis: int) -> Sequence[Span]:
        return {ROWS: self.rows, COLUMNS: self.columns, FRAMES: self.frames}[axis]

    @property
    def count(self) -> int:
        return len(self.rows) + len(self.columns) + len(self.frames)

    def distance(self, row: int, column: int) -> int | None:
        """Pixels between this one and the nearest seam: 0 beside it, or inside a blend."""
        gaps = [
            max(first - 1 - position, position - last, 0)
            for position, spans in ((row, self.rows), (column, self.columns))
            for first, last in spans
        ]
        return min(gaps, default=None)


@dataclass(frozen=True)
class Place:
    """One value of a picture. An axis that the picture lacks is null."""

    index: Shape
    row: Count
    column: Count
    frame: Count | None
    channel: Count | None
    seam_distance: Count | None
    """Pixels to the nearest seam, where the seams are known."""

    @classmethod
    def at(cls, index: Shape, video: bool, seams: Seams | None = None) -> Place:
        row, column = index[ROWS], index[COLUMNS]
        frame = index[FRAMES] if video else None
        channel = index[channel_axis(video)] if len(index) > 2 else None
        distance = seams.distance(row, column) if seams else None
        return cls(index, row, column, frame, channel, distance)

    def __str__(self) -> str:
        axes = ("row", "column", "frame", "channel")
        words = [f"{a} {getattr(self, a)}" for a in axes if getattr(self, a) is not None]
        if self.seam_distance == 0:
            words.append("on a seam")
        elif self.seam_distance is not None:
            words.append(f"{counted(self.seam_distance, 'pixel')} from a seam")
        return ", ".join(words)
