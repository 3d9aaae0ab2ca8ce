import gzip
import json
import os

import pytest

from pytest_labgates.audio import discover
from pytest_labgates.core.discovery import Found, Remark
from pytest_labgates.core.lab import Lab
from tests.audio.corpora import clip, encode, pack, tone, write_rows
from tests.audio.layouts import made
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


@pytest.mark.parametrize("make", made.PLACES)
def test_every_layout_is_one_subject_that_owns_all_the_audio(checker, lab, make):
    written = make(lab, broken=True)
    (subject,) = answers(lab)
    assert subject.settings.get("format", "offsets") == written["format"]
    assert "Read from 3 clips" in subject.guesses["sample_rate"]
    assert checker.faults(lab, subject.settings) == {made.PLACES[make]: "corrupt"}


@pytest.mark.parametrize(
    ("make", "lost"),
    [
        (made.huggingface, ["data/train-00001-of-00002.parquet"]),
        (made.shar, ["shar/cuts.000001.jsonl"]),
        (made.shar, ["shar/recording.000000.tar"]),
        (made.tarred_nemo, ["t/audio_1.tar"]),
    ],
)
def test_a_lost_shard_is_missing(checker, lab, make, lost):
    make(lab)
    for name in lost:
        (lab / name).unlink()
    (subject,) = found_in(lab).values()
    assert set(checker.faults(lab, subject.settings).values()) == {"missing_shard"}


def test_a_hole_among_tars_is_missing(checker, lab):
    for number in (0, 1, 3):
        pack(lab / f"train/s-{number:06}.tar", {"a.wav": WAV})
    assert checker.faults(lab, found_in(lab)["train"].settings) == {
        "train/s-000002.tar": "missing_shard"
    }


@pytest.mark.parametrize(
    ("rates", "guess"),
    [
        ([8000, *[16000] * 5], 16000),
        ([8000, 8000, *[16000] * 28], 16000),
        ([*[32000] * 70, *[48000] * 70], [32000, 48000]),
    ],
)
def test_the_rate_is_guessed_from_clips_all_over_the_corpus(lab, rates, guess):
    for number, rate in enumerate(rates):
        pack(
            lab / f"{number // 10:02}-{number % 10}.tar", {"a.wav": encode(tone(0.01), "wav", rate)}
        )
    assert found_in(lab)["audio"].settings["sample_rate"] == guess


def test_audio_that_no_subject_names_is_counted_or_is_a_subject(lab):
    made.common_voice(lab)
    made.offsets(lab)
    for name in ("cv/clips/x.wav", "cv/clips/y.wav", "cv/z.wav", "noise/rain/1.wav"):
        made.write(lab / name, WAV)
    pack(lab / "t/old.tar", {"a.wav": WAV})
    assert found_in(lab).keys() == {"validated", "train", "noise"}
    assert sorted(remarks_on(lab)) == [
        "not checked: 1 tar belongs to no subject: 1 in t",
        "not checked: 3 audio files belong to no subject: 2 in cv/clips, 1 in cv",
    ]


def test_corpora_in_a_form_that_is_not_read_are_named(lab):
    for name in ("t/0.tar.gz", "t/1.tar.gz", "a/v2.tar.gz", "d/state.json", "d/dataset_info.json"):
        made.write(lab / name, "{}")
    compressed, saved = remarks_on(lab)
    assert "compressed shards in t. " in compressed
    assert "`save_to_disk` wrote in d. " in saved


def test_sidecars_do_not_use_up_the_search_for_manifests(lab):
    for number in range(210):
        made.write(lab / f"audio/u{number}.wav", WAV)
        made.write(lab / f"audio/u{number}.json", "{}")
    made.write(lab / "list.csv", "path\naudio/u0.wav\n")
    assert found_in(lab)["list"].settings["format"] == "table"


def test_many_folders_of_clips_are_one_corpus(lab):
    for word in range(9):
        made.write(lab / f"word{word}/1.wav", WAV)
    assert found_in(lab)["audio"].settings["files"] == "."


def test_a_column_of_any_name_may_hold_the_paths(lab):
    made.write(lab / "sounds/1.wav", WAV)
    made.write(lab / "labels.csv", "label,slice\ndog,1.wav\n")
    made.write(lab / "scores.csv", "file,wer\nelsewhere.wav,0.1\n")
    (subject,) = answers(lab)
    assert (subject.settings["columns"], subject.settings["root"]) == ({"path": "slice"}, "sounds")


def test_images_and_kaldis_own_copies_are_no_subjects(lab):
    made.kaldi(lab)
    made.write(lab / "s5/data/train/split2/1/wav.scp", "u0 wav/u0.wav\n")
    write_rows(lab, [{"image": {"bytes": b"\x89PNG", "path": "a.png"}}], "test.parquet")
    assert list(found_in(lab)) == ["train"]


def test_a_cut_manifest_is_run_so_that_it_goes_red(lab):
    made.write(lab / "a.wav", WAV)
    rows = "".join(json.dumps(recording("a.wav", id=str(n * 7919))) + "\n" for n in range(3000))
    made.write(lab / "recordings.jsonl.gz", gzip.compress(rows.encode())[:-99])
    assert found_in(lab)["recordings"].lacks == ""


@pytest.mark.parametrize(
    ("make", "name"),
    [(made.huggingface, "de/test-00000-of-00001.parquet"), (made.webdataset, "test/0.tar")],
)
def test_a_split_that_is_too_damaged_to_recognise_does_not_vanish(checker, lab, make, name):
    made.write(lab / name, made.HTML * 3)
    assert found_in(lab) == {}
    make(lab)
    assert checker.faults(lab, found_in(lab)["test"].settings) == {name: "corrupt_shard"}


def test_embedded_audio_is_found_though_its_first_rows_are_damaged(checker, lab):
    write_rows(lab, [{"audio": {"bytes": WAV}}], "train.parquet")
    data = (lab / "train.parquet").read_bytes()
    made.write(lab / "train.parquet", data[:4] + b"\xff" * 8 + data[12:])
    assert set(checker.faults(lab, found_in(lab)["train"].settings).values()) == {"corrupt_shard"}


def test_audio_is_found_behind_a_large_member_and_under_a_long_name(lab):
    pack(lab / "web/0.tar", {f"{'a' * 120}.npy": bytes(2**20), f"{'a' * 120}.wav": WAV})
    assert list(found_in(lab)) == ["web"]


def test_cuts_are_found_however_many_supervisions_the_first_has(lab):
    made.write(lab / "a.wav", WAV)
    entry = cut("a", "a.wav")
    write_rows(lab, [entry | {"supervisions": entry["supervisions"] * 2000}], "cuts.jsonl")
    assert found_in(lab)["cuts"].settings["format"] == "lhotse"
