"""What several layouts share: numbered shards, paths, encodings and units of time."""

import os

import pytest

from pytest_labgates import audio
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from tests.audio.corpora import bad_rows, encode, findings, pack, tone, write_rows
from tests.audio.layouts import made
from tests.audio.layouts.made import HTML, WAV, lines, write
from tests.audio.layouts.test_layouts import nemo, recording
from tests.audio.layouts.test_rules import rewrite


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": "kalid", "manifest": "a"}, "no audio layout. Use one of: 'fairseq'"),
        ({"format": "files", "manifest": "a"}, "needs `files`"),
        ({"shards": "a"}, "needs `manifest`"),
        ({"format": "webdataset", "shards": "a", "root": "b"}, "`root` does not serve"),
        ({"format": "table", "manifest": "a", "columns": {"audio": "b"}}, "no column `audio`"),
    ],
)
def test_settings_must_suit_the_layout(keys, message):
    with pytest.raises(ValueError, match=message):
        audio.Settings(**keys)


@pytest.mark.parametrize(
    ("make", "key", "glob", "numbers", "name"),
    [
        (made.webdataset, "shards", "tars/*.tar", "tars/{0..2}.tar", "tars/{}.tar"),
        (
            made.huggingface,
            "manifest",
            "data/*.parquet",
            "data/train-0000{0..1}-of-00002.parquet",
            "",
        ),
    ],
)
def test_a_hole_fails_a_range_and_a_glob(lab, check, make, key, glob, numbers, name):
    settings = make(lab)
    last = sorted(lab.glob(glob))[1]
    last.rename(lab / name.format(2) if name else lab / "elsewhere")
    hole = {("missing_shard", str(last.relative_to(lab)), "fail")}
    for pattern in (glob, numbers, [numbers, glob]):
        assert findings(check("manifest", **settings | {key: pattern})) == hole


def test_a_shard_beside_a_range_must_belong_to_some_subject(lab, check):
    settings = made.webdataset(lab) | {"shards": "tars/{0..0}.tar"}
    pack(lab / "tars/other-1.tar", {"a.wav": WAV})
    assert findings(check("manifest", **settings)) == {("unlisted_shard", "tars/1.tar", "fail")}
    siblings = {"test": audio.Settings(format="webdataset", shards="tars/1*.tar")}
    assert check("manifest", **settings, within=Lab(lab, siblings=siblings))


def test_relative_paths_start_where_most_of_them_are_found(checker, lab):
    for name in "bc":
        write(lab / f"egs/asr/download/{name}.wav", WAV)
    write(lab / "egs/asr/data/download/a.wav", WAV)
    entries = [recording(f"download/{name}.wav") for name in "abc"]
    settings = write_rows(lab, entries, "egs/asr/data/r.jsonl") | {"format": "lhotse"}
    assert list(checker.faults(lab, settings)) == ["egs/asr/data/r.jsonl:1"]
    assert len(checker.faults(lab, settings | {"root": "egs/asr/data"})) == 2


@pytest.mark.parametrize("files", ["a", "a/**", "a/**/*.wav", ["a/b", "a/b/c", "a/b/c/2.wav"]])
def test_each_file_is_read_once(checker, lab, files):
    for name in ("b/1.wav", "b/c/2.wav", "b/._1.wav", "b/notes.txt"):
        write(lab / "a" / name, WAV)
    results = checker.measured(lab, {"format": "files", "files": files})
    assert [(bool(r), r.evidence.rows) for r in results] == [(True, 2)] * 2


@pytest.mark.parametrize("files", ["a", "a/*.wav", "a/**/*.wav"])
def test_a_link_to_nothing_is_one_bad_clip_unless_it_may_be_a_folder(checker, lab, files):
    write(lab / "a/1.wav", HTML)
    for name in ("gone.wav", "notes.txt"):
        (lab / "a" / name).symlink_to("nowhere")
    settings = {"format": "files", "files": files}
    assert checker.faults(lab, settings) == {"a/1.wav": "corrupt", "a/gone.wav": "missing_clip"}
    (lab / "a/more").symlink_to("nowhere")
    if files != "a/*.wav":
        with pytest.raises(InputError, match="a/more: "):
            checker.faults(lab, settings)


def test_a_layout_that_cannot_clean_says_so(lab):
    layout = audio.Layout(Lab(lab), audio.Settings(manifest="a"))
    with pytest.raises(InputError, match="cannot be cleaned"):
        layout.clean(audio.BadRows([]), audio.Output(Lab(lab), lab))


def test_a_name_that_is_not_utf8_is_not_passed_over(lab, check):
    write(lab / "a/1.wav", WAV)
    write(lab / "a" / os.fsdecode(b"caf\xe9.wav"), WAV)
    found = check("manifest", format="files", files="a")
    assert findings(found) == {("unsupported_source", "a", "inconclusive")}


@pytest.mark.parametrize(
    ("header", "sound", "bad", "code", "seconds"),
    [
        ("duration", ["1000", "2000"], "1500", "duration", 3),
        ("duration_ms", ["1000", "2000"], "soon", "bad_field", 3),
        ("duration", ["16000", "32000"], "8000", "duration", 3),
        ("duration", ["00:00:01", "0:02.00"], "00:01:01", "duration", 3),
        ("start,end", [".1,.6", "1,2"], ".9,.2", "bad_field", 1.5),
        ("start,end", [".1,.6", "1,-1"], ".9,1.4", "duration", 1.5),
        ("start,end", ["100,600", "1000,2000"], "900,1400", "duration", 1.5),
        ("start,stop", ["8000,16000", "16000,32000"], "8000,24000", "duration", 1.5),
        ("start,end", ["30,31", "50,52"], "70,72", "duration", 3),
        ("start,duration", ["8000,.5", "16000,1"], "-3,.5", "bad_field", 1.5),
    ],
)
def test_the_clips_tell_the_unit_of_a_tables_times(lab, check, header, sound, bad, code, seconds):
    for name, length in {"a": 1, "b": 2, "c": 1}.items():
        write(lab / f"{name}.wav", encode(tone(length), "wav"))
    rows = [f"{name}.wav,{times}" for name, times in zip("abc", [*sound, bad], strict=True)]
    write(lab / "t.csv", lines([f"path,{header}", *rows]))
    settings = {"format": "table", "manifest": "t.csv", "expect": {"min_hours": seconds / 3600}}
    found = check("headers", **settings)
    assert (bad_rows(found), [each.code for each in found.findings]) == ({2: code}, [code])
    settings["expect"]["min_hours"] *= 1.01
    assert "too_few_hours" in {each.code for each in check("headers", **settings).findings}


def test_times_that_fit_no_unit_are_wrong_seconds(checker, lab):
    write(lab / "a.wav", WAV)
    write(lab / "t.csv", lines(["path,start,end", "a.wav,0.1,3.0"]))
    assert checker.faults(lab, {"format": "table", "manifest": "t.csv"}) == {"t.csv:2": "duration"}


def test_offsets_may_give_milliseconds(checker, lab):
    rows = [row | {"duration": 1000} for row in pack(lab / "0.tar", [WAV])]
    assert checker.faults(lab, write_rows(lab, rows)) == {}


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (made.plain_nemo, "lists/train.json"),
        (made.kaldi, "s5/data/train/text"),
        (made.fairseq, "lists/train.tsv"),
        (made.shar, "shar/cuts.000001.jsonl"),
        (made.ljspeech, "LJ/metadata.csv"),
        (made.wenet, "data/train/data.list"),
        (made.speechbrain, "save/train.csv"),
        (made.files, "Libri/84/121/84-121.trans.txt"),
        (made.audiofolder, None),
    ],
)
def test_a_byte_order_mark_is_red_where_it_stops_the_loader(checker, lab, tmp_path, make, name):
    settings = make(lab)
    path = lab / (name or settings["manifest"])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    red = checker.measured(lab, settings)
    assert checker.faults(lab, settings, results=red) == ({name: "byte_order_mark"} if name else {})
    cleaned = checker.clean(lab, settings, tmp_path / "copy", red)
    results = checker.measured(tmp_path / "copy", cleaned)
    assert [(bool(each), each.evidence.success) for each in results] == [(True, 4)] * 2


def test_a_byte_order_mark_between_two_joined_manifests_is_red(checker, lab):
    settings = made.plain_nemo(lab)
    rewrite(
        lab / "lists/train.json", '{"audio_filepath": "wav/u2', '\ufeff{"audio_filepath": "wav/u2'
    )
    assert checker.faults(lab, settings) == {"lists/train.json": "byte_order_mark"}


def test_lines_that_end_in_carriage_returns_are_not_one_row(checker, lab):
    settings = made.vits(lab)
    rewrite(lab / settings["manifest"], "\n", "\r")
    with pytest.raises(InputError, match="carriage return"):
        checker.faults(lab, settings)


@pytest.mark.parametrize("layout", ["table", "nemo"])
def test_lists_of_languages_and_word_times_are_no_faults(checker, lab, layout):
    write(lab / "a.wav", WAV)
    row = nemo("a.wav", lang=["en", "de"], start=[0, 0.5], end=[0.5, 1])
    assert all(checker.measured(lab, write_rows(lab, [row], "m.jsonl") | {"format": layout}))


def test_a_name_in_another_unicode_form_is_explained(lab, check):
    write(lab / "cafe\u0301.wav", WAV)
    write(lab / "t.csv", lines(["path", "caf\u00e9.wav"]))
    (finding,) = check("manifest", format="table", manifest="t.csv").findings
    assert (finding.code, "form NFD on disk" in finding.message) == ("missing_clip", True)
