"""Ask each layout for the corpora in a lab, guess their settings, and account for all its audio."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips, numbering
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import Header
from pytest_labgates.audio.layouts import paths, recognising, rows
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.recognising import is_audio, may_hold_audio
from pytest_labgates.audio.layouts.rows import spread
from pytest_labgates.audio.manifest import Manifest, open_manifest
from pytest_labgates.audio.pipeline.examine import headers_of
from pytest_labgates.audio.settings import LAYOUTS, Settings
from pytest_labgates.core.discovery import Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import counted, listed

MAX_SCANNED_ROWS = 1_000_000
"""Discovery reads no more rows of a subject, and turns off `scan` for one that has more."""
MOST_SIDECARS = 50
CLIPS_READ = 64
SHARDS_READ = 8
COMMON_SHARE = 0.1
"""A rate or channel count that fewer of the clips have is taken for a fault."""

_FOR_FFMPEG = (".m4a", ".aac", ".wma", ".amr", ".webm", ".mka")
_MANIFESTS = re.compile(recognising.TABLES.pattern + r"|^data\.list$|\.txt(\.cleaned)?$")


@dataclass
class _Survey:
    """What reading a subject's rows showed."""

    rows: float = 0
    files: set[str] = field(default_factory=set)
    """The manifests, shards and clips that the subject names."""
    is_complete: bool = True
    """Whether `files` has them all."""
    is_counted: bool = False
    """Whether `rows` is exact."""
    needs_ffmpeg: bool = False
    headers: list[Header] = field(default_factory=list)


class _Claims:
    """The files that belong to a subject, and the folders over which those subjects spread."""

    def __init__(self) -> None:
        self._names: dict[str, set[str]] = {}
        """By folder."""
        self._corpus_folders: set[str] = set()
        """For each subject, the deepest folders that hold all its audio."""
        self._uncounted: set[str] = set()
        """Those of them whose subject has more rows than discovery reads."""

    def add(self, survey: _Survey) -> None:
        by_folder = collections.defaultdict(set)
        for path in survey.files:
            if not path.startswith("/"):
                folder, _, name = path.rpartition("/")
                by_folder[folder].add(name)
        by_top = collections.defaultdict(list)
        for folder, names in by_folder.items():
            self._names.setdefault(folder, set()).update(names)
            if any(map(may_hold_audio, names)):
                by_top[folder.partition("/")[0]].append(folder)
        corpus_folders = {os.path.commonpath(folders) for folders in by_top.values()}
        self._corpus_folders |= corpus_folders
        if not survey.is_complete:
            self._uncounted |= corpus_folders

    def left_for(self, layout: type[Layout], listing: Listing) -> Listing:
        """The listing without what is claimed.

        Audio that lies among a subject's own was left out of it, and is no corpus in itself. So a
        layout that has no manifest sees nothing in those folders but a series of shards of its own.
        """
        if not self._names:
            return listing
        hidden = set()
        if "manifest" not in layout.needs:
            hidden = {folder for folder in listing if _is_within(folder, self._corpus_folders)}
        if "files" in layout.needs[:1]:
            hidden |= {above for folder in self._corpus_folders for above in _upwards(folder)}
        left = {folder: self._unclaimed(folder, names) for folder, names in listing.items()}
        apart = {folder: self._own_series(folder, listing[folder]) for folder in hidden & {*left}}
        return {
            folder: apart.get(folder, names)
            for folder, names in left.items()
            if folder not in hidden or (apart[folder] and "shards" in layout.needs)
        }

    def _own_series(self, folder: str, names: Sequence[str]) -> list[str]:
        """The numbered tars of a series of which no subject has any."""
        if _is_within(folder, self._uncounted):
            return []
        claimed = self._names.get(folder, set())
        found, _ = numbering.series_in(name for name in names if name.endswith(recognising.TARS))
        free = (each for each in found if claimed.isdisjoint(each.names.values()))
        return [name for each in free if each.is_of_shards for name in each.names.values()]

    def _unclaimed(self, folder: str, names: Sequence[str]) -> Sequence[str]:
        claimed = self._names.get(folder)
        return [name for name in names if name not in claimed] if claimed else names

    def remarks(self, listing: Listing) -> Iterator[Remark]:
        """How many audio files, and how many tars beside a corpus, belong to no subject."""
        strays: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for folder, names in listing.items():
            if _is_within(folder, self._uncounted):
                continue
            for name in filter(may_hold_audio, self._unclaimed(folder, names)):
                if is_audio(name) or folder in self._corpus_folders:
                    strays["audio file" if is_audio(name) else "tar"][folder or "."] += 1
        for noun, folders in strays.items():
            places = listed(f"{count:,} in {folder}" for folder, count in folders.most_common())
            verb = "belongs" if folders.total() == 1 else "belong"
            yield Remark(
                f"not checked: {counted(folders.total(), noun)} {verb} to no subject: {places}"
            )
        if self._uncounted:
            folders_named = listed(sorted(folder or "." for folder in self._uncounted))
            yield Remark(f"not counted: any audio files in {folders_named} that no row names")


def discover(lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
    listing = {folder: _without_sidecars(names) for folder, names in listing.items()}
    claims, found, suspects, remarks = _Claims(), [], [], []
    ranked = sorted(LAYOUTS.items(), key=lambda item: item[1].rank)
    for _, peers in itertools.groupby(ranked, lambda item: item[1].rank):
        offered = [(name, layout, claims.left_for(layout, listing)) for name, layout in peers]
        for name, layout, left in offered:
            for answer in layout.discover(lab, left):
                if isinstance(answer, Remark):
                    remarks.append(answer)
                elif isinstance(answer, recognising.Suspect):
                    suspects.append((name, answer))
                else:
                    found.append(_completed(lab, name, answer, claims))
    if found:
        found += [_completed(lab, name, suspect, claims) for name, suspect in suspects]
        found += _damaged(lab, claims.left_for(Layout, listing))
    yield from _held_apart(_named_apart(found))
    yield from dict.fromkeys(remarks)
    yield from claims.remarks(listing)


def _without_sidecars(names: Sequence[str]) -> Sequence[str]:
    """A folder's files, less those that share a clip's stem, if there are too many to open."""
    audio = set(filter(is_audio, names))
    if len(audio) <= MOST_SIDECARS:
        return names
    stems = {name.rpartition(".")[0] for name in audio}
    return [name for name in names if name in audio or name.rpartition(".")[0] not in stems]


def _damaged(lab: Lab, unclaimed: Listing) -> Iterator[Found]:
    """Files that are named as manifests are, and are too damaged to show of which layout."""
    candidates = recognising.series(unclaimed, _MANIFESTS)
    likely = (each for each in candidates if recognising.is_named_as_manifest(each.paths[0]))
    for candidate in itertools.islice(likely, recognising.MAX_OPENED):
        if damage := recognising.damage(lab, candidate.paths[0]):
            path, name = candidate.paths[0], recognising.name_of(candidate)
            lacks = f"{path} {damage}, and may have listed audio. Restore or remove it."
            yield Found(name, {"manifest": candidate.pattern}, lacks=lacks)


def _named_apart(found: list[Found]) -> list[Found]:
    """With no name twice. That is settled here, since `disjoint_from` needs the names."""
    named: dict[str, Found] = {}
    for each in found:
        choices = itertools.chain([each.name], (f"{each.name}-{n}" for n in itertools.count(2)))
        name = next(name for name in choices if name not in named)
        named[name] = dataclasses.replace(each, name=name)
    return list(named.values())


def _held_apart(found: list[Found]) -> Iterator[Found]:
    """A test or dev set must be disjoint from the training sets beside it."""
    training = {each.name: _places(each, recognising.TRAINING) for each in found}
    for each in found:
        places = _places(each, recognising.HELD_OUT)
        if others := [name for name, theirs in training.items() if places & theirs]:
            each = dataclasses.replace(each, settings={**each.settings, "disjoint_from": others})
        yield each


def _places(found: Found, split: set[str]) -> set[tuple[str, ...]]:
    """The folders in which a subject's path names this split, if it names no other further down.

    `test/test-0.tar` has two. Kaldi's `train_dev` is a part of `train`, and so has none.
    """
    if found.lacks:
        return set()
    path = next(iter(found.settings.values()))
    parts = (path if isinstance(path, str) else path[0]).split("/")
    places = set()
    for depth in reversed(range(len(parts))):
        words = recognising.words(parts[depth]) & recognising.SPLITS
        if words - split:
            break
        if words:
            places.add((str(found.settings.get("columns")), *parts[:depth]))
    return places


def _completed(lab: Lab, layout: str, found: Found, claims: _Claims) -> Found:
    """The subject with its format, and with what its rows and clips suggest."""
    if found.lacks:
        return found
    settings, guesses = dict(found.settings), dict(found.guesses)
    if layout != Settings.format:
        settings["format"] = layout
    survey = _Survey()
    with contextlib.suppress(InputError):  # It is the corpus's own, and its gates will report it.
        _survey(lab, settings, survey)
    claims.add(survey)
    for key, name in {"sample_rate": "rate", "channels": "channels"}.items():
        common, basis = _guessed([getattr(header, name) for header in survey.headers])
        if common[1:] or (common and key in LAYOUTS[layout].usual):
            settings[key] = common if common[1:] else common[0]
            guesses[key] = f"{basis}. Is it what every clip must have?"
    if survey.needs_ffmpeg:
        settings["decoder"] = "ffmpeg"
        guesses["decoder"] = "Some clips need it. Does your loader use FFmpeg?"
    if survey.is_counted and survey.rows:
        settings["expect"] = {"min_rows": int(survey.rows)}
    if survey.rows > MAX_SCANNED_ROWS:
        settings["scan"] = "none"
        guesses["scan"] = "There are over a million rows. Remove this to check every one."
    return Found(found.name, settings, guesses)


def _survey(lab: Lab, settings: dict[str, Any], survey: _Survey) -> None:
    """Fill in `survey`, as far as the corpus can be read."""
    key, patterns = next(iter(settings.items()))
    named = paths.expand(lab, patterns)
    survey.files.update(named, paths.expand(lab, settings.get("supervisions", ())))
    manifest = open_manifest(lab, Settings(**settings))
    survey.files.update(manifest.layout.shards)
    named = named if named[1:] or key != "shards" else list(manifest.layout.shards)
    scale = 1.0
    if manifest.layout.shards and len(named) > SHARDS_READ:
        # The rows add nothing to the list of files, so a few shards stand for all.
        chosen = spread([escape(name) for name in named if lab.exists(name)] or named, SHARDS_READ)
        manifest = open_manifest(lab, Settings(**{**settings, key: chosen}))
        scale = len(named) / len(chosen)
    picked, count = [], 0
    try:
        for table in manifest.layout.read((), None):
            survey.files.update(table["shard"].unique().cast(pa.string()).drop_null().to_pylist())
            count = rows.count(table, count)
            survey.rows = scale * count
            sound = np.flatnonzero(np.asarray(table["code"].is_null()))
            picked.append(clips.plain(table.take(spread(sound, CLIPS_READ))))
            if count > MAX_SCANNED_ROWS:
                survey.is_complete = bool(manifest.layout.shards)
                break
        else:
            survey.is_counted = scale == 1
    finally:
        found = _headers(manifest, clips.joined(picked))
        survey.headers = [each for each in found if isinstance(each, Header) and each.rate]
        survey.needs_ffmpeg = "unloadable" in {e.code for e in found if isinstance(e, ClipError)}
        survey.needs_ffmpeg |= any(name.lower().endswith(_FOR_FFMPEG) for name in survey.files)


def _headers(manifest: Manifest, table: pa.Table) -> list[Header | ClipError]:
    """Of clips from all over the corpus. Finding a member or a cell takes a pass over its shard."""
    if manifest.layout.storage in ("members", "embedded"):
        shards = spread(table["shard"].unique().to_pylist(), SHARDS_READ)
        table = table.filter(np.isin(table["shard"].to_numpy(), shards))
    chosen = table.take(spread(np.arange(len(table)), CLIPS_READ))
    return headers_of(manifest.job("headers"), chosen.sort_by("shard"))


def _guessed(values: Sequence[int]) -> tuple[list[int], str]:
    """The values that many clips have, and the evidence. A lone exception is no second kind."""
    counts = collections.Counter(values).most_common()
    least = min(max(COMMON_SHARE * len(values), 2), counts[0][1] if counts else 0)
    shares = listed(f"{count} with {value}" for value, count in counts)
    basis = f"Read from {counted(len(values), 'clip')}" + (f": {shares}" if counts[1:] else "")
    return sorted(value for value, count in counts if count >= least), basis


def _upwards(folder: str) -> Iterator[str]:
    """A folder, and those above it as far as the lab."""
    yield folder
    while folder.strip("/"):
        folder = os.path.dirname(folder)
        yield folder


def _is_within(folder: str, corpus_folders: set[str]) -> bool:
    """Audio in the lab's own folder says nothing about the folders below."""
    return any(above in corpus_folders for above in _upwards(folder) if above or not folder)
