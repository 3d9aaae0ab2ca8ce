"""`alignment.capture`: every record is valid, and every rank is there."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.opened import RankCapture
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True)
class CaptureEvidence:
    files: Count
    timed_records: Count
    """Valid records with a duration above 0."""
    heartbeats: Count
    """Valid records with a duration of 0."""
    sessions: Count
    """Runs of one engine between restarts."""


def check_capture(
    rank_capture: RankCapture, executor: Executor | None = None
) -> Measurement[CaptureEvidence]:
    """Count the records, and name each one that is invalid."""
    capture = rank_capture.read(executor)
    timed = sum(len(stream) for session in capture.sessions for stream in session.streams)
    evidence = CaptureEvidence(
        files=len(capture.records.sources),
        timed_records=timed,
        heartbeats=int(np.count_nonzero(capture.records.wall_time == 0)),
        sessions=len(capture.sessions),
    )
    present = min((len(session.streams) for session in capture.sessions), default=0)
    summary = (
        f"{counted(timed, 'timed record')}, {counted(len(capture.findings), 'fault')}; "
        f"{present:,} of {counted(len(capture.settings.expected_ranks), 'rank')} present"
    )
    return Measurement(summary, evidence, capture.findings, sound=timed)
