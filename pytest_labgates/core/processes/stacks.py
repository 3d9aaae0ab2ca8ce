"""Call stacks as plain data, which can leave a process that has crashed or hangs."""

from __future__ import annotations

import re
import traceback
from typing import NamedTuple

_CARRIED = "labgates_stack"
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class Frame(NamedTuple):
    file: str
    line: int
    function: str


Stack = list[Frame]
"""The outermost call first."""


def of_error(error: BaseException) -> Stack:
    """Where the error was raised, down into the process that it came from."""
    calls = traceback.extract_tb(error.__traceback__)
    here = [Frame(call.filename, call.lineno or 0, call.name) for call in calls]
    return [*here, *getattr(error, _CARRIED, [])]


def carry(error: BaseException) -> None:
    """Keep the error's stack through pickling, which drops its traceback."""
    vars(error)[_CARRIED] = of_error(error)


def from_dump(dump: bytes) -> Stack:
    """The last stack that `faulthandler` wrote. It escapes whatever is not ASCII."""
    last = dump.rpartition(b"(most recent call first):")[2].decode("unicode_escape", "replace")
    innermost_first = _DUMPED_FRAME.findall(last)
    return [Frame(file, int(line), function) for file, line, function in reversed(innermost_first)]
