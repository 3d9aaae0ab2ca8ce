"""Lhotse Shar: files of cuts, each with one file for every field, which a loader reads in step."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output, members_of
from pytest_labgates.audio.cleaning.tables import json_lines
from pytest_labgates.audio.codes import SKIPPED, ClipError
from pytest_labgates.audio.layouts import paths, rows, sidecars
from pytest_labgates.audio.layouts.lhotse import entries
from pytest_labgates.audio.layouts.rows import Entry
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.pipeline.workers import map_shards
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import Shard
from pytest_labgates.core.discovery import subject_name
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile, parse_record
from pytest_labgates.core.results import InputError

FIELD_FILE = re.compile(r"(?P<field>[^.]+)(?P<number>\.[0-9]+)?(?P<end>\.tar|\.jsonl(\.gz)?)")
_METADATA = (".json", ".nometa")


class SharShard(NamedTuple):
    cuts: LabFile
    fields: dict[str, str]
    """The file of each field, whether or not it is there. `recording` comes first."""


def shards_of(lab: Lab, settings: Settings, files: Sequence[LabFile]) -> list[SharShard]:
    """The shards, or none if the manifests are not those of a Shar."""
    if named := paths.expand(lab, settings.shards):
        if len(named) != len(files):
            message = f"pairs {len(files)} files of cuts with {len(named)} `shards`. Give one each."
            raise InputError("bad_setting", files[0].name, message)
        pairs = zip(files, named, strict=True)
        return [SharShard(file, {"recording": name}) for file, name in pairs]
    if not all(_is_cuts(file.path.name) for file in files) or not _refers_to_shar(lab, files[0]):
        return []
    fields_in = functools.cache(functools.partial(_fields_in, lab))
    shards = []
    for file in files:
        folder, number = os.path.dirname(file.name), _number(file.path.name)
        ends = fields_in(folder, bool(number))
        fields = {field: os.path.join(folder, field + number + end) for field, end in ends.items()}
        shards.append(SharShard(file, fields))
    return shards


def without_cuts(
    lab: Lab, settings: Settings, shards: Sequence[SharShard], absent: Sequence[Entry]
) -> list[Entry]:
    """The faults of the tars that have lost their file of cuts, unless that is told already."""
    cuts = {os.path.dirname(shard.cuts.name): shard.cuts.name for shard in shards}
    told = {fault["shard"] for fault in absent}
    faults = []
    for folder, first in cuts.items() if not settings.shards else ():
        for name in paths.inside(lab, folder, "recording.*.tar"):
            partner = os.path.join(folder, f"cuts{_number(os.path.basename(name))}{_end(first)}")
            if partner not in told and not lab.exists(partner):
                faults.append(rows.fault(name, "missing_shard", "its file of cuts does not exist"))
    return faults


def is_numbered_cuts(name: str) -> bool:
    return _is_cuts(name) and bool(_number(name))


def _is_cuts(name: str) -> bool:
    parts = FIELD_FILE.fullmatch(name)
    return parts is not None and parts["field"] == "cuts"


def _number(name: str) -> str:
    """A field's file's number with its dot, as in `.000003`, or nothing."""
    parts = FIELD_FILE.fullmatch(name)
    return (parts and parts["number"]) or ""


def _refers_to_shar(lab: Lab, file: LabFile) -> bool:
    """`lhotse split` names its pieces as Shar does."""
    _, first = next(entries.entries_of(file), (0, None))
    if entries.sources_in(first, "shar"):
        return True
    beside = file.path.parent / f"recording{_number(file.path.name)}.tar"
    return not entries.sources_in(first, "file") and lab.exists(beside)


def _fields_in(lab: Lab, folder: str, numbered: bool) -> dict[str, str]:
    """Each field that has a file in the folder, with that file's extension."""
    ends = {"recording": ".tar"}
    for name in paths.inside(lab, folder, "*"):
        parts = FIELD_FILE.fullmatch(os.path.basename(name))
        if not parts or parts["field"] in ("cuts", *ends) or bool(parts["number"]) != numbered:
            continue
        if parts["end"] == ".tar" or "cut_id" in (rows.Records(lab.file(name)).at(1) or {}):
            ends[parts["field"]] = parts["end"]
    return ends


class _Field:
    """The items of one field's file, which the cuts take by id, and should take in order."""

    def __init__(self, name: str, listed: list[Entry]) -> None:
        self.name = name
        self._items = [item for item in listed if item["member"] is not None]
        ends = (item for item in listed if item["member"] is None and item["code"] != SKIPPED)
        self._faults = [rows.fault(name, item["code"], item["detail"]) for item in ends]
        self._waiting: dict[str, deque[int]] = defaultdict(deque)
        for position, item in enumerate(self._items):
            self._waiting[_cut_id(item["member"])].append(position)
        self._last = -1
        self._disorder: list[Entry] = []

    def take(self, cut_id: str) -> Entry:
        """The cut's item, or the fault that it has none."""
        if not self._waiting.get(cut_id):
            absent = "lost_member", "nothing here has the cut's id"
            if cut_id in self._waiting:
                absent = "repeated_cut", "an earlier cut has its id, and its member"
            return self._faults[0] if self._faults else rows.fault(self.name, *absent)
        position = self._waiting[cut_id].popleft()
        if position < self._last and not self._disorder:
            detail = "its cut comes later than those of the members after it"
            self._disorder = [self._unpaired(position, detail)]
        self._last = position
        return self._items[position]

    def faults(self) -> list[Entry]:
        """The faults of the file as a whole, once every cut has taken its item."""
        left = sorted(position for waiting in self._waiting.values() for position in waiting)
        unclaimed = [self._unpaired(position, "no cut has its id") for position in left]
        return [*self._faults, *self._disorder, *unclaimed]

    def _unpaired(self, position: int, detail: str) -> Entry:
        member = self._items[position]["member"]
        return rows.fault(self.name, "unpaired", detail) | {"member": member}


def read(
    job: Job, lab: Lab, shards: Sequence[SharShard], executor: Executor | None
) -> Iterator[tuple[LabFile, int | None, Any, list[Entry]]]:
    """Each cut with its file, line and clip. With no line, the faults of a shard as a whole."""
    listings = map_shards(lab, job.settings, executor, list_items, map(_task, shards))
    for done, shard in enumerate(shards, 1):
        listed = _gathered(listings, set(filter(_is_tar, shard.fields.values())))
        fields = [
            _Field(name, listed[name] if _is_tar(name) else _json_items(lab, name))
            for name in shard.fields.values()
        ]
        find = functools.partial(_clip, job.settings, fields)
        for line, cut in entries.entries_of(shard.cuts):
            yield shard.cuts, line, cut, entries.clips_of(cut, find)
        faults = [fault for field in fields for fault in field.faults()]
        yield shard.cuts, None, None, faults + listed[None]
        lab.progress(done, len(shards), "shards listed")


def _task(shard: SharShard) -> pa.Table:
    """A shard's tars. `position` is 0 for that of the recordings."""
    names = enumerate(filter(_is_tar, shard.fields.values()))
    return clips.from_rows([{"shard": name, "position": index} for index, name in names])


def _gathered(listings: Iterator[pa.Table], names: set[str]) -> dict[str | None, list[Entry]]:
    """The items of these tars, by tar. Each listing ends in an item that has no member."""
    listed: dict[str | None, list[Entry]] = defaultdict(list)
    while names:
        table = next(listings)
        filled = [key for key in clips.SCHEMA.names if table[key].null_count < len(table)]
        for item in table.select(list({*filled, "shard", "member", "code"})).to_pylist():
            listed[item["shard"]].append(item)
            if item["member"] is None:
                names.discard(item["shard"])
    return listed


def _clip(settings: Settings, fields: list[_Field], cut: Entry) -> list[Entry]:
    cut_id = entries.text(cut["id"])
    audio, *others = [field.take(cut_id) for field in fields]
    clip = entries.in_shar(settings, cut, fields[0].name)
    if "code" in clip:
        return [clip]
    for item in (audio, *others):
        if item.get("code") not in (None, SKIPPED):
            keys = ("shard", "member", "code", "detail")
            return [clip | {key: item[key] for key in keys if key in item}]
    if audio["code"] == SKIPPED:
        absent = rows.fault(audio["shard"], "missing_member", "the tar has only a placeholder")
        return [clip | absent] if "recording" in cut else []
    stored, stated = audio["length"], clip["duration"]
    if abs(stored - stated) > settings.tolerance_s(lossy=False):
        detail = f"its recording lasts {stored:.3f} s, and the cut {stated:.3f} s"
        return [clip | rows.fault(audio["shard"], "duration", detail)]
    return [clip | {key: value for key, value in audio.items() if value is not None}]


def list_items(job: Job, shards: pa.Table) -> pa.Table:
    """For each tar: its data members, and then its damage or a mark of its end.

    Only a recording is a clip, with the rate and length that its metadata states.
    """
    items: list[Entry] = []
    for task in shards.select(["shard", "position"]).to_pylist():
        name, is_audio = task["shard"], task["position"] == 0
        try:
            with Shard(job.session, name) as shard:
                members, damage = tar.walk(shard)
                items += [_item(name, shard, pair, is_audio) for pair in _pairs(members)]
        except ClipError as error:
            damage = error
        items.append(
            rows.fault(name, *(damage.args if damage else (SKIPPED, "the end of the tar")))
        )
    return clips.from_rows(items)


def _pairs(members: list[tar.Member]) -> list[list[tar.Member]]:
    """Data and its metadata follow each other. A member whose partner is lost stands alone."""
    pairs: list[list[tar.Member]] = []
    for member in members:
        last = pairs[-1] if pairs else []
        lacks_metadata = len(last) == 1 and not last[0].name.endswith(_METADATA)
        if lacks_metadata and member.name.endswith(_METADATA):
            last.append(member)
        else:
            pairs.append([member])
    return pairs


def _item(name: str, shard: Shard, pair: list[tar.Member], is_audio: bool) -> Entry:
    item = rows.member(name, pair[0])
    if len(pair) == 1 and pair[0].name.endswith(_METADATA):
        return item | rows.fault(name, "lost_member", f"{pair[0].name} has no data before it")
    if len(pair) == 1:
        return item | rows.fault(name, "unpaired", f"{pair[0].name} has no metadata after it")
    try:
        metadata = None
        if sidecars.is_parsed(pair[1].name, pair[1].size):
            metadata = sidecars.parsed(pair[1].name, shard.read(pair[1].offset, pair[1].size))
        sidecars.require_whole(pair[0], shard.read)
        if not is_audio or pair[0].name.endswith(".nodata"):
            return item | {"code": SKIPPED}
        return item | _recording(pair[1].name, metadata)
    except ClipError as error:
        # The loader cannot get past bad metadata, as it can past bad audio or a bad array.
        is_metadata = error.code == "bad_sidecar" and error.detail.startswith(pair[1].name)
        return item | rows.fault(name, "unpaired" if is_metadata else error.code, error.detail)


def _recording(name: str, metadata: Any) -> Entry:
    """The loader puts this recording in place of the cut's own."""
    if isinstance(metadata, dict) and "sources" in metadata:
        rate, length = metadata.get("sampling_rate"), metadata.get("duration")
        if isinstance(rate, int) and isinstance(length, int | float) and 0 < rate < 2**31:
            return {"rate": rate, "length": float(min(length, 2**53))}
    raise ClipError("bad_sidecar", f"{name} is not a recording")


def _json_items(lab: Lab, name: str) -> list[Entry]:
    """A field of plain values is JSON Lines."""
    if not lab.exists(name):
        return [rows.fault(name, "missing_shard", "the shard does not exist") | {"member": None}]
    return [{"shard": name, "member": _as_member(line)} for _, line in rows.lines(lab.file(name))]


def _as_member(line: bytes) -> str:
    """What a line of a field of plain values would be called in a tar."""
    record = parse_record(line) or {}
    return f"{record.get('cut_id')}.json"


def _cut_id(member: str) -> str:
    return os.path.splitext(os.path.normpath(member))[0]


def _is_tar(name: str) -> bool:
    return not name.endswith((".jsonl", ".jsonl.gz"))


def clean(
    job: Job, lab: Lab, shards: Sequence[SharShard], bad: BadRows, output: Output
) -> dict[str, Any]:
    """Every field of a shard with a fault is written again, in the order of the cuts that stay.

    The loader takes each file of its folder for a field, so the Shar gets a folder of its own.
    """
    folder = subject_name(os.path.basename(shards[0].cuts.path.parent), "shar")
    written = 0
    for shard in shards:
        sources = {"cuts": shard.cuts.name, **shard.fields}
        is_numbered = len(shards) > 1 or _number(shard.cuts.path.name)
        number = f".{written:06}" if is_numbered else ""
        names = {field: f"{folder}/{field}{number}{_end(name)}" for field, name in sources.items()}
        dropped = bad.lines(shard.cuts.name)
        if not dropped and bad.shards.isdisjoint(sources.values()):
            for field, source in sources.items():
                output.link(names[field], source)
        elif kept := list(json_lines(shard.cuts, dropped, lambda cut: False)):
            output.write_lines(names["cuts"], kept)
            ids = [entries.text((parse_record(line) or {})["id"]) for line in kept]
            for field, source in shard.fields.items():
                _write_field(job, lab, source, ids, output, names[field])
        else:
            continue
        written += 1
    return {"manifest": output.setting([folder])}


def _end(name: str) -> str:
    return ".tar" if _is_tar(name) else name[name.rindex(".jsonl") :]


def _write_field(
    job: Job, lab: Lab, source: str, ids: list[str], output: Output, name: str
) -> None:
    waiting: dict[str, deque[Any]] = defaultdict(deque)
    if _is_tar(source):
        for pair in _pairs(members_of(job.session, source)):
            if len(pair) == 2:
                waiting[_cut_id(pair[0].name)].append(pair)
        output.write_tar(name, source, (each for key in ids for each in waiting[key].popleft()))
    else:
        for _, line in rows.lines(lab.file(source)):
            waiting[_cut_id(_as_member(line))].append(line)
        output.write_lines(name, (waiting[key].popleft() for key in ids))
