"""Manifests of tens of millions of rows: drawing a sample, and finding that no shard exists."""

from __future__ import annotations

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
    lab = Lab(folder, path_map={"/data/corpus": "nowhere"})
    manifest = audio.open_manifest(lab, audio.Settings(manifest="long.parquet"))

    def work() -> None:
        with open_executor(1) as executor:
            found = audio.check_manifest(manifest, executor)
        found.artifacts["bad_rows"].save(folder / "bad_rows.parquet")
        assert found.evidence.failed == found.evidence.rows > 0

    return work


def run(scale: int, folder: Path) -> Iterator[Figure]:
    write_long_manifest(folder / "long.parquet", 10 * scale)
    repeats = 15 if scale == 1 else 3
    ours, theirs = in_turn(partial(our_sample, folder), partial(bare_read, folder), repeats=repeats)
    met = ours.seconds <= 1.5 * theirs.seconds and ours.peak_mb <= 400
    work = f"Sampling {SAMPLES:,} of {10 * scale}M rows"
    yield Figure(work, BARE, ours, theirs, "≤ 1.5× its time, ≤ 400 MB", met)
    ours, theirs = in_turn(partial(wrong_path_map, folder), partial(bare_read, folder), repeats=1)
    work = f"`audio.manifest`, a wrong `path_map` on {10 * scale}M rows"
    met = ours.seconds <= 4 * scale and ours.peak_mb <= 500
    yield Figure(work, BARE, ours, theirs, f"≤ {4 * scale} s, ≤ 500 MB", met)
