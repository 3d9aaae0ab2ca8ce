"""Pair the rows of one tar with its members, as the layout's loader would. Runs in a worker."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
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
    """Each row takes the member of its name or, failing that, of that stem."""
    named = {m.name.removeprefix("./"): m for m in members if not m.name.endswith(_SIDECARS)}
    stems = {os.path.splitext(name)[0]: member for name, member in named.items()}
    return Pairing(list(map((stems | named).get, rows["member"].to_pylist())))
