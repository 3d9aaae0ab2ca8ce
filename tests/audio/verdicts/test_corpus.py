"""Faults that no clip shows by itself."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pytest_labgates.audio import hashing
from tests.audio import every_layout
from tests.audio.corpora import (
    bad_rows,
    clip,
    corpus,
    distinct,
    encode,
    findings,
    pack,
    tone,
    write_rows,
)
from tests.audio.every_layout import SECONDS, placed

ONE, TWO, THREE = (encode(tone(0.2, seed=seed), "wav") for seed in range(3))
SHARDS = {"format": "webdataset", "shards": "*.tar"}


def at_rate(rate, channels=1):
    return encode(np.stack([tone(SECONDS, rate)] * channels, 1), rate=rate)


@pytest.mark.parametrize(
    ("write", "depth"), [(every_layout.webdataset, "headers"), (every_layout.nemo, "decode")]
)
def test_with_no_setting_the_clips_must_agree(lab, check, write, depth):
    usual = at_rate(24000, 2)
    keys = placed(write(lab, [at_rate(16000, 2), usual, usual, at_rate(24000), usual]))
    found = check(depth, **keys)
    assert bad_rows(found) == {0: "sample_rate", 3: "channels"}
    assert "the rate is 16000 Hz, and most clips have 24000" in found.findings[0].message
    assert check(depth, **keys, sample_rate="any", channels="any")


def test_only_a_manifest_of_offsets_must_be_16_khz_mono(lab, check):
    assert check("headers", **placed(every_layout.files(lab, [at_rate(8000, 2)] * 2)))
    keys = placed(every_layout.offsets(lab, [at_rate(8000), at_rate(8000), at_rate(16000, 2)]))
    assert bad_rows(check("headers", **keys)) == {0: "sample_rate", 1: "sample_rate", 2: "channels"}


def test_a_row_that_states_its_rate_need_not_agree_with_the_others(lab, check):
    rows = []
    for index, rate in enumerate((16000, 16000, 8000)):
        (lab / f"{index}.flac").write_bytes(at_rate(rate))
        source = {"type": "file", "channels": [0], "source": f"{index}.flac"}
        facts = {"sampling_rate": rate, "num_samples": round(SECONDS * rate), "duration": SECONDS}
        rows.append({"id": str(index), "sources": [source], **facts})
    assert check("headers", **write_rows(lab, rows, "m.jsonl"), format="lhotse")


def test_a_sample_must_agree_too(lab, check):
    keys = placed(every_layout.files(lab, [at_rate(8000)] * 8 + [at_rate(16000)] * 4))
    assert set(bad_rows(check("decode", **keys, samples=9)).values()) == {"sample_rate"}


@pytest.mark.parametrize(("depth", "has_offsets"), [("headers", True), ("decode", False)])
def test_a_copy_of_a_shard_fails_whatever_its_share(lab, check, depth, has_offsets):
    same = {"a.wav": ONE, "b.flac": clip()}
    shards = [same, {"c.wav": ONE, "d.wav": TWO}, same]
    rows = [row for n, clips in enumerate(shards) for row in pack(lab / f"{n}.tar", clips)]
    found = check(depth, **write_rows(lab, rows) if has_offsets else SHARDS, min_success=0.1)
    assert findings(found) == {("copied_shard", "2.tar", "fail")}
    assert found.findings[0].message.startswith("all its clips are those of 0.tar")
    assert list(bad_rows(found)) == [4, 5]


@pytest.mark.parametrize(
    ("other", "codes"), [(ONE, ["copied_shard"]), (TWO, [])], ids=["copy", "not"]
)
def test_a_sample_cannot_miss_a_copied_shard(lab, check, other, codes):
    pack(lab / "0.tar", {f"{n}.wav": THREE for n in range(200)})
    pack(lab / "1.tar", {"a.wav": ONE, "b.wav": TWO})
    pack(lab / "2.tar", {"a.wav": other, "b.wav": TWO})
    found = check("decode", **SHARDS, samples=3, confidence=None)
    assert [finding.code for finding in found.findings] == codes


def test_the_advice_for_a_copied_shard_leaves_no_hole(lab, checker, tmp_path):
    for number, names in enumerate(["ab", "ab", "cd"]):
        pack(lab / f"s-{number}.tar", {f"{names[0]}.wav": ONE, f"{names[1]}.wav": TWO})
    (finding,) = checker.measured(lab, SHARDS)[1].findings
    assert (finding.code, "labgates clean" in finding.message) == ("copied_shard", True)
    copy = tmp_path / "copy"
    results = checker.everything(copy, checker.clean(lab, SHARDS, copy))
    assert all(results)
    assert results[0].evidence.rows == 4


@pytest.mark.parametrize(("count", "bad"), [(1, []), (2, [0, 1])])
def test_most_clips_are_not_saturated(lab, check, count, bad):
    loud = [encode(tone(0.2, seed=seed) * 32768, "wav") for seed in range(count)]
    found = check("decode", **corpus(lab, [*loud, THREE]))
    assert bad_rows(found) == dict.fromkeys(bad, "out_of_range")


def test_a_copy_of_a_table_is_found_though_its_clips_have_no_names(lab, check):
    table = pa.table({"audio": [{"bytes": data, "path": None} for data in (ONE, TWO)]})
    table = table.cast(pa.schema({"audio": pa.struct({"bytes": pa.binary(), "path": pa.string()})}))
    for name in "ab":
        pq.write_table(table, lab / f"{name}.parquet")
    found = check("headers", format="huggingface", manifest="*.parquet")
    assert findings(found) == {("copied_shard", "b.parquet", "fail")}


def test_a_row_that_is_repeated_within_one_file_is_found(lab, check):
    examples = [(ONE, "hi"), (TWO, "hi"), (ONE, "ho"), (ONE, "hi")]
    rows = [{"audio": {"bytes": data, "path": "a.wav"}, "text": text} for data, text in examples]
    pq.write_table(pa.Table.from_pylist(rows), lab / "a.parquet", row_group_size=3)
    found = check("headers", format="huggingface", manifest="a.parquet")
    assert bad_rows(found) == {3: "duplicate"}


def test_an_example_is_repeated_only_with_the_same_name_and_all_its_bytes(lab, check):
    pack(lab / "0.tar", {"a.wav": ONE, "b.wav": TWO, "c.wav": THREE})
    pack(lab / "1.tar", {"a.wav": ONE[:-2] + b"!!", "b.wav": TWO, "d.wav": THREE})
    found = check("headers", **SHARDS)
    assert bad_rows(found) == {4: "duplicate"}
    assert found.findings[0].where == "1.tar:b.wav"


@pytest.mark.parametrize(("text", "bad"), [(b"hello", {1: "duplicate"}), (b"hallo", {})])
def test_one_clip_with_two_labels_is_two_examples(lab, check, text, bad):
    pack(lab / "0.tar", {"a.wav": ONE, "a.txt": b"hello"})
    pack(lab / "1.tar", {"a.wav": ONE, "a.txt": text})
    assert bad_rows(check("headers", **SHARDS)) == bad


@pytest.mark.parametrize(("copies", "others", "bad"), [(11, 10, 11), (11, 11, 0), (10, 0, 0)])
def test_most_clips_may_not_be_one_clip_under_other_names(lab, check, copies, others, bad):
    keys = placed(
        every_layout.files(
            lab, [clip()] * copies + [encode(tone(0.2, seed=n)) for n in range(others)]
        )
    )
    found = check("decode", **keys)
    assert (list(bad_rows(found).values()), found.status.red) == (["duplicate"] * bad, bool(bad))


def test_a_sample_finds_that_most_clips_are_one(lab, check):
    keys = corpus(lab, [clip("wav", 0.02)] * 180 + distinct(20))
    found = check("decode", **keys, samples=150, min_success=0.9)
    assert (found.status, set(bad_rows(found).values())) == ("fail", {"duplicate"})


def zeros_from(at):
    return ONE[:at].ljust(len(ONE), b"\0")


@pytest.mark.parametrize("depth", ["checksums", "decode"])
def test_a_wav_whose_copy_stopped_at_a_block_is_truncated(lab, check, depth):
    keys = corpus(lab, [TWO, zeros_from(4096), zeros_from(3244)])
    assert bad_rows(check(depth, **keys)) == {1: "truncated"}


def test_among_many_padded_wavs_some_end_at_a_block_by_chance(lab, check):
    found = check("decode", **corpus(lab, [zeros_from(at) for at in range(4056, 4156, 10)]))
    assert (found.status, found.evidence.traits) == ("pass", {"padded": 9, "zero_blocks": 1})


def test_an_index_on_disk_finds_what_a_set_does(monkeypatch):
    monkeypatch.setattr(hashing, "RUN_KEYS", 100)
    numbers = np.random.default_rng(0).integers(0, 1000, 750)
    index, every = hashing.Index(np.dtype("i8")), hashing.hashed(pa.array(range(1000)))
    for part in np.split(numbers, 25):
        index.add(every[part], part)
    times = np.bincount(numbers, minlength=1000)
    is_found, records = index.find(every)
    assert list(records[is_found]) == list(np.flatnonzero(times))
    assert list(index.repeated().has(every)) == list(times > 1)


def test_keys_tell_columns_and_nulls_apart():
    rows = [(1, None), (None, 1), (0, None), (None, None), (1, 2), (2, 1), (1, 1), (0, 0)]
    assert len(set(hashing.hashed(*map(pa.array, zip(*rows, strict=True))))) == len(rows)
