"""`format: ljspeech`: lines of fields between bars, as LJSpeech and the lists of VITS have them."""

from __future__ import annotations

import collections
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.layouts import labels, recognising, rows
from pytest_labgates.audio.layouts.listed import Listed
from pytest_labgates.core.discovery import Listing
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile

_HEADERS = ("audio_file", "audio_path", "file_name", "wav_filename", "path", "id")


class _Shape(NamedTuple):
    """What most of a list's first lines are like."""

    has_header: bool
    has_paths: bool
    """If not, the first field is an id, and the clip is wavs/ID.wav."""
    columns: list[str]
    """The label or tag that each further field is."""
    names: list[str]

    @classmethod
    def of(cls, lines: Sequence[str]) -> _Shape:
        split = [line.strip().split("|") for line in lines if line.strip()] or [[""]]
        has_header = split[0][0].lower() in _HEADERS and len(split) > 1
        ((width, _),) = collections.Counter(map(len, split)).most_common(1)
        names, *others = zip(
            *(each for each in split[has_header:] if len(each) == width), strict=True
        )
        lengths = [sum(len(cell) for cell in cells if not cell.isdigit()) for cells in others]
        columns = [f"{labels.LABEL}field {number}" for number in range(2, width + 1)]
        for at, cells in enumerate(others):
            if all(map(str.isdigit, cells)) and labels.SPEAKER not in columns:
                columns[at] = labels.SPEAKER
        if any(lengths):
            columns[lengths.index(max(lengths))] = labels.TEXT
        has_paths = sum(map(recognising.is_audio, names)) > len(names) / 2
        return cls(has_header, has_paths, columns, list(names))

    def path(self, name: str) -> str:
        return name if self.has_paths else f"wavs/{name}.wav"


class LJSpeech(Listed):
    offers = ("row", "tar_path")
    in_folder = ("metadata.csv",)
    file_names = re.compile(
        r"(?i)\.(csv|list)$|(metadata|list|train|dev|val|test).*\.txt(\.cleaned)?$"
    )

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> Iterator[pa.Table]:
        shape, resolve = _shape(file), self.resolver(file)
        width = len(shape.columns) + 1
        for numbers, lines in rows.line_arrays(file):
            skipped = int(shape.has_header and numbers[0].as_py() == 1)
            split = pc.split_pattern(lines[skipped:], "|")
            names, *others = rows.fields(split, width)
            if not shape.has_paths:
                names = pc.binary_join_element_wise("wavs/", names, ".wav", "")
            is_torn = pc.not_equal(pc.list_value_length(split), width)
            files = pc.if_else(is_torn, None, resolve.all(names))
            table = rows.placed(file, numbers[skipped:], shard=files)
            detail = f"it does not have {width} fields between bars, as the other lines do"
            table = clips.marked(table, rows.where(is_torn, "bad_line", detail))
            found = dict(zip(shape.columns, others, strict=True))
            yield self.with_wanted(table, found, wanted)

    def has_labels(self) -> bool:
        return any(labels.is_checked(name) for file in self.files for name in _shape(file).columns)

    def stored_paths(self, file: LabFile) -> Iterator[str]:
        shape = _shape(file)
        return map(shape.path, shape.names)

    @classmethod
    def recognise(cls, lab: Lab, listing: Listing, file: LabFile) -> dict[str, Any] | None:
        shape = _Shape.of(recognising.first_lines(file))
        folder = os.path.dirname(file.name)
        near = (folder, os.path.dirname(folder))
        has_wavs = any(os.path.join(each, "wavs") in listing for each in near)
        is_metadata = file.path.name.startswith("metadata") and labels.TEXT in shape.columns
        if has_wavs:
            is_list = is_metadata or recognising.is_named_as_manifest(file.name)
        else:
            is_list = is_metadata and shape.names[0].startswith("LJ")
        has_ids = is_list and not re.search(r"[,\t\"]", "".join(shape.names))
        return {} if shape.columns and (shape.has_paths or has_ids) else None

    def write(self, file: LabFile, name: str, bad: BadRows, output: Output) -> None:
        """Paths become absolute. Ids stay, and their clips are linked into `wavs`."""
        shape, resolve, dropped = _shape(file), self.resolver(file), bad.lines(file.name)

        def kept() -> Iterator[bytes]:
            for number, line in rows.texts(file):
                first, bar, rest = line.lstrip("\ufeff").partition("|")
                path = shape.path(first.strip())
                if number in dropped:
                    continue
                if number > shape.has_header and shape.has_paths:
                    first = output.locator(resolve)(path)
                elif number > shape.has_header:
                    output.link(os.path.join(os.path.dirname(name), path), resolve(path))
                yield (first + bar + rest).encode()

        output.write_lines(name, kept())


def _shape(file: LabFile) -> _Shape:
    return _Shape.of([line for _, line in itertools.islice(rows.texts(file), 100)])


LAYOUT = LJSpeech
