"""An `audio` subject, whatever its layout."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import SKIPPED
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.layouts.base import STANDARD, Layout
from pytest_labgates.audio.layouts.registry import open_layout
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError


@dataclass(frozen=True)
class Manifest:
    """A corpus whose rows are read when asked for. `settings` and `batches` are public."""

    settings: Settings
    lab: Lab
    layout: Layout

    @property
    def name(self) -> str:
        """The `where` of a finding about the whole corpus."""
        given = self.settings.manifest or self.settings.shards
        return given if isinstance(given, str) else given[0]

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The rows, in order and in constant memory, with these columns.

        They may be `row`, `tar_path`, `tar_offset_data`, `tar_nbytes`, `member`, `duration_s`,
        `language`, or any other that the manifest has. A cell that cannot be read is null.
        """
        names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
        for table in self.layout.read(names, None):
            if table["row"].null_count:
                fault = table.filter(table["row"].is_null()).to_pylist()[0]
                raise InputError(fault["code"], fault["shard"], f"{fault['detail']}.")
            if table["code"].null_count < len(table):
                table = table.filter(pc.invert(clips.has_code(table, [SKIPPED])))
            yield from pa.table({name: self._column(table, name) for name in names}).to_batches()

    def _column(self, table: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
        if clips.OWN + name in table.column_names:
            return table[clips.OWN + name]
        values = table[STANDARD[name]].combine_chunks()
        if name == "tar_path":
            values = paths.renamed(values, lambda shard: os.path.join(self.lab.root, shard))
        return values.cast(clips.SCHEMA.field(STANDARD[name]).type)


def open_manifest(lab: Lab, settings: Settings) -> Manifest:
    return Manifest(settings, lab, open_layout(lab, settings))
