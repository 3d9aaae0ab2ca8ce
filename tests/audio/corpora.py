"""Write clips, tars and manifests, and run the audio checks on them."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from pytest_labgates.audio.codes import WHOLE_SHARD
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.verdict import decide

RATE = 16000
CODECS = {
    "wav": {"format": "WAV"},
    "flac": {"format": "FLAC"},
    "sph": {"format": "NIST"},
    "mp3": {"format": "MP3"},
    "ogg": {"format": "OGG", "subtype": "VORBIS"},
    "opus": {"format": "OGG", "subtype": "OPUS"},
    "aiff": {"format": "AIFF"},
    "au": {"format": "AU"},
    "w64": {"format": "W64"},
    "rf64": {"format": "RF64"},
}


def tone(seconds=1.0, rate=RATE, seed=0):
    time = np.arange(round(seconds * rate)) / rate
    noise = np.random.default_rng(seed).normal(0, 0.02, len(time))
    return 0.3 * np.sin(2 * np.pi * 220 * time) + noise


def encode(samples, codec="flac", rate=RATE, **options):
    soundfile.write(encoded := io.BytesIO(), samples, rate, **CODECS[codec] | options)
    return encoded.getvalue()


def clip(codec="flac", seconds=1.0, **options):
    return encode(tone(seconds), codec, **options)


def distinct(count, seconds=0.01):
    """WAVs of which no two are alike."""
    wav = clip("wav", seconds)
    return [wav[:-2] + number.to_bytes(2, "little") for number in range(count)]


def flipped(data, at, mask=0x10):
    damaged = bytearray(data)
    damaged[at] ^= mask
    return bytes(damaged)


def pack(path, members, format=tarfile.PAX_FORMAT):
    """Write a tar, of a mapping from names or of a list. Returns each member's manifest row."""
    if not isinstance(members, dict):
        members = {f"{index}.audio": data for index, data in enumerate(members)}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=format) as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    with tarfile.open(path) as archive:
        return [
            {
                "tar_path": path.name,
                "tar_offset_data": member.offset_data,
                "tar_nbytes": member.size,
            }
            for member in archive
        ]


def write_rows(lab, rows, name="manifest.parquet"):
    """Returns the settings that name the manifest."""
    (lab / name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), lab / name)
    else:
        (lab / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"manifest": name}


def corpus(lab, clips, **columns):
    """One shard of these clips. Every row has the same further `columns`."""
    return write_rows(lab, [row | columns for row in pack(lab / "shard.tar", clips)])


def reusing(lab, measurement):
    """The lab of a run whose `--lab-reuse` names the report of this scan or decode."""
    gate = "audio.scan" if hasattr(measurement.evidence, "depth") else "audio.decode"
    measurement.artifacts["sound_clips"].save(path := lab.parent / "sound_clips.parquet")
    return Lab(lab, reusable={gate: {"sound_clips": path}})


def bad_rows(measurement):
    table = measurement.artifacts["bad_rows"]
    return dict(zip(table["row"].to_pylist(), table["code"].to_pylist(), strict=True))


def findings(measurement):
    """The code, the shard or other group, and the status of each finding that stands."""
    return {
        (f.code, f.where if f.code in WHOLE_SHARD else f.group or f.where, f.status.value)
        for f in decide(measurement).standing
    }


def without_timings(measurement):
    timings = ("rows_reused", "requests", "bytes_read")
    evidence = {
        key: value for key, value in vars(measurement.evidence).items() if key not in timings
    }
    return evidence, list(measurement.findings), measurement.artifacts["bad_rows"].to_pylist()
