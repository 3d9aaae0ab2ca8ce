"""`clean` writes each layout without its bad rows, and `bad-rows` lists them."""

import json
import os
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from pytest_labgates.audio import BadRows
from pytest_labgates.core.processes.executors import open_executor
from pytest_labgates.core.results import InputError
from tests.audio.cleaning.cleaned import Checker
from tests.audio.corpora import pack, write_rows
from tests.audio.layouts import loaders, made
from tests.audio.layouts.made import HTML, WAV, lines, write
from tests.audio.layouts.test_layouts import nemo, recording

REWRITTEN = {
    made.webdataset: ("0.tar", "1.tar"),
    made.tarred_nemo: ("audio_0.tar", "audio_1.tar"),
    made.shar: ("shar/recording.000000.tar", "shar/recording.000001.tar"),
    made.huggingface: ("train-00000-of-00002.parquet", "train-00001-of-00002.parquet"),
    made.files: ("Libri/84/121/u0.wav", "Libri/84/121/84-121.trans.txt"),
}
"""A file with no fault, which a copy links, and one that it writes again."""


def snapshot(folder):
    return {path: (path.is_dir() or path.read_bytes()) for path in folder.rglob("*")}


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "the copy"


@pytest.mark.parametrize("make", made.PLACES)
def test_a_bad_clip_is_placed_and_the_copy_passes_without_it(checker, lab, copy, make):
    settings = make(lab, broken=True)
    before = snapshot(lab)
    results = checker.everything(lab, settings)
    assert checker.faults(lab, settings, results=results) == {made.PLACES[make]: "corrupt"}
    cleaned = checker.clean(lab, settings, copy, results)
    assert {(bool(each), each.sound) for each in checker.everything(copy, cleaned)} == {(True, 3)}
    if make in REWRITTEN:
        linked, written = (copy / name for name in REWRITTEN[make])
        assert linked.resolve().is_relative_to(lab)
        assert (written.is_file(), written.is_symlink()) == (True, False)
    assert cleaned.get("format", "offsets") == settings["format"]
    assert snapshot(lab) == before


@pytest.mark.slow
def test_a_corpus_in_a_bucket_is_cleaned_too(lab, tmp_path, s3):
    with open_executor(1) as executor:  # Its worker starts with the server's environment.
        checker = Checker(executor)
        loose = (made.files, made.common_voice, made.kaldi)
        for make in (*loose, made.offsets, made.tarred_nemo, made.shar, made.packed, made.saved):
            source, copy = (tmp_path / f"{make.__name__}-{end}" for end in ("source", "copy"))
            settings, url = make(source, broken=True), f"s3://cleaning/{make.__name__}"
            s3.upload(source, url)
            settings |= {key: f"{url}/{settings[key]}" for key in settings.keys() - {"format"}}
            cleaned = checker.clean(lab, settings, copy, checker.measured(lab, settings))
            path_map = yaml.safe_load((copy / "labgates.yaml").read_text()).get("path_map")
            results = checker.measured(copy, cleaned, path_map)
            assert [(bool(r), r.evidence.success) for r in results] == [(True, 3)] * 2, make


def test_text_tables_keep_their_very_bytes(checker, lab, copy):
    checker.clean(lab, made.common_voice(lab, broken=True), copy)
    original = (lab / "cv/validated.tsv").read_bytes().splitlines(keepends=True)
    assert (copy / "validated.tsv").read_bytes() == b"".join(original[:3] + original[4:])
    assert sorted(os.listdir(copy / "clips")) == ["u0.wav", "u1.wav", "u3.wav"]


def test_other_columns_and_limits_stay(checker, lab, copy):
    cleaned = checker.clean(lab, made.offsets(lab, broken=True) | {"min_success": 0.9}, copy)
    rows = pq.read_table(lab / "t/train.parquet").to_pylist()
    moved = [row | {"tar_path": str(lab / "t/0.tar")} for row in rows[:2] + rows[3:]]
    assert pq.read_table(copy / "train.parquet").to_pylist() == moved
    assert cleaned == {"manifest": "train.parquet", "min_success": 0.9}


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_a_path_is_replaced_in_its_own_cell(checker, tmp_path, copy, name):
    lab, delimiter = tmp_path / 'a, "b"', "\t" if name == "t.tsv" else ","
    write(lab / "a.wav", WAV)
    rows = ["note,path", "../a.wav,../a.wav", "x,../gone.wav"]
    write(lab / "lists" / name, lines(rows).replace(",", delimiter))
    cleaned = checker.clean(lab, {"format": "table", "manifest": f"lists/{name}"}, copy)
    assert all(checker.measured(copy, cleaned))
    assert (copy / name).read_text().splitlines()[1].startswith(f"../a.wav{delimiter}")


def test_files_that_go_line_by_line_with_the_manifest_lose_the_same_rows(checker, lab, copy):
    checker.clean(lab, made.fairseq(lab, broken=True), copy / "fairseq")
    assert (copy / "fairseq/train.wrd").read_text().split() == ["u0", "u1", "u3"]
    assert (copy / "fairseq/train.tsv").read_text().startswith(f"{lab}/wav\nu0.wav\t16000\n")
    assert (copy / "fairseq/dict.wrd.txt").exists()
    checker.clean(lab, made.kaldi(lab, broken=True), copy / "kaldi")
    for table in os.listdir(lab / "s5/data/train"):
        kept = (copy / "kaldi" / table).read_text()
        assert (kept.count("\n"), "u2" in kept) == (3, False), table


def test_labels_that_are_out_of_step_cannot_be_cleaned(checker, lab, copy):
    settings = made.fairseq(lab)
    write(lab / "lists/train.wrd", "u0\n")
    with pytest.raises(InputError, match="no label can be matched"):
        checker.clean(lab, settings, copy)
    assert [path.name for path in copy.parent.iterdir() if "copy" in path.name] == []


@pytest.mark.parametrize("sharded", [False, True])
def test_nemo_shards_are_numbered_anew_when_one_is_lost(checker, lab, copy, sharded):
    rows = [nemo(f"{number}.wav", shard_id=number) for number in range(3)]
    for number in (0, 2):
        pack(lab / f"audio_{number}.tar", {f"{number}.wav": WAV, "unlisted.wav": HTML})
    write_rows(lab, rows, "m.json")
    for number, row in enumerate(rows):
        write_rows(lab, [row], f"sharded/manifest_{number}.json")
    manifest = "sharded/manifest_{0..2}.json" if sharded else "m.json"
    cleaned = checker.clean(
        lab, {"format": "nemo", "manifest": manifest, "shards": "audio_{0..2}.tar"}, copy
    )
    assert cleaned["shards"] == "audio_{0..1}.tar"
    assert all(checker.measured(copy, cleaned))
    with tarfile.open(copy / "audio_1.tar") as archive:
        assert archive.getnames() == ["2.wav"]
    last = (
        (copy / ("sharded/manifest_1.json" if sharded else "m.json")).read_text().splitlines()[-1]
    )
    assert json.loads(last) == nemo("2.wav", shard_id=1)


@pytest.mark.slow
def test_the_audiofolder_loader_reads_the_copy(checker, lab, copy, tmp_path):
    import datasets

    checker.clean(lab, made.audiofolder(lab, broken=True), copy)
    # The Audio feature needs torchcodec even to hold a path, so the builder's rows are taken.
    options = {"split": "train", "streaming": True, "cache_dir": str(tmp_path / "cache")}
    dataset = datasets.load_dataset("audiofolder", data_dir=str(copy), **options)
    rows = [row for _, row in dataset._ex_iterable]
    assert [row["text"] for row in rows] == [f'u{n}, "said"\nin two lines' for n in (0, 1, 3)]
    for row in rows:
        assert loaders.decoded(Path(row["audio"]).read_bytes()) == loaders.decoded(WAV)


def test_only_what_a_new_download_may_cure_is_damaged():
    codes = ["md5_mismatch", "missing_clip", "duplicate", "missing_label"]
    bad = BadRows([pa.table({"row": range(4), "shard": codes, "code": codes})])
    assert (bad.damaged(), bad.damaged(absent=False)) == (codes[:2], codes[:1])


def test_a_copy_with_nothing_in_it_is_refused(checker, lab, copy):
    write(lab / "a.wav", HTML)
    with pytest.raises(InputError, match="no sound row"):
        checker.clean(lab, {"format": "files", "files": "a.wav"}, copy)


@pytest.mark.parametrize("damage", ["audio", "text", "letter"])
def test_a_damaged_row_group_is_red_in_any_column_and_is_left_out(checker, lab, copy, damage):
    rows = [{"audio": WAV, "text": f"clip {number}"} for number in range(3)]
    options = {"compression": "none", "write_statistics": False, "use_dictionary": False}
    pq.write_table(pa.Table.from_pylist(rows), path := lab / "a.parquet", 1, **options)
    data = bytearray(path.read_bytes())
    if damage == "letter":
        at = data.index(b"clip 1")
    else:
        at = pq.read_metadata(path).row_group(1).column(int(damage == "text")).data_page_offset
    data[at : at + 4] = b"\xff" * 4
    path.write_bytes(data)
    settings = {"format": "huggingface", "manifest": "a.parquet"}
    places = ["a.parquet:1"] + ["a.parquet"] * (damage != "audio")
    assert checker.faults(lab, settings) == dict.fromkeys(places, "corrupt_shard")
    checker.clean(lab, settings, copy)
    assert pq.read_table(copy / "a.parquet").to_pylist() == rows[::2]


@pytest.mark.parametrize("layout", ["table", "nemo", "lhotse"])
def test_a_row_on_the_web_is_not_checked_and_stays_as_it_is(checker, lab, copy, layout):
    write(lab / "a.wav", WAV)
    entry = recording if layout == "lhotse" else nemo
    rows = [entry(path) for path in ("a.wav", "gone.wav", "https://example.invalid/a.wav")]
    settings = write_rows(lab, rows, "m.jsonl") | {"format": layout}
    assert checker.faults(lab, settings) == {"m.jsonl:2": "missing_clip"}
    cleaned = checker.clean(lab, settings, copy)
    assert [result.status for result in checker.measured(copy, cleaned)] == ["inconclusive"] * 2
    assert json.loads((copy / "m.jsonl").read_text().splitlines()[-1]) == rows[-1]


def test_a_kaldi_folder_keeps_its_further_tables_and_not_its_folders(checker, lab, copy):
    settings, folder = made.kaldi(lab, broken=True), lab / "s5/data/train"
    write(folder / "spk2.scp", lines(f"{name} /clean/{name}.wav" for name in made.IDS))
    write(folder / "feats_type", "raw\n")
    write(folder / "text.bak/text", "u0-1 old\n")
    checker.clean(lab, settings, copy)
    assert (copy / "spk2.scp").read_text().split()[::2] == ["u0", "u1", "u3"]
    assert (copy / "feats_type").read_text() == "raw\n"


@pytest.mark.parametrize("name", ["t.parquet", "t.feather"])
def test_string_views_are_copied(checker, lab, copy, name):
    made.files(lab, broken=True)
    stored = [f"{lab}/Libri/84/121/{each}.wav" for each in made.IDS]
    table = pa.table({"path": pa.array(stored, pa.string_view())})
    if name == "t.parquet":
        pq.write_table(table, lab / name)
    else:
        with pa.ipc.new_file(lab / name, table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
    checker.clean(lab, {"format": "table", "manifest": name}, copy)
    read = pq.read_table if name == "t.parquet" else lambda path: pa.ipc.open_file(path).read_all()
    assert read(copy / name) == pa.concat_tables([table[:2], table[3:]])


def test_numbered_files_keep_their_names_unless_a_shard_is_lost(checker, lab, copy):
    for fold in (1, 3):
        pack(lab / f"fold{fold}.tar", {f"a{fold}.wav": WAV, "b.wav": HTML})
    chosen = {"format": "webdataset", "shards": ["fold1.tar", "fold3.tar"]}
    assert checker.clean(lab, chosen, copy / "chosen") == chosen
    every = chosen | {"shards": "fold{1..3}.tar"}
    assert checker.clean(lab, every, copy / "every")["shards"] == "fold{1..2}.tar"


def test_labels_among_files_leave_with_their_clips_and_no_report_is_copied(checker, lab, copy):
    for name, data in {"a/1": WAV, "a/2": HTML, "a/20": WAV, "b/2": WAV}.items():
        write(lab / f"c/{name}.wav", data)
        for end in (".txt", ".original.txt", ".json"):
            write(lab / f"c/{name}{end}", "said")
    write(lab / "c/list.csv", lines(["path,text", "a/1.wav,2", "a/2.wav,x", "b/2.wav,y"]))
    write(lab / "c/old/report.json", '{"schema": "labgates.report.v1"}')
    write(lab / "c/old/artifacts/bad_rows.parquet", "")
    checker.clean(lab, {"format": "files", "files": "c"}, copy)
    assert {name.split(".")[0] for name in os.listdir(copy / "c/a")} == {"1", "20"}
    assert sorted(os.listdir(copy / "c")) == ["a", "b", "list.csv"]
    assert (copy / "c/list.csv").read_text().split() == ["path,text", "a/1.wav,2", "b/2.wav,y"]
    checker.clean(lab, {"format": "files", "files": "c/a/*.wav"}, copy.with_name("glob"))
    assert sorted(os.listdir(copy.with_name("glob") / "a")) == [
        "1.txt",
        "1.wav",
        "20.txt",
        "20.wav",
    ]


def test_two_examples_of_one_clip_stay_and_still_find_what_they_point_at(checker, lab, copy):
    write(lab / "a.wav", WAV)
    rows = [nemo("a.wav", text=text, context_audio_filepath="a.wav") for text in "aba"]
    settings = write_rows(lab, rows, "m.json") | {"format": "nemo"}
    assert checker.faults(lab, settings) == {"m.json:3": "duplicate"}
    cleaned = checker.clean(lab, settings, copy)
    assert [each.evidence.rows for each in checker.everything(copy, cleaned) if each] == [2] * 3


@pytest.mark.parametrize("output", ["lab/copy", "lab/clips/copy", "store/copy", "store/a/copy"])
def test_nothing_is_written_into_the_lab_or_a_linked_corpus(checker, lab, tmp_path, output):
    write(tmp_path / "store/a/1.wav", WAV)
    (lab / "clips").symlink_to(tmp_path / "store")
    write(lab / "t.csv", "path\nclips/a/1.wav\n")
    with pytest.raises(InputError, match="would join its inputs"):
        checker.clean(lab, {"format": "table", "manifest": "t.csv"}, tmp_path / output)
    assert not (tmp_path / output).exists()
