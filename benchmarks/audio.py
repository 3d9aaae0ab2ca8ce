"""The audio gates against a plain loader check, `lhotse validate --read-data` and `flac -t`.

Ours is the whole gate, from the manifest to the evidence, with one worker process on the same
core. Its memory is that of the controlling process. A baseline that reads clips runs on the first
1,000, and its time is scaled to the whole corpus.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import soundfile

from benchmarks.audio_corpus import CLIPS_PER_SHARD, RATE, write_corpus, write_long_manifest
from benchmarks.harness import Cost, Figure, Prepare, in_turn, measure
from pytest_labgates import audio
from pytest_labgates.audio.pipeline.sampling import draw
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor

SAMPLES = 10_000
PEERS = Path(sys.prefix, "peers")
"""Where `make bench` installs lhotse and pandas."""
PLAIN = "read and `soundfile.read` each clip"
Work = Callable[[], object]
_open_executors = contextlib.ExitStack()


def gate(folder: Path, codec: str, depth: str, shards: int) -> Work:
    manifest = folder / f"{codec}-{shards}.parquet"
    whole = pq.read_table(folder / f"{codec}.parquet")
    pq.write_table(whole.slice(0, shards * CLIPS_PER_SHARD), manifest)
    pq.write_table(whole.slice(0, 10), folder / "warm.parquet")
    executor = _open_executors.enter_context(open_executor(1))
    check = audio.decode_sample if depth == "decode" else audio.scan_clips
    scan = "none" if depth == "decode" else depth

    def work(name: str = manifest.name) -> None:
        settings = audio.Settings(manifest=name, scan=scan, samples="all")
        evidence = check(
            audio.open_manifest(Lab(folder, cache=folder), settings), executor
        ).evidence
        assert evidence.success == evidence.rows > 0

    work("warm.parquet")
    return work


def plain_check(folder: Path, codec: str) -> Work:
    rows = pq.read_table(folder / f"{codec}.parquet").slice(0, CLIPS_PER_SHARD).to_pylist()

    def work() -> None:
        for row in rows:
            descriptor = os.open(row["tar_path"], os.O_RDONLY)
            data = os.pread(descriptor, row["tar_nbytes"], row["tar_offset_data"])
            os.close(descriptor)
            samples, rate = soundfile.read(io.BytesIO(data))
            assert (rate, samples.ndim) == (RATE, 1)

    return work


def command(*arguments: str) -> Work:
    os.environ["PYTHONPATH"] = str(PEERS)

    def work() -> None:
        # Lhotse reports a failure on its output, and still exits with 0.
        assert not subprocess.run(arguments, check=True, capture_output=True).stdout

    return work


def our_sample(folder: Path) -> Work:
    manifest = audio.open_manifest(Lab(folder), audio.Settings(manifest="long.parquet"))
    return lambda: draw(manifest.layout.read((), None), SAMPLES, seed=42, sharded=True)


def plain_sample(folder: Path) -> Work:
    sys.path.append(str(PEERS))
    import pandas

    def work() -> object:
        rows = pandas.read_parquet(folder / "long.parquet").sample(SAMPLES, random_state=42)
        return [tuple(row) for _, row in rows.iterrows()]

    return work


def bare_read(folder: Path) -> Work:
    """The floor under any sampler that reads the manifest with pyarrow."""

    def work() -> int:
        encoded = ["tar_path", "language"]
        file = pq.ParquetFile(
            folder / "long.parquet", read_dictionary=encoded, pre_buffer=False, buffer_size=2**20
        )
        return sum(map(len, file.iter_batches(use_threads=False)))

    return work


def _scaled(cost: Cost, times: float) -> Cost:
    return dataclasses.replace(cost, seconds=cost.seconds * times)


def _against(work: str, baseline: str, ours: Cost, theirs: Cost, least: float) -> Figure:
    met = theirs.seconds >= least * ours.seconds
    return Figure(work, baseline, ours, theirs, f"≥ {least:g}×", met)


def _peers(folder: Path) -> Iterator[tuple[str, Cost]]:
    """Each peer's cost for the first shard's FLAC clips, less the time that it takes to start."""
    lhotse = (str(PEERS / "bin" / "lhotse"), "validate", "--read-data")
    manifest, one = folder / "flac" / "recordings.jsonl", folder / "one.jsonl"
    one.write_text(manifest.read_text().splitlines(keepends=True)[0])
    start, cost = in_turn(*(partial(command, *lhotse, str(m)) for m in (one, manifest)), repeats=2)
    cost = dataclasses.replace(cost, seconds=cost.seconds - start.seconds)
    yield "`lhotse validate --read-data`", cost
    if flac := shutil.which("flac"):
        clips = map(str, (folder / "flac").glob("*.flac"))
        yield "`flac -t`", measure(command, flac, "-ts", *clips, repeats=1)
    else:
        print("flac is not on PATH, so it is not timed.", file=sys.stderr)


def run(scale: int, folder: Path) -> Iterator[Figure]:
    for codec in ("flac", "wav"):
        write_corpus(folder, codec, shards=10 * scale)
    for codec, depth, shards, least in (
        ("flac", "headers", 10 * scale, 60),
        ("flac", "checksums", 5 * scale, 12),
        ("wav", "decode", 5 * scale, 2.5),
        ("flac", "decode", scale, 0.75),
    ):
        name = "`decode`" if depth == "decode" else f"`scan: {depth}`"
        work = f"{name}, {shards * CLIPS_PER_SHARD:,} {codec.upper()} clips"
        ours, theirs = in_turn(
            partial(gate, folder, codec, depth, shards),
            partial(plain_check, folder, codec),
            repeats=7 if scale == 1 else 2,
        )
        yield _against(work, PLAIN, ours, _scaled(theirs, shards), least)
    for peer, cost in _peers(folder):
        yield Figure(work, peer, ours, _scaled(cost, shards))
    yield from _sampling(scale, folder)


def _sampling(scale: int, folder: Path) -> Iterator[Figure]:
    """Each run has a new process, as in real use. The baseline needs gigabytes for 10M rows."""
    write_long_manifest(folder / "long.parquet", 10)
    theirs = _scaled(_cold(plain_sample, folder), scale)
    if scale > 1:
        write_long_manifest(folder / "long.parquet", 10 * scale)
    ours = _cold(our_sample, folder)
    baseline = "pandas: load, `sample` and iterate" + (" (10M rows, scaled)" if scale > 1 else "")
    met = theirs.seconds >= 4 * ours.seconds and ours.peak_mb <= 400
    work = f"Sampling {SAMPLES:,} of {10 * scale}M rows"
    yield Figure(work, baseline, ours, theirs, "≥ 4×, ≤ 400 MB", met)
    yield Figure(work, "pyarrow: only decode the file", ours, _cold(bare_read, folder))


def _cold(prepare: Prepare, folder: Path) -> Cost:
    costs = [measure(prepare, folder, repeats=1) for _ in range(3)]
    return sorted(costs, key=lambda cost: cost.seconds)[1]
