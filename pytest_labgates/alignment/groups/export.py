"""Number the groups of all sessions, apply `select`, and lay them out as tables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pytest_labgates.alignment.capture.arrays import Ints, selected
from pytest_labgates.alignment.capture.records import Records
from pytest_labgates.alignment.capture.sessions import Session


def export(
    records: Records,
    sessions: Sequence[Session],
    groups: Sequence[Sequence[Ints]],
    select: Sequence[int] | None,
) -> tuple[pa.Table, pa.Table]:
    """A table with a row for each timed record, and one with a row for each group.

    `groups` holds, by session and stream, each record's group within its session, or -1.
    A group is selected whole, by its first arrival, and has the same number under any `select`.
    """
    group_of = np.full(len(records.line), -1)
    chosen = np.zeros(len(records.line), bool)
    iterations, offset = [], 0
    for session, own in zip(sessions, groups, strict=True):
        numbered = _renumbered(own)
        table = _iterations(records, session, numbered, offset)
        inside = selected(table["received_at_ns"].to_numpy(), select)
        iterations.append(table if inside.all() else table.filter(inside))
        for stream, numbers in zip(session.streams, numbered, strict=True):
            group_of[stream.rows] = np.where(numbers < 0, -1, numbers + offset)
            alone = selected(records.received_ns[stream.rows], select)
            chosen[stream.rows] = np.where(numbers < 0, alone, np.append(inside, False)[numbers])
        offset += len(table)
    rows = np.flatnonzero(chosen)
    column = pa.array(group_of[rows], mask=group_of[rows] < 0)
    return records.table(rows).add_column(3, "group", column), pa.concat_tables(iterations)


def _renumbered(groups: Sequence[Ints]) -> list[Ints]:
    """Number the groups from 0 again, leaving out those that no record is in. -1 stays -1."""
    used = np.zeros(max(int(own.max()) for own in groups) + 2, bool)
    for own in groups:
        used[own] = True
    numbers = np.append(np.cumsum(used[:-1]) - 1, -1)
    return [numbers[own] for own in groups]


def _iterations(
    records: Records, session: Session, groups: Sequence[Ints], offset: int
) -> pa.Table:
    size = max(int(own.max()) for own in groups) + 1
    members = np.zeros(size, np.int32)
    first = np.full(size, np.iinfo(np.int64).max)
    slowest = np.zeros(size)
    slowest_rank = np.zeros(size, np.int32)
    for stream, own in zip(session.streams, groups, strict=True):
        placed = own >= 0
        at, duration = own[placed], stream.duration[placed]
        members[at] += 1
        first[at] = np.minimum(first[at], records.received_ns[stream.rows[placed]])
        tied, slower = duration == slowest[at], duration > slowest[at]
        slowest_rank[at[tied]] = -1
        slowest_rank[at[slower]] = stream.rank
        slowest[at[slower]] = duration[slower]
    return pa.table(
        {
            "group": np.arange(offset, offset + size),
            "worker_id": pa.repeat(session.worker_id, size),
            "restart": np.full(size, session.restart, np.int32),
            "received_at_ns": first,
            "ranks": members,
            "complete": members == len(session.streams),
            "slowest_wall_time": slowest,
            "slowest_rank": pa.array(slowest_rank, mask=slowest_rank < 0),
        }
    )
