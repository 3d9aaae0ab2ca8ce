"""`format: offsets`: a table of byte ranges in tar shards."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.layouts import base, paths
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column, Kind
from pytest_labgates.core.reading.fields import locate

KINDS: dict[str, Kind] = {
    "tar_path": "text",
    "tar_offset_data": "int",
    "tar_nbytes": "int",
    "duration_s": "float",
    "language": "text",
}
OPTIONAL = {"duration_s": ("duration_s", "duration"), "language": ("language", "lang")}
_IN_FOLDER = ("**/*.parquet", "**/*.jsonl*", "**/*.csv*", "**/*.tsv*")


class Offsets:
    storage: clips.Storage = "offsets"

    def __init__(self, lab: Lab, settings: Settings) -> None:
        self._lab, self._renames = lab, settings.columns
        self._files = paths.manifest_files(lab, settings.manifest, _IN_FOLDER)
        self._moved = paths.keyed(paths.expand(lab, settings.shards), os.path.basename)

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        columns = [self._column(name, name in wanted) for name in KINDS]
        columns += base.own_columns(wanted, ["row", *KINDS])
        first = 0
        for file in self._files:
            resolve = paths.resolver(self._lab, file, self._moved)
            shape = tables.header(file)
            timed = any(locate(shape, name) for name in self._column("duration_s").candidates)
            for batch in tables.read_batches(file, columns):
                shards = paths.renamed(batch.data["tar_path"], resolve)
                yield _clips(batch, shards, first, timed)
                first += len(shards)

    def _column(self, name: str, wanted: bool = False) -> Column:
        renamed = name in self._renames
        sources = (self._renames[name],) if renamed else OPTIONAL.get(name, ())
        required = wanted or renamed or name not in OPTIONAL
        return Column(name, KINDS[name], sources, required, repetitive=KINDS[name] == "text")


def _clips(batch: tables.Batch, shards: pa.Array, first: int, timed: bool) -> pa.Table:
    data = batch.data
    columns = {base.STANDARD[name]: data[name] for name in KINDS}
    columns |= {"row": pa.array(np.arange(first, first + len(data))), "shard": shards}
    faults = clips.field_faults("duration_s", data["duration_s"], required=timed)
    faults |= clips.field_faults("tar_nbytes", data["tar_nbytes"], required=True, least=1)
    faults |= clips.field_faults("tar_offset_data", data["tar_offset_data"], required=True)
    if shards.null_count or shards.dictionary.null_count:
        blank = shards.dictionary_decode().is_null()
        faults |= dict.fromkeys(clips.positions(blank), ("bad_field", "tar_path is missing"))
    table = clips.from_columns(columns | {"length": data["duration_s"]} | base.own_arrays(batch))
    return clips.marked(table, faults | base.unread(batch))
