"""Which workers are one engine.

In Dynamo a worker is a process. It holds all the ranks of its engine under internal load
balancing, one of them under external balancing, and one node's under hybrid balancing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_labgates.alignment.arrays import Flags, Ints, connected_sets
from pytest_labgates.alignment.settings import Settings
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import listed


@dataclass(frozen=True)
class Worker:
    id: str
    runs: Mapping[int, Sequence[Ints]]
    """For each rank, its rows from one restart to the next."""
    first_ns: int
    last_ns: int


Engine = Sequence[Worker]


def engine_id(engine: Engine) -> str:
    """`a`, `a+b`, or `a+7 others`."""
    if len(engine) > 4:
        return f"{engine[0].id}+{len(engine) - 1} others"
    return "+".join(worker.id for worker in engine)


def find_engines(
    workers: Sequence[Worker], settings: Settings
) -> tuple[list[Engine], list[Finding]]:
    """The engines, and a finding for each set of workers that could be joined in several ways."""
    unnamed = {worker.id: worker for worker in workers}
    engines: list[Engine] = []
    for ids in settings.named_engines:
        if unknown := [name for name in ids if name not in unnamed]:
            known = listed(repr(worker.id) for worker in workers) or "none"
            message = f"names {unknown[0]!r}, which has no record. The workers are: {known}."
            raise InputError("bad_setting", "engines", f"{message} Correct it.")
        engines.append([unnamed.pop(name) for name in ids])
    engines += _joined(list(unnamed.values()), settings.clock == "per_rank")
    clear = [engine for engine in engines if not _has_rivals(engine)]
    return clear, [_ambiguity(engine, settings) for engine in engines if _has_rivals(engine)]


def _joined(workers: Sequence[Worker], own_clocks: bool) -> list[Engine]:
    """Workers are linked if they share no rank and ran at the same time."""
    disjoint = ~_share_a_rank(workers)
    # Clocks of their own cannot say who ran together, but if no rank is held twice, all did.
    if own_clocks and workers and disjoint.sum() == len(workers) * (len(workers) - 1):
        return [workers]
    linked = disjoint & _overlap(workers)
    return [[workers[at] for at in members] for members in connected_sets(linked)]


def _has_rivals(engine: Engine) -> bool:
    """Whether two workers held one rank at once. One may well take over from another."""
    return bool(np.triu(_share_a_rank(engine) & _overlap(engine), 1).any())


def _share_a_rank(workers: Sequence[Worker]) -> Flags:
    holders: dict[int, list[int]] = {}
    for at, worker in enumerate(workers):
        for rank in worker.runs:
            holders.setdefault(rank, []).append(at)
    shared = np.zeros((len(workers), len(workers)), bool)
    for own in holders.values():
        shared[np.ix_(own, own)] = True
    return shared


def _overlap(workers: Sequence[Worker]) -> Flags:
    first = np.array([worker.first_ns for worker in workers])
    last = np.array([worker.last_ns for worker in workers])
    overlap: Flags = (first[:, None] <= last) & (first <= last[:, None])
    return overlap


def _ambiguity(workers: Engine, settings: Settings) -> Finding:
    held = listed(f"{worker.id} (rank {listed(sorted(worker.runs), 4)})" for worker in workers)
    return Finding.inconclusive(
        "ambiguous_engines",
        f"{settings.patterns[0]} worker {engine_id(workers)}",
        f"holds more than one engine, and the records do not say which workers belong together: "
        f"{held}. List each engine's workers in `engines`, or give each engine its own subject.",
    )
