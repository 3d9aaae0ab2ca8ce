"""What a sample proves, and that it is fair."""

import os

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binom, chisquare

from pytest_labgates.audio import Settings, clips
from pytest_labgates.audio.pipeline.sampling import draw
from pytest_labgates.audio.verdicts import bounds
from pytest_labgates.core.verdict import decide
from pytest_labgates.core.waivers import Waiver
from tests.audio.corpora import (
    bad_rows,
    clip,
    corpus,
    distinct,
    findings,
    pack,
    without_timings,
    write_rows,
)

GOOD = clip("wav", 0.01)
BAD = GOOD[:-2]


def verdict_shares(failure_rate, trials=200_000, **keys):
    """Simulate the gate on an endless corpus. Returns the shares that pass and that fail."""
    settings, random = Settings(manifest="m", **keys), np.random.default_rng(0)
    failed, done, passes, fails = np.zeros(trials, int), 0, 0, 0
    for look in bounds.plan(settings):
        failed += random.binomial(look.samples - done, failure_rate, len(failed))
        done = look.samples
        table = [bounds.share_bounds(done - k, k, look.risk) for k in range(failed.max() + 1)]
        lower, upper = np.array(table)[failed].T
        passed, refuted = lower >= settings.min_success, upper < settings.min_success
        passes, fails = passes + passed.sum(), fails + refuted.sum()
        if not len(failed := failed[~passed & ~refuted]):
            break
    return passes / trials, fails / trials


@pytest.mark.parametrize("samples", ["auto", 50_000])
def test_a_corpus_at_the_limit_gets_either_verdict_at_most_one_time_in_twenty(samples):
    assert 0.02 < verdict_shares(1.0001e-4, samples=samples)[0] <= 0.05
    assert 0.01 < verdict_shares(0.9999e-4, samples=samples)[1] <= 0.05


def test_auto_decides_corpora_that_are_clear_of_the_limit():
    assert verdict_shares(0.3e-4)[0] > 0.99
    assert verdict_shares(2e-4)[1] > 0.98


def test_29956_clean_samples_are_the_fewest_that_prove_the_default():
    assert bounds.clean_samples_needed(0.9999, 0.05) == 29_956
    assert bounds.share_bounds(29_955, 0, 0.05)[0] < 0.9999
    assert bounds.share_bounds(29_956, 0, 0.05)[0] >= 0.9999


def test_the_bounds_are_those_of_the_binomial():
    lower, upper = bounds.share_bounds(990, 10, 0.05)
    assert binom.cdf(10, 1000, 1 - lower) == pytest.approx(0.05)
    assert binom.sf(9, 1000, 1 - upper) == pytest.approx(0.05)


def tables(rows, batch):
    shards = pa.array([f"{row % 7}.tar" for row in range(rows)])
    table = clips.from_columns({"row": pa.array(range(rows)), "shard": shards})
    return [table.slice(at, batch) for at in range(0, rows, batch)]


def test_a_draw_does_not_depend_on_batches_and_extends_a_smaller_one():
    def rows(batch, size):
        drawn = draw(tables(3000, batch), size, seed=1, sharded=True)
        return drawn.sample.sort_by("rank")["row"].to_pylist(), drawn.ends["row"].to_pylist()

    assert rows(3000, 100) == rows(64, 100)
    assert rows(500, 20)[0] == rows(64, 100)[0][:20]
    assert (len(set(rows(64, 100)[0])), rows(64, 100)[1]) == (100, list(range(2993, 3000)))


def test_every_part_of_a_manifest_is_drawn_from_alike():
    parts = tables(5000, 500)
    drawn = [draw(parts, 200, seed, sharded=False).sample["row"] for seed in range(20)]
    assert chisquare(np.bincount(np.concatenate(drawn) // 250)).pvalue > 0.01


@pytest.mark.parametrize(
    ("every", "keys", "status", "method", "tested"),
    [
        (0, {"samples": 29}, "pass", "fixed", 29),
        (0, {"samples": 28}, "inconclusive", "fixed", 28),
        (0, {"samples": 28, "confidence": 0.9}, "pass", "fixed", 28),
        (0, {"samples": 5, "confidence": None}, "pass", "ratio", 5),
        (0, {"samples": 399, "min_success": 1}, "inconclusive", "fixed", 399),
        (0, {"samples": 400}, "pass", "all", 400),
        (0, {}, "pass", "sequential", 36),
        (0, {"min_success": 0.99}, "pass", "all", 400),
        (0, {"min_success": 1}, "pass", "all", 400),
        (2, {}, "fail", "sequential", 36),
        (2, {"samples": 29}, "fail", "fixed", 29),
        (2, {"samples": 29, "confidence": None}, "fail", "ratio", 29),
        (9, {}, "inconclusive", "sequential", 290),
        (9, {"samples": "all"}, "fail", "all", 400),
        (10, {"samples": "all"}, "pass", "all", 400),
    ],
)
def test_the_bound_decides(lab, check, every, keys, status, method, tested):
    data = [BAD if every and row % every == 0 else good for row, good in enumerate(distinct(400))]
    found = check("decode", **corpus(lab, data), **{"min_success": 0.9} | keys)
    evidence = found.evidence
    assert (found.status, evidence.method, evidence.samples_tested) == (status, method, tested)
    assert (evidence.rows, evidence.failed) == (400, len(bad_rows(found)))
    red = {code for code, _, _ in findings(found)}
    if status == "fail":  # Half the sample is bad, and the other half proves too little.
        red.discard("too_few_samples")
    codes = {"pass": set(), "fail": {"truncated"}, "inconclusive": {"too_few_samples"}}
    assert red == codes[status]


def test_a_seed_fixes_the_sample(lab, check):
    rows = [row for shard in range(4) for row in pack(lab / f"{shard}.tar", [BAD] * 50)]
    settings = write_rows(lab, rows) | {"samples": 40}
    first = check("decode", **settings, seed="random")
    again = check("decode", **settings, seed=first.evidence.seed)
    assert without_timings(again) == without_timings(first)
    assert bad_rows(check("decode", **settings, seed="random")) != bad_rows(first)


def test_a_failing_sample_grows_until_a_waiver_could_leave_it_proven(lab, check):
    rows = pack(lab / "good.tar", distinct(260)) + pack(lab / "bad.tar", [BAD] * 140)
    found = check("decode", **write_rows(lab, rows), min_success=0.9)
    waiver = Waiver("audio.decode[a]", "known", "2999-01-01", where="bad.tar")
    assert (found.status, decide(found, [waiver]).status) == ("fail", "waived")


def test_broken_shards_fail_a_sample_that_missed_their_bad_rows(lab, check):
    rows = pack(lab / "big.tar", [GOOD] * 1000)
    os.truncate(lab / "big.tar", rows[-1]["tar_offset_data"])
    rows = [rows[0] | {"tar_path": "gone.tar"}, *reversed(rows)]
    found = check("decode", **write_rows(lab, rows), samples=29, min_success=0.9)
    assert found.evidence.failed == 0
    assert findings(found) == {
        ("missing_shard", "gone.tar", "fail"),
        ("short_shard", "big.tar", "fail"),
    }
