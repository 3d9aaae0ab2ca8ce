"""Pair the rows of one tar with its members, as the layout's loader would. Runs in a worker."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.storage.tar import Member

_SIDECARS = (".json", ".txt", ".nodata", ".nometa")


class Pairing(NamedTuple):
    found: Sequence[Member | ClipError | None]
    """For each row: its member, its fault, or None if the tar has no such member."""
    faults: Sequence[tuple[str | None, ClipError]] = ()
    """What is wrong with the shard and belongs to no row, each with the member at fault."""


Pair = Callable[[pa.Table, Sequence[Member], bool], Pairing]
"""Given a shard's rows in the manifest's order, its members, and whether those are all its rows.

Rows that are skipped or already bad are among them. It must pickle.
"""


def by_name(rows: pa.Table, members: Sequence[Member], complete: bool) -> Pairing:
    return by_names(lambda stored: [stored], rows, members)


def by_names(
    names: Callable[[str], Iterable[str]], rows: pa.Table, members: Sequence[Member]
) -> Pairing:
    """Each row takes the first member that has one of the `names` for what it stores."""
    index = dict(_keys(members))
    candidates = (names(stored or "") for stored in rows["member"].to_pylist())
    return Pairing([next(filter(None, map(index.get, each)), None) for each in candidates])


def _keys(members: Sequence[Member]) -> Iterator[tuple[str, Member]]:
    """Each member by its stem and then, with more right, by its name."""
    audio = [(m.name.removeprefix("./"), m) for m in members if not m.name.endswith(_SIDECARS)]
    yield from ((os.path.splitext(name)[0], member) for name, member in audio)
    yield from audio
