"""What a worker needs beside its rows: the settings, the storage and the layout's functions."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.verdict import Depth
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage.session import Session, Stamp
from pytest_labgates.audio.storage.tar import Member
from pytest_labgates.core.storage.objects import ObjectStorage

PATIENCE_S = 60.0
"""How long one read, or the decoding of one block, may take before it counts as stuck."""

Extract = Callable[[Any, Settings, int, list[int]], Iterator[bytes | ClipError]]
"""Given a table's file, a row group and some rows of the file, the audio of each."""

_SIDECARS = (".json", ".txt", ".nodata", ".nometa")


class Pairing(NamedTuple):
    found: Sequence[Member | ClipError | None]
    """For each row: its member, its fault, or None if the tar has no such member."""
    faults: Sequence[tuple[str | None, ClipError]] = ()
    """What is wrong with the shard and belongs to no row, each with the member at fault."""


Pair = Callable[[pa.Table, Sequence[Member], bool], Pairing]
"""Given a shard's rows in the manifest's order, its members, and whether those are all its rows.

Rows that are skipped or already bad are among them. It must pickle.
"""


def by_name(rows: pa.Table, members: Sequence[Member], complete: bool) -> Pairing:
    """Each row takes the member of its name or, failing that, of that stem."""
    named = {m.name.removeprefix("./"): m for m in members if not m.name.endswith(_SIDECARS)}
    stems = {os.path.splitext(name)[0]: member for name, member in named.items()}
    return Pairing(list(map((stems | named).get, rows["member"].to_pylist())))


@dataclass(frozen=True)
class Job:
    root: str
    objects: ObjectStorage
    settings: Settings
    storage: clips.Storage = "offsets"
    depth: Depth = "headers"
    pair: Pair = by_name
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
