"""`alignment.collectives`: in each process group, every rank issues the same collectives."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass

from pytest_labgates.alignment.assumptions import copies, guessed_ranks
from pytest_labgates.alignment.capture.opened import RankCapture
from pytest_labgates.alignment.meetings.desync import desyncs
from pytest_labgates.alignment.meetings.matching import match
from pytest_labgates.core.declaration.rules import Count
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import counted
from pytest_labgates.core.verdict import Measurement


@dataclass(frozen=True)
class CollectivesEvidence:
    process_groups: Count
    """Those with two or more recorded ranks."""
    meetings: Count
    """The collectives that all recorded ranks of their group have."""
    ranks_at_fault: Count


def check_collectives(
    rank_capture: RankCapture, executor: Executor | None = None
) -> Measurement[CollectivesEvidence]:
    """Compare the calls of each group's ranks. One that crashed and left no dump stops nothing."""
    capture = rank_capture.read(executor)
    are_dumps = not capture.has_times
    capture.require_valid(unless=["missing_rank"] if are_dumps else [])
    findings = list(guessed_ranks(capture)) if are_dumps else []
    groups = meetings = ranks = 0
    for session in capture.sessions:
        if not (job := capture.calls_of(session)):
            message = "mixes tables with traces or dumps. Give each kind a subject of its own."
            raise InputError("bad_setting", session.name, message)
        matched = match(job)
        found = desyncs(session.name, job, matched, are_dumps)
        found += copies(capture, session) if are_dumps else ()
        if not found and not any(map(len, matched)):
            message = (
                "has no collective that two of its ranks share. Add the other ranks' files. For "
                "dumps, set TORCH_FR_BUFFER_SIZE above 0."
            )
            found = [Finding.inconclusive("never_met", session.name, message)]
        findings += found
        groups += len(matched)
        meetings += sum(map(len, matched))
        ranks += len(job)
    at_fault = len({finding.where for finding in findings if finding.group})
    summary = f"{counted(meetings, 'meeting')} in {counted(groups, 'group')}; "
    summary += f"{at_fault:,} of {counted(ranks, 'rank')} out of step"
    evidence = CollectivesEvidence(groups, meetings, at_fault)
    return Measurement(summary, evidence, findings, sound=ranks - at_fault if meetings else 0)
