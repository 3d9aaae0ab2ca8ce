"""`format: huggingface`: Parquet files with a column of `{bytes, path}`, as `datasets` writes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pytest_labgates.audio import clips
from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.cleaning.tables import copy_table
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.layouts.base import Layout
from pytest_labgates.audio.layouts.shared import recognising, rows
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core import discovery
from pytest_labgates.core.discovery import Candidate, Found, Listing, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import formats, tables
from pytest_labgates.core.reading.columns import converted, tidied
from pytest_labgates.core.reading.files import LabFile, foreign
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped, listed

_BATCH_BYTES = 2**24
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_SIGNATURES = (b"RIFF", b"fLaC", b"OggS", b"ID3", b"NIST_1A")
_LANGUAGES = ("language", "lang", "locale")


class HuggingFace(Layout):
    needs = ("manifest", "shards", "files")
    takes = ("columns",)
    renames = ("audio", "duration_s", "language")
    storage = "embedded"
    timed = False

    def __init__(self, lab: Lab, settings: Settings) -> None:
        super().__init__(lab, settings)
        self._manifests = paths.Manifests(lab, self.patterns, ("**/*.parquet",))
        self.shards = [file.name for file in self._manifests.files]
        for file in self._manifests.files:
            if file.suffix not in tables.PARQUET:
                advice = "Write the dataset with `to_parquet`."
                raise formats.unread_format(file.name, ["Parquet (.parquet)"], advice=advice)

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        """Reads the footers and the small columns, and none of the audio."""
        first = 0
        first_schema = None
        for file in self._manifests.files:
            with file.open() as stream:
                try:
                    parquet = pq.ParquetFile(stream, pre_buffer=False)
                    first_schema = first_schema or parquet.schema_arrow
                    _require_columns(file, parquet.schema_arrow, first_schema)
                    table = self._clips(file, parquet, wanted, first)
                except (pa.ArrowException, OSError) as error:
                    if not _is_damage(error):
                        raise
                    table = None
            if table is None:
                yield clips.from_rows([_damage(file)])
            elif len(table):
                yield table
                first += len(table)
        yield from self._manifests.fault_tables()

    def _clips(
        self, file: LabFile, parquet: pq.ParquetFile, wanted: Sequence[str], first: int
    ) -> pa.Table:
        audio = _audio_column(file.name, parquet.schema_arrow, self.settings)
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        counts = np.array([group.num_rows for group in groups], np.int64)
        sizes = np.array([group.total_byte_size for group in groups], np.int64)
        places = np.arange(counts.sum())
        columns = {
            "row": pa.array(first + places),
            "file": rows.repeated(file.name, len(places)),
            "line": pa.array(places),
            "shard": rows.repeated(file.name, len(places)),
            "offset": pa.array(places),
            "nbytes": pa.array(np.repeat(sizes // np.maximum(counts, 1) + 1, counts)),
            "position": pa.array(np.repeat(np.arange(len(groups)), counts)),
        }
        if (names := _leaf(parquet, f"{audio}.path")) is not None:
            columns["member"] = converted(names, "text")
        if (languages := self._optional(file, parquet, "language", wanted)) is not None:
            columns["language"] = converted(tidied(languages), "text")
        faults = {}
        if (durations := self._optional(file, parquet, "duration_s", wanted)) is not None:
            seconds = converted(tidied(durations), "float")
            columns |= {"duration": seconds, "length": seconds}
            faults = clips.field_faults("the duration", seconds, required=True)
        for name in self.own(wanted):
            columns[clips.OWN + name] = _required(file, parquet, name)
        return clips.marked(clips.from_columns(columns), faults)

    def _optional(
        self, file: LabFile, parquet: pq.ParquetFile, name: str, wanted: Sequence[str]
    ) -> pa.Array | None:
        """The Hub has durations in many units, so only a column that says seconds is believed."""
        if renamed := self.settings.column(name):
            return _required(file, parquet, renamed)
        for usual in _LANGUAGES if name == "language" else (name,):
            if (values := _leaf(parquet, usual)) is not None:
                return values
        return _required(file, parquet, name) if name in wanted else None

    @staticmethod
    def extract(
        stream: IO[bytes], settings: Settings, group: int, offsets: list[int]
    ) -> Iterator[bytes | ClipError]:
        done = 0
        try:
            for cell in _cells(stream, settings, group, offsets):
                yield cell
                done += 1
        except (pa.ArrowException, OSError) as error:
            if not _is_damage(error):
                raise
            cause = clipped(str(error).partition("\n")[0].strip())
            detail = f"row group {group} cannot be read ({cause})"
            yield from (ClipError("corrupt_shard", detail) for _ in offsets[done:])

    @classmethod
    def discover(cls, lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
        damaged: list[Found] = []

        def subjects(candidate: Candidate) -> Iterator[Found]:
            name, manifest = recognising.name_of(candidate), recognising.setting_of(candidate)
            found = (_embedded_audio(lab.file(path)) for path in candidate.paths[:3])
            columns = next((each for each in found if each is not None), None)
            if columns is None:
                if "-of-" in candidate.paths[0]:
                    damaged.append(Found(name, {"manifest": manifest}))
                return
            if len(columns) == 1:
                yield Found(name, {"manifest": manifest})
                return
            for column in columns:
                settings = {"manifest": manifest, "columns": {"audio": column}}
                yield Found(discovery.subject_name(f"{name}-{column}"), settings)

        candidates = recognising.series(listing, re.compile(r"\.parquet$"))
        hint = re.compile(r"-of-|train|test|valid|audio")
        answers = list(
            discovery.recognised(candidates, subjects, noun="Parquet datasets", hint=hint)
        )
        return recognising.with_damaged(answers, damaged)

    def clean(self, bad: BadRows, output: Output) -> dict[str, Any]:
        """A file with a bad row is written again, with the metadata that gives its features."""
        names, kept = output.names(self.shards), []
        damaged = set(bad.lost_shards())
        for file in self._manifests.files:
            name, dropped = names[file.name], bad.lines(file.name)
            if dropped and file.name in damaged:
                dropped = dropped.union(_rows_of_damaged_groups(file))
            if file.name not in bad.shards:
                kept.append(output.refer(name, file.name))
            elif dropped and len(dropped) < _row_count(file):
                with output.create(name) as stream:
                    copy_table(file, stream, dropped)
                kept.append(name)
        if damaged or len(kept) < len(self.shards):
            kept = output.close_up(kept)
        return {"manifest": output.setting(kept), "columns": self.settings.columns}


def _cells(
    stream: IO[bytes], settings: Settings, group: int, offsets: list[int]
) -> Iterator[bytes | ClipError]:
    """Every column is read, since damage to any of them stops a loader."""
    parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)
    column = _audio_column("", parquet.schema_arrow, settings)
    batches = _batches(parquet, group)
    start = sum(parquet.metadata.row_group(index).num_rows for index in range(group))
    values = pa.nulls(0)
    for offset in offsets:
        while offset >= start + len(values):
            start += len(values)
            batch = next(batches, None)
            if batch is None:
                raise pa.ArrowInvalid("it has fewer rows than the footer says")
            values = batch.column(column)
        yield _audio(values[offset - start].as_py())


def _batches(parquet: pq.ParquetFile, group: int) -> Iterator[pa.RecordBatch]:
    """A few megabytes at a time, however large the row group is."""
    about = parquet.metadata.row_group(group)
    size = max(about.num_rows * _BATCH_BYTES // max(about.total_byte_size, _BATCH_BYTES), 1)
    for batch in parquet.iter_batches(size, [group], use_threads=False):
        batch.validate(full=True)  # Reading does not notice text that is no longer UTF-8.
        yield batch


def _rows_of_damaged_groups(file: LabFile) -> Iterator[int]:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)
        first = 0
        for group in range(parquet.num_row_groups):
            stated = parquet.metadata.row_group(group).num_rows
            try:
                read = sum(map(len, _batches(parquet, group)))
            except (pa.ArrowException, OSError) as error:
                if not _is_damage(error):
                    raise
                read = 0
            if read != stated:
                yield from range(first, first + stated)
            first += stated


def _is_damage(error: Exception) -> bool:
    """Arrow raises OSError for bad bytes too, and then without an errno."""
    return not (isinstance(error, OSError) and error.errno)


def _audio(cell: bytes | dict[str, Any] | None) -> bytes | ClipError:
    data, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
    if data is not None:
        return data
    if path:
        detail = "it has a path and no bytes; `format: table` checks such rows"
        return ClipError("unsupported_source", detail)
    return ClipError("empty", "the row has no audio")


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and field.type in _BINARY for field in kind)
    return kind in _BINARY


def _declared_features(schema: pa.Schema) -> dict[str, Any]:
    """The type that `datasets` recorded for each column, such as `Audio` or `Image`."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: each.get("_type") for name, each in features.items() if isinstance(each, dict)
        }
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _audio_columns(schema: pa.Schema) -> list[str]:
    """The columns that are declared as audio or, failing that, that may be."""
    declared = _declared_features(schema)
    names = [field.name for field in schema if _holds_bytes(field.type)]
    possible = [name for name in names if declared.get(name) in (None, "Value")]
    return (
        [name for name in names if declared.get(name) == "Audio"]
        or [name for name in possible if name == "audio"]
        or possible
    )


def _audio_column(where: str, schema: pa.Schema, settings: Settings) -> str:
    named = settings.column("audio")
    if named in schema.names and _holds_bytes(schema.field(named).type):
        return str(named)
    columns = _audio_columns(schema)
    if len(columns) == 1 and named is None:
        return columns[0]
    if columns:
        message = f"has audio in {listed(columns)}. Name one, as in `columns: {{audio: NAME}}`."
    else:
        message = "has no column of embedded audio. For a column of paths, set `format: table`."
    raise InputError("missing_column", where, message)


def _leaf(parquet: pq.ParquetFile, dotted: str) -> pa.Array | None:
    """One column, or one field of a struct without its siblings."""
    keys = [dotted] if dotted in parquet.schema_arrow.names else dotted.split(".")
    table = parquet.read([dotted], use_threads=False)
    if keys[0] not in table.column_names:
        return None
    values = table[keys[0]].combine_chunks()
    return pc.struct_field(values, keys[1:]) if keys[1:] else values


def _required(file: LabFile, parquet: pq.ParquetFile, dotted: str) -> pa.Array:
    if (values := _leaf(parquet, dotted)) is None:
        message = f"has no column {dotted!r}. It has: {listed(parquet.schema_arrow.names)}."
        raise InputError("missing_column", file.name, message)
    return values


def _require_columns(file: LabFile, schema: pa.Schema, first: pa.Schema) -> None:
    """The loader casts every file to the first one's schema."""
    differing = sorted(set(first.names).symmetric_difference(schema.names)) or [
        f"{field.name} ({field.type}, not {wanted})"
        for field in schema
        if not _may_cast(field.type, wanted := first.field(field.name).type)
    ]
    if differing:
        message = f"differs from the first file in the columns {listed(differing)}, and a loader "
        message += "needs the same in all. Give it a subject of its own, or write it again."
        raise InputError("missing_column", file.name, message)


def _may_cast(kind: pa.DataType, wanted: pa.DataType) -> bool:
    """`datasets` has rules of its own for making lists and structs, so those get the doubt."""
    if kind == wanted or pa.types.is_nested(wanted):
        return True
    try:
        pa.nulls(0, kind).cast(wanted)
    except pa.ArrowException:
        return False
    return True


def _damage(file: LabFile) -> dict[str, str]:
    seen = foreign(file)
    if seen in ("", "a Parquet file"):
        detail = "its footer or a column cannot be read, as when a copy is cut short"
    else:
        detail = f"it is {seen}, and not Parquet"
    return {"shard": file.name, "code": "corrupt_shard", "detail": detail}


def _row_count(file: LabFile) -> int:
    with file.open() as stream:
        return int(pq.read_metadata(stream).num_rows)


def _embedded_audio(file: LabFile) -> list[str] | None:
    """The columns that hold audio, or None if the file has no footer or no rows to tell by."""
    with file.open() as stream:
        try:
            parquet = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)
        except (pa.ArrowException, OSError):
            return None
        columns = _audio_columns(parquet.schema_arrow)
        if columns and not parquet.metadata.num_rows:
            return None
        return [name for name in columns if _starts_with_audio(parquet, name)]


def _starts_with_audio(parquet: pq.ParquetFile, column: str) -> bool:
    """Images are stored in the same way, and so are paths that have no bytes."""
    is_named = column == "audio" or _declared_features(parquet.schema_arrow).get(column) == "Audio"
    try:
        first = next(parquet.iter_batches(8, columns=[column]))
    except (pa.ArrowException, OSError, StopIteration):
        return is_named
    cells = [data for data in map(_audio, first[column].to_pylist()) if isinstance(data, bytes)]
    return any(is_named or _is_audio(data) for data in cells)


def _is_audio(data: bytes) -> bool:
    return data.startswith(_SIGNATURES) and data[8:12] not in (b"WEBP", b"AVI ")


LAYOUT = HuggingFace
