"""`alignment.capture`: every record is valid, and every rank is there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pytest_labgates.alignment.capture.records import Faults, Records, read_records
from pytest_labgates.alignment.capture.sessions import Session, split_sessions
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.tables import place
from pytest_labgates.core.results import LIST_CAP, Finding, InputError, Measurement
from pytest_labgates.core.text import counted, listed

REMEDIES = {
    "bad_record": "Repair or remove the record.",
    "bad_duration": "A duration is a finite number of seconds, 0 for a heartbeat. Repair or "
    "remove the record.",
    "unknown_rank": "Add the rank to `ranks`, or remove its records.",
    "unknown_version": "Only version 1 of the metrics is understood. Record in that version.",
    "sampled_trace": "A sampled trace omits most iterations and cannot be aligned. Set "
    "DYN_FPM_MODE=full and record again.",
    "duplicate": "Remove the copy, or check that no two files hold the same recording.",
    "clock_backwards": "The clock was set back, or records overtook each other. Cut the capture "
    "there, or record again.",
    "torn_line": "The writer was probably stopped in mid-line, so this last line is left out.",
}


@dataclass(frozen=True)
class RankCapture:
    """A capture, valid or not. Gates of your own use `settings` and `table()`."""

    settings: Settings
    _records: Records
    _sessions: Sequence[Session]
    _faults: Faults

    def table(self) -> pa.Table:
        """Every record, heartbeats too, in file order. An invalid capture raises InputError."""
        records, _ = valid_parts(self)
        return records.table(np.arange(len(records.line)))


@dataclass(frozen=True)
class RankCount:
    worker_id: str
    restart: int
    dp_rank: int
    timed_records: int
    lost_in_transport: int


@dataclass(frozen=True)
class CaptureEvidence:
    files: int
    timed_records: int
    heartbeats: int
    bad_records: int
    torn_lines: int
    missing_ranks: int
    workers: int
    sessions: int
    ranks: list[RankCount]
    ranks_total: int


def open_capture(lab: Lab, settings: Settings) -> RankCapture:
    """Read a capture. Invalid records are kept as faults; only an unusable file raises."""
    files = {file.name: file for pattern in settings.patterns for file in lab.files(pattern)}
    faults = Faults()
    records = read_records(list(files.values()), settings.expected_ranks, faults)
    return RankCapture(settings, records, split_sessions(records, settings, faults), faults)


def valid_parts(capture: RankCapture) -> tuple[Records, Sequence[Session]]:
    """What the other gates work on. They cannot judge a capture that this gate rejects."""
    for finding in _findings(capture):
        if finding.status.red:
            message = f"The capture is invalid (see alignment.capture): {finding.message}"
            raise InputError("invalid_capture", finding.where, message)
    return capture._records, capture._sessions


def check_capture(capture: RankCapture) -> Measurement[CaptureEvidence]:
    """Count the records, and report each kind of fault once per file, at its first line."""
    records, sessions = capture._records, capture._sessions
    findings = list(_findings(capture))
    bad = _bad_records(capture._faults)
    torn = sum(finding.code == "torn_line" for finding in findings)
    counts = [
        RankCount(
            session.worker_id,
            session.restart,
            stream.rank,
            len(stream),
            int(stream.position[-1] - stream.position[0]) + 1 - len(stream),
        )
        for session in sessions
        for stream in session.streams
    ]
    evidence = CaptureEvidence(
        files=len(records.files),
        timed_records=sum(count.timed_records for count in counts),
        heartbeats=int(np.count_nonzero(records.wall_time == 0)),
        bad_records=len(bad) - torn,
        torn_lines=torn,
        missing_ranks=sum(finding.code == "missing_rank" for finding in findings),
        workers=len(records.workers),
        sessions=len(sessions),
        ranks=counts[:LIST_CAP],
        ranks_total=len(counts),
    )
    present = min((len(session.streams) for session in sessions), default=0)
    summary = (
        f"{counted(evidence.timed_records, 'timed record')}, {evidence.bad_records:,} invalid; "
        f"{present} of {counted(len(capture.settings.expected_ranks), 'rank')} present"
    )
    artifacts: dict[str, object] = {"bad_records": bad} if len(bad) else {}
    if len(counts) > LIST_CAP:
        artifacts["ranks"] = counts
    return Measurement(summary, evidence, findings, artifacts)


def _findings(capture: RankCapture) -> Iterator[Finding]:
    faults, settings = capture._faults, capture.settings
    for (file, code), parts in faults.lines.items():
        lines = np.concatenate(parts)
        more = f", and {counted(len(lines) - 1, 'more such record')}" if len(lines) > 1 else ""
        message = f"{faults.details[file, code]}{more}. {REMEDIES[code]}"
        kind = Finding.warning if code == "torn_line" else Finding
        yield kind(code, place(file, int(lines[0])), message)
    if not capture._sessions and all(code == "torn_line" for _, code in faults.lines):
        yield Finding("no_records", settings.patterns[0], "holds no record. Record it again.")
    for session in capture._sessions:
        present = [stream.rank for stream in session.streams]
        for rank in sorted(set(settings.expected_ranks).difference(present)):
            yield Finding(
                "missing_rank",
                f"{session.name} rank {rank}",
                f"has no valid timed record. Ranks that have: {listed(present) or 'none'}. "
                "Correct `ranks`, add the rank's file to `capture`, or record again.",
            )


def _bad_records(faults: Faults) -> pa.Table:
    schema = pa.schema({"file": pa.string(), "line": pa.int64(), "code": pa.string()})
    parts = [schema.empty_table()]
    for (file, code), found in faults.lines.items():
        lines = np.concatenate(found)
        columns = [pa.repeat(file.name, len(lines)), lines, pa.repeat(code, len(lines))]
        parts.append(pa.table(columns, schema=schema))
    return pa.concat_tables(parts)
