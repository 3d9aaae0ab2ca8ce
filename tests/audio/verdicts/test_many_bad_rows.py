"""Corpora in which most rows are bad, and faults that no sample may miss."""

import os

import pyarrow.parquet as pq
import pytest

from pytest_labgates.audio.pipeline import dispatch
from pytest_labgates.audio.verdicts import spool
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
    monkeypatch.setattr(dispatch, "PROBED_ROWS", 1)
    assert without_timings(check(gate, **settings)) == without_timings(late)
    assert (late.evidence.errors["missing_shard"], len(late.evidence.failed_by_shard)) == (449, 100)


def test_more_bad_rows_than_fit_in_a_table_are_saved_whole(lab, check, monkeypatch):
    monkeypatch.setattr(spool, "HELD_ROWS", 4)
    monkeypatch.setattr(spool, "MAX_TABLE_ROWS", 5)
    found = check("headers", **corpus(lab, [GOOD[:-2]] * 9))
    rows = pq.read_table(found.artifacts["bad_rows"]).to_pylist()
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
        {("bad_field", "m.json", "fail")},
        {200: "bad_field"},
    )
    assert found.evidence.rows == 201


def test_the_finding_with_the_most_rows_comes_first(lab, check):
    rows = pack(lab / "a.tar", [GOOD[:-2]]) + pack(lab / "b.tar", [GOOD[:-2]] * 2)
    found = check("headers", **write_rows(lab, rows))
    assert [f.where for f in found.findings if f.status.red] == ["b.tar", "a.tar"]


def test_a_finding_names_its_first_rows_and_the_cure(lab, check):
    rows = pack(lab / "shard.tar", [GOOD] + [GOOD[:-2]] * 6)
    (finding,) = check("headers", **write_rows(lab, rows, "m.jsonl")).findings
    assert finding.message.startswith("m.jsonl:2 (1.audio): ")
    assert "m.jsonl:5 (4.audio) and 2 more." in finding.message
    assert "`labgates clean`" in finding.message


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
