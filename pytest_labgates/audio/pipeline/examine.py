"""Read located clips and hold each against its row. Runs in a worker, on one chunk."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import UNJUDGED, ClipError
from pytest_labgates.audio.containers.header import Header
from pytest_labgates.audio.containers.ogg import OPUS_RATE
from pytest_labgates.audio.containers.verdict import judge
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import Shard, Window
from pytest_labgates.core.processes.sandbox import pulse

_HEAD_BYTES = 1024
_ROUNDING_S = 1e-6


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Decoders print complaints and even tracebacks about bad clips, without naming the clip."""
    stderr = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


@_quiet()
def examine(job: Job, table: pa.Table) -> pa.Table:
    """The rows, each with its seconds of audio and any warning, or with its fault."""
    names, members = table["shard"].to_pylist(), table["member"].to_pylist()
    offsets, sizes = (clips.numbers(table[key]).tolist() for key in ("offset", "nbytes"))
    lengths, starts, durations = (
        clips.numbers(table[key], math.nan).tolist() for key in ("length", "start", "duration")
    )
    seconds, faults = np.zeros(len(table)), {}
    warnings: list[str | None] = [None] * len(table)
    pending = clips.positions(table["code"].is_null())
    for name, rows in itertools.groupby(pending, names.__getitem__):
        with _Reader(job, name) as reader:
            for row in rows:
                try:
                    header = reader.clip(row, offsets[row], sizes[row])
                    end = starts[row] + durations[row]
                    length = _compare(header, job.settings, lengths[row], end)
                except ClipError as error:
                    faults[row] = (error.code, error.detail)
                    if error.code in UNJUDGED:
                        continue
                else:
                    seconds[row] = length if math.isnan(end) else durations[row]
                    if not header.warning:
                        continue
                    warnings[row] = header.warning
                members[row] = members[row] or reader.member(offsets[row])
    table = clips.replaced(table, member=members, seconds=seconds, warning=warnings)
    return clips.marked(table, faults)


def _compare(header: Header, settings: Settings, length: float, end: float) -> float:
    """The clip's length in seconds. A `length` or `end` that the row does not give is NaN."""
    if not header.frames:
        raise ClipError("empty", "the clip has no samples")
    # Opus has no rate of its own: libsndfile goes by a hint, and other decoders give 48 kHz.
    rates = (header.rate, OPUS_RATE) if header.codec == "Opus" else (header.rate,)
    if not any(map(settings.allows_rate, rates)):
        raise ClipError("sample_rate", f"the rate is {header.rate} Hz, not {settings.sample_rate}")
    if not settings.allows_channels(header.channels):
        detail = f"the channel count is {header.channels}, not {settings.channels}"
        raise ClipError("channels", detail)
    seconds = header.frames / header.rate
    tolerance = settings.tolerance_s(header.lossy) + _ROUNDING_S
    if abs(seconds - length) > tolerance:
        raise ClipError("duration", f"it lasts {seconds:.3f} s, and the row says {length:.3f} s")
    if end - seconds > tolerance:
        raise ClipError("duration", f"it lasts {seconds:.3f} s, and the row ends at {end:.3f} s")
    return seconds


class _Reader(Shard):
    """The clips of one shard. The rows that are segments of one clip share a single reading."""

    def __init__(self, job: Job, name: str) -> None:
        super().__init__(job, name)
        self._archive = tar.Archive(self)
        self._block = b""
        self._last: tuple[int, int, Header | ClipError] | None = None

    def clip(self, item: int, offset: int, size: int) -> Header:
        self.item = item
        if self._last is None or self._last[:2] != (offset, size):
            try:
                self._last = offset, size, self._check(self._window(offset, size))
            except ClipError as error:
                # A copy, since the original's traceback would keep the clip's bytes alive.
                self._last = offset, size, ClipError(error.code, error.detail)
            except MemoryError:
                self._last = offset, size, ClipError("too_large", "it does not fit in memory")
        if isinstance(found := self._last[2], ClipError):
            raise ClipError(found.code, found.detail)
        return found

    def member(self, offset: int) -> str | None:
        """The name in the tar of the clip that was read last."""
        try:
            return self._archive.name(self._block, offset)
        except ClipError:
            return None

    def _window(self, offset: int, size: int) -> Window:
        before = tar.BLOCK if offset >= tar.BLOCK else 0
        head = self.read(offset - before, before + min(size, _HEAD_BYTES))
        self._block = block = head[:before]
        if self._job.storage == "offsets" and not tar.announces(block, size):
            # Clips that are merely laid end to end still decode. Only a scan insists on a tar.
            is_tar = self._job.depth != "decode" or self._archive.members
            if is_tar:
                self._archive.check(block, offset, size)
        return Window(self, offset, size, head[before:])

    def _check(self, window: Window) -> Header:
        return judge(window, self._job.depth, self._job.settings.decoder, self._tick)

    def _tick(self) -> None:
        pulse(self.item, False, self._job.patience_s)
