"""NeMo, Lhotse and WebDataset corpora, laid out as their own tools write them."""

import gzip
import json
import os

import pytest

from pytest_labgates import audio
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from tests.audio.corpora import bad_rows, clip, findings, pack, write_rows

WAV, FLAC = clip("wav"), clip("flac")
GATES = ("manifest", "headers", "decode")


def nemo(path, duration=1.0, **more):
    return {"audio_filepath": path, "duration": duration, "text": "", **more}


def recording(source, type="file", **more):
    sources = [{"type": type, "channels": [0], "source": source}]
    facts = {"sampling_rate": 16000, "num_samples": 16000, "duration": 1.0}
    return {"id": source, "sources": sources, **facts, **more}


def cut(id, source, start=0.0, duration=1.0, **more):
    spoken = [
        {"id": id, "recording_id": source, "start": 0, "duration": duration, "language": "Hindi"}
    ]
    times = {"start": start, "duration": duration, "channel": 0, "supervisions": spoken}
    return {"id": id, **times, "recording": recording(source, **more), "type": "MonoCut"}


STORED = json.dumps(recording("", type="shar")).encode()
"""The metadata of a member of a Shar."""


def faster(factor):
    return {"name": "Speed", "kwargs": {"factor": factor}}


def column(lab, settings, name):
    manifest = audio.open_manifest(Lab(lab), audio.Settings(**settings))
    return [value for batch in manifest.batches([name]) for value in batch[name].to_pylist()]


def test_plain_nemo_has_files_segments_and_skipped_rows(lab, check):
    (lab / "wavs").mkdir()
    for name, data in {"a.wav": WAV, "b.wav": WAV, "c.wav": WAV, "cut.wav": WAV[:-9]}.items():
        (lab / "wavs" / name).write_bytes(data)
    rows = [
        nemo("wavs/a.wav", lang="de", _skipme=0),
        nemo("wavs/gone.wav", _skipme="low quality"),
        nemo("wavs/gone.wav", _skipme=False),
        nemo("wavs/b.wav", 0.5, offset=0),
        nemo(str(lab / "wavs/b.wav"), 0.5, offset=0.5),
        nemo("wavs/b.wav", 0.5, offset=0.6),
        nemo("wavs/c.wav", 0.5),
        nemo("wavs/cut.wav"),
        nemo("wavs/b.wav", 0.5, offset=0.5),
        nemo("wavs/b.wav", 0.5, offset=-1),
    ]
    settings = write_rows(lab, rows, "train.json") | {"format": "nemo"}
    always = {2: "missing_clip", 9: "bad_field"}
    assert bad_rows(check("manifest", **settings)) == always | {8: "duplicate"}
    for depth in GATES[1:]:
        found = check(depth, **settings)
        assert bad_rows(found) == always | {5: "duration", 6: "duration", 7: "truncated"}
        assert (found.evidence.rows, found.evidence.rows_skipped) == (9, 1)
        assert ("truncated", "wavs", "fail") in findings(found)
        assert found.evidence.per_language["de"] == {"ok": 1, "fail": 0}
    assert check("decode", **settings, min_success=0.4).status == "pass"
    assert column(lab, settings, "row") == [0, *range(2, 10)]


@pytest.fixture
def tarred(lab):
    pack(lab / "audio_0.tar", {"_data_a.wav": WAV, "_data_long.wav": WAV})
    pack(lab / "audio_1.tar", {"b.wav": WAV, "_data_c.flac": FLAC, "x-sub1.wav": WAV})
    return [
        nemo("_data_a.wav", shard_id=0),
        nemo("_data_long.wav", 0.4, offset=0.0, shard_id=0),
        nemo("_data_long-sub1.wav", 0.6, offset=0.4, shard_id=0),
        nemo("/data/v1.0/b.wav", shard_id=1),
        nemo("_data_c.wav", shard_id=1),
        nemo("x-sub1.wav", shard_id=1),
    ]


@pytest.mark.parametrize(
    ("shards", "gate"),
    [("audio_{0..1}.tar", "manifest"), ("audio__OP_0..1_CL_.tar", "headers"), ("*.tar", "decode")],
)
def test_tarred_nemo_finds_each_member(lab, check, tarred, shards, gate):
    found = check(gate, **write_rows(lab, tarred, "m.json"), format="nemo", shards=shards)
    assert (found.findings, found.evidence.success) == ([], 6)


def test_sharded_nemo_manifests_are_paired_by_number(lab, check, tarred):
    for shard in (0, 1):
        rows = [row for row in tarred if row.get("shard_id") == shard and row.pop("shard_id") < 2]
        write_rows(lab, rows, f"sharded/manifest_{shard}.json")
    settings = {"manifest": "sharded/manifest__OP_0..1_CL_.json", "shards": "audio_{0..1}.tar"}
    assert check("decode", **settings, format="nemo").evidence.success == 6


@pytest.mark.parametrize("gate", GATES)
def test_absent_members_and_shards_are_bad_rows(lab, check, tarred, gate):
    tarred += [nemo("_data_a.wav", shard_id=number) for number in (1, 2, 3, None)]
    settings = write_rows(lab, tarred, "m.json") | {"shards": "audio_{0..2}.tar"}
    found = check(gate, **settings, format="nemo", min_success=0.5)
    assert findings(found) == {
        ("missing_shard", "audio_2.tar", "fail"),
        ("missing_shard", "shard_id 3", "fail"),
    }
    assert list(bad_rows(found)) == [6, 7, 8, 9]


@pytest.mark.parametrize("samples", ["all", 1])
def test_a_cut_tar_fails_even_if_no_row_is_lost(lab, check, tarred, samples):
    os.truncate(lab / "audio_1.tar", 70_000)
    settings = write_rows(lab, tarred[:5], "m.json") | {"shards": "audio_*.tar"}
    found = check("decode", **settings, format="nemo", samples=samples, confidence=None)
    assert (findings(found), bad_rows(found)) == ({("short_shard", "audio_1.tar", "fail")}, {})


def test_tarred_nemo_without_shards_says_so(lab, check, tarred):
    with pytest.raises(InputError, match="Set `shards`") as raised:
        check("manifest", **write_rows(lab, tarred, "m.json"), format="nemo")
    assert raised.value.finding.code == "bad_setting"


def test_lhotse_recordings_are_held_to_what_they_declare(lab, check):
    for name in "abcdef":
        (lab / f"{name}.wav").write_bytes(WAV)
    both = recording("a.wav", id="two microphones")
    both["sources"].append({"type": "file", "channels": [1], "source": "gone.wav"})
    entries = [
        recording("a.wav"),
        recording("b.wav", duration=1.4, num_samples=22400),
        recording("c.wav", sampling_rate=8000, num_samples=8000),
        recording("d.wav", num_samples=15000),
        recording("e.wav", duration=0.8, num_samples=12800, transforms=[faster(1.25)]),
        both,
        recording("f.wav", duration="long"),
        {"id": "a supervision", "recording_id": "a.wav", "start": 0, "duration": 1},
        recording(
            "f.wav", id="g", sources=[{"type": "file", "channels": [0, 1], "source": "f.wav"}]
        ),
        [],
        recording("f.wav", id="a.wav"),
    ]
    (lab / "recordings.json").write_text(json.dumps(entries))
    assert bad_rows(check("decode", manifest="recordings.json", format="lhotse")) == {
        1: "duration",
        2: "sample_rate",
        3: "duration",
        5: "missing_clip",
        6: "bad_field",
        7: "bad_line",
        8: "channels",
        9: "bad_line",
        10: "bad_line",
    }


def test_lhotse_cuts_must_lie_within_their_recordings(lab, check):
    (lab / "a.flac").write_bytes(FLAC)
    padding = {"id": "pad", "duration": 2.0, "sampling_rate": 16000, "num_samples": 32000}
    padding |= {"feat_value": 0, "type": "PaddingCut"}
    tracks = [
        {"cut": each, "type": each["type"], "offset": 0}
        for each in (cut("x", "a.flac"), padding) * 2
    ]
    entries = [
        cut("first", "a.flac", 0.25, 0.75),
        cut("other text", "a.flac", 0.25, 0.75),
        cut("late", "a.flac", 0.275, 0.75),
        {"id": "mix", "tracks": tracks, "type": "MixedCut"},
        padding,
        cut("first", "a.flac", 0.25, 0.75),
    ]
    settings = write_rows(lab, entries, "cuts.jsonl") | {"format": "lhotse"}
    assert bad_rows(check("manifest", **settings)) == {5: "duplicate"}
    found = check("decode", **settings)
    assert found.artifacts["bad_rows"].select(["row", "member"]).to_pylist() == [
        {"row": 2, "member": "late"}
    ]
    assert found.evidence.per_language["Hindi"] == {"ok": 3, "fail": 1}
    assert column(lab, settings, "recording.sampling_rate") == [16000] * 3 + [None, 16000]
    with pytest.raises(InputError, match="no field 'speaker'"):
        column(lab, settings, "speaker")


@pytest.mark.parametrize("gate", GATES)
def test_a_command_source_is_never_run(lab, check, gate):
    (lab / "a.wav").write_bytes(WAV)
    entries = [recording("a.wav"), recording(f"touch {lab}/ran", type="command")]
    found = check(gate, **write_rows(lab, entries, "r.jsonl"), format="lhotse")
    assert findings(found) == {("unsupported_source", "r.jsonl", "inconclusive")}
    assert (bad_rows(found), found.evidence.rows_unjudged) == ({}, 1)
    assert not (lab / "ran").exists()


@pytest.fixture
def shar(lab):
    for shard, ids in enumerate((["a_sp0.9", "b"], ["c", "d"])):
        members = {
            id + end: data for id in ids for end, data in ((".flac", FLAC), (".json", STORED))
        }
        pack(lab / f"shar/recording.{shard:06}.tar", members)
        lines = "".join(json.dumps(cut(id, "", type="shar")) + "\n" for id in ids)
        (lab / f"shar/cuts.{shard:06}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    return {"manifest": "shar", "format": "lhotse"}


def test_shar_pairs_cuts_with_recordings(lab, check, shar):
    assert (check("decode", **shar).evidence.success, check("manifest", **shar).findings) == (4, [])
    placeholder = {"c.nodata": b"", "c.nometa": b"", "d.wav": clip("wav", 0.6), "d.json": STORED}
    pack(lab / "shar/recording.000001.tar", placeholder)
    assert bad_rows(check("headers", **shar)) == {2: "missing_member", 3: "duration"}


def test_shar_that_lacks_either_file_of_a_pair_is_red(lab, check, shar):
    (lab / "shar/recording.000000.tar").unlink()
    missing = ("missing_shard", "shar/recording.000000.tar", "fail")
    assert findings(check("manifest", **shar)) == {missing}
    (lab / "shar/cuts.000001.jsonl.gz").unlink()
    orphan = ("missing_shard", "shar/recording.000001.tar", "fail")
    assert findings(check("manifest", **shar)) == {missing, orphan}


@pytest.fixture
def bare(lab):
    members = {"a.flac": FLAC, "a.json": b"{}", "._b.WAV": b"junk", "b.WAV": WAV, "b.txt": b"b"}
    for shard in range(2):
        pack(lab / f"{shard:03}.tar", members | {"a.json": b"%d" % shard, "b.txt": b"%d" % shard})
    return {"shards": "{000..001}.tar", "format": "webdataset"}


def test_webdataset_rows_are_its_audio_members(lab, check, bare):
    assert [check(gate, **bare).evidence.success for gate in GATES] == [4, 4, 4]
    assert column(lab, bare, "member") == ["a.flac", "b.WAV"] * 2
    with pytest.raises(InputError, match="no field 'duration_s'"):
        column(lab, bare, "duration_s")
    pack(lab / "001.tar", {"a.flac": FLAC, "b.wav": WAV[:-2]})
    assert bad_rows(check("headers", **bare)) == {3: "truncated"}


@pytest.mark.parametrize(
    ("damage", "code", "status"),
    [
        (None, "missing_shard", "fail"),
        (lambda data, at: data[: at + 600], "short_shard", "fail"),
        (lambda data, at: data[:at], "short_shard", "fail"),
        (lambda data, at: data[:at] + b"x" + data[at + 1 :], "corrupt_shard", "fail"),
        (lambda data, at: data[:at] + bytes(512) + data[at + 512 :], "corrupt_shard", "fail"),
        (lambda data, at: gzip.compress(data), "bad_format", "error"),
    ],
)
def test_a_tar_that_a_loader_would_leave_early_is_red(lab, check, bare, damage, code, status):
    data = (lab / "001.tar").read_bytes()
    (lab / "001.tar").unlink()
    if damage:
        (lab / "001.tar").write_bytes(damage(data, data.index(b"\0b.WAV") + 1))
    sampled = check("decode", **bare, samples=1, confidence=None)
    for found in (sampled, *(check(gate, **bare) for gate in GATES[:2])):
        assert findings(found) == {(code, "001.tar", status)}
    with pytest.raises(InputError, match=r"001\.tar"):
        column(lab, bare, "member")
