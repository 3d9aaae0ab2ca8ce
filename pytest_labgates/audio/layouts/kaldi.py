"""`format: kaldi`: a data folder with `wav.scp`, and perhaps `segments`. No command is ever run."""

from __future__ import annotations

import contextlib
import math
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import pyarrow as pa

from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.codes import SKIPPED, ClipError
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.shared import rows
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.discovery import Found, Listing, subject_name
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.text import clipped

_BESIDE_WAV = ("segments", "reco2dur", "utt2dur", "text", "utt2spk", "utt2lang")
_TABLES = ("wav", *_BESIDE_WAV)
_WITHOUT_KEYS = ("frame_shift", "stm", "glm", "feats_type", "audio_format")
"""Files of a data folder that a clean copy takes as they are."""
_NOT_A_FILE = re.compile(r".*\||-|.*:[0-9]+(\[.*\])?")
"""A command, standard input, or an offset into an archive."""
_ROUNDING_S = 0.02
"""Recipes write the ends of a segment to two decimals."""

_UTTERANCES = """
    SELECT rows.line, rows.key, rows.value, rows.recording, wav.value AS wav,
        reco2dur.value AS reco2dur, utt2dur.value AS utt2dur, text.value AS text,
        utt2spk.value AS utt2spk, utt2lang.value AS utt2lang
    FROM {rows} AS rows
    LEFT JOIN wav ON wav.key = rows.recording
    LEFT JOIN reco2dur ON reco2dur.key = rows.recording
    LEFT JOIN utt2dur ON utt2dur.key = rows.key
    LEFT JOIN text ON text.key = rows.key
    LEFT JOIN utt2spk ON utt2spk.key = rows.key
    LEFT JOIN utt2lang ON utt2lang.key = rows.key
    ORDER BY rows.line
"""

Entry = dict[str, Any]


class Kaldi(Layout):
    takes = ("root",)
    timed = False

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._manifests = paths.Manifests(lab, self.patterns, ("wav.scp",))
        self._folders = [_Folder(lab, settings, file) for file in self._manifests.files]

    def entries(self) -> Iterator[Entry]:
        for folder in self._folders:
            yield from folder.entries()

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        yield from super().read(wanted, executor)
        yield from self._manifests.fault_tables()

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found]:
        """`split8/1` and its like are Kaldi's own copies of a folder, one for each job."""
        for folder, names in listing.items():
            if "wav.scp" in names and not re.search(r"(^|/)split[0-9]+\w*/[0-9]+$", folder):
                name = subject_name(os.path.basename(folder), "audio")
                yield Found(name, {"manifest": os.path.join(folder, "wav.scp")})

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """Every table of the folder loses the utterances, recordings and speakers that are gone."""
        names = output.names([file.name for file in self._manifests.files])
        for folder in self._folders:
            folder.clean(bad, output, names[folder.wav.name])
        written = list(names.values())
        return {"manifest": written if len(written) > 1 else written[0]}


class _Folder:
    """One data folder. Its tables are joined in a temporary database, so memory stays flat."""

    def __init__(self, lab: Lab, settings: Settings, wav: LabFile) -> None:
        self._lab = lab
        self._settings = settings
        self.wav = wav
        self._folder = os.path.dirname(wav.name)
        beside = {table: os.path.join(self._folder, table) for table in _BESIDE_WAV}
        self._files = {table: lab.file(name) for table, name in beside.items() if lab.exists(name)}
        self._files["wav"] = wav
        self._rows = "segments" if "segments" in self._files else "wav"
        folders = paths.starts(lab, settings, paths.enclosing(lab, wav))
        self._resolve = paths.Resolver(lab, folders, lambda: (value for *_, value in _lines(wav)))

    def entries(self) -> Iterator[Entry]:
        with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as database:
            database.row_factory = sqlite3.Row
            for table in _TABLES:
                yield from self._load(database, table)
            for row in database.execute(_UTTERANCES.format(rows=self._rows)):
                yield self._utterance(row)
            yield from self._left_over(database)

    def _load(self, database: sqlite3.Connection, table: str) -> Iterator[Entry]:
        """Store one table, and yield the lines at which a loader would refuse it."""
        columns = "line INTEGER PRIMARY KEY, key TEXT UNIQUE, value TEXT, recording TEXT"
        database.execute(f"CREATE TABLE {table} ({columns})")
        if table not in self._files:
            return
        insert = f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?, ?)"
        for number, key, value in _lines(self._files[table]):
            recording = value.split()[0] if table == "segments" and value else key
            if not key:
                yield self._fault(table, number, key, "bad_line", "it is blank")
            elif not value and table != "text":
                yield self._fault(table, number, key, "bad_line", "it has a key and no value")
            elif not database.execute(insert, (number, key, value, recording)).rowcount:
                yield self._fault(table, number, key, "bad_line", "an earlier line has its key")

    def _left_over(self, database: sqlite3.Connection) -> Iterator[Entry]:
        """Recordings that no segment uses, and transcripts that have lost their audio."""
        unused = f"SELECT line, key FROM wav WHERE key NOT IN (SELECT recording FROM {self._rows})"
        for number, key in database.execute(unused):
            yield self._fault("wav", number, key, SKIPPED, "no segment uses it")
        table = "text" if "text" in self._files else "utt2spk"
        lost = f"SELECT line, key FROM {table} WHERE key NOT IN (SELECT key FROM {self._rows})"
        detail = f"{self._files[self._rows].name} has no such utterance"
        for number, key in database.execute(lost):
            yield self._fault(table, number, key, "bad_field", detail)

    def _fault(self, table: str, number: int, key: str, code: str, detail: str) -> Entry:
        place = {"file": self._files[table].name, "line": number, "member": key or None}
        return place | {"code": code, "detail": detail}

    def _utterance(self, row: sqlite3.Row) -> Entry:
        entry = {
            "file": self._files[self._rows].name,
            "line": row["line"],
            "member": row["key"],
            "language": row["utt2lang"],
            "text": row["text"],
            "speaker": row["utt2spk"],
        }
        try:
            entry |= self._times(row)
            for table in ("text", "utt2spk"):
                if row[table] is None and table in self._files:
                    raise ClipError("bad_line", f"{table} has no line for it")
            if row["wav"] is None:
                raise ClipError("bad_field", f"wav.scp has no {clipped(row['recording'])}")
            if _NOT_A_FILE.fullmatch(row["wav"]):
                detail = "a command is never run, nor an archive opened"
                raise ClipError("unsupported_source", detail)
        except ClipError as error:
            return entry | {"code": error.code, "detail": error.detail}
        return entry | {"shard": self._resolve(row["wav"])}

    def _times(self, row: sqlite3.Row) -> Entry:
        length = _seconds(row["reco2dur"], "reco2dur")
        stated = _seconds(row["utt2dur"], "utt2dur")
        if self._rows == "wav":
            duration = length if stated is None else stated
            return {"duration": duration, "length": duration}
        _, *fields = row["value"].split()
        if len(fields) not in (2, 3):
            raise ClipError("bad_line", "it is not an utterance, a recording, a start and an end")
        start = _seconds(fields[0], "the start") or 0.0
        self._check_channel(fields[2:])
        if re.fullmatch(r"-1(\.0*)?", fields[1]):  # The segment runs to the recording's end.
            return {"start": start, "duration": stated, "length": length}
        duration = (_seconds(fields[1], "the end") or 0.0) - start
        if duration <= 0:
            raise ClipError("bad_field", f"it starts at {fields[0]} s and ends at {fields[1]} s")
        tolerance = self._settings.tolerance_s(lossy=False) + _ROUNDING_S
        if stated is not None and abs(stated - duration) > tolerance:
            raise ClipError(
                "duration", f"it lasts {duration:.3f} s, and utt2dur says {stated:.3f} s"
            )
        return {"start": start, "duration": duration, "length": length}

    def _check_channel(self, fields: list[str]) -> None:
        """A segment may name its channel, from 0."""
        for text in fields:
            if not re.fullmatch(r"[0-9]{1,4}", text):
                raise ClipError("bad_field", f"the channel is {clipped(text)!r}")
            allowed = self._settings.channels or "any"
            most = allowed if isinstance(allowed, int) else max(allowed)
            if isinstance(most, int) and int(text) >= most:
                raise ClipError("channels", f"it is in channel {text}, counted from 0, of {most}")

    def clean(self, bad: BadRows, output: Output, wav_name: str) -> None:
        utterances, recordings, speakers = self._keys_left(bad)
        locate = output.locator(self._resolve)
        moved = (
            (key, source if _NOT_A_FILE.fullmatch(source) else locate(source))
            for key, source in _kept_lines(bad, self.wav, recordings)
        )
        output.write_lines(wav_name, map(_joined, moved))
        keys_by_table = {
            r"segments|text(\..*)?|utt2.*|(feats|vad)\.scp": utterances,
            r"reco2.*": recordings,
            r"spk2[a-z].*|cmvn\.scp": speakers,
            r".*\.scp": utterances | recordings,
        }
        for match in self._lab.find(os.path.join(self._folder, "*")):
            base, source = match.path.name, self._lab.name(match.path)
            name = os.path.join(os.path.dirname(wav_name), base)
            table = next((table for table in keys_by_table if re.fullmatch(table, base)), None)
            if base in _WITHOUT_KEYS:
                output.link(name, source)
            elif table and name != wav_name and not self._lab.is_folder(source):
                lines = _kept_lines(bad, self._lab.file(source), keys_by_table[table])
                if base == "spk2utt":
                    lines = ((key, _only(utterances, value)) for key, value in lines)
                output.write_lines(name, map(_joined, lines))

    def _keys_left(self, bad: BadRows) -> tuple[set[str], set[str], set[str] | None]:
        """The utterances, recordings and speakers that stay. None if speakers are not known."""
        utterances, recordings = set(), set()
        for key, value in _kept_lines(bad, self._files[self._rows], None):
            utterances.add(key)
            recordings.add(value.split()[0] if self._rows == "segments" else key)
        speakers = None
        if "utt2spk" in self._files:
            speakers = {value for _, value in _kept_lines(bad, self._files["utt2spk"], utterances)}
        return utterances, recordings, speakers


def _kept_lines(bad: BadRows, file: LabFile, keys: set[str] | None) -> Iterator[tuple[str, str]]:
    """The key and value of each line that is not bad, and has one of `keys` if those are given."""
    dropped = bad.lines(file.name)
    for number, key, value in _lines(file):
        if number not in dropped and (keys is None or key in keys):
            yield key, value


def _lines(file: LabFile) -> Iterator[tuple[int, str, str]]:
    """Each line's number, key and value, either of which may be empty."""
    for number, line in rows.lines(file):
        fields = [field.decode(errors="replace") for field in line.strip().split(None, 1)]
        key = fields[0] if fields else ""
        value = fields[1] if len(fields) == 2 else ""
        yield number, key, value


def _seconds(text: str | None, name: str) -> float | None:
    if text is None:
        return None
    try:
        seconds = float(text)
    except ValueError:
        raise ClipError("bad_line", f"{name} is {clipped(text)!r}, which is no number") from None
    if not (math.isfinite(seconds) and seconds >= 0):
        raise ClipError("bad_field", f"{name} is {clipped(text)}")
    return seconds


def _only(utterances: set[str], listed: str) -> str:
    return " ".join(key for key in listed.split() if key in utterances)


def _joined(line: tuple[str, str]) -> bytes:
    return " ".join(filter(None, line)).encode()


LAYOUT = Kaldi
