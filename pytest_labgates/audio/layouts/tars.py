"""List tars in the workers, for the layouts whose rows are found by looking inside."""

from __future__ import annotations

import pyarrow as pa

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import UNJUDGED, ClipError
from pytest_labgates.audio.layouts import rows, sidecars
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import Shard
from pytest_labgates.core.results import InputError


def entry(shard: str, member: tar.Member) -> rows.Entry:
    return {"shard": shard, "member": member.name, "offset": member.offset, "nbytes": member.size}


def fault(shard: str, error: ClipError) -> rows.Entry:
    return rows.fault(shard, error.code, error.detail)


def require_whole(shard: Shard, member: tar.Member) -> None:
    sidecars.require_whole(
        member.name, member.size, lambda offset, size: shard.read(member.offset + offset, size)
    )


def members_of(job: Job, name: str) -> list[tar.Member]:
    """The whole files of a tar, up to any damage. A tar that is absent has none."""
    try:
        with Shard(job.session, name) as shard:
            return tar.walk(shard)[0]
    except ClipError as error:
        refuse_unread(clips.from_rows([fault(name, error)]))
        return []


def refuse_unread(table: pa.Table) -> None:
    """Raise if a listing is incomplete through no fault of the tar's."""
    for error in table.filter(clips.has_code(table, ["io", "crash"])).to_pylist():
        message = f"{error['detail']}. {UNJUDGED[error['code']]}"
        raise InputError("io", error["shard"] or "executor", message)
