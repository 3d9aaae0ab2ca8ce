"""What one recording or cut of a Lhotse manifest says about its audio."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from pytest_labgates.audio.codes import SKIPPED, ClipError
from pytest_labgates.audio.layouts import rows
from pytest_labgates.audio.layouts.rows import Entry
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.reading.fields import as_number
from pytest_labgates.core.reading.files import LabFile, naming_foreign, parse_record, read_json
from pytest_labgates.core.reading.formats import unread_format
from pytest_labgates.core.text import clipped

_READS = ("JSON Lines (.jsonl)", "a JSON list (.json)")
_CUT_TYPES = ("MonoCut", "MultiCut", "MixedCut", "PaddingCut", "Cut")
_SHORTEST_S = 1e-4
"""Any less may be no sample at all."""
_CHANGE_SPEED = ("Speed", "Tempo")
_KEEP_TIME = (
    "Resample",
    "Volume",
    "Narrowband",
    "Compress",
    "Clipping",
    "LoudnessNormalization",
    "ReverbWithImpulseResponse",
    "DereverbWPE",
)


def entries_of(file: LabFile) -> Iterator[tuple[int, Any]]:
    """Each entry with its line or, in a JSON list, its place from 1. A torn line gives None."""
    if file.suffix == ".jsonl":
        with naming_foreign(file, _READS):
            yield from ((number, parse_record(line)) for number, line in rows.lines(file))
    elif file.suffix == ".json" and isinstance(entries := read_json(file), list):
        yield from enumerate(entries, 1)
    else:
        advice = "Save the manifest with `to_file('cuts.jsonl.gz')`."
        raise unread_format(file.name, _READS, advice=advice)


def clips_of(entry: Any, find: Callable[[Entry], list[Entry]]) -> list[Entry]:
    """The clips that `find` sees in an entry, each with its id and language, or its fault.

    Lhotse stops at an entry that is not a whole recording or cut.
    """
    if not isinstance(entry, dict):
        return [{"code": "bad_line", "detail": "it is blank, or not a JSON object"}]
    named: Entry = {}
    try:
        named = {"member": text(entry["id"]), "language": _language(entry)}
        found = find(entry)
    except KeyError as error:
        found = [{"code": "bad_line", "detail": f"{error.args[0]} is missing"}]
    except (AttributeError, TypeError, RecursionError):
        found = [{"code": "bad_line", "detail": "it is not a whole recording or cut"}]
    except ClipError as error:
        found = [{"code": error.code, "detail": error.detail}]
    distinct = {tuple(clip.items()): named | clip for clip in found}
    return list(distinct.values()) or [{"code": SKIPPED, "detail": "no recording"}]


def in_files(
    settings: Settings, resolve: Callable[[str], str], exists: Callable[[str], bool], entry: Entry
) -> list[Entry]:
    """A clip for each source that the loader would read, and for each absent impulse response."""
    found: list[Entry] = []
    for cut in _cuts(entry):
        found += _sources(settings, resolve, cut)
        for source in sources_in(cut.get("recording", cut).get("transforms"), "file"):
            if not exists(path := resolve(text(source["source"]))):
                detail = "the file, which a transform reads, does not exist"
                found.append({"shard": path, "code": "missing_clip", "detail": detail})
    return found


def in_shar(settings: Settings, cut: Entry, tar: str) -> Entry:
    """Shar stores the cut's own stretch of audio, already transformed."""
    _require_cut(cut)
    clip: Entry = {"duration": _number(cut, "duration")}
    try:
        if "recording" in cut:
            _used_sources(cut, cut["recording"])
            _declared_rate(settings, cut["recording"])
    except ClipError as error:
        return _with_fault(clip | {"shard": tar}, error)
    return clip


def _with_fault(clip: Entry, error: ClipError) -> Entry:
    """An unusable field is a fault of the manifest, and is not placed at the audio."""
    if error.code == "bad_field":
        raise error
    return clip | {"code": error.code, "detail": error.detail}


def tracks(entry: Entry) -> Iterator[Entry]:
    """The recording or cut itself, or the cuts of a mix."""
    if "tracks" not in entry:
        yield entry
        return
    starts_early = any(track.get("offset", 0) < 0 for track in entry["tracks"])
    if entry["type"] != "MixedCut" or not entry["tracks"] or starts_early:
        raise ClipError("bad_line", "it is no mix of tracks that start at 0 or later")
    for track in entry["tracks"]:
        yield from tracks({**track["cut"], "type": track["type"]})


def _cuts(entry: Entry) -> Iterator[Entry]:
    """The recording, or the tracks that have audio, as padding and features have not."""
    for cut in tracks(entry):
        if _number(cut, "duration") < _SHORTEST_S:
            raise ClipError("bad_line", "duration is 0")
        if "sources" not in cut:
            _require_cut(cut)
        if "sources" in cut or "recording" in cut:
            yield cut
        elif all(cut.get(key) is None for key in ("features", "num_frames", "num_samples")):
            raise ClipError("bad_line", "the cut has neither a recording nor features")


def _require_cut(entry: Entry) -> None:
    is_padding = entry["type"] == "PaddingCut"
    for key in ("id", "feat_value") if is_padding else ("id", "start", "channel"):
        if key not in entry:
            raise KeyError(key)
    if is_padding and not _number(entry, "sampling_rate"):
        raise ClipError("bad_line", "sampling_rate is 0")
    if entry["type"] not in _CUT_TYPES:
        raise ClipError("bad_line", f"type is {clipped(repr(entry['type']))}, which is no cut")


def _sources(settings: Settings, resolve: Callable[[str], str], cut: Entry) -> Iterator[Entry]:
    recording = cut.get("recording", cut)
    for source in _used_sources(cut, recording):
        clip: Entry = {"duration": _number(cut, "duration")}
        if source["type"] not in ("file", "url") or not _is_readable(source):
            detail = f"a source of type {clipped(repr(source['type']))} is never run or fetched"
            yield clip | {"code": "unsupported_source", "detail": detail}
            continue
        clip |= {"shard": resolve(text(source["source"])), "channels": len(source["channels"])}
        try:
            yield clip | _in_file_terms(settings, cut, recording)
        except ClipError as error:
            yield _with_fault(clip, error)


def _is_readable(source: Entry) -> bool:
    return source["type"] == "file" or text(source["source"]).startswith(("s3:", "gs:", "az:"))


def _used_sources(cut: Entry, recording: Entry) -> list[Entry]:
    sources: list[Entry] = recording["sources"]
    if not sources:
        raise ClipError("bad_field", "sources is empty")
    if cut is recording:
        return sources
    wanted = cut["channel"] if isinstance(cut["channel"], list) else [cut["channel"]]
    stored = [channel for source in sources for channel in source["channels"]]
    present = recording.get("channel_ids") or stored
    # A transform, such as reverberation, may make channels that no source has.
    known = set(present) if recording.get("transforms") else set(present) & set(stored)
    if not known.issuperset(wanted):
        raise ClipError("channels", f"the cut has channel {wanted}, and its recording {present}")
    return [source for source in sources if set(source["channels"]) & set(wanted)] or sources


def _in_file_terms(settings: Settings, cut: Entry, recording: Entry) -> Entry:
    """The rate and times that the file must have, before the recording's transforms."""
    transforms = recording.get("transforms") or []
    rate = _declared_rate(settings, recording)
    options = [transform.get("kwargs") or {} for transform in transforms]
    resampling = next((each for each in options if "source_sampling_rate" in each), None)
    clip: Entry = {"rate": rate}
    if resampling:
        clip = {"rate": round(_number(resampling, "source_sampling_rate")), "resampled_to": rate}
    if any(transform["name"] not in (*_CHANGE_SPEED, *_KEEP_TIME) for transform in transforms):
        return clip
    speed = math.prod(
        _number(t["kwargs"], "factor") for t in transforms if t["name"] in _CHANGE_SPEED
    )
    clip["length"] = _number(recording, "duration") * speed
    if cut is not recording:
        # `duration` stays what the loader gives, so the start is set back from the end in the file.
        start, duration = _number(cut, "start"), _number(cut, "duration")
        clip["start"] = start if speed == 1 else (start + duration) * speed - duration
    return clip


def _declared_rate(settings: Settings, recording: Entry) -> int:
    """The recording's rate, once its sample count is seen to agree with its duration."""
    rate = round(_number(recording, "sampling_rate"))
    if not rate:
        raise ClipError("sample_rate", "sampling_rate is 0")
    seconds, duration = _number(recording, "num_samples") / rate, _number(recording, "duration")
    if abs(seconds - duration) > settings.tolerance_s(lossy=False):
        detail = f"num_samples at {rate} Hz makes {seconds:.3f} s, and duration is {duration:.3f} s"
        raise ClipError("duration" if settings.allows_rate(rate) else "sample_rate", detail)
    return rate


def nested(value: Any) -> Iterator[Entry]:
    """Every object in an entry, at any depth."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield value
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value


def sources_in(entry: Any, kind: str) -> list[Entry]:
    """The audio sources of one type, those of custom recordings too."""
    return [each for each in nested(entry) if each.get("type") == kind and "source" in each]


def _language(entry: Entry) -> str | None:
    spoken = (supervision.get("language") for supervision in entry.get("supervisions") or ())
    return next(map(text, filter(None, spoken)), None)


def text(value: object) -> str:
    return str(value).strip().encode(errors="replace").decode()


def _number(entry: Entry, key: str) -> float:
    value = entry[key]
    number = value if type(value) is int else as_number(value, f"{entry.get('id')} {key}")
    if number is None or not 0 <= number < 2**53:
        raise ClipError("bad_field", f"{key} is {clipped(repr(value))}")
    return float(number)
