"""Sort records into sessions: one engine between two restarts, with a stream for each rank.

In Dynamo a worker is a process. It holds all the ranks of its engine under internal load
balancing, one of them under external balancing, and one node's under hybrid balancing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.arrays import Floats, Ints, by_group, connected_sets, overlapping
from pytest_labgates.alignment.capture.records import Records, report
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.findings import FindingTable
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import listed, natural_key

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
    """The step id. Without ids, it rises by one for each timed record, even one that was lost."""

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


@dataclass(frozen=True)
class Worker:
    id: str
    runs: Mapping[int, Sequence[Ints]]
    """For each rank, its rows from one restart to the next."""
    first_ns: int
    last_ns: int


Engine = Sequence[Worker]


def split_sessions(records: Records, settings: Settings, faults: FindingTable) -> list[Session]:
    """Duplicates, clocks that run backwards and workers of no clear engine go to `faults`."""
    workers, sessions = list(_workers(records, faults)), []
    for engine, has_rivals in _engines(workers, settings) if workers else ():
        ids = [worker.id for worker in engine]
        worker_id = f"{ids[0]}+{len(ids) - 1} others" if len(ids) > 4 else "+".join(ids)
        name = f"{settings.patterns[0]} worker {worker_id}"
        if has_rivals:
            held = listed(f"{own.id} (rank {listed(sorted(own.runs), 4)})" for own in engine)
            message = (
                "holds more than one engine, and the records do not say which workers belong "
                f"together: {held}. List each engine's workers in `engines`, or give each engine "
                "its own subject."
            )
            faults.extend([Finding.inconclusive("ambiguous_engines", name, message)])
            continue
        name = name if len(engine) < len(workers) else settings.patterns[0]
        for restart, ranks in enumerate(_common_runs(records, engine, settings)):
            own_name = f"{name} restart {restart}" if restart else name
            sessions.append(Session(own_name, worker_id, restart, _streams(records, ranks, faults)))
    return sessions


def _workers(records: Records, faults: FindingTable) -> Iterator[Worker]:
    runs: dict[str, dict[int, list[Ints]]] = {}
    for rows in _rows_by_publisher(records):
        name, rank = records.workers[records.worker[rows[0]]], int(records.rank[rows[0]])
        runs.setdefault(name, {})[rank] = [
            _in_counter_order(records, run, faults) for run in _between_restarts(records, rows)
        ]
    for name in sorted(runs, key=natural_key):
        first = min(int(records.received_ns[own[0][0]]) for own in runs[name].values())
        last = max(int(records.received_ns[own[-1][-1]]) for own in runs[name].values())
        yield Worker(name, runs[name], first, last)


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
        if records.by_step:
            for_good = at + 1 < len(rows) and counter[at + 1] <= before
        else:
            leaps = jumps[fall + 1 : next_fall]
            resumes = np.any((counter[leaps - 1] <= before // 2) & (counter[leaps] > before))
            for_good = counter[at] <= before // 2 and not resumes
        if for_good and records.received_ns[rows[at]] > records.received_ns[rows[at - 1]]:
            cuts.append(at)
    return np.split(rows, cuts)


def _in_counter_order(records: Records, rows: Ints, faults: FindingTable) -> Ints:
    rows = rows[np.argsort(records.counter[rows], kind="stable")]
    repeated = np.diff(records.counter[rows], prepend=-1) == 0
    _report(records, rows[repeated], "duplicate", "appears again", faults)
    unique: Ints = rows[~repeated]
    early = unique[1:][np.diff(records.received_ns[unique]) < 0]
    _report(records, early, "clock_backwards", "is stamped earlier than the one before it", faults)
    return unique


def _report(records: Records, rows: Ints, code: str, what: str, faults: FindingTable) -> None:
    for number in np.unique(records.file[rows]):
        own = rows[records.file[rows] == number]
        detail = f"counter {records.counter[own[0]]} of rank {records.rank[own[0]]} {what}"
        report(faults, records.sources[number], code, records.line[own], detail)


def _engines(workers: Sequence[Worker], settings: Settings) -> Iterator[tuple[Engine, bool]]:
    """Each engine, and whether two of its workers held one rank at once.

    Workers are linked if they share no rank and ran at the same time. One may take over a rank.
    """
    holds = by_group(
        [np.array(list(own.runs)) for own in workers], [1] * len(workers), np.float32(0)
    )
    share = holds @ holds.T > 0
    overlap = overlapping(np.array([(own.first_ns, own.last_ns) for own in workers]))
    unnamed = {worker.id: at for at, worker in enumerate(workers)}
    engines = []
    for ids in settings.named_engines:
        if unknown := [name for name in ids if name not in unnamed]:
            known = listed(repr(worker.id) for worker in workers)
            message = f"names {unknown[0]!r}, which has no record. The workers are: {known}."
            raise InputError("bad_setting", "engines", f"{message} Correct it.")
        engines.append(np.array([unnamed.pop(name) for name in ids]))
    rest = np.array(list(unnamed.values()), int)
    disjoint = ~share[np.ix_(rest, rest)]
    # Clocks of their own cannot say who ran together, but if no rank is held twice, all did.
    all_ran = settings.clock == "per_rank" and disjoint.sum() == len(rest) * (len(rest) - 1)
    engines += [
        rest[at] for at in connected_sets(disjoint & (overlap[np.ix_(rest, rest)] | all_ran))
    ]
    rivals = np.triu(share & overlap, 1)
    for members in engines:
        yield [workers[at] for at in members], bool(rivals[np.ix_(members, members)].any())


def _common_runs(records: Records, engine: Engine, settings: Settings) -> list[dict[int, Ints]]:
    """Ranks that restart together start a new session. One that restarts alone carries on.

    A worker that takes over a rank from another is a restart of that rank.
    """
    runs: dict[int, list[Ints]] = {}
    for worker in sorted(engine, key=lambda worker: worker.first_ns):
        for rank, own in worker.runs.items():
            runs.setdefault(rank, []).extend(own)
    if len({len(own) for own in runs.values()}) == 1:
        sessions = [dict(zip(runs, rows, strict=True)) for rows in zip(*runs.values(), strict=True)]
        time = records.received_ns
        if settings.clock == "per_rank" or all(
            max(time[rows[-1]] for rows in old.values())
            < min(time[rows[0]] for rows in new.values())
            for old, new in itertools.pairwise(sessions)
        ):
            return sessions
    return [{rank: np.concatenate(own) for rank, own in runs.items()}]


def _streams(records: Records, ranks: dict[int, Ints], faults: FindingTable) -> list[Stream]:
    origin = min(int(records.received_ns[rows[0]]) for rows in ranks.values())
    streams = []
    for rank, rows in sorted(ranks.items()):
        if records.by_step and np.any(np.diff(records.counter[rows]) <= 0):
            rows = _in_counter_order(records, rows, faults)  # It went back without the others.
        position, is_timed = records.counter[rows], records.wall_time[rows] > 0
        if not records.by_step:
            lost = np.clip(np.diff(position, prepend=position[0]) - 1, 0, 2**20)
            position = np.cumsum(lost + is_timed)
        if len(rows := rows[is_timed]):
            arrival = (records.received_ns[rows] - origin) / 1e9
            streams.append(Stream(rank, rows, arrival, records.wall_time[rows], position[is_timed]))
    return streams
