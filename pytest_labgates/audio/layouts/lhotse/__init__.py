"""`format: lhotse`: recordings with their supervisions, cuts, and Shar folders."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.cleaning.tables import as_json, json_lines
from pytest_labgates.audio.layouts import labels, paths, recognising, rows, sidecars
from pytest_labgates.audio.layouts.lhotse import entries, shar, supervisions
from pytest_labgates.audio.layouts.listed import Listed
from pytest_labgates.audio.layouts.rows import Entry
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Candidate, Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.fields import lookup
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.results import InputError

Line = tuple[LabFile, int | None, Any, list[Entry]]
"""A file, a line of it, the entry there, and its clips. With no line, the faults of a shard."""

_LABELS = (supervisions.SUPERVISION, labels.TEXT, labels.SPEAKER)


class Lhotse(Listed):
    """An entry gives a clip for each of its audio sources, all with its row and its id."""

    takes = ("shards", "root", "supervisions")
    in_folder = ("cuts.*.jsonl.gz", "cuts.*.jsonl", "cuts.jsonl.gz", "cuts.jsonl")
    file_names = re.compile(r"\.jsonl?(\.gz)?$")

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._shar = shar.shards_of(lab, settings, self.files)
        self.absent += shar.without_cuts(lab, settings, self._shar, self.absent)
        self.shards = [name for shard in self._shar for name in shard.fields.values()]
        self.storage = "offsets" if self._shar else "files"

    @functools.cached_property
    def _supervisions(self) -> list[LabFile]:
        """Those of the setting, or else those that lie beside the recordings."""
        names = paths.expand(self.lab, self.settings.supervisions)
        beside = (_partner(file.name, "recordings", "supervisions") for file in self.files)
        return list(map(self.lab.file, names or filter(self.lab.exists, filter(None, beside))))

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        own = self.own(wanted)
        job = self.job()
        found = shar.read(job, self.lab, self._shar, executor) if self._shar else self._loose()
        for index, batch in enumerate(rows.batched(_numbered(found))):
            values = {name: [lookup(entry, name) for entry, _ in batch] for name in own}
            table = clips.from_rows([clip for _, clip in batch])
            yield rows.with_own(table, values, self.name, required=index == 0)
        yield from self.counted(())  # Only the faults of whole files: the rows have their numbers.

    def _loose(self) -> Iterator[Line]:
        exists, is_repeat = functools.lru_cache(2**16)(self.lab.exists), rows.repeats()
        for file in self.files:
            find = functools.partial(entries.in_files, self.settings, self.resolver(file), exists)
            for line, entry in entries.entries_of(file):
                found = entries.clips_of(entry, find)
                is_recording = isinstance(entry, dict) and "sources" in entry
                if is_recording and is_repeat(str(entry.get("id"))):
                    found = [{"code": "bad_line", "detail": "an earlier recording has its id"}]
                yield file, line, entry, found

    def stored_paths(self, file: LabFile) -> Iterator[str]:
        """Lhotse opens a relative path from where it runs, which is usually the recipe's folder."""
        for _, entry in itertools.islice(entries.entries_of(file), rows.BATCH_ENTRIES):
            yield from (entries.text(s["source"]) for s in entries.sources_in(entry, "file"))

    def _stored_resolver(self, file: LabFile) -> paths.Resolver:
        """Features may lie under another folder than the audio, or be all that there is."""

        def first_paths() -> Iterator[str]:
            for _, entry in itertools.islice(entries.entries_of(file), 100):
                stored = (each.get("storage_path") for each in entries.nested(entry))
                yield from map(entries.text, filter(None, stored))

        folders = [self.resolver(file).start, *self.starts(file)]
        return paths.Resolver(self.lab, folders, first_paths)

    def has_labels(self) -> bool:
        return bool(self._supervisions) or any(map(supervisions.has_any, self.files))

    def labels(self, executor: Executor | None) -> Iterator[pa.Table]:
        """A supervision is a row here, and so is a cut or a recording that has none."""
        found = self._paired() if self._supervisions else self._in_cuts()
        for batch in rows.batched(clip for _, clip in _numbered(found)):
            columns = {key: [clip.get(key) for clip in batch] for key in _LABELS}
            yield labels.added(clips.from_rows(batch), columns)

    def _checker(self, file: LabFile) -> supervisions.Problem:
        problem, resolve = sidecars.checker(self.lab, self.settings), self._stored_resolver(file)
        return lambda stored, least: problem(resolve(stored), least)

    def _in_cuts(self) -> Iterator[Line]:
        for file in self.files:
            problem = self._checker(file)
            for line, cut in entries.entries_of(file):
                found = supervisions.checked(supervisions.of_cut(cut, problem))
                yield file, line, cut, found if isinstance(cut, dict) else [{"code": "bad_line"}]

    def _paired(self) -> Iterator[Line]:
        recordings, used, is_repeat = self._recordings(), set(), rows.repeats()
        for file in self._supervisions:
            for _, said in entries.entries_of(file):
                used.add(entries.text(lookup(said, "recording_id")))
        for file in self.files:
            for line, entry in entries.entries_of(file):
                name = entries.text(lookup(entry, "id"))
                yield file, line, entry, [{}] if name in recordings and name not in used else []
        for file in self._supervisions:
            problem = self._checker(file)
            for line, said in entries.entries_of(file):
                found = supervisions.checked(supervisions.of_supervision(said, recordings, problem))
                if is_repeat(str(lookup(said, "id"))) and "code" not in found[0]:
                    found = [{"code": "bad_segment", "detail": "an earlier supervision has its id"}]
                yield file, line, said, found

    def _recordings(self, bad: BadRows | None = None) -> dict[str, supervisions.Extent]:
        """By id. What is no whole recording is a fault of `audio.manifest`."""
        found = {}
        for file in self.files:
            dropped = bad.lines(file.name) if bad else ()
            for line, entry in entries.entries_of(file):
                with contextlib.suppress(KeyError, TypeError, ValueError):
                    if line not in dropped:
                        found[entries.text(entry["id"])] = supervisions.extent(entry)
        return found

    def plain_text(self) -> list[LabFile]:
        return [*self.files, *self._supervisions]

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        yield from super().discover(lab, listing)
        for candidate in recognising.series(listing, cls.file_names):
            lost = [_partner(path, "supervisions", "recordings") for path in candidate.paths]
            has_cuts = any("cuts" in name for name in listing[os.path.dirname(candidate.paths[0])])
            if lost[0] and not has_cuts and not any(map(lab.exists, lost)):
                name = recognising.name_of(Candidate(candidate.pattern, lost))
                yield recognising.Suspect(name, {"manifest": escape(lost[0])})

    @classmethod
    def recognise(cls, lab: Lab, listing: Listing, file: LabFile) -> dict[str, Any] | None:
        """A long cut's recording comes after all its supervisions."""
        first = recognising.first_lines(file)
        start = "".join(first)
        is_long = len(first) == 1 and '"supervisions"' in start and '"start"' in start
        if not (shar.is_numbered_cuts(file.path.name) or is_long or '"sources"' in start):
            return None
        if '"sources"' in start and not ('"channels"' in start and '"source"' in start):
            return None
        said = _partner(file.name, "recordings", "supervisions")
        is_pair = said and lab.exists(said) and not re.search(r"[-_.][0-9]+\.json", said)
        return {"supervisions": escape(said)} if is_pair else {}

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """A recording and its supervisions leave together."""
        if self._shar:
            return shar.clean(self.job(), self.lab, self._shar, bad, output)
        names = output.names([file.name for file in (*self.files, *self._supervisions)])
        recordings, used = self._recordings(bad) if self._supervisions else {}, set()

        def is_left(said: Entry) -> bool:
            used.add(name := entries.text(said["recording_id"]))
            return name in recordings

        def is_used(entry: Entry) -> bool:
            return not self._supervisions or entries.text(entry["id"]) in used

        for file in self._supervisions:
            self._write(file, names[file.name], bad, output, is_left)
        for file in self.files:
            self._write(file, names[file.name], bad, output, is_used)
        return {
            key: files and output.setting([names[file.name] for file in files])
            for key, files in {"manifest": self.files, "supervisions": self._supervisions}.items()
        }

    def _write(
        self, file: LabFile, name: str, bad: BadRows, output: Output, stays: Callable[[Entry], bool]
    ) -> None:
        dropped = set(bad.lines(file.name))
        dropped |= {
            at for at, each in entries.entries_of(file) if at not in dropped and not stays(each)
        }
        clip, stored = map(output.locator, (self.resolver(file), self._stored_resolver(file)))
        change = functools.partial(_relocate, file, clip, stored)
        if file.suffix == ".jsonl":
            output.write_lines(name, json_lines(file, dropped, change))
        else:
            kept = [entry for at, entry in entries.entries_of(file) if at not in dropped]
            change(kept)
            output.write_lines(name, [as_json(kept)])


def _numbered(lines: Iterable[Line]) -> Iterator[tuple[Any, Entry]]:
    counter = itertools.count()
    for file, line, entry, found in lines:
        place = {} if line is None else {"row": next(counter), "file": file.name, "line": line}
        yield from ((entry, clip | place) for clip in found)


def _partner(path: str, kind: str, other: str) -> str:
    """`lhotse prepare` gives recordings and supervisions the same name but for that word."""
    folder, name = os.path.split(path)
    return os.path.join(folder, name.replace(kind, other)) if kind in name else ""


def _relocate(
    file: LabFile, clip: Callable[[str], str], stored: Callable[[str], str], entry: Any
) -> bool:
    """Make the paths of audio and features hold from any folder, and say whether any changed."""
    changed = False
    for each in entries.nested(entry):
        if each.get("storage_type") == "shar":
            message = "is a Shar with no audio of its own, so cannot be cleaned. Export it again."
            raise InputError("bad_format", file.name, message)
        is_audio = each.get("type") in ("file", "url")
        key, locate = ("source", clip) if is_audio else ("storage_path", stored)
        if isinstance(path := each.get(key), str) and path:
            each[key] = locate(path)
            changed |= each[key] != path
    return changed


LAYOUT = Lhotse
