"""The bad rows of one subject, gathered from the artifacts of its gates."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import WHOLE_SHARD
from pytest_labgates.core.results import InputError

ARTIFACTS = ("bad_rows", "bad_shards")

_ABSENCE = ("missing_clip", "missing_shard")
DAMAGE = (
    "missing_member",
    "short_shard",
    "corrupt_shard",
    "truncated",
    "corrupt",
    "md5_mismatch",
    "empty",
    "copied_shard",
    "bad_sidecar",
    "decoder_crash",
    "decoder_hang",
)
"""The faults that a new copy of the file may cure."""

_COLUMNS = ("row", "file", "line", "shard", "member", "code", "detail")
_SCHEMA = pa.schema([clips.SCHEMA.field(name) for name in _COLUMNS])
_SAME_FAULT = ("row", "shard", "member", "code", "file", "line")


class BadRows:
    """Each fault once, in the order of the rows. Those of whole shards, with no row, come last."""

    def __init__(self, tables: Iterable[pa.Table]) -> None:
        listed = (table.select(_COLUMNS).cast(_SCHEMA) for table in map(clips.widened, tables))
        table = pa.concat_tables([_SCHEMA.empty_table(), *listed])
        # One gate may know a row's member where another does not.
        member = pc.if_else(table["row"].is_null(), table["member"], None)
        keys = table.select(_SAME_FAULT).set_column(2, "member", member)
        order = pc.sort_indices(keys, [(name, "ascending") for name in _SAME_FAULT])
        is_new = clips.changes(*keys.take(order).columns)
        self.table = table.take(order).filter(is_new)

    @classmethod
    def load(cls, artifacts: Iterable[Path]) -> BadRows:
        tables = []
        for path in artifacts:
            try:
                tables.append(pq.read_table(path))
            except (OSError, pa.ArrowException):
                message = "is an artifact of the report, and cannot be read. Run the gates again."
                raise InputError("missing_file", str(path), message) from None
        return cls(tables)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.table.to_batches(max_chunksize=2**14):
            yield from batch.to_pylist()

    @functools.cached_property
    def rows(self) -> NDArray[np.int64]:
        """The bad rows' numbers in order, from 0, across all files of the manifest."""
        return np.unique(clips.numbers(self.table["row"].drop_null()))

    def among(self, table: pa.Table) -> pa.Table:
        """The bad rows of a table of clips."""
        return table.filter(self._is_bad(table))

    def not_among(self, table: pa.Table) -> pa.Table:
        """The rows of a table of clips that stay."""
        return table.filter(~self._is_bad(table) & np.asarray(table["row"].is_valid()))

    def _is_bad(self, table: pa.Table) -> NDArray[np.bool_]:
        numbers = clips.numbers(table["row"])
        return np.searchsorted(self.rows, numbers, "right") > np.searchsorted(self.rows, numbers)

    @functools.cached_property
    def shards(self) -> frozenset[str]:
        """The shards or loose files that have a bad row, or a fault of their own."""
        return frozenset(self.table["shard"].unique().drop_null().to_pylist())

    def lines(self, file: str) -> frozenset[int]:
        """The bad lines of one manifest file or, if it has no lines, its bad rows from 0."""
        return frozenset(self._lines[file].as_py() if file in self._lines else ())

    def damaged(self, absent: bool = True) -> list[str]:
        """The files that are damaged or absent, each once."""
        return self._shards_with(DAMAGE + _ABSENCE * absent)

    def lost_shards(self) -> list[str]:
        """The shards that cannot be read to their end, and may have held unknown clips."""
        return self._shards_with(WHOLE_SHARD)

    def _shards_with(self, codes: Iterable[str]) -> list[str]:
        shards = self.table.filter(clips.has_code(self.table, codes))["shard"]
        return sorted(shards.unique().drop_null().to_pylist())

    @functools.cached_property
    def _lines(self) -> dict[str, pa.ListScalar]:
        placed = self.table.filter(self.table["line"].is_valid())
        by_file = placed.group_by("file").aggregate([("line", "list")])
        return dict(zip(by_file["file"].to_pylist(), by_file["line_list"], strict=True))
