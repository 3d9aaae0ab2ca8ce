"""What each loader refuses is a fault, and what it accepts is not."""

import json
import os
import tarfile

import pytest

from pytest_labgates.core.results import InputError
from tests.audio.corpora import encode, findings, pack, tone, write_rows
from tests.audio.layouts import made
from tests.audio.layouts.made import HTML, WAV, lines, write
from tests.audio.layouts.test_layouts import STORED, column, cut, faster, nemo, recording


def rewrite(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def tarred(lab, names):
    """A WebDataset whose members may repeat a name."""
    contents = {"wav": WAV, "json": b'{"a": {"b": 1}}', "torn": b'{"a', "webm": HTML}
    with tarfile.open(lab / "s.tar", "w") as archive:
        for name in names.split():
            write(lab / "member", contents.get(name.rpartition(".")[2], b"7"))
            archive.add(lab / "member", name.replace("torn", "json"))
    return {"format": "webdataset", "shards": "s.tar"}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a.wav a.json b.json", {"b.json": "no_audio"}),
        ("a.wav a.wav b.wav", {"a.wav": "repeated_member"}),
        ("a.wav b.wav a.json", {"a.wav": "split_sample", "a.json": "split_sample"}),
        ("a.wav b.wav a.wav", {"a.wav": "duplicate"}),
        ("a.wav a.json b.wav B.json", {"B.json": "no_audio"}),
        ("a.wav b.wav b.torn", {"b.wav": "bad_sidecar"}),
        ("a.wav b.webm", {"b.webm": "corrupt"}),
        ("a.wav a.webm a.cls README __meta__/a.json b.left.wav b.right.wav", {}),
    ],
)
def test_a_webdataset_is_judged_by_sample(checker, lab, names, expected):
    found = checker.faults(lab, tarred(lab, names), labels=False)
    assert found == {f"s.tar:{name}": code for name, code in expected.items()}


def test_a_sample_whose_sidecar_was_cut_off_is_lost(checker, lab):
    settings = tarred(lab, "a.wav a.json b.wav b.json")
    with tarfile.open(lab / "s.tar") as archive:
        os.truncate(lab / "s.tar", archive.getmember("b.json").offset_data)
    assert checker.faults(lab, settings) == {"s.tar:b.wav": "missing_label", "s.tar": "short_shard"}


def test_other_samples_may_be_there_on_purpose(checker, lab):
    settings = tarred(lab, "a.wav b.jpg b.cls") | {"samples_without_audio": "skip"}
    assert [(bool(r), r.evidence.rows_skipped) for r in checker.measured(lab, settings)] == [
        (True, 1)
    ] * 2


def test_an_own_gate_gets_the_sidecars(lab):
    settings = tarred(lab, "a.wav a.json a.txt b.txt b.wav")
    assert column(lab, settings, "json.a.b") == [1, None]
    assert column(lab, settings, "txt") == ["7", "7"]


def test_nemo_rows_as_its_loader_takes_them(checker, lab):
    for name in "abcde":
        write(lab / f"{name}.wav", WAV)
    rows = [
        nemo("a.wav", None),
        {"audio_filename": "b.wav", "duration": 1},
        nemo(["c.wav", "d.wav"]),
        nemo(["e.wav", "gone.wav"]),
        nemo("a.wav", None, offset=0.5),
        nemo("a.wav", None, offset=1.5),
        {"audio_filepath": "a.wav"},
        {"duration": 1},
        nemo("b.wav", 0.5, offset=0, sampling_rate=8000),
    ]
    settings = write_rows(lab, rows, "m.json") | {"format": "nemo", "sample_rate": "any"}
    assert checker.faults(lab, settings) == {
        "m.json:4": "missing_clip",
        "m.json:6": "duration",
        "m.json:7": "bad_line",
        "m.json:8": "bad_line",
        "m.json:9": "sample_rate",
    }
    lists = write_rows(lab, rows[2:3], "lists.json") | {"format": "nemo"}
    assert [result.evidence.success for result in checker.measured(lab, lists)] == [2, 2]


def test_nemo_members_and_rows_must_match_as_its_loader_matches_them(checker, lab):
    pack(lab / "audio_0.tar", {"a.wav": WAV, "_data_b.wav": WAV, "skipped.wav": WAV})
    pack(lab / "audio_1.tar", {"c.wav": WAV})
    rows = [nemo(name, shard_id=0) for name in ("a.wav", "/data/b.wav", "skipped.wav")]
    rows[2]["_skipme"] = True
    settings = write_rows(lab, rows, "m.json") | {"format": "nemo", "shards": "audio_{0..1}.tar"}
    assert checker.faults(lab, settings) == {
        "m.json:2": "missing_member",
        "audio_0.tar:_data_b.wav": "unlisted_member",
        "audio_1.tar": "unlisted_member",
    }


def test_a_tarred_nemo_row_has_one_path(checker, lab):
    pack(lab / "audio_0.tar", {"a.wav": WAV})
    rows = [nemo("a.wav"), nemo(["a.wav", "b.wav"])]
    settings = write_rows(lab, rows, "m.json") | {"format": "nemo", "shards": "audio_0.tar"}
    assert checker.faults(lab, settings) == {"m.json:2": "bad_field"}


def test_lhotse_channels_and_transforms(checker, lab):
    write(lab / "a.wav", WAV)
    write(lab / "48k.wav", encode(tone(1, 48000), "wav", 48000))
    rates = {"source_sampling_rate": 48000, "target_sampling_rate": 16000}
    resampled = [{"name": "Resample", "kwargs": rates}]

    def sped(name, start, seconds):
        entry = cut(name, "a.wav", start, 0.25, transforms=[faster(2)])
        entry["recording"] |= {"duration": seconds, "num_samples": round(seconds * 16000)}
        return entry

    entries = [
        cut("no such channel", "a.wav") | {"channel": 1},
        sped("to the end", 0.25, 0.5),
        sped("past the end", 0.3, 0.5),
        sped("file too short", 0, 1.0),
        cut("resampled", "48k.wav", transforms=resampled),
        cut("not at the source's rate", "a.wav", transforms=resampled),
        {key: value for key, value in cut("untyped", "a.wav").items() if key != "type"},
    ]
    write(lab / "cuts.jsonl", lines([*map(json.dumps, entries), ""]))
    assert checker.faults(lab, {"format": "lhotse", "manifest": "cuts.jsonl"}, labels=False) == {
        "cuts.jsonl:1": "channels",
        "cuts.jsonl:3": "duration",
        "cuts.jsonl:4": "duration",
        "cuts.jsonl:6": "sample_rate",
        "cuts.jsonl:7": "bad_line",
        "cuts.jsonl:8": "bad_line",
    }


def test_an_impulse_response_must_exist(checker, lab):
    write(lab / "a.wav", WAV)
    reverb = {"name": "ReverbWithImpulseResponse", "kwargs": {"rir": recording("rir.wav")}}
    settings = write_rows(lab, [cut("c", "a.wav", transforms=[reverb])], "cuts.jsonl")
    assert checker.faults(lab, settings | {"format": "lhotse"}) == {"cuts.jsonl:1": "missing_clip"}
    write(lab / "rir.wav", WAV)
    assert checker.faults(lab, settings | {"format": "lhotse"}) == {}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda cuts: cuts[1:], {"shar/recording.000000.tar:u0.wav": "unpaired"}),
        (lambda cuts: cuts[::-1], {"shar/recording.000000.tar:u0.wav": "unpaired"}),
        (lambda cuts: cuts + cuts[:1], {"shar/cuts.000000.jsonl:3": "repeated_cut"}),
    ],
)
def test_shar_pairs_by_position(checker, lab, change, expected):
    settings, path = made.shar(lab), lab / "shar/cuts.000000.jsonl"
    write(path, lines(change(path.read_text().splitlines())))
    assert checker.faults(lab, settings) == expected


def test_a_shar_cut_lasts_as_long_as_its_stored_recording(checker, lab):
    settings = made.shar(lab)
    longer = json.dumps(recording("", type="shar", duration=2.0)).encode()
    members = {
        "u0.wav": WAV,
        "u0.json": STORED,
        "u1.wav": encode(tone(2), "wav"),
        "u1.json": longer,
    }
    pack(lab / "shar/recording.000000.tar", members)
    assert checker.faults(lab, settings) == {"shar/cuts.000000.jsonl:2": "duration"}


def test_a_shar_cut_needs_an_item_in_every_field(checker, lab):
    settings = made.shar(lab)
    for number, ids in enumerate((["u0", "u1"], ["u2"])):
        write_rows(
            lab, [{"cut_id": name, "score": 1} for name in ids], f"shar/score.{number:06}.jsonl"
        )
    assert checker.faults(lab, settings) == {"shar/cuts.000001.jsonl:2": "lost_member"}


def test_shar_need_not_be_sharded(checker, lab):
    settings = made.shar(lab)
    for path in sorted((lab / "shar").iterdir()):
        path.replace(path.with_name(path.name.replace(".000000", "").replace(".000001", "")))
    assert [(bool(r), r.evidence.success) for r in checker.measured(lab, settings)] == [
        (True, 2)
    ] * 2


@pytest.mark.parametrize(
    ("table", "old", "new", "expected"),
    [
        ("segments", "u1 0.10 0.90", "u1 0.20 -1", {}),
        ("segments", "u1 0.10 0.90", "u1 0.10 0.90 0", {}),
        ("segments", "u1 0.10 0.90", "u1 0.10 0.90 1", {"segments:2": "channels"}),
        ("segments", "u1 0.10 0.90", "u1 0.80 1.60", {"segments:2": "duration"}),
        ("segments", "u1 0.10 0.90", "u1 0.90 0.10", {"segments:2": "bad_field"}),
        ("segments", "u1 0.10 0.90", "u1 0,10 0,90", {"segments:2": "bad_line"}),
        ("segments", "u1 0.10 0.90", "u9 0.10 0.90", {"segments:2": "bad_field"}),
        ("segments", "u1-1 u1 0.10 0.90\n", "", {"text:2": "bad_field"}),
        ("segments", "u1 0.10 0.90", "u1 0.10 0.10", {"segments:2": "bad_field"}),
        ("utt2dur", "u1-1 0.8", "u1-1 0.5", {"segments:2": "duration"}),
        ("utt2spk", "u1-1 s-u1", "u1-1", {"utt2spk:2": "bad_line", "segments:2": "bad_line"}),
        ("text", "u1-1 hello there", "u1-1", {"segments:2": "missing_label"}),
        ("text", "u1-1 hello there\n", "\n", {"segments:2": "bad_line", "text:2": "bad_line"}),
        ("utt2spk", "u1-1 s-u1\n", "", {"segments:2": "bad_line"}),
        (
            "wav.scp",
            "u3 wav/u3.wav\n",
            "u3 wav/u3.wav\nu3 wav/u0.wav\n",
            {"wav.scp:5": "bad_line"},
        ),
        ("wav.scp", "\n", "\r\n", {}),
    ],
)
def test_kaldi_tables_must_agree(checker, lab, table, old, new, expected):
    settings = made.kaldi(lab)
    rewrite(lab / "s5/data/train" / table, old, new)
    assert checker.faults(lab, settings) == {f"s5/data/train/{k}": v for k, v in expected.items()}


def test_a_recording_is_held_to_reco2dur_though_its_segments_fit(checker, lab):
    settings = made.kaldi(lab)
    write(lab / "s5/data/train/reco2dur", lines(["u0 1", "u1 2", "u2 1", "u3 1"]))
    assert checker.faults(lab, settings) == {"s5/data/train/segments:2": "duration"}


def test_kaldi_without_segments_is_held_to_utt2dur_and_runs_no_command(checker, lab, check):
    write(lab / "a b.wav", WAV)
    write(lab / "wav.scp", lines(["a a b.wav", "b a b.wav", f"c touch {lab}/ran |", "d a.ark:17"]))
    write(lab / "utt2dur", lines(["a 1.0", "b 2.0"]))
    settings = {"format": "kaldi", "manifest": "wav.scp"}
    assert checker.faults(lab, settings) == {"wav.scp:2": "duration"}
    found = check("decode", **settings)
    assert ("unsupported_source", "wav.scp", "inconclusive") in findings(found)
    assert (found.evidence.rows_unjudged, (lab / "ran").exists()) == (2, False)


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("train.tsv", "u1.wav\t16000", "u1.wav\t32000", {"lists/train.tsv:3": "duration"}),
        ("train.tsv", "u1.wav\t16000", "u1.wav 16000", {"lists/train.tsv:3": "bad_line"}),
        ("train.tsv", "\n", "\r\n", {}),
        ("train.tsv", "u1.wav", "\nu1.wav", {"lists/train.tsv:3": "bad_line"}),
        ("train.tsv", "u1.wav", "a.zip:0:512", {}),
        ("train.wrd", "u1\n", "", {"lists/train.wrd": "unpaired"}),
        ("train.wrd", "u1\n", "u1\nu1\n", {"lists/train.wrd": "unpaired"}),
    ],
)
def test_fairseq_rows_and_labels(checker, lab, file, old, new, expected):
    settings = made.fairseq(lab)
    rewrite(lab / "lists" / file, old, new)
    assert checker.faults(lab, settings, labels=False) == expected


def test_the_root_setting_replaces_fairseqs_first_line(checker, lab):
    settings = made.fairseq(lab)
    rewrite(lab / "lists/train.tsv", "wav\n", "/old/place\n")
    assert (
        len(checker.faults(lab, settings)),
        checker.faults(lab, settings | {"root": "wav"}),
    ) == (4, {})
    rewrite(lab / "lists/train.tsv", "/old/place\n", "")
    with pytest.raises(InputError, match="is not the root folder"):
        checker.faults(lab, settings)


def test_a_table_names_its_columns_and_may_list_segments(checker, lab):
    write(lab / "store/a.wav", WAV)
    settings = {"format": "table", "manifest": "t.csv", "root": "store", "columns": {"path": "f"}}
    write(lab / "t.csv", lines(["f,duration", "a.wav,2.0", ",1.0", "a.wav"]))
    expected = {"t.csv:2": "duration", "t.csv:3": "bad_field", "t.csv:4": "bad_line"}
    assert checker.faults(lab, settings) == expected
    with pytest.raises(InputError, match="which has: f, duration"):
        checker.faults(lab, settings | {"columns": {}})
    write(lab / "t.csv", lines(["f,start,duration", "a.wav,0,0.5", "a.wav,8000,0.5"]))
    assert checker.faults(lab, settings) == {}


def test_embedded_audio_may_be_absent_or_cut_off(checker, lab, check):
    cells = [{"bytes": WAV, "path": None}, None, {"bytes": None, "path": "a.wav"}]
    write_rows(lab, [{"speech": cell, "text": "a"} for cell in cells], "0.parquet")
    write(lab / "1.parquet", (lab / "0.parquet").read_bytes()[:-100])
    settings = {"format": "huggingface", "manifest": "*.parquet"}
    assert checker.faults(lab, settings) == {"0.parquet:1": "empty", "1.parquet": "corrupt_shard"}
    assert check("decode", **settings).evidence.rows_unjudged == 1
    assert column(lab, settings | {"manifest": "0.parquet"}, "text") == ["a"] * 3


def test_embedded_rows_need_their_durations_and_files_their_columns(checker, lab):
    rows = [{"audio": WAV, "duration_s": seconds} for seconds in (1.0, None, 2.0)]
    write_rows(lab, rows, "0.parquet")
    settings = {"format": "huggingface", "manifest": "*.parquet"}
    assert checker.faults(lab, settings) == {"0.parquet:1": "bad_field", "0.parquet:2": "duration"}
    write_rows(lab, [{"audio": WAV}], "1.parquet")
    with pytest.raises(InputError, match="differs from the first file in the columns duration_s"):
        checker.faults(lab, settings)


def test_one_of_two_audio_columns_must_be_named(checker, lab):
    write_rows(lab, [{"noisy": {"bytes": HTML}, "clear": {"bytes": WAV}}], "a.parquet")
    settings = {"format": "huggingface", "manifest": "a.parquet"}
    with pytest.raises(InputError, match="has audio in noisy, clear"):
        checker.faults(lab, settings)
    found = [
        checker.faults(lab, settings | {"columns": {"audio": name}}) for name in ("clear", "noisy")
    ]
    assert found == [{}, {"a.parquet:0": "corrupt"}]


def test_the_segments_of_a_table_differ_by_their_ends(checker, lab):
    write(lab / "a.wav", WAV)
    settings = {"format": "table", "manifest": "t.csv"}
    for end in ("end", "duration"):
        write(lab / "t.csv", lines([f"path,start,{end}", "a.wav,0,.2", *["a.wav,0,.4"] * 2]))
        assert checker.faults(lab, settings) == {"t.csv:4": "duplicate"}


@pytest.mark.parametrize(
    ("make", "old", "new", "line", "code"),
    [
        (made.ljspeech, "u1|", "u9|", 2, "missing_clip"),
        (made.ljspeech, "u1|Hello", "u1|Hel|lo", 2, "bad_line"),
        (made.vits, "u1.wav|7|hello u1", "u1.wav|7|", 2, "missing_label"),
        (made.wenet, '"key": "u1", ', "", 2, "bad_field"),
        (made.wenet, '"u1", ', '"u1", "start": 0.5, "end": 0.5, ', 2, "bad_field"),
        (made.wenet, '"u1", ', '"u1", "start": 0.5, "end": 1.5, ', 2, "duration"),
        (made.speechbrain, "u1,1.0", "u0,1.0", 3, "bad_line"),
    ],
)
def test_the_lists_of_ljspeech_wenet_and_speechbrain(checker, lab, make, old, new, line, code):
    settings = make(lab)
    rewrite(lab / settings["manifest"], old, new)
    assert checker.faults(lab, settings) == {f"{settings['manifest']}:{line}": code}


def test_a_librispeech_line_needs_its_clip(checker, lab):
    settings = made.files(lab)
    (lab / "Libri/84/121/u1.wav").unlink()
    assert checker.faults(lab, settings) == {"Libri/84/121/84-121.trans.txt:2": "missing_clip"}


@pytest.mark.parametrize(
    ("command", "is_read"),
    [
        ("flac -cds a.flac |", True),
        ("/usr/bin/flac -c -d -s 'a.flac'|", True),
        ("flac -cds a.flac | sox - -r 8000 -t wav - |", False),
        ("flac -cds --skip=9 a.flac |", False),
        ("flac -cds $(touch ran).flac |", False),
    ],
)
def test_kaldi_reads_the_file_of_a_plain_flac_command(checker, lab, tmp_path, command, is_read):
    write(lab / "a.flac", encode(tone()))
    write(lab / "b.wav", WAV)
    write(lab / "wav.scp", lines([f"a {command}", "b b.wav"]))
    cleaned = checker.clean(lab, {"format": "kaldi", "manifest": "."}, tmp_path / "copy")
    _, decoded = checker.measured(tmp_path / "copy", cleaned)
    assert (decoded.evidence.success, decoded.evidence.rows_unjudged) == (1 + is_read, 1 - is_read)
    assert (f"{lab}/a.flac |" in (tmp_path / "copy/wav.scp").read_text()) == is_read


def test_a_saved_dataset_that_is_cut_between_batches_is_red(checker, lab):
    settings, path = made.saved(lab), lab / "saved/data-00001-of-00002.arrow"
    os.truncate(path, path.stat().st_size - 8)
    assert checker.faults(lab, settings) == {f"saved/{path.name}": "corrupt_shard"}


def test_rows_are_counted_against_the_setting_and_the_hubs_card(lab, check):
    settings = made.huggingface(lab)
    card = "---\ndataset_info:\n  splits:\n  - name: train\n    num_examples: %d\n---\n# Talk"
    write(lab / "README.md", card % 4)
    assert check("manifest", **settings, expect={"min_rows": 4})
    (finding,) = check("manifest", **settings, expect={"min_rows": 5}).findings
    assert (finding.code, "has 4 rows" in finding.message) == ("too_few_rows", True)
    write(lab / "README.md", card % 5)
    assert "README.md says 5" in check("manifest", **settings).findings[0].message


@pytest.mark.parametrize(("first", "second"), [(None, "a"), ("a", [1])])
def test_embedded_files_must_fit_the_first_ones_types(checker, lab, first, second):
    for number, text in enumerate((first, second)):
        write_rows(lab, [{"audio": {"bytes": WAV}, "text": text}], f"{number}.parquet")
    settings = {"format": "huggingface", "manifest": "*.parquet"}
    with pytest.raises(InputError, match=r"1\.parquet: differs .* the columns text \("):
        checker.faults(lab, settings)
    write_rows(lab, [{"audio": {"bytes": WAV}, "text": "a"}], "0.parquet")
    write_rows(lab, [{"audio": {"bytes": WAV}, "text": None}], "1.parquet")
    assert checker.faults(lab, settings) == {"1.parquet:0": "missing_label"}
