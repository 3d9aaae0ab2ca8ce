"""`audio.scan`: every row is held against its tar header and its container, without decoding."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal

from pytest_labgates.audio.containers.verdict import Depth, require_decoder
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.passes import Pass
from pytest_labgates.audio.pipeline.workers import Workers
from pytest_labgates.audio.verdicts import conclusions
from pytest_labgates.audio.verdicts.corpus import tallied
from pytest_labgates.audio.verdicts.tally import Counts
from pytest_labgates.core.declaration.rules import NonNegative
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True, kw_only=True)
class ScanEvidence(Counts):
    """Evidence of audio.scan."""

    depth: Literal["headers", "checksums"]
    audio_hours: NonNegative
    """How long the sound rows last, by their clips' headers."""


def scan_clips(manifest: Manifest, executor: Executor) -> Measurement[ScanEvidence]:
    """At least `min_success` of all clips are whole, and are what their rows say."""
    require_decoder(manifest.settings.decoder)
    depth: Depth = "checksums" if manifest.settings.scan == "checksums" else "headers"
    workers = Workers(executor, manifest.job(depth))
    tally = tallied(manifest, workers, Pass(manifest, workers).examined().tables)
    return conclusions.measurement(
        manifest,
        tally,
        ScanEvidence,
        f"have sound {depth}",
        list(conclusions.of_size(manifest, tally.success, tally.seconds)),
        depth=depth,
        audio_hours=round(tally.seconds / 3600, 4),
        **workers.traffic(),
    )
