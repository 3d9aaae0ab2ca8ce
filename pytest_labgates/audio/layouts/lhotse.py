"""`format: lhotse`: recording and cut manifests whose sources are files, and Shar folders."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import SKIPPED, ClipError
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.fields import as_number, lookup
from pytest_labgates.core.reading.files import LabFile, json_lines, read_json
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

SHAR_CUTS = re.compile(r"cuts\.([0-9]+)\.jsonl(\.gz)?")
_OFFERED = ("row", "tar_path", "member", "duration_s", "language")
_BATCH_ENTRIES = 2**12

Entry = dict[str, Any]


class Lhotse:
    """An entry gives a clip for each of its audio sources, all with its row and its id."""

    def __init__(self, lab: Lab, settings: Settings) -> None:
        self._lab, self._settings = lab, settings
        in_folder = ("cuts.*.jsonl.gz", "cuts.*.jsonl")
        self._files = paths.manifest_files(lab, settings.manifest, in_folder)
        self._tars = self._shar_tars(paths.expand(lab, settings.shards))
        self.storage: clips.Storage = "members" if self._tars else "files"

    def _shar_tars(self, shards: list[str]) -> list[str]:
        """The tar that goes with each file of cuts, or none if this is not Shar."""
        if shards and len(shards) != len(self._files):
            message = f"pairs {len(self._files)} files of cuts with {len(shards)} `shards`."
            raise InputError("ambiguous_shards", self._files[0].name, f"{message} Give one each.")
        numbers = [SHAR_CUTS.fullmatch(file.path.name) for file in self._files]
        if shards or not all(numbers) or _has_file_sources(self._files[0]):
            return shards
        tars = [
            os.path.join(os.path.dirname(file.name), f"recording.{number[1]}.tar")
            for file, number in zip(self._files, filter(None, numbers), strict=True)
        ]
        paired = set(tars)
        for folder in paths.expand(self._lab, self._settings.manifest):
            for match in self._lab.find(f"{folder}/recording.*.tar"):
                if (name := self._lab.name(match.path)) not in paired:
                    raise InputError("missing_file", name, "has no file of cuts. Restore that.")
        return tars

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        own = [name for name in wanted if name not in _OFFERED]
        counter = itertools.count()
        for file, tar in itertools.zip_longest(self._files, self._tars):
            resolve = paths.resolver(self._lab, file, {})
            entries = _entries(file)
            for index in itertools.count():
                if not (batch := list(itertools.islice(entries, _BATCH_ENTRIES))):
                    break
                found = [
                    (entry, clip | {"row": row})
                    for (place, entry), row in zip(batch, counter, strict=False)
                    for clip in self._clips(place, entry, tar, resolve)
                ]
                table = clips.from_rows([clip for _, clip in found])
                for name in own:
                    values = [lookup(entry, name) for entry, _ in found]
                    column = _own_column(file, name, values, required=index == 0)
                    table = table.append_column(clips.OWN + name, column)
                yield table

    def _clips(
        self, place: str, entry: Any, tar: str | None, resolve: Callable[[str], str]
    ) -> list[Entry]:
        try:
            named = {"member": _text(entry["id"]), "language": _language(entry)}
            if tar:
                found = [self._in_shar(entry, tar)] if "recording" in entry else []
            else:
                found = [clip for cut in _cuts(entry) for clip in self._in_files(cut, resolve)]
        except KeyError as error:
            return [{"code": "bad_field", "detail": f"{place}: {error.args[0]} is missing"}]
        except (AttributeError, TypeError, RecursionError):
            return [{"code": "bad_field", "detail": f"{place}: not a whole recording or cut"}]
        except ClipError as error:
            return [{"code": error.code, "detail": f"{place}: {error.detail}"}]
        distinct = {tuple(clip.items()): named | clip for clip in found}
        return list(distinct.values()) or [{"code": SKIPPED, "detail": "no recording"}]

    def _in_shar(self, cut: Entry, tar: str) -> Entry:
        """Shar stores the cut's own stretch of audio, already transformed."""
        duration = _number(cut, "duration")
        clip = {"shard": tar, "duration": duration, "length": duration}
        return clip | self._declared(cut["recording"], channels=None)

    def _in_files(self, cut: Entry, resolve: Callable[[str], str]) -> Iterator[Entry]:
        recording = cut.get("recording", cut)
        if not recording["sources"]:
            raise ClipError("bad_field", "sources is empty")
        for source in recording["sources"]:
            clip: Entry = {"duration": _number(cut, "duration")}
            if source["type"] != "file":
                kind = clipped(repr(source["type"]))
                detail = f"a source of type {kind} is never run or fetched"
                yield clip | {"code": "unsupported_source", "detail": detail}
                continue
            clip["shard"] = resolve(_text(source["source"]))
            # After a transform, the manifest's rate and times are not those of the file.
            if not recording.get("transforms"):
                clip["length"] = _number(recording, "duration")
                clip["start"] = None if cut is recording else _number(cut, "start")
                clip |= self._declared(recording, len(source["channels"]))
            yield clip

    def _declared(self, recording: Entry, channels: int | None) -> Entry:
        """A fault, if the manifest itself declares other audio than the subject expects."""
        rate, expected = _number(recording, "sampling_rate"), self._settings
        if not expected.allows_rate(rate):
            detail = f"the manifest declares {rate:g} Hz, not {expected.sample_rate}"
            return {"code": "sample_rate", "detail": detail}
        if channels is not None and not expected.allows_channels(channels):
            detail = f"the manifest's channel count is {channels}, not {expected.channels}"
            return {"code": "channels", "detail": detail}
        samples, duration = _number(recording, "num_samples"), _number(recording, "duration")
        if abs(samples / rate - duration) > expected.tolerance_s(lossy=False):
            detail = f"num_samples makes {samples / rate:.3f} s, and duration is {duration:.3f} s"
            return {"code": "duration", "detail": detail}
        return {}


def _entries(file: LabFile) -> Iterator[tuple[str, Any]]:
    if file.suffix == ".jsonl":
        return ((file.line(number), entry) for number, entry in json_lines(file))
    if file.suffix == ".json" and isinstance(entries := read_json(file), list):
        return ((f"{file.name} entry {index}", entry) for index, entry in enumerate(entries))
    message = "is not a Lhotse manifest. Save it as .jsonl, or as a list in .json (.gz too)."
    raise InputError("bad_format", file.name, message)


def _has_file_sources(file: LabFile) -> bool:
    """`lhotse split` names its pieces as Shar does."""
    _, entry = next(_entries(file), ("", None))
    return '"type": "file"' in json.dumps(entry)


def _cuts(entry: Entry) -> Iterator[Entry]:
    """The recording or cut itself, or the tracks of a mix. Padding and features have no audio."""
    if "tracks" in entry:
        for track in entry["tracks"]:
            yield from _cuts(track["cut"])
    elif "recording" in entry or not str(entry.get("type")).endswith("Cut"):
        yield entry


def _language(entry: Entry) -> str | None:
    spoken = (supervision.get("language") for supervision in entry.get("supervisions") or ())
    return next(map(_text, filter(None, spoken)), None)


def _text(value: object) -> str:
    return str(value).strip().encode(errors="replace").decode()


def _number(entry: Entry, key: str) -> float:
    number = as_number(entry[key], f"{entry.get('id')} {key}")
    if number is None or not 0 <= number < 2**62:
        raise ClipError("bad_field", f"{key} is {clipped(repr(entry[key]))}")
    return number


def _own_column(file: LabFile, name: str, values: list[Any], required: bool) -> pa.Array:
    if required and all(value is None for value in values):
        raise InputError("missing_column", file.name, f"has no field {name!r}. Correct the gate.")
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeEncodeError):
        return pa.array([None if value is None else json.dumps(value) for value in values])
