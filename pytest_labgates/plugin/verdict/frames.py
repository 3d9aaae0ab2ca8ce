"""Which calls of a stack are the lab's, and how they are shown."""

from __future__ import annotations

import concurrent.futures
import contextlib
import re
import sysconfig
import traceback
from pathlib import Path

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.stacks import Frame, Stack
from pytest_labgates.core.text import printable

_PACKAGE = Path(__file__).parents[2]
_FUTURES = Path(concurrent.futures.__file__).parent
_INSTALLED = re.compile(rf".*/(?:site|dist)-packages/|{re.escape(sysconfig.get_path('stdlib'))}/")


def is_ours(frame: Frame) -> bool:
    """Whether the call is in this package. The gates' own files count as the lab's."""
    path = Path(frame.file)
    return path.is_relative_to(_PACKAGE) and path.parent != _PACKAGE / "gates"


def is_import(frame: Frame) -> bool:
    return frame.file.startswith("<frozen importlib")


def _only_relays(frame: Frame) -> bool:
    return is_import(frame) or Path(frame.file).parent == _FUTURES


def _is_pytest(frame: Frame) -> bool:
    """Whether the call is in pytest or in this plugin, which only call the gate."""
    path = Path(frame.file)
    return bool({"_pytest", "pluggy"} & set(path.parts)) or path.is_relative_to(_PACKAGE / "plugin")


def without_pytest(stack: Stack) -> Stack:
    return [frame for frame in stack if not _is_pytest(frame)] or stack


def since_pytest(stack: Stack) -> Stack:
    """The calls of a live stack that are inside the gate or one of its fixtures."""
    start = max((index + 1 for index, frame in enumerate(stack) if _is_pytest(frame)), default=0)
    return [frame for frame in stack[start:] if frame.file != contextlib.__file__]


def of_the_lab(stack: Stack) -> Stack:
    """The lab's calls, from where a family called them. Where the fault is ours, every call."""
    start = next((index for index, frame in enumerate(stack) if is_ours(frame)), 0)
    theirs = [frame for frame in stack[start:] if not is_ours(frame) and not _only_relays(frame)]
    return theirs or stack


def is_written_by_the_lab(frame: Frame) -> bool:
    """Whether the call is in a file that is neither Python's, an installed package's nor ours."""
    return not (frame.file.startswith("<") or _INSTALLED.match(frame.file) or is_ours(frame))


def to_blame(stack: Stack) -> Frame:
    """The last call that the lab wrote, or else the very last."""
    return (list(filter(is_written_by_the_lab, stack)) or stack)[-1]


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
    """The innermost calls on one line, the last one first."""
    calls = [f"{frame.function} ({place(lab, frame)})" for frame in reversed(stack[-most:])]
    return ", called from ".join(calls)


def as_traceback(stack: Stack, last_line: str) -> str:
    """With a bar before each line, so that no text of the lab's can command a CI runner."""
    summaries = [traceback.FrameSummary(*frame) for frame in stack]
    text = "".join(traceback.format_list(summaries)) + last_line
    return "\n\nTraceback:" + "".join(f"\n| {printable(line)}" for line in text.splitlines())
