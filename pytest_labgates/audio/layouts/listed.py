"""What the layouts with files of rows share: finding, numbering, discovering and cleaning them."""

from __future__ import annotations

import codecs
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.cleaning.tables import Repath, copy_table
from pytest_labgates.audio.layouts import labels, paths, recognising, rows
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.files import BLOCK_BYTES, LabFile, line_blocks

PEEKED_FILES = 8
"""How many files or shards of a corpus are looked into for labels."""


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

    def counted(self, found: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The tables with their rows numbered, and then the faults of whole files."""
        first = 0
        for table in filter(len, found):
            yield (table := rows.numbered(table, first))
            first = rows.count(table, first)
        if faults := list(self.faults()):
            yield clips.from_rows(faults)

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> Iterable[pa.Table]:
        raise NotImplementedError

    def with_wanted(
        self, table: pa.Table, found: Mapping[str, pa.Array], wanted: Sequence[str]
    ) -> pa.Table:
        """With those of these labels and tags that are wanted. An own gate has no prefix."""
        named = {column.partition(":")[2]: values for column, values in found.items()}
        for name in self.own(wanted):
            if name not in named:
                raise rows.no_field(self.name, name)
            table = table.append_column(clips.OWN + name, named[name])
        return labels.added(table, found) if labels.ALL in wanted else table

    def faults(self) -> Iterator[rows.Entry]:
        """Those of whole files, once every row has been read."""
        yield from self.absent
        for file in filter(has_byte_order_mark, self.plain_text()):
            detail = "it has a byte order mark, which its loader takes for part of a row"
            yield rows.fault(file.name, "byte_order_mark", detail)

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
        recognise = functools.partial(cls.recognise, lab, listing)
        return recognising.manifests(lab, listing, cls.file_names, recognise)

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

    def batches(
        self, file: LabFile, columns: Sequence[Column], wanted: Sequence[str]
    ) -> Iterator[tables.Batch]:
        """With `path`, these columns, and the wanted ones that `clips_of` passes on."""
        further = [Column(clips.OWN + name, "any", (name,)) for name in self.own(wanted)]
        further += self._label_columns(file) if labels.ALL in wanted else []
        return tables.read_batches(file, [self.path, *columns, *further])

    def _label_columns(self, file: LabFile) -> list[Column]:
        """JSON Lines has no header, so its fields are those that its first block mentions."""
        present = list(tables.header(file))
        if file.suffix in tables.JSONL:
            _, block = next(line_blocks(file), (0, b""))
            present += [name for name in labels.NAMES if b'"%s":' % name.encode() in block]
        named = self.settings.columns.values()
        return [
            Column(column, "any", self.stand_ins(name), required=name in named)
            for column, name in labels.sources(present, self.settings).items()
        ]

    def stand_ins(self, label: str) -> tuple[str, ...]:
        """The fields of which a row needs one, to have this label."""
        return (label,)

    def has_labels(self) -> bool:
        """A column that is empty in every row is no label, but a long file may fill it later."""
        for file in rows.spread(self.files, PEEKED_FILES):
            if columns := self._label_columns(file):
                batches = itertools.islice(tables.read_batches(file, columns), 2)
                found = [clips_of(batch, {}) for batch in batches]
                if any(map(labels.any_in, found)) or (found[1:] and labels.of(found[0])):
                    return True
        return False

    def labels(self, executor: Executor | None) -> Iterator[pa.Table]:
        size = paths.sizes(self.lab)

        def pointing(file: LabFile) -> Iterator[pa.Table]:
            resolve = self.resolver(file)
            for table in self.rows_of(file, [labels.ALL]):
                faults = {}
                for name in (n for n in labels.POINTERS if labels.TAG + n in table.column_names):
                    for at, stored in enumerate(table[labels.TAG + name].to_pylist()):
                        if stored and stored[0] not in "[…" and size(resolve(stored)) < 0:
                            faults[at] = (
                                "missing_reference",
                                f"its {name} {stored} does not exist",
                            )
                yield clips.marked(table, faults)

        return self.counted(table for file in self.files for table in pointing(file))

    def stored_paths(self, file: LabFile) -> Iterable[str]:
        for batch in itertools.islice(tables.read_batches(file, [self.path]), 1):
            yield from filter(None, batch.data[self.path.name][: rows.BATCH_ENTRIES].to_pylist())

    def write(self, file: LabFile, name: str, bad: BadRows, output: Output) -> None:
        self.copy(file, name, bad, output, output.locator(self.resolver(file)))

    def copy(
        self, file: LabFile, name: str, bad: BadRows, output: Output, rename: Callable[[str], str]
    ) -> None:
        """`rename` gives the path of each clip in the copy. Other paths become absolute."""
        locate = output.locator(self.resolver(file))
        present = {column.candidates[0] for column in self._label_columns(file)}
        repaths = [Repath((each,), locate) for each in labels.POINTERS if each in present]
        with output.create(name) as stream:
            clip = Repath(self.path.candidates, rename)
            copy_table(file, stream, bad.lines(file.name), [clip, *repaths])


def unread(batch: tables.Batch) -> rows.Faults:
    """A loader gets past a bad cell, but not past a torn line. Any value may describe a row."""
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


def has_byte_order_mark(file: LabFile) -> bool:
    """At the start of any line, since files are often joined with `cat`."""
    with file.open() as stream:
        before = b"\n"
        while piece := stream.read(BLOCK_BYTES):
            if not piece.isascii() and b"\n" + codecs.BOM_UTF8 in before + piece:
                return True
            before = piece[-3:]
    return False
