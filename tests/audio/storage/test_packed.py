"""Shards that are compressed with gzip."""

import gzip

import pytest

from pytest_labgates import audio
from pytest_labgates.audio.storage import shard
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from tests.audio.corpora import bad_rows, clip, findings, flipped, pack

GOOD = clip("flac", 0.3)
SHARDS = {"format": "webdataset", "shards": "*.tar.gz"}


def packed(lab, name, clips, change=gzip.compress):
    pack(path := lab / f"{name}.tar.gz", {f"{name}{n}.flac": data for n, data in enumerate(clips)})
    path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize("depth", ["headers", "decode"])
def test_each_clip_of_a_packed_shard_is_judged(lab, check, depth):
    for name in "abc":
        packed(lab, name, [GOOD, GOOD[:-9]])
    packed(lab, "d", [GOOD, GOOD[:-9]], change=bytes)
    found = check(depth, **SHARDS, samples="all")
    assert (list(bad_rows(found)), found.evidence.success) == ([1, 3, 5, 7], 4)


@pytest.mark.parametrize("depth", ["manifest", "decode"])
@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda data: data[: len(data) // 2], "short_shard"),
        (lambda data: b"", "short_shard"),
        (lambda data: flipped(data, len(data) // 2), "corrupt_shard"),
    ],
)
def test_damage_to_the_gzip_stream_fails_the_shard(lab, check, depth, damage, code):
    packed(lab, "a", [GOOD] * 3, lambda data: damage(gzip.compress(data)))
    assert findings(check(depth, **SHARDS)) == {(code, "a.tar.gz", "fail")}


def test_a_shard_that_unpacks_past_the_limit_is_refused(lab, monkeypatch):
    monkeypatch.setattr(shard, "MAX_UNPACKED_BYTES", 5000)
    packed(lab, "a", [GOOD])
    with pytest.raises(InputError, match="unpacks to over"):
        list(audio.open_manifest(Lab(lab), audio.Settings(**SHARDS)).batches(["row"]))
