"""`format: files`: audio files with no manifest, in folders or under a glob."""

from __future__ import annotations

import collections
import csv
import io
import os
from collections.abc import Iterator
from typing import Any

from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.shared.recognising import is_audio
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Found, Listing, subject_name
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError

_MOST_SIBLINGS = 8
"""More folders of audio side by side are speakers or classes of one corpus."""


class Files(Layout):
    needs = ("files",)
    offers = ("row", "tar_path")
    rank = 3
    timed = False

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._matches = paths.expand(lab, self.patterns)
        if len(self._matches) == 1 and not lab.exists(self._matches[0]):
            message = "does not exist. Restore it, or correct `files`."
            raise InputError("missing_file", self._matches[0], message)

    def entries(self) -> Iterator[dict[str, str]]:
        for name, is_clip in self._files():
            if not is_clip:
                continue
            text = os.fsencode(name).decode(errors="backslashreplace")
            if text == name:
                yield {"shard": name}
            else:
                detail = "its name is not UTF-8"
                yield {"shard": text, "code": "unsupported_source", "detail": detail}

    def _files(self) -> Iterator[tuple[str, bool]]:
        """Every file, and whether it is a clip. A name that leads nowhere is a missing clip."""
        folders: set[str] = set()
        for match in sorted(self._matches, key=lambda name: name.split("/")):
            if os.path.dirname(match) in folders:
                folders.add(match)
            elif is_audio(match):
                yield match, True
            elif self.lab.is_folder(match):
                folders.add(match)
                yield from ((name, is_audio(name)) for name in self.lab.walk(match))
            else:
                yield match, not self.lab.exists(match)

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found]:
        """A subject for each of the lab's folders that has audio at any depth."""
        tops = {
            _top(folder, listing) for folder, names in listing.items() if any(map(is_audio, names))
        }
        if "" in tops:
            yield _found("", ".")
            return
        siblings = collections.defaultdict(list)
        for top in sorted(tops):
            siblings[os.path.dirname(top)].append(top)
        for parent, folders in siblings.items():
            if len(folders) <= _MOST_SIBLINGS:
                yield from (_found(folder, folder) for folder in folders)
            elif parent in listing:
                yield _found(parent, parent or ".")
            else:
                yield _found(parent, folders)

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """A tree of links to the sound clips, and to the transcripts and other files among them."""
        if any("://" in match for match in self._matches):
            return self._listed(bad, output)
        locations = [output.location(match) for match in self._matches]
        top = os.path.commonpath(locations)
        if not self.lab.is_folder(top):
            top = os.path.dirname(top)
        folder = subject_name(os.path.basename(top), "audio")
        for name, _ in self._files():
            if name not in bad.shards and os.path.basename(name) != "labgates.yaml":
                output.link(os.path.join(folder, os.path.relpath(output.location(name), top)), name)
        return {"files": folder}

    def _listed(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """Nothing can link to an object in a bucket, so the copy is a table of URLs."""
        with output.create("clips.csv") as stream, io.TextIOWrapper(stream, "utf-8") as text:
            writer = csv.writer(text, lineterminator="\n")
            writer.writerow(["path"])
            kept = (entry["shard"] for entry in self.entries() if entry["shard"] not in bad.shards)
            writer.writerows([output.location(name)] for name in kept)
        return {"format": "table", "manifest": "clips.csv"}


def _top(folder: str, listing: Listing) -> str:
    """The highest folder around `folder`, short of the lab, that no other subject has a part of."""
    while (parent := os.path.dirname(folder)) and parent in listing:
        folder = parent
    return folder


def _found(folder: str, files: str | list[str]) -> Found:
    return Found(subject_name(os.path.basename(folder), "audio"), {"files": files})


LAYOUT = Files
