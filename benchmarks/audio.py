"""The audio gates on a local disk, against a plain loader check and other tools.

Ours is the whole gate, from the manifest to the evidence, with one worker process on the same
core. Its memory is that of the controlling process. The plain check reads the first 200 clips,
and its time is scaled by the hours of the whole corpus.
"""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from benchmarks import audio_corpus, audio_manifests, audio_remote
from benchmarks.audio_corpus import CLIPS_PER_SHARD, RATE
from benchmarks.audio_gates import (
    Work,
    against,
    all_gates,
    decode_with_reuse,
    first_rows,
    gate,
    scaled,
    within,
)
from benchmarks.harness import Cost, Figure, in_turn

PLAIN = "read and `soundfile.read` each clip"
PLAIN_CLIPS = 200
Clips = list[tuple[bytes, int]]


def plain_check(folder: Path) -> Work:
    rows = first_rows(folder, PLAIN_CLIPS)
    ranges = [(str(folder / r["tar_path"]), r["tar_nbytes"], r["tar_offset_data"]) for r in rows]

    def work() -> None:
        for path, size, offset in ranges:
            descriptor = os.open(path, os.O_RDONLY)
            data = os.pread(descriptor, size, offset)
            os.close(descriptor)
            samples, rate = soundfile.read(io.BytesIO(data))
            assert (rate, samples.ndim) == (RATE, 1)

    return work


def lhotse_check(manifest: Path) -> Work:
    """What `lhotse validate --read-data` calls, without the time that it takes to start."""
    import lhotse

    return lambda: lhotse.validate(lhotse.load_manifest(manifest), read_data=True)


def flac_check(*command: str) -> Work:
    return lambda: subprocess.run(command, check=True)


def _cache(folder: Path) -> None:
    """Read the shards until none comes from the disk, as none of the plain check's clips does.

    A corpus of some gigabytes may have left the page cache since it was written.
    """
    process, buffer = psutil.Process(), bytearray(2**22)
    for _ in range(5):
        before = process.io_counters().read_bytes
        for path in folder.glob("*.tar"):
            with path.open("rb", buffering=0) as shard:
                while shard.readinto(buffer):
                    pass
        if process.io_counters().read_bytes == before:
            return
    print("The corpus does not stay in the page cache, so the disk is timed.", file=sys.stderr)


def _against_plain(folder: Path, codec: str, depth: str, shards: int, least: float) -> Figure:
    name = "`decode`" if depth == "decode" else f"`scan: {depth}`"
    rows = pq.read_table(folder / "manifest.parquet").slice(0, shards * CLIPS_PER_SHARD)
    pq.write_table(rows, folder / "part.parquet")
    _cache(folder)
    ours, theirs = in_turn(
        partial(gate, folder, depth, manifest="part.parquet"),
        partial(plain_check, folder),
        repeats=15 if shards < 10 else 7,
    )
    return against(
        f"{name}, {len(rows):,} {codec} clips", PLAIN, ours, _for_all(theirs, rows), least
    )


def _for_all(plain: Cost, rows: pa.Table) -> Cost:
    seconds = rows["duration_s"].to_numpy()
    return scaled(plain, seconds.sum() / seconds[:PLAIN_CLIPS].sum())


def scans(folder: Path, clips: Clips, scale: int) -> Iterator[Figure]:
    audio_corpus.write_shards(folder, clips, 4 * scale, CLIPS_PER_SHARD)
    yield _against_plain(folder, "FLAC", "headers", 4 * scale, 100)
    yield _against_plain(folder, "FLAC", "checksums", 4 * scale, 22)


def decodes(folder: Path, scale: int) -> Iterator[Figure]:
    """Decoding FLAC is at its library's limit, and has no target."""
    rows = pq.read_table(folder / "manifest.parquet").slice(0, scale * CLIPS_PER_SHARD)
    pq.write_table(rows, folder / "part.parquet")
    ours, theirs, plain = in_turn(
        partial(all_gates, folder, manifest="part.parquet"),
        partial(gate, folder, "decode", manifest="part.parquet"),
        partial(plain_check, folder),
        repeats=3,
    )
    yield Figure(f"`decode`, {len(rows):,} FLAC clips", PLAIN, theirs, _for_all(plain, rows))
    work = f"Three gates with `samples: all`, {scale * CLIPS_PER_SHARD:,} FLAC clips"
    yield within(work, "`audio.decode` alone", ours, theirs, 1.1)


def reuse(folder: Path, clips: Clips) -> Iterator[Figure]:
    """The full run reads a tenth of the shards, and its time is scaled."""
    audio_corpus.write_shards(folder, clips, 100, 100)
    ours, theirs = in_turn(
        partial(
            decode_with_reuse, folder, [folder / "00099.tar"], format="webdataset", shards="*.tar"
        ),
        partial(gate, folder, "decode", format="webdataset", shards="0000?.tar"),
        repeats=3,
    )
    work = "`--lab-reuse` with 1 of 100 shards new, 10,000 FLAC clips of a WebDataset"
    yield within(work, "a full decode", ours, scaled(theirs, 10), 0.05)
    shutil.rmtree(folder)


def peers(folder: Path, clips: Clips) -> Iterator[Figure]:
    audio_corpus.write_loose(loose := folder / "loose", clips)
    ours = partial(gate, loose, "decode", format="lhotse", manifest="recordings.jsonl")
    work = f"`lhotse`, `decode`, {len(clips):,} FLAC files"
    costs = in_turn(ours, partial(lhotse_check, loose / "recordings.jsonl"), repeats=1)
    yield Figure(work, "`lhotse validate --read-data`", *costs)
    if flac := shutil.which("flac"):
        theirs = partial(flac_check, flac, "-ts", *map(str, loose.glob("*.flac")))
        yield Figure(work, "`flac -t`", *in_turn(ours, theirs, repeats=1))


def wav(folder: Path, scale: int) -> Iterator[Figure]:
    audio_corpus.write_shards(folder, audio_corpus.encoded_clips("wav"), 2 * scale, CLIPS_PER_SHARD)
    yield _against_plain(folder, "WAV", "decode", 2 * scale, 4)
    shutil.rmtree(folder)


def run(scale: int, folder: Path) -> Iterator[Figure]:
    clips = audio_corpus.encoded_clips("flac")
    yield from scans(folder / "flac", clips, scale)
    yield from decodes(folder / "flac", scale)
    if scale == 1:
        yield from audio_remote.run(folder / "flac")
        yield from peers(folder, clips[::2])
        yield from reuse(folder / "growing", clips)
    shutil.rmtree(folder / "flac")
    yield from wav(folder / "wav", scale)
    yield from audio_manifests.run(scale, folder)
