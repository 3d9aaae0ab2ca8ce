"""`repeats.complete`: every cell has enough repeats, and they are what they claim to be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import NOT_EMPTY, Count, PositiveInt, Rules
from pytest_labgates.core.results import Status, worst
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.repeats.cells.grid import RepeatGrid
from pytest_labgates.repeats.formats import RepeatUnit


@dataclass(frozen=True)
class CellCount:
    """One cell."""

    cell: str
    valid_repeats: Count
    """Of the metric that has fewest."""
    status: Status


@dataclass(frozen=True, kw_only=True)
class CompleteEvidence:
    """The evidence of `repeats.complete`."""

    repeat_unit: RepeatUnit
    """Separate processes (a file counts as one), samples inside one, or rows of a table."""
    min_repeats: Annotated[int, Rules(minimum=2)]
    files_read: Count
    cells_total: PositiveInt
    cells_complete: Count
    cells: Annotated[Sequence[CellCount], NOT_EMPTY]
    """At most 100, red ones before others. The artifact `cells` then has them all."""


def check_complete(grid: RepeatGrid) -> Measurement[CompleteEvidence]:
    """Every declared or found cell has `min_repeats` valid, distinct repeats of the same run."""
    counts = [
        CellCount(cell.name, cell.valid_repeats, worst(f.status for f in cell.all_faults))
        for cell in grid.cells
    ]
    overflow = Overflow()
    evidence = CompleteEvidence(
        repeat_unit=grid.repeat_unit,
        min_repeats=grid.settings.min_repeats,
        files_read=grid.files_read,
        cells_total=len(counts),
        cells_complete=sum(count.status is Status.PASS for count in counts),
        cells=overflow.cap("cells", counts, lambda c: (c.status.weight, -c.valid_repeats)),
    )
    fewest = min(count.valid_repeats for count in counts)
    summary = (
        f"{evidence.cells_complete:,} of {counted(len(counts), 'cell')} complete{grid.unread}; "
        f"fewest valid repeats {fewest:,}, needed {evidence.min_repeats:,}"
    )
    sound = sum(count.valid_repeats >= evidence.min_repeats for count in counts)
    artifacts = {**overflow.artifacts, **grid.artifacts}
    return Measurement(summary, evidence, grid.faults(), artifacts, sound=sound)
