"""Recognise audio corpora: offset tables, NeMo and Lhotse manifests, and bare tars."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pytest_labgates.audio import clips
from pytest_labgates.audio.containers.check import UNKNOWN
from pytest_labgates.audio.containers.header import Header
from pytest_labgates.audio.layouts.lhotse import SHAR_CUTS
from pytest_labgates.audio.layouts.webdataset import is_audio
from pytest_labgates.audio.manifest import Manifest, open_manifest
from pytest_labgates.audio.pipeline.dispatch import headers_of
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage import tar
from pytest_labgates.core.discovery import Found, Listing
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import fields, tables
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError

MAX_OPENED = 200
MAX_SCANNED_ROWS = 1_000_000
_PEEK_BYTES = 2**18
_TABLES = (".parquet", ".csv", ".tsv", ".jsonl", ".json", ".csv.gz", ".jsonl.gz", ".json.gz")
_LIKELY = re.compile(r"manifest|cuts|recordings|train|dev|valid|test|audio|speech", re.IGNORECASE)
_SERIES = re.compile(r"(.*[-_.])[0-9]+(\.[a-z.]+)")


def discover(lab: Lab, listing: Listing) -> Iterator[Found]:
    claimed = set()
    for folder, pattern, names in itertools.islice(_candidates(listing), MAX_OPENED):
        # NeMo writes the same rows twice: in one manifest, and in one for each shard.
        is_copy = os.path.basename(folder) == "sharded_manifests"
        if is_copy and os.path.dirname(folder) in claimed:
            continue
        try:
            files = [lab.file(os.path.join(folder, name)) for name in names]
            settings = _recognised(files[0], os.path.join(folder, pattern), listing)
        except InputError:
            continue
        if settings:
            found, audio_folders = _completed(lab, _name(folder, pattern), settings, files)
            claimed |= {folder, *audio_folders}
            yield found
    unclaimed = (folder for folder in listing if folder not in claimed)
    bare = ((f, tars) for f in unclaimed if (tars := [n for n in listing[f] if n.endswith(".tar")]))
    for folder, names in itertools.islice(bare, MAX_OPENED):
        if _holds_audio(lab, os.path.join(folder, names[0])):
            settings = {"shards": os.path.join(folder, "*.tar"), "format": "webdataset"}
            files = [lab.file(os.path.join(folder, name)) for name in names]
            yield _completed(lab, _name(folder, ""), settings, files)[0]


def _candidates(listing: Listing) -> list[tuple[str, str, list[str]]]:
    """Tables that may be manifests, likeliest first. A numbered series is one, under a glob."""
    found = []
    for folder, names in listing.items():
        likely = bool(_LIKELY.search(os.path.basename(folder)))
        likely = likely or any(name.endswith(".tar") for name in names)
        series: dict[str, list[str]] = {}
        for name in names:
            if name.endswith(_TABLES) and (likely or _LIKELY.search(name)):
                parts = _SERIES.fullmatch(name)
                series.setdefault(f"{parts[1]}*{parts[2]}" if parts else name, []).append(name)
        found += [(folder, glob if each[1:] else each[0], each) for glob, each in series.items()]
    return sorted(found, key=lambda entry: not re.search("manifest|cuts|recordings", entry[1]))


def _recognised(file: LabFile, pattern: str, listing: Listing) -> dict[str, Any] | None:
    folder = os.path.dirname(file.name)
    if SHAR_CUTS.fullmatch(file.path.name):
        return {"manifest": pattern, "format": "lhotse"}
    if file.suffix in tables.JSONL:
        with file.open() as stream:
            start = stream.read(2**13)
        if b'"sources"' in start and b'"sampling_rate"' in start:
            return {"manifest": pattern, "format": "lhotse"}
        if not re.search(rb"(?i)audio_filepath|tar.path", start):
            return None
    shape = tables.header(file)
    if all(fields.locate(shape, name) for name in ("tar_path", "tar_offset_data", "tar_nbytes")):
        return {"manifest": pattern}
    if "audio_filepath" not in shape or "duration" not in shape:
        return None
    settings = {"manifest": pattern, "format": "nemo"}
    for near in (folder, os.path.dirname(folder)) if "shard_id" in shape else ():
        if any(re.fullmatch(r"audio_[0-9]+\.tar", name) for name in listing.get(near, ())):
            return settings | {"shards": os.path.join(near, "audio_*.tar")}
    return settings


def _name(folder: str, pattern: str) -> str:
    stem = re.sub(r"tarred_audio|manifests?|[*{}]", "", pattern.partition(".")[0]).strip("-_")
    if stem in ("", "cuts", "recordings", "part"):
        stem = os.path.basename(folder.removesuffix("/sharded_manifests")) or stem
    return re.sub(r"[{}]", "", stem) or "audio"


def _holds_audio(lab: Lab, name: str) -> bool:
    try:
        with lab.file(name).open() as stream:
            start = stream.read(_PEEK_BYTES)
    except InputError:
        return False
    blocks = (start[at : at + tar.BLOCK] for at in range(0, len(start), tar.BLOCK))
    names = (block[:100].rstrip(b"\0") for block in blocks if block[257:262] == b"ustar")
    return any(is_audio(name.decode(errors="replace")) for name in names)


def _completed(
    lab: Lab, name: str, settings: dict[str, Any], files: list[LabFile]
) -> tuple[Found, set[str]]:
    """The subject with what its first rows show of it, and the folders that they point into."""
    guesses = {}
    try:
        manifest, first, header = _first_clip(lab, settings)
        beside = os.path.join(os.path.dirname(files[0].name), "*.tar")
        if header is None and "format" not in settings and lab.find(beside):
            moved = _first_clip(lab, settings | {"shards": beside})
            if moved[2]:
                settings, (manifest, first, header) = settings | {"shards": beside}, moved
                guesses["shards"] = "The stored paths lead nowhere. Are these the same shards?"
        rows = _estimated_rows(manifest, first, files)
    except InputError as error:
        return Found(name, settings, lacks=str(error)), set()
    header = header or UNKNOWN
    for key, value in {"sample_rate": header.rate, "channels": header.channels}.items():
        settings[key] = value or getattr(manifest.settings, key)
        source = "Read from the first clip" if value else "The default, as no clip was read"
        guesses[key] = f"{source}. Is it what every clip must have?"
    if rows > MAX_SCANNED_ROWS:
        settings["scan"] = "none"
        guesses["scan"] = "There are over a million rows. Remove this to check every one."
    shards = first["shard"].cast(pa.string()).unique().drop_null().to_pylist()
    return Found(name, settings, guesses), set(map(os.path.dirname, shards))


def _first_clip(lab: Lab, settings: dict[str, Any]) -> tuple[Manifest, pa.Table, Header | None]:
    manifest = open_manifest(lab, Settings(**settings))
    first = next(manifest.layout.read((), None), clips.joined([]))
    # A row may be faulted only for not having the rate that is still to be guessed.
    named = clips.plain(first.slice(0, 100))
    named = named.filter(named["shard"].is_valid()).slice(0, 3)
    named = clips.replaced(named, code=[None] * len(named))
    return manifest, first, next(iter(headers_of(manifest, named)), None)


def _estimated_rows(manifest: Manifest, first: pa.Table, files: list[LabFile]) -> float:
    """The rows of the first file, counted or judged by its start, scaled to the size of all."""
    file = files[0]
    if manifest.settings.format == "webdataset":
        rows, size = len(first), file.size
    elif file.suffix == ".parquet":
        rows, size = pq.read_metadata(file.path).num_rows, file.size
    else:
        with file.open() as stream:
            rows = stream.read(16 * _PEEK_BYTES).count(b"\n")
            size = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
    return rows * sum(file.size for file in files) / max(size, 1)
