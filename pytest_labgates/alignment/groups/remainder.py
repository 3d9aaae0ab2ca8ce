"""What waivers leave of a join: the capture without the waived ranks, judged afresh."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial

from pytest_labgates.alignment.capture.opened import RankCapture
from pytest_labgates.core.results import Finding
from pytest_labgates.core.verdict import Evidence, Measurement

Excused = Callable[[Finding], bool]
"""Whether the evidence should read as if a finding were not there."""

Measure = Callable[[RankCapture, Excused], Measurement[Evidence]]


def with_remainder(measure: Measure[Evidence], capture: RankCapture) -> Measurement[Evidence]:
    whole = measure(capture, lambda finding: False)
    return dataclasses.replace(whole, remainder=partial(_rest, measure, capture, whole))


def _rest(
    measure: Measure[Evidence], capture: RankCapture, whole: Measurement[Evidence], waived: Waived
) -> Remainder[Evidence]:
    """A rank is taken out if a waived fault is of the whole rank, not of some of its records."""
    faults = [finding for finding in whole.findings if not finding.conclusion]
    gone = {fault.where for fault in faults if waived.covers(fault) and fault.places is None}
    sessions = []
    for session in capture.sessions:
        streams = [stream for stream in session.streams if session.where(stream) not in gone]
        if session.name not in gone and len(streams) > 1:
            sessions.append(dataclasses.replace(session, streams=streams))
    if not sessions:
        return Remainder(whole.evidence, judged=0)
    again = measure(dataclasses.replace(capture, sessions=sessions), waived.covers)
    known = {(fault.code, fault.where) for fault in faults}
    conclusions = [
        dataclasses.replace(finding, whole=True)
        for finding in again.findings
        if (finding.code, finding.where) not in known
    ]
    return Remainder(again.evidence, judged=len(sessions), conclusions=conclusions)
