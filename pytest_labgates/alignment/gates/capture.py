"""`alignment.capture`: every record is valid, and every rank is there."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.opened import Capture, RankCapture
from pytest_labgates.core.capping import Overflow
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True)
class RankCount:
    worker_id: str
    restart: Count
    dp_rank: Count
    timed_records: Count
    lost_in_transport: Count
    """Records between its first and last that were numbered and did not arrive."""


@dataclass(frozen=True)
class CaptureEvidence:
    files: Count
    timed_records: Count
    """Valid records with a duration above 0."""
    heartbeats: Count
    """Valid records with a duration of 0."""
    bad_records: Count
    workers: Count
    """Distinct values of `worker_id`."""
    sessions: Count
    """Runs of one engine between restarts."""
    ranks: list[RankCount]
    """The ranks of each session, up to 100."""
    ranks_total: Count


def check_capture(
    rank_capture: RankCapture, executor: Executor | None = None
) -> Measurement[CaptureEvidence]:
    """Count the records, and name each one that is invalid."""
    capture = rank_capture.read(executor)
    records = capture.records
    bad = capture.faults.table()
    counts = list(_rank_counts(capture))
    overflow = Overflow()
    evidence = CaptureEvidence(
        files=len(records.sources),
        timed_records=sum(count.timed_records for count in counts),
        heartbeats=int(np.count_nonzero(records.wall_time == 0)),
        bad_records=len(bad),
        workers=len(records.workers),
        sessions=len(capture.sessions),
        ranks=overflow.cap("ranks", counts),
        ranks_total=len(counts),
    )
    present = min((len(session.streams) for session in capture.sessions), default=0)
    summary = (
        f"{counted(evidence.timed_records, 'timed record')}, {evidence.bad_records:,} invalid; "
        f"{present} of {counted(len(capture.settings.expected_ranks), 'rank')} present"
    )
    artifacts = overflow.artifacts
    if len(bad):
        artifacts["bad_records"] = bad
    return Measurement(summary, evidence, capture.findings, artifacts, sound=evidence.timed_records)


def _rank_counts(capture: Capture) -> Iterator[RankCount]:
    records = capture.records
    for session in capture.sessions:
        for stream in session.streams:
            numbered = int(stream.position[-1] - stream.position[0]) + 1
            yield RankCount(
                worker_id=records.workers[records.worker[stream.rows[0]]],
                restart=session.restart,
                dp_rank=stream.rank,
                timed_records=len(stream),
                lost_in_transport=numbered - len(stream),
            )
