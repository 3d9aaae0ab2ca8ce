"""`audio.scan`: every row is held against its tar header and its container, without decoding."""

from __future__ import annotations

import time
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Annotated, Literal

from pytest_labgates.audio.containers.verdict import NOT_PROVEN, Depth
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.pipeline import dispatch
from pytest_labgates.audio.verdicts import expectations
from pytest_labgates.audio.verdicts.evidence import Counts
from pytest_labgates.audio.verdicts.judging import Judgement
from pytest_labgates.core.declaration.rules import NOT_EMPTY, Count, NonNegative
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True, kw_only=True)
class ScanEvidence(Counts):
    """Evidence of audio.scan."""

    depth: Literal["headers", "checksums"]
    not_proven: Annotated[list[str], NOT_EMPTY]
    """What a scan of this depth cannot see."""
    audio_hours: NonNegative
    """How long the sound rows last, by their clips' headers."""
    rows_resumed: Count
    """The rows whose verdicts come from an interrupted run."""
    elapsed_s: NonNegative


def scan_clips(manifest: Manifest, executor: Executor) -> Measurement[ScanEvidence]:
    """At least `min_success` of all clips are whole, and are what their rows say."""
    started = time.perf_counter()
    depth: Depth = "checksums" if manifest.settings.scan == "checksums" else "headers"
    workers = dispatch.resuming_workers(manifest, executor, depth)
    tally = dispatch.every_row(manifest, workers, manifest.layout.read((), workers))
    unmet = list(expectations.of_size(manifest, tally.success, tally.seconds))
    return Judgement(manifest, tally, unmet).measurement(
        ScanEvidence,
        f"have sound {depth}",
        depth=depth,
        not_proven=NOT_PROVEN[depth],
        audio_hours=round(tally.seconds / 3600, 4),
        rows_resumed=workers.saved.rows_loaded if workers.saved else 0,
        elapsed_s=round(time.perf_counter() - started, 3),
        **workers.traffic(),
    )
