"""`audio.labels` on each layout. Lhotse's own rules are in layouts/test_oracle.py."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pytest_labgates import audio
from pytest_labgates.audio.gates.labels import has_labels
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading import files
from pytest_labgates.core.results import InputError
from pytest_labgates.core.verdict import decide
from pytest_labgates.core.waivers import Waiver
from tests.audio.corpora import bad_rows, pack, write_rows
from tests.audio.layouts import made
from tests.audio.layouts.made import HTML, WAV, array, lines, write
from tests.audio.layouts.test_layouts import cut, nemo, recording

UNLABELLED = (made.parquet_paths, made.offsets, made.plain_nemo, made.tarred_nemo)


def said(lab, texts, name="m.json", **more):
    write(lab / "a.wav", WAV)
    rows = [nemo("a.wav", text=text, **more) for text in texts]
    return write_rows(lab, rows, name) | {"format": "nemo"}


@pytest.mark.parametrize("make", made.PLACES)
def test_only_a_corpus_with_labels_has_the_gate(checker, lab, make):
    found = checker.labelled(lab, make(lab))
    assert (found is None) == (make in UNLABELLED)
    if found is not None:
        assert (found.status, found.evidence.rows, found.sound) == ("pass", 4, 4)
        evidence = json.loads(schemas.to_json(found.evidence))
        assert schemas.violation("evidence/audio.labels", evidence) is None


def test_a_manifest_that_cannot_be_read_is_left_to_the_other_gates(lab):
    assert not has_labels(Lab(lab), audio.Settings(manifest="gone.parquet"))


@pytest.mark.parametrize("name", ["m.json", "m.parquet"])
def test_a_label_that_others_have_is_present_and_not_empty(checker, lab, name):
    found = checker.labelled(lab, said(lab, [None, "a", "", " ", "b"], name))
    assert (found.status, found.evidence.labels) == ("fail", {"text": 2})
    assert bad_rows(found) == dict.fromkeys([0, 2, 3], "missing_label")


@pytest.mark.parametrize("name", ["m.json", "m.parquet"])
def test_what_a_failed_step_leaves_is_no_transcript(checker, lab, name):
    lost = ["\u200b", "\ufeff", "\0\0", "\ufffd \ufffd", "[]", "<!DOCTYPE html>\n<html>404"]
    lost += ["caf\ufffd", "h\0i\0", "nan", "#NAME?"] + ["caf\udce9"] * name.endswith(".json")
    kept = ["<unk>", "[noise]", "?", "می\u200cروم", "café", "null", "nan lakou"]
    found = checker.labelled(lab, said(lab, lost + kept, name))
    assert bad_rows(found) == dict.fromkeys(range(len(lost)), "missing_label")
    assert bad_rows(checker.labelled(lab, said(lab, [["a"], []], name))) == {1: "missing_label"}


def test_a_rarer_name_is_the_transcript_only_where_there_is_no_usual_one(checker, lab):
    write(lab / "a.wav", WAV)
    settings = {"format": "table", "manifest": "m.csv"}
    write(lab / "m.csv", "path,raw_text,normalized_text\na.wav,,a\na.wav,B,\n")
    assert bad_rows(checker.labelled(lab, settings)) == {1: "missing_label"}
    write(lab / "m.csv", "path,sentence,normalized_text\na.wav,A,a\na.wav,B,\n")
    assert checker.labelled(lab, settings)


def test_a_sidecar_shows_that_its_clip_is_lost_and_goes_with_it(checker, lab, tmp_path_factory):
    for name in ("u1", "u2", "u10", "README"):
        write(lab / f"a/{name}.txt", "hello")
    for name in ("u1", "u2"):
        write(lab / f"a/{name}.wav", WAV)
    settings, copy = {"format": "files", "files": "a"}, tmp_path_factory.mktemp("copy") / "clean"
    assert checker.faults(lab, settings) == {"a/u10.wav": "missing_clip"}
    assert all(checker.everything(copy, checker.clean(lab, settings, copy)))


@pytest.mark.parametrize(("start", "seconds", "code"), [(1, 0.01, "duration"), (0, 1e-6, "empty")])
def test_a_segment_holds_some_sample(checker, lab, start, seconds, code):
    settings = said(lab, ["a"], offset=start, duration=seconds)
    assert checker.faults(lab, settings) == {"m.json:1": code}


def test_a_label_may_have_any_name_or_type_and_pandas_may_have_lost_it(checker, lab):
    write(lab / "a.wav", WAV)
    rows = [{"path": "a.wav", "label": 0, "de": "x"}, {"path": "a.wav", "label": float("nan")}]
    rows += [{"path": "a.wav", "label": 1}]
    settings = write_rows(lab, rows, "t.jsonl") | {"format": "table"}
    assert list(bad_rows(checker.labelled(lab, settings))) == [1]
    assert list(bad_rows(checker.labelled(lab, settings | {"columns": {"text": "de"}}))) == [1, 2]


def test_few_bad_labels_are_tolerated_and_one_can_be_waived(checker, lab):
    settings = said(lab, ["a", "b", "c", "", None])
    assert checker.labelled(lab, settings | {"min_success": 0.6}).status == "pass"
    found = checker.labelled(lab, settings | {"min_success": 0.61})
    waivers = [Waiver("r", "known", "2099-01-01", where=f"m.json:{line}") for line in (4, 5)]
    assert (found.status, decide(found, waivers).status) == ("fail", "waived")


def test_sidecars_are_compared_across_shards_and_within_json(checker, lab):
    whole = {"wav": WAV, "txt": b"hi", "json": b'{"text": "hi"}', "npy": array()}
    changes = [{}, {"txt": None}, {"txt": b"\n"}, {"json": b"{}"}, {"npy": b""}]
    for number, change in enumerate(changes):
        members = {f"{number}.{end}": data for end, data in (whole | change).items()}
        pack(lab / f"{number}.tar", {n: data for n, data in members.items() if data is not None})
    found = checker.labelled(lab, {"format": "webdataset", "shards": "*.tar"})
    assert [each.where for each in found.findings] == [f"{n}.tar:{n}.wav" for n in range(1, 5)]


def test_a_shard_that_cannot_be_read_leaves_its_labels_unproven(checker, lab):
    settings = made.webdataset(lab)
    write(lab / "tars/1.tar", HTML * 9)
    found = checker.labelled(lab, settings)
    assert (found.status, [each.code for each in found.findings]) == ("inconclusive", ["blocked"])


@pytest.mark.parametrize(
    ("make", "name", "old", "new", "place"),
    [
        (made.files, "Libri/84/121/84-121.trans.txt", "u1 HELLO\n", "", "Libri/84/121/u1.wav"),
        (made.fairseq, "lists/train.wrd", "u1\n", "\n", "lists/train.tsv:3"),
        (made.ljspeech, "LJ/metadata.csv", "u1|hello doctor", "u1|", "LJ/metadata.csv:2"),
        (
            made.common_voice,
            "cv/validated.tsv",
            '1.wav\t"Hello, he said.',
            "1.wav\t",
            "cv/validated.tsv:3",
        ),
    ],
)
def test_a_lost_transcript_is_named_and_cleaned(
    checker, lab, tmp_path, make, name, old, new, place
):
    settings = make(lab)
    write(lab / name, (lab / name).read_text().replace(old, new))
    results = checker.everything(lab, settings)
    assert checker.faults(lab, settings, results=results) == {place: "missing_label"}
    cleaned = checker.clean(lab, settings, tmp_path / "copy", results)
    assert [r.evidence.rows for r in checker.everything(tmp_path / "copy", cleaned) if r] == [3] * 3


@pytest.mark.parametrize("end", ["lab", "TXT"])
def test_transcripts_beside_clips(checker, lab, end):
    for name in "abc":
        write(lab / f"{name}.wav", WAV)
    settings = {"format": "files", "files": "."}
    assert checker.labelled(lab, settings) is None
    write(lab / f"a.{end}", "hello")
    write(lab / f"b.{end}", "")
    assert checker.faults(lab, settings) == dict.fromkeys(["b.wav", "c.wav"], "missing_label")


@pytest.mark.parametrize("make", [made.webdataset, made.huggingface, made.files, made.kaldi])
def test_characters_a_second_go_by_the_row_or_else_by_the_clip(checker, lab, make):
    settings, rate = make(lab), {made.files: 5, made.kaldi: 11 / 0.8}.get(make, 6)
    within = {"min_chars_per_s": rate - 0.1, "max_chars_per_s": rate + 0.1}
    assert checker.labelled(lab, settings | within)
    for limit in ({"min_chars_per_s": rate + 0.1}, {"max_chars_per_s": rate - 0.1}):
        assert checker.labelled(lab, settings | limit).evidence.errors == {"speaking_rate": 4}


def test_the_alphabet_is_plain_text(checker, lab):
    settings = said(lab, ["a-c ]^\\é", "b", "a\u00a0c"]) | {"alphabet": "a-c]^\\é"}
    found = checker.labelled(lab, settings)
    assert bad_rows(found) == {1: "alphabet", 2: "alphabet"}
    assert "has 'b', which" in found.findings[0].message


def test_a_limit_on_transcripts_needs_transcripts(checker, lab):
    with pytest.raises(InputError, match="has no transcripts"):
        checker.labelled(lab, made.offsets(lab) | {"alphabet": "a"})


def test_what_a_row_points_at_exists(checker, lab):
    assert checker.labelled(lab, said(lab, [""], target_audio_filepath="a.wav"))
    found = checker.labelled(lab, said(lab, [""], context_audio_filepath="b.wav"))
    assert bad_rows(found) == {0: "missing_reference"}


def test_kaldis_features_exist_in_the_corpus_and_in_its_copy(checker, lab, tmp_path):
    settings = made.kaldi(lab)
    write(lab / "s5/mfcc/1.ark", bytes(100))
    stored = ["u0-1 mfcc/1.ark:99", "u1-1 mfcc/1.ark:100", "u2-1 mfcc/2.ark:5"]
    write(lab / "s5/data/train/feats.scp", lines(stored))
    expected = {1: "missing_reference", 2: "missing_reference", 3: "missing_label"}
    assert bad_rows(checker.labelled(lab, settings)) == expected
    cleaned = checker.clean(lab, settings, tmp_path / "copy")
    assert checker.labelled(tmp_path / "copy", cleaned).sound == 1


def test_what_a_cut_points_at_exists_and_is_whole(checker, lab):
    write(lab / "a.wav", WAV)
    write(lab / "cut.wav", WAV[:-99])
    write(lab / "feats/a.lca", bytes(100))

    def stored(kind, path, key):
        return {"custom": {"x": {"storage_type": kind, "storage_path": path, "storage_key": key}}}

    changes = [
        stored("lilcom_chunky", "feats/a.lca", "10,40,50"),
        stored("numpy_files", "feats", "a.lca"),
        {"custom": {"target_audio": recording("a.wav")}},
        stored("lilcom_chunky", "feats/a.lca", "10,40,51"),
        stored("numpy_files", "feats", "b.npy"),
        stored("numpy_hdf5", "feats.h5", "a"),
        {"custom": {"target_audio": recording("b.wav")}},
        {"custom": {"target_audio": recording("cut.wav")}},
    ]
    cuts = [cut(str(number), "a.wav") | change for number, change in enumerate(changes)]
    found = checker.labelled(lab, write_rows(lab, cuts, "cuts.jsonl") | {"format": "lhotse"})
    assert bad_rows(found) == dict.fromkeys(range(3, 8), "missing_reference")


def test_a_cuts_supervision_may_pass_the_cut_but_not_the_recording(checker, lab):
    write(lab / "a.wav", WAV)
    cuts = [cut(name, "a.wav", 0.25, 0.5) for name in "abcd"]
    for each, (start, duration) in zip(cuts, [(-0.25, 1), (-0.3, 0.5), (0, 0.8)], strict=False):
        each["supervisions"][0] |= {"start": start, "duration": duration}
    cuts[3]["supervisions"] = []
    write(lab / "cuts.jsonl.gz", gzip.compress(lines(map(json.dumps, cuts)).encode()))
    found = checker.labelled(lab, {"format": "lhotse", "manifest": "cuts.jsonl.gz"})
    assert bad_rows(found) == {1: "bad_segment", 2: "bad_segment", 3: "missing_label"}


def test_files_of_transcripts_that_are_all_empty_are_red(checker, lab):
    pack(lab / "0.tar", {"a.wav": WAV, "a.txt": b"", "a.done": b""})
    assert bad_rows(checker.labelled(lab, {"format": "webdataset", "shards": "0.tar"})) == {
        0: "missing_label"
    }
    settings = made.kaldi(lab)
    write(lab / "s5/data/train/text", lines(f"{name}-1" for name in made.IDS))
    assert checker.labelled(lab, settings).evidence.errors == {"missing_label": 4}
    settings = made.files(lab)
    write(lab / "Libri/84/121/84-121.trans.txt", "")
    assert checker.labelled(lab, settings).evidence.errors == {"missing_label": 4}


def sample(lab, number, **sidecars):
    members = {f"{number}.{end}": data for end, data in {"wav": WAV, **sidecars}.items()}
    pack(lab / f"{number:02}.tar", members)
    return {"format": "webdataset", "shards": "*.tar"}


@pytest.mark.parametrize(("layout", "count"), [("webdataset", 10), ("table", 10), ("files", 10)])
def test_labels_in_one_file_of_many_are_missed_in_the_others(checker, lab, layout, count):
    write(lab / "a.wav", WAV)
    for number in range(count):
        if layout == "webdataset":
            settings = sample(lab, number, **({"txt": b"hi"} if number == 1 else {}))
        elif layout == "table":
            write(lab / f"{number:02}.csv", f"path,text\na.wav,{'hi' * (number == 1)}\n")
            settings = {"format": "table", "manifest": "*.csv"}
        else:
            write(lab / f"c/{number:02}/a.wav", WAV)
            write(lab / "c/01/a.txt", "hi")
            settings = {"format": "files", "files": "c"}
    assert checker.labelled(lab, settings).evidence.errors == {"missing_label": count - 1}


def test_only_tars_too_long_to_list_have_the_gate_with_no_label(checker, lab, monkeypatch):
    pack(lab / "long.tar", {f"{number}.wav": WAV[:50] for number in range(300)})
    found = checker.labelled(lab, {"format": "webdataset", "shards": "long.tar"})
    assert (found.status, found.evidence.labels) == ("pass", {})
    monkeypatch.setattr(files, "BLOCK_BYTES", 100)
    for number in range(70):
        write(lab / f"c/{number}/a.wav", b"")
        write_rows(lab, [{"audio": b""}], f"{number}.parquet")
    write_rows(lab, [recording("a.wav")] * 1100, "r.jsonl")
    for settings in (
        {"format": "files", "files": "c"},
        {"format": "huggingface", "manifest": "*.parquet"},
        {"format": "lhotse", "manifest": "r.jsonl"},
        said(lab, [None] * 9),
    ):
        assert checker.labelled(lab, settings) is None


def test_labels_of_rows_that_are_all_bad_are_blocked(checker, lab):
    settings = made.kaldi(lab)
    write(lab / "s5/data/train/text", "")
    assert [each.code for each in checker.labelled(lab, settings).findings] == ["blocked"]


@pytest.mark.parametrize(("odd", "labels"), [("d.flac", False), ("d.1.wav", True)])
def test_a_clip_has_the_suffix_by_which_a_loader_finds_most(checker, lab, tmp_path, odd, labels):
    for number, names in enumerate([["a.wav", "b.wav", "c.wav"], [odd]]):
        texts = {name.replace("wav", "txt"): b"hi" for name in names if labels}
        pack(lab / f"{number}.tar", dict(sorted((dict.fromkeys(names, WAV) | texts).items())))
    settings, copy = {"format": "webdataset", "shards": "*.tar"}, tmp_path / "copy"
    assert checker.faults(lab, settings) == {f"1.tar:{odd}": "odd_suffix"}
    assert all(checker.everything(copy, checker.clean(lab, settings, copy)))


def test_a_mixture_of_codecs_is_sound(checker, lab):
    pack(lab / "0.tar", dict.fromkeys(["a.wav", "b.wav", "c.flac"], WAV))
    assert checker.labelled(lab, {"format": "webdataset", "shards": "0.tar"})


def test_a_service_s_error_is_no_transcript(checker, lab):
    found = checker.labelled(lab, said(lab, ["a", {"error": "quota"}, '{"error"']))
    assert bad_rows(found) == {1: "missing_label"}


@pytest.mark.parametrize("name", ["m.json", "m.parquet"])
def test_a_path_is_held_to_its_white_space(checker, lab, name):
    write(lab / "a.wav", WAV)
    settings = write_rows(lab, [nemo("a.wav\n"), nemo("a.wav")], name) | {"format": "nemo"}
    assert bad_rows(checker.measured(lab, settings)[0]) == {0: "bad_field"}


def test_nemo_cannot_add_up_durations_in_quotes(checker, lab):
    assert checker.faults(lab, said(lab, ["a"], duration="0.1")) == {"m.json:1": "bad_line"}


@pytest.mark.parametrize(("name", "mark"), [("t.csv", ","), ("t.tsv", "\t")])
def test_a_table_with_no_header_keeps_its_first_row(checker, lab, tmp_path, name, mark):
    for clip in "bcd":
        write(lab / f"{clip}.wav", WAV)
    write(lab / name, "1,a.wav,hi\n2,b.wav,stop\n3,c.wav,\n4,d.wav,go\n".replace(",", mark))
    settings, copy = {"format": "table", "manifest": name}, tmp_path / "copy"
    faults = {f"{name}:1": "missing_clip", f"{name}:3": "missing_label"}
    assert checker.faults(lab, settings) == faults
    assert all(checker.everything(copy, checker.clean(lab, settings, copy)))
    assert (copy / name).read_text() == "2,b.wav,stop\n4,d.wav,go\n".replace(",", mark)


def test_a_sample_has_each_clip_that_others_have_in_any_codec(checker, lab):
    names = "a.wav a.target.wav b.flac b.target.flac c.wav d.target.wav"
    pack(lab / "0.tar", dict.fromkeys(names.split(), WAV))
    found = checker.labelled(lab, {"format": "webdataset", "shards": "0.tar"})
    assert [(each.where, each.message[:12]) for each in found.findings] == [
        ("0.tar:c.wav", "its target c"),
        ("0.tar:d.target.wav", "its main cli"),
    ]


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_a_further_column_of_clips_names_whole_ones(checker, lab, tmp_path, name):
    for clip, data in {"a": WAV, "cut": WAV[:-99]}.items():
        write(lab / f"{clip}.wav", data)
    rows = [
        {"path": "a.wav", "source_1_path": f"{clip}.wav", "raw_file": f"/old/{clip}.wav"}
        for clip in ("a", "cut", "gone")
    ]
    settings = write_rows(lab, rows, name) | {"format": "table"}
    found = checker.labelled(lab, settings)
    assert bad_rows(found) == dict.fromkeys([1, 2], "missing_reference")
    assert "its source_1_path cut.wav is bad: the WAV header" in found.findings[0].message
    cleaned = checker.clean(lab, settings, tmp_path / "copy")
    assert checker.labelled(tmp_path / "copy", cleaned).sound == 1


def test_a_declared_class_of_any_name_is_one_of_its_classes(checker, lab):
    feature = {"_type": "ClassLabel", "names": ["on", "off"]}
    about = {"huggingface": json.dumps({"info": {"features": {"intent": feature}}})}
    columns = {"audio": [WAV] * 4, "intent": [0, -1, 1, 2]}
    pq.write_table(pa.table(columns, metadata=about), lab / "a.parquet")
    found = checker.labelled(lab, {"format": "huggingface", "manifest": "a.parquet"})
    assert bad_rows(found) == dict.fromkeys([1, 3], "missing_label")
    assert "its intent is past the last of its 2 classes" in found.findings[1].message


def test_a_field_that_only_late_lines_have_is_a_label(checker, lab, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 100)
    rows = [{"audio_filepath": "a.wav", "duration": 1}] * 9 + [nemo("a.wav", text="hi")]
    found = checker.labelled(lab, write_rows(lab, rows, "m.json") | {"format": "nemo"})
    assert found.evidence.errors == {"missing_label": 9}


@pytest.mark.parametrize(("end", "save"), [("npy", np.save), ("npz", np.savez), ("pt", np.savez)])
def test_an_array_is_whole_in_a_tar_and_where_a_row_points(checker, lab, end, save):
    whole = array(save)
    for number, data in enumerate([whole, whole[:-1], whole[:20]]):
        shards = sample(lab, number, **{end: data})
        write(lab / f"{number}.{end}", data)
    assert checker.faults(lab, shards) == {f"0{n}.tar:{n}.wav": "bad_sidecar" for n in (1, 2)}
    rows = [nemo("a.wav", feature_file=f"{number}.{end}") for number in range(3)]
    found = checker.labelled(lab, write_rows(lab, rows, "m.json") | {"format": "nemo"})
    assert bad_rows(found) == dict.fromkeys([1, 2], "missing_reference")


def test_an_array_in_a_shar_is_whole(checker, lab):
    settings = made.shar(lab)
    for number, ids in enumerate((made.IDS[:2], made.IDS[2:])):
        members = {}
        for name in ids:
            data = array()[:-1] if name == "u2" else array()
            members |= {f"{name}.npy": data, f"{name}.json": b"{}"}
        pack(lab / f"shar/features.{number:06}.tar", members)
    assert checker.faults(lab, settings) == {"shar/cuts.000001.jsonl:1": "bad_sidecar"}


def test_a_transcript_is_utf8_wherever_it_is_kept(checker, lab):
    for name, encoding in {"a": "utf-8-sig", "b": "latin-1", "c": "utf-16"}.items():
        write(lab / f"c/{name}.wav", WAV)
        write(lab / f"c/{name}.txt", "café".encode(encoding))
    found = checker.labelled(lab, {"format": "files", "files": "c"})
    assert bad_rows(found) == dict.fromkeys([1, 2], "missing_label")
    assert "is not saved as UTF-8" in found.findings[0].message
    found = checker.labelled(lab, said(lab, [None], text_filepath="c/b.txt"))
    assert bad_rows(found) == {0: "missing_reference"}
    settings = made.fairseq(lab)
    write(lab / "lists/train.wrd", "a\nb\nc\ncafé".encode("latin-1"))
    with pytest.raises(InputError, match=r"train\.wrd:4: is not UTF-8"):
        checker.labelled(lab, settings)


def test_a_sidecar_that_is_a_link_to_nothing_is_missing(checker, lab):
    for name in "ab":
        write(lab / f"{name}.wav", WAV)
    write(lab / "a.txt", "hello")
    (lab / "b.txt").symlink_to("nowhere")
    assert checker.faults(lab, {"format": "files", "files": "."}) == {"b.wav": "missing_label"}


@pytest.mark.parametrize("texts", [["7", "false", 7, False, 0.5], [7], [False], [0.5]])
def test_a_number_or_false_in_json_is_no_transcript(checker, lab, texts):
    cuts = [cut(str(number), "a.wav") for number in range(len(texts))]
    for number, text in enumerate(texts):
        shards = sample(lab, number, json=json.dumps({"text": text}).encode())
        cuts[number]["supervisions"][0]["text"] = text
    wrong = [number for number, text in enumerate(texts) if not isinstance(text, str)]
    lhotse = write_rows(lab, cuts, "cuts.jsonl") | {"format": "lhotse"}
    for settings in (said(lab, texts), shards, lhotse):
        found = checker.labelled(lab, settings)
        assert bad_rows(found) == dict.fromkeys(wrong, "missing_label")
        assert "is a number, true, false or an error, and no text" in found.findings[0].message


def test_a_table_may_keep_spoken_digits_as_numbers(checker, lab):
    assert checker.labelled(lab, said(lab, [7, 0], "m.parquet"))
    assert not checker.labelled(lab, said(lab, [False, True], "m.parquet"))


@pytest.mark.parametrize(
    ("classes", "bad"), [("0 2 -1", [2]), ("0.0 -1.0 9.0", [1]), ("-1 0 1", []), ("-2 -1 2", [])]
)
def test_minus_one_among_class_numbers_is_no_label(checker, lab, classes, bad):
    write(lab / "t.csv", lines(["path,label", *(f"a.wav,{each}" for each in classes.split())]))
    found = checker.labelled(lab, {"format": "table", "manifest": "t.csv"})
    assert bad_rows(found) == dict.fromkeys(bad, "missing_label")


@pytest.mark.parametrize(("classes", "bad"), [([0, -1, 1], [1]), ([-1, -1], [])])
def test_minus_one_in_a_declared_class_is_no_label(checker, lab, classes, bad):
    features = json.dumps({"info": {"features": {"label": {"_type": "ClassLabel"}}}})
    columns = {"audio": [WAV] * len(classes), "label": classes}
    pq.write_table(pa.table(columns, metadata={"huggingface": features}), lab / "a.parquet")
    for number, each in enumerate(classes):
        shards = sample(lab, number, cls=b"%d" % each)
    for settings in (shards, {"format": "huggingface", "manifest": "a.parquet"}):
        assert list(checker.faults(lab, settings).values()) == ["missing_label"] * len(bad)
