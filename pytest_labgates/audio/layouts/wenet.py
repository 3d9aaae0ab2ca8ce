"""`format: wenet`: a `data.list` in which each line is JSON with a `key`, a `wav` and a `txt`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.layouts import recognising, rows
from pytest_labgates.audio.layouts.listed import Tabular, clips_of, unread
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Listing
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.files import LabFile

_COLUMNS = (
    Column("key", "text"),
    Column("start", "float", required=False),
    Column("end", "float", required=False),
)


class _JsonLines(LabFile):
    """A file that is JSON Lines whatever its name says."""

    suffix = ".jsonl"


class Wenet(Tabular):
    offers = ("row", "tar_path", "member", "duration_s")
    in_folder = ("data.list",)
    file_names = re.compile(r"\.list$")
    path = Column("wav", "text")

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self.files = [_JsonLines(f.path, f.name, f.size, f.version, f.storage) for f in self.files]

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> Iterator[pa.Table]:
        resolve = self.resolver(file)
        for batch in self.batches(file, _COLUMNS, wanted):
            data = batch.data
            spans = pc.subtract(data["end"], data["start"])
            is_empty = pc.invert(pc.greater(spans.fill_null(0), 0))
            is_empty = pc.and_(data["start"].is_valid(), is_empty)
            faults = rows.where(is_empty, "bad_field", "it does not end after it starts")
            faults |= clips.field_faults("start", data["start"], required=False)
            faults |= rows.missing("key", data["key"]) | rows.missing("wav", data["wav"])
            found = {"member": data["key"], "start": data["start"], "duration": spans}
            yield clips_of(batch, faults | unread(batch), shard=resolve.all(data["wav"]), **found)

    @classmethod
    def recognise(cls, lab: Lab, listing: Listing, file: LabFile) -> dict[str, Any] | None:
        return {} if {"key", "wav"} <= recognising.first_rows(file)[0].keys() else None


LAYOUT = Wenet
