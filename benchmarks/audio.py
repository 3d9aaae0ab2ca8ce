"""The audio gates on a local disk, against a plain loader check and other tools.

Ours is the whole gate, from the manifest to the evidence, with one worker process on the same
core. Its memory is that of the controlling process. A baseline that reads clips runs on the first
1,000, and its time is scaled to the whole corpus.
"""

from __future__ import annotations

import dataclasses
import hashlib
import io
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import soundfile

from benchmarks import audio_corpus, audio_manifests, audio_remote
from benchmarks.audio_corpus import CLIPS_PER_SHARD, RATE
from benchmarks.audio_gates import Work, against, gate, scaled
from benchmarks.harness import Figure, in_turn, measure

PLAIN = "read and `soundfile.read` each clip"
Clips = list[tuple[bytes, int]]


def plain_check(folder: Path) -> Work:
    rows = pq.read_table(folder / "manifest.parquet").slice(0, CLIPS_PER_SHARD).to_pylist()
    ranges = [(str(folder / r["tar_path"]), r["tar_nbytes"], r["tar_offset_data"]) for r in rows]

    def work() -> None:
        for path, size, offset in ranges:
            descriptor = os.open(path, os.O_RDONLY)
            data = os.pread(descriptor, size, offset)
            os.close(descriptor)
            samples, rate = soundfile.read(io.BytesIO(data))
            assert (rate, samples.ndim) == (RATE, 1)

    return work


def decoder_and_md5(folder: Path) -> Work:
    """The floor under a check that decodes with dr_flac and hashes the samples."""
    import miniaudio

    rows = pq.read_table(folder / "manifest.parquet").slice(0, CLIPS_PER_SHARD).to_pylist()
    descriptor = os.open(folder / rows[0]["tar_path"], os.O_RDONLY)

    def work() -> None:
        for row in rows:
            data = os.pread(descriptor, row["tar_nbytes"], row["tar_offset_data"])
            hashlib.md5(miniaudio.flac_read_s16(data).samples).digest()

    return work


def lhotse_check(manifest: Path) -> Work:
    """What `lhotse validate --read-data` calls, without the time that it takes to start."""
    import lhotse

    return lambda: lhotse.validate(lhotse.load_manifest(manifest), read_data=True)


def flac_check(*command: str) -> Work:
    return lambda: subprocess.run(command, check=True)


def datasets_check(path: Path) -> Work:
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(path.parent / "cache")}
    import datasets

    def work() -> None:
        for row in datasets.IterableDataset.from_parquet(str(path)):
            samples, rate = soundfile.read(io.BytesIO(row["audio"]["bytes"]))
            assert (rate, samples.ndim) == (RATE, 1)

    return work


def _against_plain(
    folder: Path, codec: str, depth: str, shards: int, least: float, repeats: int
) -> Figure:
    name = "`decode`" if depth == "decode" else f"`scan: {depth}`"
    rows = pq.read_table(folder / "manifest.parquet").slice(0, shards * CLIPS_PER_SHARD)
    pq.write_table(rows, folder / "part.parquet")
    ours, theirs = in_turn(
        partial(gate, folder, depth, manifest="part.parquet"),
        partial(plain_check, folder),
        repeats=repeats,
    )
    work = f"{name}, {len(rows):,} {codec} clips"
    return against(work, PLAIN, ours, scaled(theirs, shards), least)


def _flac(folder: Path, clips: Clips, scale: int) -> Iterator[Figure]:
    repeats = 9 if scale == 1 else 3
    audio_corpus.write_shards(folder / "flac", clips, 4 * scale, CLIPS_PER_SHARD)
    yield _against_plain(folder / "flac", "FLAC", "headers", 4 * scale, 80, repeats)
    yield _against_plain(folder / "flac", "FLAC", "checksums", 4 * scale, 22, repeats)
    decode = _against_plain(folder / "flac", "FLAC", "decode", scale, 1.3, repeats)
    yield decode
    if scale == 1:
        yield from _peers(folder, clips, decode)
        yield from audio_remote.run(folder / "flac")
    shutil.rmtree(folder / "flac")


def _peers(folder: Path, clips: Clips, decode: Figure) -> Iterator[Figure]:
    ours, theirs = in_turn(
        partial(gate, folder / "flac", "decode", manifest="part.parquet"),
        partial(decoder_and_md5, folder / "flac"),
        repeats=3,
    )
    yield Figure(decode.work, "only dr_flac and MD5", ours, theirs)
    audio_corpus.write_loose(loose := folder / "loose", clips)
    ours, theirs = in_turn(
        partial(gate, loose, "decode", format="lhotse", manifest="recordings.jsonl"),
        partial(lhotse_check, loose / "recordings.jsonl"),
        repeats=7,
    )
    work = f"`lhotse`, `decode`, {len(clips):,} FLAC files"
    yield against(work, "`lhotse validate --read-data`", ours, theirs, 1)
    if flac := shutil.which("flac"):
        theirs = measure(flac_check, flac, "-ts", *map(str, loose.glob("*.flac")), repeats=1)
        yield dataclasses.replace(decode, baseline="`flac -t`", theirs=theirs, target="", met=None)
    else:
        print("flac is not on PATH, so it is not timed.", file=sys.stderr)


def _embedded(folder: Path, clips: Clips, scale: int) -> Figure:
    for number in range(scale):
        audio_corpus.write_embedded(folder / f"hub-{number}.parquet", clips)
    ours, theirs = in_turn(
        partial(gate, folder, "decode", format="huggingface", manifest="hub-*.parquet"),
        partial(datasets_check, folder / "hub-0.parquet"),
        repeats=7 if scale == 1 else 3,
    )
    work = f"`huggingface`, `decode`, {scale * len(clips):,} FLAC clips"
    return against(work, "iterate with `datasets` and soundfile", ours, scaled(theirs, scale), 1)


def _wav(folder: Path, scale: int) -> Figure:
    clips = audio_corpus.encoded_clips("wav")
    audio_corpus.write_shards(folder / "wav", clips, 2 * scale, CLIPS_PER_SHARD)
    figure = _against_plain(folder / "wav", "WAV", "decode", 2 * scale, 4, 7 if scale == 1 else 3)
    shutil.rmtree(folder / "wav")
    return figure


def _resuming(folder: Path, clips: Clips, shards: int) -> Figure:
    audio_corpus.write_shards(tiny := folder / "tiny", clips[:5], shards, 1)
    ours, theirs = in_turn(
        partial(gate, tiny, "headers", manifest="manifest.parquet"),
        partial(gate, tiny, "headers", manifest="manifest.parquet", resumes=False),
        repeats=3,
    )
    met = ours.seconds <= 1.5 * theirs.seconds
    work = f"`scan: headers` with checkpoints, {shards:,} one-clip shards"
    return Figure(work, "the same with no checkpoints", ours, theirs, "≤ 1.5× its time", met)


def run(scale: int, folder: Path) -> Iterator[Figure]:
    clips = audio_corpus.encoded_clips("flac")
    yield from _flac(folder, clips, scale)
    yield _wav(folder, scale)
    yield _embedded(folder, clips, scale)
    yield _resuming(folder, clips, 4000 * scale)
    yield from audio_manifests.run(scale, folder)
