"""`format: nemo`: JSON Lines that name audio files, or the members of numbered tars."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output, members_of
from pytest_labgates.audio.cleaning.tables import json_lines
from pytest_labgates.audio.codes import SKIPPED, ClipError
from pytest_labgates.audio.layouts import paths, recognising, rows
from pytest_labgates.audio.layouts.listed import Tabular, clips_of, unread
from pytest_labgates.audio.pipeline.job import Pairing
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage.tar import Member
from pytest_labgates.core.discovery import Candidate, Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.fields import locate, lookup
from pytest_labgates.core.reading.files import LabFile, parse_record
from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.results import InputError

_PATH = Column("audio_filepath", "text", ("audio_filename", "audio_filepath", "audio_file"))
_COLUMNS = (
    Column("duration", "float"),
    Column("offset", "float", required=False),
    Column("sampling_rate", "int", required=False),
    Column("shard_id", "int", required=False),
    Column("_skipme", "text", required=False),
)
_LANGUAGES = ("lang", "language", "source_lang")
_SIDECARS = (".json", ".txt")
_LAST_NUMBER = re.compile(r"[0-9]+(?=[^0-9/]*$)")


def pair(rows: pa.Table, members: Sequence[Member], complete: bool) -> Pairing:
    """Rows find their members as in either of NeMo's loaders, one of which needs a row for each."""
    audio = [member for member in members if not member.name.endswith(_SIDECARS)]
    index = {_stem(member.name): member for member in reversed(audio)}
    index |= {member.name: member for member in reversed(audio)}
    found = [_member(index, stored or "") for stored in rows["member"].to_pylist()]
    if not complete:
        return Pairing(found)
    listed = set(found)
    error = ClipError("unlisted_member", "no row of this shard names it")
    return Pairing(found, [(member.name, error) for member in audio if member not in listed])


def _member(index: dict[str, Member], stored: str) -> Member | None:
    """The Lhotse loader matches whole names, without the `-sub1` that marks a later segment.

    The older loader matches base names without their extensions.
    """
    whole = re.sub(r"-sub[0-9]+(?=(\.\w+)?$)", "", stored)
    names = (stored, whole, _stem(stored), _stem(whole))
    return next(filter(None, map(index.get, names)), None)


def _stem(name: str) -> str:
    return os.path.splitext(os.path.basename(name))[0]


class Nemo(Tabular):
    takes = ("shards", "root", "columns")
    in_folder = ("*.json", "*.jsonl*")
    path = _PATH
    pair = staticmethod(pair)

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self.shards = paths.expand(lab, settings.shards)
        self._by_id = paths.keyed(self.shards, _number)
        self._used: set[str] = set()
        self.storage = "members" if self.shards else "files"

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> Iterator[pa.Table]:
        language = Column("language", "text", _LANGUAGES, required="language" in wanted)
        resolve, records = self.resolver(file), rows.Records(file)
        has_quoted_times = isinstance(lookup(tables.header(file), "duration"), str)
        for batch in self.batches(file, [*_COLUMNS, language], wanted):
            data, stored = batch.data, batch.data["audio_filepath"]
            columns = {
                "language": data["language"],
                "duration": data["duration"],
                "start": data["offset"],
                "length": pc.if_else(data["offset"].is_null(), data["duration"], None),
                "rate": data["sampling_rate"],
            }
            faults, lists = _faults(batch, records, has_quoted_times)
            if self.shards:
                shards, unplaced = self._in_shards(batch)
                self._used.update(shards.dictionary.to_pylist())
                unplaced |= dict.fromkeys(lists, ("bad_field", "a tarred row has one path"))
                yield clips_of(batch, unplaced | faults, shard=shards, member=stored, **columns)
                continue
            self._refuse_tarred(batch, resolve)
            table = clips_of(batch, faults, shard=stored, **columns)
            table = _one_clip_each(table, lists) if lists else table
            files = resolve.all(table["shard"].combine_chunks())
            yield clips.replaced(table, shard=files.cast(pa.string()))

    def faults(self) -> Iterator[rows.Entry]:
        yield from super().faults()
        for shard in sorted(set(self.shards) - self._used):
            if self.lab.exists(shard):
                yield rows.fault(shard, "unlisted_member", "no row has this shard's number")
            else:
                yield rows.fault(shard, "missing_shard", "the shard does not exist")
        for fault in paths.unnamed(self.lab, self.settings.shards, self.shards):
            if f"shard_id {_number(fault['shard'])}" not in self._used:  # Or its rows have told.
                yield fault

    def plain_text(self) -> list[LabFile]:
        return [file for file in self.files if file.suffix in tables.JSONL]

    def stand_ins(self, label: str) -> tuple[str, ...]:
        return (label, "normalized_text", "text_filepath") if label == "text" else (label,)

    def stored_paths(self, file: LabFile) -> Iterator[str]:
        for _, line in rows.lines(file):
            yield from _paths_in(parse_record(line))

    def _refuse_tarred(self, batch: tables.Batch, resolve: paths.Resolver) -> None:
        """Without this, every clip of a tarred corpus would be called missing."""
        tarred = batch.data.filter(batch.data["shard_id"].is_valid())["audio_filepath"].drop_null()
        if not len(tarred):
            return
        name = tarred[0].as_py()
        if "/" not in name and not self.lab.exists(resolve(name)):
            message = "is a tarred manifest. Set `shards`, such as audio_{0..127}.tar."
            raise InputError("bad_setting", batch.file.name, message)

    def _in_shards(self, batch: tables.Batch) -> tuple[pa.Array, rows.Faults]:
        ids = batch.data["shard_id"].cast(pa.string())
        if default := self._default_id(batch.file):
            ids = ids.fill_null(default)
        unlisted = pc.invert(pc.is_in(ids, pa.array([*self._by_id, None], pa.string())))
        absent = ("missing_shard", "`shards` names no tar with this number")
        shards = paths.renamed(ids, lambda number: self._by_id.get(number, f"shard_id {number}"))
        faults = rows.missing("shard_id", ids) | dict.fromkeys(clips.positions(unlisted), absent)
        return shards, faults

    def _default_id(self, file: LabFile) -> str | None:
        """`manifest_7.json` among its like describes shard 7, and a lone shard holds every row."""
        if len(self._by_id) == 1:
            return next(iter(self._by_id))
        number = _number(file.name)
        return number if self._is_sharded and number.isdigit() else None

    @property
    def _is_sharded(self) -> bool:
        return len(self.files) + len(self.absent) > 1

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        """NeMo writes the rows of a tarred corpus twice: in one manifest, and in one a shard."""
        answers = list(super().discover(lab, listing))
        copies = {os.path.join(folder, "sharded_manifests") for folder in map(_folder, answers)}
        return (answer for answer in answers if _folder(answer) not in copies)

    @classmethod
    def recognise(cls, lab: Lab, listing: Listing, file: LabFile) -> dict[str, Any] | None:
        first = recognising.first_rows(file)[0]
        if not first.keys() & {"audio_filepath", "audio_filename"} or "duration" not in first:
            return None
        folder = os.path.dirname(file.name)
        for near in (folder, os.path.dirname(folder)) if "shard_id" in first else ():
            names = filter(re.compile(r"audio_[0-9]+\.tar").fullmatch, listing.get(near, ()))
            if found := [os.path.join(near, name) for name in names]:
                pattern = os.path.join(escape(near), "audio_*.tar")
                return {"shards": recognising.setting_of(lab, Candidate(pattern, found))}
        return {}

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        return self._clean_tarred(bad, output) if self.shards else super().clean(bad, output)

    def _clean_tarred(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """A loader refuses a member with no row, and expects the shards to be numbered in a row."""
        files, stored = self._rows_left(bad)
        names = output.names([*self.shards, *files])
        left = [shard for shard in self.shards if shard in stored]
        new_ids = _closed_up_ids(self.shards, left)
        shards = []
        for shard in left:
            name = _renumbered(names[shard], new_ids)
            if shard in bad.shards and (members := self._repacked(shard, stored[shard])):
                output.write_tar(name, shard, members)
            elif name == names[shard]:
                name = output.refer(name, shard)
            else:
                output.link(name, shard)
            shards.append(name)
        manifests = []
        for file in self.files:
            if file.name not in files:
                continue
            name = _renumbered(names[file.name], new_ids) if self._is_sharded else names[file.name]
            change = functools.partial(_set_shard_id, new_ids)
            output.write_lines(name, json_lines(file, bad.lines(file.name), change))
            manifests.append(name)
        named = {"manifest": output.setting(manifests), "shards": output.setting(shards)}
        return named | {"columns": self.settings.columns}

    def _rows_left(self, bad: BadRows) -> tuple[set[str], dict[str, list[str]]]:
        """The manifests and shards that keep a row and, where a shard has a fault, those rows."""
        files: set[str] = set()
        stored: dict[str, list[str]] = {}
        for table in self.read((), None):
            left = bad.not_among(table).select(["file", "shard", "member"])
            for file, shard, member in zip(*left.to_pydict().values(), strict=True):
                files.add(file)
                names = stored.setdefault(shard, [])
                if shard in bad.shards:
                    names.append(member)
        return files, stored

    def _repacked(self, shard: str, stored: list[str]) -> list[Member]:
        """The members that the rows name, each once, in the order of the tar."""
        members = members_of(self.job().session, shard)
        found = pair(pa.table({"member": stored}), members, complete=False).found
        stems = {_stem(member.name) for member in found if isinstance(member, Member)}
        sidecars = [m for m in members if m.name.endswith(_SIDECARS) and _stem(m.name) in stems]
        kept = {*found, *sidecars}
        return [member for member in members if member in kept]


def _faults(
    batch: tables.Batch, records: rows.Records, suspect: bool
) -> tuple[rows.Faults, dict[int, list[str]]]:
    """The bad and the skipped rows, and the rows that name one file for each channel.

    A table cannot tell a null from an absent key, nor hold lists among text, so such rows are
    looked up in the file. So is every row of a `suspect` file, as it cannot tell 1 from "1".
    """
    data = batch.data
    faults = clips.field_faults("offset", data["offset"], required=False)
    faults |= clips.field_faults("duration", data["duration"], required=False)
    faults |= rows.missing("audio_filepath", data["audio_filepath"]) | unread(batch)
    may_be_list = pc.starts_with(data["audio_filepath"], "[").fill_null(True)
    lists = {}
    is_unclear = pc.or_(may_be_list, data["duration"].is_null())
    for row in range(len(data)) if suspect else clips.positions(is_unclear):
        record = records.at(int(batch.places[row]))
        if record is None:
            continue
        stored = _paths_in(record)
        if not stored or not locate(record, "duration"):
            faults[row] = ("bad_line", f"{'duration' if stored else 'audio_filepath'} is missing")
        elif isinstance(lookup(record, "duration"), str):
            faults[row] = ("bad_line", "duration is a string, and no number")
        elif stored != [data["audio_filepath"][row].as_py()]:
            lists[row] = stored
            if faults.get(row, ("", ""))[1].startswith("audio_filepath"):
                del faults[row]
    kept = pc.is_in(data["_skipme"], pa.array([None, "false", "0", "0.0"]))
    faults |= dict.fromkeys(clips.positions(pc.invert(kept)), (SKIPPED, "_skipme"))
    return faults, lists


def _paths_in(record: dict[str, Any] | None) -> list[str]:
    stored: Any = next(filter(None, (lookup(record, name) for name in _PATH.candidates)), [])
    stored = stored if isinstance(stored, list) else [stored]
    if not all(isinstance(path, str) and path.strip() for path in stored):
        return []
    return [path.strip().encode(errors="replace").decode() for path in stored]


def _one_clip_each(table: pa.Table, lists: dict[int, list[str]]) -> pa.Table:
    """With a clip for each file of the rows that have several."""
    stored = [lists.get(row, [path]) for row, path in enumerate(table["shard"].to_pylist())]
    numbers = np.repeat(np.arange(len(table)), list(map(len, stored)))
    files = [path for each in stored for path in each]
    return clips.replaced(table.take(numbers), row=numbers, shard=files)


def _folder(answer: Found | Remark) -> str:
    """That of a subject's manifest. Any other answer has `/`, where no lab's manifest is."""
    manifest = answer.settings.get("manifest", "/") if isinstance(answer, Found) else "/"
    return os.path.dirname(manifest if isinstance(manifest, str) else manifest[0])


def _number(path: str) -> str:
    """The last number in a file's name, or the whole path if it has none."""
    digits = re.findall(r"[0-9]+", os.path.basename(path).partition(".tar")[0])
    return (digits[-1].lstrip("0") or "0") if digits else path


def _closed_up_ids(shards: Sequence[str], left: Sequence[str]) -> dict[str, int]:
    """The new number of each shard that is left, if some were lost."""
    if not all(_number(shard).isdigit() for shard in shards):
        return {}
    first = min(int(_number(shard)) for shard in shards)
    numbers = enumerate(sorted(map(_number, left), key=int), first)
    return {old: new for new, old in numbers if int(old) != new}


def _renumbered(name: str, new_ids: dict[str, int]) -> str:
    def digits(old: re.Match[str]) -> str:
        width = len(old[0]) if old[0].startswith("0") else 0
        return str(new_ids[_number(name)]).zfill(width)

    return _LAST_NUMBER.sub(digits, name) if _number(name) in new_ids else name


def _set_shard_id(new_ids: dict[str, int], record: dict[str, Any]) -> bool:
    old = str(record.get("shard_id"))
    if old in new_ids:
        record["shard_id"] = new_ids[old]
    return old in new_ids


LAYOUT = Nemo
