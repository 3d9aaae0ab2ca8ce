"""Supervisions, features and custom fields, held to what `lhotse validate` asks of them."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow.compute as pc

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.layouts import labels
from pytest_labgates.audio.layouts.lhotse import entries
from pytest_labgates.audio.layouts.rows import Entry
from pytest_labgates.audio.settings import LOSSLESS_TOLERANCE_S
from pytest_labgates.core.reading.files import MAX_JSON_BYTES, LabFile, line_blocks, read_text
from pytest_labgates.core.text import clipped

Problem = Callable[[str, int], str]
"""Given a stored path and its least size, what is wrong with that file, or nothing."""
Extent = tuple[float, set[int]]
"""The duration and the channels of a recording."""

SUPERVISION = f"{labels.LABEL}supervision"
_FIELDS = {"id", "recording_id", "start", "duration", "channel", "text", "language", "speaker"}
_FIELDS |= {"gender", "custom", "alignment"}
_SLACK_S = 1e-3


def has_any(file: LabFile) -> bool:
    """Whether an entry has labels. Parsing each one would be far slower."""
    filled = r'"(supervisions|features|custom)"\s*:\s*[\[{]\s*[^\]}\s]'
    is_whole = file.suffix == ".json"
    blocks = [(1, read_text(file, MAX_JSON_BYTES))] if is_whole else line_blocks(file)
    return any(pc.match_substring_regex(block, filled).as_py() for _, block in blocks)


def extent(recording: Entry) -> Extent:
    stored = (channel for source in recording["sources"] for channel in source["channels"])
    return float(recording["duration"]), set(recording.get("channel_ids") or stored)


def checked(found: Iterator[Entry]) -> list[Entry]:
    """The labels that `of_cut` or `of_supervision` gives, or an entry with none, or the fault."""
    try:
        return list(found) or [{}]
    except ClipError as error:
        return [{"code": error.code, "detail": error.detail}]
    except KeyError as error:
        return [{"code": "bad_segment", "detail": f"{error.args[0]} is missing"}]
    except (AttributeError, TypeError, ValueError, ArithmeticError, RecursionError):
        return [{"code": "bad_segment", "detail": "it is not a whole supervision or annotation"}]


def of_supervision(
    said: Entry, recordings: Mapping[str, Extent], problem: Problem
) -> Iterator[Entry]:
    """The labels on a line of a manifest of supervisions."""
    _check_supervision(said)
    if (name := entries.text(said["recording_id"])) not in recordings:
        raise ClipError("bad_segment", f"its recording, {clipped(name)}, is not listed")
    duration, channels = recordings[name]
    _check_within(said, 0, duration, _SLACK_S)
    _require(_channels(said) <= channels, f"its recording has no channel {said.get('channel')}")
    _check_stored(said, problem)
    yield _labels(said)


def of_cut(whole: Entry, problem: Problem) -> Iterator[Entry]:
    """The labels of each of a cut's supervisions."""
    _check_stored(whole, problem)
    for cut in entries.tracks(whole):
        if features := cut.get("features"):
            _check_features(features, cut)
        for array in filter(_is_temporal, (cut.get("custom") or {}).values()):
            end = array["start"] + _check_temporal(array)
            overlaps = array["start"] < cut["start"] + cut["duration"] and cut["start"] < end
            _require(overlaps, "a temporal array lies outside the cut", "bad_features")
        source = cut.get("recording") or {}
        name = source["id"] if source else (features or {}).get("recording_id")
        for said in cut.get("supervisions") or ():
            _check_supervision(said)
            if cut.get("type") != "MultiCut":
                _require(said["recording_id"] == name, f"{said['id']} names another recording")
                _require(_channels(said) == _channels(cut), f"{said['id']} is in another channel")
            if source:
                _check_within(said, cut["start"], source["duration"], LOSSLESS_TOLERANCE_S)
            yield _labels(said)


def _labels(said: Entry) -> Entry:
    found = {SUPERVISION: "…", labels.TEXT: said.get("text"), labels.SPEAKER: said.get("speaker")}
    return found | {"duration": float(said["duration"])}


def _require(holds: bool, detail: str, code: str = "bad_segment") -> None:
    if not holds:
        raise ClipError(code, entries.text(clipped(detail, 200)))


def _channels(entry: Entry) -> set[int]:
    channel = entry.get("channel", 0)
    return set(channel) if isinstance(channel, list) else {channel}


def _check_supervision(said: Entry) -> None:
    unknown = min(said.keys() - _FIELDS, default=None)
    _require(unknown is None, f"{said['id']} has {unknown!r}, which belongs under `custom`")
    _require(said["duration"] > 0, f"{said['id']} lasts {said['duration']} s")
    for array in filter(_is_temporal, (said.get("custom") or {}).values()):
        _check_temporal(array)


def _check_within(said: Entry, offset: float, duration: float, slack: float) -> None:
    start = offset + said["start"]
    end = start + said["duration"]
    span = f"runs from {start:.3f} s to {end:.3f} s, in a recording of {duration:.3f} s"
    _require(start >= -slack and end <= duration + slack, f"{said['id']} {span}")


def _check_features(features: Entry, cut: Entry) -> None:
    require = functools.partial(_require, code="bad_features")
    require({"type", "storage_type"} <= features.keys(), "its features lack their type")
    require(features["start"] >= 0, "its features start before 0")
    for key in ("duration", "num_frames", "num_features", "sampling_rate", "frame_shift"):
        require(features[key] > 0, f"its features have a {key} of {features[key]}")
    hop = round(features["frame_shift"] * features["sampling_rate"], 12)
    require(hop == math.floor(hop), f"its frame_shift is {hop} samples, which is not whole")
    frames = (round(features["duration"] * features["sampling_rate"]) + hop // 2) // hop
    require(frames == features["num_frames"], f"its features should have {frames:.0f} frames")
    require(features.get("channels") == cut["channel"], "its features are of another channel")


def _is_temporal(value: Any) -> bool:
    return isinstance(value, dict) and {"array", "temporal_dim", "frame_shift"} <= value.keys()


def _check_temporal(array: Entry) -> float:
    """Returns the array's duration."""
    shape, axis = array["array"]["shape"], array["temporal_dim"]
    is_sound = 0 <= axis < len(shape) and array["frame_shift"] > 0 and array["start"] >= 0
    _require(is_sound, "a temporal array has a wrong axis, frame_shift or start", "bad_features")
    return float(shape[axis] * array["frame_shift"])


def _check_stored(entry: Entry, problem: Problem) -> None:
    """Features, arrays and custom recordings exist. Their content is not read."""
    for each in entries.nested(entry):
        needed = [(s["source"], 1) for s in entries.sources_in(each.get("custom"), "file")]
        kind, path = str(each.get("storage_type")), each.get("storage_path")
        if kind == "lilcom_chunky":  # Its key is an offset, and then the size of each chunk.
            needed.append((path, sum(map(int, each["storage_key"].split(",")))))
        elif kind.endswith("_files"):
            needed.append((os.path.join(each["storage_path"], each["storage_key"]), 1))
        elif kind.endswith("hdf5") or kind == "kaldiio":
            needed.append((each["storage_path"].partition(":")[0], 1))
        for stored, least in needed:
            found = problem(entries.text(stored), least)
            _require(not found, found, "missing_reference")
