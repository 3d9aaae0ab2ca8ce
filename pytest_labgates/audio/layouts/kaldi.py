"""`format: kaldi`: a data folder with `wav.scp`, and perhaps `segments`. No command is ever run."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.codes import SKIPPED
from pytest_labgates.audio.containers.header import Header
from pytest_labgates.audio.layouts import labels, paths, rows, sidecars
from pytest_labgates.audio.layouts.listed import Listed
from pytest_labgates.audio.layouts.recognising import Suspect
from pytest_labgates.audio.pipeline.examine import headers_of
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Found, Listing, subject_name
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

MAX_TABLE_BYTES = 2**31 - 1
_BESIDE_WAV = ("segments", "reco2dur", "utt2dur", "text", "utt2spk", "utt2lang")
_WITHOUT_KEYS = ("frame_shift", "stm", "glm", "feats_type", "audio_format")
"""Files of a data folder that a clean copy takes as they are."""
_NOT_A_FILE = r"\|$|^-$|:[0-9]+(\[.*\])?$"
"""A command, standard input, or an offset into an archive."""
_FLAC = (
    r"^(?P<command>(?:\S*/)?flac(?: +(?:-[cdsf]+|--(?:decode|stdout|silent|totally-silent)))+ +)"
    r"""['"]?(?P<file>[^\s|;&<>$`'"*?\\-][^|;&<>$`'"*?\\]*\.flac)['"]? *\|$"""
)
"""A command that only decodes one file, which can therefore be read without it."""
_IN_ARCHIVE = re.compile(r"(?P<file>.+)(?P<place>:(?P<at>[0-9]{1,18})(\[.*\])?)")
_ROUNDING_S = 0.02
"""Recipes write the ends of a segment to two decimals."""
_FEATURES = f"{labels.LABEL}features"


class Kaldi(Listed):
    has_label_files = True
    in_folder = ("wav.scp",)

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._tables = {file.name: _beside(lab, file, _BESIDE_WAV) for file in self.files}

    def rows_of(self, file: LabFile, wanted: Sequence[str]) -> Iterator[pa.Table]:
        """The utterances, and then each line that a loader would refuse or that no row uses."""
        files = self._tables[file.name] | {"wav": file}
        if labels.ALL in wanted:
            files |= _beside(self.lab, file, ["feats.scp"])
        tables = {name: _Table(each, may_be_empty=name == "text") for name, each in files.items()}
        table = self._utterances(tables, self.resolver(file))
        named = {labels.TEXT: "text", labels.SPEAKER: "utt2spk", _FEATURES: "feats.scp"}
        found = {
            column: tables[name].at(table["member"])
            for column, name in named.items()
            if name in tables and (labels.ALL in wanted or self.own(wanted))
        }
        table = self.with_wanted(table, found, wanted)
        yield from (table.slice(at, 2**16) for at in range(0, len(table), 2**16))
        tables.pop("feats.scp", None)
        for faults in (*(each.refused for each in tables.values()), *_left_over(tables)):
            nulls = {name: pa.nulls(len(faults), pa.string()) for name in found}
            yield self.with_wanted(faults, nulls, wanted)

    def _utterances(self, tables: dict[str, _Table], resolve: paths.Resolver) -> pa.Table:
        listed = tables.get("segments", tables["wav"])
        keys = recordings = listed.keys
        absent = pa.nulls(len(keys), pa.string())
        if "segments" in tables:
            recordings, *fields = rows.fields(pc.ascii_split_whitespace(listed.values), 5)
        lengths, faults = _seconds(tables, "reco2dur", recordings)
        stated, more = _seconds(tables, "utt2dur", keys)
        if "segments" in tables:
            timed, faults = _segments(self.settings, fields, stated, faults | more)
        else:
            lengths = pc.coalesce(stated, lengths)
            timed, faults = {"duration": lengths}, faults | more
        for name in tables.keys() & {"text", "utt2spk"}:
            lacks = tables[name].positions(keys).is_null()
            faults = rows.where(lacks, "bad_line", f"{name} has no line for it") | faults
        at = tables["wav"].positions(recordings)
        files = _files(tables["wav"].values)
        is_file = files.is_valid()
        shards = pc.if_else(is_file, resolve.all(files.fill_null("-")), None).take(at)
        is_unread = pc.invert(is_file).take(at)
        detail = "a command is never run, nor an archive opened"
        unknown = {
            row: ("bad_field", f"wav.scp has no {clipped(recordings[row].as_py())}")
            for row in clips.positions(at.is_null())
        }
        faults = rows.where(is_unread, "unsupported_source", detail) | unknown | faults
        language = tables["utt2lang"].at(keys) if "utt2lang" in tables else absent
        columns = {"shard": shards, "member": keys, "length": lengths, "language": language}
        table = clips.marked(rows.placed(listed.file, listed.lines, **columns, **timed), faults)
        return self._in_channels(table, rows.floats(fields[2])) if "segments" in tables else table

    def _in_channels(self, table: pa.Table, channels: pa.Array) -> pa.Table:
        """A segment may name its channel, from 0. A few recordings show how many there are."""
        asking = table.filter(pc.and_(pc.greater(channels, 0), table["code"].is_null()))
        if not len(asking):
            return table
        found = headers_of(self.job(), asking.take(rows.spread(np.arange(len(asking)), 16)))
        most = max((each.channels for each in found if isinstance(each, Header)), default=np.inf)
        detail = f"its channel, counted from 0, is not among the recording's {most}"
        return clips.marked(table, rows.where(pc.greater_equal(channels, most), "channels", detail))

    def plain_text(self) -> list[LabFile]:
        return [each for file in self.files for each in (file, *self._tables[file.name].values())]

    def stored_paths(self, file: LabFile) -> Iterator[str]:
        _, lines = next(rows.line_arrays(file), (None, pa.array([], pa.string())))
        _, values = rows.fields(pc.ascii_split_whitespace(lines[:1000], max_splits=1), 2)
        return filter(None, _files(values).to_pylist())

    def examples(self, executor: Executor | None) -> Iterator[pa.Table]:
        """Their ids tell utterances apart."""
        return self.read((), executor)

    def has_labels(self) -> bool:
        return any(_beside(self.lab, file, ["text", "feats.scp"]) for file in self.files)

    def labels(self, executor: Executor | None) -> Iterator[pa.Table]:
        problem = sidecars.checker(self.lab, self.settings)

        def with_features_found(file: LabFile) -> Iterator[pa.Table]:
            resolve = self._archives(file)
            for table in self.rows_of(file, [labels.ALL]):
                stored = table[_FEATURES].to_pylist() if _FEATURES in table.column_names else []
                places = enumerate(_IN_ARCHIVE.fullmatch(each or "") for each in stored)
                faults = {
                    at: ("missing_reference", f"the archive of its features {found}")
                    for at, place in places
                    if place and (found := problem(resolve(place["file"]), int(place["at"]) + 1))
                }
                yield clips.marked(table, faults)

        return self.counted(table for file in self.files for table in with_features_found(file))

    def _archives(self, wav: LabFile) -> paths.Resolver:
        """`root` says where the audio is, which need not be where the recipe ran."""

        def first_paths() -> Iterator[str]:
            for file in _beside(self.lab, wav, ["feats.scp"]).values():
                yield from (value.rpartition(":")[0] for _, _, value in _lines(file))

        folders = [*self.starts(wav), self.lab.root / (self.settings.root or "")]
        return paths.Resolver(self.lab, folders, first_paths)

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found]:
        """`split8/1` and its like are Kaldi's own copies of a folder, one for each job."""
        for folder, names in listing.items():
            if "wav.scp" not in names and ("utt2spk" not in names or "feats.scp" in names):
                continue
            if not re.search(r"(^|/)split[0-9]+\w*/[0-9]+$", folder):
                name = subject_name(os.path.basename(folder), "audio")
                kind = Found if "wav.scp" in names else Suspect
                yield kind(name, {"manifest": escape(os.path.join(folder, "wav.scp"))})

    def write(self, file: LabFile, name: str, bad: BadRows, output: Output) -> None:
        """Every table of the folder loses the utterances, recordings and speakers that are gone."""
        utterances, recordings, speakers = self._keys_left(file, bad)
        clip, archive = output.locator(self.resolver(file)), output.locator(self._archives(file))
        kept = _kept_lines(bad, file, recordings)
        output.write_lines(name, (_joined(key, _moved_clip(clip, value)) for key, value in kept))
        keys_by_table = {
            r"segments|text(\..*)?|utt2.*|(feats|vad)\.scp": utterances,
            r"reco2.*": recordings,
            r"spk2[a-z].*|cmvn\.scp": speakers,
            r".*\.scp": utterances | recordings,
        }
        for source in paths.inside(self.lab, os.path.dirname(file.name), "*"):
            base = os.path.basename(source)
            copy = os.path.join(os.path.dirname(name), base)
            table = next((table for table in keys_by_table if re.fullmatch(table, base)), None)
            if base in _WITHOUT_KEYS:
                output.link(copy, source)
            elif table and source != file.name and self.lab.is_file(source):
                lines = _kept_lines(bad, self.lab.file(source), keys_by_table[table])
                if base == "spk2utt":
                    lines = ((key, _only(utterances, value)) for key, value in lines)
                elif base in ("feats.scp", "vad.scp", "cmvn.scp"):
                    lines = ((key, _moved_archive(archive, value)) for key, value in lines)
                output.write_lines(copy, (_joined(*line) for line in lines))

    def _keys_left(self, wav: LabFile, bad: BadRows) -> tuple[set[str], set[str], set[str] | None]:
        """The utterances, recordings and speakers that stay. None if speakers are not known."""
        files = self._tables[wav.name]
        utterances, recordings, speakers = set(), set(), None
        for key, value in _kept_lines(bad, files.get("segments", wav), None):
            utterances.add(key)
            recordings.add(value.split()[0] if "segments" in files else key)
        if "utt2spk" in files:
            speakers = {value for _, value in _kept_lines(bad, files["utt2spk"], utterances)}
        return utterances, recordings, speakers


class _Table:
    """The keys and values of one file, and the lines at which a loader would refuse it."""

    def __init__(self, file: LabFile, may_be_empty: bool) -> None:
        if file.size > MAX_TABLE_BYTES:
            message = "is over the limit of 2 GiB. Split the folder, and list its parts."
            raise InputError("too_large", file.name, message)
        blocks = [lines for _, lines in rows.line_arrays(file)]
        lines = pa.concat_arrays([pa.array([], pa.string()), *blocks])
        keys, values = rows.fields(pc.ascii_split_whitespace(lines, max_splits=1), 2)
        values = values.fill_null("") if may_be_empty else values
        numbers = np.asarray(keys.dictionary_encode().indices)
        is_repeat = np.diff(np.maximum.accumulate(numbers), prepend=-1) == 0
        faults = rows.where(pa.array(is_repeat), "bad_line", "an earlier line has its key")
        faults |= rows.where(values.is_null(), "bad_line", "it has a key and no value")
        faults |= rows.where(pc.equal(keys, ""), "bad_line", "it is blank")
        at = np.array(sorted(faults), np.int64)
        refused = rows.placed(file, at + 1, member=keys.take(at))
        self.refused = clips.marked(refused, {n: faults[row] for n, row in enumerate(at.tolist())})
        kept = np.delete(np.arange(len(keys)), at)
        self.file, self.lines = file, kept + 1
        self.keys, self.values = (keys.take(kept), values.take(kept)) if faults else (keys, values)

    def positions(self, keys: pa.Array | pa.ChunkedArray) -> pa.Array:
        """The tables of a folder usually have the same keys in the same order."""
        if isinstance(keys, pa.Array) and keys.equals(self.keys):
            return pa.array(np.arange(len(keys)))
        return pc.index_in(keys, self.keys)

    def at(self, keys: pa.Array | pa.ChunkedArray) -> pa.Array:
        return self.values.take(self.positions(keys))

    def without(self, keys: pa.Array, code: str, detail: str) -> pa.Table:
        """A fault at each line whose key is not among these."""
        is_lost = pa.array([]) if keys.equals(self.keys) else pc.invert(pc.is_in(self.keys, keys))
        at = np.flatnonzero(is_lost)
        table = rows.placed(self.file, self.lines[at], member=self.keys.take(at))
        return clips.marked(table, dict.fromkeys(range(len(at)), (code, detail)))


def _left_over(tables: dict[str, _Table]) -> Iterator[pa.Table]:
    """Recordings that no segment uses, and transcripts that have lost their audio."""
    listed = tables.get("segments", tables["wav"])
    if "segments" in tables:
        (used,) = rows.fields(pc.ascii_split_whitespace(listed.values, max_splits=1), 1)
        yield tables["wav"].without(used, SKIPPED, "no segment uses it")
    if said := tables.get("text", tables.get("utt2spk")):
        yield said.without(listed.keys, "bad_field", f"{listed.file.name} has no such utterance")


def _files(sources: pa.Array) -> pa.Array:
    """The file that each entry of wav.scp reads, or null if only running it would tell."""
    is_other = pc.match_substring_regex(sources, _NOT_A_FILE)
    if not is_other.true_count:
        return sources
    return pc.if_else(is_other, pc.struct_field(pc.extract_regex(sources, _FLAC), "file"), sources)


def _numbers(texts: pa.Array, name: str, least: float = 0) -> tuple[pa.Array, rows.Faults]:
    values = rows.floats(texts)
    is_text = pc.and_(texts.is_valid(), values.is_null())
    faults = clips.field_faults(name, values, required=False, least=least)
    for at in clips.positions(is_text):
        faults[at] = ("bad_line", f"{name} is {clipped(texts[at].as_py())!r}, which is no number")
    return values, faults


def _seconds(tables: dict[str, _Table], name: str, keys: pa.Array) -> tuple[pa.Array, rows.Faults]:
    if name not in tables:
        return pa.nulls(len(keys), pa.float64()), {}
    return _numbers(tables[name].at(keys), name)


def _segments(
    settings: Settings, fields: list[pa.Array], stated: pa.Array, earlier: rows.Faults
) -> tuple[dict[str, pa.Array], rows.Faults]:
    """An end of -1 is the recording's."""
    start, end, channel, extra = fields
    starts, bad_starts = _numbers(start, "the start")
    ends, bad_ends = _numbers(end, "the end", least=-1)
    _, bad_channels = _numbers(channel, "the channel")
    spans = pc.if_else(pc.equal(ends, -1), None, pc.subtract(ends, starts))
    tolerance = settings.tolerance_s(lossy=False) + _ROUNDING_S
    faults = {}
    for at in clips.positions(pc.greater(pc.abs(pc.subtract(stated, spans)), tolerance)):
        detail = f"it lasts {spans[at].as_py():.3f} s, and utt2dur says {stated[at].as_py():.3f} s"
        faults[at] = ("duration", detail)
    for at in clips.positions(pc.less_equal(spans, 0)):
        faults[at] = ("bad_field", f"it starts at {start[at]} s and ends at {end[at]} s")
    detail = "it is not an utterance, a recording, a start and an end"
    torn = rows.where(pc.or_(end.is_null(), extra.is_valid()), "bad_line", detail)
    timed = {"start": starts, "duration": pc.coalesce(spans, stated)}
    return timed, faults | bad_channels | bad_ends | bad_starts | torn | earlier


def _beside(lab: Lab, wav: LabFile, names: Sequence[str]) -> dict[str, LabFile]:
    found = {name: os.path.join(os.path.dirname(wav.name), name) for name in names}
    return {name: lab.file(path) for name, path in found.items() if lab.exists(path)}


def _moved_clip(locate: Callable[[str], str], source: str) -> str:
    if parts := re.match(_FLAC, source):
        return f"{parts['command']}{shlex.quote(locate(parts['file']))} |"
    return source if re.search(_NOT_A_FILE, source) else locate(source)


def _moved_archive(locate: Callable[[str], str], source: str) -> str:
    parts = _IN_ARCHIVE.fullmatch(source)
    return locate(parts["file"]) + parts["place"] if parts else source


def _kept_lines(bad: BadRows, file: LabFile, keys: set[str] | None) -> Iterator[tuple[str, str]]:
    """The key and value of each line that is not bad, and has one of `keys` if those are given."""
    dropped = bad.lines(file.name)
    for number, key, value in _lines(file):
        if number not in dropped and (keys is None or key in keys):
            yield key, value


def _lines(file: LabFile) -> Iterator[tuple[int, str, str]]:
    """Each line's number, key and value, either of which may be empty."""
    for number, line in rows.lines(file):
        key, value, *_ = [*line.strip().split(None, 1), b"", b""]
        yield number, key.decode(errors="replace"), value.decode(errors="replace")


def _only(utterances: set[str], listed: str) -> str:
    return " ".join(key for key in listed.split() if key in utterances)


def _joined(key: str, value: str) -> bytes:
    return f"{key} {value}".rstrip(" ").encode()


LAYOUT = Kaldi
