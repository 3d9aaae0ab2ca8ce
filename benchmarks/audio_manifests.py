"""Manifests of tens of millions of rows: drawing a sample, and finding that no shard exists."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.audio_corpus import write_long_manifest
from benchmarks.audio_gates import Work
from benchmarks.harness import Figure, in_turn
from pytest_labgates import audio
from pytest_labgates.audio.pipeline.sampling import draw
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor

SAMPLES = 10_000
BARE = "pyarrow: only decode the file"


def our_sample(folder: Path) -> Work:
    manifest = audio.open_manifest(Lab(folder), audio.Settings(manifest="long.parquet"))
    return lambda: draw(manifest.layout.read((), None), SAMPLES, seed=42, sharded=True)


def bare_read(folder: Path) -> Work:
    """The floor under anything that reads the manifest with pyarrow."""

    def work() -> int:
        encoded = ["tar_path", "language"]
        file = pq.ParquetFile(
            folder / "long.parquet", read_dictionary=encoded, pre_buffer=False, buffer_size=2**20
        )
        return sum(map(len, file.iter_batches(use_threads=False)))

    return work


def wrong_path_map(folder: Path) -> Work:
    """Notes the most bytes that its temporary files held at once, and those of `bad_rows`."""
    lab = Lab(folder, path_map={"/data/corpus": "nowhere"})
    manifest = audio.open_manifest(lab, audio.Settings(manifest="long.parquet"))

    def work() -> None:
        sizes, done = [0], threading.Event()

        def watch() -> None:
            while not done.wait(0.5):
                sizes.append(_unnamed_bytes())

        threading.Thread(target=watch).start()
        try:
            with open_executor(1) as executor:
                found = audio.check_manifest(manifest, executor)
        finally:
            done.set()
        assert found.evidence.failed == found.evidence.rows > 0
        artifact = found.artifacts["bad_rows"].seek(0, os.SEEK_END)
        (folder / "disk-bytes").write_text(str(max(*sizes, artifact) + artifact))

    return work


def _unnamed_bytes() -> int:
    total = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            info = descriptor.stat()
            total += 0 if info.st_nlink else info.st_size
    return total


def run(scale: int, folder: Path) -> Iterator[Figure]:
    write_long_manifest(folder / "long.parquet", 10 * scale)
    repeats = 15 if scale == 1 else 3
    ours, theirs = in_turn(partial(our_sample, folder), partial(bare_read, folder), repeats=repeats)
    met = ours.seconds <= 1.5 * theirs.seconds and ours.peak_mb <= 400
    work = f"Sampling {SAMPLES:,} of {10 * scale}M rows"
    yield Figure(work, BARE, ours, theirs, "≤ 1.5× its time, ≤ 400 MB", met)
    if scale > 1:
        return
    write_long_manifest(folder / "long.parquet", 50)
    ours, theirs = in_turn(partial(wrong_path_map, folder), partial(bare_read, folder), repeats=1)
    disk_mb = int((folder / "disk-bytes").read_text()) / 1e6
    met = ours.seconds <= 20 and disk_mb <= 200
    work = f"`audio.manifest`, a wrong `path_map` on 50M rows ({disk_mb:,.0f} MB of disk)"
    yield Figure(work, BARE, ours, theirs, "≤ 20 s, ≤ 200 MB of disk", met)
