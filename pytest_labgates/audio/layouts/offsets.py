"""`format: offsets`: a table of byte ranges in tar shards."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.layouts import paths, recognising, rows, times
from pytest_labgates.audio.layouts.listed import Tabular, clips_of, unread
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.fields import locate, lookup
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.patterns import escape

_RANGE = ("tar_path", "tar_offset_data", "tar_nbytes")
_DURATIONS = ("duration_s", "duration", "duration_ms")


class Offsets(Tabular):
    takes = ("shards", "root", "columns")
    offers = ("row", *_RANGE, "duration_s", "language")
    renames = (*_RANGE, "duration_s", "language", *Tabular.renames)
    usual: ClassVar = {"sample_rate": 16000, "channels": 1}
    seeks = True
    in_folder = ("**/*.parquet", "**/*.jsonl*", "**/*.csv*", "**/*.tsv*")
    storage = "offsets"

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self.path = replace(self.column("tar_path", "text", (), required=True), repetitive=True)
        self._moved = paths.keyed(paths.expand(lab, settings.shards), os.path.basename)
        self._units = times.Units(self.job())

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> Iterator[pa.Table]:
        duration = self.column("duration_s", "float", _DURATIONS, "duration_s" in wanted)
        language = self.column("language", "text", ("language", "lang"), "language" in wanted)
        columns = [self.column(name, "int", (), required=True) for name in _RANGE[1:]]
        columns += [times.readable(duration, file), replace(language, repetitive=True)]
        resolve = functools.lru_cache(maxsize=2**17)(self.resolver(file))
        is_timed = bool(duration.locate_in(tables.header(file)))
        for batch in self.batches(file, columns, wanted):
            data = batch.data
            shards = paths.renamed(data["tar_path"], resolve)
            durations, unparsed = times.parsed(batch, "duration_s")
            offsets, sizes = data["tar_offset_data"], data["tar_nbytes"]
            faults = clips.field_faults("duration_s", durations, required=is_timed) | unparsed
            faults |= clips.field_faults("tar_nbytes", sizes, required=True, least=1)
            faults |= clips.field_faults("tar_offset_data", offsets, required=True)
            faults |= rows.missing("tar_path", shards) | unread(batch)
            found = {"offset": offsets, "nbytes": sizes, "language": data["language"]}
            table = clips_of(batch, faults, shard=shards, duration=durations, **found)
            yield self._units.in_seconds(table)

    def plain_text(self) -> list[LabFile]:
        return []

    def resolver(self, file: LabFile) -> paths.Resolver:
        folder = self.lab.root / self.settings.root if self.settings.root else file.path.parent
        return paths.Resolver(self.lab, [folder], moved=self._moved)

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        for found in super().discover(lab, listing):
            if isinstance(found, Found) and "shards" in found.settings:
                guess = "The stored paths lead nowhere. Are these the same shards?"
                found = replace(found, guesses={"shards": guess})
            yield found

    @classmethod
    def recognise(cls, lab: Lab, listing: Listing, file: LabFile) -> dict[str, Any] | None:
        first = recognising.first_rows(file)
        if not all(locate(first[0], name) for name in _RANGE):
            return None
        stored = {str(lookup(row, "tar_path")) for row in first}
        folder = escape(os.path.dirname(file.name))
        has_moved = _have_moved(lab, file.path.parent, stored)
        return {"shards": os.path.join(folder, "*.tar")} if has_moved else {}


def _have_moved(lab: Lab, folder: Path, stored: set[str]) -> bool:
    """Whether stored paths lead nowhere, while a tar of such a name is in the manifest's folder."""
    resolve = paths.Resolver(lab, [folder])
    if any(lab.exists(resolve(path)) for path in stored):
        return False
    bases = (os.path.basename(path) for path in stored if path.endswith(".tar"))
    return any(lab.exists(resolve(base)) for base in bases)


LAYOUT = Offsets
