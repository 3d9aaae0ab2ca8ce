"""An interrupted pass resumes. A finished one leaves nothing behind for rot to hide in."""

import os

import pytest

from pytest_labgates.core.lab import Lab
from tests.audio.corpora import bad_rows, clip, flipped, pack, without_timings, write_rows

GOOD = clip("flac", 0.3)


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def run(lab, check, cache):
    rows = [row for n in range(4) for row in pack(lab / f"{n}.tar", [GOOD, GOOD, GOOD[:-9]])]
    write_rows(lab, rows)

    def run(depth="checksums", stop_at=None, **keys):
        def progress(done, total, unit):
            assert (total, unit) == (12, "clips")
            if done == stop_at:
                raise KeyboardInterrupt

        within = Lab(lab, cache=cache, progress=progress)
        return check(depth, manifest="manifest.parquet", within=within, **keys)

    run.rows = rows
    return run


def interrupt(run, depth="checksums"):
    with pytest.raises(KeyboardInterrupt):
        run(depth, stop_at=6)


@pytest.mark.parametrize("depth", ["headers", "checksums", "decode"])
def test_a_resumed_pass_gives_the_same_result_and_clears_the_cache(run, cache, depth):
    whole = run(depth)
    interrupt(run, depth)
    resumed = run(depth)
    assert (whole.evidence.rows_resumed, resumed.evidence.rows_resumed) == (0, 6)
    assert without_timings(resumed) == without_timings(whole)
    assert list(cache.iterdir()) == []


def test_rot_is_found_by_the_run_after_a_finished_one(run, lab):
    assert 0 not in bad_rows(run())
    before = (shard := lab / "0.tar").stat()
    shard.write_bytes(flipped(shard.read_bytes(), 2000))
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert bad_rows(run())[0] == "corrupt"


def test_a_touched_shard_alone_is_read_again(run, lab):
    interrupt(run)
    os.utime(lab / "0.tar", (1, 1))
    assert run().evidence.rows_resumed == 3


def test_changed_rows_are_read_again(run, lab):
    interrupt(run)
    run.rows[0]["tar_nbytes"] -= 1
    write_rows(lab, run.rows)
    found = run()
    assert (found.evidence.rows_resumed, bad_rows(found)[0]) == (3, "bad_size")


def test_other_settings_start_afresh(run):
    interrupt(run)
    assert run(sample_rate=8000).evidence.success == 0
    assert run("decode").evidence.rows_resumed == 0


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b"torn"),
        lambda path: os.truncate(path, path.stat().st_size - 50),
        lambda path: os.utime(path, (1, 1)),
    ],
)
def test_a_torn_or_old_checkpoint_is_ignored(run, cache, spoil):
    interrupt(run)
    for path in cache.glob("*/*"):
        spoil(path)
    found = run()
    assert (found.evidence.rows_resumed, found.evidence.success) == (0, 8)


def test_small_shards_share_a_checkpoint(lab, check, cache):
    settings = write_rows(lab, [row for n in range(80) for row in pack(lab / f"{n}.tar", [GOOD])])

    def progress(done, total, unit):
        if done >= 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check("headers", **settings, within=Lab(lab, cache=cache, progress=progress))
    assert len(list(cache.glob("*/*"))) == 4
    evidence = check("headers", **settings, within=Lab(lab, cache=cache)).evidence
    assert (evidence.rows_resumed, evidence.success) == (40, 80)
