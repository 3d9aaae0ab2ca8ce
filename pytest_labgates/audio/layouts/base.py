"""What the rest of the family needs from a layout, and the steps that layouts share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Protocol

import pyarrow as pa

from pytest_labgates.audio.clips import OWN, Storage
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.tables import Batch


class Layout(Protocol):
    @property
    def storage(self) -> Storage: ...

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        """Tables of clips, in the manifest's order. Each of `wanted` is there, or is an error."""


STANDARD = {
    "row": "row",
    "tar_path": "shard",
    "tar_offset_data": "offset",
    "tar_nbytes": "nbytes",
    "member": "member",
    "duration_s": "duration",
    "language": "language",
}
"""The names by which a gate asks for columns, and where a table of clips has them."""


def own_columns(wanted: Sequence[str], offered: Sequence[str]) -> list[Column]:
    """The wanted columns that a layout does not make itself, and so must find in the manifest."""
    return [Column(OWN + name, "any", (name,)) for name in wanted if name not in offered]


def own_arrays(batch: Batch) -> dict[str, pa.Array]:
    return {name: batch.data[name] for name in batch.data.schema.names if name.startswith(OWN)}


def unread(batch: Batch) -> dict[int, tuple[str, str]]:
    """The rows with a cell that could not be read, and the line of each."""
    return {
        fault.row: ("bad_field", f"{batch.where(fault.row)}: {fault.detail}")
        for fault in reversed(batch.faults)
    }
