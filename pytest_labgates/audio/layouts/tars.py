"""List tars in the workers, for the layouts whose rows are found by looking inside."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import UNJUDGED, ClipError
from pytest_labgates.audio.layouts import rows
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import Shard
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

MAX_SIDECAR_BYTES = 2**24

_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("json", "jsn"), json.loads),
    **dict.fromkeys(("txt", "text", "transcript"), bytes.decode),
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), int),
}
"""The sidecars that WebDataset's `decode()` parses without running code, by extension."""


def entry(shard: str, member: tar.Member) -> rows.Entry:
    return {"shard": shard, "member": member.name, "offset": member.offset, "nbytes": member.size}


def fault(shard: str, error: ClipError) -> rows.Entry:
    return rows.fault(shard, error.code, error.detail)


def is_parsed(member: tar.Member) -> bool:
    return _extension(member.name) in _DECODERS and member.size <= MAX_SIDECAR_BYTES


def parsed(name: str, data: bytes) -> Any:
    """A sidecar's value. One of an unknown kind stays bytes."""
    try:
        return _DECODERS.get(_extension(name), bytes)(data)
    except (ValueError, RecursionError) as error:
        raise ClipError("bad_sidecar", f"{name} cannot be read ({clipped(str(error))})") from None


def _extension(name: str) -> str:
    return name.rpartition(".")[2].lower()


def members_of(job: Job, name: str) -> list[tar.Member]:
    """The whole files of a tar, up to any damage. A tar that is absent has none."""
    try:
        with Shard(job, name) as shard:
            return tar.walk(shard)[0]
    except ClipError as error:
        refuse_unread(clips.from_rows([fault(name, error)]))
        return []


def refuse_unread(table: pa.Table) -> None:
    """Raise if a listing is incomplete through no fault of the tar's."""
    for error in table.filter(clips.has_code(table, ["io", "crash"])).to_pylist():
        message = f"{error['detail']}. {UNJUDGED[error['code']]}"
        raise InputError("io", error["shard"] or "executor", message)
