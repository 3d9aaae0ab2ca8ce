"""`format: speechbrain`: a CSV with an `ID` for each row, whose paths may start at `$data_root`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.layouts import recognising, rows
from pytest_labgates.audio.layouts.table import Table
from pytest_labgates.core.discovery import Listing
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.files import LabFile


class SpeechBrain(Table):
    offers = (*Table.offers, "member")
    rank = 0
    in_folder = ("*.csv",)
    key = Column("ID", "text")

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> Iterator[pa.Table]:
        is_repeat = rows.repeats()
        for table in super().rows_of(file, wanted):
            repeated = pa.array(map(is_repeat, table["member"].to_pylist()), pa.bool_())
            yield clips.marked(table, rows.where(repeated, "bad_line", "an earlier row has its ID"))

    @staticmethod
    def bare(stored: pa.Array) -> pa.Array:
        """Whatever the variable is called, it stands for `root`."""
        return pc.replace_substring_regex(stored, r"^\$[\w.]+/+", "")

    def plain_text(self) -> list[LabFile]:
        return self.files

    @classmethod
    def recognise(cls, lab: Lab, listing: Listing, file: LabFile) -> dict[str, Any] | None:
        names = recognising.first_rows(file)[0].keys() if file.suffix == ".csv" else set()
        return super().recognise(lab, listing, file) if {"ID", "duration"} <= names else None


LAYOUT = SpeechBrain
