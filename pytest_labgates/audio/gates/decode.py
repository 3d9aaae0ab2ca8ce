"""`audio.decode`: decode every clip, or enough of a random sample to bound the rest."""

from __future__ import annotations

import secrets
import time
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import SHARD_FAULTS, UNJUDGED
from pytest_labgates.audio.gates.counting import Counts, Tally, percent
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import bounds, dispatch, grouping, sampling
from pytest_labgates.core.results import Finding, Measurement


@dataclass(frozen=True)
class DecodeEvidence(Counts):
    method: str
    samples_tested: int
    upper_bound: float
    confidence: float | None
    seed: int | None
    extra_rows: int
    rows_resumed: int
    elapsed_s: float
    audio_hours_decoded: float
    throughput_audio_sec_per_sec: float


@dataclass(frozen=True)
class _Outcome:
    """With no `risk`, the plain ratio decides. With no `seed`, every row was decoded."""

    tally: Tally
    method: str = "all"
    rows: int | None = None
    risk: float | None = None
    seed: int | None = None
    extra_rows: int = 0


def decode_sample(manifest: Manifest, executor: Executor) -> Measurement[DecodeEvidence]:
    """At least `min_success` of the clips decode as their rows declare them."""
    started, settings = time.perf_counter(), manifest.settings
    outcome = _decode(manifest, executor)
    tally, elapsed = outcome.tally, time.perf_counter() - started
    lower, upper = bounds.success_bounds(tally.success, tally.failed, outcome.risk)
    findings = tally.findings(within_limit=upper >= settings.min_success)
    if tally.judged and lower < settings.min_success <= upper:
        findings.append(_too_few(manifest, tally, lower))
    evidence = DecodeEvidence(
        **tally.counts(lower, outcome.rows),
        method=outcome.method,
        samples_tested=tally.judged,
        upper_bound=upper,
        confidence=None if outcome.risk is None else settings.confidence,
        seed=outcome.seed,
        extra_rows=outcome.extra_rows,
        rows_resumed=tally.rows_resumed,
        elapsed_s=round(elapsed, 3),
        audio_hours_decoded=round(tally.seconds / 3600, 4),
        throughput_audio_sec_per_sec=round(max(tally.seconds - tally.seconds_resumed, 0) / elapsed),
    )
    if outcome.risk is None:
        summary = tally.summary("decode" if outcome.seed is None else "in a sample decode")
    else:
        refuted = upper < settings.min_success
        bound = f"at most {percent(upper)}" if refuted else f"at least {percent(lower)}"
        summary = (
            f"{tally.success:,} of {tally.judged:,} sampled clips decode: {bound} of all, "
            f"limit {percent(settings.min_success)}"
        )
    return Measurement(summary, evidence, findings, tally.artifacts())


def _decode(manifest: Manifest, executor: Executor) -> _Outcome:
    settings, tables = manifest.settings, manifest.layout.read((), executor)
    if not (looks := bounds.plan(settings)):
        return _Outcome(dispatch.every_row(manifest, executor, "decode", tables))
    seed = secrets.randbits(32) if settings.seed == "random" else int(settings.seed)
    drawn = sampling.draw(tables, looks[-1].samples, seed, manifest.layout.storage != "files")
    if drawn.rows <= looks[-1].samples:
        rows = clips.replaced(drawn.sample.sort_by("row"), rank=[None] * drawn.rows)
        shard_faults = drawn.spares.filter(drawn.spares["row"].is_null())
        outcome = _Outcome(dispatch.every_row(manifest, executor, "decode", [rows, shard_faults]))
    else:
        outcome = _decode_drawn(manifest, executor, drawn, looks, seed)
    outcome.tally.skipped = drawn.skipped
    return outcome


def _decode_drawn(
    manifest: Manifest,
    executor: Executor,
    drawn: sampling.Draw,
    looks: list[bounds.Look],
    seed: int,
) -> _Outcome:
    job, tally = replace(dispatch.job_for(manifest, "decode"), complete=False), Tally(manifest)
    rows = grouping.sorted_by_shard(clips.joined([drawn.sample, drawn.spares]))
    rows = clips.joined(dispatch.located(job, executor, [rows]))
    ranks, done = clips.numbers(rows["rank"]), 0
    for look in looks:
        fresh = rows.filter((ranks >= done) & (ranks < look.samples))
        tally.add_all(dispatch.examined(job, executor, [fresh]), look.samples)
        done = look.samples
        lower, upper = bounds.success_bounds(tally.success, tally.failed, look.risk)
        if not lower < manifest.settings.min_success <= upper:
            break
    tested = rows.filter((ranks >= 0) & (ranks < done))
    extras = _extras(rows.filter(ranks < 0), tested, job.storage != "files")
    for table in dispatch.examined(job, executor, [extras]):
        tally.add(table, counts=False)
    method = "sequential" if len(looks) > 1 else "ratio" if look.risk is None else "fixed"
    extra_rows = len(extras) - extras["row"].null_count
    return _Outcome(tally, method, drawn.rows, look.risk, seed, extra_rows)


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


def _too_few(manifest: Manifest, tally: Tally, lower: float) -> Finding:
    settings = manifest.settings
    remedy = "Set `samples: all`"
    if settings.confidence and settings.min_success < 1 and settings.samples != "auto":
        needed = bounds.clean_samples_needed(settings.min_success, 1 - settings.confidence)
        remedy = f"It takes {needed:,} with no failure. Set `samples: auto` or `samples: all`"
    message = (
        f"{tally.judged:,} samples, of which {tally.failed:,} failed, prove only "
        f"{percent(lower)}, and the limit is {percent(settings.min_success)}. {remedy}."
    )
    return Finding.inconclusive("too_few_samples", manifest.name, message)
