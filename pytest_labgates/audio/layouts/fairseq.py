"""`format: fairseq`: a line with the root folder, then a path and a sample count on each line."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.layouts import labels, paths, recognising, rows
from pytest_labgates.audio.layouts.listed import Listed
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Listing
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError

_LABELS = (".wrd", ".ltr", ".phn", ".km", ".bpe")
"""Files beside the manifest that have one line for each of its rows."""


class Fairseq(Listed):
    offers = ("row", "tar_path")
    has_label_files = True
    in_folder = ("*.tsv",)
    file_names = re.compile(r"\.tsv(\.gz)?$")

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._labels = {file.name: _labels_of(lab, file) for file in self.files}

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> Iterator[pa.Table]:
        root, resolve = self._root(file), self.resolver(file)
        beside = self._labels[file.name] if labels.ALL in wanted or self.own(wanted) else []
        texts = {labels.LABEL + each.suffix[1:]: rows.texts(each) for each in beside}
        for numbers, lines in rows.line_arrays(file):
            skipped = int(numbers[0].as_py() == 1)
            numbers, lines = numbers[skipped:], lines[skipped:]
            stored, counts = rows.fields(pc.split_pattern(lines, "\t", max_splits=1), 2)
            counts = pc.ascii_ltrim(counts, " ")
            is_row = pc.and_(pc.ascii_is_decimal(counts), pc.less(pc.binary_length(counts), 19))
            is_row = is_row.fill_null(False)
            detail = "the line is not a path, a tab and a number of samples"
            faults = _zip_slices(stored) | rows.where(pc.invert(is_row), "bad_line", detail)
            rooted = pc.binary_join_element_wise(root, stored, "")
            is_absolute = pc.starts_with(stored, "/")
            if is_absolute.true_count:
                rooted = pc.if_else(is_absolute, stored, rooted)
            files = resolve.all(rooted)
            if faults:
                files, counts = pc.if_else(is_row, files, None), pc.if_else(is_row, counts, None)
            table = rows.placed(file, numbers, shard=files, frames=counts.cast(pa.int64()))
            found = {name: _paired(lines, each) for name, each in texts.items()}
            yield self.with_wanted(clips.marked(table, faults), found, wanted)

    def _root(self, file: LabFile) -> str:
        """What goes before each path. The setting `root` replaces the first line."""
        first = _first_line(file)
        if "\t" in first:
            message = "is not the root folder. Add that line, or set `format: table`."
            raise InputError("bad_format", file.line(1), message)
        return "" if self.settings.root else os.path.join(first, "")

    def stored_paths(self, file: LabFile) -> Iterator[str]:
        root = self._root(file)
        return (os.path.join(root, text.partition("\t")[0]) for _, text in _rows(file))

    def faults(self) -> Iterator[rows.Entry]:
        yield from super().faults()
        for file in self.files:
            yield from self._unpaired(file)

    def _unpaired(self, file: LabFile) -> Iterator[rows.Entry]:
        if not self._labels[file.name]:
            return
        filled = (pc.not_equal(lines, "").true_count for _, lines in rows.line_arrays(file))
        wanted = sum(filled) - bool(_first_line(file))
        for each in self._labels[file.name]:
            count = sum(len(lines) for _, lines in rows.line_arrays(each))
            if count != wanted:
                detail = f"it has {count:,} lines, and {file.name} has {wanted:,} rows"
                yield rows.fault(each.name, "unpaired", detail)

    def has_labels(self) -> bool:
        return any(self._labels.values())

    @classmethod
    def recognise(cls, lab: Lab, listing: Listing, file: LabFile) -> dict[str, Any] | None:
        root, *lines = recognising.first_lines(file)
        found = (re.fullmatch(r"([^\t]+)\t *[0-9]+", line.strip()) for line in lines[:10])
        names_audio = any(row and recognising.is_audio(row[1]) for row in found)
        return {} if names_audio and "\t" not in root else None

    def write(self, file: LabFile, name: str, bad: BadRows, output: Output) -> None:
        """The same lines leave the manifest and its files of labels."""
        for fault in self._unpaired(file):
            message = f"{fault['detail']}, so no label can be matched to its clip. Write it again."
            raise InputError("bad_value", fault["shard"], message)
        dropped = bad.lines(file.name)
        output.write_lines(name, self._kept_lines(file, dropped, output))
        for each in self._labels[file.name]:
            numbers = (number for number, text in _rows(file) if text)
            paired = zip(numbers, rows.lines(each), strict=True)
            kept = (label for number, (_, label) in paired if number not in dropped)
            output.write_lines(os.path.splitext(name)[0] + each.suffix, kept)
        for source in paths.inside(self.lab, os.path.dirname(file.name), "dict.*txt"):
            output.link(os.path.join(os.path.dirname(name), os.path.basename(source)), source)

    def _kept_lines(
        self, file: LabFile, dropped: frozenset[int], output: Output
    ) -> Iterator[bytes]:
        root, locate = self._root(file), output.locator(self.resolver(file))
        new_root = os.path.dirname(locate(os.path.join(root, "clip")))
        yield new_root.encode()
        for number, text in _rows(file):
            if number not in dropped:
                path, _, frames = text.partition("\t")
                path = locate(os.path.join(root, path)).removeprefix(f"{new_root}/")
                yield f"{path}\t{frames}".encode()


def _zip_slices(stored: pa.Array) -> rows.Faults:
    if not pc.match_substring(stored, ":").true_count:
        return {}
    is_slice = pc.match_substring_regex(stored, ":[0-9]+:[0-9]+$")
    return rows.where(is_slice, "unsupported_source", "a slice of a zip archive is not read")


def _paired(lines: pa.Array, texts: Iterator[tuple[int, str]]) -> pa.Array:
    """The next label for each line that is not blank."""
    filled = pc.not_equal(lines, "").to_pylist()
    return pa.array([next(texts, (0, ""))[1] if each else "" for each in filled], pa.string())


def _first_line(file: LabFile) -> str:
    return next(rows.lines(file), (1, b""))[1].decode(errors="replace").strip()


def _rows(file: LabFile) -> Iterator[tuple[int, str]]:
    return itertools.islice(rows.texts(file), 1, None)


def _labels_of(lab: Lab, file: LabFile) -> list[LabFile]:
    names = (os.path.splitext(file.name)[0] + suffix for suffix in _LABELS)
    return [lab.file(name) for name in names if lab.exists(name)]


LAYOUT = Fairseq
