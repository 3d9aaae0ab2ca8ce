"""Name positions: those of neurons, by their ids, and those at which an input is invalid."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.core.findings import FindingTable, as_utf8
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column, converted
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import Finding, InputError, Status

EXPLAINED = 100
"""Faults of one kind that get a message of their own."""
ROWS_AT_ONCE = 2**20
UNKNOWN = -1
_EXPONENT_FORM = r"^[0-9](\.[0-9]+)?[eE]\+[0-9]+$"


@dataclass(frozen=True)
class Positions:
    """A file or an array in one. A position's place is `prefix` and its number."""

    name: str
    prefix: str
    numbers: Callable[[Integers], Integers | pa.Array] = np.asarray

    @classmethod
    def of_array(cls, name: str, unit: str) -> Positions:
        return cls(name, f"{name} {unit} ")

    def at(self, position: int) -> str:
        return f"{self.prefix}{self.numbers(np.array([position]))[0]}"

    def among(self, rows: Integers) -> Positions:
        """The positions of a table of which only these rows were kept."""
        return Positions(self.name, self.prefix, lambda kept: self.numbers(rows[kept]))

    def faults(
        self,
        code: str,
        positions: Integers,
        messages: Iterable[str],
        others: str = "has the same fault.",
        status: Status = Status.FAIL,
    ) -> FindingTable:
        """A fault at each position. The first few take the `messages`, and the rest `others`."""
        explained = zip(positions[:EXPLAINED], messages, strict=False)
        first = [
            Finding(code, self.at(at), text, status, group=self.name) for at, text in explained
        ]
        faults = FindingTable(first)
        for start in range(len(first), len(positions), ROWS_AT_ONCE):
            where = spelled(self.prefix, self.numbers(positions[start : start + ROWS_AT_ONCE]))
            faults.add(code, where, others, status, group=self.name)
        return faults


def spelled(*parts: str | pa.Array | Integers) -> pa.Array:
    """Texts and columns, joined row by row."""
    texts = [
        as_utf8(part) if isinstance(part, str) else pa.array(part).cast(pa.string())
        for part in parts
    ]
    return pc.binary_join_element_wise(*texts, "")


def joined(*parts: Sequence[Finding]) -> FindingTable:
    faults = FindingTable()
    for part in parts:
        faults.extend(part)
    return faults


def read_rows(file: LabFile, columns: Sequence[Column]) -> tuple[pa.Table, Positions]:
    """A whole table and its places, which take a second reading, and so wait for a fault."""

    @functools.cache
    def numbers() -> Integers:
        return np.concatenate([batch.places for batch in tables.read_batches(file, columns)])

    prefix = tables.place(file, 0).removesuffix("0")
    return tables.read_table(file, columns), Positions(file.name, prefix, lambda at: numbers()[at])


def filled(table: pa.Table, name: str, places: Positions) -> pa.Array:
    """A column in which a blank leaves nothing to judge."""
    values = table[name].combine_chunks()
    if values.null_count:
        row = values.is_null().index(True).as_py()
        raise InputError("bad_value", places.at(row), f"has no {name}. Fill it in.")
    return values


def out_of_range(indices: NDArray[Any], count: int, places: Positions) -> Sequence[Finding]:
    """Two passes over a mapped array allocate nothing, so only a faulty one is searched."""
    if indices.size == 0 or 0 <= indices.min() <= indices.max() < count:
        return []
    strays = np.flatnonzero((indices < 0) | (indices >= count))
    remedy = "Correct it, or if a scatter marks dropped tokens so, set `ignore_index`."
    messages = (f"points at {indices[at]}, outside 0 to {count - 1}. {remedy}" for at in strays)
    return places.faults("index_out_of_range", strays, messages)


def non_finite(weights: NDArray[Any], places: Positions, mask: float = 0) -> Sequence[Finding]:
    """The rows of `weights` that hold NaN, or an infinity other than `mask`."""
    is_float = weights.size and weights.dtype.kind == "f"
    if not is_float or np.isfinite([weights.min(), weights.max()]).all():
        return []
    is_usable = np.isfinite(weights) | (weights == mask)
    rows = np.flatnonzero(~is_usable.reshape(len(weights), -1).all(axis=1))
    message = "has a weight that is missing, NaN or infinite. Correct it, or remove the edge."
    return places.faults("non_finite_weight", rows, [], message)


def refuse(faults: Sequence[Finding]) -> None:
    """Raise the first fault, for a caller that has no `atomics.graph` to report it."""
    if faults:
        raise InputError("bad_value", faults[0].where, faults[0].message)


@dataclass(frozen=True)
class Names:
    """How `count` neurons are called. Without `ids`, each goes by its position."""

    count: int
    ids: pa.Array | None = None

    def of(self, position: int) -> str:
        return str(position if self.ids is None else self.ids[position].as_py())

    def of_all(self, positions: Integers) -> pa.Array:
        named = pa.array(positions) if self.ids is None else self.ids.take(positions)
        return named.cast(pa.string())

    def positions(self, ids: pa.Array) -> Integers:
        """The position of each id, or UNKNOWN."""
        textual = self.ids is not None and self.ids.type == pa.string()
        wanted = converted(ids, "text" if textual else "int")
        found = wanted if self.ids is None else pc.index_in(wanted, value_set=self.ids)
        positions = found.cast(pa.int64()).fill_null(UNKNOWN).to_numpy()
        return np.where((positions >= 0) & (positions < self.count), positions, UNKNOWN)


def as_ids(values: pa.Array, where: str) -> pa.Array:
    """A column as 64-bit integers if all of it is that, else as text. No digit is lost."""
    if pa.types.is_signed_integer(values.type):
        return values.cast(pa.int64())
    encoded = converted(values, "text").dictionary_encode(null_encoding="encode")
    text = encoded.dictionary
    numbers = converted(text, "int")
    if numbers.null_count == text.null_count:
        return numbers.take(encoded.indices)
    damaged = text.filter(
        pc.and_(numbers.is_null(), pc.match_substring_regex(text, _EXPONENT_FORM))
    )
    if len(damaged):
        message = f"has the id {damaged[0]}, which lost digits as a float. Export ids as integers."
        raise InputError("bad_value", where, message)
    return text.take(encoded.indices)
