"""An interrupted pass resumes, `--lab-reuse` reads what changed, and a run decodes a clip once."""

import os
import random
import time

import numpy as np
import pytest

from pytest_labgates.audio.pipeline import known
from pytest_labgates.core.lab import Lab
from tests.audio import every_layout
from tests.audio.corpora import (
    bad_rows,
    clip,
    corpus,
    encode,
    findings,
    flipped,
    pack,
    reusing,
    tone,
    without_timings,
    write_rows,
)
from tests.audio.every_layout import SECONDS, placed

GOOD = clip("flac", 0.3)


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def rows(lab):
    shards = [{f"{n}a": GOOD, f"{n}b": GOOD, f"{n}c": GOOD[:-9]} for n in range(4)]
    rows = [row for n, clips in enumerate(shards) for row in pack(lab / f"{n}.tar", clips)]
    write_rows(lab, rows)
    return rows


@pytest.fixture
def run(lab, check, cache, rows, small_tasks):
    def run(depth="checksums", stop_at=None, **keys):
        def progress(done, total, unit):
            assert (total, unit) == (12, "clips")
            if done == stop_at:
                raise KeyboardInterrupt

        within = Lab(lab, cache=cache, progress=progress)
        return check(depth, manifest="manifest.parquet", within=within, **keys)

    return run


def interrupt(run, depth="checksums"):
    with pytest.raises(KeyboardInterrupt):
        run(depth, stop_at=6)


def rot(path, at):
    """Change a byte, and put the time of the last change back."""
    before = path.stat()
    path.write_bytes(flipped(path.read_bytes(), at))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("depth", ["headers", "decode"])
def test_a_resumed_pass_gives_the_same_result_and_clears_the_cache(run, cache, depth):
    whole = run(depth)
    interrupt(run, depth)
    resumed = run(depth)
    assert (whole.evidence.rows_reused, resumed.evidence.rows_reused) == (0, 4)
    assert without_timings(resumed) == without_timings(whole)
    assert list(cache.iterdir()) == []


def test_a_changed_shard_or_row_alone_is_read_again(run, lab, rows):
    interrupt(run)
    rot(lab / "0.tar", 2000)
    rows[3]["tar_nbytes"] -= 1
    write_rows(lab, rows)
    found = run()
    assert found.evidence.rows_reused == 1
    assert (bad_rows(found)[0], bad_rows(found)[3]) == ("corrupt", "bad_size")


@pytest.mark.parametrize(
    ("spoil", "reused"),
    [
        (lambda path: path.write_bytes(b"torn" * 99), 0),
        (lambda path: os.truncate(path, known._RECORD.itemsize + 9), 1),
    ],
)
def test_a_damaged_journal_costs_only_time(run, cache, spoil, reused):
    interrupt(run)
    spoil(next(cache.iterdir()))
    found = run()
    assert (found.evidence.rows_reused, found.evidence.success) == (reused, 8)


def test_an_old_journal_is_ignored(run, monkeypatch):
    interrupt(run)
    monkeypatch.setattr(known, "MAX_JOURNAL_AGE_S", -2)
    assert run().evidence.rows_reused == 0


def test_the_summary_says_what_was_read_and_how_old_the_rest_is(lab, check, rows, monkeypatch):
    keys, now = {"manifest": "manifest.parquet"}, time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now - 5 * 86400)
        first = check("decode", **keys)
    second = check("decode", **keys, within=reusing(lab, first))
    third = check("decode", **keys, within=reusing(lab, second))
    assert third.summary.endswith("; 4 read now, and the oldest verdict is 5 days old")


def test_other_settings_decoders_or_versions_reuse_nothing(lab, check, rows, monkeypatch):
    keys = {"manifest": "manifest.parquet"}
    within = reusing(lab, check("headers", **keys))
    assert check("headers", **keys, within=within).evidence.rows_reused == 8
    assert check("checksums", **keys, within=within).evidence.rows_reused == 0
    assert check("decode", **keys, within=within).evidence.rows_reused == 0
    assert check("headers", **keys, sample_rate=8000, within=within).evidence.success == 0
    version = known._version
    for package in ("pytest-labgates", "soundfile"):
        monkeypatch.setattr(known, "_version", lambda n, p=package: "9" if n == p else version(n))
        assert check("headers", **keys, within=within).evidence.rows_reused == 0


def test_an_artifact_that_cannot_be_read_reuses_nothing(lab, check, rows):
    keys = {"manifest": "manifest.parquet"}
    within = reusing(lab, check("headers", **keys))
    within.reusable["audio.scan"]["sound_clips"].write_bytes(b"PAR1")
    assert check("headers", **keys, within=within).evidence.rows_reused == 0


def test_a_sample_is_reused_too(lab, check):
    keys = corpus(lab, [GOOD] * 20) | {"samples": 10, "confidence": None}
    again = check("decode", **keys, within=reusing(lab, check("decode", **keys)))
    assert (again.evidence.method, again.evidence.rows_reused) == ("ratio", 10)


@pytest.mark.parametrize(
    "write", [*every_layout.TARRED, every_layout.files, every_layout.huggingface]
)
def test_every_kind_of_storage_is_reused(lab, check, write):
    keys = placed(write(lab, [clip("flac", SECONDS)] * 3 + [b"<html>" * 30]))
    first = check("decode", **keys)
    again = check("decode", **keys, within=reusing(lab, first))
    assert (again.evidence.rows_reused, without_timings(again)) == (3, without_timings(first))


KINDS = [
    *(encode(tone(0.1, seed=seed)) for seed in range(3)),
    encode(np.zeros(1600)),
    encode(tone(0.1, 8000), rate=8000),
    encode(tone(0.1))[:-9],
]


@pytest.mark.parametrize("seed", range(2))
def test_after_random_edits_reuse_gives_the_result_of_a_full_run(lab, check, seed):
    chance, shards = random.Random(seed), {}

    def write(name):
        shards[name] = pack(lab / name, {f"{name}-{n}": chance.choice(KINDS) for n in range(4)})

    def copy(name):
        (lab / f"c{name}").write_bytes((lab / name).read_bytes())
        shards[f"c{name}"] = [row | {"tar_path": f"c{name}"} for row in shards[name]]

    edits = [
        write,
        copy,
        lambda name: write(f"n{name}"),
        lambda name: rot(lab / name, chance.randrange(512, 3000)),
        lambda name: chance.choice(shards[name]).update(duration_s=chance.choice([0.1, 5])),
        lambda name: chance.shuffle(shards[name]),
        lambda name: shards[name].append(shards[name].pop(0) | {"tar_path": "gone.tar"}),
    ]
    for number in range(3):
        write(f"{number}.tar")
    depth, within, reused = ("checksums", "decode")[seed % 2], Lab(lab), 0
    for edit in chance.sample(edits, len(edits)):
        edit(chance.choice(sorted(shards)))
        listed = [{"duration_s": 0.1} | row for name in sorted(shards) for row in shards[name]]
        keys = write_rows(lab, listed) | {"sample_rate": "any"}
        found, whole = check(depth, **keys, within=within), check(depth, **keys)
        assert without_timings(found) == without_timings(whole)
        within, reused = reusing(lab, found), reused + found.evidence.rows_reused
    assert reused > 10


def test_a_scan_beside_a_full_decode_reads_only_the_bad_clips_and_keeps_its_own_verdicts(
    lab, check, tmp_path
):
    infinite = encode(np.full(1600, np.inf), "wav", subtype="FLOAT")
    keys = corpus(lab, [GOOD, GOOD[:-9], infinite, flipped(GOOD, 2000)]) | {"samples": "all"}
    alone = {depth: check(depth, **keys) for depth in ("headers", "decode")}
    selected = frozenset(["audio.scan", "audio.decode"])
    within = Lab(lab, scratch=tmp_path / "scratch", selected=selected)
    assert without_timings(check("headers", **keys, within=within)) == without_timings(
        alone["headers"]
    )
    (lab / "shard.tar").unlink()
    assert findings(check("decode", **keys, within=within)) == findings(alone["decode"])


def test_a_scan_that_runs_alone_decodes_nothing(lab, check, tmp_path):
    within = Lab(lab, scratch=tmp_path / "scratch", selected=frozenset(["audio.scan"]))
    assert check("headers", **corpus(lab, [GOOD]), samples="all", within=within)
    assert not within.scratch.exists()
