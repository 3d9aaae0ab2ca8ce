"""Which calls of a stack are the lab's, and how they are shown."""

from __future__ import annotations

import re
import sysconfig
import traceback
from pathlib import Path

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.stacks import Frame, Stack

_PACKAGE = Path(__file__).parents[1]
_STDLIB = re.escape(sysconfig.get_path("stdlib"))
_INSTALLED = re.compile(rf".*/(?:site|dist)-packages/|{_STDLIB}/")
_PLUMBING = re.compile(
    rf"<frozen importlib|<string>$|.*/(_pytest|pluggy)/"
    rf"|{_STDLIB}/(concurrent/|asyncio/|threading\.py|contextlib\.py)"
    rf"|{re.escape(str(_PACKAGE))}/(plugin|core/processes)/"
)
"""The files whose calls only pass control on to the gate, or to what it hands to a pool."""


def is_ours(frame: Frame) -> bool:
    """Whether the call is in this package. The gates' own files count as the lab's."""
    path = Path(frame.file)
    return path.is_relative_to(_PACKAGE) and path.parent != _PACKAGE / "gates"


def without_plumbing(stack: Stack) -> Stack:
    return [frame for frame in stack if not _PLUMBING.match(frame.file)]


def of_the_lab(stack: Stack) -> Stack:
    """The lab's calls, from where a family called them. Where the fault is ours, every call."""
    start = next((index for index, frame in enumerate(stack) if is_ours(frame)), 0)
    theirs = [frame for frame in stack[start:] if not is_ours(frame)]
    return theirs if any(map(_is_written_by_the_lab, theirs)) else stack


def _is_written_by_the_lab(frame: Frame) -> bool:
    """Whether the call is in a file that is neither Python's, an installed package's nor ours."""
    return not (frame.file.startswith("<") or _INSTALLED.match(frame.file) or is_ours(frame))


def to_blame(stack: Stack) -> Frame:
    """The last call that the lab wrote since a family's last, or else the very last."""
    since_ours = max((index for index, frame in enumerate(stack) if is_ours(frame)), default=0)
    return (list(filter(_is_written_by_the_lab, stack[since_ours:])) or stack)[-1]


def place(lab: Lab, frame: Frame) -> str:
    """A file is named from the lab, or from the folder in which its package is installed."""
    if is_ours(frame):
        name = str(Path(frame.file).relative_to(_PACKAGE.parent))
    elif installed := _INSTALLED.match(frame.file):
        name = frame.file[installed.end() :]
    else:
        name = lab.name(frame.file)
    return f"{name}:{frame.line}"


def chain(lab: Lab, stack: Stack, most: int) -> str:
    """The innermost calls of a live stack on one line, the last one first."""
    inner = of_the_lab(without_plumbing(stack))[-most:]
    return ", called from ".join(f"{call.function} ({place(lab, call)})" for call in inner[::-1])


def lines(stack: Stack) -> list[str]:
    return "".join(traceback.format_list([traceback.FrameSummary(*f) for f in stack])).splitlines()
