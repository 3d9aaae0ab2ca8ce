"""The artifact `rerun`: the red cells and the repeats that each needs, for a script to run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pytest_labgates.repeats.cells.cell import Cell
from pytest_labgates.repeats.cells.grid import RepeatGrid


@dataclass(frozen=True, kw_only=True)
class Rerun:
    cell: str
    fields: Mapping[str, str]
    codes: Sequence[str]
    valid_repeats: int
    repeats_needed: int | None
    """In all. None where more repeats are not the cure."""
    more_repeats: int | None


def rerun(
    name: str, fields: Mapping[str, str], valid: int, needs: Sequence[tuple[str, int | None]]
) -> Rerun:
    """`needs` has a finding's code, and the repeats in all that would settle it, for each."""
    totals = [total for _, total in needs if total is not None]
    needed = max(*totals, valid) if len(totals) == len(needs) else None
    return Rerun(
        cell=name,
        fields=fields,
        codes=list(dict.fromkeys(code for code, _ in needs)),
        valid_repeats=valid,
        repeats_needed=needed,
        more_repeats=None if needed is None else needed - valid,
    )


def red_cells(
    grid: RepeatGrid, verdicts: Iterable[tuple[str, str, int | None]] = ()
) -> list[Rerun]:
    """The cells with a fault or a verdict. A verdict is a cell's name, a code and a total."""
    needs = {cell.name: _of_faults(cell, grid.settings.min_repeats) for cell in grid.cells}
    for name, code, total in verdicts:
        needs[name].append((code, total))
    return [
        rerun(cell.name, cell.fields, cell.valid_repeats, needs[cell.name])
        for cell in grid.cells
        if needs[cell.name]
    ]


def as_artifact(reruns: Sequence[Rerun]) -> dict[str, object]:
    return {"rerun": reruns} if reruns else {}


def _of_faults(cell: Cell, min_repeats: int) -> list[tuple[str, int | None]]:
    """A faulty repeat must be replaced, so its cell needs as many as it was meant to have."""
    meant = max(min_repeats, len(cell.runs))
    return [
        (fault.code, meant if fault.group or fault.where == cell.name else None)
        for fault in cell.all_faults
    ]
