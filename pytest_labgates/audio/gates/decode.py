"""`audio.decode`: decode every clip, or enough of a random sample to bound the rest."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips, passes
from pytest_labgates.audio.codes import SHARD_FAULTS, SKIPPED, UNJUDGED
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import sampling
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.verdicts import bounds
from pytest_labgates.audio.verdicts.corpus import copied_shards, tallied
from pytest_labgates.audio.verdicts.tally import Counts, Tally
from pytest_labgates.core.declaration.rules import Count, NonNegative, Share
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True, kw_only=True)
class DecodeEvidence(Counts):
    """Evidence of audio.decode."""

    method: Literal["all", "fixed", "sequential", "ratio"]
    """Every row, a sample of fixed size, one that grew until it decided, or its plain ratio."""
    samples_tested: Count
    """The clips on which the bounds rest."""
    upper_bound: Share
    """The greatest share of sound rows that the sample allows."""
    confidence: float | None
    """The confidence of the bounds, if they come from a sample."""
    seed: int | None
    """The seed of the sample."""
    audio_hours_decoded: NonNegative


def decode_sample(manifest: Manifest, executor: Executor) -> Measurement[DecodeEvidence]:
    """At least `min_success` of the clips decode as their rows declare them."""
    settings, workers = manifest.settings, passes.examiners(manifest, executor, "decode")
    if looks := bounds.plan(settings):
        seed = secrets.randbits(32) if settings.seed == "random" else int(settings.seed)
        with workers.on_a_sample():
            is_sharded = manifest.layout.storage != "files"
            listed = manifest.layout.read((), workers)
            drawn = sampling.draw(listed, looks[-1].samples, seed, is_sharded)
            if drawn.rows > looks[-1].samples:
                return _of_sample(manifest, workers, drawn, looks, seed)
        rows = clips.replaced(drawn.sample.sort_by("row"), rank=pa.nulls(drawn.rows, pa.int64()))
        tables = itertools.chain([rows], drawn.aside.tables())
        verdicts = passes.Pass(manifest, workers, tables).examined()
    else:
        verdicts = passes.all_decoded(manifest, workers)
    tally = tallied(manifest, workers, verdicts.tables)
    unmet = tally.of_size(tally.success, tally.seconds)
    return _measured(tally, workers, unmet, None, method="all", confidence=None, seed=None)


def _measured(
    tally: Tally, workers: Workers, unmet: Iterable[Finding], risk: float | None, **fields: Any
) -> Measurement[DecodeEvidence]:
    return tally.measurement(
        DecodeEvidence,
        "in a sample decode" if fields["method"] == "ratio" else "decode",
        [*unmet, *tally.of_silence(risk)],
        risk,
        samples_tested=tally.judged,
        upper_bound=bounds.share_bounds(tally.success, tally.failed, risk)[1],
        audio_hours_decoded=round(tally.seconds / 3600, 4),
        **fields | workers.traffic(),
    )


def _of_sample(
    manifest: Manifest, workers: Workers, drawn: sampling.Draw, looks: list[bounds.Look], seed: int
) -> Measurement[DecodeEvidence]:
    rows = clips.sorted_by(clips.joined([drawn.sample, drawn.ends]), "shard")
    rows = clips.joined(workers.located([rows]))
    ranks, done = clips.numbers(rows["rank"]), 0
    sample: list[pa.Table] = []
    for look in looks:
        fresh = rows.filter((ranks >= done) & (ranks < look.samples))
        for table in workers.examined([fresh], len(fresh)):
            sample.append(table)
            manifest.lab.progress(done := done + len(table), look.samples, "clips")
        done, tally = look.samples, tallied(manifest, workers, sample.copy, is_sample=True)
        if _is_decided(manifest, tally, look):
            break
    # What stops a loader or loses a whole shard is not left to chance.
    tested = pc.field("row").isin(rows["row"].filter((ranks >= 0) & (ranks < done)))
    ends = rows.filter(ranks < 0)
    grave = ends.filter(clips.has_code(ends, [*SHARD_FAULTS, *UNJUDGED]))
    tally.add_uncounted(grave.filter(~tested))
    for table in copied_shards(manifest, workers, ends):
        tally.add_uncounted(table)
    workers.finish()
    total = drawn.rows
    for table in drawn.aside.tables():
        tally.add_uncounted(table)
        _, named = clips.split(table, clips.has_code(table, [SKIPPED]))
        total += len(named) - named["row"].null_count
    settings, unmet = manifest.settings, list(tally.of_size(total - tally.failed, None))
    if "min_hours" in settings.expect and settings.scan == "none" and tally.timed < tally.success:
        message = (
            "does not state every duration, so no gate could add up `expect.min_hours`. "
            "Set `scan: headers` or `samples: all`."
        )
        unmet.append(Finding.inconclusive("hours_unknown", manifest.name, message, whole=True))
    method = "sequential" if len(looks) > 1 else "ratio" if look.risk is None else "fixed"
    fields = {"rows": total, "method": method, "confidence": settings.confidence, "seed": seed}
    return _measured(tally, workers, unmet, look.risk, **fields)


def _is_decided(manifest: Manifest, tally: Tally, look: bounds.Look) -> bool:
    """A sample that fails goes on until its sound clips would pass, as they must under a waiver."""
    settings = manifest.settings
    lower, upper = bounds.share_bounds(tally.success, tally.failed, look.risk)
    if upper < settings.min_success:
        would_pass = bounds.share_bounds(tally.success, 0, look.risk)[0] >= settings.min_success
        return would_pass or tally.failed > tally.success
    is_open = any(each.status is Status.INCONCLUSIVE for each in tally.of_silence(look.risk))
    return lower >= settings.min_success and not is_open
