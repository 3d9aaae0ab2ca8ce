"""Sort records into sessions: one worker between two restarts, with a stream for each rank."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats, Ints
from pytest_labgates.alignment.capture.records import Faults, Records
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.text import natural_key

SHUFFLED = 0.1
"""Where more of a rank's rows than this go back in time, the order of the file means nothing."""


@dataclass(frozen=True)
class Stream:
    """One rank's timed records, in order. `rows` index the capture's records."""

    rank: int
    rows: Ints
    arrival: Floats
    """Seconds since the session's first record."""
    duration: Floats
    position: Ints
    """Rises by one for each timed record that was numbered, whether or not it arrived."""

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Session:
    """`name` is how findings refer to it. A rank with no timed record has no stream."""

    name: str
    worker_id: str
    restart: int
    streams: Sequence[Stream]

    def where(self, stream: Stream) -> str:
        return f"{self.name} rank {stream.rank}"


def split_sessions(records: Records, settings: Settings, faults: Faults) -> list[Session]:
    """Duplicates and clocks that run backwards go to `faults`."""
    lives: dict[str, dict[int, list[Ints]]] = {}
    for rows in _rows_by_publisher(records):
        worker, rank = records.workers[records.worker[rows[0]]], int(records.rank[rows[0]])
        lives.setdefault(worker, {})[rank] = [
            _in_counter_order(records, life, faults) for life in _between_restarts(records, rows)
        ]
    sessions = []
    for worker in sorted(lives, key=natural_key):
        for restart, ranks in enumerate(_paired(records, lives[worker], settings)):
            name = settings.patterns[0] + (f" worker {worker}" if len(lives) > 1 else "")
            name += f" restart {restart}" if restart else ""
            origin = min(int(records.received_ns[rows[0]]) for rows in ranks.values())
            streams = [_stream(records, rank, rows, origin) for rank, rows in ranks.items()]
            sessions.append(Session(name, worker, restart, [s for s in streams if len(s)]))
    return sessions


def _rows_by_publisher(records: Records) -> Iterator[Ints]:
    """The rows of each worker and rank, in the order in which they were written."""
    if not len(records.rank):
        return
    key = records.worker.astype(np.int64) * (int(records.rank.max()) + 1) + records.rank
    order = np.argsort(key.astype(np.min_scalar_type(key.max())), kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        by_file = np.split(rows, np.flatnonzero(np.diff(records.file[rows])) + 1)
        rows = np.concatenate(sorted(by_file, key=lambda part: records.received_ns[part[0]]))
        time = records.received_ns[rows]
        if np.count_nonzero(np.diff(time) < 0) > max(1, SHUFFLED * len(rows)):
            rows = rows[np.lexsort((records.counter[rows], time))]
        yield rows


def _between_restarts(records: Records, rows: Ints) -> list[Ints]:
    """A restart takes the counter most of the way back to 0 for good, while time goes on."""
    counter = records.counter[rows]
    rise = np.diff(counter, prepend=counter[0])
    jumps = np.flatnonzero((rise < 0) | (rise > 1))
    cuts = []
    falls = np.flatnonzero(rise[jumps] < 0)
    for fall, next_fall in itertools.pairwise([*falls, len(jumps)]):
        at = jumps[fall]
        before, leaps = counter[at - 1], jumps[fall + 1 : next_fall]
        resumes = np.any((counter[leaps - 1] <= before // 2) & (counter[leaps] > before))
        later = records.received_ns[rows[at]] > records.received_ns[rows[at - 1]]
        if counter[at] <= before // 2 and later and not resumes:
            cuts.append(at)
    return np.split(rows, cuts)


def _in_counter_order(records: Records, rows: Ints, faults: Faults) -> Ints:
    rows = rows[np.argsort(records.counter[rows], kind="stable")]
    repeated = np.diff(records.counter[rows], prepend=-1) == 0
    _report(records, rows[repeated], "duplicate", "appears again", faults)
    unique: Ints = rows[~repeated]
    early = unique[1:][np.diff(records.received_ns[unique]) < 0]
    _report(records, early, "clock_backwards", "is stamped earlier than the one before it", faults)
    return unique


def _report(records: Records, rows: Ints, code: str, what: str, faults: Faults) -> None:
    for number in np.unique(records.file[rows]):
        own = rows[records.file[rows] == number]
        detail = f"counter {records.counter[own[0]]} of rank {records.rank[own[0]]} {what}"
        faults.add(records.files[number], code, records.line[own], detail)


def _paired(
    records: Records, lives: dict[int, list[Ints]], settings: Settings
) -> list[dict[int, Ints]]:
    """Ranks that restart together start a new session. One that restarts alone carries on."""
    if len({len(own) for own in lives.values()}) == 1:
        sessions = [
            dict(zip(lives, rows, strict=True)) for rows in zip(*lives.values(), strict=True)
        ]
        time = records.received_ns
        if settings.clock == "per_rank" or all(
            max(time[rows[-1]] for rows in old.values())
            < min(time[rows[0]] for rows in new.values())
            for old, new in itertools.pairwise(sessions)
        ):
            return sessions
    return [{rank: np.concatenate(own) for rank, own in lives.items()}]


def _stream(records: Records, rank: int, rows: Ints, origin: int) -> Stream:
    timed = records.wall_time[rows] > 0
    lost = np.clip(np.diff(records.counter[rows], prepend=records.counter[rows[0]]) - 1, 0, 2**20)
    position = np.cumsum(lost + timed)[timed]
    rows = rows[timed]
    arrival = (records.received_ns[rows] - origin) / 1e9
    return Stream(rank, rows, arrival, records.wall_time[rows], position)
