"""`audio.scan`: every row is held against its tar header and its container, without decoding."""

from __future__ import annotations

import time
from concurrent.futures import Executor
from dataclasses import dataclass

from pytest_labgates.audio.containers.verdict import Depth
from pytest_labgates.audio.gates.counting import Counts
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import dispatch
from pytest_labgates.core.results import Measurement

_NEVER_PROVEN = [
    "that the samples decode, are finite, or match a FLAC's MD5",
    "the samples of WAV and SPHERE, or the inside of an MP3 frame: no checksum covers them",
]
NOT_PROVEN = {
    "checksums": _NEVER_PROVEN,
    "headers": ["the bytes between the header and the last frame of FLAC or MP3", *_NEVER_PROVEN],
}


@dataclass(frozen=True)
class ScanEvidence(Counts):
    depth: str
    not_proven: list[str]
    audio_hours: float
    rows_resumed: int
    elapsed_s: float


def scan_clips(manifest: Manifest, executor: Executor) -> Measurement[ScanEvidence]:
    """At least `min_success` of all clips are whole, and are what their rows say."""
    started = time.perf_counter()
    depth: Depth = "checksums" if manifest.settings.scan == "checksums" else "headers"
    tally = dispatch.every_row(manifest, executor, depth, manifest.layout.read((), executor))
    evidence = ScanEvidence(
        **tally.counts(lower_bound=tally.ratio),
        depth=depth,
        not_proven=NOT_PROVEN[depth],
        audio_hours=round(tally.seconds / 3600, 4),
        rows_resumed=tally.rows_resumed,
        elapsed_s=round(time.perf_counter() - started, 3),
    )
    findings = tally.findings(within_limit=tally.ratio >= manifest.settings.min_success)
    return Measurement(tally.summary(f"have sound {depth}"), evidence, findings, tally.artifacts())
