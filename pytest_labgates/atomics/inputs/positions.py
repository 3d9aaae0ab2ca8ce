"""Name the positions at which an input is invalid, however many there are."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import Finding, InputError


@dataclass(frozen=True)
class Positions:
    """A file or an array in one, and how to name a position in it."""

    name: str
    at: Callable[[int], str]

    @classmethod
    def of_array(cls, name: str, unit: str) -> Positions:
        return cls(name, lambda position: f"{name} {unit} {position}")

    def among(self, rows: Integers) -> Positions:
        """The positions of a table of which only these rows were kept."""
        return Positions(self.name, lambda row: self.at(int(rows[row])))

    def places(self, positions: NDArray[Any]) -> Places:
        return Places(len(positions), lambda: (self.at(int(position)) for position in positions))

    def faults(
        self, code: str, positions: NDArray[Any], explain: Callable[[int], str]
    ) -> list[Finding]:
        """A finding for each of a few positions, or one that stands for them all."""
        shown = positions[: SHOWN_ALONE + 1].tolist()
        findings = list(Finding(code, self.at(at), explain(at), group=self.name) for at in shown)
        if len(positions) == len(shown):
            return findings
        (finding,) = findings
        message = f"{finding.message.removesuffix('.')} and {len(positions) - len(shown):,} more."
        return [dataclasses.replace(finding, message=message, places=self.places(positions))]


def read_rows(file: LabFile, columns: Sequence[Column]) -> tuple[pa.Table, Positions]:
    """A whole table and its places, which take a second reading, and so wait for a fault."""

    @functools.cache
    def numbers() -> Integers:
        return np.concatenate([batch.places for batch in tables.read_batches(file, columns)])

    places = Positions(file.name, lambda row: tables.place(file, int(numbers()[row])))
    return tables.read_table(file, columns), places


def filled(table: pa.Table, name: str, places: Positions) -> pa.Array:
    """A column in which a blank leaves nothing to judge."""
    values = table[name].combine_chunks()
    if values.null_count:
        row = values.is_null().index(True).as_py()
        raise InputError("bad_value", places.at(row), f"has no {name}. Fill it in.")
    return values


def out_of_range(indices: NDArray[Any], count: int, places: Positions) -> list[Finding]:
    """Two passes over a mapped array allocate nothing, so only a faulty one is searched."""
    if indices.size == 0 or 0 <= indices.min() <= indices.max() < count:
        return []
    return places.faults(
        "index_out_of_range",
        np.flatnonzero((indices < 0) | (indices >= count)),
        lambda at: (
            f"points at {indices[at]}, and there are {count:,}, numbered from 0. "
            "Correct the index, or rebuild the file."
        ),
    )


def non_finite(weights: NDArray[Any], places: Positions) -> list[Finding]:
    """The rows of `weights` that hold NaN or an infinity."""
    if weights.size == 0 or weights.dtype.kind != "f":
        return []
    if np.isfinite([weights.min(), weights.max()]).all():
        return []
    return places.faults(
        "non_finite_weight",
        np.flatnonzero(~np.isfinite(weights).reshape(len(weights), -1).all(axis=1)),
        lambda _: "has a weight that is missing, NaN or infinite. Correct it, or remove the edge.",
    )


def refuse(faults: Sequence[Finding]) -> None:
    """Raise the first fault, for a caller that has no `atomics.graph` to report it."""
    if faults:
        raise InputError(faults[0].code, faults[0].where, faults[0].message)
