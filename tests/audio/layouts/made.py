"""Small corpora of each layout, written by hand. Clip 2 of the four may be a failed download."""

import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.audio.corpora import clip, pack, write_rows
from tests.audio.layouts.test_layouts import STORED, cut, nemo

WAV = clip("wav")
HTML = b"<html>" * 40
IDS = ["u0", "u1", "u2", "u3"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def array(save=np.save):
    save(stream := io.BytesIO(), np.ones((20, 8), np.float32))
    return stream.getvalue()


def lines(texts):
    return "".join(f"{text}\n" for text in texts)


def _clips(broken):
    return {f"{name}.wav": HTML if broken and name == "u2" else WAV for name in IDS}


def _loose(folder, broken):
    for name, data in _clips(broken).items():
        write(folder / name, data)


def _halves(broken):
    clips = list(_clips(broken).items())
    return enumerate((clips[:2], clips[2:]))


def files(lab, broken=False):
    _loose(lab / "Libri/84/121", broken)
    write(lab / "Libri/84/121/84-121.trans.txt", lines(f"{name} HELLO" for name in IDS))
    return {"format": "files", "files": "Libri"}


def common_voice(lab, broken=False):
    _loose(lab / "cv/clips", broken)
    rows = [f'x\t{name}.wav\t"Hello, he said.\ten' for name in IDS]
    write(lab / "cv/validated.tsv", lines(["client_id\tpath\tsentence\tlocale", *rows]))
    return {"format": "table", "manifest": "cv/validated.tsv"}


def audiofolder(lab, broken=False):
    _loose(lab / "folder/data", broken)
    rows = [[f"data/{name}.wav", f'{name}, "said"\nin two lines'] for name in IDS]
    csv.writer(text := io.StringIO()).writerows([["file_name", "text"], *rows])
    write(lab / "folder/metadata.csv", text.getvalue())
    return {"format": "table", "manifest": "folder/metadata.csv"}


def parquet_paths(lab, broken=False):
    _loose(lab / "wav", broken)
    rows = [{"audio": {"bytes": None, "path": f"../wav/{name}.wav"}, "n": 1} for name in IDS]
    return write_rows(lab, rows, "lists/train.parquet") | {"format": "table"}


def huggingface(lab, broken=False):
    for number, half in _halves(broken):
        rows = [{"audio": {"bytes": data, "path": name}, "text": name} for name, data in half]
        write(path := lab / f"data/train-0000{number}-of-00002.parquet", b"")
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=1)
    return {"format": "huggingface", "manifest": "data"}


def kaldi(lab, broken=False):
    _loose(lab / "s5/wav", broken)
    tables = {
        "wav.scp": [f"{name} wav/{name}.wav" for name in IDS],
        "segments": [f"{name}-1 {name} 0.10 0.90" for name in IDS],
        "text": [f"{name}-1 hello there" for name in IDS],
        "utt2spk": [f"{name}-1 s-{name}" for name in IDS],
        "spk2utt": [f"s-{name} {name}-1" for name in IDS],
        "utt2dur": [f"{name}-1 0.8" for name in IDS],
    }
    for name, rows in tables.items():
        write(lab / "s5/data/train" / name, lines(rows))
    return {"format": "kaldi", "manifest": "s5/data/train"}


def fairseq(lab, broken=False):
    _loose(lab / "wav", broken)
    write(lab / "lists/train.tsv", lines(["wav", *(f"{name}.wav\t16000" for name in IDS)]))
    write(lab / "lists/train.wrd", lines(IDS))
    write(lab / "lists/dict.wrd.txt", "u0 1\n")
    return {"format": "fairseq", "manifest": "lists/train.tsv"}


def offsets(lab, broken=False):
    rows = [row | {"speaker": "é"} for row in pack(lab / "t/0.tar", _clips(broken))]
    return write_rows(lab, rows, "t/train.parquet") | {"format": "offsets"}


def plain_nemo(lab, broken=False):
    _loose(lab / "wav", broken)
    rows = [nemo(f"wav/{name}.wav") for name in IDS]
    return write_rows(lab, rows, "lists/train.json") | {"format": "nemo"}


def tarred_nemo(lab, broken=False):
    rows = []
    for number, half in _halves(broken):
        pack(lab / f"t/audio_{number}.tar", dict(half))
        rows += [nemo(name, shard_id=number) for name, _ in half]
    settings = write_rows(lab, rows, "t/tarred_audio_manifest.json")
    return settings | {"format": "nemo", "shards": "t/audio_{0..1}.tar"}


def lhotse(lab, broken=False):
    _loose(lab / "download", broken)
    write(lab / "data/cuts.json", json.dumps([cut(name, f"download/{name}.wav") for name in IDS]))
    return {"format": "lhotse", "manifest": "data/cuts.json"}


def shar(lab, broken=False):
    for number, half in _halves(broken):
        pairs = ([(name, data), (name.replace("wav", "json"), STORED)] for name, data in half)
        pack(lab / f"shar/recording.{number:06}.tar", dict(each for pair in pairs for each in pair))
        cuts = [cut(name[:2], "", type="shar") for name, _ in half]
        write_rows(lab, cuts, f"shar/cuts.{number:06}.jsonl")
    return {"format": "lhotse", "manifest": "shar"}


def webdataset(lab, broken=False):
    for number, half in _halves(broken):
        pairs = ([(name, data), (f"{name[:2]}.txt", name.encode())] for name, data in half)
        pack(lab / f"tars/{number}.tar", dict(each for pair in pairs for each in pair))
    return {"format": "webdataset", "shards": "tars/{0..1}.tar"}


def packed(lab, broken=False):
    webdataset(lab, broken)
    for path in sorted(lab.glob("tars/*.tar")):
        write(path.with_suffix(".tar.gz"), gzip.compress(path.read_bytes()))
        path.unlink()
    return {"format": "webdataset", "shards": "tars/{0..1}.tar.gz"}


def saved(lab, broken=False):
    files = [{"filename": f"data-0000{number}-of-00002.arrow"} for number in range(2)]
    write(lab / "saved/state.json", json.dumps({"_data_files": files}))
    write(lab / "saved/dataset_info.json", "{}")
    for number, half in _halves(broken):
        rows = [{"audio": {"bytes": data, "path": name}, "text": name} for name, data in half]
        table = pa.Table.from_pylist(rows)
        with pa.ipc.new_stream(lab / "saved" / files[number]["filename"], table.schema) as writer:
            writer.write_table(table, max_chunksize=1)
    return {"format": "huggingface", "manifest": "saved"}


def ljspeech(lab, broken=False):
    _loose(lab / "LJ/wavs", broken)
    write(lab / "LJ/metadata.csv", lines(f'{name}|Hello, "Dr. {name}|hello doctor' for name in IDS))
    return {"format": "ljspeech", "manifest": "LJ/metadata.csv"}


def vits(lab, broken=False):
    _loose(lab / "DUMMY1", broken)
    write(lab / "filelists/vctk_train.txt", lines(f"DUMMY1/{n}.wav|7|hello {n}" for n in IDS))
    return {"format": "ljspeech", "manifest": "filelists/vctk_train.txt"}


def wenet(lab, broken=False):
    _loose(lab / "wav", broken)
    rows = [{"key": name, "wav": f"wav/{name}.wav", "txt": "你好"} for name in IDS]
    return write_rows(lab, rows, "data/train/data.list") | {"format": "wenet"}


def wenet_shards(lab, broken=False):
    for number, half in _halves(broken):
        pairs = ([(f"a.{name[:2]}.txt", b"hi"), (f"a.{name}", data)] for name, data in half)
        pack(lab / f"shards/shards_{number:09}.tar", dict(each for pair in pairs for each in pair))
    write(lab / "train/data.list", lines(f"shards/shards_{number:09}.tar" for number in range(2)))
    return {"format": "webdataset", "shards": "train/data.list"}


def speechbrain(lab, broken=False):
    _loose(lab / "corpus/wav", broken)
    rows = [f"{name},1.0,$data_root/wav/{name}.wav,s1,HELLO" for name in IDS]
    write(lab / "save/train.csv", lines(["ID,duration,wav,spk_id,wrd", *rows]))
    return {"format": "speechbrain", "manifest": "save/train.csv", "root": "corpus"}


PLACES = {
    packed: "tars/1.tar.gz:u2.wav",
    saved: "saved/data-00001-of-00002.arrow:0",
    ljspeech: "LJ/metadata.csv:3",
    vits: "filelists/vctk_train.txt:3",
    wenet: "data/train/data.list:3",
    wenet_shards: "shards/shards_000000001.tar:a.u2.wav",
    speechbrain: "save/train.csv:4",
    files: "Libri/84/121/u2.wav",
    common_voice: "cv/validated.tsv:4",
    audiofolder: "folder/metadata.csv:6",
    parquet_paths: "lists/train.parquet:2",
    huggingface: "data/train-00001-of-00002.parquet:0",
    kaldi: "s5/data/train/segments:3",
    fairseq: "lists/train.tsv:4",
    offsets: "t/train.parquet:2",
    plain_nemo: "lists/train.json:3",
    tarred_nemo: "t/tarred_audio_manifest.json:3",
    lhotse: "data/cuts.json:3",
    shar: "shar/cuts.000001.jsonl:1",
    webdataset: "tars/1.tar:u2.wav",
}
"""Every corpus, and where its bad clip is said to be."""
