"""`format: table`: any table with a column of paths, such as Common Voice's or an audiofolder's."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.cleaning.tables import Repath, copy_table
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.shared import recognising, rows
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column, Kind
from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.reading.files import LabFile, csv_rows
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped, listed

_KINDS: dict[str, Kind] = {"path": "text", "duration_s": "float", "language": "text"}
_USUAL = {
    "path": (
        "path",
        "file_name",
        "audio_filepath",
        "audio_path",
        "audio_file",
        "audio.path",
        "wav_filename",
        "wav_path",
        "wav",
        "file_path",
        "filepath",
        "filename",
        "file",
        "audio",
    ),
    "duration_s": ("duration_s", "duration"),
    "language": ("language", "lang", "locale"),
}
_START = Column("start", "text", ("start", "offset", "start_time", "begin"), required=False)
_END = Column("end", "text", ("end", "stop", "end_time"), required=False)
"""With `_START`, it only tells the segments of one file apart."""
_IN_FOLDER = ("metadata.*", "*.tsv*", "*.csv*", "*.parquet", "*.jsonl*")


class Table(Layout):
    """A table that has a column such as `start` lists segments.

    Its units are unknown, so the files are checked and the times are not.
    """

    takes = ("root", "columns")
    renames = tuple(_KINDS)
    offers = ("row", "tar_path", "duration_s", "language")
    rank = 1
    timed = False

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._manifests = paths.Manifests(lab, self.patterns, _IN_FOLDER)

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        columns = [self._column(name, name in wanted) for name in _KINDS]
        columns += [_START, _END, *rows.own_columns(self.own(wanted))]
        first = 0
        for file in self._manifests.files:
            self._require_paths(file)
            resolve = self._resolver(file)
            for batch in tables.read_batches(file, columns):
                self._require_lengths(batch)
                yield _clips(batch, paths.renamed(batch.data["path"], resolve), first)
                first += len(batch.places)
        yield from self._manifests.fault_tables()

    def _require_paths(self, file: LabFile) -> None:
        shape = tables.header(file)
        if shape and not any(locate(shape, name) for name in self._column("path").candidates):
            present = listed(map(clipped, shape))
            message = (
                f"has no column of paths in its first row, which has: {present}. "
                "Name it, as in `columns: {path: NAME}`, or delete any title above the header."
            )
            raise InputError("missing_column", file.name, message)

    def _require_lengths(self, batch: tables.Batch) -> None:
        """A segment with no duration would count for its whole file."""
        if "min_hours" not in self.settings.expect:
            return
        untimed = pc.and_(batch.data["start"].is_valid(), batch.data["duration_s"].is_null())
        if pc.any(untimed).as_py():
            message = (
                "has segments with no duration, so `expect.min_hours` cannot be added up. Name a "
                "column of seconds, as in `columns: {duration_s: NAME}`, or use `min_clips`."
            )
            raise InputError("missing_column", batch.file.name, message)

    def _column(self, name: str, wanted: bool = False) -> Column:
        renamed = self.settings.column(name)
        required = wanted or bool(renamed) or name == "path"
        return Column(name, _KINDS[name], (renamed,) if renamed else _USUAL[name], required)

    def _resolver(self, file: LabFile) -> paths.Resolver:
        folders = paths.starts(self.lab, self.settings, _usual_starts(self.lab, file))
        return paths.Resolver(
            self.lab, folders, lambda: rows.first_values(file, self._column("path"))
        )

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        return recognising.manifests(lab, listing, functools.partial(_recognised, lab, listing))

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """The audiofolder loader refuses a path that leaves its folder, so clips are linked."""
        starts = {file.name: self._resolver(file) for file in self._manifests.files}
        markers = {name: self.lab.name(resolve.start / "clip") for name, resolve in starts.items()}
        names = output.names([*markers, *markers.values()])
        for file in self._manifests.files:
            resolve, dropped = starts[file.name], bad.lines(file.name)
            start = os.path.dirname(names[markers[file.name]])
            self._link_clips(file, dropped, resolve, start, output)
            rename = functools.partial(self._path_in_copy, resolve, output)
            with output.create(names[file.name]) as stream:
                copy_table(file, stream, dropped, Repath(self._column("path").candidates, rename))
        settings = {
            "manifest": output.setting([names[name] for name in markers]),
            "columns": self.settings.columns,
        }
        return settings | ({"root": start or "."} if self.settings.root else {})

    def _link_clips(
        self,
        file: LabFile,
        dropped: frozenset[int],
        resolve: paths.Resolver,
        start: str,
        output: Output,
    ) -> None:
        for batch in tables.read_batches(file, [self._column("path")]):
            for line, stored in zip(batch.places, batch.data["path"].to_pylist(), strict=True):
                if line not in dropped and self._is_below_start(resolve, stored):
                    output.link(os.path.join(start, stored), resolve(stored))

    def _path_in_copy(self, resolve: paths.Resolver, output: Output, stored: str) -> str:
        if self._is_below_start(resolve, stored.strip()):
            return stored
        return output.locator(resolve)(stored)

    def _is_below_start(self, resolve: paths.Resolver, stored: str) -> bool:
        leaves = stored.startswith("/") or ".." in stored.split("/")
        return not leaves and ":/" not in resolve(stored)


def _usual_starts(lab: Lab, file: LabFile) -> list[Path]:
    """Common Voice keeps its audio in `clips`, beside the tables."""
    folder, *others = paths.enclosing(lab, file)
    return [folder, folder / "clips", *others]


def _clips(batch: tables.Batch, files: pa.Array, first: int) -> pa.Table:
    data = batch.data
    columns = {"shard": files, "duration": data["duration_s"], "language": data["language"]}
    if data["start"].null_count == len(data):
        columns["length"] = data["duration_s"]
    else:
        ends = pc.coalesce(data["end"], data["duration_s"].cast(pa.string()))
        spans = pc.binary_join_element_wise(data["start"], ends, "-")
        columns["member"] = pc.coalesce(spans, data["start"])
    faults = clips.field_faults("the duration", data["duration_s"], required=False)
    faults |= rows.missing("the path", files)
    table = clips.from_columns(columns | rows.placed(batch, first))
    return clips.marked(table, faults | rows.unread(batch))


def _recognised(lab: Lab, listing: Listing, file: LabFile) -> dict[str, Any] | None:
    """A table of results may name audio too, so some of its files must be there."""
    if file.suffix == ".json":
        return None
    shape = tables.header(file)
    usual = [name for name in _USUAL["path"] if locate(shape, name)]
    for name in dict.fromkeys([*usual, *_columns_that_name_audio(file, shape)]):
        stored = rows.first_values(file, Column("path", "text", (name,)))
        if sum(map(recognising.is_audio, stored)) > len(stored) / 2:
            break
    else:
        return None
    folder = os.path.dirname(file.name)
    below = [lab.root / each for each in listing if each and os.path.dirname(each) == folder]
    resolve = paths.Resolver(lab, [*_usual_starts(lab, file), *below[:20]], stored.copy)
    is_corpus = file.path.stem == "metadata" or "client_id" in shape
    if not is_corpus and not any(lab.exists(resolve(path)) for path in stored[:100]):
        return None
    settings: dict[str, Any] = {} if usual[:1] == [name] else {"columns": {"path": name}}
    if resolve.start != file.path.parent:
        settings["root"] = os.path.relpath(resolve.start, lab.root)
    return settings


def _columns_that_name_audio(file: LabFile, shape: dict[str, Any]) -> list[str]:
    """By the first row of a text file. Reading a Parquet file's columns on a guess costs more."""
    if file.suffix in tables.CSV:
        cells = next(itertools.islice(csv_rows(file), 1, None), (0, []))[1]
        shape = dict(zip(shape, cells, strict=False))
    return [
        key
        for key, value in shape.items()
        if isinstance(value, str) and recognising.is_audio(value)
    ]


LAYOUT = Table
