"""`format: fairseq`: a line with the root folder, then a path and a sample count on each line."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.shared import recognising, rows
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError

LABELS = (".ltr", ".wrd", ".phn", ".km", ".bpe")
"""Files beside the manifest that have one line for each of its rows."""

_ROW = re.compile(r"(?P<path>[^\t]+)\t *(?P<frames>[0-9]{1,18})")
_ZIP_SLICE = re.compile(r".*:[0-9]+:[0-9]+")


class Fairseq(Layout):
    takes = ("root",)
    offers = ("row", "tar_path")
    timed = False

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._manifests = paths.Manifests(lab, self.patterns, ("*.tsv",))
        self._labels = {file.name: _labels_of(lab, file) for file in self._manifests.files}

    def entries(self) -> Iterator[dict[str, Any]]:
        for file in self._manifests.files:
            root, resolve = self._root(file)
            for number, text in _rows(file):
                entry: dict[str, Any] = {"file": file.name, "line": number}
                if not (row := _ROW.fullmatch(text)):
                    detail = "the line is not a path, a tab and a number of samples"
                    yield entry | {"code": "bad_line", "detail": detail if text else "it is blank"}
                elif _ZIP_SLICE.fullmatch(row["path"]):
                    detail = "a slice of a zip archive is not read"
                    yield entry | {"code": "unsupported_source", "detail": detail}
                else:
                    shard = resolve(os.path.join(root, row["path"]))
                    yield entry | {"shard": shard, "frames": int(row["frames"])}

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        yield from super().read(wanted, executor)
        if faults := [*self._manifests.faults, *self._unpaired_labels()]:
            yield clips.from_rows(faults)

    def _root(self, file: LabFile) -> tuple[str, paths.Resolver]:
        """What to put before each path, and what then finds it. `root` replaces the first line."""
        first = rows.first_line(file).decode().strip()
        if "\t" in first:
            message = "is not the root folder. Add that line, or set `format: table`."
            raise InputError("bad_format", file.line(1), message)
        root = "" if self.settings.root else first

        def first_paths() -> Iterator[str]:
            return (os.path.join(root, text.partition("\t")[0]) for _, text in _rows(file))

        folders = paths.starts(self.lab, self.settings, paths.enclosing(self.lab, file))
        return root, paths.Resolver(self.lab, folders, first_paths)

    def _unpaired_labels(self) -> Iterator[dict[str, str]]:
        for file in self._manifests.files:
            for labels in self._labels[file.name]:
                lines = sum(1 for _ in rows.lines(labels))
                wanted = sum(1 for _ in _labelled(file))
                if lines != wanted:
                    detail = f"it has {lines:,} lines, and {file.name} has {wanted:,} rows"
                    yield {"shard": labels.name, "code": "unpaired", "detail": detail}

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        return recognising.manifests(lab, listing, _recognised)

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """The same lines leave the manifest and its files of labels."""
        for fault in self._unpaired_labels():
            message = f"{fault['detail']}, so no label can be matched to its clip. Write it again."
            raise InputError("unpaired", fault["shard"], message)
        names = output.names([file.name for file in self._manifests.files])
        for file in self._manifests.files:
            dropped, name = bad.lines(file.name), names[file.name]
            output.write_lines(name, self._kept_lines(file, dropped, output))
            for labels in self._labels[file.name]:
                paired = zip(_labelled(file), rows.lines(labels), strict=True)
                kept = (label for number, (_, label) in paired if number not in dropped)
                output.write_lines(os.path.splitext(name)[0] + labels.suffix, kept)
        folders = {os.path.dirname(source): os.path.dirname(name) for source, name in names.items()}
        for old, new in folders.items():
            for match in self.lab.find(os.path.join(old, "dict.*txt")):
                output.link(os.path.join(new, match.path.name), self.lab.name(match.path))
        return {"manifest": output.setting(list(names.values()))}

    def _kept_lines(
        self, file: LabFile, dropped: frozenset[int], output: Output
    ) -> Iterator[bytes]:
        root, resolve = self._root(file)
        locate = output.locator(resolve)
        new_root = os.path.dirname(locate(os.path.join(root, "clip")))
        yield new_root.encode()
        for number, text in _rows(file):
            if number not in dropped:
                path, _, frames = text.partition("\t")
                path = locate(os.path.join(root, path)).removeprefix(f"{new_root}/")
                yield f"{path}\t{frames}".encode()


def _rows(file: LabFile) -> Iterator[tuple[int, str]]:
    for number, line in itertools.islice(rows.lines(file), 1, None):
        yield number, line.decode(errors="replace").strip()


def _labelled(file: LabFile) -> Iterator[int]:
    """The lines that each have a label."""
    return (number for number, text in _rows(file) if text)


def _labels_of(lab: Lab, file: LabFile) -> list[LabFile]:
    names = (os.path.splitext(file.name)[0] + suffix for suffix in LABELS)
    return [lab.file(name) for name in names if lab.exists(name)]


def _recognised(file: LabFile) -> dict[str, Any] | None:
    if file.suffix != ".tsv":
        return None
    root, *lines = recognising.first_bytes(file).decode(errors="replace").split("\n")
    matches = (_ROW.fullmatch(line.strip()) for line in lines[:10])
    names_audio = any(row and recognising.is_audio(row["path"]) for row in matches)
    return {} if names_audio and "\t" not in root else None


LAYOUT = Fairseq
