"""Demo: synthetic vowels as an offsets manifest, as a WebDataset, and as a NeMo test set."""

from __future__ import annotations

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from pytest_labgates.demo.section import Section

RATE = 16000
LANGUAGES = ("en", "hi", "sw")
CLIPS_PER_SHARD = 12


def build(folder: Path, broken: bool) -> Section:
    (speech := folder / "speech").mkdir()
    random, rows = np.random.default_rng(0), []
    for number, language in enumerate(LANGUAGES):
        durations = random.integers(500, 1500, CLIPS_PER_SHARD) / 1000
        members = {
            f"{language}-{index:03}.flac": _vowel(random, seconds, "FLAC")
            for index, seconds in enumerate(durations)
        }
        if broken and language == "hi":
            members["hi-004.flac"] = members["hi-004.flac"][:3000]
        shard = speech / f"train-{number:03}.tar"
        rows += [
            {
                "tar_path": shard.name,
                "tar_offset_data": member.offset_data,
                "tar_nbytes": member.size,
                "duration_s": seconds,
                "language": language,
            }
            for member, seconds in zip(_pack(shard, members), durations, strict=True)
        ]
    pq.write_table(pa.Table.from_pylist(rows + rows[:1] * broken), speech / "train.parquet")
    for number in range(2):
        members = {}
        for key in (f"{number}{index:03}" for index in range(6)):
            members[f"{key}.wav"] = _vowel(random, 0.5, "WAV")
            members[f"{key}.txt"] = b"" if broken and key == "1002" else b"a hum"
        _pack(speech / f"noise-{number:03}.tar", members)
    _write_test_set(folder / "held-out", random, members["1005.wav"] if broken else None)
    planted = {
        "audio.manifest[speech]": "duplicate",
        "audio.scan[speech]": "truncated",
        "audio.decode[speech]": "truncated",
        "audio.labels[noise]": "missing_label",
        "audio.disjoint[held-out]": "shared_clip",
    }
    return Section(
        {
            "speech": {"manifest": "speech/train.parquet", "scan": "checksums"},
            "noise": {"shards": "speech/noise-{000..001}.tar", "format": "webdataset"},
            "held-out": {
                "manifest": "held-out/manifest.json",
                "format": "nemo",
                "scan": "none",
                "disjoint_from": ["noise"],
            },
        },
        planted=planted if broken else {},
    )


def _write_test_set(folder: Path, random: np.random.Generator, leaked: bytes | None) -> None:
    folder.mkdir()
    with (folder / "manifest.json").open("w") as manifest:
        for index in range(3):
            name, clip = f"{index}.wav", _vowel(random, 0.5, "WAV")
            (folder / name).write_bytes(leaked if leaked and index == 1 else clip)
            print(json.dumps({"audio_filepath": name, "duration": 0.5}), file=manifest)


def _vowel(random: np.random.Generator, seconds: float, codec: str) -> bytes:
    time = np.arange(round(seconds * RATE)) / RATE
    harmonics = np.arange(1, 6)[:, None]
    voice = (np.sin(2 * np.pi * random.uniform(100, 240) * harmonics * time) / harmonics).sum(0)
    samples = 0.2 * voice * np.hanning(len(time)) + random.normal(0, 0.002, len(time))
    soundfile.write(encoded := io.BytesIO(), samples, RATE, format=codec)
    return encoded.getvalue()


def _pack(path: Path, members: dict[str, bytes]) -> list[tarfile.TarInfo]:
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    with tarfile.open(path) as archive:
        return archive.getmembers()
