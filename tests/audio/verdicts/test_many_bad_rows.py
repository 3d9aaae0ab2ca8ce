"""Corpora in which most rows are bad, and faults that no sample may miss."""

import os

import pyarrow.parquet as pq
import pytest

from pytest_labgates.audio import passes
from pytest_labgates.audio.verdicts import faults
from pytest_labgates.core import spool
from pytest_labgates.core.lab import Lab
from tests.audio.corpora import bad_rows, clip, corpus, findings, pack, without_timings, write_rows

GOOD = clip("wav", 0.01)


@pytest.mark.parametrize("gate", ["manifest", "headers"])
def test_missing_shards_are_the_same_however_early_they_are_found(lab, check, monkeypatch, gate):
    present = pack(lab / "here.tar", [GOOD, GOOD[:-2], GOOD])
    rows = [row | {"tar_path": f"{n}.tar"} for n in range(150) for row in present]
    rows[4]["tar_nbytes"] = 0
    settings = write_rows(lab, rows[:9] + present + rows[9:])
    late = check(gate, **settings)
    monkeypatch.setattr(passes, "PROBED_ROWS", 1)
    assert without_timings(check(gate, **settings)) == without_timings(late)
    assert (late.evidence.errors["missing_shard"], len(late.evidence.failed_by_shard)) == (449, 100)


def test_more_bad_rows_than_fit_in_a_table_are_saved_whole(lab, check, monkeypatch):
    monkeypatch.setattr(spool, "HELD_ROWS", 4)
    monkeypatch.setattr(faults, "MAX_SORTED_ROWS", 5)
    found = check("headers", **corpus(lab, [GOOD[:-2]] * 9))
    found.artifacts["bad_rows"].save(lab / "saved.parquet")
    rows = pq.read_table(lab / "saved.parquet").to_pylist()
    assert [(row["row"], row["code"], row["member"]) for row in rows] == [
        (row, "truncated", f"{row}.audio") for row in range(9)
    ]


@pytest.mark.parametrize("gate", ["manifest", "headers", "decode"])
def test_a_line_that_stops_the_loader_fails_whatever_its_share(lab, check, gate):
    (lab / "a.wav").write_bytes(clip("wav", 3))
    rows = [{"audio_filepath": "a.wav", "offset": n / 100, "duration": 0.01} for n in range(200)]
    settings = write_rows(lab, rows, "m.json") | {"format": "nemo"}
    with (lab / "m.json").open("a") as manifest:
        manifest.write('{"audio_filepath": "a.w\n')
    found = check(gate, **settings, min_success=0.5, samples=10)
    assert (findings(found), bad_rows(found)) == (
        {("bad_line", "m.json", "fail")},
        {200: "bad_line"},
    )
    assert found.evidence.rows == 201


def test_a_lost_shard_is_one_finding_and_comes_before_single_clips(lab, check):
    rows = pack(lab / "shard.tar", [GOOD, GOOD[:-2]])
    rows += [row | {"tar_path": "gone.tar"} for row in rows]
    lost, cut = check("headers", **write_rows(lab, rows, "m.jsonl")).findings
    assert (lost.where, "loses 2 rows" in lost.message) == ("gone.tar", True)
    assert (cut.where, cut.group) == ("shard.tar:1.audio", "shard.tar")
    assert cut.message.startswith("m.jsonl:2: the WAV header promises")


@pytest.mark.parametrize(
    ("change", "keys", "same"),
    [
        (lambda lab: (lab / "other").touch(), {}, True),
        (lambda lab: os.utime(lab / "shard.tar", (1, 1)), {}, False),
        (lambda lab: os.utime(lab / "manifest.parquet", (1, 1)), {}, False),
        (lambda lab: (lab / "shard.tar").unlink(), {}, False),
        (lambda lab: None, {"sample_rate": 8000}, False),
        (lambda lab: None, {"within": "path_map"}, False),
    ],
)
def test_the_fingerprint_follows_the_inputs(lab, check, change, keys, same):
    settings = corpus(lab, [GOOD])
    before = check("manifest", **settings).evidence.fingerprint
    change(lab)
    if "within" in keys:
        keys = {"within": Lab(lab, path_map={"/old": "new"})}
    assert (check("manifest", **settings, **keys).evidence.fingerprint == before) == same
