"""Offsets manifests: their rows, their shards, and the forms in which they are saved."""

import gzip
import json
import os
import random
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pytest_labgates import audio
from pytest_labgates.audio.pipeline import grouping
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from tests.audio.corpora import bad_rows, clip, corpus, findings, pack, without_timings, write_rows

CLIP = clip(seconds=0.1)
GATES = ("manifest", "headers", "decode")


@pytest.fixture
def rows(lab):
    return [row | {"duration_s": 0.1} for row in pack(lab / "shard.tar", [CLIP] * 10)]


@pytest.mark.parametrize("name", ["manifest.parquet", "manifest.jsonl"])
@pytest.mark.parametrize("gate", GATES)
def test_unusable_fields_are_bad_rows(lab, check, rows, gate, name):
    faults = [
        {"tar_path": None},
        {"tar_path": " "},
        {"tar_offset_data": None},
        {"tar_offset_data": -512},
        {"tar_nbytes": 0},
        {"tar_nbytes": 2**63 - 1},
        {"duration_s": float("nan")},
        {"duration_s": -1.0},
        {"duration_s": None},
    ]
    rows[1:] = [row | fault for row, fault in zip(rows[1:], faults, strict=True)]
    found = check(gate, **write_rows(lab, rows, name))
    assert (found.status, bad_rows(found)) == ("fail", dict.fromkeys(range(1, 10), "bad_field"))


def test_a_torn_line_is_a_bad_row_with_its_place(lab, check, rows):
    settings = write_rows(lab, rows, "m.jsonl")
    (lab / "m.jsonl").write_text((lab / "m.jsonl").read_text()[:-20])
    found = check("manifest", **settings)
    assert bad_rows(found) == {9: "bad_line"}
    assert found.findings[0].where == "m.jsonl:10"


def test_later_copies_are_duplicates_and_both_rows_of_a_clash_overlap(lab, check, rows):
    rows[4]["tar_nbytes"] = rows[5]["tar_offset_data"] - rows[4]["tar_offset_data"] + 1
    rows[7]["tar_nbytes"] = rows[8]["tar_offset_data"] - rows[7]["tar_offset_data"]
    copies = [rows[2], rows[2] | {"tar_path": "./sub/../shard.tar", "duration_s": 9.0}]
    found = check("manifest", **write_rows(lab, rows + copies))
    assert bad_rows(found) == {4: "overlap", 5: "overlap", 10: "duplicate", 11: "duplicate"}
    assert "same clip as row 2" in found.findings[0].message


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize(("limit", "status"), [(0.9, "pass"), (0.901, "fail")])
def test_bad_rows_are_tolerated_up_to_the_limit(lab, check, rows, gate, limit, status):
    rows[3]["duration_s"] = -1.0
    found = check(gate, **write_rows(lab, rows), min_success=limit)
    assert (found.status, bad_rows(found)) == (status, {3: "bad_field"})
    assert (found.evidence.lower_bound, found.evidence.success_rate) == (0.9, 90.0)


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda path, end: path.unlink(), "missing_shard"),
        (lambda path, end: (path.unlink(), os.mkfifo(path)), "missing_shard"),
        (lambda path, end: (path.unlink(), path.symlink_to("nowhere")), "missing_shard"),
        (lambda path, end: os.truncate(path, end - 1), "short_shard"),
    ],
)
def test_a_broken_shard_fails_however_small_its_share(lab, check, rows, gate, damage, code):
    (row,) = pack(lab / "small.tar", [CLIP])
    damage(lab / "small.tar", row["tar_offset_data"] + row["tar_nbytes"])
    found = check(gate, **write_rows(lab, [*rows, row | {"duration_s": 0.1}]), min_success=0.5)
    assert (findings(found), bad_rows(found)) == ({(code, "small.tar", "fail")}, {10: code})


def test_a_clip_may_end_with_its_shard(lab, check, rows):
    os.truncate(lab / "shard.tar", rows[-1]["tar_offset_data"] + rows[-1]["tar_nbytes"])
    assert check("decode", **write_rows(lab, rows)).findings == []


def test_a_compressed_shard_is_explained(lab, check, rows):
    (lab / "shard.tar").write_bytes(gzip.compress((lab / "shard.tar").read_bytes()))
    found = check("manifest", **write_rows(lab, rows))
    assert (findings(found), bad_rows(found)) == ({("bad_format", "shard.tar", "error")}, {})


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("depth", ["headers", "decode"])
def test_wrong_offsets_get_the_right_one_suggested(lab, check, format, depth):
    names = [f"{'long/' * 25}{index}-語.flac" for index in range(6)]
    clips = {name: clip(seconds=0.1 + index / 10) for index, name in enumerate(names)}
    clips[names[5]] = clips[names[5]][:-9]
    rows = pack(lab / "shard.tar", clips, format)
    right = [row["tar_offset_data"] for row in rows]
    rows[1]["tar_offset_data"] -= 512
    rows[2]["tar_offset_data"] = right[3]
    rows[4]["tar_nbytes"] -= 1
    found = check(depth, **write_rows(lab, rows))
    assert bad_rows(found) == {1: "bad_offset", 2: "bad_offset", 4: "bad_size", 5: "corrupt"}
    table = found.artifacts["bad_rows"].to_pydict()
    for row, detail in zip((1, 2), table["detail"], strict=False):
        assert detail.endswith(f"{names[row]} has the row's size, at offset {right[row]}")
    assert table["member"][-1] == names[5]


def test_a_damaged_tar_header_is_found(lab, check, rows):
    with (lab / "shard.tar").open("r+b") as shard:
        shard.seek(rows[9]["tar_offset_data"] - 512)
        shard.write(b"x")
    assert bad_rows(check("headers", **write_rows(lab, rows))) == {9: "bad_offset"}


def test_clips_that_are_laid_end_to_end_need_no_tar(lab, check):
    (lab / "blob").write_bytes(CLIP * 2)
    rows = [
        {"tar_path": "blob", "tar_offset_data": at, "tar_nbytes": len(CLIP)}
        for at in (0, len(CLIP))
    ]
    assert check("decode", **write_rows(lab, rows)).status == "pass"
    assert check("headers", **write_rows(lab, rows)).status == "pass"


def test_every_form_of_a_manifest_gives_the_same_evidence(lab, check, rows):
    rows = [row | {"language": "hi" if index % 3 else "en"} for index, row in enumerate(rows)]
    rows[4]["duration_s"] = 2.0
    table = pa.Table.from_pylist(rows)
    lines = [",".join(map(str, row.values())) for row in rows]
    header = "\ufeffTar Path,TAR_OFFSET_DATA,tar_nbytes,Duration,Language"
    (lab / "a.csv").write_text("\r\n".join([header, "", *lines]), newline="")
    narrow = [pa.large_string(), pa.uint32(), pa.int32(), pa.float32(), pa.large_string()]
    pq.write_table(table.cast(pa.schema(zip(rows[0], narrow, strict=True))), lab / "b.parquet")
    as_text = table.set_column(1, "tar_offset_data", table[1].cast(pa.string()))
    pq.write_table(as_text, lab / "c.parquet")
    pq.write_table(table.rename_columns(list("vwxyz")), lab / "d.parquet")
    for index, part in enumerate((rows[:4], rows[4:])):
        moved = [row | {"tar_path": "../shard.tar"} for row in part]
        write_rows(lab, moved, f"two parts/{index}.parquet")
    elsewhere = [row | {"tar_path": "/old/place/shard.tar"} for row in rows]
    forms = [
        write_rows(lab, rows, "e.jsonl"),
        *({"manifest": name} for name in ("a.csv", "b.parquet", "c.parquet")),
        *({"manifest": "two parts" + end} for end in ("", "/*.parquet", "/{0..1}.parquet")),
        {"manifest": "d.parquet", "columns": dict(zip(rows[0], "vwxyz", strict=True))},
        write_rows(lab, elsewhere, "f.parquet") | {"shards": "*.tar"},
        {"manifest": "f.parquet", "within": Lab(lab, path_map={"/old/place": "."})},
    ]

    def outcome(form):
        """Without the manifest's file and line, which differ."""
        found = check("decode", **form)
        return without_timings(found)[0], findings(found), bad_rows(found)

    expected = outcome(write_rows(lab, rows))
    assert expected[0]["per_language"] == {"en": {"ok": 4, "fail": 0}, "hi": {"ok": 5, "fail": 1}}
    for form in forms:
        assert outcome(form) == expected, form


def test_a_long_shuffled_manifest_is_grouped_through_a_file(lab, check, monkeypatch):
    rows = [row for shard in range(8) for row in pack(lab / f"{shard}.tar", [CLIP] * 6)]
    random.Random(0).shuffle(rows)
    rows.append(rows[0])
    for part in range(7):
        write_rows(lab, rows[part * 7 : part * 7 + 7], f"part-{part}.parquet")
    in_memory = without_timings(check("manifest", manifest="part-*.parquet"))
    monkeypatch.setattr(grouping, "RUN_ROWS", 10)
    found = check("manifest", manifest="part-*.parquet")
    assert (without_timings(found), bad_rows(found)) == (in_memory, {48: "duplicate"})
    assert found.evidence.rows == 49


@pytest.mark.parametrize("gate", GATES)
def test_an_empty_manifest_never_passes(lab, check, gate):
    (lab / "m.csv").write_text("tar_path,tar_offset_data,tar_nbytes\n")
    assert findings(check(gate, manifest="m.csv")) == {("no_clips", "m.csv", "inconclusive")}


def test_a_manifest_with_no_durations_says_so(lab, check):
    found = check("manifest", **corpus(lab, [CLIP]))
    assert (found.findings, found.evidence.rows_timed) == ([], 0)


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"columns": {"duration_s": "seconds"}}, "missing_column"),
        ({"manifest": "shard.tar"}, "bad_format"),
        ({"manifest": "*.csv"}, "no_match"),
        ({"shards": "pipe:cat {0..9}.tar"}, "no_match"),
        ({"shards": "{0..9.tar"}, "no_match"),
        ({"shards": "{0..99999999999}.tar"}, "too_large"),
        ({"shards": "{a,b}" * 30}, "too_large"),
        ({"shards": "{a,b}/shard.tar"}, "bad_setting"),
    ],
)
def test_unusable_input_is_an_error(lab, check, rows, keys, code):
    with pytest.raises(InputError) as raised:
        check("manifest", **write_rows(lab, rows) | keys)
    assert raised.value.finding.code == code


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"format": "webdataset"},
        {"format": "webdataset", "shards": "a.tar", "manifest": "m"},
        {"format": "nemo", "manifest": "m", "columns": {"language": "x"}},
    ],
)
def test_settings_that_do_not_fit_together_are_refused(keys):
    with pytest.raises(ValueError, match="`"):
        audio.Settings(**keys)


def test_batches_have_standard_and_own_columns(lab):
    settings = corpus(lab, [CLIP] * 2, seconds=0.1, speaker="ana", start=7)
    manifest = audio.open_manifest(
        Lab(lab), audio.Settings(**settings, columns={"duration_s": "seconds"})
    )
    (batch,) = manifest.batches(["row", "duration_s", "speaker", "start", "tar_path"])
    path = str(lab / "shard.tar")
    assert list(batch.to_pylist()[1].values()) == [1, 0.1, "ana", 7, path]
    assert next(manifest.batches(["tar_path"])).schema == pa.schema({"tar_path": pa.string()})
    for absent in ("speeker", "language", "member"):
        with pytest.raises(InputError, match=f"no column '{absent}'.*speaker"):
            list(manifest.batches([absent]))


@pytest.mark.parametrize(
    ("rate", "channels", "bad"),
    [(16000, [0], {}), (8000, [0], {1: "sample_rate"}), (16000, [0, 1], {1: "channels"})],
)
def test_a_declared_format_is_judged_without_reading_the_clip(lab, check, rate, channels, bad):
    """With `scan: none`, no other gate sees a row outside the sample."""
    lines = []
    for name, hz, ids in (("a", 16000, [0]), ("b", rate, channels)):
        (lab / f"{name}.flac").write_bytes(CLIP)
        source = {"type": "file", "channels": ids, "source": f"{name}.flac"}
        sizes = {"sampling_rate": hz, "num_samples": hz // 10, "duration": 0.1}
        lines.append(json.dumps({"id": name, "sources": [source], **sizes}))
    (lab / "recordings.jsonl").write_text("\n".join(lines))
    settings = {"format": "lhotse", "manifest": "recordings.jsonl"}
    found = check("manifest", **settings, sample_rate=16000, channels=1)
    assert (bool(found), bad_rows(found) if bad else {}) == (not bad, bad)
