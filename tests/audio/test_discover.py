import os

import pytest

from pytest_labgates.audio import discover
from pytest_labgates.core.discovery import Found, Remark
from pytest_labgates.core.lab import Lab
from tests.audio.corpora import clip, encode, pack, tone, write_rows
from tests.audio.layouts.test_layouts import STORED, cut, nemo, recording

WAV = clip("wav")


def answers(lab):
    listing = {
        os.path.relpath(folder, lab).removeprefix("."): sorted(names)
        for folder, _, names in os.walk(lab)
    }
    return list(discover(Lab(lab), listing))


def found_in(lab):
    return {found.name: found for found in answers(lab) if isinstance(found, Found)}


def remarks_on(lab):
    return [remark.text for remark in answers(lab) if isinstance(remark, Remark)]


def test_each_layout_is_found_once_and_passes(lab, check):
    rows = pack(lab / "shards/0.tar", {"a.flac": encode(tone(1, 8000), rate=8000)})
    write_rows(lab, [rows[0] | {"tar_path": "../shards/0.tar"}], "lists/phone_manifest.parquet")
    pack(lab / "nemo/audio_0.tar", {"a.wav": WAV})
    for name in ("tarred_audio_manifest.json", "sharded_manifests/manifest_0.json"):
        write_rows(lab, [nemo("a.wav", shard_id=0)], f"nemo/{name}")
    (lab / "a.wav").write_bytes(WAV)
    write_rows(lab, [nemo("a.wav")], "dev.json")
    write_rows(lab, [recording("../a.wav")], "ami/recordings.jsonl")
    for shard in range(2):
        write_rows(lab, [cut("a", "", type="shar")], f"shar/cuts.00000{shard}.jsonl")
        pack(lab / f"shar/recording.00000{shard}.tar", {"a.wav": WAV, "a.json": STORED})
        pack(lab / f"web/{shard}.tar", {"a.json": b"{}", "a.wav": WAV})
    found = found_in(lab)
    assert {name: next(iter(subject.settings.values())) for name, subject in found.items()} == {
        "phone": "lists/phone_manifest.parquet",
        "nemo": "nemo/tarred_audio_manifest.json",
        "dev": "dev.json",
        "ami": "ami/recordings.jsonl",
        "shar": "shar/cuts.{000000..000001}.jsonl",
        "web": "web/{0..1}.tar",
    }
    assert found["phone"].settings["sample_rate"] == 8000
    for subject in found.values():
        assert set(subject.guesses) == {"sample_rate", "channels"}
        assert check("decode", **subject.settings).status == "pass"


def test_moved_shards_are_a_marked_guess(lab):
    rows = pack(lab / "0.tar", [WAV])
    write_rows(lab, [rows[0] | {"tar_path": "/gone/0.tar"}], "train.parquet")
    train = found_in(lab)["train"]
    assert (train.settings["shards"], "shards" in train.guesses) == ("*.tar", True)


def test_a_tarred_manifest_with_no_tars_is_incomplete(lab):
    write_rows(lab, [nemo("a.wav", shard_id=0)], "train.json")
    assert "Set `shards`" in found_in(lab)["train"].lacks


@pytest.mark.parametrize(("most", "scan"), [(3, None), (2, "none")])
@pytest.mark.parametrize("name", ["train.parquet", "train.jsonl"])
def test_a_long_manifest_is_not_scanned(lab, monkeypatch, name, most, scan):
    monkeypatch.setitem(discover.__globals__, "MAX_SCANNED_ROWS", most)
    write_rows(lab, pack(lab / "0.tar", [WAV] * 3), name)
    assert found_in(lab)["train"].settings.get("scan") == scan


def test_junk_is_passed_over(lab):
    pack(lab / "images/0.tar", {"a.jpg": b"x"})
    for name in ("train.parquet", "test.csv", "manifest.json", "cuts.jsonl.gz", "audio.tar"):
        (lab / name).write_bytes(b"\xff\xfe\0junk")
    write_rows(lab, [{"text": "hello"}], "valid.jsonl")
    assert found_in(lab) == {}
