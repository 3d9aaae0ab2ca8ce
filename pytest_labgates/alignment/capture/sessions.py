"""Sort records into sessions: one engine between two restarts, with a stream for each rank."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.arrays import Floats, Ints
from pytest_labgates.alignment.capture.engines import Engine, Worker, engine_id, find_engines
from pytest_labgates.alignment.capture.faults import Faults
from pytest_labgates.alignment.capture.records import Records
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.results import Finding
from pytest_labgates.core.text import natural_key

SHUFFLED = 0.1
"""Where more of a rank's rows than this go back in time, the order of the file means nothing."""

Lives = dict[int, list[Ints]]
"""For each rank, its rows between one restart and the next."""


@dataclass(frozen=True)
class Stream:
    """One rank's timed records, in order. `rows` index the capture's records."""

    rank: int
    rows: Ints
    arrival: Floats
    """Seconds since the session's first record."""
    duration: Floats
    position: Ints
    """Rises by one for each timed record that was numbered, whether or not it arrived. With
    step ids it is the index of the record's step among those of all ranks."""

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


def split_sessions(
    records: Records, settings: Settings, faults: Faults
) -> tuple[list[Session], list[Finding]]:
    """The sessions, and findings on workers that are in none because their engine is unclear.

    Duplicates and clocks that run backwards go to `faults`.
    """
    lives: dict[str, Lives] = {}
    for rows in _rows_by_publisher(records):
        worker, rank = records.workers[records.worker[rows[0]]], int(records.rank[rows[0]])
        between_restarts = _between_restarts(records, rows, records.by_step)
        lives.setdefault(worker, {})[rank] = [
            _in_counter_order(records, life, faults) for life in between_restarts
        ]
    workers = [_worker(records, name, lives[name]) for name in sorted(lives, key=natural_key)]
    engines, findings = find_engines(workers, settings)
    sessions = []
    for engine in engines:
        name = settings.patterns[0]
        if len(engine) < len(workers):
            name += f" worker {engine_id(engine)}"
        for restart, ranks in enumerate(_paired(records, _lives_of(engine, lives), settings)):
            sessions.append(
                Session(
                    name=f"{name} restart {restart}" if restart else name,
                    worker_id=engine_id(engine),
                    restart=restart,
                    streams=_streams(records, ranks, faults),
                )
            )
    return sessions, findings


def _worker(records: Records, name: str, lives: Lives) -> Worker:
    first = min(int(records.received_ns[own[0][0]]) for own in lives.values())
    last = max(int(records.received_ns[own[-1][-1]]) for own in lives.values())
    return Worker(name, frozenset(lives), first, last)


def _lives_of(engine: Engine, lives: dict[str, Lives]) -> Lives:
    """A worker that takes over a rank from another is a restart of that rank."""
    joined: Lives = {}
    for worker in sorted(engine, key=lambda worker: worker.first_ns):
        for rank, own in lives[worker.id].items():
            joined.setdefault(rank, []).extend(own)
    return dict(sorted(joined.items()))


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


def _between_restarts(records: Records, rows: Ints, are_steps: bool) -> list[Ints]:
    """A restart takes the counter back for good, while time goes on.

    A publisher's counter goes most of the way back to 0. A step may go back to any checkpoint.
    """
    counter = records.counter[rows]
    rise = np.diff(counter, prepend=counter[0])
    jumps = np.flatnonzero((rise < 0) | (rise > 1))
    cuts = []
    falls = np.flatnonzero(rise[jumps] < 0)
    for fall, next_fall in itertools.pairwise([*falls, len(jumps)]):
        at = jumps[fall]
        before = counter[at - 1]
        if are_steps:
            for_good = at + 1 < len(rows) and counter[at + 1] <= before
        else:
            leaps = jumps[fall + 1 : next_fall]
            resumes = np.any((counter[leaps - 1] <= before // 2) & (counter[leaps] > before))
            for_good = counter[at] <= before // 2 and not resumes
        if for_good and records.received_ns[rows[at]] > records.received_ns[rows[at - 1]]:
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
        faults.add(records.sources[number], code, records.line[own], detail)


def _paired(records: Records, lives: Lives, settings: Settings) -> list[dict[int, Ints]]:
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


def _streams(records: Records, ranks: dict[int, Ints], faults: Faults) -> list[Stream]:
    origin = min(int(records.received_ns[rows[0]]) for rows in ranks.values())
    if records.by_step:
        placed = _placed_by_step(records, ranks, faults)
    else:
        placed = {rank: _placed_by_counter(records, rows) for rank, rows in ranks.items()}
    streams = []
    for rank, (rows, position) in placed.items():
        if len(rows):
            arrival = (records.received_ns[rows] - origin) / 1e9
            streams.append(Stream(rank, rows, arrival, records.wall_time[rows], position))
    return streams


def _placed_by_counter(records: Records, rows: Ints) -> tuple[Ints, Ints]:
    """A rank's timed rows, and their positions."""
    timed = records.wall_time[rows] > 0
    lost = np.clip(np.diff(records.counter[rows], prepend=records.counter[rows[0]]) - 1, 0, 2**20)
    return rows[timed], np.cumsum(lost + timed)[timed]


def _placed_by_step(
    records: Records, ranks: dict[int, Ints], faults: Faults
) -> dict[int, tuple[Ints, Ints]]:
    """Each rank's timed rows, and their positions among the steps that any rank has."""
    timed = {}
    for rank, rows in ranks.items():
        if np.any(np.diff(records.counter[rows]) <= 0):  # It went back without the others.
            rows = _in_counter_order(records, rows, faults)
        timed[rank] = rows[records.wall_time[rows] > 0]
    steps = np.unique(records.counter[np.concatenate(list(timed.values()))])
    return {
        rank: (rows, np.searchsorted(steps, records.counter[rows])) for rank, rows in timed.items()
    }
