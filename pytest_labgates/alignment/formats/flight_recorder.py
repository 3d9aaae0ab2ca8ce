"""Dumps of PyTorch's flight recorder, as JSON or as pickles: one rank's latest collectives."""

from __future__ import annotations

import io
import math
import os
import pickle
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from pytest_labgates.alignment.formats.base import (
    Calls,
    Format,
    Group,
    Kind,
    Rows,
    Sample,
    Source,
    ranks_in,
)
from pytest_labgates.alignment.settings import MOST_RANKS, Settings
from pytest_labgates.core.reading.files import MAX_JSON_BYTES, LabFile, read_json
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

FRAMES = 3

_PICKLE = b"\x80"
_EXTENSION = r"(?:\.(?:json|pkl|pickle))?(?:\.gz)?$"
_RANK = re.compile(rf"([0-9]{{1,9}}+)(?={_EXTENSION})")
_USUAL_NAME = re.compile(rf"(?:nccl|comm_lib)_trace_rank_[0-9]+{_EXTENSION}")
_OWN_KEYS = re.compile(rb"collective_seq_id|comm_lib_version|pg_status|nccl_comm_state")
_SEND_OR_RECEIVE = re.compile(r"(send|recv) [0-9]+(?:->|<-)([0-9]+)")
"""The numbers are places in the process group: the rank's own, and then its peer's."""
_NOT_A_DUMP = (AttributeError, LookupError, TypeError, ValueError, OverflowError)


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {module}.{name}, and only plain data is read")


def recognises(file: LabFile) -> bool:
    if file.suffix not in ("", ".json", ".pkl", ".pickle") and not file.suffix[1:].isdecimal():
        return False
    with file.open() as stream:
        head = stream.read(2**16)
    if b'"traceEvents"' in head or b'"distributedInfo"' in head:
        return False
    if _USUAL_NAME.search(file.name):
        return True
    return head.lstrip(b"\xef\xbb\xbf \r\n")[:1] in (_PICKLE, b"{") and bool(_OWN_KEYS.search(head))


def _loaded(file: LabFile) -> Any:
    with file.open() as stream:
        data = stream.read(1)
        if data != _PICKLE:
            return read_json(file)
        while piece := stream.read(2**24):
            data += piece
            if len(data) > MAX_JSON_BYTES:
                message = f"is over {MAX_JSON_BYTES >> 20} MiB. Lower TORCH_FR_BUFFER_SIZE."
                raise InputError("too_large", file.name, message)
    try:
        return _PlainData(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, EOFError, MemoryError, *_NOT_A_DUMP) as error:
        message = f"is no whole dump ({clipped(str(error))}). Copy it again, as torch wrote it."
        raise InputError("bad_format", file.name, message) from None


def _calls(dump: dict[str, Any]) -> Calls:
    """The operations of a coalesced call share a number, and only the last has the call's state.
    That one stands for them all, unless they are sends and receives."""
    members = {name: ranks_in(own["ranks"]) for name, own in dump.get("pg_config", {}).items()}
    recorded = dump.get("entries", ())
    last = {_number(entry): entry for entry in recorded}
    entries = [entry for entry in recorded if entry["is_p2p"] or entry is last[_number(entry)]]
    states = [last[_number(entry)] for entry in entries]
    kinds: dict[Kind, int] = {}
    kind = [kinds.setdefault(_kind(entry, members), len(kinds)) for entry in entries]
    succeeded = [entry["state"] == "completed" for entry in states]
    return Calls(
        kinds=list(kinds),
        kind=np.array(kind, np.int32),
        number=np.array([entry["collective_seq_id"] for entry in entries], np.int32),
        step=np.full(len(entries), -1, np.int32),
        groups=[Group(name, "", ranks) for name, ranks in members.items() if ranks],
        pending=[at for at, entry in enumerate(states) if not _has_ended(entry)],
        completed=[*succeeded, False].index(False),
        from_start=bool(recorded) and recorded[0].get("record_id") == 0,
        stack=_stack(entries[-1].get("frames") or ()) if entries else "",
    )


def _gathered(entry: dict[str, Any]) -> int:
    """gloo lists no ranks, but an all-gather has an output for each, and DDP starts with one."""
    given, got = (
        sum(map(math.prod, entry.get(key, ()))) for key in ("input_sizes", "output_sizes")
    )
    return min(int(got // given), MOST_RANKS) if given else 0


def _number(entry: dict[str, Any]) -> tuple[Any, ...]:
    of_p2p = entry["p2p_seq_id"] if entry["is_p2p"] else None
    return entry["process_group"][0], entry["collective_seq_id"], of_p2p


def _has_ended(entry: dict[str, Any]) -> bool:
    """An entry that timed out is retired too. Only NCCL's collectives are sure to be called
    `completed` if they succeeded."""
    shows_success = entry["profiling_name"].startswith("nccl:") and not entry["is_p2p"]
    return bool(entry["state"] == "completed" or (entry["retired"] and not shows_success))


def _kind(entry: dict[str, Any], members: dict[str, tuple[int, ...]]) -> Kind:
    library, _, operation = entry["profiling_name"].partition(":")
    name, description = entry["process_group"]
    group, peer = Group(str(name), str(description), members.get(name, ())), None
    if found := _SEND_OR_RECEIVE.fullmatch(operation):
        operation, place = found[1], int(found[2])
        peer = group.ranks[place] if group.ranks else place if description == "default_pg" else None
    elif entry["is_p2p"]:
        operation = f"send or receive ({operation})"
    return Kind(
        library,
        operation,
        sum(math.prod(map(int, shape)) for shape in entry["input_sizes"]),
        "" if "scatter" in operation else "".join(entry["input_dtypes"][:1]),
        group,
        peer,
    ).comparable()


def _stack(frames: Any) -> str:
    """The innermost frames outside torch."""
    own = [frame for frame in frames if "/torch/" not in frame["filename"]] or frames
    return " < ".join(
        f"{os.path.basename(frame['filename'])}:{frame['line']} in {frame['name']}"
        for frame in own[:FRAMES]
    )


def _rank_in_name(file: LabFile) -> int | None:
    found = _RANK.search(file.name)
    return int(found[1]) if found else None


def read(source: Source, settings: Settings) -> Iterator[Rows]:
    """A dump is one record, which stands for its rank."""
    rank = _rank_in_name(source.file) if source.rank is None else source.rank
    if rank is None:
        message = "has a name that does not end in its rank. Put `{rank}` in `capture`."
        raise InputError("missing_column", source.file.name, message)
    dump = _loaded(source.file)
    try:
        calls, entries = _calls(dump), dump.get("entries", ())
        times = np.array([entry["time_created_ns"] for entry in entries], np.int64)
        sizes = [_gathered(own) for own in entries if own["profiling_name"] == "gloo:all_gather"]
    except _NOT_A_DUMP as error:
        message = f"is not as the flight recorder writes it ({clipped(repr(error))})."
        raise InputError("bad_format", source.file.name, f"{message} Dump it again.") from None
    data = {"time": int(times.max(initial=0)), "rank": rank, "step": 0, "duration": 1.0}
    world_size = max([0, *sizes, *(group.ranks[-1] + 1 for group in calls.groups)])
    columns = {name: pa.array([value]) for name, value in data.items()}
    yield Rows(columns, np.zeros(1, int), world_size=world_size, calls=calls)


def place(file: LabFile, entry: int) -> str:
    return f"{file.name} entry {entry}"


def series(name: str) -> str | None:
    pattern, ranks = _RANK.subn("*", name)
    return pattern if ranks else None


def sample(file: LabFile) -> Sample | None:
    rank = _rank_in_name(file)
    if rank is None or rank >= MOST_RANKS or not recognises(file):
        return None
    return Sample(frozenset([rank]), job="dumps", needs_all=True)


FORMAT = Format(
    name="flight recorder dumps",
    recognises=recognises,
    read=read,
    place=place,
    series=series,
    sample=sample,
    usual_name=_USUAL_NAME,
    has_calls=True,
    has_times=False,
)
