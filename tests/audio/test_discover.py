import contextlib
import gzip
import json
import os

import pytest

from pytest_labgates.audio import discover
from pytest_labgates.core.discovery import Found, Remark
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from tests.audio.corpora import bad_rows, clip, encode, pack, tone, write_rows
from tests.audio.layouts import made
from tests.audio.layouts.test_layouts import STORED, cut, nemo, recording

WAV = clip("wav")


def answers(lab):
    listing = {
        os.path.relpath(folder, lab).removeprefix("."): sorted(names)
        for folder, _, names in sorted(os.walk(lab))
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
        write_rows(lab, [cut(f"a{shard}", "", type="shar")], f"shar/cuts.00000{shard}.jsonl")
        pack(
            lab / f"shar/recording.00000{shard}.tar",
            {f"a{shard}.wav": WAV, f"a{shard}.json": STORED},
        )
        pack(lab / f"web/{shard}.tar", {"a.json": b"%d" % shard, "a.wav": WAV})
    found = found_in(lab)
    assert {name: next(iter(subject.settings.values())) for name, subject in found.items()} == {
        "phone": "lists/phone_manifest.parquet",
        "nemo": "nemo/tarred_audio_manifest.json",
        "dev": "dev.json",
        "ami": "ami/recordings.jsonl",
        "shar": ["shar/cuts.{000000..000001}.jsonl", "shar/cuts.*.jsonl"],
        "web": ["web/{0..1}.tar", "web/*.tar"],
    }
    assert found["phone"].settings["sample_rate"] == 8000
    for name, subject in found.items():
        assert set(subject.guesses) == ({"sample_rate", "channels"} if name == "phone" else set())
        assert check("decode", **subject.settings).status == "pass"


def test_moved_shards_are_a_marked_guess(lab):
    rows = pack(lab / "0.tar", [WAV])
    write_rows(lab, [rows[0] | {"tar_path": "/gone/0.tar"}], "train.parquet")
    train = found_in(lab)["train"]
    assert (train.settings["shards"], "shards" in train.guesses) == ("*.tar", True)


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
def test_every_layout_is_one_subject_that_owns_all_the_audio(check, lab, make):
    written = make(lab, broken=True)
    (subject,) = answers(lab)
    assert subject.settings.get("format", "offsets") == written["format"]
    assert subject.settings["expect"] == {"min_rows": 4}
    assert bad_rows(check("decode", **subject.settings)) == {2: "corrupt"}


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
        pack(lab / f"train/s-{number:06}.tar", {f"{number}.wav": WAV})
    assert checker.faults(lab, found_in(lab)["train"].settings) == {
        "train/s-000002.tar": "missing_shard"
    }


@pytest.mark.parametrize(
    ("rates", "guess"),
    [
        ([8000, *[16000] * 5], None),
        ([8000, 8000, *[16000] * 28], None),
        ([*[32000] * 70, *[48000] * 70], [32000, 48000]),
    ],
)
def test_the_rate_is_guessed_from_clips_all_over_the_corpus(lab, rates, guess):
    for number, rate in enumerate(rates):
        pack(
            lab / f"{number // 10:02}-{number % 10}.tar", {"a.wav": encode(tone(0.01), "wav", rate)}
        )
    assert found_in(lab)["audio"].settings.get("sample_rate") == guess


def test_audio_that_no_subject_names_is_counted_or_is_a_subject(lab):
    made.common_voice(lab)
    made.offsets(lab)
    for name in ("cv/clips/x.wav", "cv/clips/y.wav", "cv/z.wav", "noise/rain/1.wav"):
        made.write(lab / name, WAV)
    pack(lab / "t/old.tar", {"a.wav": WAV})
    pack(lab / "t/music-000.tar", {"a.wav": WAV})
    assert found_in(lab).keys() == {"validated", "train", "noise", "t"}
    assert sorted(remarks_on(lab)) == [
        "not checked: 1 tar belongs to no subject: 1 in t",
        "not checked: 3 audio files belong to no subject: 2 in cv/clips, 1 in cv",
    ]


def test_what_is_written_down_follows_the_corpus_and_notices_a_loss(checker, lab):
    made.webdataset(lab)
    (subject,) = answers(lab)
    pack(lab / "tars/2.tar", {"new.wav": made.HTML, "new.txt": b"new"})
    assert checker.faults(lab, subject.settings) == {"tars/2.tar:new.wav": "corrupt"}
    for name in ("1.tar", "2.tar"):
        (lab / "tars" / name).unlink()
    assert checker.faults(lab, subject.settings) == {"tars/1.tar": "missing_shard"}


DAMAGES = {
    "empty": lambda data: b"",
    "an error page": lambda data: made.HTML,
    "cut": lambda data: data[: data.find(b"u1") + 1 or len(data) // 2],
    "latin-1": lambda data: data[:-3] + b"\xe9" + data[-2:],
    "utf-16": lambda data: data.decode("latin-1").encode("utf-16"),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(
    "make",
    [
        *(made.common_voice, made.audiofolder, made.parquet_paths, made.fairseq, made.offsets),
        *(made.plain_nemo, made.tarred_nemo, made.lhotse, made.ljspeech, made.vits, made.wenet),
        made.speechbrain,
    ],
)
def test_a_damaged_manifest_never_yields_to_the_bare_folder(check, lab, make, damage):
    path = lab / (name := make(lab)["manifest"])
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    (subject,) = (each for each in found_in(lab).values() if each.settings.get("manifest") == name)
    with contextlib.suppress(InputError):
        assert subject.lacks or not check("manifest", **subject.settings)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.csv", "path\nclips/u0.flac\n"),
        ("list.csv", "path,text\nclips/u0.flac,hi\n"),
        ("clips/metadata.csv", "file_name,text\nu0,hi\n"),
    ],
)
def test_a_table_whose_every_clip_is_lost_is_a_subject(checker, lab, name, text):
    made.write(lab / "clips/u0.wav", WAV)
    made.write(lab / name, text)
    (subject,) = (each for each in found_in(lab).values() if "manifest" in each.settings)
    assert checker.faults(lab, subject.settings) == {f"{name}:2": "missing_clip"}


def test_other_files_beside_a_corpus_are_no_subjects(lab):
    made.write(lab / "clips/u0.wav", WAV)
    others = {"train_log.csv": "", "test.json": '{\n "wer": 1\n}', "dev.csv": "a|b\nc|d\n"}
    for name, text in {**others, **{f"runs/r{n}x.json": "{}" for n in range(210)}}.items():
        made.write(lab / name, text)
    pack(lab / "old.tar", {"README": b"", "clips/u0.wav": WAV})
    (lab / "old.tar").rename(lab / "train-clean-100.tar.gz")
    assert list(found_in(lab)) == ["clips"]


def test_lost_recordings_and_a_lost_wav_scp_are_subjects(lab):
    made.kaldi(lab)
    (lab / "s5/data/train/wav.scp").unlink()
    write_rows(lab, [{"id": "a"}], "m/talk_supervisions_dev.jsonl")
    named = {each.settings.get("manifest") for each in found_in(lab).values()}
    assert named == {None, "s5/data/train/wav.scp", "m/talk_recordings_dev.jsonl"}


def test_test_and_dev_are_held_apart_from_the_train_beside_them(lab):
    for split in ("train-clean-100", "train-other-500", "dev-clean"):
        made.write(lab / f"Libri/{split}/84/1.wav", WAV)
    made.write(lab / "wav/a.wav", WAV)
    for name in ("a/train", "a/test", "a/train_dev", "b/test"):
        write_rows(lab, [nemo("../wav/a.wav")], f"{name}.json")
    for name in ("train", "val"):
        pack(lab / f"tars/{name}-000.tar", {"a.wav": WAV})
    found = {name: each.settings.get("disjoint_from") for name, each in found_in(lab).items()}
    assert {name: others for name, others in found.items() if others} == {
        "test": ["train"],
        "val": ["train-2"],
        "dev-clean": ["train-clean-100", "train-other-500"],
    }


def test_splits_may_have_folders_and_layouts_of_their_own(lab):
    for name in ("train", "test"):
        pack(lab / f"a/{name}/{name}-000.tar", {"a.wav": WAV})
    made.write(lab / "wav/a.wav", WAV)
    for name in ("a/heldout", "dev/trainset", "dev/testset"):
        write_rows(lab, [nemo("../wav/a.wav")], f"{name}.json")
    found = {name: each.settings.get("disjoint_from") for name, each in found_in(lab).items()}
    assert {name: others for name, others in found.items() if others} == {
        "test": ["train"],
        "heldout": ["train"],
        "testset": ["trainset"],
    }


@pytest.mark.parametrize("make", [made.files, made.webdataset, made.kaldi, made.tarred_nemo])
def test_names_are_taken_literally(checker, lab, make):
    make(lab / "{1..3}*_OP_")
    (subject,) = answers(lab)
    assert all(checker.everything(lab, subject.settings))


def test_the_decoder_is_the_one_that_the_clips_need(lab):
    made.write(lab / "a/1.wav", WAV)
    made.write(lab / "b/1.m4a", made.HTML)
    assert [each.settings.get("decoder") for each in found_in(lab).values()] == [None, "ffmpeg"]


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


@pytest.mark.parametrize(
    ("name", "text"),
    [("train.CSV", "path\n1.wav\n"), ("train.csv", "path\r1.wav\r"), ("train.tsv", "1.wav\thi\n")],
)
def test_a_table_is_found_however_it_was_saved(lab, name, text):
    made.write(lab / "1.wav", WAV)
    made.write(lab / name, text)
    made.write(lab / "test.csv", "path,text\n")
    found = found_in(lab)
    assert found["train"].settings["format"] == "table"
    assert "columns" not in found["train"].settings
    assert "test.csv has no rows" in found["test"].lacks


def test_a_table_in_meta_names_the_clips_of_one_folder_beside_it(checker, lab):
    for name in ("esc/audio/1", "urban/audio/fold1/3", "urban/audio/fold2/4"):
        made.write(lab / f"{name}.wav", WAV)
    made.write(lab / "esc/meta/esc50.csv", "filename,target\n1.wav,0\n2.wav,1\n")
    made.write(lab / "urban/metadata/sounds.csv", "filename,fold\n3.wav,1\n4.wav,2\n")
    found = found_in(lab)
    assert found.keys() == {"esc50", "urban"}
    assert checker.faults(lab, found["esc50"].settings) == {"esc/meta/esc50.csv:3": "missing_clip"}


def test_a_manifest_takes_the_clips_near_it_before_their_namesakes(lab):
    for name in ("de/1", "de/2", "en/audio/train/1"):
        made.write(lab / f"{name}.wav", WAV)
    made.write(lab / "en/train.csv", "path\n1.wav\n2.wav\n")
    assert found_in(lab)["train"].settings["root"] == "en/audio/train"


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
