"""Neurons go by position, or by ids: names, or integers too large and sparse to be positions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.core.reading.columns import converted
from pytest_labgates.core.results import InputError

UNKNOWN = -1
_EXPONENT_FORM = r"^[0-9](\.[0-9]+)?[eE]\+[0-9]+$"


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
        raise InputError(
            "bad_value",
            where,
            f"has the id {damaged[0]}, which lost digits as a float, so neurons may have merged. "
            "Export the ids again, as integers or text.",
        )
    return text.take(encoded.indices)
