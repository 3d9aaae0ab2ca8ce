"""`format: table`: any table with a column of paths, such as Common Voice's or an audiofolder's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.cleaning.tables import copy_table
from pytest_labgates.audio.layouts import labels, paths, recognising, rows, times
from pytest_labgates.audio.layouts.listed import Tabular, clips_of, unread
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Listing
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import TYPES, Column, tidied
from pytest_labgates.core.reading.fields import locate, lookup
from pytest_labgates.core.reading.files import LabFile, csv_rows
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped, listed

_USUAL = {
    "path": (
        *("path", "file_name", "audio_filepath", "audio_path", "audio_file", "audio.path"),
        *("wav_filename", "wav_path", "wav", "file_path", "filepath", "filename", "file", "audio"),
    ),
    "duration_s": ("duration_s", "duration", "duration_ms", "duration[ms]"),
    "language": ("language", "lang", "locale"),
    "start": ("start", "offset", "start_time", "start_s", "start_ms", "begin", "begin_time"),
    "end": ("end", "stop", "end_time", "end_s", "end_ms"),
}
_META = r"(^|/)meta(data)?$"
"""A folder of tables that lies beside that of their clips."""


class Table(Tabular):
    """A table that has a column such as `start` lists segments."""

    renames = ("path", "duration_s", "language", *Tabular.renames)
    offers: ClassVar[Sequence[str]] = ("row", "tar_path", "duration_s", "language")
    rank = 1
    in_folder: ClassVar[Sequence[str]] = ("metadata.*", "*.tsv*", "*.csv*", "*.parquet", "*.jsonl*")
    key: Column | None = None
    """The column that names each row, if the loader has one."""

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self.path = self.column("path", "text", _USUAL["path"], required=True)
        self._units = times.Units(self.job())

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> Iterator[pa.Table]:
        self._require_paths(file)
        language = self.column("language", "text", _USUAL["language"], "language" in wanted)
        duration = self.column("duration_s", "float", _USUAL["duration_s"], "duration_s" in wanted)
        bounds = [Column(name, "float", _USUAL[name], required=False) for name in ("start", "end")]
        columns = [times.readable(column, file) for column in (duration, *bounds)]
        columns += [language, self.key] if self.key else [language]
        resolve = self.resolver(file)
        for batch in self.batches(file, columns, wanted):
            files = resolve.all(self.bare(batch.data["path"]))
            (starts, _), (ends, _) = (times.parsed(batch, name) for name in ("start", "end"))
            durations, faults = times.parsed(batch, "duration_s")
            faults |= clips.field_faults("the duration", durations, required=False)
            faults |= clips.field_faults("the start", starts, required=False)
            spans = pc.if_else(pc.equal(ends, -1), None, pc.subtract(ends, starts))
            if has_spans := spans.null_count < len(spans):
                durations = pc.if_else(starts.is_valid(), spans, None)
                is_empty = pc.invert(pc.greater(spans, 0))
                faults |= rows.where(is_empty, "bad_field", "it does not end after it starts")
            faults |= rows.missing("the path", files) | unread(batch)
            found = {"start": starts, "duration": durations, "language": batch.data["language"]}
            if self.key:
                found["member"] = batch.data[self.key.name]
            yield self._units.in_seconds(clips_of(batch, faults, shard=files, **found), has_spans)

    def batches(
        self, file: LabFile, columns: Sequence[Column], wanted: Sequence[str]
    ) -> Iterator[tables.Batch]:
        """Of a file with no header, the paths are read, and the last other field as a label."""
        first = _first_row(file)
        if not first or self.own(wanted):
            yield from super().batches(file, columns, wanted)
            return
        for chunk in rows.batched(csv_rows(file)):
            numbers, cells = zip(*chunk, strict=True)
            fields = list(map(tidied, rows.fields(pa.array(cells), len(first))))
            data = {column.name: pa.nulls(len(chunk), TYPES[column.kind]) for column in columns}
            data["path"] = fields.pop(first.index(next(filter(_is_path, first))))
            if fields and labels.ALL in wanted:
                data[f"{labels.LABEL}last field"] = fields[-1]
            yield tables.Batch(file, pa.record_batch(data), np.array(numbers), [])

    def has_labels(self) -> bool:
        return any(_first_row(file)[1:] for file in self.files) or super().has_labels()

    def _require_paths(self, file: LabFile) -> None:
        shape = tables.header(file)
        if shape and not self.path.locate_in(shape) and not _first_row(file):
            message = (
                f"has no column of paths in its first row, which has: {listed(map(clipped, shape))}"
                ". Name it, as in `columns: {path: NAME}`, or delete any title above the header."
            )
            raise InputError("missing_column", file.name, message)

    @staticmethod
    def bare(stored: pa.Array) -> pa.Array:
        """The paths without what the loader replaces in them."""
        return stored

    def stored_paths(self, file: LabFile) -> Iterator[str]:
        yield from self.bare(pa.array(super().stored_paths(file), pa.string())).to_pylist()

    def starts(self, file: LabFile) -> list[Path]:
        return _usual_starts(self.lab, file)

    def plain_text(self) -> list[LabFile]:
        """pandas and `datasets` take a byte order mark for what it is."""
        return []

    @classmethod
    def recognise(cls, lab: Lab, listing: Listing, file: LabFile) -> dict[str, Any] | None:
        """A table of results may name audio too. If none is there, more must mark a manifest."""
        first = recognising.first_rows(file) if file.suffix != ".json" else [{}]
        usual = [name for name in _USUAL["path"] if locate(first[0], name)]
        for name in dict.fromkeys([*usual, *first[0]]):
            cells = [cell.strip() for row in first if isinstance(cell := lookup(row, name), str)]
            stored = cls.bare(pa.array(list(filter(recognising.is_audio, cells)), pa.string()))
            if len(stored) >= max(len(cells) / 2, 1):
                break
        else:
            return {} if usual and _lacks_extensions(listing, file, first, usual[0]) else None
        resolve = paths.Resolver(lab, _usual_starts(lab, file), stored.to_pylist)
        is_manifest = recognising.is_named_as_manifest(file.name) or "client_id" in first[0]
        is_manifest |= any(locate(first[0], label) for label in labels.TRANSCRIPTS)
        start: Path | None = resolve.start
        if not any(lab.exists(resolve(path)) for path in stored.to_pylist()):
            near = re.sub(_META, "", os.path.dirname(file.name))
            start = _folder_with(lab, listing, stored.to_pylist(), near)
            if start is None and is_manifest:
                start = _folder_with(lab, listing, stored.to_pylist(), "")
        if start is None and not is_manifest:
            return None
        settings: dict[str, Any] = {"columns": {"path": name}}
        if usual[:1] == [name] or _is_path(name):
            settings = {}
        if start not in (None, file.path.parent):
            settings["root"] = os.path.relpath(str(start), lab.root)
        return settings

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """The audiofolder loader refuses a path that leaves its folder, so clips are linked."""
        resolvers = {file.name: self.resolver(file) for file in self.files}
        # A name within each folder at which paths start, to learn where the copy has that folder.
        markers = {name: self.lab.name(each.start / "clip") for name, each in resolvers.items()}
        names = output.names([*markers, *markers.values()])
        for file in self.files:
            start = os.path.dirname(names[markers[file.name]])
            self._write(file, names[file.name], bad, output, start)
        manifest = output.setting([names[name] for name in markers])
        settings = {"manifest": manifest, "columns": self.settings.columns}
        return settings | ({"root": start or "."} if self.settings.root else {})

    def _write(self, file: LabFile, name: str, bad: BadRows, output: Output, start: str) -> None:
        resolve, dropped = self.resolver(file), bad.lines(file.name)

        def is_below_start(bare: str) -> bool:
            return not (bare.startswith("/") or ".." in bare.split("/") or ":/" in resolve(bare))

        def in_copy(stored: str) -> str:
            bare = self.bare(pa.array([stored.strip()]))[0].as_py()
            return stored if is_below_start(bare) else output.locator(resolve)(bare)

        for batch in self.batches(file, (), ()):
            stored = self.bare(batch.data["path"]).to_pylist()
            for line, bare in zip(batch.places, stored, strict=True):
                if line not in dropped and is_below_start(bare):
                    output.link(os.path.join(start, bare), resolve(bare))
        if not (first := _first_row(file)):
            self.copy(file, name, bad, output, in_copy)
            return
        path = Column(next(filter(_is_path, first)), "text")
        with output.create(name) as stream:
            copy_table(file, stream, dropped, {path: in_copy}, has_header=False)


def _first_row(file: LabFile) -> list[str]:
    """The first cells of a CSV if one names a clip, so that they are no header."""
    _, cells = next(csv_rows(file), (0, [])) if file.suffix in tables.CSV else (0, [])
    return cells if any(map(_is_path, cells)) else []


def _is_path(cell: str) -> bool:
    return recognising.is_audio(cell.strip())


def _usual_starts(lab: Lab, file: LabFile) -> list[Path]:
    """Common Voice keeps its audio in `clips`, beside the tables."""
    folder, *others = paths.enclosing(lab, file)
    return [folder, folder / "clips", *others]


def _folder_with(lab: Lab, listing: Listing, stored: list[str], within: str) -> Path | None:
    """A folder, at or below `within`, at which all of these paths start that are found at all."""
    near = [folder for folder in listing if f"{folder}/".startswith(os.path.join(within, ""))]
    found = []
    for path in rows.spread([path for path in stored if not os.path.isabs(path)], 8):
        tail, base = os.path.split(os.path.normpath(path))
        fitting = (each for each in near if f"/{each}".endswith(f"/{tail}" if tail else ""))
        if starts := {each.removesuffix(tail) for each in fitting if base in listing[each]}:
            found.append(starts)
    common = set.intersection(*found) if found else ()
    return lab.root / min(common) if common else None


def _lacks_extensions(listing: Listing, file: LabFile, first: list[Any], column: str) -> bool:
    """Whether a manifest's paths are no names of files, while they are meant for audio."""
    stored = [cell for row in first if isinstance(cell := lookup(row, column), str)]
    if not recognising.is_named_as_manifest(file.name) or any(map(paths.is_file_name, stored)):
        return False
    named = {os.path.join(os.path.dirname(file.name), path) for path in stored}
    return (bool(stored) and column.startswith(("wav", "audio_"))) or any(
        recognising.is_audio(name) and os.path.join(folder, name.rpartition(".")[0]) in named
        for folder in set(map(os.path.dirname, named))
        for name in listing.get(folder, ())
    )


LAYOUT = Table
