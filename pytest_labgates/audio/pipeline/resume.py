"""Keep the results of an unfinished pass, so that the next run need not read those clips again."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shutil
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import UNJUDGED
from pytest_labgates.audio.pipeline.job import Job

MAX_AGE_S = 7 * 24 * 3600


@functools.cache
def _version() -> bytes:
    return version("pytest-labgates").encode()


class Checkpoints:
    """A file for each chunk, named for the settings, its rows, and their files' ETags or mtimes.

    A cache that cannot be read or written costs time, and never changes a result.
    """

    def __init__(self, cache: Path, job: Job) -> None:
        identity = repr((job.root, job.settings, job.depth)).encode()
        self._folder = cache / f"audio-{hashlib.sha256(identity).hexdigest()[:16]}"
        self._version = _version()
        self._resuming = self._folder.exists()
        self.rows_loaded, self.seconds_loaded = 0, 0.0

    def load(self, chunk: pa.Table) -> pa.Table | None:
        if not self._resuming:
            return None
        path = self._path(chunk)
        try:
            if time.time() - path.stat().st_mtime > MAX_AGE_S:
                path.unlink()
            result = clips.restored(path.read_bytes())
            result.validate(full=True)
        except (OSError, pa.ArrowException):
            return None
        if not len(result):  # A file that was cut after its schema.
            return None
        self.rows_loaded += len(result)
        self.seconds_loaded += float(clips.numbers(result["seconds"], 0).sum())
        return result

    def save(self, chunk: pa.Table, result: pa.Table) -> None:
        """Keep a fresh result, if all its rows were judged."""
        if clips.positions(clips.has_code(result, UNJUDGED)):
            return
        path = self._path(chunk)
        partial = path.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            partial.write_bytes(clips.serialized(result.combine_chunks(), "lz4"))
            partial.replace(path)

    def clear(self) -> None:
        """After a whole pass, so that the next one reads every byte and rot cannot hide."""
        shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, chunk: pa.Table) -> Path:
        digest = hashlib.sha256(self._version)
        for name, column in zip(chunk.column_names, chunk.columns, strict=True):
            if column.null_count == len(column):
                continue
            digest.update(name.encode())
            if column.type == pa.string():
                values, texts = clips.labelled(column)
                digest.update(repr(texts).encode())
            else:
                values = clips.numbers(column)
            digest.update(np.ascontiguousarray(values).data)
        return self._folder / f"{digest.hexdigest()[:32]}.arrow"
