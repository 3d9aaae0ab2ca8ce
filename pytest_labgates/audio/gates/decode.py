"""`audio.decode`: decode every clip, or enough of a random sample to bound the rest."""

from __future__ import annotations

import itertools
import secrets
import time
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import SHARD_FAULTS, SKIPPED, UNJUDGED
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import dispatch, grouping, sampling
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.verdicts import bounds, expectations
from pytest_labgates.audio.verdicts.counting import Tally
from pytest_labgates.audio.verdicts.evidence import Counts
from pytest_labgates.audio.verdicts.judging import Judgement
from pytest_labgates.core.declaration.rules import Count, NonNegative, Share
from pytest_labgates.core.results import Finding
from pytest_labgates.core.verdict import Measurement

Method = Literal["all", "fixed", "sequential", "ratio"]


@dataclass(frozen=True, kw_only=True)
class DecodeEvidence(Counts):
    """Evidence of audio.decode."""

    method: Method
    """Every row, a sample of fixed size, one that grew until it decided, or its plain ratio."""
    samples_tested: Count
    """The clips on which the bounds rest."""
    upper_bound: Share
    """The greatest share of sound rows that the sample allows."""
    confidence: float | None
    """The confidence of the bounds, if they come from a sample."""
    seed: int | None
    """The seed of the sample."""
    extra_rows: Count
    """The rows decoded beside the sample, for shards and languages that it missed."""
    rows_resumed: Count
    """The rows whose verdicts come from an interrupted run."""
    elapsed_s: NonNegative
    audio_hours_decoded: NonNegative
    throughput_audio_sec_per_sec: NonNegative


@dataclass(frozen=True)
class _Outcome:
    """With no `risk`, the plain ratio decides. With no `seed`, every row was decoded."""

    tally: Tally
    rows: int
    method: Method = "all"
    risk: float | None = None
    seed: int | None = None
    extra_rows: int = 0


def decode_sample(manifest: Manifest, executor: Executor) -> Measurement[DecodeEvidence]:
    """At least `min_success` of the clips decode as their rows declare them."""
    started = time.perf_counter()
    workers = dispatch.resuming_workers(manifest, executor, "decode")
    outcome = _decode(manifest, workers)
    tally, elapsed = outcome.tally, time.perf_counter() - started
    fresh_seconds = tally.seconds - (workers.saved.seconds_loaded if workers.saved else 0)
    is_plain_sample = outcome.method == "ratio"
    return Judgement(manifest, tally, _unmet(manifest, outcome), outcome.risk).measurement(
        DecodeEvidence,
        "in a sample decode" if is_plain_sample else "decode",
        rows=outcome.rows,
        method=outcome.method,
        confidence=None if outcome.risk is None else manifest.settings.confidence,
        seed=outcome.seed,
        extra_rows=outcome.extra_rows,
        rows_resumed=workers.saved.rows_loaded if workers.saved else 0,
        elapsed_s=round(elapsed, 3),
        audio_hours_decoded=round(tally.seconds / 3600, 4),
        throughput_audio_sec_per_sec=round(max(fresh_seconds, 0) / elapsed),
        **workers.traffic(),
    )


def _unmet(manifest: Manifest, outcome: _Outcome) -> list[Finding]:
    tally = outcome.tally
    if outcome.method == "all":
        found = list(expectations.of_size(manifest, tally.success, tally.seconds))
    else:
        found = list(expectations.of_size(manifest, outcome.rows - tally.failed, None))
        if tally.timed < tally.success:
            found += expectations.of_unmeasured_hours(manifest)
    return [*found, *expectations.of_silence(manifest, tally, outcome.risk)]


def _decode(manifest: Manifest, workers: Workers) -> _Outcome:
    settings = manifest.settings
    if looks := bounds.plan(settings):
        seed = secrets.randbits(32) if settings.seed == "random" else int(settings.seed)
        with workers.on_a_sample():
            is_sharded = manifest.layout.storage != "files"
            tables = manifest.layout.read((), workers)
            drawn = sampling.draw(tables, looks[-1].samples, seed, is_sharded)
            if drawn.rows > looks[-1].samples:
                return _decode_drawn(manifest, workers, drawn, looks, seed)
        rows = clips.replaced(drawn.sample.sort_by("row"), rank=pa.nulls(drawn.rows, pa.int64()))
        tally = dispatch.every_row(manifest, workers, itertools.chain([rows], drawn.aside))
    else:
        tally = dispatch.every_row(manifest, workers, manifest.layout.read((), workers))
    return _Outcome(tally, tally.judged + tally.unjudged)


def _decode_drawn(
    manifest: Manifest, workers: Workers, drawn: sampling.Draw, looks: list[bounds.Look], seed: int
) -> _Outcome:
    tally = dispatch.tally_for(manifest)
    rows = grouping.sorted_by_shard(clips.joined([drawn.sample, drawn.spares]))
    rows = clips.joined(workers.located([rows]))
    ranks, done = clips.numbers(rows["rank"]), 0
    for look in looks:
        fresh = rows.filter((ranks >= done) & (ranks < look.samples))
        for table in workers.examined([fresh], len(fresh)):
            tally.add(table)
            manifest.lab.progress(tally.seen, look.samples, "clips")
        done = look.samples
        if _is_decided(manifest, tally, look):
            break
    tested = rows.filter((ranks >= 0) & (ranks < done))
    extras = _extras(rows.filter(ranks < 0), tested, manifest.layout.storage != "files")
    for table in workers.examined([extras], len(extras)):
        tally.add(table, counts=False)
    total = drawn.rows
    for table in drawn.aside:
        tally.add(table, counts=False)
        _, named = clips.split(table, clips.has_code(table, [SKIPPED]))
        total += len(named) - named["row"].null_count
    method: Method = "sequential" if len(looks) > 1 else "ratio" if look.risk is None else "fixed"
    return _Outcome(tally, total, method, look.risk, seed, len(extras) - extras["row"].null_count)


def _is_decided(manifest: Manifest, tally: Tally, look: bounds.Look) -> bool:
    lower, upper = bounds.share_bounds(tally.success, tally.failed, look.risk)
    if upper < manifest.settings.min_success:
        return True
    silence = expectations.silence_is_within_limit(manifest.settings, tally, look.risk)
    return lower >= manifest.settings.min_success and silence is not None


def _extras(spares: pa.Table, tested: pa.Table, sharded: bool) -> pa.Table:
    """One spare for each shard and language that the sample missed, and any of a broken shard."""
    wanted = np.array(clips.has_code(spares, [*SHARD_FAULTS, *UNJUDGED]))
    for name in ("shard", "language") if sharded else ("language",):
        covered = {None, *pc.unique(tested[name]).to_pylist()}
        covered.update(spares[name].filter(wanted).to_pylist())
        values = spares[name].to_pylist()
        missed = {value: index for index, value in enumerate(values) if value not in covered}
        wanted[list(missed.values())] = True
    is_tested = pc.is_in(spares["row"], tested["row"].combine_chunks())
    return spares.filter(wanted & ~np.asarray(is_tested))
