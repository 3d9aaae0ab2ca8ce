"""A capture as the `rank_capture` fixture gives it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pytest_labgates.alignment.capture.faults import Faults
from pytest_labgates.alignment.capture.records import Records, read_records
from pytest_labgates.alignment.capture.sessions import Session, split_sessions
from pytest_labgates.alignment.formats import format_of
from pytest_labgates.alignment.formats.base import Source
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.lab import Lab, no_match
from pytest_labgates.core.reading.patterns import fields_in
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import listed


@dataclass(frozen=True)
class RankCapture:
    """A capture, valid or not. Gates of your own use `settings` and `table()`."""

    settings: Settings
    guessed: frozenset[str]
    records: Records
    sessions: Sequence[Session]
    faults: Faults
    findings: Sequence[Finding]

    @property
    def has_one_clock(self) -> bool:
        """Whether the user vouched for it."""
        return self.settings.clock == "shared" and "clock" not in self.guessed

    def table(self) -> pa.Table:
        """Every record, heartbeats too, in file order. An invalid capture raises InputError."""
        self.require_valid()
        return self.records.table(np.arange(len(self.records.line)))

    def require_valid(self) -> None:
        """The other gates cannot judge a capture that `alignment.capture` rejects."""
        for finding in self.findings:
            if finding.code != "torn_line" or not self.sessions:
                raise InputError("blocked", finding.where, "is invalid: see alignment.capture.")


def open_capture(lab: Lab, settings: Settings) -> RankCapture:
    """Read a capture. Invalid records are kept as faults; only an unusable file raises."""
    sources = {
        source.file.name: source
        for pattern in settings.patterns
        for source in _sources(lab, pattern)
    }
    faults = Faults()
    records = read_records(list(sources.values()), settings, faults, lab.progress)
    sessions, on_engines = split_sessions(records, settings, faults)
    findings = faults.findings()
    findings.extend([*on_engines, *_missing_ranks(sessions, settings)])
    if not sessions and not findings:
        message = "holds no record. Record it again."
        findings.extend([Finding("no_records", settings.patterns[0], message, whole=True)])
    return RankCapture(settings, lab.guessed, records, sessions, faults, findings)


def _sources(lab: Lab, pattern: str) -> Iterator[Source]:
    if "rank" not in fields_in(pattern):
        for file in lab.files(pattern):
            yield Source(file, format_of(file))
        return
    matches = lab.find(pattern)
    if not matches:
        raise no_match(pattern)
    for match in matches:
        file, rank = lab.file(match.path), match.fields["rank"]
        is_number = rank.isdecimal() and len(rank) < 10
        yield Source(file, format_of(file), int(rank) if is_number else None)


def _missing_ranks(sessions: Sequence[Session], settings: Settings) -> Iterator[Finding]:
    for session in sessions:
        present = [stream.rank for stream in session.streams]
        message = (
            f"has no valid timed record. Ranks that have: {listed(present) or 'none'}. "
            "Correct `ranks`, add the rank's file to `capture`, or record again."
        )
        if len(sessions) > 1:
            message += " Workers are joined only if they ran at the same time, or by `engines`."
        for rank in sorted(set(settings.expected_ranks).difference(present)):
            yield Finding("missing_rank", f"{session.name} rank {rank}", message)
