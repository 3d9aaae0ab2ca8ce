"""`format: files`: audio files with no manifest, in folders or under a glob.

A clip's transcript is in a file of its own stem or, as in LibriSpeech, in its chapter's trans.txt.
"""

from __future__ import annotations

import collections
import csv
import functools
import io
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import pyarrow as pa

from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.layouts import labels, paths, recognising, rows, sidecars
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.listed import byte_order_marks
from pytest_labgates.audio.layouts.recognising import is_audio
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Found, Listing, subject_name
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.results import InputError

_MOST_SIBLINGS = 8
"""More folders of audio side by side are speakers or classes of one corpus."""
_CHAPTER = ".trans.txt"
_SIDECARS = (".txt", ".TXT", ".lab", ".normalized.txt")
_GLOBS = ("*.txt", "*.TXT", "*.lab")
_DIGITS = re.compile(r"[0-9]+")
_LISTS = (".txt", ".csv", ".tsv", ".jsonl", ".lst", ".list")


class Files(Layout):
    needs = ("files",)
    offers = ("row", "tar_path")
    rank = 3
    has_label_files = True

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._matches = paths.expand(lab, self.patterns)
        if len(self._matches) == 1 and not lab.exists(self._matches[0]):
            message = "does not exist. Restore it, or correct `files`."
            raise InputError("missing_file", self._matches[0], message)
        self._texts_in = functools.lru_cache(maxsize=16)(self._list_texts)
        self._chapter = functools.lru_cache(maxsize=16)(self._read_chapter)

    def faults(self) -> list[rows.Entry]:
        return self._marked

    def entries(self) -> Iterator[rows.Entry]:
        """Each clip, and each transcript whose clip is gone."""
        self._marked: list[rows.Entry] = []
        for _, run in itertools.groupby(self._files(), lambda name: name.rpartition("/")[0]):
            names, audio = list(run), []
            for name in names:
                if is_audio(name):
                    audio.append(name)
                    yield _entry(name)
                elif name.endswith(_CHAPTER):
                    yield from self._lost_clips(name, names)
                elif not paths.is_file_name(name) and not self.lab.is_file(name):
                    message = "leads nowhere, and may be a folder of clips. Restore or remove it."
                    raise InputError("missing_file", name, message)
            yield from map(_entry, self._lost_beside(names, audio))

    def _files(self) -> Iterator[str]:
        folders: set[str] = set()
        for match in sorted(self._matches, key=lambda name: name.split("/")):
            if os.path.dirname(match) in folders:
                folders.add(match)
            elif not is_audio(match) and self.lab.is_folder(match):
                folders.add(match)
                yield from self.lab.walk(match)
            else:
                yield match

    def _lost_clips(self, chapter: str, near: list[str]) -> Iterator[rows.Entry]:
        self._marked += byte_order_marks([self.lab.file(chapter)])
        folder = os.path.dirname(chapter)
        lost = self._chapter(chapter).keys() - _stems(near)
        lost -= _stems(paths.inside(self.lab, folder, "*")) if lost else set()
        for key, (line, _) in self._chapter(chapter).items():
            if key in lost:
                yield {"file": chapter, "line": line, "shard": os.path.join(folder, f"{key}.flac")}

    def _lost_beside(self, names: list[str], audio: list[str]) -> Iterator[str]:
        """The clips of which only a sidecar is left, in a folder where most clips have one.

        Such a sidecar is numbered as the clips are, which a README.txt is not.
        """
        beside = (name for name in names if name.endswith(_SIDECARS))
        texts = {name.rpartition(".")[0].removesuffix(".normalized") for name in beside}
        ends = dict(name.rsplit(".", 1) for name in audio) if texts else {}
        if not (lost := texts - ends.keys()) or 2 * len(texts & ends.keys()) <= len(ends):
            return
        usual = {_DIGITS.sub("0", stem): end for stem, end in ends.items()}
        for stem in sorted(lost):
            end = usual.get(_DIGITS.sub("0", stem))
            if end and not any(self.lab.is_file(stem + e) for e in recognising.AUDIO_EXTENSIONS):
                yield f"{stem}.{end}"

    def _read_chapter(self, name: str) -> dict[str, tuple[int, str]]:
        """The line and the transcript of each id."""
        found = rows.texts(self.lab.file(name)) if self.lab.is_file(name) else ()
        split = ((at, line.split(None, 1)) for at, line in found)
        return {fields[0]: (at, "".join(fields[1:])) for at, fields in split if fields}

    def _list_texts(self, folder: str) -> tuple[list[str], set[str]]:
        """A folder's trans.txt files, and all that are named as sidecars are."""
        names = {name for glob in _GLOBS for name in paths.inside(self.lab, folder, glob)}
        return sorted(name for name in names if name.endswith(_CHAPTER)), names

    def _sources(self, clip: str) -> list[str]:
        """The files that may have a clip's transcript."""
        stem = os.path.splitext(clip)[0]
        chapters, names = self._texts_in(os.path.dirname(clip))
        return chapters + [stem + end for end in _SIDECARS if stem + end in names]

    def _transcript(self, clip: str) -> str | None:
        """None if no file could have it."""
        key, sources = os.path.splitext(os.path.basename(clip))[0], self._sources(clip)
        for name in sources:
            if name.endswith(_CHAPTER) and key in self._chapter(name):
                return self._chapter(name)[key][1]
            if not name.endswith(_CHAPTER) and self.lab.is_file(name):
                with sidecars.unlisted(self.lab, name).open() as stream:
                    data = stream.read(sidecars.MAX_PARSED_BYTES)
                try:
                    return data.decode("utf-8-sig")
                except UnicodeDecodeError:
                    return f"{labels.UNUSABLE}is not saved as UTF-8"
        return "" if sources else None

    def has_labels(self) -> bool:
        return any(map(self._sources, filter(is_audio, self._files())))

    def labels(self, executor: Executor | None) -> Iterator[pa.Table]:
        for table in self.read((), executor):
            names = table["shard"].to_pylist()
            texts, found = list(map(self._transcript, names)), {}
            if any(text is not None for text in texts):
                found[labels.TEXT] = texts
            if any(self._texts_in(folder)[0] for folder in set(map(os.path.dirname, names))):
                found[labels.SPEAKER] = [os.path.basename(name).split("-")[0] for name in names]
            yield labels.added(table, found)

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found]:
        """A subject for each of the lab's folders that has audio at any depth."""
        tops = {
            _top(folder, listing)
            for folder, names in listing.items()
            if any(is_audio(name) or name.endswith(_CHAPTER) for name in names)
        }
        if "" in tops:
            yield _found("", ".")
            return
        siblings = collections.defaultdict(list)
        for top in sorted(tops):
            if not any(top.startswith(f"{other}/") for other in tops):
                siblings[os.path.dirname(top)].append(top)
        for parent, folders in siblings.items():
            if len(folders) <= _MOST_SIBLINGS:
                yield from (_found(folder, escape(folder)) for folder in folders)
            elif parent in listing:
                yield _found(parent, escape(parent) or ".")
            else:
                yield _found(parent, list(map(escape, folders)))

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """A tree of links. Sidecars go with their clips, and lists lose the lines of bad ones."""
        if any("://" in match for match in self._matches):
            return self._listed(bad, output)
        top = os.path.commonpath([output.location(match) for match in self._matches])
        if not self.lab.is_folder(top):
            top = os.path.dirname(top)
        folder = subject_name(os.path.basename(top), "audio")
        gone = set(filter(is_audio, bad.shards))
        names_gone = _naming(gone, (name for name in self._files() if name not in gone))
        gone_stems = {os.path.splitext(name)[0] for name in gone}
        for name in filter(output.is_data, self._with_transcripts()):
            copy = os.path.join(folder, os.path.relpath(output.location(name), top))
            if name in gone or (not is_audio(name) and self._is_orphan(name, gone_stems, gone)):
                continue
            if name.endswith(_LISTS) and (kept := self._without(name, names_gone, bad)) is not None:
                output.write_lines(copy, kept)
            else:
                output.link(copy, name)
        return {"files": escape(folder)}

    def _with_transcripts(self) -> Iterator[str]:
        """A glob of clips names none of them."""
        yield from self._files()
        beside = {name for clip in filter(is_audio, self._matches) for name in self._sources(clip)}
        yield from filter(self.lab.is_file, sorted(beside.difference(self._matches)))

    def _is_orphan(self, name: str, gone_stems: set[str], gone: set[str]) -> bool:
        """Whether it is a sidecar, such as `u1.txt` or `u1.original.txt`, of no sound clip."""
        stem = os.path.splitext(name)[0]
        for each in gone_stems & {stem, os.path.splitext(stem)[0]}:
            twins = {each + end for end in recognising.AUDIO_EXTENSIONS} - gone
            return not any(map(self.lab.is_file, twins))
        return not self.lab.is_file(name)

    def _without(
        self, name: str, names_gone: Callable[[bytes], bool], bad: BadRows
    ) -> list[bytes] | None:
        """The lines of a list that stay, or None if it can stay as it is."""
        with sidecars.unlisted(self.lab, name).open() as stream:
            lines = stream.read().removesuffix(b"\n").split(b"\n")
        lines[0] = lines[0].removeprefix(b"\xef\xbb\xbf")
        kept = list(itertools.filterfalse(names_gone, lines))
        is_sidecar = len(lines) == 1 and not name.endswith(_CHAPTER)
        return kept if name in bad.shards or (len(kept) < len(lines) and not is_sidecar) else None

    def _listed(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """Nothing can link to an object in a bucket, so the copy is a table of URLs."""
        with output.create("clips.csv") as stream, io.TextIOWrapper(stream, "utf-8") as text:
            writer = csv.writer(text, lineterminator="\n")
            writer.writerow(["path", "text"])
            for name in filter(is_audio, self._files()):
                if name not in bad.shards:
                    writer.writerow([output.location(name), self._transcript(name)])
        return {"format": "table", "manifest": "clips.csv"}


def _entry(name: str) -> rows.Entry:
    text = name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")
    if text == name:
        return {"shard": name}
    return rows.fault(text, "unsupported_source", "its name is not UTF-8")


def _stems(names: Sequence[str]) -> set[str]:
    return {os.path.splitext(os.path.basename(name))[0] for name in names if is_audio(name)}


def _naming(gone: set[str], others: Iterator[str]) -> Callable[[bytes], bool]:
    """Says whether a line names a clip that is gone, in a way that fits no other clip."""

    def forms(path: str) -> set[str]:
        parts = path.split("/")
        return {os.path.splitext(parts[-1])[0], parts[-1], "/".join(parts[-2:])}

    unique = set().union(*map(forms, gone))
    for name in filter(is_audio, others):
        unique -= forms(name)

    def names_gone(line: bytes) -> bool:
        first, *rest = re.findall(r"""[^\s,;|"']+""", line.decode(errors="replace")) or [""]
        named = (forms(word) for word in (first, *rest) if is_audio(word))
        return first in unique or any(map(unique.intersection, named))

    return names_gone


def _top(folder: str, listing: Listing) -> str:
    """The highest folder around `folder` that is a split, or else that no subject has a part of."""
    tops = [folder]
    while (parent := os.path.dirname(tops[0])) and parent in listing:
        tops.insert(0, parent)
    splits = recognising.SPLITS
    return next(
        (top for top in tops[:2] if recognising.words(os.path.basename(top)) & splits), tops[0]
    )


def _found(folder: str, files: str | list[str]) -> Found:
    return Found(subject_name(os.path.basename(folder), "audio"), {"files": files})


LAYOUT = Files
