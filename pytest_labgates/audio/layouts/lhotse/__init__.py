"""`format: lhotse`: recording and cut manifests whose sources are files, and Shar folders."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import pyarrow as pa

from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.cleaning.tables import as_json, json_lines
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.lhotse import entries, shar
from pytest_labgates.audio.layouts.lhotse.entries import Entry
from pytest_labgates.audio.layouts.shared import numbering, recognising, rows
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.fields import lookup
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError

_IN_FOLDER = ("cuts.*.jsonl.gz", "cuts.*.jsonl", "cuts.jsonl.gz", "cuts.jsonl")
_REMEMBERED_FILES = 2**16


class Lhotse(Layout):
    """An entry gives a clip for each of its audio sources, all with its row and its id."""

    takes = ("shards", "root")

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._manifests = paths.Manifests(lab, self.patterns, _IN_FOLDER)
        self._shar = shar.shards_of(lab, settings, self._manifests)
        self.shards = [name for shard in self._shar for name in shard.fields.values()]
        self.storage = "offsets" if self._shar else "files"

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        own = self.own(wanted)
        for index, batch in enumerate(rows.batched(self._numbered(executor))):
            values = {name: [lookup(entry, name) for entry, _ in batch] for name in own}
            table = rows.table_of([clip for _, clip in batch])
            yield rows.with_own(table, values, self.name, required=index == 0)
        yield from self._manifests.fault_tables()

    def _numbered(self, executor: Executor | None) -> Iterator[tuple[Any, Entry]]:
        if self._shar:
            found = shar.read(self.lab, self.settings, self._shar, executor)
        else:
            found = self._in_files()
        counter = itertools.count()
        for file, line, entry, clips in found:
            place = {} if line is None else {"row": next(counter), "file": file.name, "line": line}
            yield from ((entry, clip | place) for clip in clips)

    def _in_files(self) -> Iterator[tuple[LabFile, int | None, Any, list[Entry]]]:
        exists = functools.lru_cache(_REMEMBERED_FILES)(self.lab.exists)
        for file in self._manifests.files:
            find = functools.partial(entries.in_files, self.settings, self._resolver(file), exists)
            for line, entry in entries.entries_of(file):
                yield file, line, entry, entries.clips_of(entry, find)

    def _resolver(self, file: LabFile) -> paths.Resolver:
        """Lhotse opens a relative path from where it runs, which is usually the recipe's folder."""

        def first_paths() -> Iterator[str]:
            for _, entry in itertools.islice(entries.entries_of(file), rows.BATCH_ENTRIES):
                yield from (entries.text(s["source"]) for s in entries.sources_in(entry, "file"))

        folders = paths.starts(self.lab, self.settings, paths.enclosing(self.lab, file))
        return paths.Resolver(self.lab, folders, first_paths)

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        for found in recognising.manifests(lab, listing, _recognised):
            yield _with_every_shard(found, listing) if isinstance(found, Found) else found

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        if self._shar:
            return shar.clean(self.lab, self.settings, self._shar, bad, output)
        names = output.names([file.name for file in self._manifests.files])
        for file in self._manifests.files:
            dropped = bad.lines(file.name)
            change = functools.partial(_relocate, file, output.locator(self._resolver(file)))
            if file.suffix == ".jsonl":
                output.write_lines(names[file.name], json_lines(file, dropped, change))
                continue
            kept = [entry for place, entry in entries.entries_of(file) if place not in dropped]
            change(kept)
            output.write_lines(names[file.name], [as_json(kept)])
        return {"manifest": output.setting(list(names.values()))}


def _relocate(file: LabFile, locate: Callable[[str], str], entry: Any) -> bool:
    """Make the paths of audio and features hold from any folder, and say whether any changed."""
    changed = False
    for each in entries.nested(entry):
        if each.get("storage_type") == "shar":
            message = (
                "is a Shar with no audio of its own, which cannot be cleaned. Export it again."
            )
            raise InputError("bad_format", file.name, message)
        key = "source" if each.get("type") in ("file", "url") else "storage_path"
        stored = each.get(key)
        if isinstance(stored, str) and stored:
            each[key] = locate(stored)
            changed |= each[key] != stored
    return changed


def _recognised(file: LabFile) -> dict[str, Any] | None:
    if file.suffix not in (".jsonl", ".json"):
        return None
    start = recognising.first_bytes(file)
    if file.suffix == ".jsonl" and b'"supervisions"' in start:
        start += rows.first_line(file)  # A long cut's recording comes after all its supervisions.
    is_shar = _is_numbered_cuts(file.path.name)
    return {} if is_shar or (b'"sources"' in start and b'"sampling_rate"' in start) else None


def _is_numbered_cuts(name: str) -> bool:
    return shar.is_cuts(name) and name.split(".")[1].isdigit()


def _with_every_shard(found: Found, listing: Listing) -> Found:
    """A Shar's range also covers the tars that have lost their cuts."""
    manifest = found.settings["manifest"]
    folder, pattern = os.path.split(manifest if isinstance(manifest, str) else "")
    names = listing.get(folder, ())
    cuts = list(filter(shar.is_cuts, names))
    if not pattern.startswith("cuts.") or not cuts or not _is_numbered_cuts(cuts[0]):
        return found
    end = cuts[0][cuts[0].rindex(".jsonl") :]
    recordings = (shar.FIELD_FILE.fullmatch(n) for n in names if n.startswith("recording."))
    expected = {f"cuts{parts['number']}{end}" for parts in recordings if parts and parts["number"]}
    if expected.issubset(cuts):
        return found
    every = [os.path.join(folder, name) for name in sorted(expected.union(cuts))]
    return dataclasses.replace(found, settings={"manifest": numbering.as_setting(every)})


LAYOUT = Lhotse
