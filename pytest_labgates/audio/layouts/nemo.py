"""`format: nemo`: JSON Lines that name audio files, or the members of numbered tars."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import SKIPPED
from pytest_labgates.audio.layouts import base, members, paths
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage.tar import Member
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import tables
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError

_OFFERED = ("row", "tar_path", "member", "duration_s", "language")


class Nemo:
    def __init__(self, lab: Lab, settings: Settings) -> None:
        self._lab = lab
        self._files = paths.manifest_files(lab, settings.manifest, ("*.json", "*.jsonl*"))
        self._shards = paths.keyed(paths.expand(lab, settings.shards), _number)
        self.storage: clips.Storage = "members" if self._shards else "files"
        self.pair = _pair

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        columns = [
            Column("audio_filepath", "text", ("audio_filepath", "audio_file")),
            Column("duration", "float"),
            Column("offset", "float", required=False),
            Column("language", "text", ("lang", "language", "source_lang"), "language" in wanted),
            Column("shard_id", "int", required=False),
            Column("_skipme", "text", required=False),
            *base.own_columns(wanted, _OFFERED),
        ]
        first = 0
        for file in self._files:
            resolve = paths.resolver(self._lab, file, {})
            for batch in tables.read_batches(file, columns):
                names = batch.data["audio_filepath"]
                if self._shards:
                    yield _clips(batch, first, *self._in_shards(batch))
                else:
                    self._refuse_tarred(batch)
                    yield _clips(batch, first, {"shard": paths.renamed(names, resolve)}, {})
                first += len(names)

    def _refuse_tarred(self, batch: tables.Batch) -> None:
        """Without this, every clip of a tarred corpus would be called missing."""
        tarred = batch.data.filter(batch.data["shard_id"].is_valid())["audio_filepath"].drop_null()
        name = tarred[0].as_py() if len(tarred) else "/"
        if "/" not in name and not os.path.exists(batch.file.path.parent / name):
            message = "is a tarred manifest. Set `shards`, such as audio_{0..127}.tar."
            raise InputError("no_shards", batch.file.name, message)

    def _in_shards(
        self, batch: tables.Batch
    ) -> tuple[dict[str, pa.Array], dict[int, tuple[str, str]]]:
        ids = batch.data["shard_id"].cast(pa.string())
        if default := self._default_id(batch.file):
            ids = ids.fill_null(default)
        faults = dict.fromkeys(clips.positions(ids.is_null()), ("bad_field", "shard_id is missing"))
        unlisted = pc.invert(pc.is_in(ids, pa.array([*self._shards, None], pa.string())))
        absent = ("missing_shard", "`shards` names no tar with this number")
        shards = paths.renamed(ids, lambda number: self._shards.get(number, f"shard_id {number}"))
        columns = {"shard": shards, "member": batch.data["audio_filepath"]}
        return columns, faults | dict.fromkeys(clips.positions(unlisted), absent)

    def _default_id(self, file: LabFile) -> str | None:
        """`manifest_7.json` among its like describes shard 7, and a lone shard holds every row."""
        if len(self._shards) == 1:
            return next(iter(self._shards))
        number = _number(file.name)
        return number if len(self._files) > 1 and number.isdigit() else None


def _number(path: str) -> str:
    """The last number in a file's name, or the whole path if it has none."""
    digits = re.findall(r"[0-9]+", os.path.basename(path).partition(".tar")[0])
    return (digits[-1].lstrip("0") or "0") if digits else path


def _clips(
    batch: tables.Batch,
    first: int,
    place: dict[str, pa.Array],
    faults: dict[int, tuple[str, str]],
) -> pa.Table:
    data = batch.data
    columns = {
        "row": pa.array(np.arange(first, first + len(data))),
        "language": data["language"],
        "duration": data["duration"],
        "start": data["offset"],
        "length": pc.if_else(data["offset"].is_null(), data["duration"], None),
    }
    faults |= clips.field_faults("offset", data["offset"], required=False)
    faults |= clips.field_faults("duration", data["duration"], required=True)
    unnamed = clips.positions(data["audio_filepath"].is_null())
    faults |= dict.fromkeys(unnamed, ("bad_field", "audio_filepath is missing"))
    faults |= base.unread(batch)
    kept = pc.is_in(data["_skipme"], pa.array([None, "false", "0", "0.0"]))
    faults |= dict.fromkeys(clips.positions(pc.invert(kept)), (SKIPPED, "_skipme"))
    return clips.marked(clips.from_columns(columns | place | base.own_arrays(batch)), faults)


def _pair(rows: pa.Table, packed: Sequence[Member], complete: bool) -> members.Pairing:
    return members.by_names(member_names, rows, packed)


def member_names(stored: str) -> Iterator[str]:
    """What a row's audio may be called in its tar, best first, with or without an extension.

    NeMo's packer flattens a path into a name, may change the codec, and gives the later rows of
    one recording `-sub1`, `-sub2`... in the manifest alone.
    """
    yield stored
    stem, extension = os.path.splitext(stored)
    yield stem
    whole = re.sub(r"-sub[0-9]+$", "", stem)
    for name in (whole, re.sub(r"[/.]", "_", whole)):
        yield name + extension
        yield name
