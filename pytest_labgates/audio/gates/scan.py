"""`audio.scan`: every row is held against its tar header and its container, without decoding."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips, passes
from pytest_labgates.audio.containers.verdict import Depth
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.verdicts import bounds
from pytest_labgates.audio.verdicts.corpus import tallied
from pytest_labgates.audio.verdicts.tally import Counts
from pytest_labgates.core.declaration.rules import NonNegative
from pytest_labgates.core.spool import Spool
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True, kw_only=True)
class ScanEvidence(Counts):
    """Evidence of audio.scan."""

    depth: Literal["headers", "checksums"]
    audio_hours: NonNegative
    """How long the sound rows last, by their clips' headers."""


def scan_clips(manifest: Manifest, executor: Executor) -> Measurement[ScanEvidence]:
    """At least `min_success` of all clips are whole, and are what their rows say."""
    depth: Depth = "checksums" if manifest.settings.scan == "checksums" else "headers"
    workers = passes.examiners(manifest, executor, depth)
    if "audio.decode" in manifest.lab.selected and not bounds.plan(manifest.settings):
        verdicts = _after_decoding(manifest, executor, workers)
    else:
        verdicts = passes.Pass(manifest, workers).examined()
    tally = tallied(manifest, workers, verdicts.tables)
    return tally.measurement(
        ScanEvidence,
        f"have sound {depth}",
        tally.of_size(tally.success, tally.seconds),
        depth=depth,
        audio_hours=round(tally.seconds / 3600, 4),
        **workers.traffic(),
    )


def _after_decoding(manifest: Manifest, executor: Executor, workers: Workers) -> Spool:
    """The run decodes every clip, which proves all that a scan does. Only bad ones are scanned."""
    decoders = passes.examiners(manifest, executor, "decode")
    decoded = passes.all_decoded(manifest, decoders)
    workers.spent += decoders.spent
    unjudged = map(_without_faults_of_clips, decoded.tables())
    verdicts = clips.spooled(workers.examined(unjudged, len(decoded)))
    workers.finish()
    return verdicts


def _without_faults_of_clips(table: pa.Table) -> pa.Table:
    has_stopped = clips.has_code(table, ["decoder_crash", "decoder_hang"])
    is_bad = pc.and_(table["code"].is_valid(), pc.or_(table["found_rate"].is_valid(), has_stopped))
    return clips.cleared(table, is_bad, "code", "detail", "found_rate", "found_channels", "trait")
