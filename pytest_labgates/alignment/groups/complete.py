"""The steps in which every rank of an engine has a record, as a table of steps by ranks."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.capture.arrays import Flags, Ints
from pytest_labgates.alignment.capture.opened import RankCapture
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.groups.export import selected
from pytest_labgates.alignment.groups.join import Join


@dataclass(frozen=True)
class CompleteSteps:
    """Of one engine, across its restarts, within `select`."""

    name: str
    worker_id: str
    ranks: Sequence[int]
    rows: Ints
    """By step and rank: the index of the record."""
    left_out: int
    """Steps that some rank has no record of."""

    def only(self, kept: Flags) -> CompleteSteps:
        left_out = self.left_out + int(np.count_nonzero(~kept))
        return dataclasses.replace(self, rows=self.rows[kept], left_out=left_out)


def complete_steps(capture: RankCapture, join: Join) -> list[CompleteSteps]:
    engines: dict[tuple[str, tuple[int, ...]], list[CompleteSteps]] = {}
    for session, groups in zip(capture.sessions, join.groups, strict=True):
        steps = _of_session(capture, session, groups)
        engines.setdefault((steps.worker_id, tuple(steps.ranks)), []).append(steps)
    return [
        dataclasses.replace(
            parts[0],
            rows=np.concatenate([part.rows for part in parts]),
            left_out=sum(part.left_out for part in parts),
        )
        for parts in engines.values()
    ]


def _of_session(capture: RankCapture, session: Session, groups: Sequence[Ints]) -> CompleteSteps:
    size = max(int(own.max()) for own in groups) + 1
    rows = np.full((size + 1, len(groups)), -1)  # Unresolved records land in the spare row.
    for column, (stream, own) in enumerate(zip(session.streams, groups, strict=True)):
        rows[own, column] = stream.rows
    rows = rows[:size]
    present = rows >= 0
    wanted = present.any(axis=1)
    if select := capture.settings.select:
        times = capture.records.received_ns[rows]
        wanted &= selected(times.min(axis=1, where=present, initial=2**63 - 1), select)
    complete = present.all(axis=1)
    return CompleteSteps(
        name=session.name,
        worker_id=session.worker_id,
        ranks=[stream.rank for stream in session.streams],
        rows=rows[wanted & complete],
        left_out=int(np.count_nonzero(wanted & ~complete)),
    )
