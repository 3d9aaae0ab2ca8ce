"""Corpora for the audio benchmarks: speech-like clips of 2 to 12 s, and a long manifest."""

from __future__ import annotations

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

RATE = 16000
_VOICES = 100
CLIPS_PER_SHARD = 1000
LANGUAGES = ["en", "hi", "ta", "te", "bn", "mr", "gu", "kn", "ml", "pa", "or", "as"]


def _speech(random: np.random.Generator, seconds: float) -> np.ndarray:
    """Voiced syllables over noise. FLAC packs it to a little over half, as it does read speech."""
    time = np.arange(round(seconds * RATE)) / RATE
    pitch = random.uniform(90, 250) * (1 + 0.1 * np.sin(2 * np.pi * 0.7 * time))
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 8))
    syllables = np.sin(2 * np.pi * random.uniform(1.5, 2.5) * time) ** 2
    return 0.1 * syllables * voice + random.normal(0, 0.002, len(time))


def encoded_clips(codec: str) -> list[tuple[bytes, int]]:
    """A shard's worth of clips, no two alike, each with its number of samples."""
    random = np.random.default_rng(0)
    voices = [_speech(random, seconds) for seconds in np.linspace(2, 12, _VOICES)]
    clips = []
    for index in range(CLIPS_PER_SHARD):
        samples = np.roll(voices[index % _VOICES], 37 * index) * random.uniform(0.8, 1.2)
        soundfile.write(encoded := io.BytesIO(), samples, RATE, format=codec)
        clips.append((encoded.getvalue(), len(samples)))
    return clips


def write_shards(folder: Path, clips: list[tuple[bytes, int]], shards: int, size: int) -> None:
    """`manifest.parquet`, and tars of `size` clips. Each is a file with an order of its own."""
    folder.mkdir()
    random, rows = np.random.default_rng(0), []
    for shard in range(shards):
        path = folder / f"{shard:05}.tar"
        with tarfile.open(path, "w") as archive:
            for index in random.choice(len(clips), size, replace=False):
                data, frames = clips[index]
                member = tarfile.TarInfo(
                    f"{shard}-{index}.{'flac' if data[:4] == b'fLaC' else 'wav'}"
                )
                member.size = len(data)
                rows.append(
                    {
                        "tar_path": path.name,
                        "tar_offset_data": archive.offset + tarfile.BLOCKSIZE,
                        "tar_nbytes": len(data),
                        "duration_s": frames / RATE,
                        "language": LANGUAGES[shard % len(LANGUAGES)],
                    }
                )
                archive.addfile(member, io.BytesIO(data))
    pq.write_table(pa.Table.from_pylist(rows), folder / "manifest.parquet")


def write_loose(folder: Path, clips: list[tuple[bytes, int]]) -> None:
    """FLAC files and their Lhotse manifest, `recordings.jsonl`."""
    folder.mkdir()
    with (folder / "recordings.jsonl").open("w") as lhotse:
        for index, (data, frames) in enumerate(clips):
            (path := folder / f"{index}.flac").write_bytes(data)
            source = {"type": "file", "channels": [0], "source": str(path)}
            facts = {"sampling_rate": RATE, "num_samples": frames, "duration": frames / RATE}
            print(json.dumps({"id": str(index), "sources": [source], **facts}), file=lhotse)


def write_long_manifest(path: Path, millions: int) -> None:
    """2,000 clips to a shard. The shards themselves are never opened."""
    random, writer = np.random.default_rng(0), None
    shard_of = np.repeat(np.arange(500), 2000)
    for part in range(millions):
        names = [f"/data/corpus/train/shard-{part * 500 + index:06}.tar" for index in range(500)]
        durations = random.integers(2 * RATE, 12 * RATE, len(shard_of)) / RATE
        sizes = (durations * random.uniform(15e3, 20e3, len(shard_of))).astype(np.int64)
        spans = (-(-sizes // 512) * 512 + 512).reshape(500, 2000)
        table = pa.table(
            {
                "tar_path": pa.array(names).take(shard_of),
                "tar_offset_data": (spans.cumsum(1) - spans + 512).ravel(),
                "tar_nbytes": sizes,
                "duration_s": durations,
                "language": pa.array(LANGUAGES).take(shard_of % len(LANGUAGES)),
            }
        )
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    assert writer is not None
    writer.close()
