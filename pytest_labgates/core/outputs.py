"""Where a command may write. We never replace or remove a file that we did not write."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from pytest_labgates.core.results import InputError

_HEAD_BYTES = 2048


def resolved(path: str | os.PathLike[str]) -> Path:
    """The path with `~` and links resolved. No shell expands the `~` in `--output=~/x`."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def new_file(path: str | os.PathLike[str], *, ours: str | None = None) -> Path:
    """Where to write a file: a free place, or one whose file has the text `ours` near its start."""
    target = resolved(path)
    if target.exists() and not (ours and _starts_with_mark(target, ours)):
        raise clash(path)
    return target


def new_folder(
    path: str | os.PathLike[str], outside: Iterable[str | os.PathLike[str]] = ()
) -> Path:
    """Where to write a folder: a new or empty one, in none of the input folders in `outside`."""
    target = resolved(path)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError("exists", os.fspath(path), "is not an empty folder. Name a new one.")
    for inputs in outside:
        if target.is_relative_to(resolved(inputs)):
            message = f"lies in {os.fspath(inputs)}, and would join its inputs. Name another place."
            raise InputError("exists", os.fspath(path), message)
    return target


def clash(path: str | os.PathLike[str]) -> InputError:
    message = "exists, and would be lost. Move it, or name another place for the output."
    return InputError("exists", os.fspath(path), message)


def _starts_with_mark(path: Path, mark: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(_HEAD_BYTES)
