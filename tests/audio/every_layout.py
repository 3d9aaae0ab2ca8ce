"""The same clips in each layout. A writer returns the settings, with paths below `{at}`."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.audio.corpora import RATE, pack, write_rows

SECONDS = 0.6


def _halves(clips):
    named = [(f"u{index}.flac", data) for index, data in enumerate(clips)]
    return named[: len(named) // 2], named[len(named) // 2 :]


def _loose(folder, clips):
    (folder / "clips").mkdir()
    for index, data in enumerate(clips):
        (folder / f"clips/u{index}.flac").write_bytes(data)
    return [f"clips/u{index}.flac" for index in range(len(clips))]


def _recording(name, kind, source):
    return {
        "id": name,
        "sources": [{"type": kind, "channels": [0], "source": source}],
        "sampling_rate": RATE,
        "num_samples": round(SECONDS * RATE),
        "duration": SECONDS,
        "channel_ids": [0],
    }


def offsets(folder, clips):
    halves = enumerate(_halves(clips))
    write_rows(folder, [row for n, half in halves for row in pack(folder / f"{n}.tar", dict(half))])
    return {"manifest": "{at}manifest.parquet"}


def webdataset(folder, clips):
    for number, half in enumerate(_halves(clips)):
        members = {}
        for name, data in half:
            members |= {name: data, name.replace("flac", "json"): b'{"text": "a"}'}
        pack(folder / f"{number}.tar", members)
    return {"format": "webdataset", "shards": "{at}*.tar"}


def tarred_nemo(folder, clips):
    rows = []
    for number, half in enumerate(_halves(clips)):
        pack(folder / f"audio_{number}.tar", dict(half))
        rows += [{"audio_filepath": n, "duration": SECONDS, "shard_id": number} for n, _ in half]
    write_rows(folder, rows, "m.json")
    return {"format": "nemo", "manifest": "{at}m.json", "shards": "{at}audio_{0..1}.tar"}


def shar(folder, clips):
    for number, half in enumerate(_halves(clips)):
        members, lines = {}, []
        for name, data in half:
            recording = _recording(stem := name.removesuffix(".flac"), "shar", "")
            members |= {name: data, f"{stem}.json": json.dumps(recording).encode()}
            cut = {"id": stem, "start": 0, "duration": SECONDS, "channel": 0, "supervisions": []}
            lines.append(json.dumps(cut | {"recording": recording, "type": "MonoCut"}) + "\n")
        pack(folder / f"shar/recording.{number:06}.tar", members)
        cuts = gzip.compress("".join(lines).encode())
        (folder / f"shar/cuts.{number:06}.jsonl.gz").write_bytes(cuts)
    return {"format": "lhotse", "manifest": "{at}shar"}


def nemo(folder, clips):
    rows = [{"audio_filepath": path, "duration": SECONDS} for path in _loose(folder, clips)]
    write_rows(folder, rows, "m.json")
    return {"format": "nemo", "manifest": "{at}m.json"}


def lhotse(folder, clips):
    paths = enumerate(_loose(folder, clips))
    write_rows(folder, [_recording(f"u{n}", "file", path) for n, path in paths], "m.jsonl")
    return {"format": "lhotse", "manifest": "{at}m.jsonl"}


def files(folder, clips):
    _loose(folder, clips)
    return {"format": "files", "files": "{at}clips"}


def table(folder, clips):
    (folder / "m.csv").write_text("\n".join(["path", *_loose(folder, clips)]) + "\n")
    return {"format": "table", "manifest": "{at}m.csv"}


def kaldi(folder, clips):
    lines = [f"u{index} {path}\n" for index, path in enumerate(_loose(folder, clips))]
    (folder / "data").mkdir()
    (folder / "data/wav.scp").write_text("".join(lines))
    return {"format": "kaldi", "manifest": "{at}data", "root": "{at}."}


def fairseq(folder, clips):
    lines = [f"{path}\t{round(SECONDS * RATE)}\n" for path in _loose(folder, clips)]
    (folder / "train.tsv").write_text("".join(["/where/it/was\n", *lines]))
    return {"format": "fairseq", "manifest": "{at}train.tsv", "root": "{at}."}


def huggingface(folder, clips):
    cells = [{"bytes": data, "path": f"u{index}.flac"} for index, data in enumerate(clips)]
    pq.write_table(pa.table({"audio": cells}), folder / "train.parquet", row_group_size=3)
    return {"format": "huggingface", "manifest": "{at}train.parquet"}


TARRED = [offsets, webdataset, tarred_nemo, shar]
WRITERS = [*TARRED, nemo, lhotse, files, table, kaldi, fairseq, huggingface]


def placed(settings, at=""):
    """The settings for a corpus in the lab or, if `at` is a URL with a slash, there."""
    return {key: value.replace("{at}", at) for key, value in settings.items()}
