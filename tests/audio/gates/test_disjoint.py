import json

import pytest

from pytest_labgates import audio
from pytest_labgates.audio import hashing
from pytest_labgates.audio.pipeline import grouping
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from tests.audio.corpora import bad_rows, encode, pack, tone, write_rows
from tests.audio.layouts.made import write
from tests.audio.layouts.test_layouts import nemo

CLIPS = [encode(tone(0.2, seed=seed), "wav") for seed in range(12)]


@pytest.fixture
def disjoint(lab, pool):
    def disjoint(test, **others):
        siblings = {name: audio.Settings(**settings) for name, settings in others.items()}
        settings = audio.Settings(**{"disjoint_from": list(others)} | test)
        found = audio.check_disjoint(
            audio.open_manifest(Lab(lab, siblings=siblings), settings), pool
        )
        evidence = json.loads(schemas.to_json(found.evidence))
        assert schemas.violation("evidence/audio.disjoint", evidence) is None
        return found

    return disjoint


def tar(lab, name, members):
    pack(lab / name, {key: CLIPS[number] for key, number in members.items()})
    return {"format": "webdataset", "shards": name}


def listed(lab, name, rows):
    for number, data in enumerate(CLIPS):
        write(lab / f"{number}.wav", data)
    return write_rows(lab, rows, name) | {"format": "nemo"}


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_clip_is_found_by_content_or_name_in_any_layout(lab, disjoint, monkeypatch, on_disk):
    if on_disk:
        monkeypatch.setattr(hashing, "RUN_KEYS", 2)
        monkeypatch.setattr(grouping, "RUN_ROWS", 2)
    test = tar(lab, "test.tar", {"a.wav": 0, "b.wav": 1, "c.wav": 2, "d.wav": 3})
    train = tar(lab, "train.tar", {"e.wav": 1, "c.flac": 4, "f.wav": 5})
    rows = [{"audio": {"bytes": CLIPS[number], "path": "g.wav"}} for number in (1, 3)]
    hub = write_rows(lab, rows, "hub.parquet") | {"format": "huggingface"}
    found = disjoint(test, train=train, hub=hub)
    assert (found.status, found.sound) == ("fail", 1)
    assert found.evidence.shared == {"content": 2, "name": 1}
    assert {each.where: each.message.split(". ")[0] for each in found.findings} == {
        "test.tar:b.wav": "it has the content of train.tar:e.wav in train",
        "test.tar:c.wav": "it has the name of train.tar:c.flac in train",
        "test.tar:d.wav": "it has the content of hub.parquet row 1 in hub",
    }


def test_numbers_that_start_again_in_each_split_are_no_names(lab, disjoint):
    test = tar(lab, "test.tar", {f"{number}.wav": number for number in range(3)})
    train = tar(lab, "train.tar", {f"{number}.wav": number + 3 for number in range(9)})
    found = disjoint(test, train=train)
    assert (found.status, found.evidence.compared_with) == ("pass", {"train": 9})


def test_segments_of_one_recording_are_shared_only_if_they_overlap(lab, disjoint):
    train = listed(lab, "train.json", [nemo("0.wav", 0.1, offset=0), nemo("1.wav", 0.2)])
    rows = [nemo("0.wav", 0.1, offset=start) for start in (0.1, 0.05)]
    rows += [nemo("0.wav", 0.2), nemo("1.wav", 0.05, offset=0.1), nemo("2.wav", 0.2)]
    found = disjoint(listed(lab, "test.json", rows), train=train)
    assert bad_rows(found) == dict.fromkeys([1, 2, 3], "shared_clip")


def test_speakers_are_compared_only_if_asked(lab, disjoint):
    train = listed(lab, "train.json", [nemo(f"{n}.wav", 0.2, speaker_id=7) for n in (0, 1)])
    test = listed(lab, "test.json", [nemo(f"{n}.wav", 0.2, speaker=str(n)) for n in (6, 7)])
    assert disjoint(test, train=train)
    strict = test | {"disjoint_speakers": True}
    assert bad_rows(disjoint(strict, train=train)) == {1: "shared_speaker"}
    with pytest.raises(InputError, match="names no speakers"):
        disjoint(strict, train=tar(lab, "train.tar", {"a.wav": 0}))


def test_a_shard_that_cannot_be_read_proves_nothing(lab, disjoint):
    test, train = tar(lab, "test.tar", {"a.wav": 0}), tar(lab, "0.tar", {"b.wav": 1})
    found = disjoint(test, train=train | {"shards": "{0..1}.tar"})
    assert (found.status, "1.tar cannot be read" in found.findings[0].message) == (
        "inconclusive",
        True,
    )


def test_a_training_set_with_no_clip_proves_nothing(lab, disjoint):
    train = listed(lab, "train.json", [nemo("gone.wav")])
    assert disjoint(tar(lab, "test.tar", {"a.wav": 0}), train=train).status == "inconclusive"


def test_the_other_subject_must_exist(lab, disjoint):
    test = tar(lab, "test.tar", {"a.wav": 0}) | {"disjoint_from": ["trian"]}
    with pytest.raises(InputError, match=r"trian: is no audio subject.* one of: train"):
        disjoint(test, train=test)
    with pytest.raises(ValueError, match="needs `disjoint_from`"):
        audio.Settings(manifest="a", disjoint_speakers=True)
