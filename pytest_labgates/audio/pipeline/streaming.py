"""Stream a remote tar once, for a full pass that must first find the members in it.

Following the headers would take a request for each member, and judging them would fetch the tar
again. So a worker downloads it to a temporary file, and does both there. A compressed tar is
unpacked once in the same way.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.pipeline.examine import examine
from pytest_labgates.audio.pipeline.job import Job, Work
from pytest_labgates.audio.storage.session import Errand
from pytest_labgates.audio.storage.shard import is_packed
from pytest_labgates.audio.storage.sources import Object
from pytest_labgates.core.storage.urls import is_url

MAX_COPY_BYTES = 2**32
_TASK_BYTES = 2**27


def is_worthwhile(job: Job, table: pa.Table) -> bool:
    """Whether every byte of these shards is wanted, and each reading of it is dear."""
    if job.depth == "headers" or not job.complete or job.storage not in ("offsets", "members"):
        return False
    return any(is_url(name) or is_packed(name) for name in clips.counts(table["shard"]))


def tasks(table: pa.Table) -> Iterator[pa.Table]:
    """Stamped rows in runs of whole shards: a large one alone, and small ones together."""
    starts = np.flatnonzero(clips.changes(table["shard"]))
    sizes = clips.numbers(table["shard_bytes"], 0)[starts]
    opens = np.diff((np.cumsum(sizes) - sizes) // _TASK_BYTES, prepend=-1) > 0
    for start, stop in itertools.pairwise([*starts[opens].tolist(), len(table)]):
        yield table[start:stop]


def on_copies(find: Work, job: Job, table: pa.Table) -> pa.Table:
    """The rows that `find` locates in the table's shards, with their verdicts."""
    session = job.session
    wanted = [
        Object(session, name)
        for name, stamp in session.stamps.items()
        if is_url(name) and stamp.size <= MAX_COPY_BYTES
    ]
    try:
        list(session.overlapped(Errand(0, functools.partial(_download, each)) for each in wanted))
        session.is_slow = False
        return examine(job, find(job, table))
    finally:
        while session.copies:
            session.copies.popitem()[1].close()


def _download(source: Object) -> None:
    """What cannot be copied, as when the disk is full, is read in ranges instead."""
    with contextlib.suppress(ClipError, OSError):
        source.download()
