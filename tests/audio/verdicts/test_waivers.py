"""A waiver covers the rows that it names, and what it leaves must pass by itself."""

import random

import pytest

from pytest_labgates.core.verdict import decide
from pytest_labgates.core.waivers import Waiver
from tests.audio import every_layout
from tests.audio.corpora import clip, corpus, pack, write_rows
from tests.audio.every_layout import SECONDS, placed

GOOD = clip("flac", SECONDS)
BAD = GOOD[:-9]


def ruled(measurement, *waivers):
    known = [Waiver("audio.gate[a]", "known", "2999-01-01", **keys) for keys in waivers]
    return decide(measurement, known)


@pytest.mark.parametrize("write", every_layout.WRITERS)
def test_of_two_bad_clips_each_needs_its_own_waiver(lab, check, write):
    chance = random.Random(write.__name__)
    planted = chance.sample(range(4), 2)
    settings = placed(write(lab, [BAD if row in planted else GOOD for row in range(8)]))
    for depth in ("headers", "decode"):
        found = check(depth, **settings)
        waivers = [{"where": f"*u{row}.flac"} for row in planted]
        assert [ruled(found, waiver).status for waiver in waivers] == ["fail", "fail"]
        assert ruled(found, *waivers).status == "waived"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("name", "place"), [("m.jsonl", "{}:{}"), ("m.parquet", "{} row {}")])
def test_of_two_bad_rows_each_needs_its_own_waiver(lab, check, seed, name, place):
    chance = random.Random(seed)
    rows = pack(lab / "shard.tar", [GOOD] * 30)
    planted = chance.sample(range(1, 30), 2)
    for row in planted:
        rows[row] |= chance.choice([{"tar_nbytes": 0}, {"tar_path": None}, rows[0]])
    found = check("manifest", **write_rows(lab, rows, name))
    waivers = [{"where": place.format(name, row + (name == "m.jsonl"))} for row in planted]
    assert [ruled(found, waiver).status for waiver in waivers] == ["fail", "fail"]
    assert ruled(found, *waivers).status == "waived"


def test_a_waiver_for_one_segment_leaves_the_others_of_its_file(lab, check):
    (lab / "a.flac").write_bytes(GOOD)
    rows = [{"audio_filepath": "a.flac", "offset": at, "duration": 0.1} for at in (0, 5, 6)]
    found = check("decode", format="nemo", **write_rows(lab, rows, "m.json"))
    assert ruled(found, {"where": "m.json:2"}).status == "fail"
    assert ruled(found, {"where": "a.flac"}).status == "waived"


def test_the_rows_that_are_left_may_have_their_share_of_bad_ones(lab, check):
    rows = pack(lab / "kept.tar", [GOOD] * 9 + [BAD]) + pack(lab / "gone.tar", [GOOD] * 5)
    (lab / "gone.tar").unlink()
    shard = {"where": "gone.tar", "at_most": 1}
    for limit, status in ((0.9, "waived"), (0.91, "fail")):
        found = check("headers", **write_rows(lab, rows), min_success=limit)
        assert ruled(found, shard).status == status


def test_a_torn_line_is_never_tolerated(lab, check):
    rows = pack(lab / "shard.tar", [GOOD] * 20)
    rows[3] |= {"tar_path": None}
    settings = write_rows(lab, rows, "m.jsonl")
    with (lab / "m.jsonl").open("a") as manifest:
        manifest.write('{"tar_path": "sh\n{"tar_pa\n')
    found = check("manifest", **settings, min_success=0.5)
    assert [f.where for f in ruled(found).standing] == ["m.jsonl:21", "m.jsonl:22"]
    assert ruled(found, {"where": "m.jsonl:21"}).status == "fail"
    assert ruled(found, {"code": "bad_line", "where": "m.jsonl"}).status == "waived"


def test_at_most_counts_rows(lab, check):
    found = check("headers", **corpus(lab, [GOOD, BAD, BAD, BAD]))
    assert [ruled(found, {"at_most": most}).status for most in (2, 3)] == ["fail", "waived"]


def test_a_waiver_that_leaves_nothing_proves_nothing(lab, check):
    found = check("decode", **placed(every_layout.nemo(lab, [BAD] * 3)))
    assert ruled(found, {"where": "clips"}).status == "inconclusive"


@pytest.mark.parametrize(("samples", "status"), [(40, "inconclusive"), (90, "waived")])
def test_the_sample_that_is_left_must_be_large_enough(lab, check, samples, status):
    rows = pack(lab / "good.tar", [GOOD] * 50) + pack(lab / "bad.tar", [BAD] * 50)
    found = check("decode", **write_rows(lab, rows), samples=samples, min_success=0.9)
    assert (found.status, ruled(found, {"where": "bad.tar"}).status) == ("fail", status)


def test_waived_rows_do_not_count_towards_expectations(lab, check):
    found = check("headers", **corpus(lab, [GOOD, GOOD, BAD]), expect={"min_clips": 3})
    assert ruled(found, {"where": "shard.tar"}).status == "fail"
    assert ruled(found, {"where": "shard.tar"}, {"code": "too_few_clips"}).status == "waived"


def test_a_loose_clip_is_waived_by_its_folder_its_path_or_its_line(lab, check):
    (lab / "a.flac").write_bytes(GOOD)
    paths = ["a.flac", *(f"{folder}/{name}.flac" for folder in range(8) for name in "xy")]
    rows = [{"audio_filepath": path, "duration": SECONDS} for path in paths]
    found = check("manifest", format="nemo", **write_rows(lab, rows, "m.json"))
    waivers = [*({"where": str(folder)} for folder in range(7)), {"where": "7/x.flac"}]
    assert ruled(found, *waivers).status == "fail"
    assert ruled(found, *waivers, {"where": "m.json:17"}).status == "waived"
