"""`format: webdataset`: bare tars, in which every member with an audio extension is a row."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.pipeline.workers import map_shards
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import Shard
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError

AUDIO_EXTENSIONS = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf"),
    *(".w64", ".rf64", ".m4a", ".aac", ".wma", ".amr"),
)
_OFFERED = ("row", "tar_path", "tar_offset_data", "tar_nbytes", "member")


class WebDataset:
    storage: clips.Storage = "offsets"

    def __init__(self, lab: Lab, settings: Settings) -> None:
        self._lab = lab
        self._settings = settings
        self._shards = paths.expand(lab, settings.shards)

    def read(self, wanted: Sequence[str], executor: Executor | None) -> Iterator[pa.Table]:
        if absent := [name for name in wanted if name not in _OFFERED]:
            message = f"have no column {absent[0]!r}. Bare tars have: {', '.join(_OFFERED)}."
            raise InputError("missing_column", "shards", message)
        first = 0
        for done, table in enumerate(self._listings(executor), 1):
            is_row = np.asarray(table["member"].is_valid())
            rows = pa.array(first + np.cumsum(is_row) - 1, mask=~is_row)
            yield clips.replaced(table, row=rows)
            first += int(is_row.sum())
            self._lab.progress(done, len(self._shards), "shards listed")

    def _listings(self, executor: Executor | None) -> Iterator[pa.Table]:
        shards = (clips.from_rows([{"shard": name}]) for name in self._shards)
        return map_shards(self._lab, self._settings, executor, list_audio, shards)


def list_audio(job: Job, shards: pa.Table) -> pa.Table:
    """A row for each audio member, and one more for a shard that cannot be read to its end."""
    rows: list[dict[str, Any]] = []
    for name in shards["shard"].to_pylist():
        try:
            with Shard(job, name) as shard:
                members, damage = tar.walk(shard)
        except ClipError as error:
            members, damage = [], error
        rows += [
            {"shard": name, "member": member.name, "offset": member.offset, "nbytes": member.size}
            for member in members
            if is_audio(member.name)
        ]
        if damage:
            rows.append({"shard": name, "code": damage.code, "detail": damage.detail})
    return clips.from_rows(rows)


def is_audio(name: str) -> bool:
    """macOS packs a hidden `._` twin beside each file."""
    return name.lower().endswith(AUDIO_EXTENSIONS) and not os.path.basename(name).startswith("._")
