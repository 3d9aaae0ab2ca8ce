"""The small files that go with a clip, in a tar or on their own: what stops a loader in them."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.verdict import judge
from pytest_labgates.audio.layouts.recognising import is_audio
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage.shard import Window
from pytest_labgates.audio.storage.sources import Read
from pytest_labgates.audio.storage.tar import Member
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.arrays import NPY_ERRORS
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.storage.urls import is_foreign_url
from pytest_labgates.core.text import clipped

MAX_PARSED_BYTES = 2**24

_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("json", "jsn"), json.loads),
    **dict.fromkeys(("txt", "text", "transcript"), bytes.decode),
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), int),
}
"""The sidecars that WebDataset's `decode()` parses without running code, by extension."""
_ARRAYS = ("npy", "npz", "pt", "pth")
_END_BYTES = 2**14
"""How much of an array's start or end is read. NumPy allows a header of 10,000 bytes."""


def is_parsed(name: str, size: int) -> bool:
    return _extension(name) in _DECODERS and size <= MAX_PARSED_BYTES


def parsed(name: str, data: bytes) -> Any:
    """A sidecar's value. One of an unknown kind stays bytes."""
    try:
        return _DECODERS.get(_extension(name), bytes)(data)
    except (ValueError, RecursionError) as error:
        raise ClipError("bad_sidecar", f"{name} cannot be read ({clipped(str(error))})") from None


def require_whole(member: Member, read: Read) -> None:
    """Raise if a sidecar is an array that is cut or damaged."""
    extension, data = _extension(member.name), Window(read, member.offset, member.size, b"")
    with contextlib.suppress(*NPY_ERRORS):
        if extension not in _ARRAYS or not member.size or not _is_cut(extension, data):
            return
    raise ClipError("bad_sidecar", f"{member.name} is cut short, or is no array")


def _extension(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _is_cut(extension: str, data: Window) -> bool:
    """A `.npy` states its size. The others are zip files, unless an old torch wrote them."""
    start = io.BytesIO(data[:_END_BYTES])
    if extension != "npy":
        is_zip = extension == "npz" or start.read(2) == b"PK"
        return is_zip and b"PK\x05\x06" not in data[-_END_BYTES:][:-18]
    npy = np.lib.format
    is_first_version = npy.read_magic(start) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(start)
    return not dtype.hasobject and len(data) < start.tell() + math.prod(shape) * dtype.itemsize


def unlisted(lab: Lab, name: str) -> LabFile:
    """A file that stays out of the result's `inputs`, since a corpus has millions like it."""
    return Lab(lab.root, storage=lab.storage).file(name)


def checker(lab: Lab, settings: Settings) -> Callable[[str, int], str]:
    """Says what is wrong with a file that a row points at, given its least size, or nothing."""

    @functools.lru_cache(maxsize=2**16)
    def size_of(name: str) -> int | None:
        if not lab.is_file(name):
            return None
        file = unlisted(lab, name)

        def read(offset: int, size: int) -> bytes:
            with file.open() as stream:
                stream.seek(offset)
                return stream.read(size)

        if _extension(name) == "txt" and is_parsed(name, file.size):
            parsed(name, read(0, file.size))
        elif is_audio(name):
            clip = Window(read, 0, file.size, read(0, _END_BYTES))
            try:
                judge(clip, "headers", settings.decoder, lambda: None, name)
            except ClipError as error:
                raise ClipError(error.code, f"{name} is bad: {error.detail}") from None
        require_whole(Member(name, 0, file.size), read)
        return file.size

    def problem(name: str, least: int) -> str:
        try:
            size = least if is_foreign_url(name) else size_of(name)
        except ClipError as error:
            return error.detail
        if size is None:
            return f"{name} does not exist"
        return f"{name} is cut short" if size < least else ""

    return problem
