"""64-bit keys for rows, and an index of any number of them in flat memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from fastcrc import crc64
from numpy.typing import NDArray

from pytest_labgates.audio import clips

Keys = NDArray[np.uint64]

RUN_KEYS = 2**21
"""More keys than this wait in temporary files."""
_STEP = 0x9E3779B97F4A7C15
"""That of SplitMix64. It keeps equal values in different columns apart."""


def hashed(*columns: pa.Array | pa.ChunkedArray) -> Keys:
    """A key for each row of these columns of text or numbers. It is the same in every process."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for position, column in enumerate(columns, 1):
        if column.null_count < len(column):
            mixed = _mixed(_bits(column) + np.uint64(position * _STEP % 2**64))
            keys += mixed * np.asarray(column.is_valid()) if column.null_count else mixed
    return keys


def _bits(column: pa.Array | pa.ChunkedArray) -> Keys:
    if pa.types.is_integer(column.type):
        return clips.numbers(column, 0).astype(np.uint64)
    if pa.types.is_floating(column.type):
        return clips.numbers(column, 0).astype(np.float64).view(np.uint64)
    labels, texts = clips.labelled(column)
    return np.array([crc64.xz((text or "").encode()) for text in texts], np.uint64).take(labels)


def _mixed(bits: Keys) -> Keys:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


class Index:
    """Keys in sorted runs, each with a record of the type `record` if one is given."""

    def __init__(self, record: np.dtype[Any] | None = None) -> None:
        self._record = np.dtype([]) if record is None else record
        self._runs: list[tuple[Keys, NDArray[Any]]] = []
        self._held: list[tuple[Keys, NDArray[Any]]] = []
        self._held_keys = 0

    @classmethod
    def of(cls, parts: Iterable[Keys]) -> Index:
        index = cls()
        for keys in parts:
            index.add(keys)
        return index

    def __bool__(self) -> bool:
        return bool(self._runs or self._held_keys)

    def add(self, keys: Keys, records: NDArray[Any] | None = None) -> None:
        self._held.append((keys, np.empty(len(keys), self._record) if records is None else records))
        self._held_keys += len(keys)
        if self._held_keys >= RUN_KEYS:
            keys, records = self._sorted().pop()
            self._runs.append((_on_disk(keys), _on_disk(records)))

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        return self.find(keys)[0]

    def find(self, keys: Keys) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        """Whether each key is here, and its record if it is."""
        is_found, found = np.zeros(len(keys), bool), np.zeros(len(keys), self._record)
        order = np.argsort(keys)  # A search for sorted keys goes through a run once.
        for run, records in self._sorted():
            at = np.minimum(np.searchsorted(run, keys[order]), len(run) - 1)
            hits = run[at] == keys[order]
            is_found[order[hits]], found[order[hits]] = True, records[at[hits]]
        return is_found, found

    def repeated(self) -> Index:
        """The keys that were added more than once."""
        runs, repeated = [run for run, _ in self._sorted()], Index()
        edges = np.array([2**64 * part // len(runs) for part in range(1, len(runs))], np.uint64)
        for parts in zip(
            *(np.split(run, np.searchsorted(run, edges)) for run in runs), strict=True
        ):
            keys = np.sort(np.concatenate(parts))
            repeated.add(np.unique(keys[1:][keys[1:] == keys[:-1]]))
        return repeated

    def _sorted(self) -> list[tuple[Keys, NDArray[Any]]]:
        if self._held_keys:
            keys, records = map(np.concatenate, zip(*self._held, strict=True))
            order = np.argsort(keys)
            self._runs.append((keys[order], records[order]))
        self._held, self._held_keys = [], 0
        return self._runs


def _on_disk(values: NDArray[Any]) -> NDArray[Any]:
    if not values.nbytes:
        return values
    with tempfile.TemporaryFile() as file:
        values.tofile(file)
        return np.memmap(file, values.dtype, "r")
