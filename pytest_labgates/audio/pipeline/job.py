"""What a worker needs to know, beside its rows."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.verdict import Depth
from pytest_labgates.audio.pipeline.members import Pair
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage.session import Session, Stamp
from pytest_labgates.core.storage.objects import ObjectStorage

PATIENCE_S = 60.0
"""How long one read, or the decoding of one block, may take before it counts as stuck."""

Extract = Callable[[Any, Settings, int, list[int]], Iterator[bytes | ClipError]]
"""Given a table's file, a row group and some rows of the file, the audio of each."""


@dataclass(frozen=True)
class Job:
    root: str
    objects: ObjectStorage
    settings: Settings
    storage: clips.Storage = "offsets"
    depth: Depth = "headers"
    pair: Pair | None = None
    extract: Extract | None = None
    complete: bool = True
    """Whether a shard comes with all its rows, and not only those of a sample."""
    unpacks: bool = True
    """Whether a tar may be compressed, as it may if its loader reads it from start to end."""
    patience_s: float = field(default_factory=lambda: PATIENCE_S)

    @functools.cached_property
    def session(self) -> Session:
        is_loose = self.storage == "files"
        return Session(self.root, self.objects, is_loose, self.unpacks, self.patience_s)

    def begun(self, rows: pa.Table) -> Job:
        """The job with a new session, which knows the files that these rows were located in."""
        job = dataclasses.replace(self)
        stamped = rows.select(["shard", "shard_bytes", "shard_version"])
        stamped = stamped.filter(stamped["shard_version"].is_valid())
        stamped = stamped.filter(clips.changes(stamped["shard"]))
        for name, size, version in zip(*stamped.to_pydict().values(), strict=True):
            job.session.stamps[name] = Stamp(size, version)
        return job

    def stamped(self, rows: pa.Table) -> pa.Table:
        """The rows, with the size and version at which this session saw their files."""
        labels, names = clips.labelled(rows["shard"])
        stamps = [self.session.stamps.get(name or "") for name in names]
        sizes = pa.array([stamp and stamp.size for stamp in stamps], pa.int64())
        versions = pa.array([stamp and stamp.version for stamp in stamps], pa.string())
        return clips.replaced(
            rows, shard_bytes=sizes.take(labels), shard_version=versions.take(labels)
        )


Work = Callable[[Job, pa.Table], pa.Table]
"""Runs in a worker, so it must pickle."""
