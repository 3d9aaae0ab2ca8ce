"""An `audio` subject, whatever its layout."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import REMEDIES, SKIPPED, UNJUDGED, ClipError
from pytest_labgates.audio.containers.verdict import Depth, require_decoder, samples
from pytest_labgates.audio.layouts.base import STANDARD, Layout
from pytest_labgates.audio.pipeline.examine import in_this_process
from pytest_labgates.audio.pipeline.fetching import Clip, Source, content
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.settings import LAYOUTS, Settings
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError

Samples = NDArray[np.float32]


@dataclass(frozen=True)
class Decoded:
    """One row with its audio. A row whose audio cannot be had has a `fault` and no samples."""

    where: str
    """Its place, for a finding."""
    columns: Mapping[str, Any]
    samples: Samples | None = None
    """Frames by channels. For a segment, only its own stretch."""
    sample_rate: int = 0
    fault: str | None = None
    """A finding code, such as `corrupt`."""


@dataclass(frozen=True)
class Manifest:
    """A corpus whose rows are read when asked for. `settings`, `batches`, `decoded` are public."""

    settings: Settings
    lab: Lab
    layout: Layout

    @property
    def name(self) -> str:
        """The `where` of a finding about the whole corpus."""
        return self.layout.name

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The rows, in order and in constant memory, with these columns.

        They may be `row`, `tar_path`, `tar_offset_data`, `tar_nbytes`, `member`, `duration_s`,
        `language`, or any other that the manifest has. A cell that cannot be read is null.
        """
        for _, values in self._read(columns):
            yield from values.to_batches()

    def decoded(self, columns: Sequence[str] = ()) -> Iterator[Decoded]:
        """Every row in order, with its decoded samples and these columns, as in `batches`."""
        require_decoder(self.settings.decoder)

        def decode(clip: Clip, source: Source) -> tuple[Samples, int]:
            return samples(content(clip, source), self.settings.decoder)

        for table, values in self._read(columns):
            cells = values.to_pylist() if values.num_columns else [{} for _ in range(len(table))]
            places = clips.places(table).fill_null("").to_pylist()
            decoded = in_this_process(self.job("decode"), table, decode)
            for (row, found), where, own in zip(decoded, places, cells, strict=True):
                if not isinstance(found, ClipError):
                    yield Decoded(where, own, _stretch(*found, row), found[1])
                elif found.code in UNJUDGED:
                    raise InputError(found.code, where, f"{found.detail}. {REMEDIES[found.code]}")
                else:
                    yield Decoded(where, own, fault=found.code)

    def job(self, depth: Depth, complete: bool = True) -> Job:
        """What a worker needs to read this corpus."""
        return self.layout.job(depth, complete)

    def _read(self, columns: Sequence[str]) -> Iterator[tuple[pa.Table, pa.Table]]:
        """The rows that name audio, as a table of clips and as a table of these columns."""
        names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
        for table in self.layout.read(names, None):
            if table["code"].null_count < len(table):
                _, table = clips.split(table, clips.has_code(table, [SKIPPED]))
            if table["row"].null_count:
                fault = table.filter(table["row"].is_null()).to_pylist()[0]
                where = fault["shard"] or fault["file"] or self.name
                raise InputError("bad_value", where, f"{fault['detail']}.")
            yield table, pa.table({name: self._column(table, name) for name in names})

    def _column(self, table: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
        if clips.OWN + name in table.column_names:
            return table[clips.OWN + name]
        values = table[STANDARD[name]].cast(clips.SCHEMA.field(STANDARD[name]).type)
        if name != "tar_path":
            return values
        is_whole = pc.or_(pc.starts_with(values, "/"), pc.match_substring(values, "://"))
        return pc.if_else(
            is_whole, values, pc.binary_join_element_wise(str(self.lab.root), values, "/")
        )


def _stretch(audio: Samples, rate: int, row: Mapping[str, Any]) -> Samples:
    if row["start"] is None:
        return audio
    first = round(row["start"] * rate)
    last = None if row["duration"] is None else first + round(row["duration"] * rate)
    return audio[first:last].copy()


def open_manifest(lab: Lab, settings: Settings) -> Manifest:
    lab.storage.allow(settings)
    lab.storage.take_traffic()  # What was asked before is no part of this gate's evidence.
    layout: type[Layout] = LAYOUTS[settings.format]
    usual = layout.usual
    if unset := {key: value for key, value in usual.items() if getattr(settings, key) is None}:
        settings = dataclasses.replace(settings, **unset)
    return Manifest(settings, lab, layout(lab, settings))
