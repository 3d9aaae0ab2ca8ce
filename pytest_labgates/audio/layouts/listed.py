"""What the layouts with files of rows share: finding, numbering, discovering and cleaning them."""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.cleaning.tables import copy_table
from pytest_labgates.audio.layouts import labels, paths, recognising, rows, sidecars
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Candidate, Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column, Kind, converted, tidied
from pytest_labgates.core.reading.fields import lookup
from pytest_labgates.core.reading.files import BLOCK_BYTES, LabFile, line_blocks
from pytest_labgates.core.results import InputError

_MAY_NAME_CLIPS = re.compile(r"(?i)(path|file|file_?name|wav|.audio|clean|noisy|source|target)$")
_MAY_BE_NO_TEXT = r'^(true|false|-?[0-9][0-9.e+-]*|\{"error".*)$'


class Listed(Layout):
    """A corpus whose rows stand in files. A subclass reads, recognises and writes one file."""

    takes: ClassVar[Sequence[str]] = ("root",)
    in_folder: ClassVar[Sequence[str]]
    """The patterns by which a folder stands for its manifests."""
    file_names: ClassVar[re.Pattern[str]] = recognising.TABLES
    """The files that discovery shows to `recognise`."""

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self.files, self.absent = paths.manifests(lab, self.patterns, self.in_folder)

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        return self.counted(table for file in self.files for table in self.rows_of(file, wanted))

    def examples(self, executor: Executor | None) -> Iterator[pa.Table]:
        return map(labels.digested, self.read([labels.ALL], executor))

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> Iterable[pa.Table]:
        raise NotImplementedError

    def with_wanted(
        self, table: pa.Table, found: Mapping[str, pa.Array], wanted: Sequence[str]
    ) -> pa.Table:
        """With the wanted ones of these labels and tags. An own gate names them without prefix."""
        named = {column.partition(":")[2]: values for column, values in found.items()}
        for name in self.own(wanted):
            if name not in named:
                raise rows.no_field(self.name, name)
            table = table.append_column(clips.OWN + name, named[name])
        return labels.added(table, found) if labels.ALL in wanted else table

    def faults(self) -> Iterator[rows.Entry]:
        yield from self.absent
        yield from byte_order_marks(self.plain_text())

    def plain_text(self) -> Iterable[LabFile]:
        """The files that the loader reads as bare UTF-8."""
        return self.files

    def resolver(self, file: LabFile) -> paths.Resolver:
        root = self.settings.root
        folders = [self.lab.root / root] if root else self.starts(file)
        return paths.Resolver(self.lab, folders, lambda: self.stored_paths(file))

    def starts(self, file: LabFile) -> Sequence[Path]:
        """Where relative paths may start if `root` does not say."""
        return paths.enclosing(self.lab, file)

    def stored_paths(self, file: LabFile) -> Iterable[str]:
        """The paths of at least the first rows, as they are written."""
        raise NotImplementedError

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        """A subject for each file, or numbered series of files, that is recognised."""

        def subjects(candidate: Candidate) -> Iterator[Found]:
            for path in candidate.paths[:3]:
                if (others := cls.recognise(lab, listing, lab.file(lab.root / path))) is not None:
                    manifest = recognising.setting_of(lab, candidate)
                    yield Found(recognising.name_of(candidate), {"manifest": manifest, **others})
                    return

        return recognising.opened(listing, cls.file_names, subjects)

    @classmethod
    def recognise(cls, lab: Lab, listing: Listing, file: LabFile) -> Mapping[str, Any] | None:
        """The settings beside `manifest`, or None if the file is something else."""
        raise NotImplementedError

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        names = output.names([file.name for file in self.files])
        for file in self.files:
            self.write(file, names[file.name], bad, output)
        return {"manifest": output.setting(list(names.values())), "columns": self.settings.columns}

    def write(self, file: LabFile, name: str, bad: BadRows, output: Output) -> None:
        """Write one file, and whatever goes with it, without the bad rows."""
        raise NotImplementedError


class Tabular(Listed):
    """Each file is a table, or JSON Lines, whose labels are known by their names."""

    takes: ClassVar[Sequence[str]] = ("root", "columns")
    renames: ClassVar[Sequence[str]] = ("text", "speaker")
    path: Column
    """The column that names the audio's file."""

    def column(self, name: str, kind: Kind, usual: tuple[str, ...], required: bool) -> Column:
        """A standard column, by one of its `usual` names unless `columns` gives it another."""
        renamed = self.settings.column(name)
        return Column(name, kind, (renamed,) if renamed else usual, required or bool(renamed))

    def batches(
        self, file: LabFile, columns: Sequence[Column], wanted: Sequence[str]
    ) -> Iterator[tables.Batch]:
        """With `path`, these columns, and the wanted ones that `clips_of` passes on."""
        own = [Column(clips.OWN + name, "any", (name,)) for name in self.own(wanted)]
        labelled = self._label_columns(file) if labels.ALL in wanted else []
        is_exact = file.suffix not in tables.CSV and not self.path.repetitive
        path = dataclasses.replace(self.path, kind="raw") if is_exact else self.path
        batches = tables.read_batches(file, [path, *columns, *own, *labelled])
        batches = map(_with_exact_paths, batches) if is_exact else batches
        for column in (each for each in labelled if labels.is_transcript(each.name)):
            batches = map(functools.partial(_with_json_types, column, rows.Records(file)), batches)
        return batches

    def _label_columns(self, file: LabFile) -> list[Column]:
        present = list(shape := tables.header(file))
        if file.suffix in tables.JSONL:
            present += _mentioned(file, set(labels.NAMES).difference(present))
        named = self.settings.columns.values()
        found = labels.sources(present, self.settings)
        taken = {*found.values(), *(self.path.locate_in(shape) or ())}
        others = [name for name in shape if name not in taken and not isinstance(shape[name], dict)]
        found |= self._further_clips(file, others)
        return [
            Column(column, "any", self.stand_ins(name), required=name in named)
            for column, name in found.items()
        ]

    def _further_clips(self, file: LabFile, others: Iterable[str]) -> dict[str, str]:
        """The columns in which most first rows name a clip that exists, such as a target.

        One whose clips are not here says where each row came from.
        """
        columns = [Column(name, "any") for name in others if _MAY_NAME_CLIPS.search(name)]
        found, resolve = {}, self.resolver(file)
        for batch in itertools.islice(tables.read_batches(file, columns), bool(columns)):
            for name, cells in rows.spread(batch.data, 16).to_pydict().items():
                stored = [cell for cell in cells if isinstance(cell, str)]
                named = map(resolve, filter(recognising.is_audio, stored))
                with contextlib.suppress(InputError):  # As for a bucket that no setting names.
                    if 2 * sum(map(self.lab.is_file, named)) > len(stored):
                        found[labels.POINTER + name] = name
        return found

    def stand_ins(self, label: str) -> tuple[str, ...]:
        """The fields of which a row needs one, to have this label."""
        return (label,)

    def has_labels(self) -> bool:
        """A column that is empty in every row is no label."""
        return any(
            values.null_count < len(values)
            for file in self.files
            if (columns := [c for c in self._label_columns(file) if labels.is_checked(c.name)])
            for batch in tables.read_batches(file, columns)
            for values in batch.data.columns
        )

    def labels(self, executor: Executor | None) -> Iterator[pa.Table]:
        problem = sidecars.checker(self.lab, self.settings)

        def pointing(file: LabFile) -> Iterator[pa.Table]:
            resolve = self.resolver(file)
            for table in self.rows_of(file, [labels.ALL]):
                faults = {}
                for name, values in labels.of(table, labels.POINTER).items():
                    least = 0 if name == "rttm_filepath" else 1  # It is empty if nobody speaks.
                    for at, stored in enumerate(values.to_pylist()):
                        is_path = stored and stored[0] not in "[…"
                        if is_path and (found := problem(resolve(stored), least)):
                            faults[at] = ("missing_reference", f"its {name} {found}")
                yield clips.marked(table, faults)

        return self.counted(table for file in self.files for table in pointing(file))

    def stored_paths(self, file: LabFile) -> Iterable[str]:
        for batch in itertools.islice(self.batches(file, (), ()), 1):
            yield from filter(None, batch.data[self.path.name][: rows.BATCH_ENTRIES].to_pylist())

    def write(self, file: LabFile, name: str, bad: BadRows, output: Output) -> None:
        self.copy(file, name, bad, output, output.locator(self.resolver(file)))

    def copy(
        self, file: LabFile, name: str, bad: BadRows, output: Output, rename: Callable[[str], str]
    ) -> None:
        """`rename` gives the path of each clip in the copy. Other paths become absolute."""
        locate = output.locator(self.resolver(file))
        renames = {c: locate for c in self._label_columns(file) if labels.POINTER in c.name}
        with output.create(name) as stream:
            copy_table(file, stream, bad.lines(file.name), {self.path: rename, **renames})


def _mentioned(file: LabFile, names: set[str]) -> list[str]:
    """Which of these fields some line has: JSON Lines has no header to say so."""
    found: set[str] = set()
    for _, block in line_blocks(file):
        text = pa.array([block])
        while left := "|".join(names - found):
            if not (match := pc.extract_regex(text, f'"(?P<name>{left})" ?:')[0].as_py()):
                break
            found.add(match["name"].decode())
    return sorted(found)


def _with_exact_paths(batch: tables.Batch) -> tables.Batch:
    """The first column has them as stored. Only the loader of a CSV may strip them."""
    name, stored = batch.data.schema.names[0], converted(batch.data[0], "text")
    tidy, detail = tidied(stored), "its path starts or ends with white space"
    spaced = () if tidy.equals(stored) else clips.positions(pc.not_equal(tidy, stored))
    faults = [*batch.faults, *(tables.Fault(row, name, detail) for row in spaced)]
    return dataclasses.replace(batch, data=batch.data.set_column(0, name, tidy), faults=faults)


def _with_json_types(column: Column, records: rows.Records, batch: tables.Batch) -> tables.Batch:
    """A transcript in JSON is a string. Once read, only the row's line tells 7 from "7"."""
    values = batch.data[column.name]
    if batch.file.suffix not in tables.JSONL or values.type not in (pa.string(), pa.int64()):
        return batch
    values = values.cast(pa.string())
    is_other = np.zeros(len(values), bool)
    for row in clips.positions(pc.match_substring_regex(values, _MAY_BE_NO_TEXT)):
        record = records.at(int(batch.places[row]))
        found = (lookup(record, name) for name in column.candidates)
        is_other[row] = any(isinstance(each, int | float | dict) for each in found)
    at = batch.data.schema.get_field_index(column.name)
    data = batch.data.set_column(at, column.name, pc.if_else(is_other, labels.NO_TEXT, values))
    return dataclasses.replace(batch, data=data)


def unread(batch: tables.Batch) -> rows.Faults:
    """The rows that could not be read. A loader gets past a bad cell, but not past a torn line.

    A list of languages or of word times is no fault.
    """
    return {
        fault.row: ("bad_field" if fault.column else "bad_line", fault.detail)
        for fault in reversed(batch.faults)
        if fault.column not in ("language", "start", "end")
    }


def clips_of(batch: tables.Batch, faults: rows.Faults, **columns: pa.Array) -> pa.Table:
    """A table of clips, followed by the batch's columns for an own gate, labels and tags."""
    table = clips.marked(rows.placed(batch.file, batch.places, **columns), faults)
    for name, values in zip(batch.data.schema.names, batch.data.columns, strict=True):
        if name.startswith(clips.OWN):
            table = table.append_column(name, values)
        elif name.startswith((labels.LABEL, labels.TAG)):
            table = labels.added(table, {name: values})
    return table


def byte_order_marks(files: Iterable[LabFile]) -> Iterator[rows.Entry]:
    """The faults of the files with one at the start of any line, as after joining with `cat`."""
    for file in files:
        with file.open() as stream:
            before = b"\n"
            while piece := stream.read(BLOCK_BYTES):
                if not piece.isascii() and b"\n" + codecs.BOM_UTF8 in before + piece:
                    detail = "it has a byte order mark, which its loader takes for part of a row"
                    yield rows.fault(file.name, "byte_order_mark", detail)
                    break
                before = piece[-3:]
