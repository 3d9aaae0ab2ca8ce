"""`format: offsets`: a table of byte ranges in tar shards."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, ClassVar

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.cleaning.tables import Repath, copy_table
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.layouts.base import STANDARD, Layout
from pytest_labgates.audio.layouts.shared import recognising, rows
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column, Kind
from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError

KINDS: dict[str, Kind] = {
    "tar_path": "text",
    "tar_offset_data": "int",
    "tar_nbytes": "int",
    "duration_s": "float",
    "language": "text",
}
OPTIONAL = {"duration_s": ("duration_s", "duration"), "language": ("language", "lang")}
_IN_FOLDER = ("**/*.parquet", "**/*.jsonl*", "**/*.csv*", "**/*.tsv*")
_TAR_PATH = re.compile(rb"(?i)tar.path")


class Offsets(Layout):
    takes = ("shards", "root", "columns")
    offers = ("row", *KINDS)
    renames = tuple(KINDS)
    usual: ClassVar = {"sample_rate": 16000, "channels": 1}
    seeks = True
    storage = "offsets"

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._manifests = paths.Manifests(lab, self.patterns, _IN_FOLDER)
        self._moved = paths.keyed(paths.expand(lab, settings.shards), os.path.basename)

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        columns = [self._column(name, name in wanted) for name in KINDS]
        columns += rows.own_columns(self.own(wanted))
        first = 0
        for file in self._manifests.files:
            resolve = functools.lru_cache(maxsize=2**17)(self._resolver(file))
            shape = tables.header(file)
            timed = any(locate(shape, name) for name in self._column("duration_s").candidates)
            for batch in tables.read_batches(file, columns):
                shards = paths.renamed(batch.data["tar_path"], resolve)
                yield _clips(batch, shards, first, timed)
                first += len(shards)
        yield from self._manifests.fault_tables()

    def _column(self, name: str, wanted: bool = False) -> Column:
        renamed = self.settings.column(name)
        sources = (renamed,) if renamed else OPTIONAL.get(name, ())
        required = wanted or bool(renamed) or name not in OPTIONAL
        return Column(name, KINDS[name], sources, required, repetitive=KINDS[name] == "text")

    def _resolver(self, file: LabFile) -> paths.Resolver:
        folders = paths.starts(self.lab, self.settings, [file.path.parent])
        return paths.Resolver(self.lab, folders, moved=self._moved)

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        for found in recognising.manifests(lab, listing, functools.partial(_recognised, lab)):
            if isinstance(found, Found) and "shards" in found.settings:
                guess = "The stored paths lead nowhere. Are these the same shards?"
                found = dataclasses.replace(found, guesses={"shards": guess})
            yield found

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """A loader seeks to each row's bytes, so no shard is rewritten."""
        names = output.names([file.name for file in self._manifests.files])
        for file in self._manifests.files:
            locator = output.locator(self._resolver(file))
            repath = Repath(self._column("tar_path").candidates, locator)
            with output.create(names[file.name]) as stream:
                copy_table(file, stream, bad.lines(file.name), repath)
        manifest = output.setting(list(names.values()))
        return {"manifest": manifest, "columns": self.settings.columns}


def _clips(batch: tables.Batch, shards: pa.Array, first: int, timed: bool) -> pa.Table:
    data = batch.data
    columns = {STANDARD[name]: data[name] for name in KINDS}
    columns |= {"shard": shards, "length": data["duration_s"]}
    faults = clips.field_faults("duration_s", data["duration_s"], required=timed)
    faults |= clips.field_faults("tar_nbytes", data["tar_nbytes"], required=True, least=1)
    faults |= clips.field_faults("tar_offset_data", data["tar_offset_data"], required=True)
    faults |= rows.missing("tar_path", shards)
    table = clips.from_columns(columns | rows.placed(batch, first))
    return clips.marked(table, faults | rows.unread(batch))


def _recognised(lab: Lab, file: LabFile) -> dict[str, Any] | None:
    if file.suffix in tables.JSONL and not _TAR_PATH.search(recognising.first_bytes(file)):
        return None
    shape = tables.header(file)
    if not all(locate(shape, name) for name in KINDS if name not in OPTIONAL):
        return None
    folder = os.path.dirname(file.name)
    return {"shards": os.path.join(folder, "*.tar")} if _shards_have_moved(lab, file) else {}


def _shards_have_moved(lab: Lab, file: LabFile) -> bool:
    """Whether the first stored paths lead nowhere, while a tar of such a name is beside `file`."""
    try:
        stored = list(dict.fromkeys(rows.first_values(file, Column("tar_path", "text"))))[:20]
    except InputError:
        return False
    resolve = paths.Resolver(lab, [file.path.parent])
    if any(lab.exists(resolve(path)) for path in stored):
        return False
    bases = (os.path.basename(path) for path in stored if path.endswith(".tar"))
    return any(lab.exists(resolve(base)) for base in bases)


LAYOUT = Offsets
