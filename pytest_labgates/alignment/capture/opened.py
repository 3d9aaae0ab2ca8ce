"""A capture as the `rank_capture` fixture gives it, and as the gates read it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pytest_labgates.alignment.capture.records import Records, read_records
from pytest_labgates.alignment.capture.sessions import Session, split_sessions
from pytest_labgates.alignment.formats import format_of
from pytest_labgates.alignment.formats.base import Calls, Format, Source, on_one_host
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.findings import FindingTable
from pytest_labgates.core.lab import Lab, no_match
from pytest_labgates.core.reading.patterns import fields_in
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import listed


@dataclass(frozen=True)
class Capture:
    """The records of a capture, valid or not."""

    settings: Settings
    guessed: frozenset[str]
    records: Records
    sessions: Sequence[Session]
    findings: Sequence[Finding]

    @property
    def has_one_clock(self) -> bool:
        """Whether the user vouches for it, or all traces name one host."""
        is_vouched = self.settings.clock == "shared" and "clock" not in self.guessed
        return is_vouched or on_one_host(self.records.calls.values())

    @property
    def has_times(self) -> bool:
        return all(source.format.has_times for source in self.records.sources)

    def calls_of(self, session: Session) -> dict[int, Calls]:
        """Each rank's collectives, or nothing if the capture is not all traces or dumps."""
        calls, job = self.records.calls, {}
        for stream in session.streams if len(calls) == len(self.records.sources) else ():
            files = dict.fromkeys(self.records.file[stream.rows].tolist())
            job[stream.rank] = functools.reduce(Calls.then, (calls[file] for file in files))
        return job

    def require_valid(self, unless: Collection[str] = ()) -> None:
        """The other gates cannot judge a capture that `alignment.capture` rejects."""
        for finding in self.findings:
            if finding.code not in ("torn_line", *unless) or not self.sessions:
                raise InputError("blocked", finding.where, "is invalid: see alignment.capture.")


class RankCapture:
    """A subject's files. Gates of your own use `settings` and `table()`."""

    def __init__(self, lab: Lab, settings: Settings) -> None:
        self.settings = settings
        self._lab = lab
        self._capture: Capture | None = None

    def table(self) -> pa.Table:
        """Every record, heartbeats too, in file order. An invalid capture raises InputError."""
        capture = self.read()
        capture.require_valid()
        return capture.records.table(np.arange(len(capture.records.line)))

    def read(self, executor: Executor | None = None) -> Capture:
        """Invalid records are kept as faults. Only an unusable file raises."""
        if self._capture is None:
            sources = {source.file.name: source for source in _sources(self._lab, self.settings)}
            read = functools.partial(self._read, list(sources.values()), executor)
            # A table is read again as quickly as it would be handed from one gate to the next.
            is_slow = any(source.format.has_calls for source in sources.values())
            self._capture = self._lab.once("capture", read) if is_slow else read()
        return self._capture

    def _read(self, sources: Sequence[Source], executor: Executor | None) -> Capture:
        lab, settings, faults = self._lab, self.settings, FindingTable()
        records = read_records(sources, settings, faults, lab.progress, executor)
        sessions = split_sessions(records, settings, faults)
        faults.extend(_missing_ranks(sessions, settings))
        if not sessions and not faults:
            message = "holds no record. Record it again."
            faults.extend([Finding("no_records", settings.patterns[0], message, whole=True)])
        return Capture(settings, lab.guessed, records, sessions, faults)


def open_capture(lab: Lab, settings: Settings) -> RankCapture:
    """The files are read when a gate first asks for them."""
    return RankCapture(lab, settings)


def first_format(lab: Lab, settings: Settings) -> Format | None:
    """The format of the first file, which decides what gates a subject has. None if it has none."""
    try:
        return next(_sources(lab, settings)).format
    except InputError:
        return None


def _sources(lab: Lab, settings: Settings) -> Iterator[Source]:
    for pattern in settings.patterns:
        if "rank" not in fields_in(pattern):
            yield from (Source(file, format_of(file)) for file in lab.files(pattern))
            continue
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
